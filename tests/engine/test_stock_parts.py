"""MMEngine's and MMAction2's own parts work as they do there, or are refused with the remedy."""

from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.registry import DATASETS, HOOKS
from mmengine.hooks import Hook

from sact_mm.engine import checkpoints, load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from tests.helpers import assert_same_weights, registered, weights

STOCK_SAVER = {"_delete_": True, "type": "CheckpointHook", "interval": 1, "by_epoch": False}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"param_scheduler": [{"type": "MultiStepLR", "milestones": [1]}]}, "by_epoch=False"),
        ({"default_hooks.checkpoint": {**STOCK_SAVER, "by_epoch": True}}, "by_epoch=False"),
        ({"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.dtype": "float16"}, "Use bfloat16"),
        ({"val_evaluator.type": "AccMetric"}, "Use EpisodicMetric"),
        ({"optim_wrapper.accumulative_counts": 2}, "episodes_per_update"),
        ({"optim_wrapper.constructor": "SwinOptimWrapperConstructor", "model.backbone.lr_mult": 0.1}, "lr_mult=1"),
    ],
)
def test_a_part_that_cannot_work_is_refused_with_the_remedy(cfg, options, remedy):
    with pytest.raises(UserError, match=remedy):
        jobs.train(load_config(cfg, options), work_dir="run")


def test_ema_resumes_exactly_and_is_what_is_tested(cfg, trained):
    averaged = load_config(cfg, {"custom_hooks": [{"type": "EMAHook", "momentum": 0.25}]})
    jobs.train(averaged, work_dir="whole")
    jobs.train(averaged, work_dir="again", resume="whole/iter_2.pth")
    assert_same_weights("again/iter_4.pth", "whole/iter_4.pth")
    name, plain = "backbone.network.0.weight", weights(trained / "iter_4.pth")
    assert torch.load("again/iter_4.pth", weights_only=True)["ema_state_dict"][f"module.{name}"].equal(plain[name])
    assert not weights("again/iter_4.pth")[name].equal(plain[name])
    one, other = (jobs.test(each, "whole/iter_4.pth", work_dir="whole").test_loop.logits for each in (cfg, averaged))
    assert (one == other).all()
    with pytest.raises(UserError, match="no EMAHook here"):
        jobs.train(cfg, work_dir="without", resume="whole/iter_2.pth")


def test_the_stock_checkpoint_hook_numbers_its_files_and_remembers_its_best(cfg, trained):
    cfg = load_config(cfg, {"default_hooks.checkpoint": {**STOCK_SAVER, "save_best": "accuracy"}})
    best = jobs.train(cfg, work_dir="run").message_hub.get_info("best_score")
    assert [checkpoints.read_checkpoint(f"run/iter_{at}.pth")["meta"]["iter"] for at in (1, 2, 3, 4)] == [1, 2, 3, 4]
    Path("run/iter_4.pth").unlink()
    assert jobs.train(cfg, work_dir="run", resume="auto").message_hub.get_info("best_score") == best
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth")
    assert len(list(Path("run").glob("best_accuracy_iter_*.pth"))) == 1


def test_iteration_hooks_see_each_episode_with_its_scores(cfg):
    seen = []

    class Watch(Hook):
        def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            seen.append((batch_idx, outputs[0]))

    cfg.custom_hooks = [{"type": registered(HOOKS, Watch)}]
    results = jobs.test(cfg, work_dir="run").test_loop.results
    assert [at for at, _ in seen] == list(range(21))
    right = [100 * np.mean(each["pred_score"].argmax(1) == each["gt_label"]) for _, each in seen]
    assert right == pytest.approx(results["per_episode"])


def test_the_amp_wrappers_dtype_is_the_precision(cfg):
    amp = {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.loss_scale": "dynamic", "precision": "auto"}
    options = ({**amp, "optim_wrapper.dtype": "bfloat16"}, {"precision": "bfloat16"})
    for name, each in zip("ab", options, strict=True):
        assert jobs.train(load_config(cfg, each), work_dir=name, episodes=1, validate=False).precision == "bfloat16"
    assert_same_weights("a/iter_1.pth", "b/iter_1.pth")


@pytest.mark.parametrize("paramwise", [None, {"bias_lr_mult": 1.0}])
def test_the_head_and_the_backbone_are_clipped_apart(cfg, paramwise):
    options = {"clip_grad": {"max_norm": 1e-2, "apart": True}, "optimizer.lr": 1.0, "paramwise_cfg": paramwise}
    torch.manual_seed(0)
    before = dict(checkpoints.build_model(cfg).named_parameters())
    options = {f"optim_wrapper.{key}": value for key, value in options.items()}
    jobs.train(load_config(cfg, {**options, "model.backbone.lr_mult": 0.5}), work_dir="run", episodes=1, validate=False)
    for part, norm in (("head", 1e-2), ("backbone", 5e-3)):
        steps = [weights("run/iter_1.pth")[name] - start for name, start in before.items() if name.startswith(part)]
        assert torch.nn.utils.get_total_norm(steps).item() == pytest.approx(norm, rel=1e-2)


def test_color_jitter_is_a_function_of_the_episode(cfg):
    plain = DATASETS.build(cfg.train_dataloader.dataset)
    cfg.train_dataloader.dataset.pipeline.append({"type": "ColorJitter", "hue": 0.5})
    one, other = (DATASETS.build(cfg.train_dataloader.dataset) for _ in range(2))
    assert one[0]["inputs"].equal(other[0]["inputs"]) and not one[0]["inputs"].equal(plain[0]["inputs"])
