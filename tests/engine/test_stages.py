"""A run starts from the backbone, or the neck too, of a run with another head."""

import re
import shlex
from pathlib import Path

import pytest
from torch.testing import assert_close

from sact_mm.engine import checkpoints, load_config, load_model
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from tests.helpers import blocks, run_log, tool, weights

NECK = {"model.neck": {"_delete_": True, "type": "TMixer"}}
PN = {"model.head": {"_delete_": True, "type": "PNHead"}}


def part(state, name):
    return {key: value for key, value in state.items() if key.startswith(name)}


@pytest.fixture(scope="module")
def first(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    jobs.train(load_config(config, NECK), work_dir=folder, episodes=1, validate=False, seed=3, device="cpu")
    return str(folder / "iter_1.pth")


@pytest.mark.parametrize("with_neck", [False, True])
def test_a_stage_starts_from_the_backbone_or_the_neck_too(cfg, first, with_neck):
    options = {"model.backbone.pretrained": first, "model.backbone.with_neck": with_neck}
    cfg = load_config(cfg, {**NECK, **PN, **options, "optim_wrapper.optimizer.lr": 0.0})
    jobs.train(cfg, work_dir="run", episodes=1)
    for state in (weights("run/best.pth"), load_model(cfg, allow_untrained=True).state_dict()):
        assert_close(part(state, "backbone.network.0"), part(weights(first), "backbone.network.0"), rtol=0, atol=0)
        assert all(state[key].equal(value) for key, value in part(weights(first), "neck").items()) == with_neck
    stage = jobs.test(cfg, "run/iter_1.pth", work_dir="run").test_loop.results["checkpoint"]["earlier_stage"]
    assert (stage["seed"], stage["episodes"], stage["config"]["model"]["head"]["type"]) == (3, 1, "TRXHead")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.neck": None}, "model.neck is {'type': 'TMixer'.* there and None here"),
        ({"model.neck.reduce_frames": False}, "model.neck.reduce_frames is True there and False here"),
        ({"model.backbone.pretrained": None}, "needs a checkpoint of `sact train`"),
    ],
)
def test_a_neck_that_cannot_be_taken_is_refused(cfg, first, options, message):
    cfg = load_config(cfg, {**NECK, "model.backbone.pretrained": first, "model.backbone.with_neck": True})
    with pytest.raises(UserError, match=message):
        load_model(load_config(cfg, options), allow_untrained=True)


def test_an_adapter_comes_with_its_backbone_and_is_not_dropped_in_silence(cfg):
    vit = {"type": "timm.vit_tiny_patch16_224", "embed_dim": 32, "num_heads": 2, "depth": 1, "frozen": True}
    adapted = load_config(cfg, {"model.backbone": {"_delete_": True, **vit, "adapter": {"type": "D2STAdapter"}}})
    jobs.train(adapted, work_dir="first", episodes=1, validate=False, seed=3)
    adapted = load_config(adapted, {**PN, "model.backbone.pretrained": "first/iter_1.pth"})
    expected = part(checkpoints.read_checkpoint("first/iter_1.pth")["state_dict"], "backbone.adapter")
    assert expected
    assert_close(part(load_model(adapted, allow_untrained=True).state_dict(), "backbone.adapter"), expected)
    jobs.test(load_config(adapted, {"model.backbone.adapter": None}), work_dir="without", episodes=1)
    assert "was trained with an adapter" in run_log("without")


def test_the_manuals_two_stages_run(demo_data):
    (commands,) = [block for block in blocks("docs/training.md", "bash") if "with_neck" in block]
    for line in commands.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"--episodes \d+", "--episodes 2 --val-episodes 2", line))
        assert tool(*words[1:]) == 0
    assert checkpoints.read_checkpoint(Path("work_dirs/second/best.pth"))["meta"]["earlier_stage"]["best"]
