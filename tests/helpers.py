"""Clips, configs and commands for the tests."""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import av
import numpy as np
import torch
from safetensors.torch import save_file

from sact_mm.datasets.prepare import demo

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
SIDE = 36
ACTIONS = ["right", "left", "down", "up", "grow", "shrink", "brighten", "fade", "up and back"]
# Options that make any shipped config run in a moment.
SMALLEST = {
    "model.backbone": {"_delete_": True, "type": "TinyConvNet", "channels": [2] * 5},
    "data.num_workers": 0,
    "data.way": 2,
    "data.shot": 1,
    "data.query": 1,
    "data.episodes": 1,
}


def numbered_frames(count, height=96, width=144):
    """Frame i shows i in binary across its top half, and a red lower-left quarter."""
    frames = np.zeros((count, height, width, 3), np.uint8)
    frames[:, height // 2 :, : width // 2, 0] = 255
    bits = (np.arange(count)[:, None] >> np.arange(9)) & 1
    frames[:, : height // 2] = 255 * bits.repeat(width // 9, axis=1)[:, None, :, None]
    return frames


def frame_numbers(frames):
    """Read the numbers back, and check that the frames are upright and RGB."""
    frames = np.asarray(frames)
    height, width = frames.shape[1:3]
    corner = frames[:, 3 * height // 4, width // 4]
    assert (corner[:, 0] > 200).all() and (corner[:, 1:] < 60).all()
    stripes = frames[:, height // 4, ((np.arange(9) + 0.5) * width / 9).astype(int)].mean(-1) > 128
    return (stripes @ (1 << np.arange(9))).tolist()


def encode(path, frames, codec="mpeg4", pix_fmt="yuv420p", options=None, times=None, container=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, rate=25, options=options or {})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pix_fmt
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = index if times is None else times[index]
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return Path(path)


def draw_classes(root, actions=ACTIONS, clips=4):
    for label, action in enumerate(actions):
        for at in range(clips):
            frames = demo.draw_clip(action, np.random.default_rng([label, at]))
            demo.write_video(root / action / f"take{label % 3 * 2 + at // 2} #{at}.mp4", frames)
    for at, split in enumerate(("train", "val", "test")):
        (root.parent / f"{split}_classes.txt").write_text("\n".join(actions[3 * at : 3 * at + 3]))
    return root


def write_config(path, data):
    path.write_text(f"""
_base_ = ["sact_mm::sact_tiny_demo_5w5s.py"]
precision = "float32"
model = dict(
    image_size=32,
    backbone=dict(channels=[4, 8, 8], bn_frames=16),
    neck=None,
    head=dict(_delete_=True, type="TRXHead", cardinalities=[2], key_dim=8, value_dim=8),
)
read = dict(type="ReadClip", short_side={SIDE})
shared = dict(data_root={str(data)!r}, way=3, shot=2, query=1)
pipeline = [dict(read, jitter=True), dict(type="RandomCrop", size=32), dict(type="Flip")]
train_dataloader = dict(num_workers=0, dataset=dict(shared, episodes=13, pipeline=pipeline))
pipeline = [read, dict(type="CenterCrop", crop_size=32)]
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(shared, episodes=21, pipeline=pipeline))
train_cfg = dict(episodes_per_update=4, val_interval=8)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="SGD", lr=0.01, momentum=0.9, fused=True))
param_scheduler = [dict(type="MultiStepLR", by_epoch=False, milestones=[3], gamma=0.5)]
""")
    return path


def write_frozen_config(folder, data):
    from sact_mm.models.backbones import TinyConvNet

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_file(TinyConvNet([8, 32]).state_dict(), folder / "tiny.safetensors")
    path = folder / "frozen.py"
    path.write_text(f"""
_base_ = [{str(write_config(folder / "base.py", data))!r}]
backbone_file = {str(folder / "tiny.safetensors")!r}
model = dict(
    backbone=dict(channels=[8, 32], pretrained=backbone_file, frozen=True),
    head=dict(_delete_=True, type="MotionRidgeHead"),
)
""")
    return path


def build_without_memory(cfg):
    from sact_mm.engine.checkpoints import build_model

    with torch.device("meta"):
        return build_model(cfg)


def run(*command, env=None, check=True, timeout=300, cwd=None):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=timeout, cwd=cwd
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def sact(*args, **options):
    """Run a command in a new process."""
    return run(sys.executable, "-m", "sact_mm", *args, **options)


def tool(name, *args):
    """Run a command in this process, which saves seconds, and return its exit status or error message."""
    with mock.patch.object(sys, "argv", [name, *map(str, args)]):
        try:
            runpy.run_path(str(ROOT / "tools" / f"{name}.py"), run_name="__main__")
        except SystemExit as end:
            return end.code or 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def weights(path):
    return torch.load(path, weights_only=True, map_location="cpu")["state_dict"]


def assert_same_weights(one, other, **tolerance):
    """Bit for bit, unless a tolerance is given."""
    torch.testing.assert_close(weights(one), weights(other), **(tolerance or {"rtol": 0, "atol": 0}))


def scalars(work_dir, key):
    """The step and value of each line of a run's log that has a key."""
    lines = next(Path(work_dir).glob("*/vis_data/scalars.json")).read_text().splitlines()
    return [(row["step"], row[key]) for row in map(json.loads, lines) if key in row]


def run_log(work_dir):
    """All that the runs in a folder have logged."""
    return "".join(path.read_text() for path in sorted(Path(work_dir).glob("*/*.log")))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", Path(ROOT, page).read_text(), re.S)


# What tests have put in the registries; it is taken out after each test.
REGISTERED = []


def registered(registry, cls):
    """Register a class for this test alone, and return its name."""
    registry.register_module(module=cls, force=True)
    REGISTERED.append((registry, cls.__name__))
    return cls.__name__
