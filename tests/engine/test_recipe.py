"""The start as a candidate for the best, the AdamW recipe's parts, and the warning about waiting for data."""

import itertools
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmaction.registry import DATASETS, HOOKS
from mmengine.hooks import Hook
from torch.testing import assert_close

from sact_mm.engine import checkpoints, load_config
from sact_mm.engine.running import train_loop
from sact_mm.engine.running.schedules import WarmUpLinearLR
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from tests.helpers import assert_same_weights, blocks, registered, run_log, scalars, weights

SCA = {"_delete_": True, "type": "SCAHead", "key_dim": 4, "value_dim": 4, "learned_scale": True, "zero_cpe": True}


def with_scores(cfg, scores):
    """Make the validations of a run give these accuracies."""
    remaining = iter(scores)

    class Scores(Hook):
        priority = "HIGHEST"

        def after_val_epoch(self, runner, metrics=None):
            metrics["accuracy"] = next(remaining)

    return load_config(cfg, {"custom_hooks": [{"type": registered(HOOKS, Scores)}]})


@pytest.mark.parametrize(("scores", "episodes"), [([50, 40], 0), ([50, 50], 0), ([50, 60], 4)])
def test_the_start_is_the_best_until_a_checkpoint_beats_it(cfg, scores, episodes):
    jobs.train(with_scores(cfg, scores), work_dir="run", episodes=4)
    best = checkpoints.read_checkpoint("run/best.pth")
    assert (best["meta"]["episodes"], best["meta"]["metrics"]["accuracy"]) == (episodes, max(scores))
    assert ("No checkpoint beat the start" in run_log("run")) == (episodes == 0)
    if episodes == 0:
        torch.manual_seed(0)
        assert_close(best["state_dict"], checkpoints.build_model(cfg).state_dict(), rtol=0, atol=0)


def test_a_resumed_run_remembers_the_start(cfg):
    cfg = with_scores(load_config(cfg, {"param_scheduler": None}), [50, 40, 40, 45])
    jobs.train(cfg, work_dir="first", episodes=4)
    jobs.train(cfg, work_dir="more", episodes=8, resume="first/iter_1.pth")
    assert "No checkpoint beat the start" in run_log("more")
    assert_same_weights("more/best.pth", "first/best.pth")


def test_a_run_that_failed_before_its_first_checkpoint_leaves_its_folder_free(cfg, trained):
    with pytest.raises(UserError, match="not finite"):
        jobs.train(load_config(cfg, {"optim_wrapper.optimizer.lr": 1e30}), work_dir="run", seed=1)
    assert [path.name for path in Path("run").glob("*.pth")] == ["best.pth"]
    with pytest.raises(UserError, match="holds another run's checkpoints"):  # It is this run's input.
        jobs.train(load_config(cfg, {"load_from": "run/best.pth"}), work_dir="run")
    jobs.train(cfg, work_dir="run")
    assert_same_weights("run/best.pth", trained / "best.pth")
    shutil.copyfile("run/iter_4.pth", "run/best.pth")
    for path in Path("run").glob("iter_*.pth"):
        path.unlink()
    with pytest.raises(UserError, match="holds another run's checkpoints"):
        jobs.train(cfg, work_dir="run")


def test_averaged_weights_start_as_the_pretrained_ones(frozen_config):
    cfg = load_config(frozen_config, {"model.head": SCA, "custom_hooks": [{"type": "EMAHook"}]})
    cfg.custom_hooks += with_scores(cfg, [50, 40]).custom_hooks
    jobs.train(cfg, work_dir="run", episodes=1, seed=1)
    model = checkpoints.load_model(cfg, allow_untrained=True)
    assert weights("run/best.pth")["backbone.network.0.weight"].equal(model.backbone.network[0].weight)


@pytest.fixture
def recipe(cfg):
    """The manual's recipe, on a small model."""
    Path("manual.py").write_text(blocks("docs/training.md", "python")[0])
    schedule = load_config("manual.py")
    cfg.optim_wrapper, cfg.param_scheduler = schedule.optim_wrapper, schedule.param_scheduler
    return load_config(cfg, {"model.head": SCA, "model.backbone.frozen_statistics": True})


def test_the_recipe_trains_norms_on_frozen_statistics_and_resumes_exactly(recipe):
    runner = jobs.train(recipe, work_dir="whole")
    state = weights("whole/iter_4.pth")
    assert (state["backbone.network.1.running_var"] == 1).all() and (state["backbone.network.1.weight"] != 1).all()
    rates = {group["params"][0]: group["initial_lr"] for group in runner.optim_wrapper.optimizer.param_groups}
    assert rates[runner.model.backbone.network[0].weight] == pytest.approx(1e-4)
    assert rates[runner.model.head.log_scale] == pytest.approx(3e-4)
    assert [step for step, _ in scalars("whole", "accuracy")] == [0, 2, 4]
    jobs.train(recipe, work_dir="again", resume="whole/iter_2.pth")
    assert_same_weights("again/iter_4.pth", "whole/iter_4.pth")
    recipe.model.backbone.frozen_statistics = False
    with pytest.raises(UserError, match="frozen_statistics is True there"):
        jobs.train(recipe, work_dir="other", resume="whole/iter_2.pth")


def test_the_logits_start_with_a_deviation_of_two_and_the_cpe_at_zero(recipe):
    jobs.train(with_scores(recipe, [50, 40]), work_dir="run", episodes=1)
    model = checkpoints.load_model(recipe, "run/best.pth")
    assert not model.head.cpe.weight.any() and not model.head.cpe.bias.any()
    logits = model(DATASETS.build(recipe.train_dataloader.dataset)[0]["inputs"], {"way": 3, "shot": 2}, mode="predict")
    assert logits.std(1).mean().item() == pytest.approx(2, rel=1e-3)
    # A scale that comes with loaded weights is kept.
    more = load_config(with_scores(recipe, [50, 40]), {"load_from": "run/iter_1.pth"})
    jobs.train(more, work_dir="more", episodes=1, seed=5)
    assert_same_weights("more/best.pth", "run/iter_1.pth")


@given(updates=st.integers(1, 40), warm_up=st.floats(0, 0.9))
def test_the_rate_rises_and_falls_in_straight_lines(updates, warm_up):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2)
    scheduler, rates = WarmUpLinearLR(optimizer, warm_up=warm_up, end=updates), []
    for _ in range(updates):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), scheduler.step()
    rising = int(warm_up * updates)
    rise, fall = torch.linspace(0, 2, rising + 1)[1:], torch.linspace(2, 0, updates - rising + 1)[:-1]
    assert rates == pytest.approx([*rise.tolist(), *fall.tolist()], abs=1e-6)


@pytest.mark.parametrize(("wait", "warnings"), [(4, 0), (6, 1)])
def test_a_run_that_waits_over_a_fifth_of_its_time_says_so_once(cfg, monkeypatch, wait, warnings):
    # The loop reads the clock at an update's start, around its one episode's loading, and at its end: 25 s in all.
    clock = itertools.accumulate(itertools.cycle([0, 0, wait, 25 - wait]))
    monkeypatch.setattr(train_loop, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    jobs.train(load_config(cfg, {"train_cfg.episodes_per_update": 1}), work_dir="run", episodes=5, validate=False)
    assert run_log("run").count("24% of its time waiting for data") == run_log("run").count("waiting") == warnings
    assert ("num_workers" in run_log("run").partition("waiting for data")[2]) == bool(warnings)
