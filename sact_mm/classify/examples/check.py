"""The check of the examples: how well they label each other, and which of them look doubtful."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sact_mm.classify.examples.example import Example, Grouping

# A clip that scores its own class this many times lower than another looks misfiled, and not merely hard.
MISFILED_RATIO = 4
# An accuracy counts as above chance from this many standard errors, which is the one-sided 5% level.
SIGNIFICANT = 1.645
# Only this many findings of each kind are put in sentences, so that all kinds fit on one screen.
MOST_NAMED = 5
UNCHECKED_NOTE = (
    "Each action's examples come from one recording, so this score is not calibrated, and a clip of some other action "
    "often gets a label in place of unknown. Add a second recording of each action."
)


def _above_chance(results: list[list[bool]], way: int) -> bool | None:
    """Whether the mean over classes of the accuracy is clearly more than guessing gives."""
    if not results:
        return None
    error = np.sqrt((1 / way) * (1 - 1 / way) * sum(1 / len(each) for each in results)) / len(results)
    return bool(np.mean([np.mean(each) for each in results]) - 1 / way > SIGNIFICANT * error)


def _summary(results: list[bool], count: int) -> dict[str, Any]:
    accuracy = 100 * sum(results) / len(results) if results else None
    return {"examples": count, "checked": len(results), "accuracy": accuracy}


def _names(examples: Sequence[Example], sets: Sequence[Sequence[int]], unfiled: str) -> list[list[str]]:
    """Name the examples that the user chose in each set, and keep the sets that have several."""
    filed = ([examples[at].name for at in each if examples[at].label != unfiled] for each in sets)
    return [each for each in filed if len(each) > 1]


def _one_pair_each(pairs: list[list[str]]) -> list[list[str]]:
    """Keep the first pair that names each copy, since a clip with many copies has far more pairs than copies."""
    originals: dict[str, str] = {}
    for original, copy in pairs:
        originals.setdefault(copy, original)
    return [[original, copy] for copy, original in originals.items()]


def check_examples(
    examples: Sequence[Example],
    classes: Sequence[str],
    scores: np.ndarray,
    grouping: Grouping,
    unfiled: str,
    background: Collection[str] = (),
) -> dict[str, Any]:
    """Summarise the scores ``(example, class)`` that the examples got when left out; NaN where one could not be.

    No list in the result is longer than the examples are many.

    Args:
        unfiled: The class whose examples the user did not choose, and so cannot have misfiled.
        background: The classes that mean that nothing happens. They give one answer, so their scores are added up,
            and taking one of them for another is no error.
    """
    meanings = [-1 if name in background else at for at, name in enumerate(classes)]
    answer_of = np.unique(meanings, return_inverse=True)[1]
    way, number = int(answer_of.max()) + 1, {name: at for at, name in enumerate(classes)}
    right: dict[str, list[bool]] = {name: [] for name in classes}
    right_by_answer: dict[int, list[bool]] = {}
    groups: dict[str, set[int]] = {name: set() for name in classes}
    confused: Counter[tuple[str, str]] = Counter()
    misfiled: list[dict[str, Any]] = []
    for example, row, group in zip(examples, scores, grouping.numbers, strict=True):
        groups[example.label].add(group)
        if np.isnan(row[0]) or way == 1:
            continue
        totals = np.bincount(answer_of, row)
        own, top = int(answer_of[number[example.label]]), int(totals.argmax())
        right[example.label].append(top == own)
        right_by_answer.setdefault(own, []).append(top == own)
        if top != own:
            given = classes[int(np.where(answer_of == top, row, -1).argmax())]
            confused[example.label, given] += 1
            if example.label != unfiled and totals[top] > MISFILED_RATIO * totals[own]:
                misfiled.append({"example": example.name, "looks_like": given, "score": float(totals[top])})
    sizes = Counter(example.label for example in examples)
    return {
        **_summary([result for results in right.values() for result in results], len(examples)),
        "chance": 100 / way,
        "above_chance": _above_chance(list(right_by_answer.values()), way),
        "by_group": len(set(grouping.numbers)) < len(examples),
        "per_class": {name: _summary(right[name], sizes[name]) for name in classes},
        "confused": [{"class": own, "taken_for": given, "count": n} for (own, given), n in confused.most_common()],
        "misfiled": sorted(misfiled, key=lambda each: -each["score"]),
        "duplicates": _one_pair_each(_names(examples, grouping.duplicates, unfiled)),
        "same_scene": _names(examples, grouping.scenes, unfiled),
        "one_scene": grouping.one_scene,
        "one_recording": [name for name in classes if len(groups[name]) == 1 < sizes[name] and name != unfiled],
    }


def unchecked_note(check: dict[str, Any], background: Collection[str]) -> str | None:
    """Return what each answer must say of itself if no example of an action could be left out, and otherwise None."""
    if len(check["per_class"]) == 1:
        # A lone class has no accuracy and so counts as not checked, but its examples are still left out in turn.
        left_out = check["examples"] > 1 and not check.get("one_recording")
    else:
        left_out = any(row["checked"] for name, row in check["per_class"].items() if name not in background)
    return None if left_out else UNCHECKED_NOTE


def _some(names: Sequence[str]) -> str:
    first = ", ".join(names[:MOST_NAMED])
    return f"{first} and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else first


def _first(lines: list[str], others: str) -> list[str]:
    """Keep the first few findings of a kind, and count the others, unless that would save no line."""
    if len(lines) <= MOST_NAMED + 1:
        return lines
    return [*lines[:MOST_NAMED], f"And {len(lines) - MOST_NAMED:,} more {others}."]


def _headline(check: dict[str, Any]) -> str:
    way = len(check["per_class"])
    examples = "1 example" if check["examples"] == 1 else f"{check['examples']} examples"
    if way == 1:
        return (
            f"{examples} of 1 class. "
            "A video gets that class if it is about as like the examples as they are like each other."
        )
    if not check["checked"]:
        return (
            f"{examples} of {way} classes. "
            "None can be left out, so the scores are not calibrated: add a second recording to each class."
        )
    unit = "recording" if check["by_group"] else "clip"
    return (
        f"{examples} of {way} classes. With each {unit} left out, {check['accuracy']:.1f}% of {check['checked']} are "
        f"right; chance is {check.get('chance', 100 / way):.1f}%."
    )


def _event_lines(check: dict[str, Any]) -> list[str]:
    """Say how well the marked recordings' own events are found."""
    events, count = check["events"], len(check["recordings"])
    recordings, part = ("1 recording", "fifth of it") if count == 1 else (f"{count} recordings", "recording")
    lines = [
        f"{events['true']} marks in {recordings}. With each {part} left out, events are found with an F1 of "
        f"{events['f1']:.0f}% ({events['right']} right of {events['reported']} reported)."
    ]
    if seconds := check["doubted_seconds"]:
        lines.append(
            f"{seconds:.0f} s that nobody marked resemble the marks, and are not taught as idle. "
            "If every action is marked, pass --complete."
        )
    return lines


def describe_check(check: dict[str, Any]) -> list[str]:
    """Put a check in sentences: a summary, and then the worst few findings of each kind.

    The check in a saved classifier of format 1 lacks some keys.
    """
    lines = _event_lines(check) if "events" in check else [_headline(check)]
    if check.get("above_chance") is False:
        lines.append("That is no better than chance: these examples cannot tell the classes apart. Add more.")
    if alone := check.get("one_recording"):
        everywhere = len(alone) == len(check["per_class"])
        which = "Each class comes from one recording" if everywhere else f"One recording gives {_some(alone)}"
        lines.append(f"{which}, so the scene may be learnt in place of the action. Film the actions elsewhere too.")
    if check.get("one_scene"):
        lines.append("Most examples share one scene, so the check says little about other places.")
    if scenes := check.get("same_scene"):
        lines.append(f"Sets of examples that share a scene, and count as one recording each: {len(scenes)}.")
    confused = [f"{each['class']} is taken for {each['taken_for']}: {each['count']}" for each in check["confused"]]
    misfiled = [f"Misfiled? {each['example']} looks like {each['looks_like']}" for each in check["misfiled"]]
    duplicates = [f"Duplicates? {one} and {other}" for one, other in check["duplicates"]]
    lines += _first(confused, "pairs of classes are confused")
    lines += _first(misfiled, "examples look misfiled")
    lines += _first(duplicates, "pairs look like duplicates")
    return lines
