"""Preparing miniatures of each download, and running each data set's config on them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from sact_mm.datasets import store
from sact_mm.datasets.lists import SPLITS, read_names
from sact_mm.datasets.prepare import packing, prepare_data
from sact_mm.datasets.prepare.official import LISTS
from sact_mm.datasets.prepare.sources import _published_videos
from sact_mm.datasets.prepared import PreparedData, ids_digest
from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from tests.helpers import SMALLEST, encode, numbered_frames, tool

PUBLISHED = json.loads((LISTS / "published.json").read_text())


def classes(dataset):
    return [(split, name) for split in SPLITS for name in read_names(LISTS / dataset / f"{split}_classes.txt")[:2]]


def download(dataset, root):
    """Lay out two clips of two classes of each split as the real download does."""
    names, labels = [], {"train.json": [], "validation.json": []}
    for at, (split, name) in enumerate(classes(dataset)):
        if dataset == "ucf101":
            names += [f"{name}/v_{name.upper()}_g01_c0{clip}.avi" for clip in (1, 2)]
        elif dataset == "hmdb51":
            names += [f"{name}/#2_Gum_[x]&{at}_med_0.avi", f"{name}/-Geena_;-)_{at}_med_2.avi"]
        elif dataset == "kinetics100":
            first, second = _published_videos(dataset)[name][:2]
            names += [f"train/{first}_000012_000022.mp4", f"val/{name.replace(' ', '_')}/{second}.mkv"]
        else:
            ids = _published_videos(dataset)[name][:2] if dataset == "ssv2_small" else [f"{at}1", f"{at}2", f"{at}3"]
            names += [f"20bn-something-something-v2/{each}.webm" for each in ids]
            own, other = ("train.json", "validation.json")[:: 1 if split == "train" else -1]
            for file, each in zip((own, own, other), ids, strict=False):
                labels[file].append({"id": each, "template": re.sub("(something)", r"[\1]", name)})
    for name in names:
        encode(root / name, numbered_frames(10), "libvpx-vp9" if name.endswith("webm") else "mpeg4")
    if dataset == "ssv2_full":
        for file, entries in labels.items():
            (root / f"something-something-v2-{file}").write_text(json.dumps(entries))
    return root


@pytest.mark.parametrize("dataset", ["kinetics100", "ssv2_small"])
def test_the_shipped_lists_have_the_published_digests(dataset):
    videos = _published_videos(dataset)
    for split in SPLITS:
        ids = [each for name in read_names(LISTS / dataset / f"{split}_classes.txt") for each in videos[name]]
        assert (len(ids), ids_digest(ids)) == tuple(PUBLISHED[dataset][split][key] for key in ("clips", "digest"))


@pytest.mark.parametrize(
    ("dataset", "short"),
    [
        ("ucf101", "ucf"),
        ("hmdb51", "hmdb"),
        ("kinetics100", "kinetics"),
        ("ssv2_small", "ssv2small"),
        ("ssv2_full", "ssv2"),
    ],
)
def test_each_download_is_prepared_trained_on_and_tested(dataset, short, tmp_path, monkeypatch, capsys):
    # With no store, the config's own decoder reads the videos.
    assert (
        tool("prepare_data", dataset, download(dataset, tmp_path / "raw"), "--out", f"my data/{dataset}", "--no-store")
        == 0
    )
    report = capsys.readouterr().out
    assert "test: 2 classes, 4 clips: NOT the published set" in report and f"{classes(dataset)[0][1]}: 2 of " in report
    monkeypatch.setenv("SACT_DATA", str(tmp_path / "my data"))
    cfg = load_config(f"sact_r50_{short}_5w5s", SMALLEST)
    assert jobs.train(cfg, work_dir="run").iter == 1
    results = jobs.test(cfg, "run/best.pth", work_dir="run").test_loop.results
    assert results["data"]["complete"] is False
    assert list(results["per_class"]) == [name for split, name in classes(dataset) if split == "test"]


def test_a_whole_split_is_recognised_by_its_digest(tmp_path, capsys):
    clip = encode(tmp_path / "clip.mp4", numbered_frames(1, 16, 18))
    (tmp_path / "raw").mkdir()
    for line in (LISTS / "kinetics100" / "val_videos.txt").read_text().splitlines():
        (tmp_path / "raw" / f"{line.split('/')[1]}.mp4").symlink_to(clip)
    prepare_data("kinetics100", "raw", "out", store=False)
    assert "val: 12 classes, 1200 clips: the whole published set" in capsys.readouterr().out
    assert PreparedData("out").describe("val", PreparedData("out").clips("val"))["complete"] is True


def test_repaired_kinetics_clips_win(tmp_path):
    root = download("kinetics100", tmp_path / "raw")
    broken = next((root / "train").iterdir())
    (root / "replacement").mkdir()
    shutil.copy(broken, root / "replacement")
    broken.write_bytes(b"")
    prepare_data("kinetics100", root, "out", store=False)
    assert "".join((tmp_path / "out" / f"{split}.txt").read_text() for split in SPLITS).count("replacement/") == 1


def test_frame_folders_of_other_code_bases_work_and_keep_ucf_groups(tmp_path):
    for split, name in classes("ucf101"):
        for index, frame in enumerate(numbered_frames(9)):
            (folder := tmp_path / "raw" / split / name.lower() / f"v_{name}_g07_c01").mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(folder / f"{index:08}.jpg")
    prepare_data("ucf101", "raw", "out")
    records = [clip.record for clip in PreparedData("out").clips("test")]
    assert [(each["frames"], each["group"]) for each in records] == [
        (9, f"v_{name}_g07") for _, name in classes("ucf101")[4:]
    ]


def test_a_wrong_folder_says_what_was_expected_and_found(tmp_path):
    root = download("ucf101", tmp_path / "raw" / "UCF-101")
    for source in (root.parent, root / "ApplyEyeMakeup"):
        with pytest.raises(UserError, match=rf"such as ApplyEyeMakeup/, but .* holds .* Did you mean {root}\?"):
            prepare_data("ucf101", source, "out")
    with pytest.raises(UserError, match="none of the 12 clips found matches"):
        prepare_data("kinetics100", root, "out")
    with pytest.raises(UserError, match=r"label file train\.json"):
        prepare_data("ssv2_full", root, "out")


def test_class_lists_are_checked(videos, tmp_path):
    for text, message in [
        ("right\nfade", "'fade' is in two splits"),
        ("right\n\nlfet", "line 3: no clips of class 'lfet'"),
    ]:
        for path in videos.parent.glob("*.txt"):
            shutil.copy(path, tmp_path)
        (tmp_path / "train_classes.txt").write_text(text)
        with pytest.raises(UserError, match=message):
            prepare_data("custom", videos, "out", classes=tmp_path)


def test_bad_clips_are_all_listed_and_left_out_only_on_request(videos, tmp_path):
    source = shutil.copytree(videos, tmp_path / "videos")
    (source / "up" / "empty.mp4").touch()
    (source / "left" / "page.avi").write_text("<html>")
    assert re.search(
        r"(?s)2 of 38 clips.*page\.avi.*empty\.mp4.*--skip-bad", tool("prepare_data", "custom", source, "--out", "out")
    )
    assert not (tmp_path / "out" / "test.txt").exists()
    prepare_data("custom", source, "out", skip_bad=True)
    data = PreparedData("out")
    assert data.describe("test", data.clips("test"))["left_out"] == [
        "../videos/left/page.avi",
        "../videos/up/empty.mp4",
    ]


def test_groups_can_be_listed_in_a_file(videos, tmp_path):
    source = shutil.copytree(videos, tmp_path / "videos")
    (source / "groups.txt").write_text("\ufeffup\\take0 #0.mp4\tmonday\r\n\r\nleft/take2 #0.mp4 monday ")
    prepare_data("custom", source, "out", store=False)
    assert [clip.record["group"] for clip in PreparedData("out").clips("test")].count("monday") == 2


def test_lists_of_the_users_own_are_never_overwritten(videos, tmp_path):
    with pytest.raises(UserError, match="outside it"):
        prepare_data("custom", videos, videos / "out")
    (tmp_path / "train.txt").write_text("mine")
    with pytest.raises(UserError, match="would be lost"):
        prepare_data("custom", videos, tmp_path)


def test_a_stopped_run_goes_on_without_decoding_what_it_stored(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 50_000)
    written, decoded, read_clip = [], [], packing.read_clip

    def write_then_stop(*args):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(list(args[2]))
        return store.write_shard(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(packing, "write_shard", write_then_stop)
        prepare_data("custom", videos, "out", short_side=36)
    (tmp_path / "out/frames/.left.partial").touch()
    monkeypatch.setattr(
        packing, "read_clip", lambda path, *args, **kw: decoded.append(path) or read_clip(path, *args, **kw)
    )
    prepare_data("custom", videos, "out", short_side=36)
    assert len(set(decoded)) == 36 - sum(map(len, written)) < 36
    assert len(store.stored_clips(tmp_path / "out")) == 36 and not list(tmp_path.rglob("*.partial"))


def test_two_processes_can_prepare_one_folder_at_once(videos):
    command = [sys.executable, "-m", "sact_mm", "prepare_data", "custom", videos, "--out", "out"]
    assert [process.wait(120) for process in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    data = PreparedData("out")
    assert all(len(data.stored(clip).read([1, 18])) == 2 for clip in data.clips("test"))
