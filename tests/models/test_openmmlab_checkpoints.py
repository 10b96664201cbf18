"""A backbone takes its weights, and their pixel statistics, from what MMAction2's own runner saves."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.structures import ActionDataSample
from mmengine.config import Config
from mmengine.runner import Runner
from torch.testing import assert_close

from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models.backbones import FrameEncoder

RESNET = {"type": "ResNet", "depth": 18, "num_stages": 1, "out_indices": [0], "strides": [1], "dilations": [1]}
CONV = {"type": "TinyConvNet", "channels": [4]}
MEAN, STD = [114.75, 114.75, 114.75], [57.375, 57.375, 57.375]


def loaded(backbone, pretrained, **options):
    encoder = FrameEncoder(image_size=32, pretrained=pretrained, **backbone, **options)
    encoder.init_weights()
    return encoder.eval()


def train_with_mmaction():
    """Train a Recognizer2D for one step. Return it; its checkpoint is iter_1.pth."""
    model = {
        "type": "Recognizer2D",
        "backbone": RESNET,
        "cls_head": {"type": "TSNHead", "num_classes": 2, "in_channels": 64},
        "data_preprocessor": {"type": "ActionDataPreprocessor", "mean": MEAN, "std": STD, "format_shape": "NCHW"},
    }
    clips = [{"inputs": torch.rand(2, 3, 32, 32) * 255, "data_samples": ActionDataSample().set_gt_label(0)}]
    runner = Runner(
        model=model,
        work_dir=".",
        train_dataloader={"dataset": clips, "sampler": {"type": "DefaultSampler"}},
        train_cfg={"by_epoch": False, "max_iters": 1},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}},
        param_scheduler={"type": "MultiStepLR", "by_epoch": False, "milestones": [1]},
        default_hooks={"checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": 1}},
        default_scope="mmaction",
        cfg=Config({"model": model}),
    )
    runner.message_hub.update_info("best_score", np.float64(0.5))
    runner.message_hub.update_info("dataset_meta", Config({"classes": {"names": ["a", "b"]}}).classes)
    return runner.train().eval()


def test_a_checkpoint_of_mmactions_runner_gives_the_features_that_mmaction_does(monkeypatch):
    monkeypatch.setattr(Runner, "_log_env", lambda *args: None)  # Its survey of the machine takes seconds.
    recognizer = train_with_mmaction()
    clip = torch.randint(0, 256, (1, 2, 32, 32, 3), dtype=torch.uint8)
    inputs, _ = recognizer.data_preprocessor.preprocess(list(clip.permute(0, 1, 4, 2, 3)), None)
    expected = recognizer.backbone(inputs[0]).mean((2, 3))
    assert_close(loaded(RESNET, "iter_1.pth")(clip).pooled[0], expected, rtol=1e-4, atol=1e-4)


def save_with_config(text, key="cfg"):
    state = {
        f"backbone.{name}": value for name, value in FrameEncoder(image_size=32, **CONV).network.state_dict().items()
    }
    torch.save({"meta": {key: text}, "state_dict": state}, "stripped.pth")
    return "stripped.pth"


@pytest.mark.parametrize(
    ("key", "text", "mean", "std"),
    [
        ("cfg", f"model = dict(data_preprocessor=dict(mean={MEAN}, std={STD}))", MEAN, STD),
        ("cfg", f"data_preprocessor = dict(mean={MEAN}, std={STD})\nmodel = dict()", MEAN, STD),
        ("config", f"img_norm_cfg = dict(mean={MEAN}, std={STD})", MEAN, STD),
        ("cfg", "model = dict(data_preprocessor=dict(mean=[128], std=[64]))", [128] * 3, [64] * 3),
        ("cfg", "model = dict(data_preprocessor=dict(type='ActionDataPreprocessor'))", [0] * 3, [1] * 3),
        ("cfg", "model = dict()", [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    ],
)
def test_the_statistics_come_from_the_checkpoints_config_which_is_not_run(key, text, mean, std):
    encoder = loaded(CONV, save_with_config(f"open('ran', 'w')\n{text}", key))
    assert encoder.mean.tolist() == pytest.approx(mean) and encoder.std.tolist() == pytest.approx(std)
    assert not Path("ran").exists()


@pytest.mark.parametrize("statistics", ["mean=MEAN, std=STD", "mean=[1, 2], std=[1, 2]", "mean=[0], std=[0]", "("])
def test_statistics_that_cannot_be_read_must_be_stated(statistics):
    path = save_with_config(f"model = dict(data_preprocessor=dict({statistics}))")
    with pytest.raises(UserError, match=r"Set model\.backbone\.mean and std"):
        loaded(CONV, path)
    assert loaded(CONV, path, mean=MEAN, std=STD).mean.tolist() == MEAN


def test_the_statistics_of_this_projects_checkpoint_come_with_its_backbone(cfg):
    options = {"model.backbone.mean": MEAN, "model.backbone.std": STD}
    jobs.train(load_config(cfg, options), work_dir="run", episodes=1, validate=False)
    encoder = loaded(cfg.model.backbone, "run/iter_1.pth")
    assert (encoder.mean.tolist(), encoder.std.tolist()) == (MEAN, STD)
    encoder.use_configured_statistics()
    assert encoder.mean.tolist() + encoder.std.tolist() == pytest.approx(
        [123.675, 116.28, 103.53, 58.395, 57.12, 57.375]
    )


def test_any_other_object_in_a_checkpoint_is_still_refused():
    torch.save({"state_dict": {}, "arguments": argparse.Namespace()}, "other.pth")
    with pytest.raises(UserError, match="not a file of plain weights"):
        loaded(CONV, "other.pth")
