"""Backbones that take whole clips, and tuning a part of any backbone."""

import copy

import pytest
import timm
import torch
import torchvision
from mmaction.registry import MODELS
from torch import nn
from torch.testing import assert_close

from sact_mm.engine import load_config
from sact_mm.engine.running.memory_plan import saved_bytes
from sact_mm.engine.running.passes import Plan, TrainingPasses
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models import FewShotRecognizer
from sact_mm.models.backbones import FrameEncoder, TinyConvNet
from tests.helpers import registered, weights
from tests.models.small_parts import CONV, MM_VIT, VIT

ONE_STAGE = {"depth": 18, "num_stages": 1, "out_indices": [0], "dilations": [1]}
RESNET_3D = {"type": "ResNet3d", "spatial_strides": [1], "temporal_strides": [1], "with_pool2": False, **ONE_STAGE}
TSM = {"type": "ResNetTSM", "depth": 18}
SWIN = {"embed_dims": 8, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]}
TIMESFORMER = {"type": "TimeSformer", "patch_size": 16, "embed_dims": 8, "num_heads": 1, "num_transformer_layers": 1}
# Each family's config, and the frames that it makes of 8.
FAMILIES = {
    "ConvNet": (CONV, 8),
    "ViT": (VIT, 8),
    "I3D": ({**RESNET_3D, "base_channels": 8, "pool1_stride_t": 2}, 4),
    "X3D": ({"type": "X3D", "num_stages": 1, "spatial_strides": [2]}, 8),
    "TSM": ({"type": "MobileNetV2TSM", "widen_factor": 0.25, "out_indices": [3]}, 8),
    "Swin": ({"type": "SwinTransformer3D", "arch": SWIN, "patch_size": [2, 2, 2], "window_size": [2, 2, 2]}, 4),
    "VideoMAE": ({"type": "VisionTransformer", "embed_dims": 8, "depth": 2, "num_heads": 1}, 4),
    "X-CLIP": ({"type": "XCLIP", "width": 16, "depth": 1, "patch_size": 8, "text_width": 8}, 8),
}
SACT = {"neck": {"type": "TMixer"}, "head": {"type": "SCAHead", "key_dim": 4, "value_dim": 4}}
EPISODE = {"way": 2, "shot": 1}


def clips(count=4):
    return torch.randint(0, 256, (count, 8, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


def replacing(**parts):
    return {f"model.{name}": part and {"_delete_": True, **part} for name, part in parts.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_sa_ct_trains_on_each_family_and_recomputing_changes_no_gradient(cfg, family):
    backbone, frames = FAMILIES[family]
    # 12 frames are a clip and a half.
    cfg = load_config(cfg, {**replacing(backbone={**backbone, "bn_frames": 12}, **SACT), "data.shot": 1})
    model = jobs.train(cfg, work_dir="run", episodes=1, val_episodes=2).model
    assert model.backbone.out_frames == frames and model.head.num_frames == frames // 2
    assert weights("run/best.pth").keys() == model.state_dict().keys()

    plain = model.double().train()
    for weight in plain.parameters():  # Branches that start at zero would hide all before them.
        weight.data += 0.05 * torch.randn_like(weight)
    recomputed, sizes = copy.deepcopy(plain), []
    for model, plan in ((plain, Plan()), (recomputed, Plan(pass_frames=12, kept_frames=8))):
        passes = TrainingPasses(model, plan)
        torch.manual_seed(0)
        model(clips(), {**EPISODE, **passes.steps}, mode="loss")["loss"].backward()
        sizes.append(saved_bytes(model, lambda passes=passes: passes.encode(clips()))[0])
    assert sizes[1] < 0.6 * sizes[0] and next(plain.backbone.parameters()).grad.abs().sum() > 0
    assert_close(*({name: each.grad for name, each in model.named_parameters()} for model in (plain, recomputed)))
    assert_close(plain.state_dict(), recomputed.state_dict(), rtol=0, atol=0)
    assert_close(plain.eval().features(clips()).tokens[1:2], plain.features(clips()[1:2]).tokens)


@pytest.mark.parametrize("head", ["PNHead", "OTAMHead", "BiMHMHead", "TRXHead", "STRMHead", "MotionRidgeHead"])
def test_every_head_matches_on_a_video_backbone(head):
    model = FewShotRecognizer(FAMILIES["I3D"][0], {"type": head}, image_size=32).eval()
    logits = model(clips(), EPISODE, mode="predict")
    assert logits.shape == (2, 2) and logits.isfinite().all()


def test_the_feature_cache_holds_whole_clips_of_a_video_backbone(cfg):
    cfg = load_config(cfg, replacing(backbone={**FAMILIES["TSM"][0], "frozen": True}, head={"type": "OTAMHead"}))
    first, again = (jobs.test(cfg, work_dir="run", episodes=2) for _ in range(2))
    afresh = first.model(first.test_loop.dataset[1]["inputs"], {"way": 3, "shot": 2}, mode="predict")
    assert first.feature_cache is not None and (again.test_loop.logits == first.test_loop.logits).all()
    assert first.test_loop.logits[1] == pytest.approx(afresh.numpy(), rel=1e-4)


@pytest.mark.parametrize("backbone", [TIMESFORMER, {"type": "timm.pit_ti_224", "depth": [1, 1, 1]}])
def test_a_backbone_without_a_grid_serves_only_heads_that_need_none(backbone):
    model = FewShotRecognizer(backbone, {"type": "PNHead"}, image_size=32).eval()
    assert model(clips(), EPISODE, mode="predict").shape == (2, 2)
    for parts, name in ((SACT, "model.neck"), ({"head": SACT["head"]}, "SCAHead")):
        with pytest.raises(UserError, match=f"{name} needs a grid of patches"):
            FewShotRecognizer(backbone, **parts, image_size=32).embed(clips(1))


@pytest.mark.parametrize(
    ("backbone", "frames"),
    [
        ({**RESNET_3D, "type": "ResNet2Plus1d", "conv_cfg": {"type": "Conv2plus1d"}}, 8),
        ({**RESNET_3D, "type": "ResNet3dCSN", "depth": 50, "base_channels": 8}, 8),
        FAMILIES["Swin"],
        FAMILIES["VideoMAE"],
    ],
)
def test_a_video_backbone_can_be_outlined_without_memory(backbone, frames):
    with torch.device("meta"):
        encoder = FrameEncoder(image_size=32, **backbone)
    assert encoder.out_frames == frames and all(weight.is_meta for weight in encoder.parameters())


def test_segments_that_would_mix_clips_are_refused():
    with pytest.raises(UserError, match=r"num_segments is 4, but model\.num_frames is 8"):
        FrameEncoder(image_size=32, num_segments=4, **TSM)


@pytest.mark.parametrize("backbone", [{**RESNET_3D, "conv1_kernel": [1, 7, 7]}, {**TSM, "shift_div": 1000}])
def test_image_weights_load_into_i3d_and_tsm(backbone):
    source = torchvision.models.resnet18().eval()
    stages = 4 if "shift_div" in backbone else 1
    absent = tuple(f"layer{stage}" for stage in range(stages + 1, 5))
    torch.save({name: value for name, value in source.state_dict().items() if not name.startswith(absent)}, "a.pth")
    encoder = FrameEncoder(image_size=32, pretrained="a.pth", frozen=True, **backbone)
    encoder.init_weights()
    still = clips(1)[:, :1].expand(-1, 10, -1, -1, -1)[:, : 8 if "shift_div" in backbone else 10]
    image = ((still[0, :1] - encoder.mean) / encoder.std).permute(0, 3, 1, 2)
    expected = nn.Sequential(*list(source.children())[: 4 + stages])(image).mean((2, 3))
    assert_close(encoder(still).pooled[:, 4], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "trained"),
    [
        ({**VIT, "last_blocks": 1}, ("blocks.1.", "norm.")),
        ({**VIT, "trainable": ["cls_token", "blocks.*.attn"]}, ("cls_token", "blocks.0.attn.", "blocks.1.attn.")),
        ({**CONV, "last_blocks": 1}, ("3.", "4.")),
        ({**FAMILIES["I3D"][0], "last_blocks": 1}, ("layer1.1.",)),
        ({**FAMILIES["Swin"][0], "last_blocks": 1}, ("layers.3.", "norm3.")),
        (
            {"type": "mmpretrain.VisionTransformer", "arch": {**MM_VIT, "num_layers": 2}, "last_blocks": 1},
            ("layers.1.", "ln1."),
        ),
    ],
)
def test_partial_tuning_moves_what_was_chosen_and_nothing_else(backbone, trained):
    encoder = FrameEncoder(image_size=32, **backbone).eval().train()
    for weight in encoder.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    before = copy.deepcopy(encoder.network.state_dict())
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1, weight_decay=0.1)
    encoder(clips()).tokens.square().mean().backward()
    optimizer.step()
    moved = {name for name, value in encoder.network.state_dict().items() if not value.equal(before[name])}
    assert moved == {name for name in before if name.startswith(trained) and "_index" not in name}
    assert not encoder.fixed


@pytest.mark.parametrize(
    ("options", "message"), [({"last_blocks": 3}, "has 2 blocks"), ({"trainable": ["blok*"]}, "matches no")]
)
def test_a_choice_that_names_nothing_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        FrameEncoder(image_size=32, **VIT, **options)


def test_a_network_with_added_modules_loads_the_rest_strictly():
    class Gated(TinyConvNet):
        def __init__(self):
            super().__init__([4])
            self.gate = nn.Conv2d(4, 4, 1)

    state = TinyConvNet([4]).state_dict()
    torch.save(state, "whole.pth")
    torch.save({name: value for name, value in state.items() if name != "1.bias"}, "part.pth")
    settings = {"type": registered(MODELS, Gated), "image_size": 32, "frozen": True}
    encoder = FrameEncoder(pretrained="whole.pth", added=["gate"], **settings)
    encoder.init_weights()
    assert encoder.network[0].weight.equal(state["0.weight"]) and not encoder.pretrained_whole
    assert [name for name, weight in encoder.network.named_parameters() if weight.requires_grad] == [
        "gate.weight",
        "gate.bias",
    ]
    for options, missing in (
        ({"pretrained": "whole.pth"}, "gate.weight"),
        ({"pretrained": "part.pth", "added": ["gate"]}, "1.bias"),
    ):
        with pytest.raises(UserError, match=f"missing, such as {missing}"):
            FrameEncoder(**options, **settings).init_weights()


def test_an_adapter_trains_in_a_frozen_network_and_sees_whole_clips(cfg):
    class Shift(nn.Module):
        def __init__(self, network, num_frames, image_size):
            super().__init__()
            self.gain, self.frames = nn.Parameter(torch.zeros(())), num_frames
            network.blocks[0].register_forward_hook(self.mix)

        def mix(self, module, inputs, out):
            return out + self.gain * out.unflatten(0, (-1, self.frames)).roll(1, 1).flatten(0, 1)

    source = timm.create_model("vit_tiny_patch16_224", depth=2, embed_dim=12, img_size=32)
    torch.save(source.state_dict(), "vit.pth")
    backbone = {**VIT, "pretrained": "vit.pth", "frozen": True, "adapter": {"type": registered(MODELS, Shift)}}
    cfg = load_config(cfg, {**replacing(backbone=backbone, head={"type": "OTAMHead"}), "memory_limit_gib": 1})
    runner = jobs.train(cfg, work_dir="run", episodes=1, val_episodes=1)
    assert runner.model.backbone.adapter.gain != 0 and runner.feature_cache is None
    assert runner.model.backbone.network.blocks[1].mlp.fc1.weight.equal(source.blocks[1].mlp.fc1.weight)
