"""The groups of the examples, and the check of them."""

import numpy as np
import pytest

from sact_mm.classify.examples.check import UNCHECKED_NOTE, check_examples, describe_check, unchecked_note
from sact_mm.classify.examples.example import Example
from sact_mm.classify.examples.grouping import group_examples, scene_sketch
from tests.scenes import film

UNFILED = "(background)"


def examples_in(scenes, stated=None):
    """Eight examples of two classes, in the given scenes."""
    moves = ["left"] * 4 + ["up"] * 4
    sketches = [scene_sketch(film(move, at, scene)) for at, (move, scene) in enumerate(zip(moves, scenes, strict=True))]
    return [Example(str(at), moves[at], str(at), 1, None, stated and stated[at], sketches[at]) for at in range(8)]


def examples_of(labels, sketch=None):
    return [Example(f"clip {at}", label, str(at), 1, sketch, None) for at, label in enumerate(labels)]


def checked(examples, scores, **options):
    classes = list(dict.fromkeys(example.label for example in examples))
    return check_examples(examples, classes, np.array(scores), group_examples(examples), UNFILED, **options)


def test_examples_of_one_scene_are_found_unless_their_groups_are_stated():
    assert group_examples(examples_in([1, 1, 2, 3, 4, 1, 5, 5])).scenes == [[0, 1, 5], [6, 7]]
    assert group_examples(examples_in([1, 1, 2, 3, 4, 1, 5, 5], "aabbccde")).numbers == [0, 0, 1, 1, 2, 2, 3, 4]
    for stated in (None, "a" * 8):
        everything = group_examples(examples_in([1] * 8, stated))
        assert everything.one_scene and len(set(everything.numbers)) > 2


def test_the_check_says_when_it_proves_nothing():
    def said(scenes, scores):
        return " ".join(describe_check(checked(examples_in(scenes), scores)))

    right = np.eye(2).repeat(4, 0)
    assert (
        said(range(8), right)
        == "8 examples of 2 classes. With each clip left out, 100.0% of 8 are right; chance is 50.0%."
    )
    assert "cannot tell the classes apart" in said(range(8), np.roll(right, 1, 0))
    assert "Each class comes from one recording" in said([1] * 4 + [2] * 4, np.nan * right)


def test_600_examples_that_are_all_alike_and_all_misfiled_take_one_screen():
    numbers = np.arange(600)
    scores = np.eye(30)[(numbers + 1 + numbers // 30) % 30] * (0.5 + numbers[:, None] / 1200)
    check = checked(examples_of([f"class {at % 30}" for at in numbers], sketch="5a" * 64), scores)
    assert check["duplicates"] == [["clip 0", f"clip {at}"] for at in range(1, 600)]
    assert len(check["confused"]) == len(check["misfiled"]) == 600
    lines = describe_check(check)
    assert len(lines) <= 24 and max(map(len, lines)) < 200
    assert [line for line in lines if line.startswith("And")] == [
        "And 595 more pairs of classes are confused.",
        "And 595 more examples look misfiled.",
        "And 594 more pairs look like duplicates.",
    ]
    assert next(line for line in lines if "Misfiled?" in line) == "Misfiled? clip 599 looks like class 19"


def test_duplicates_are_named_though_their_first_copy_is_unfiled():
    check = checked(examples_of([UNFILED, "wave", "wave"], sketch="5a" * 64), np.full((3, 2), np.nan))
    assert check["duplicates"] == [["clip 1", "clip 2"]]


def test_several_background_classes_are_checked_as_one():
    examples = examples_of(["wave", "wave", "empty", "empty", "cat", "cat"])
    scores = [[0.9, 0.1, 0], [0.4, 0.25, 0.35], [0, 0, 1], [0.4, 0.3, 0.3], [0, 1, 0], [0.9, 0, 0.1]]
    check = checked(examples, scores, background=["empty", "cat"])
    assert check["accuracy"] == pytest.approx(100 * 4 / 6) and check["chance"] == 50
    assert [row["accuracy"] for row in check["per_class"].values()] == [50, 100, 50]
    assert [(each["class"], each["taken_for"]) for each in check["confused"]] == [("wave", "cat"), ("cat", "wave")]
    assert [each["example"] for each in check["misfiled"]] == ["clip 5"]
    assert "chance is 50.0%" in describe_check(check)[0]


@pytest.mark.parametrize(
    ("labels", "left_out", "note"),
    [
        ("a", "", UNCHECKED_NOTE),
        ("aa", "a", None),
        ("ab", "", UNCHECKED_NOTE),
        ("aab", "a", None),
        ("ab__", "_", UNCHECKED_NOTE),
    ],
)
def test_answers_get_a_note_if_no_example_of_an_action_could_be_left_out(labels, left_out, note):
    way = len(set(labels))
    scores = [np.full(way, 1 / way if label in left_out else np.nan) for label in labels]
    assert unchecked_note(checked(examples_of(labels), scores, background=["_"]), ["_"]) == note
