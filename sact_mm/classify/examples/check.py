"""The check of the examples: how well they label each other, and which of them look doubtful."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sact_mm.classify.examples.example import Example
from sact_mm.classify.examples.grouping import Grouping

# A clip that scores its own class this many times lower than another looks misfiled.
MISFILED_RATIO = 4
# An accuracy counts as above chance from this many standard errors, which is the one-sided 5% level.
SIGNIFICANT = 1.645
MOST_NAMED = 5


def _above_chance(results: list[list[bool]], way: int) -> bool | None:
    """Whether the mean over classes of the accuracy is clearly more than guessing gives."""
    if not results:
        return None
    error = np.sqrt((1 / way) * (1 - 1 / way) * sum(1 / len(each) for each in results)) / len(results)
    return bool(np.mean([np.mean(each) for each in results]) - 1 / way > SIGNIFICANT * error)


def check_examples(
    examples: Sequence[Example], classes: Sequence[str], scores: np.ndarray, grouping: Grouping, unfiled: str
) -> dict[str, Any]:
    """Summarise the scores ``(example, class)`` that the examples got when left out; NaN where one could not be.

    Args:
        unfiled: The class whose examples the user did not choose, and so cannot have misfiled.
    """
    right: dict[str, list[bool]] = {name: [] for name in classes}
    confused: Counter[tuple[str, str]] = Counter()
    misfiled, number = [], {name: at for at, name in enumerate(classes)}
    groups: dict[str, set[int]] = {name: set() for name in classes}
    for example, row, group in zip(examples, scores, grouping.numbers, strict=True):
        groups[example.label].add(group)
        if np.isnan(row[0]) or len(classes) == 1:
            continue
        given = classes[row.argmax()]
        right[example.label].append(given == example.label)
        if given != example.label:
            confused[example.label, given] += 1
            if example.label != unfiled and row.max() > MISFILED_RATIO * row[number[example.label]]:
                misfiled.append({"example": example.name, "looks_like": given, "score": float(row.max())})
    sizes = Counter(example.label for example in examples)

    def summary(results: list[bool], count: int) -> dict[str, Any]:
        accuracy = 100 * sum(results) / len(results) if results else None
        return {"examples": count, "checked": len(results), "accuracy": accuracy}

    def named(sets: Sequence[Sequence[int]]) -> list[list[str]]:
        filed = ([examples[at].name for at in each if examples[at].label != unfiled] for each in sets)
        return [each for each in filed if len(each) > 1]

    return {
        **summary([result for results in right.values() for result in results], len(examples)),
        "chance": 100 / len(classes),
        "above_chance": _above_chance([each for each in right.values() if each], len(classes)),
        "by_group": len(set(grouping.numbers)) < len(examples),
        "per_class": {name: summary(right[name], sizes[name]) for name in classes},
        "confused": [{"class": own, "taken_for": given, "count": n} for (own, given), n in confused.most_common()],
        "misfiled": misfiled,
        "duplicates": named(grouping.duplicates),
        "same_scene": named(grouping.scenes),
        "one_scene": grouping.one_scene,
        "one_recording": [name for name in classes if len(groups[name]) == 1 < sizes[name] and name != unfiled],
    }


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)


def describe_check(check: dict[str, Any]) -> list[str]:
    """Put a check's findings in sentences."""
    way, alone = len(check["per_class"]), check.get("one_recording", [])
    lines = [f"{check['examples']} example{'s' * (check['examples'] > 1)} of {way} class{'es' * (way > 1)}."]
    if way == 1:
        lines[0] += " A video gets that class if it is about as like the examples as they are like each other."
    elif check["checked"]:
        unit = "recording" if check["by_group"] else "clip"
        lines[0] += (
            f" With each {unit} left out, {check['accuracy']:.1f}% of {check['checked']} are right; "
            f"chance is {100 / way:.1f}%."
        )
    else:
        lines[0] += " None can be left out, so the scores are not calibrated: add a second recording to each class."
    if check.get("above_chance") is False:
        lines.append("That is no better than chance: these examples cannot tell the classes apart. Add more.")
    if alone:
        which = "Each class comes from one recording" if len(alone) == way else f"One recording gives {_some(alone)}"
        lines.append(f"{which}, so the scene may be learnt in place of the action. Film the actions elsewhere too.")
    if check.get("one_scene"):
        lines.append("Most examples share one scene, so the check says little about other places.")
    if scenes := check.get("same_scene"):
        lines.append(f"Sets of examples that share a scene, and count as one recording each: {len(scenes)}.")
    lines += [f"{each['class']} is taken for {each['taken_for']}: {each['count']}" for each in check["confused"]]
    lines += [f"Misfiled? {each['example']} looks like {each['looks_like']}" for each in check["misfiled"]]
    return lines + [f"Duplicates? {one} and {other}" for one, other in check["duplicates"]]
