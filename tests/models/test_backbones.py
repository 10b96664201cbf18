import copy
import math
from dataclasses import astuple
from unittest import mock

import pytest
import timm
import torch
import torchvision
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.testing import assert_close

from sact_mm.engine import load_config
from sact_mm.engine.running.memory_plan import fit_to_memory, plan_passes
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models import Features, FewShotRecognizer
from sact_mm.models.backbones import FrameEncoder
from tests.helpers import weights
from tests.models.small_parts import CONV, MM_VIT, VIT

EPISODE = {"way": 2, "shot": 2, "query": 2}


def recognizer(backbone):
    head = {"type": "SCAHead", "key_dim": 4, "value_dim": 4}
    return FewShotRecognizer(backbone, head, {"type": "TMixer"}, num_frames=4, image_size=32)


def clips():
    return torch.randint(0, 256, (8, 4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    ("backbone", "channels"),
    [
        (VIT, 12),
        ({"type": "ResNet", "depth": 18, "num_stages": 1, "out_indices": [0], "strides": [1], "dilations": [1]}, 64),
        ({"type": "mmpretrain.ResNet", "depth": 18, "stem_channels": 8, "base_channels": 8}, 64),
        ({"type": "mmpretrain.VisionTransformer", "arch": MM_VIT}, 12),
    ],
)
def test_a_child_config_that_changes_only_the_backbone_trains(config, tmp_path, backbone, channels):
    (tmp_path / "child.py").write_text(
        f"_base_ = [{str(config)!r}]\nmodel = dict(backbone=dict(_delete_=True, **{backbone}))"
    )
    untrained = jobs.test(load_config("child.py"), work_dir="before", episodes=1)
    start = next(untrained.model.backbone.parameters())
    runner = jobs.train(load_config("child.py"), work_dir="run", episodes=1, val_episodes=1)
    assert runner.model.head.in_channels == channels
    weight = next(runner.model.backbone.parameters())
    assert weight.shape == start.shape and 0 < (weight - start).abs().max() < 1


@pytest.mark.parametrize(
    "backbone",
    [
        {"type": "timm.resnet18", "pretrained": "r18.pth"},
        {"type": "ResNet", "depth": 18, "pretrained": "r18.pth"},
        {"type": "mmpretrain.ResNet", "depth": 18, "init_cfg": {"type": "Pretrained", "checkpoint": "r18.pth"}},
    ],
)
def test_each_library_computes_the_same_from_one_file_of_weights(backbone):
    source = torchvision.models.resnet18().eval()
    torch.save(source.state_dict(), "r18.pth")
    source.fc = torch.nn.Identity()
    encoder = FrameEncoder(image_size=32, frozen=True, **backbone)
    encoder.init_weights()
    frames = clips()[0]
    images = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(
        frames.permute(0, 3, 1, 2) / 255
    )
    assert_close(encoder(frames[None]).pooled[0], source(images), rtol=1e-4, atol=1e-4)


def test_a_vit_gives_its_class_token_and_the_statistics_of_its_weights():
    source = timm.create_model("vit_tiny_patch16_224.augreg_in21k", depth=2, embed_dim=12, img_size=32).eval()
    save_file(source.state_dict(), "vit.safetensors")
    encoder = FrameEncoder(
        image_size=32, pretrained="vit.safetensors", **{**VIT, "type": VIT["type"] + ".augreg_in21k"}
    )
    encoder.init_weights()
    tokens, pooled = (each[0] for each in encoder.eval()(clips()[:1]))
    expected = source.forward_features(clips()[0].permute(0, 3, 1, 2) / 127.5 - 1)
    assert_close((tokens.flatten(1, 2), pooled), (expected[:, 1:], expected[:, 0]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("0.weight"), "1 tensors are missing, such as 0.weight"),
        (lambda state: state.update({"6.weight": torch.ones(1)}), "1 tensors have no place, such as 6.weight"),
        (lambda state: state.update({"0.weight": torch.ones(1)}), "size mismatch for 0.weight"),
    ],
)
def test_weights_that_do_not_load_whole_are_an_error(change, message):
    state = FrameEncoder(image_size=32, **CONV).network.state_dict()
    change(state)
    torch.save(state, "part.pth")
    with pytest.raises(UserError, match=message):
        FrameEncoder(image_size=32, pretrained="part.pth", **CONV).init_weights()


@pytest.mark.parametrize(("status", "message"), [(None, "sact download_weights"), (404, "has no weights at nobody/")])
def test_absent_weights_are_blamed_on_the_network_only_if_it_failed(monkeypatch, status, message):
    def download(*args, **options):
        cause = HfHubHTTPError("", response=mock.Mock(status_code=status, headers={})) if status else ConnectionError()
        raise LocalEntryNotFoundError("") from cause

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    with pytest.raises(UserError, match=message):
        FrameEncoder(image_size=32, pretrained="nobody/nothing", **CONV).init_weights()


def test_a_repository_that_has_only_open_clips_file_loads(monkeypatch):
    source = FrameEncoder(image_size=32, **CONV).network
    save_file({name: value.contiguous() for name, value in source.state_dict().items()}, "clip.safetensors")

    def download(repo_id, filename, **options):
        if filename != "open_clip_model.safetensors":
            raise LocalEntryNotFoundError("")
        return "clip.safetensors"

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    encoder = FrameEncoder(image_size=32, pretrained="some/clip", **CONV)
    encoder.init_weights()
    assert_close(encoder.network.state_dict(), source.state_dict())


def test_a_frozen_backbone_never_changes(frozen_config):
    cfg = load_config(
        frozen_config, {"model.head": {"_delete_": True, "type": "SCAHead", "key_dim": 4, "value_dim": 4}}
    )
    jobs.train(cfg, work_dir="run", episodes=2, validate=False)
    fresh = FrameEncoder(image_size=32, **cfg.model.backbone)
    fresh.init_weights()
    assert all(weights("run/iter_1.pth")[f"backbone.{key}"].equal(value) for key, value in fresh.state_dict().items())


def test_batch_norm_sees_support_and_queries_apart_and_shuffled():
    model, batches = recognizer(CONV), []
    encode = model.backbone.encode
    model.backbone.encode = lambda frames: batches.append(frames[::4, 0, 0, 0, 0].tolist()) or encode(frames)
    for _ in range(8):
        model.features(torch.arange(8, dtype=torch.uint8).view(8, 1, 1, 1, 1).expand(8, 4, 32, 32, 3), support=4)
    assert all(len(batch) == 2 and (max(batch) < 4 or min(batch) >= 4) for batch in batches)
    assert len({tuple(batch) for batch in batches}) > 8
    model.backbone.encode = lambda frames: Features(frames.float(), frames.float())
    assert model.features(clips(), support=4).tokens.equal(clips().float())


@given(budget=st.floats(200, 5000), head=st.floats(0, 100), per_frame=st.floats(0.1, 50))
def test_a_plan_stays_within_its_budget(budget, head, per_frame):
    size, kept = astuple(plan_passes(budget, 400, per_frame, head, None))
    assert min(kept, 400) * per_frame + head <= budget + 1e-6
    assert kept == math.inf if 400 * per_frame + head < budget else size * per_frame <= budget


def test_only_a_small_memory_makes_the_model_recompute():
    model = recognizer(CONV)
    before = copy.deepcopy(model.state_dict())
    assert fit_to_memory(model, clips(), EPISODE, 2**34, torch.enable_grad)[0].kept_frames == math.inf
    assert "recomputed 8 frames at a time" in fit_to_memory(model, clips(), EPISODE, 2**31, torch.enable_grad)[1]
    assert_close(model.state_dict(), before, rtol=0, atol=0)
