"""The prepared data, checkpoints and results of earlier releases give the figures that they gave then."""

import shutil

import pytest

from sact_mm.datasets import transforms
from sact_mm.engine import load_config
from sact_mm.evaluation.compare import marks, read_result
from sact_mm.experiments import jobs
from sact_mm.experiments.comparison import compare
from tests.helpers import ROOT

STORED = ROOT / "tests/stored"


def test_the_prepared_data_checkpoint_and_results_of_0_2(tmp_path, monkeypatch):
    shutil.copytree(STORED / "release_0_2", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "format_1/videos", "videos")
    monkeypatch.setattr(transforms, "read_clip", lambda *args, **options: pytest.fail("the store was not used"))
    cfg = load_config(STORED / "format_1/config.py", {"precision": "float32"})
    results = jobs.test(cfg, "iter_1.pth", work_dir="now").test_loop.results
    assert results["per_episode"] == read_result("results.json")["per_episode"] and results["accuracy"] == 70
    assert results["seen_classes"] == [] and marks(results) == []
    assert "+0.00 ± 0.00" in compare(["results.json", "now"])
    assert jobs.train(cfg, work_dir="more", resume="iter_1.pth", episodes=4, validate=False).iter == 2
