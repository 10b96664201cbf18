"""Preparing time ranges and whole clips from annotation files, and holding out groups of a few classes."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.datasets.lists import SPLITS
from sact_mm.datasets.prepare import cutting, prepare_data
from sact_mm.datasets.prepare.found import Found
from sact_mm.datasets.prepare.holding_out import hold_out_groups
from sact_mm.datasets.prepared import PreparedData
from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.video import iter_frames
from tests.datasets.documented import run_documented
from tests.helpers import encode, frame_numbers, numbered_frames

PEOPLE = ("ann", "bo", "cy")


def record(path, frames=100):
    """Write a recording of 25 frames a second, each of which shows its number."""
    return encode(Path(path), numbered_frames(frames, 36, 54))


def mark(*lines, name="marks.csv"):
    Path(name).write_text("\n".join(["video,start,end,label", *lines]))


def prepare(source="marks.csv", **options):
    prepare_data("custom", source, "out", **{"short_side": 36, "workers": 1, **options})
    return PreparedData("out")


def shown(data, split="test"):
    """The class, first frame, last frame and group of each clip."""
    clips, rows = data.clips(split), []
    for clip, group in zip(clips, data.groups(clips), strict=True):
        numbers = frame_numbers([frame.pixels() for frame in iter_frames(clip.path)])
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        rows.append((data.class_name(clip.label), numbers[0], numbers[-1], group))
    return rows


@pytest.fixture
def decoded(monkeypatch):
    """The names of the recordings that are decoded for cutting."""
    names = []
    monkeypatch.setattr(cutting, "iter_frames", lambda path, fps: names.append(path.name) or iter_frames(path, fps))
    return names


def test_each_range_becomes_a_clip_in_one_pass_and_its_recording_is_its_group(decoded):
    record("a.mp4"), record("day 2/a.mp4", 60)
    ranges = ["a.mp4,2,3,sit", "a.mp4,0.4,2.4,wave", "a.mp4,0.4,2.4,wave", "a.mp4,3,4,(background)"]
    mark(*ranges, "a.mp4,1.205,1.21,sit", "day 2/a.mp4,1.4,2.6,sit", "day 2/a.mp4,2.4,2.4,wave")
    run_documented("custom marks.csv --out")
    data = PreparedData("data/custom")
    assert shown(data) == [
        ("sit", 50, 74, "a.mp4"),
        ("sit", 30, 30, "a.mp4"),  # It is shorter than a frame.
        ("sit", 35, 59, "day 2/a.mp4"),  # Its end is rounded up.
        ("wave", 10, 59, "a.mp4"),
        ("wave", 45, 59, "day 2/a.mp4"),  # A moment gets the usual length of 1.2 s, as far as the recording goes.
    ]
    assert decoded == ["a.mp4"] * 2 and all(map(data.stored, data.clips("test")))
    frames = list(iter_frames(data.clips("test")[0].path))
    assert [frame.start for frame in frames] == pytest.approx(np.arange(25) / 25, abs=0.001)


def test_other_kinds_of_annotation_file():
    record("talk.mp4"), record("other.mp4", 9)
    Path("talk.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:02.000\nwave\n")
    assert shown(prepare("talk.vtt", short_side=27)) == [("wave", 25, 49, "talk.mp4")]
    assert next(iter_frames(PreparedData("out").clips("test")[0].path)).size == (40, 27)
    Path("labels.csv").write_text("video,label\ntalk.mp4,sit\nother.mp4,wave\n")
    assert shown(prepare("labels.csv")) == [("sit", 0, 99, None), ("wave", 0, 8, None)]
    assert not list(Path("out/clips").iterdir()) and Path("talk.mp4").exists()


def test_a_second_run_cuts_only_what_changed_and_never_replaces_other_data(decoded):
    record("a.mp4"), record("b.mp4", 60), record("c.mp4", 50)
    mark("a.mp4,0,1,sit", "b.mp4,0,1,wave")
    prepare()
    mark("a.mp4,0,1,sit", "b.mp4,1,2,wave")
    rows = [("sit", 0, 24, "a.mp4"), ("wave", 25, 49, "b.mp4")]
    assert shown(prepare()) == rows and decoded == ["a.mp4", "b.mp4", "b.mp4"]
    assert len(list(Path("out/clips").iterdir())) == 2
    mark("c.mp4,0,1,sit", name="other.csv")
    with pytest.raises(UserError, match="was prepared from other videos"):
        prepare("other.csv")
    assert shown(prepare(keep_lists=True)) == rows
    encode("b.mp4", numbered_frames(160, 36, 54)[100:])
    assert shown(prepare())[1] == ("wave", 125, 149, "b.mp4")


def test_ranges_that_cannot_be_cut_are_all_named():
    record("a.mp4")
    Path("page.mp4").write_text("<html>")
    mark("a.mp4,0,1,sit", "a.mp4,3,5,sit", "a.mp4,9,9,sit", "page.mp4,0,1,sit")
    with pytest.raises(UserError, match=r"(?s)3 of 4 .*line 3, 3 to 5 s: it does not lie.*line 4.*line 5.*not a video"):
        prepare()
    data = prepare(skip_bad=True)
    assert shown(data) == [("sit", 0, 24, "a.mp4")] and len(data.index["left_out"]["test"]) == 3
    mark("a.mp4,0,1,")
    with pytest.raises(UserError, match="marks only idle time"):
        prepare()


@pytest.fixture
def few_classes():
    """Three people, each in two recordings with three ranges of each of two classes."""
    lines = []
    for at, name in enumerate(f"{person}_{day}.mp4" for person in PEOPLE for day in (1, 2)):
        record(name, 30 + at)
        lines += [f"{name},{part / 5},{(part + 1) / 5},{('sit', 'wave')[part % 2]}" for part in range(6)]
    mark(*lines)


def test_few_classes_hold_out_people_and_say_so(few_classes, capsys):
    run_documented("custom marks.csv --group-pattern")
    assert "held out in place of classes" in capsys.readouterr().out
    data = PreparedData("data/custom")
    people = [set(data.groups(data.clips(split))) for split in SPLITS]
    assert sorted(map(tuple, people)) == [(person,) for person in PEOPLE]
    for split, episode in {"train": (2, 4, 2), "val": (2, 5, 1), "test": (2, 5, 1)}.items():
        clips = EpisodicDataset(data.root, split, [], query=5 if split == "train" else 1)
        assert (clips.way, clips.shot, clips.query) == episode and clips.class_names == ["sit", "wave"]
        assert clips.description["held_out"] == "groups"


def test_held_out_groups_stay_apart_when_lists_are_edited(few_classes):
    prepare(store=False)
    first, *rest = Path("out/test.txt").read_text().splitlines(keepends=True)
    Path("out/test.txt").write_text("".join(rest))
    data = prepare(store=False, keep_lists=True)
    assert data.held_out == "groups" and [len(data.clips(split)) for split in SPLITS] == [12, 12, 11]
    Path("out/train.txt").write_text(Path("out/train.txt").read_text() + first)
    with pytest.raises(UserError, match=r"Group '\w+\.mp4' is in two splits"):
        data.clips("train")


@pytest.mark.parametrize("options", [{"test_only": True}, {"group_pattern": r"\d"}], ids=["asked", "two groups"])
def test_otherwise_every_clip_is_for_test(few_classes, options):
    data = prepare(store=False, **options)
    assert data.held_out == "classes" and [len(data.clips(split)) for split in SPLITS] == [0, 0, 36]
    assert "held_out" not in data.describe("test", data.clips("test"))


def divided(clips, groups=None):
    found = Found({"train": [], "val": [], "test": list(clips)}, clips, groups=groups or {})
    hold_out_groups(found)
    return found


@pytest.mark.parametrize(("count", "sizes"), [(15, (0, 0, 15)), (16, (4, 6, 6)), (20, (8, 6, 6)), (50, (30, 10, 10))])
def test_clips_without_groups_are_held_out_singly_wherever_they_lie(count, sizes):
    here, there = (
        divided({name: [Path(root, name, f"{at}.mp4") for at in range(count)] for name in "abc"}) for root in "xy"
    )
    counts = Counter((split, name) for split, name, _ in here.entries())
    assert all(tuple(counts[split, name] for split in SPLITS) == sizes for name in "abc")
    assert [clip.name for _, _, clip in here.entries()] == [clip.name for _, _, clip in there.entries()]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=4, max_size=12))
def test_no_group_is_in_two_splits_and_each_split_can_fill_an_episode(groups):
    clips = {
        name: [Path(f"{group}", f"{name}{at}") for group, counts in enumerate(groups) for at in range(counts[label])]
        for label, name in enumerate("ab")
    }
    clips = {name: own for name, own in clips.items() if own}
    found = divided(clips, {clip: clip.parent.name for own in clips.values() for clip in own})
    entries = list(found.entries())
    assert Counter(clip for _, _, clip in entries) == Counter(clip for own in clips.values() for clip in own)
    assert set(Counter(group for group, _ in {(clip.parent, split) for split, _, clip in entries}).values()) <= {1}
    counts = Counter((split, name) for split, name, _ in entries)
    if found.held_out:
        assert all(counts[split, name] >= (4 if split == "train" else 6) for split in SPLITS for name in clips)


def assert_config_reads(short, dataset):
    Path("mine.py").write_text(
        Path(load_config("molo_r50_ucf_5w5s").filename)
        .read_text()
        .replace("datasets/ucf", f"datasets/{short}")
        .replace('"_base_/', '"sact_mm::_base_/')
    )
    assert load_config("mine.py").test_dataloader.dataset.data_root == f"data/{dataset}"


def test_finegym(capsys):
    record("FineGym/videos/a_E_b-c.mp4")
    segments = {
        "A_0000_0001": {"stages": 1, "timestamps": [[0.2, 0.6]]},
        "A_0001_0002": {"stages": 2, "timestamps": [[1.0, 1.4], [1.4, 2.0]]},
    }
    event = {"E_000001_000004": {"event": 2, "segments": segments, "timestamps": [[1.2, 4.0]]}}
    Path("FineGym/finegym_annotation_info_v1.1.json").write_text(json.dumps({"a_E_b-c": event, "gone": event}))
    Path("FineGym/gym99_train_element_v1.1.txt").write_text(
        "a_E_b-c_E_000001_000004_A_0000_0001 19\ngone_E_000001_000004_A_0000_0001 19\n"
    )
    Path("FineGym/gym99_val_element.txt").write_text("a_E_b-c_E_000001_000004_A_0001_0002 3\n")
    run_documented("gym99")
    data = PreparedData("data/gym99")
    assert shown(data) == [("19", 35, 44, "videos/a_E_b-c.mp4")] and len(data.names) == 99
    assert shown(data, "train") == [("03", 55, 79, "videos/a_E_b-c.mp4")]
    assert "NOT the published set of 20 classes and 7150 clips\n  19: 1 of 2" in capsys.readouterr().out
    assert_config_reads("gym99", "gym99")
    with pytest.raises(UserError, match="Train with --no-validate"):
        EpisodicDataset(data.root, "val", [])
    Path("FineGym/gym99_val_element.txt").write_text("\na_E_b-c_E_000001_000004_A_0007_0008 3\n")
    with pytest.raises(UserError, match=r"gym99_val_element\.txt, line 2, .* is not as in the official"):
        prepare_data("gym99", "FineGym", "data/gym99")


def test_epic_kitchens():
    record("EPIC-KITCHENS/P01/videos/P01_101.MP4")
    with pytest.raises(UserError, match=r"annotation file EPIC_100_verb_classes\.csv"):
        prepare_data("epic_kitchens", "EPIC-KITCHENS", "out")
    (folder := Path("EPIC-KITCHENS/epic-kitchens-100-annotations")).mkdir()
    verbs = "".join(f"{at},verb{at},\"['a', 'b']\",kind\n" for at in range(97))
    (folder / "EPIC_100_verb_classes.csv").write_text(f"id,key,instances,category\n{verbs}")
    header = "narration_id,video_id,start_timestamp,stop_timestamp,narration,verb_class\n"
    (folder / "EPIC_100_train.csv").write_text(
        f'{header}P01_101_0,P01_101,00:00:00.40,00:00:01.20,"this, that",2\nP01_101_1,P01_101,00:00:01,00:00:02,x,96\n'
    )
    (folder / "EPIC_100_validation.csv").write_text(f"{header}P01_101_2,P01_101,00:00:01.00,00:00:03.00,x,0\n")
    run_documented("epic_kitchens")
    data = PreparedData("data/epic_kitchens")
    assert shown(data) == [("verb2", 10, 29, "P01/videos/P01_101.MP4")] and len(data.names) == 80
    assert shown(data, "train") == [("verb0", 25, 74, "P01/videos/P01_101.MP4")]
    assert data.describe("test", data.clips("test"))["complete"] is False
    assert_config_reads("epic", "epic_kitchens")


def test_diving48():
    for at in range(3):
        record(f"Diving48/rgb/_a_1_0000{at}.mp4", 3 + at)
    Path("Diving48/Diving48_vocab.json").write_text(json.dumps([["way", f"turns{at}"] for at in range(48)]))
    for name, labels in {"V2_train": {0: 8, 1: 9}, "V2_test": {2: 47}, "train": {0: 7}, "test": {}}.items():
        entries = [{"vid_name": f"_a_1_0000{at}", "label": label, "start_frame": 0} for at, label in labels.items()]
        Path(f"Diving48/Diving48_{name}.json").write_text(json.dumps(entries))
    run_documented("diving48")
    data = PreparedData("data/diving48")
    assert [shown(data, split) for split in SPLITS] == [
        [("way+turns8", 0, 2, "_a_1")],
        [("way+turns9", 0, 3, "_a_1")],
        [("way+turns47", 0, 4, "_a_1")],
    ]
    assert_config_reads("diving48", "diving48")
