"""The figures of predictions against the truth. Shares are in percent."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from sact_mm.classify.answers import Prediction
from sact_mm.classify.outputs.writers import UNKNOWN, clock
from sact_mm.evaluation.outcomes import Z95

# The share of their joint time that an event and a true one must have in common, as in most papers on detection.
LEAST_OVERLAP = 0.5
# Wider tables are listed by their cells, and longer lists are cut short; the report and --metrics have them whole.
WIDEST_TABLE, MOST_LINES = 20, 20
Figures = dict[str, Any]


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def wilson(right: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval of a share, which also holds for few clips and for none wrong."""
    middle, reach = right + Z95**2 / 2, Z95 * math.sqrt(right * (total - right) / total + Z95**2 / 4)
    return max(0.0, 100 * (middle - reach) / (total + Z95**2)), min(100.0, 100 * (middle + reach) / (total + Z95**2))


def clip_figures(predictions: Sequence[Prediction], classes: Sequence[str]) -> Figures:
    """Score predictions that have a ``truth``. Where that is None, unknown is the right answer."""
    pairs = Counter((each["truth"], each["pred_class"]) for each in predictions)
    names = [name for name in [*classes, None] if any(name in pair for pair in pairs)]
    wrong = [each for each in predictions if each["truth"] != each["pred_class"]]
    right = len(predictions) - len(wrong)
    return {
        "clips": len(predictions),
        "accuracy": _percent(right, len(predictions)),
        "interval": wilson(right, len(predictions)),
        "classes": names,
        "confusion": [[pairs[truth, given] for given in names] for truth in names],
        "mistakes": [{key: each[key] for key in ("video", "truth", "pred_class", "pred_score")} for each in wrong],
    }


def _overlap(event: dict[str, Any], true: dict[str, Any]) -> float:
    """Return the shared time over the joint time. A true moment is met by any event that holds it."""
    shared = min(event["end"], true["end"]) - max(event["start"], true["start"])
    if true["start"] == true["end"]:
        return float(shared >= 0)
    return shared / (max(event["end"], true["end"]) - min(event["start"], true["start"]))


def _touching(events: Sequence[dict[str, Any]], truth: Sequence[dict[str, Any]]) -> Iterator[tuple[float, int, int]]:
    """Yield the overlap and the positions of each event and true one of its class that share any time."""
    order = sorted(range(len(truth)), key=lambda own: truth[own]["start"])
    starts = [truth[own]["start"] for own in order]
    reach = list(accumulate((truth[own]["end"] for own in order), max))
    for at, event in enumerate(events):
        for own in order[bisect_left(reach, event["start"]) : bisect_right(starts, event["end"])]:
            if truth[own]["label"] == event["pred_class"] and (overlap := _overlap(event, truth[own])) > 0:
                yield overlap, at, own


def match_events(
    events: Sequence[dict[str, Any]], truth: Sequence[dict[str, Any]], least: float = LEAST_OVERLAP
) -> None:
    """Pair events with true ones of their class, best overlap first. Mark each as ``right`` or ``found``."""
    pairs = [pair for pair in _touching(events, truth) if pair[0] >= least - 1e-9]
    for each, key in [*((event, "right") for event in events), *((true, "found") for true in truth)]:
        each[key] = False
    for _, at, own in sorted(pairs, reverse=True):
        if not events[at]["right"] and not truth[own]["found"]:
            events[at]["right"] = truth[own]["found"] = True


def _seconds(prediction: Prediction) -> Counter[str]:
    """Add up a timeline's seconds: all, right, truly idle, and idle in both."""
    end, changes = prediction["segments"][-1]["end"], [(0.0, "", "", 0)]
    for side, label in (("events", "pred_class"), ("truth", "label")):
        for each in prediction[side]:
            changes += [(min(each["start"], end), side, each[label], 1), (min(each["end"], end), side, each[label], -1)]
    now: dict[str, Counter[str]] = {side: Counter() for side in ("", "events", "truth")}
    seconds: dict[str, float] = dict.fromkeys(("all", "right", "idle", "kept"), 0.0)
    for (start, side, name, step), (stop, *_) in pairwise([*sorted(changes), (end,)]):
        now[side][name] += step
        given, true = set(+now["events"]), set(+now["truth"])
        holds = {"all": True, "right": given & true or given == true, "idle": not true, "kept": not given | true}
        seconds = {key: value + (stop - start) * bool(holds[key]) for key, value in seconds.items()}
    return Counter(seconds)


def count_events(events: Sequence[dict[str, Any]], truth: Sequence[dict[str, Any]], classes: Sequence[str]) -> Figures:
    """Give precision, recall and F1 of events that have been matched, in all and ``per_class``."""

    def figures(events: Sequence[dict[str, Any]], truth: Sequence[dict[str, Any]]) -> Figures:
        right = sum(each["right"] for each in events)
        shares = {"precision": _percent(right, len(events)), "recall": _percent(right, len(truth))}
        f1 = _percent(2 * right, len(events) + len(truth))
        return {"true": len(truth), "reported": len(events), "right": right, **shares, "f1": f1}

    per_class = {
        name: figures([e for e in events if e["pred_class"] == name], [t for t in truth if t["label"] == name])
        for name in classes
    }
    return {
        **figures(events, truth),
        "per_class": {name: row for name, row in per_class.items() if row["f1"] is not None},
    }


def _alarms(predictions: Sequence[Prediction], found: Sequence[Sequence[dict[str, Any]]]) -> Figures:
    """Score the events ``found`` in each video as alarms, for which any overlap with a true event will do."""
    pairs = [list(_touching(events, video["truth"])) for events, video in zip(found, predictions, strict=True)]
    caught = sum(len({own for _, _, own in each}) for each in pairs)
    false = sum(map(len, found)) - sum(len({at for _, at, _ in each}) for each in pairs)
    hours = sum(video["segments"][-1]["end"] for video in predictions) / 3600
    share = _percent(caught, sum(len(video["truth"]) for video in predictions))
    return {"caught": share, "false_alarms": false, "false_alarms_an_hour": false / hours}


def event_figures(predictions: Sequence[Prediction], classes: Sequence[str]) -> Figures:
    """Score timelines whose events have been matched with their ``truth``, and each threshold that they ``swept``."""
    events, truth = ([each for video in predictions for each in video[key]] for key in ("events", "truth"))
    seconds, thresholds = sum(map(_seconds, predictions), Counter()), []
    for threshold in predictions[0].get("swept", ()):
        found = [video["swept"][threshold] for video in predictions]
        f1 = count_events([each for own in found for each in own], truth, [])["f1"]
        thresholds.append({"min_score": threshold, "f1": f1, **_alarms(predictions, found)})
    mistakes = [
        {"video": video["video"], "kind": kind, "label": each[label], "start": each["start"], "end": each["end"]}
        for video in predictions
        for kind, side, label, key in (
            ("missed", "truth", "label", "found"),
            ("false", "events", "pred_class", "right"),
        )
        for each in video[side]
        if not each[key]
    ]
    return {
        "videos": len(predictions),
        **count_events(events, truth, classes),
        **_alarms(predictions, [video["events"] for video in predictions]),
        "time_right": _percent(seconds["right"], seconds["all"]),
        "idle_kept": _percent(seconds["kept"], seconds["idle"]),
        "thresholds": thresholds,
        "mistakes": mistakes,
    }


def share(value: float | None) -> str:
    """Write a percentage that may not be defined."""
    return "-" if value is None else f"{value:.1f}%"


def _confusion_lines(figures: Figures) -> list[str]:
    names, rows = [name or UNKNOWN for name in figures["classes"]], figures["confusion"]
    if len(names) > WIDEST_TABLE:
        cells = sorted((-n, a, b) for a, row in zip(names, rows, strict=True) for b, n in zip(names, row, strict=True))
        return [f"{true} is taken for {given}: {-n}" for n, true, given in cells if n and true != given][:MOST_LINES]
    width, digits = max(map(len, [*names, "truth / given"])), len(str(max(figures["clips"], len(names)))) + 1
    lines = [f"{'':3}{'truth / given':{width}}" + "".join(f"{at + 1:{digits}}" for at in range(len(names)))]
    for at, (name, row) in enumerate(zip(names, rows, strict=True)):
        lines.append(f"{at + 1:<3}{name:{width}}" + "".join(f"{count or '.':>{digits}}" for count in row))
    return lines


def describe_figures(figures: Figures) -> list[str]:
    """Put the figures in lines: the headline, the notes, a table by class and the mistakes."""
    if "confusion" in figures:
        low, high = figures["interval"]
        head = (
            f"Accuracy {share(figures['accuracy'])} of {figures['clips']} clips (95% interval {low:.1f} to {high:.1f})."
        )
        table = _confusion_lines(figures)
        mistakes = [
            f"{each['video']} is {each['truth'] or UNKNOWN}, not {each['pred_class'] or UNKNOWN}"
            for each in figures["mistakes"]
        ]
    elif "f1" in figures:

        def events(row: Figures) -> str:
            shares = f"F1 {share(row['f1'])}, precision {share(row['precision'])}, recall {share(row['recall'])}"
            return f"{shares} ({row['right']} right of {row['reported']} reported and {row['true']} true)"

        def alarms(row: Figures) -> str:
            false = f"{row['false_alarms_an_hour']:.1f} false alarms an hour ({row['false_alarms']} in all)"
            return f"{share(row['caught'])} are caught, with {false}"

        time = f"Time labelled right: {share(figures['time_right'])}; of idle time: {share(figures['idle_kept'])}."
        head = f"Events: {events(figures)}. {time}"
        table = [f"At any overlap, {alarms(figures)}."]
        table += [f"{name}: {events(row)}" for name, row in figures["per_class"].items()]
        table += [
            f"--min-score {row['min_score']}: F1 {share(row['f1'])}, {alarms(row)}" for row in figures["thresholds"]
        ]
        mistakes = [
            f"{each['video']} {clock(each['start'])} - {clock(each['end'])}: {each['kind']} {each['label']}"
            for each in figures["mistakes"]
        ]
    else:
        head, table, mistakes = "No video could be scored.", [], []
    if len(mistakes) > MOST_LINES:
        mistakes[MOST_LINES:] = [f"and {len(mistakes) - MOST_LINES} more mistakes"]
    return [head, *figures["notes"], *table, *mistakes]
