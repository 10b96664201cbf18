"""The GPU's path, checked without a GPU, for every model and episode size of the shipped configs.

With ``-s``, the memory check prints its estimates. They leave out the libraries' workspaces and fragmentation.
"""

import gc
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from mmaction.registry import MODELS

from sact_mm.engine import load_config
from sact_mm.engine.config import plain
from sact_mm.engine.devices import GIB
from sact_mm.engine.embedding import filling
from sact_mm.engine.embedding.bank import Bank
from sact_mm.engine.running import matching, memory_plan
from sact_mm.engine.running.passes import Plan, TrainingPasses
from sact_mm.experiments.costs import sample_clip
from sact_mm.models.backbones import encoder
from sact_mm.models.features import map_tensors, tensors_of
from sact_mm.models.heads import PNHead
from tests.fakes import TRAINING_CLASSES, cuda_autocast, faking, hollow_model, measure_pass, replay_passes
from tests.helpers import ROOT

# What an 11 GB card has left beside CUDA's own context.
CAPACITY = 10.3 * GIB
SMALL_SIDE = 56
PLAIN_HEAD = {"_delete_": True, "type": "PNHead"}
FOOTPRINTS, CALLS = {}, []
CONFIGS = {path.stem: load_config(path) for path in sorted((ROOT / "configs").glob("*.py"))}


@pytest.fixture(autouse=True, scope="module")
def fewer_scans():
    """Tracing makes many objects, and each scan for cycles would walk those of all the libraries."""
    gc.freeze()
    yield
    gc.unfreeze()


def size(cfg, loader):
    return {key: cfg[loader].dataset[key] for key in ("way", "shot", "query")}


def without_numbers(settings, name=""):
    """Of a fraction or a loss's weight, only whether it is zero changes what runs."""
    if isinstance(settings, dict):
        return {key: without_numbers(value, key) for key, value in sorted(settings.items())}
    return bool(settings) if isinstance(settings, float) or name.endswith("_weight") else settings


def distinct(key):
    """Name one config for each value of ``key``."""
    return sorted({repr(key(cfg, without_numbers(plain(cfg.model)))): name for name, cfg in CONFIGS.items()}.values())


def trains(model):
    return any(weight.requires_grad for weight in model.parameters())


def episode_of(cfg, model, fake):
    """Return a training episode's clips and their description, as the loop gives them."""
    sizes, clip = size(cfg, "train_dataloader"), sample_clip(cfg.test_dataloader.dataset.pipeline)
    batch = map_tensors(lambda each: fake(each, sizes["way"] * (sizes["shot"] + sizes["query"])), clip)
    classes = list(range(sizes["way"]))
    return batch["frames"], {
        **sizes,
        "classes": classes,
        "names": TRAINING_CLASSES[: len(classes)],
        "extras": batch["extras"],
    }


@torch.no_grad()
def evaluate(cfg, model, fake, autocast, episodes):
    """Embed a batch of clips and match episodes from banks, as a test does. Return the logits."""
    dataset = SimpleNamespace(**size(cfg, "test_dataloader"), class_names=TRAINING_CLASSES)
    count = max(1, filling.BATCH_PIXELS["cuda"] // (model.num_frames * model.image_size**2))
    batch = map_tensors(lambda each: fake(each, count), sample_clip(cfg.test_dataloader.dataset.pipeline))
    with autocast():
        features = model.eval().features(batch["frames"])
        stored = torch.bfloat16 if torch.is_autocast_enabled("cuda") else torch.float32
        embedded = model.embed_features(
            map_tensors(lambda each: each.to(stored), features).with_extras(batch["extras"])
        )
    banks = map_tensors(lambda each: Bank(0, each[0], device_room=0, host_room=0, folder="."), embedded)
    for bank, table in zip(tensors_of(banks), tensors_of(embedded), strict=True):
        bank.table = table
    rows = torch.zeros(episodes, dataset.way * (dataset.shot + dataset.query), dtype=torch.long)
    classes = torch.arange(dataset.way).expand(episodes, -1)
    matcher = matching.BankMatcher(SimpleNamespace(model=model, autocast=autocast), dataset, banks, rows, classes)
    per_episode = filling.row_bytes(banks) * dataset.way * (dataset.shot + dataset.query * dataset.way)
    most = max(1, min(episodes, matching.MATCH_BYTES["cuda"] // per_episode))
    with autocast():
        return model.head.match_episodes(*matcher.sides(slice(most)))


def check_devices(cfg):
    """Test, and work out a training episode's loss, on fake CUDA tensors in bfloat16."""
    model = hollow_model(cfg, shallow=True)
    model.backbone.bn_frames = 10**6
    with faking(model, "cuda") as memory, torch.no_grad():
        results = {"logits": evaluate(cfg, model, memory.fake, cuda_autocast, episodes=2)}
        if trains(model):
            frames, samples = episode_of(cfg, model.train(), memory.fake)
            with cuda_autocast():
                results |= model(frames, {**samples, **TrainingPasses(model, Plan()).steps}, mode="loss")
    for name, result in results.items():
        assert (result.device.type, result.dtype) == ("cuda", torch.float32), f"{name} is {result}"


def peak_memory(cfg, monkeypatch, replay=True):
    """Estimate the most that training and testing hold in float32, in bytes, with a GPU's sizes of batch."""
    for sizes in (memory_plan.RESERVE, encoder.INFERENCE_PIXELS):
        monkeypatch.setitem(sizes, "cpu", sizes["cuda"])
    monkeypatch.setattr(memory_plan, "return_freed_memory", lambda: None)
    model, peaks = hollow_model(cfg).train(), {}
    with faking(model, "cpu") as memory:
        learning = [weight for weight in model.parameters() if weight.requires_grad]
        # From the second update on, the gradients and Adam's two moments are there throughout.
        memory.live += 2 * sum(weight.nbytes for weight in learning)
        for weight in learning:
            weight.grad = memory.fake(weight)
        frames, samples = episode_of(cfg, model, memory.fake)
        if replay:
            key = repr([model.backbone.settings, model.backbone.tuning, frames.shape[1:]])
            if key not in FOOTPRINTS:
                FOOTPRINTS[key] = measure_pass(model.backbone, model.backbone.passes([frames], 50)[0], memory)
            replay_passes(model.backbone, FOOTPRINTS[key])
        memory.peak = memory.live
        if learning:
            plan = Plan()
            if not model.backbone.fixed:
                plan, _ = memory_plan.fit_to_memory(model, frames, samples, CAPACITY, nullcontext)
            sum(model(frames, {**samples, **TrainingPasses(model, plan).steps}, mode="loss").values()).backward()
            peaks["training"] = memory.peak
        del frames, samples
        memory.peak = memory.live
        evaluate(cfg, model, memory.fake, nullcontext, matching.MOST_EPISODES)
        peaks["testing"] = memory.peak + filling.BANK_SHARE * CAPACITY
    return peaks


@pytest.mark.parametrize("name", distinct(lambda cfg, model: model))
def test_devices_and_dtypes_agree(name):
    check_devices(CONFIGS[name])


@pytest.mark.parametrize(
    "name", distinct(lambda cfg, model: (model, size(cfg, "train_dataloader"), size(cfg, "test_dataloader")))
)
def test_it_fits_11_gb_in_float32(name, monkeypatch):
    peaks = peak_memory(CONFIGS[name], monkeypatch)
    print(name, *(f"{job} {peak / GIB:.1f} GiB" for job, peak in peaks.items()))
    assert max(peaks.values()) < CAPACITY


def check_compiles(cfg, step, monkeypatch):
    """Compile ``encode`` or ``embed`` as the engine does, with recomputation and bfloat16, on one small clip."""
    strict = partial(torch.compile, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda function, options, **more: strict(function, **more))
    torch._dynamo.reset()
    # A graph's breaks do not depend on its sizes, nor on the other step's parts.
    if step == "encode":
        options = {
            "neck": None,
            "head": PLAIN_HEAD,
            "num_frames": 2,
            "backbone.frozen": "adapter" in cfg.model.backbone,
        }
    else:
        options = {"backbone": {"_delete_": True, "type": "TinyConvNet", "channels": [8, 8, 8, 64]}}
    options = {f"model.{key}": value for key, value in {**options, "image_size": SMALL_SIDE}.items()}
    model = hollow_model(load_config(cfg, options), shallow=True).train()
    inputs = torch.zeros(1, model.num_frames, SMALL_SIDE, SMALL_SIDE, 3, dtype=torch.uint8)
    if step == "embed":
        with torch.no_grad():
            features = map_tensors(torch.Tensor.requires_grad_, map_tensors(torch.zeros_like, model.features(inputs)))
        inputs = features.with_extras(sample_clip(cfg.test_dataloader.dataset.pipeline)["extras"])
    compiled = TrainingPasses(model, Plan(kept_frames=0), compiled=True).steps[step]
    for stance in ("default", "fail_on_recompile"):
        with torch.autocast("cpu", torch.bfloat16), torch.compiler.set_stance(stance):
            outputs = tensors_of(compiled(inputs))
    sum(each.sum() for each in outputs).backward()


@pytest.mark.parametrize(
    "name", distinct(lambda cfg, model: [model["backbone"].get(key) for key in ("type", "adapter")])
)
def test_each_backbone_compiles_without_a_graph_break(name, monkeypatch):
    check_compiles(CONFIGS[name], "encode", monkeypatch)


def switches(part):
    return {key: value for key, value in (part or {}).items() if value is False or isinstance(value, str | list)}


@pytest.mark.parametrize("name", distinct(lambda cfg, _: [switches(cfg.model.get(part)) for part in ("neck", "head")]))
def test_each_neck_and_head_compiles_without_a_graph_break(name, monkeypatch):
    check_compiles(CONFIGS[name], "embed", monkeypatch)


@pytest.fixture
def planted(monkeypatch):
    """Return a small config whose head does something to its embeddings."""

    def plant(fault):
        class FaultyHead(PNHead):
            def embed(self, features):
                return fault(super().embed(features))

        monkeypatch.setitem(MODELS.module_dict, "FaultyHead", FaultyHead)
        return load_config("sact_tiny_demo_5w5s", {"model.head": {"_delete_": True, "type": "FaultyHead"}})

    return plant


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(x.shape[-1]), "two different devices|same device"),
        (lambda x: x.double().float(), "float64 on the GPU"),
        (lambda x: x.float().lerp(x @ x.new_ones(x.shape[-1], x.shape[-1]), 0.5), "expected dtype"),
        (lambda x: x / x.max().item(), "_local_scalar_dense"),
    ],
    ids=["a tensor left on the CPU", "float64", "bfloat16 beside float32", "a wait for the GPU"],
)
def test_the_device_check_catches(planted, fault, message):
    with pytest.raises((RuntimeError, AssertionError), match=message):
        check_devices(planted(fault))


def test_the_memory_check_catches_a_large_temporary_and_a_plan_that_recomputes_nothing(planted, monkeypatch):
    cfg = planted(lambda x: x + (x.flatten()[:1].expand(60_000, 60_000) + 1).mean())
    assert peak_memory(cfg, monkeypatch)["training"] > CAPACITY
    monkeypatch.setattr(memory_plan, "plan_passes", lambda *_: Plan())
    assert peak_memory(CONFIGS["pn_r50_ucf_5w5s"], monkeypatch)["training"] > 2 * CAPACITY


def test_replayed_passes_take_the_memory_of_real_ones(monkeypatch):
    options = {"model.backbone.channels": [256, 256], "model.image_size": 224}
    cfg = load_config("sact_tiny_demo_5w5s", {**options, "model.neck": None, "model.head": PLAIN_HEAD})
    cfg.test_dataloader = CONFIGS["pn_r50_ucf_5w5s"].test_dataloader
    real, replayed = (peak_memory(cfg, monkeypatch, replay) for replay in (False, True))
    assert all(GIB < 0.99 * real[job] < replayed[job] < 1.1 * real[job] for job in ("training", "testing"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "Data-dependent"),
        (lambda x: CALLS.append(0) or x * len(CALLS), "Detected recompile"),
    ],
    ids=["a graph break", "a recompile"],
)
def test_the_compile_check_catches(planted, monkeypatch, fault, message):
    with pytest.raises(RuntimeError, match=message):
        check_compiles(planted(fault), "embed", monkeypatch)
