"""What users stored with earlier releases still opens, and means the same. The samples hold drawn clips only."""

import json
import shutil

import pytest
import torch

from sact_mm.apis import FewShotInferencer, load_classifier
from sact_mm.datasets import transforms
from sact_mm.engine import load_config
from sact_mm.experiments import jobs
from sact_mm.experiments.comparison import compare
from tests.helpers import ROOT


@pytest.fixture(autouse=True)
def format_1(isolated, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format_1", tmp_path, dirs_exist_ok=True)


def test_prepared_data_a_checkpoint_and_results(monkeypatch):
    monkeypatch.setattr(transforms, "read_clip", lambda *args, **options: pytest.fail("the store was not used"))
    cfg = load_config("config.py")
    jobs.test(load_config(cfg, {"precision": "float32"}), "iter_1.pth", work_dir="now")
    assert "+0.00 ± 0.00" in compare(["results.json", "now"])
    assert jobs.train(cfg, work_dir="more", resume="iter_1.pth", episodes=4, validate=False).iter == 2


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_saved_classifier_on_any_processor(bfloat16, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    classifier = FewShotInferencer.load("classifier.safetensors", weights="iter_1.pth")
    expected = json.loads((tmp_path / "prediction.json").read_text())
    assert classifier(expected["video"])["predictions"][0]["pred_scores"] == pytest.approx(
        expected["pred_scores"], abs=0.01
    )


@pytest.mark.parametrize("name", ["classifier.safetensors", "classifier.onnx"])
def test_a_classifier_with_cues_and_bars_and_its_export(name, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format_2", tmp_path, dirs_exist_ok=True)
    classifier = load_classifier(name)
    for expected in json.loads((tmp_path / "predictions.json").read_text()):
        (found,) = classifier(expected["video"])["predictions"]
        assert found["pred_class"] == expected["pred_class"]
        assert found["pred_scores"] == pytest.approx(expected["pred_scores"], abs=0.02)


@pytest.mark.parametrize("name", ["events.safetensors", "events.onnx"])
@pytest.mark.parametrize(("folder", "by"), [("format_2", 0.2), ("format_3", 0)])
def test_a_classifier_of_marked_ranges_and_its_export(folder, by, name, tmp_path):
    """The events of format 2 now come from the decoder, so their edges may move by a step."""
    for each in ("format_2", folder):
        shutil.copytree(ROOT / "tests/stored" / each, tmp_path, dirs_exist_ok=True)
    classifier, expected = load_classifier(name), json.loads((tmp_path / "events.json").read_text())
    assert classifier("day.mp4")["predictions"][0]["pred_scores"] == pytest.approx(expected["clip"], abs=0.02)
    found = classifier.timeline("day.mp4")["predictions"][0]["events"]
    assert found == [pytest.approx(each, abs=by or 0.02) for each in expected["events"]]


def test_a_classifier_whose_backbone_took_no_pixel_statistics_from_its_checkpoint(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format_2", tmp_path, dirs_exist_ok=True)
    (found,) = load_classifier("on_checkpoint.safetensors")("videos/up/0.mp4")["predictions"]
    assert found["pred_scores"] == pytest.approx(json.loads((tmp_path / "on_checkpoint.json").read_text()), abs=0.01)
