"""A test's figure does not depend on whether the processor has bfloat16."""

import shutil

import numpy as np
import pytest
import torch

from sact_mm.engine import load_config
from sact_mm.engine.running.precision import compare_logits
from sact_mm.experiments import jobs
from tests.helpers import ROOT


@pytest.fixture
def results_on(monkeypatch):
    """Test a config on a processor with or without bfloat16."""

    def test(bfloat16, cfg, checkpoint=None, **options):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
        return jobs.test(cfg, checkpoint, work_dir=f"bfloat16_{bfloat16}", **options).test_loop.results

    return test


@pytest.fixture
def stored_cfg(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format_1", tmp_path, dirs_exist_ok=True)
    return load_config("config.py")


@pytest.mark.parametrize("episodes", [4, 200])
def test_the_stored_checkpoint_scores_alike_on_any_processor(stored_cfg, results_on, episodes):
    exact, reduced = (results_on(bfloat16, stored_cfg, "iter_1.pth", episodes=episodes) for bfloat16 in (False, True))
    assert reduced["per_episode"] == exact["per_episode"] and reduced["precision"] == "float32"


def test_bfloat16_is_used_unchecked_where_it_is_asked_for(stored_cfg, results_on):
    results = results_on(True, load_config(stored_cfg, {"precision": "bfloat16"}), "iter_1.pth")
    assert results["precision"] == "bfloat16" and results["precision_check"] is None


def test_bfloat16_is_kept_where_it_agrees(cfg, trained, results_on):
    cfg = load_config(cfg, {"precision": "auto"})
    exact, reduced = (results_on(bfloat16, cfg, trained / "iter_4.pth") for bfloat16 in (False, True))
    assert reduced["precision"] == "bfloat16" and 0 < reduced["precision_check"]["error"] < 0.02
    assert reduced["per_episode"] == exact["per_episode"] and exact["precision_check"] is None


def test_cached_features_of_one_precision_do_not_stand_in_for_the_other(frozen_config, results_on):
    cfg = load_config(frozen_config, {"precision": "auto"})
    first, again, exact = (results_on(bfloat16, cfg) for bfloat16 in (True, True, False))
    assert first["precision"] == "float32" and again["precision_check"] == first["precision_check"]
    assert first["per_episode"] == again["per_episode"] == exact["per_episode"]


def test_a_validation_in_float32_leaves_training_in_bfloat16(stored_cfg, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    cfg = load_config(stored_cfg, {"load_from": "iter_1.pth", "val_dataloader.dataset.split": "test"})
    runner = jobs.train(cfg, work_dir="run")
    assert (runner.val_loop.precision, runner.precision) == ("float32", "bfloat16")


def test_the_error_is_measured_against_the_gaps_between_classes():
    exact = np.array([[[1001.0, 999.0], [998.0, 1000.0]]])
    assert compare_logits(exact + 50, exact).agrees  # A shift of all of a query's scores changes no prediction.
    moved = compare_logits(exact + np.array([0.1, -0.1]), exact)
    assert moved.error == pytest.approx(0.1) and moved.changed_predictions == 0 and not moved.agrees
    assert not compare_logits(exact * np.nan, exact).agrees
    assert compare_logits(exact * 0, exact * 0).agrees
