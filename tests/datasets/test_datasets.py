import random
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.datasets import transforms
from sact_mm.datasets.episodes import draw_episode
from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.datasets.prepare import prepare_data
from sact_mm.datasets.prepared import PreparedData
from sact_mm.errors import UserError
from sact_mm.video import choose_frames
from tests.helpers import SIDE, encode, frame_numbers, numbered_frames

READ = {"type": "ReadClip", "short_side": SIDE}
MEMBERS = [list(range(10 * label, 10 * label + 10)) for label in range(8)]


def dataset(root, split="train", pipeline=(READ,), **options):
    return EpisodicDataset(str(root), split, pipeline, **{"way": 3, "shot": 2, **options})


@pytest.fixture
def copied(data, tmp_path):
    """The lists alone have moved."""
    return shutil.copytree(data, tmp_path / "far" / "away" / "custom")


@pytest.fixture
def numbered(tmp_path):
    for name in ("a/1.mp4", "a/2.avi", "b/1.mkv", "b/2.mp4"):
        encode(tmp_path / "set" / "videos" / name, numbered_frames(40))
    for split, names in {"train": "a\nb", "val": "", "test": ""}.items():
        (tmp_path / f"{split}_classes.txt").write_text(names)
    prepare_data("custom", tmp_path / "set/videos", tmp_path / "set/custom", classes=tmp_path, short_side=SIDE)
    return tmp_path / "set" / "custom"


@given(way=st.integers(2, 8), shot=st.integers(1, 5), query=st.integers(1, 5), index=st.integers(0, 10**9))
def test_an_episode_has_distinct_classes_and_clips(way, shot, query, index):
    episode = draw_episode(MEMBERS, way=way, shot=shot, query=query, seed=0, split="test", index=index)
    assert len(set(episode.classes)) == way and len(set(episode.clips)) == way * (shot + query)
    assert (episode.support // 10 == episode.classes[:, None]).all()
    assert (episode.query // 10 == episode.classes[:, None]).all()


def test_episodes_are_the_same_in_every_release():
    episode = draw_episode(MEMBERS, way=3, shot=1, query=1, seed=0, split="test", index=7)
    assert episode.clips.tolist() == [36, 59, 7, 37, 56, 5]


def test_clips_are_drawn_uniformly():
    draws = [draw_episode(MEMBERS, way=2, shot=1, query=1, seed=0, split="test", index=i).query for i in range(8000)]
    counts = np.bincount(np.ravel(draws))
    assert counts.min() > 150 and counts.max() < 250


def test_an_item_depends_on_seed_and_index_alone(data):
    pipeline = [{**READ, "jitter": True}, {"type": "RandomCrop", "size": 32}, {"type": "Flip"}]
    first, second = dataset(data, pipeline=pipeline), dataset(data, pipeline=pipeline)
    states = random.getstate(), np.random.get_state()[1].tolist()
    second[0]
    assert first[5]["inputs"].equal(second[5]["inputs"])
    assert not first[5]["inputs"].equal(dataset(data, pipeline=pipeline, seed=1)[5]["inputs"])
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


def test_the_store_serves_the_protocols_frames_without_the_video(numbered, monkeypatch):
    monkeypatch.setattr(transforms, "read_clip", lambda *args, **options: pytest.fail("decoded a video"))
    clips = dataset(numbered, pipeline=[{**READ, "jitter": True}], way=2, shot=1)
    for position in [0, 1, 2, 3] * 10:
        results = clips.run_pipeline(position)
        assert frame_numbers(results["imgs"]) == results["frame_inds"].tolist()


@pytest.mark.parametrize(("frames", "side"), [(13, SIDE), (8, 48)])
def test_other_frames_or_sizes_come_from_the_video(numbered, frames, side):
    clip = dataset(numbered, pipeline=[{**READ, "num_frames": frames, "short_side": side}], way=2, shot=1).load([0])[0]
    assert clip.shape[1] == side and frame_numbers(clip) == choose_frames(40, frames)


def test_a_replaced_video_is_never_served_from_the_store(numbered):
    before = dataset(numbered, way=2, shot=1).batch([0], keys=True)["keys"]
    encode(numbered.parent / "videos/a/1.mp4", numbered_frames(130)[100:])
    clips = dataset(numbered, way=2, shot=1)
    assert frame_numbers(clips.load([0])[0]) == [100 + index for index in choose_frames(30, 8)]
    assert clips.batch([0], keys=True)["keys"] != before


def test_a_damaged_store_is_named(numbered):
    (shard,) = (numbered / "frames").iterdir()
    shard.write_bytes(shard.read_bytes()[:-9000] + bytes(9000))
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        dataset(numbered, way=2, shot=1).load([0, 1, 2, 3])


def test_data_moved_with_its_videos_works_and_keeps_its_digest(numbered, tmp_path):
    before = dataset(numbered, way=2, shot=1)
    digest, frames = before.data.describe("train", before.clips)["digest"], before.load([0, 3])
    shutil.copytree(numbered.parent, tmp_path / "new place", copy_function=shutil.copy)
    shutil.rmtree(numbered.parent)
    after = dataset(tmp_path / "new place" / "custom", way=2, shot=1)
    assert after.load([0, 3]).equal(frames) and after.data.describe("train", after.clips)["digest"] == digest


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "  \n \n"),
        lambda text: text.replace(".mp4 ", ".mp4\t"),
        lambda text: text.replace("/", "\\"),
        str.rstrip,
    ],
)
def test_lists_as_people_save_them(data, copied, save):
    for name in ("train.txt", "classes.txt"):
        (copied / name).write_bytes(save((copied / name).read_text()).encode())
    assert dataset(copied).clips == dataset(data).clips and dataset(copied).class_names == ["right", "left", "down"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"gone.mp4 0", r"train\.txt, line 13: .*gone\.mp4 does not exist"),
        (b"a.mp4", "line 13: expected 'path label'"),
        (b"a.mp4 left", "line 13: the label must be a whole number"),
        (b"a.mp4 99", "line 13: label 99 has no name"),
        (b"a.mp4 3", "Class 'up' is in two splits"),
        ("挥手.mp4 0".encode("gbk"), "line 13, is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(copied, line, message):
    with (copied / "train.txt").open("ab") as file:
        file.write(line)
    with pytest.raises(UserError, match=message):
        dataset(copied)


def test_too_little_data_is_refused_with_the_counts(data, tmp_path):
    with pytest.raises(UserError, match="sact prepare_data ucf101 SOURCE --out"):
        dataset(tmp_path / "ucf101")
    with pytest.raises(UserError, match=r"5-way episodes need 5 classes, but the train split of .* has 3"):
        dataset(data, way=5)
    with pytest.raises(UserError, match=r"Class 'right' .* has 4 clips, but an episode needs 5 \(4 support \+ 1 query"):
        dataset(data, shot=4)


def test_lists_written_by_hand_need_no_index(numbered):
    (numbered / "index.json").unlink()
    (numbered / "classes.txt").unlink()
    assert frame_numbers(dataset(numbered, way=2, shot=1)[0]["inputs"][0]) == choose_frames(40, 8)
    assert PreparedData(numbered).class_name(1) == "1"
