"""What happens to a prepared folder afterwards: edits by hand, a second run, a newer reader."""

import json
import pickle
import shutil
import unicodedata
from pathlib import Path

import pytest

from sact_mm.datasets import store
from sact_mm.datasets.prepare import demo, packing, prepare_data, writing
from sact_mm.datasets.prepared import PreparedData
from sact_mm.datasets.transforms import ReadClip
from sact_mm.errors import UserError
from sact_mm.video import choose_frames, pictures
from tests.helpers import encode, frame_numbers, numbered_frames, tool
from tests.videos import set_matrix

NAMES = [f"{action}/{person}_{action}.mp4" for action in ("down", "up") for person in ("ann", "bo")]
PATTERN = "^[a-z]+(?=_)"


def film(root, names=NAMES):
    for at, name in enumerate(names):
        encode(Path(root, name), numbered_frames(3 + at))


def prepare(source="videos", **options):
    prepare_data("custom", source, "out", **{"short_side": 48, "workers": 1, **options})


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def edit(path, change):
    Path(path).write_text(change(Path(path).read_text()))


def as_first_released():
    """Take out of the index what the first release did not write."""
    index = json.loads(Path("out/index.json").read_text())
    for key in ("lists", "source", "group_pattern"):
        del index[key]
    for record in index["clips"].values():
        del record["reader"]
    Path("out/index.json").write_text(json.dumps(index))


def groups():
    data = pickle.loads(pickle.dumps(PreparedData("out")))  # As a spawned worker gets it.
    return data.groups(data.clips("test"))


@pytest.fixture(autouse=True)
def source(isolated):
    film("videos")


AGES = pytest.mark.parametrize("age", [lambda: None, as_first_released], ids=["new", "first release"])


@AGES
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("test.txt", lambda text: text.partition("\n")[2]),
        ("test.txt", lambda text: text.replace(" 0", " 1", 1)),
        ("classes.txt", lambda text: text.replace("up", "rise")),
    ],
)
def test_a_second_run_never_undoes_edits(age, name, change):
    prepare()
    age()
    edit(f"out/{name}", change)
    before = contents()
    with pytest.raises(UserError, match=r"your edits would be lost.*--keep-lists"):
        prepare()
    assert contents() == before
    assert tool("prepare_data", "custom", "videos", "--out", "out", "--keep-lists", "--short-side", 32) == 0
    assert all(contents()[path] == text for path, text in before.items() if path.suffix == ".txt")
    data = PreparedData("out")
    assert {data.stored(clip).read([1])[0].shape for clip in data.clips("test")} == {(32, 48, 3)}
    with pytest.raises(UserError, match="your edits would be lost"):
        prepare()


@AGES
def test_a_second_run_takes_in_new_and_moved_videos(age):
    prepare()
    age()
    film("videos", ["left/cy_left.mp4"])
    prepare()
    shutil.move("videos", "moved")
    prepare("moved")
    assert len(PreparedData("out").clips("test")) == 5


def test_a_run_stopped_between_two_lists_can_be_repeated(monkeypatch):
    prepare()
    film("videos", ["left/cy_left.mp4"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writing, "write_text", lambda *_: 1 / 0)
        prepare()
    prepare()
    assert len(PreparedData("out").clips("test")) == 5


@AGES
def test_another_data_set_is_never_replaced(age):
    prepare()
    age()
    before = contents()
    film("other", ["left/1.mp4", "right/1.mp4"])
    with pytest.raises(UserError, match="was prepared from other videos"):
        prepare("other")
    with pytest.raises(UserError, match="holds the data set custom"):
        prepare_data("demo", None, "out")
    assert contents() == before


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": "html", "dataset": "custom"}'])
def test_a_stray_index_is_neither_trusted_nor_replaced(text):
    Path("out").mkdir()
    Path("out/index.json").write_text(text)
    Path("out/train.txt").write_text("mine")
    before = contents()
    with pytest.raises(UserError, match=r"index\.json is damaged, or was not written by prepare_data"):
        prepare()
    assert contents() == before


def test_the_demo_keeps_edited_class_lists(monkeypatch):
    monkeypatch.setattr(demo, "CLIPS_PER_CLASS", 0)
    _, classes = demo.draw(Path("out"))
    (classes / "val_classes.txt").write_text("left")
    demo.draw(Path("out"))
    assert (classes / "val_classes.txt").read_text() == "left"


def test_what_cannot_work_is_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(packing, "read_clip", lambda *_, **__: pytest.fail("decoded"))
    with pytest.raises(UserError, match="the limit, 1080; got 100000"):
        prepare(short_side=100_000)
    film("videos", [f"up/{number}.mp4" for number in range(5)])
    with pytest.raises(UserError, match=r"misses 5 of 9 clips, such as '0\.mp4'"):
        prepare(group_pattern=PATTERN)
    Path("out").touch()
    with pytest.raises(UserError, match="out is not a folder"):
        prepare()


def add_by_hand():
    film("videos", ["up/ann_again.mp4"])
    edit("out/test.txt", lambda text: f"{text}../videos/up/ann_again.mp4 1\n")


@AGES
def test_clips_added_by_hand_get_their_listed_groups(age):
    Path("videos/groups.txt").write_text("".join(f"{name} {Path(name).name[:2]}\n" for name in NAMES))
    prepare(store=False)
    age()
    add_by_hand()
    edit("videos/groups.txt", lambda text: f"{text}up/ann_agian.mp4 an\n")
    with pytest.raises(UserError, match=r"groups\.txt, line 5: .*agian"):
        groups()
    edit("videos/groups.txt", lambda text: text.replace("agian", "again"))
    assert groups() == ["an", "bo", "an", "bo", "an"]
    Path("out/groups.txt").write_text("../videos/up/ann_again.mp4 bo")
    assert groups()[-1] == "bo"


def test_clips_added_by_hand_get_the_patterns_groups_or_none_are_claimed():
    prepare(store=False, group_pattern=PATTERN)
    add_by_hand()
    assert groups() == ["ann", "bo", "ann", "bo", "ann"]
    as_first_released()
    with pytest.warns(UserWarning, match=r"ann_again\.mp4 is unknown"):
        assert groups() == [None] * 5


def test_absolute_paths_name_the_same_clips(tmp_path):
    prepare(group_pattern=PATTERN)
    as_first_released()
    (tmp_path / "link").symlink_to(tmp_path / "videos")
    edit("out/test.txt", lambda text: text.replace("../videos", str(tmp_path / "link")))
    data = PreparedData("out")
    assert groups() == ["ann", "bo"] * 2 and all(map(data.stored, data.clips("test")))
    Path("out/train.txt").write_text(f"../videos/{NAMES[0]} 2")
    edit("out/classes.txt", lambda text: f"{text}third\n")
    with pytest.raises(UserError, match=r"ann_down\.mp4 is in two splits"):
        groups()


def test_accents_match_however_they_are_stored():
    typed = "s\u00e4gen"
    film("videos", [f"{typed}/j\u00fcrg_1.mp4", unicodedata.normalize("NFD", f"{typed}/j\u00fcrg_2.mp4")])
    prepare(store=False, group_pattern=r"^\w+(?=_)")
    assert PreparedData("out").names == ["down", typed, "up"] and groups()[2:4] == ["j\u00fcrg"] * 2
    for split, name in {"train": typed, "val": unicodedata.normalize("NFD", typed), "test": "up"}.items():
        Path(f"{split}_classes.txt").write_text(name)
    with pytest.raises(UserError, match="is in two splits"):
        prepare(classes=".")


def test_every_missing_file_of_a_list_is_named():
    prepare(store=False)
    for name in NAMES[1::2]:
        Path("videos", name).unlink()
    with pytest.raises(UserError, match=r"(?s)2 listed files.*line 2: .*bo_down.*line 4: .*bo_up"):
        groups()


def test_frames_that_the_first_reader_got_wrong_are_never_served(monkeypatch):
    set_matrix(encode(Path("videos/up/selfie.mp4"), numbered_frames(10)[:, :, ::-1]), -1, 0, 0, 1)
    with monkeypatch.context() as first:
        first.setattr(pictures, "_display_matrix", lambda _: [-1, 0, 0, 0, -1])
        first.setattr(store, "READER_VERSION", 1)
        prepare()
    as_first_released()

    def read():
        data = PreparedData("out")
        clip = data.clips("test")[-1]
        results = ReadClip(8, 48)({"filename": clip.path, "total_frames": 10, "stored": data.stored(clip)})
        return frame_numbers(results["imgs"]), [data.stored(clip) is not None for clip in data.clips("test")]

    assert read() == (choose_frames(10, 8), [True] * 4 + [False])
    prepare()
    assert read() == (choose_frames(10, 8), [True] * 5)
    assert len(store.shards(Path("out"))) == 1
