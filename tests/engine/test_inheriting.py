"""A config takes its backbone and pixel statistics from one of MMAction2's."""

from pathlib import Path

import pytest
from mmengine.config import Config

from sact_mm.engine import load_config
from sact_mm.errors import UserError
from tests.helpers import build_without_memory

OURS = "sact_mm::sact_r50_ucf_5w5s.py"
X3D = "mmaction::_base_/models/x3d.py"
WHOLE_TSM = "mmaction::recognition/tsm/tsm_imagenet-pretrained-r50_8xb16-1x1x8-50e_kinetics400-rgb.py"


def inherit(bases, text=""):
    Path("mine.py").write_text(f"_base_ = {bases!r}\n{text}")
    return load_config("mine.py")


@pytest.mark.parametrize("bases", [[OURS, X3D], [X3D, OURS]])
def test_the_backbone_and_statistics_are_mmactions_and_the_rest_is_ours(bases):
    cfg, ours = inherit(bases, "model = dict(backbone=dict(frozen=True), image_size=64)"), inherit([OURS])
    statistics = {"mean": [114.75] * 3, "std": [57.38] * 3}
    assert (
        cfg.model.backbone
        == {"type": "X3D", "gamma_w": 1, "gamma_b": 2.25, "gamma_d": 2.2, "frozen": True} | statistics
    )
    ours.model.backbone, ours.model.image_size = cfg.model.backbone, 64
    assert cfg.to_dict() == ours.to_dict()


def test_a_whole_config_of_mmactions_gives_its_backbone_alone():
    cfg = inherit([OURS, WHOLE_TSM], "model = dict(backbone=dict(depth=18), image_size=64)")
    assert cfg.train_dataloader == inherit([OURS]).train_dataloader
    backbone = build_without_memory(cfg).backbone
    assert (type(backbone.network).__name__, backbone.source) == ("ResNetTSM", "torchvision://resnet50")


def test_other_bases_are_read_and_refused_as_before():
    with pytest.raises(UserError, match="Duplicate key"):
        inherit([OURS, "sact_mm::trx_r50_ucf_5w5s.py"])
    with pytest.raises(UserError, match="Duplicate key"):
        inherit([OURS, X3D, WHOLE_TSM])
    Path("theirs.py").write_text(f"_base_ = {X3D!r}")
    assert Config.fromfile("theirs.py").model.cls_head.type == "X3DHead"
