"""CLIP, the D²ST adapter, and the recipes of the four recent methods."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.optim import build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS
from safetensors.torch import save_file
from torch.testing import assert_close

from sact_mm.datasets.colour import change_colours
from sact_mm.datasets.episodes import seeded
from sact_mm.datasets.segments import segment_frames, window_frames
from sact_mm.datasets.transforms import build_pipeline, frame_results
from sact_mm.engine import load_config
from sact_mm.engine.checkpoints import build_model
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models import CLIPFSARHead
from sact_mm.models.adapters.d2st import Adapter, D2STAdapter
from sact_mm.models.backbones import FrameEncoder, TinyConvNet
from sact_mm.models.names import as_words
from tests import references
from tests.helpers import ROOT, build_without_memory
from tests.models.small_parts import perturbed

SMALL_CLIP = {"type": "CLIPImageEncoder", "patch_size": 8, "width": 64, "depth": 1, "out_channels": 16}
SMALL_RESNET = {"type": "timm.resnet10t", "channels": (32, 32, 32, 32)}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A small CLIP as ``open_clip`` builds it, and its file."""
    from open_clip import CLIP

    torch.manual_seed(0)
    vision = {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1}
    model = CLIP(16, vision, {"width": 64, "heads": 1, "layers": 2}, quick_gelu=True).eval()
    path = tmp_path_factory.mktemp("clip") / "clip.safetensors"
    save_file(model.state_dict(), path)
    return model, str(path)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ApplyEyeMakeup", "Apply Eye Makeup"),
        ("brush_hair", "brush hair"),
        ("TVShow", "TV Show"),
        ("ÖffneTür", "Öffne Tür"),
        ("Twisting [something]", "Twisting [something]"),
        ("using an iPad", "using an iPad"),
    ],
)
def test_names_are_split_into_words(name, words):
    assert as_words(name) == words


@torch.no_grad()
def test_image_and_text_features_are_those_of_open_clip(clip):
    from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD, tokenize

    library, path = clip
    encoder, clips = FrameEncoder(image_size=32, pretrained=path, **SMALL_CLIP), torch.randint(256, (1, 2, 32, 32, 3))
    encoder.init_weights()
    images = (clips[0] / 255 - torch.tensor(OPENAI_DATASET_MEAN)) / torch.tensor(OPENAI_DATASET_STD)
    assert_close(encoder(clips.byte()).pooled[0], library.encode_image(images.movedim(-1, 1)))
    head, state = CLIPFSARHead(16, 2, text_weights=path), torch.get_rng_state()
    texts = tokenize(["a photo of Apply Lipstick", "a photo of draw {x}"])
    assert_close(head.embed_names(["ApplyLipstick", "draw {x}"]), library.encode_text(texts))
    assert torch.get_rng_state().equal(state)
    with pytest.raises(UserError, match="names have 16 channels"):
        CLIPFSARHead(24, 2, text_weights=path).embed_names(["run"])


@torch.no_grad()
@pytest.mark.parametrize(("side", "prefix", "layout"), [(5, 1, (4, 2, 1)), (3, 0, (2, 4, 2))])
def test_an_adapter_equals_its_loops(side, prefix, layout):
    adapter = perturbed(Adapter(48, 4, side, layout, for_vit=bool(prefix)))
    clips = torch.randn(2, 4, prefix + side**2, 48).double()
    expected = references.adapter(adapter, clips[1], side, layout[0], for_vit=bool(prefix))
    assert_close(adapter(clips.flatten(0, 1))[4:], expected, rtol=1e-6, atol=1e-6)


@torch.no_grad()
@pytest.mark.parametrize("backbone", [SMALL_CLIP, SMALL_RESNET])
def test_adapters_start_as_the_identity_and_then_mix_the_frames_of_one_clip(backbone):
    plain = FrameEncoder(image_size=40, num_frames=4, frozen=True, **backbone)
    adapted = FrameEncoder(image_size=40, num_frames=4, frozen=True, adapter={"type": "D2STAdapter"}, **backbone)
    adapted.network.load_state_dict(plain.network.state_dict())
    clips = torch.randint(256, (2, 4, 40, 40, 3), dtype=torch.uint8)
    assert_close(adapted(clips).pooled, plain(clips).pooled)
    perturbed(adapted.adapter).float()
    before = adapted.encode(clips).pooled
    clips[0, 0] = 0
    changed = (adapted.encode(clips).pooled - before).abs().amax(-1) > 1e-6
    assert changed.tolist() == [[True] * 4, [False] * 4]


@torch.no_grad()
def test_the_frame_embedding_enters_before_the_first_norm():
    network = timm.create_model("test_vit", img_size=32, pre_norm=True)
    images, adapter = torch.randn(4, 3, 32, 32), D2STAdapter(network, 2, 32)
    rows = torch.randn_like(adapter.frame_embedding)
    adapter.frame_embedding.copy_(rows)
    last = network.forward_features(images)[3]
    adapter.frame_embedding.zero_()
    network.pos_embed += rows[1]
    assert_close(network.forward_features(images)[3], last)


def test_the_adapters_have_the_published_sizes():
    with torch.device("meta"):
        vit, resnet = (build_model(load_config(f"d2st_{name}_ucf_5w5s")).backbone for name in ("vitbclip", "r50"))
    sizes = [
        sum(w.numel() for w in part.parameters() if w.requires_grad) for part in (vit.adapter.layers[0], vit, resnet)
    ]
    assert sizes == [606_192, 7_282_752, 5_683_776]
    layers = [vit.adapter.layers[0], *resnet.adapter.layers]
    assert [(each.spatial.gather.kernel_size, each.spatial.gather.stride) for each in layers] == [
        ((4, kernel, kernel), (4, stride, stride)) for kernel, stride in [(5, 3), (7, 7), (7, 7), (5, 3), (4, 3)]
    ]
    assert [each.temporal.gather.kernel_size for each in layers] == [(1, side, side) for side in (7, 14, 14, 7, 7)]
    with pytest.raises(UserError, match="fits a timm ViT or a ResNet"):
        D2STAdapter(TinyConvNet(), 8, 32)


def test_known_frames():
    assert segment_frames(100, [0.5] * 8) == [6, 18, 30, 42, 54, 66, 78, 90]
    assert segment_frames(5, [0.5] * 8) == [0, 0, 1, 1, 2, 3, 3, 4]
    assert window_frames(300, [0.5] * 8) == [2, 39, 77, 114, 151, 188, 226, 263]


@given(total=st.integers(1, 400), draws=st.lists(st.floats(0, 0.999), min_size=1, max_size=16))
def test_sampled_frames_are_in_order_and_within_the_clip(total, draws):
    for frames in (segment_frames(total, draws), window_frames(total, draws)):
        assert len(frames) == len(draws) and frames == sorted(frames) and 0 <= frames[0] <= frames[-1] < total
        assert len(set(frames)) == min(total, len(draws))


def test_only_queries_are_augmented_once_a_clip_and_as_the_seed_says():
    augment = build_pipeline(load_config("molo_r50_ucf_5w5s").train_dataloader.dataset.pipeline[-1:])
    frame = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)

    def run(seed, is_query):
        with seeded(seed):
            clip = augment({**frame_results([frame.copy(), frame.copy()]), "is_query": is_query})
        pixels = torch.from_numpy(np.stack(clip["imgs"]))
        return change_colours(pixels[None], [clip.get("colour_changes", [])])[0].numpy()

    assert (run(1, False) == frame).all()
    first = run(1, True)
    assert (first[0] == first[1]).all() and (first == run(1, True)).all() and (first != run(2, True)).any()


def with_benchmark(name, data):
    text = (ROOT / f"configs/{name}_ucf_5w5s.py").read_text().replace("datasets/ucf", f"datasets/{data}")
    Path("mine.py").write_text(text.replace('"_base_/', '"sact_mm::_base_/'))
    return load_config("mine.py")


@pytest.mark.parametrize(
    ("name", "data", "episode", "decay", "steps"),
    [
        ("hyrsm_r50", "hmdb", (5, 3, 8_000, 8), 0.03, "ReadSegments Squash RandomCrop QueriesOnly Flip"),
        ("molo_r50", "ssv2small", (1, 6, 80_000, 16), 0.03, "ReadSegments Squash RandomCrop QueriesOnly"),
        ("clipfsar_clip", "kinetics", (1, 5, 20_000, 16), 0.025, "ReadWindow Squash RandomCrop QueriesOnly Flip"),
        ("clipfsar_clip", "custom", (1, 5, 12_000, 16), 0.025, "ReadSegments Squash RandomCrop"),
        ("d2st_vitbclip", "ssv2", (1, 1, 240_000, 16), 0.00125, "ReadSegments Squash RandomCrop QueriesOnly"),
    ],
)
def test_one_changed_line_gives_the_recipe_of_another_benchmark(name, data, episode, decay, steps):
    cfg = with_benchmark(name, data)
    dataset = cfg.train_dataloader.dataset
    assert (dataset.shot, dataset.query, dataset.episodes, cfg.train_cfg.episodes_per_update) == episode
    assert cfg.optim_wrapper.optimizer.weight_decay == pytest.approx(decay) and cfg.test_dataloader.dataset.shot == 5
    assert [step.type for step in dataset.pipeline] == steps.removesuffix(" Flip").split()
    assert ("Flip" in str(dataset.pipeline)) == steps.endswith("Flip")


def test_d2st_on_a_resnet_keeps_batch_norm_in_eval_mode_as_its_authors_do():
    model = build_without_memory(load_config("d2st_r50_ucf_5w5s")).train()
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert len(norms) == 53 and not any(norm.training for norm in norms) and model.backbone.adapter.training


def test_the_rate_warms_up_and_then_drops_where_the_authors_does():
    cfg, rates = with_benchmark("hyrsm_r50", "hmdb"), []
    wrapper = build_optim_wrapper(torch.nn.Linear(1, 1), cfg.optim_wrapper)
    schedulers = [PARAM_SCHEDULERS.build({**each, "optimizer": wrapper}) for each in cfg.param_scheduler]
    for _ in range(601):
        rates.append(wrapper.get_lr()["lr"][0])
        wrapper.step()
        for scheduler in schedulers:
            scheduler.step()
    expected = {0: 1e-5, 75: 3e-5, 150: 2.5e-5, 299: 2.5e-5, 300: 5e-6, 600: 5e-7}
    assert {at: rates[at] for at in expected} == pytest.approx(expected)


@pytest.mark.parametrize("method", ["molo", "clipfsar", "d2st"])
def test_a_method_resumes_exactly_and_tests_from_its_checkpoint(method, cfg, clip):
    cfg.model.backbone, cfg.model.head = {
        "molo": ({"type": "TinyConvNet"}, {"type": "MoLoHead"}),
        "clipfsar": ({**SMALL_CLIP, "pretrained": clip[1]}, {"type": "CLIPFSARHead", "text_weights": clip[1]}),
        "d2st": ({**SMALL_CLIP, "frozen": True, "adapter": {"type": "D2STAdapter"}}, {"type": "D2STHead"}),
    }[method]
    cfg.model.head["class_weight"], cfg.param_scheduler = 1, None
    cfg.train_cfg.update(episodes_per_update=1, val_interval=1)
    cfg.train_dataloader.dataset.update(way=2, shot=1, episodes=2)
    whole = jobs.train(cfg.copy(), work_dir="whole", validate=False).model.state_dict()
    resumed = jobs.train(cfg.copy(), work_dir="resumed", resume="whole/iter_1.pth", validate=False).model.state_dict()
    assert_close(resumed, whole, rtol=0, atol=0)
    assert jobs.test(cfg.copy(), "resumed/iter_2.pth", work_dir="test", episodes=2).test_loop.results["episodes"] == 2
