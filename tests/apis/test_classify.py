import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sact_mm.apis import FewShotInferencer
from sact_mm.classify.runtime import checksum, saved
from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.models.backbones import FrameEncoder
from sact_mm.video import VideoError, read_frames
from tests.bars import COLOURS, clip
from tests.helpers import encode, tool


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    root = tmp_path_factory.mktemp("examples")
    for colour, count in {"red": 4, "green": 3, "blue": 5}.items():
        for seed in range(count):
            encode(root / colour / f"p{seed}_{colour}.{'avi' if seed else 'mp4'}", clip(colour, seed))
    for name in ("red/Thumbs.db", "red/._p0_red.mp4", "notes.txt", ".DS_Store"):
        (root / name).touch()
    return root


@pytest.fixture
def classifier(frozen_config, examples):
    return FewShotInferencer(frozen_config).fit(examples)


@pytest.fixture
def encoded(monkeypatch):
    """The number of frames in each pass of the backbone."""
    forward, counts = FrameEncoder.forward, []
    monkeypatch.setattr(
        FrameEncoder, "forward", lambda self, frames: counts.append(frames.shape[:2].numel()) or forward(self, frames)
    )
    return counts


def test_files_folders_frame_folders_and_arrays_are_classified(classifier):
    path = encode("new/a.mp4", clip("green", 9))
    frames = read_frames(path, range(16))
    Path("frames").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"frames/{index}.png")
    predictions = classifier([str(path), Path("new"), "frames", frames])["predictions"]
    assert [each.pop("video") for each in predictions] == ["new/a.mp4", "new/a.mp4", "frames", "array 3"]
    first = predictions[0]
    assert predictions == [first] * 4 and first["pred_class"] == "green"
    assert first["pred_score"] == first["pred_scores"]["green"] and sum(first["pred_scores"].values()) == pytest.approx(
        1
    )
    assert classifier(path, min_score=1)["predictions"][0]["pred_class"] is None


def test_an_action_at_the_side_of_a_wide_frame_is_seen(frozen_config):
    def wide(colour, seed):
        return np.pad(clip(colour, seed), [(0, 0), (0, 0), (128, 0), (0, 0)])

    classifier = FewShotInferencer(frozen_config).fit({name: [wide(name, 0), wide(name, 1)] for name in COLOURS})
    assert [each["pred_class"] for each in classifier([wide(name, 5) for name in COLOURS])["predictions"]] == list(
        COLOURS
    )


def test_only_new_examples_are_embedded(frozen_config, examples, encoded):
    classifier = FewShotInferencer(frozen_config).fit(examples)
    assert len(encoded) == 12
    classifier.add({"red": [clip("red", 7)]}).add(examples)
    assert (len(encoded), len(classifier.examples)) == (13, 13)
    FewShotInferencer(frozen_config).fit(examples)
    assert len(encoded) == 13


def test_a_trained_checkpoint_classifies_and_an_untrained_model_is_refused(config, trained, examples):
    classifier = FewShotInferencer(config, trained / "best.pth").fit(examples)
    classifier.save("trained.safetensors")
    assert FewShotInferencer.load("trained.safetensors")(clip("red")) == classifier(clip("red"))
    with pytest.raises(UserError, match="give a checkpoint"):
        FewShotInferencer(config)


def test_one_example_of_each_class_is_enough(frozen_config):
    classifier = FewShotInferencer(frozen_config).fit({name: clip(name) for name in ("red", "green")})
    assert classifier.check()["accuracy"] is None
    assert classifier(clip("red"))["predictions"][0]["pred_score"] == pytest.approx(2 / 3, abs=0.05)


def test_the_check_finds_misfiled_and_duplicated_clips(frozen_config, examples, tmp_path):
    root = shutil.copytree(examples, tmp_path / "examples")
    assert FewShotInferencer(frozen_config).fit(root, group_pattern=r"^p\d").check()["accuracy"] == 100
    encode(root / "red" / "oops.mp4", clip("blue", 8))
    encode(
        root / "green" / "again.mkv",
        read_frames(root / "green/p1_green.avi", range(16)),
        "libx264",
        options={"crf": "28"},
    )
    check = FewShotInferencer(frozen_config).fit(root).check()
    assert [(each["example"], each["looks_like"]) for each in check["misfiled"]] == [("red/oops.mp4", "blue")]
    assert check["duplicates"] == [["green/again.mkv", "green/p1_green.avi"]]
    assert check["confused"][0] == {"class": "red", "taken_for": "blue", "count": 1}
    assert check["per_class"]["red"] == {"examples": 5, "checked": 5, "accuracy": 80}


def test_a_saved_classifier_needs_no_examples_and_refuses_other_weights(classifier, frozen_config):
    classifier.save("a.safetensors")
    loaded = FewShotInferencer.load("a.safetensors")
    assert loaded(clip("red", 9)) == classifier(clip("red", 9)) and loaded.check() == classifier.check()
    assert len(loaded.add({"red": clip("red", 9)}).examples) == 13
    state = load_file(frozen_config.with_name("tiny.safetensors"))
    save_file({**state, "1.bias": state["1.bias"] + 1e-3}, "other.safetensors")
    Path("other.py").write_text(
        f"_base_ = [{str(frozen_config)!r}]\nmodel = dict(backbone=dict(pretrained='other.safetensors'))"
    )
    with pytest.raises(UserError, match="made with other weights"):
        FewShotInferencer.load("a.safetensors", model="other.py")


@pytest.mark.parametrize("place", ["model", "backbone", "head", "nested", "pipeline", "steps"])
def test_a_saved_classifier_runs_no_code(classifier, place):
    classifier.save("a.safetensors")
    with safe_open("a.safetensors", "pt") as file:
        description = json.loads(file.metadata()[saved.KEY])
    call, model = {"type": "os.mkdir", "path": "ran"}, description["config"]
    if place == "pipeline":
        description["identity"]["pipeline"].append(call)
    elif place == "steps":
        description["step_config"] = {"backbone": call}
    else:
        changes = {"model": call, "nested": {"backbone": {**model["backbone"], "norm_cfg": call}}}
        model.update(changes.get(place, {place: call}))
    metadata = {saved.KEY: json.dumps({**description, "checksum": checksum.BLANK})}
    save_file(load_file("a.safetensors"), "b.safetensors", metadata)
    checksum.seal(Path("b.safetensors"))
    with pytest.raises(UserError, match="never built from a saved file"):
        FewShotInferencer.load("b.safetensors")
    assert not Path("ran").exists()


def test_an_unreadable_video_is_recorded_and_the_others_are_classified(frozen_config, examples, classifier, capsys):
    encode("new/b.mp4", clip("red", 9))
    encode("new/long.mp4", clip("red", 9, frames=100))
    Path("new/a.mp4").write_text("<html>")
    assert (
        tool("classify", examples, "new", "gone.mp4", "--model", frozen_config, "--json", "a.json", "--csv", "a.csv")
        == 1
    )
    broken, good, long, gone = json.loads(Path("a.json").read_text())
    assert "new/a.mp4 is damaged" in broken["error"] and "gone.mp4 does not exist" in gone["error"]
    assert good["pred_class"] == "red" and "note" not in good and "--timeline" in long["note"]
    assert "error: new/a.mp4" in capsys.readouterr().err
    assert [row["pred_class"] for row in csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())] == [
        "",
        "red",
        "red",
        "",
    ]
    with pytest.raises(VideoError):
        classifier("new/a.mp4")


def test_bad_examples_and_outputs_stop_the_run_by_name(frozen_config, examples, tmp_path):
    root = shutil.copytree(examples, tmp_path / "examples")
    (root / "grey").mkdir()
    assert "Class 'grey' has no clips" in tool("classify", root, "--model", frozen_config)
    (root / "grey" / "cut.mp4").touch()
    assert "cut.mp4 is empty" in tool("classify", root, "--model", frozen_config)
    assert "not a saved classifier" in tool("classify", root / "red" / "p0_red.mp4")
    assert tool("classify", root, "--json", root / "red" / "p0_red.mp4") == 2
    with pytest.raises(UserError, match="at least one action"):
        FewShotInferencer(frozen_config).fit({"red": clip("red")}, background="red")


def test_a_pipeline_without_a_crop_takes_video_of_any_shape(frozen_config):
    cfg = load_config(frozen_config)
    cfg.test_dataloader.dataset.pipeline = [{"type": "ReadClip", "short_side": 32}]
    classifier = FewShotInferencer(cfg).fit({name: [clip(name, 0)[:, :40], clip(name, 1)] for name in ("red", "green")})
    assert classifier(clip("red", 5)[:, :, :40], min_score=0)["predictions"][0]["pred_class"] == "red"


def test_batches_give_the_answers_of_single_clips(classifier):
    videos = [clip("red", 8), "gone.mp4", clip("blue", 8), clip("green", 8)]
    alone, classifier.clips.batch_size = classifier(videos)["predictions"], 3
    for one, other in zip(alone, classifier(videos)["predictions"], strict=True):
        assert other["video"] == one["video"] and other["pred_scores"] == pytest.approx(one["pred_scores"], abs=1e-4)


def test_too_many_examples_are_refused_before_any_is_read(classifier):
    with pytest.raises(UserError, match="up to 10,000 examples"):
        classifier.add({"red": [f"{at}.mp4" for at in range(10_000)]})
    assert len(classifier.examples) == 12
