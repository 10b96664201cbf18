"""Training on a user's own few classes, from a folder of clips to an exported classifier."""

import shlex
import shutil
from pathlib import Path

import pytest

from sact_mm.apis import load_classifier
from sact_mm.evaluation.compare import marks, read_result
from tests.helpers import ACTIONS, SIDE, blocks, draw_classes, tool

# What makes the manual's commands run in a moment.
SMALL = f"""
_base_ = ["sact_mm::sact_r50_custom_5w5s.py"]
precision = "float32"
network = dict(_delete_=True, type="TinyConvNet", channels=[4, 8, 8])
model = dict(backbone=network, head=dict(key_dim=8, value_dim=8, learned_scale=True), image_size=32)
pipeline = [dict(type="ReadClip", short_side={SIDE}), dict(type="CenterCrop", crop_size=32)]
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(episodes=2, pipeline=pipeline))
"""


def test_the_manuals_commands_train_test_classify_and_export():
    draw_classes(Path("clips"), ACTIONS[:2], clips=16)
    Path("small.py").write_text(SMALL)
    (commands,) = [block for block in blocks("docs/training.md", "bash") if "sact export" in block]
    commands = commands.replace("\\\n", " ").replace("sact_r50_custom_5w5s", "small.py").replace("1000", "2")
    commands = commands.replace("--out data/custom", f"--out data/custom --short-side {SIDE}")
    for line in commands.replace("mine.onnx", "mine.onnx --precision float32").splitlines():
        assert tool(*shlex.split(line)[1:]) == 0, line
    result = read_result("work_dirs/mine/results.json")
    assert (result["way"], result["shot"], result["seen_classes"]) == (2, 5, ["left", "right"])
    assert "seen" in " ".join(marks(result)).lower()
    clip = next(Path("clips/left").iterdir())
    saved, exported = (load_classifier(f"mine.{kind}")(clip)["predictions"][0] for kind in ("safetensors", "onnx"))
    assert exported["pred_scores"] == pytest.approx(saved["pred_scores"], abs=0.02)

    # Prepared anew, the test may hold clips that these weights were trained on.
    for path in Path("clips/left").iterdir():
        path.rename(path.with_name(f"new {path.name}"))
    shutil.rmtree("data")
    assert tool("prepare_data", "custom", "clips", "--out", "data/custom", "--short-side", SIDE) == 0
    assert "--allow-seen-classes" in tool("test", "small.py", "work_dirs/mine/best.pth")
