"""A mistyped setting, or a machine that cannot do what is asked, ends in one message."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from sact_mm.engine import devices, load_config
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from tests.helpers import run, tool

MISTAKES = """
model.backbone.frozen=no model.backbone.lr_mult=-1 model.backbone.lr_mult=nan model.backbone.bn_frames=0
model.backbone.mean=[1,2] model.backbone.std=[0,0,0] model.backbone.channels=8
model.backbone.last_blocks=0 model.backbone.trainable=head model.backbone=resnet model.head=TRXHead
model.head.key_dim=-1 model.head.dropout=2 model.head.cardinalities=2 model.num_frames=0 model.image_size=big
memory_limit_gib=8GB memory_limit_gib=-1 feature_cache=False feature_cache.limit_gib=lots feature_cache.limit=1
data.num_workers=-1 data.num_workers=two data.way=1 data.shot=True data.query=1.5
data.episodes=1e4 data.episodes=100000000000 data.seed=-1 data.decoder=opencv data.pipeline=ReadClip
train_dataloader.prefetch_factor=0 train_dataloader.dataset.pipeline.0.short_side=0
train_dataloader.dataset.pipeline.1.size=big train_dataloader.dataset.pipeline.9.size=1
randomness.sed=1 randomness.seed=abc randomness.deterministic=no train_cfg.compile=yes train_cfg.val_interval=0
train_cfg.episodes_per_update=1.5 train_cfg.cached_features=no val_cfg.typo=1 val_evaluator.type=Nothing
optim_wrapper.optimizer.lr=fast optim_wrapper.optimizer.lr=-1 optim_wrapper.optimizer.type=Sgd
optim_wrapper.clip_grad.max_norm=big optim_wrapper.clip_grad=1 param_scheduler.0.type=Nothing
default_hooks.checkpoint.interval=often default_hooks.checkpoint.max_keep_ckpts=-2 default_hooks.logger.interval=0
log_level=loud log_processor.window_size=0 env_cfg.mp_cfg.mp_start_method=frok resume=no device=mps
"""


@pytest.mark.parametrize("option", MISTAKES.split())
def test_a_mistyped_setting_is_named(cfg, option):
    with pytest.raises(UserError) as caught:
        jobs.train(load_config(cfg, [option]), work_dir="run")
    assert any(
        word in str(caught.value) for word in option.partition("=")[0].split(".") if word not in ("data", "model")
    )
    assert not list(Path("run").glob("*.pth"))


def test_the_message_gives_the_place_the_rule_and_the_value(config):
    assert tool("train", config, "--cfg-options", "model.backbone.frozen=no") == (
        "error: model.backbone.frozen must be a valid boolean; got 'no'."
    )
    assert "the limit is 30,000,000" in tool("test", config, "--episodes", 9_000_000)


@pytest.mark.parametrize("name", ["20240101", "2024_01", "1e3", "my data, (new)"])
def test_a_path_on_the_command_line_is_taken_as_it_is_written(config, data, name):
    shutil.copytree(data, name)
    assert tool("test", config, "--episodes", 1, "--cfg-options", f"data.data_root={name}", "work_dir=007") == 0
    assert Path("007/results.json").exists()
    cfg = load_config(config, [f"load_from='{name}'", "model.backbone.pretrained=False", "feature_cache.folder=None"])
    assert (cfg.load_from, cfg.model.backbone.pretrained, cfg.feature_cache.folder) == (name, False, None)


@pytest.mark.parametrize("key", ["data.data_root", "load_from", "model.backbone.pretrained"])
def test_a_number_in_place_of_text_is_refused_with_the_remedy(cfg, key):
    with pytest.raises(UserError, match=rf"{key.rpartition('.')[2]} must be .* got 20240101\. .*in quotes"):
        jobs.train(load_config(cfg, {key: 20240101}), work_dir="run")


@pytest.mark.parametrize("visible", [None, "0", ""])
def test_a_gpu_that_torch_cannot_use_stops_a_job_unless_the_cpu_is_chosen(config, monkeypatch, visible):
    monkeypatch.setattr(devices, "_gpu_files", lambda: [Path("/dev/nvidia0")])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    command = ["train", config, "--episodes", 1, "--no-validate"]
    if visible != "":
        assert "has a GPU that torch cannot use" in tool(*command) and "--device cpu" in tool("test", config)
        command += ["--device", "cpu"]
    assert tool(*command) == 0


def test_a_gpu_that_fails_its_first_kernel_is_not_used(monkeypatch):
    def no_kernel(*args, **options):
        raise RuntimeError("no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(UserError, match=r"cannot use: no kernel image is available\. Install"):
        devices.choose_device(insist=True)
    assert devices.choose_device().type == "cpu"


def test_float32_on_a_gpu_is_not_tf32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert devices.choose_precision("auto", torch.device("cuda")) == "bfloat16" and torch.backends.cudnn.allow_tf32
    assert devices.choose_precision("float32", torch.device("cuda")) == "float32"
    assert not torch.backends.cudnn.allow_tf32


def test_mim_with_several_gpus_and_no_launcher_is_refused(config):
    done = run(sys.executable, "-m", "mim", "train", "sact_mm", config, "--gpus", 8, check=False)
    assert done.returncode and "not 8: add --launcher pytorch" in done.stderr
