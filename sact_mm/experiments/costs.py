"""A model's parameters and operations, counted on shapes alone."""

import json
import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sact_mm.datasets.transforms import build_pipeline
from sact_mm.engine.checkpoints import build_model
from sact_mm.evaluation.compare import Result
from sact_mm.experiments.layouts import Costs
from sact_mm.models import FewShotRecognizer
from sact_mm.models.features import Embedding, map_tensors


def sample_clip(pipeline: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the ``frames`` and ``extras`` that a pipeline makes of some noise, as a batch of one clip."""
    noise = np.random.default_rng(0).integers(0, 256, (16, 64, 64, 3), dtype=np.uint8)
    clip = build_pipeline(pipeline)({"filename": noise, "label": 0})
    arrays = {"frames": np.stack(clip["imgs"]), "extras": clip.get("extras", {})}
    return map_tensors(lambda array: torch.as_tensor(array)[None], arrays)


def _clip(cfg: Config, model: FewShotRecognizer) -> dict[str, Any]:
    """Make a clip with the ``extras`` that a test recorded, since a pipeline may read files of its own for them."""
    if cfg.extras is None:  # Up to 0.2.0, a result does not record them.
        return sample_clip(cfg.pipeline)
    frames = torch.zeros(1, model.num_frames, model.image_size, model.image_size, 3, dtype=torch.uint8)
    extras = {name: torch.from_numpy(np.zeros((1, *each["shape"]), each["dtype"])) for name, each in cfg.extras.items()}
    return {"frames": frames, "extras": extras}


@cache
def _embed(parts: str) -> tuple[FewShotRecognizer, Embedding, int]:
    """Build a model without its weights, embed a clip as its pipeline would give it, and count the operations."""
    cfg = Config(json.loads(parts))
    import_modules_from_strings(**cfg.custom_imports)
    with torch.device("meta"):
        model = build_model(cfg).eval().requires_grad_()  # Without gradients, attention has a path that is not counted.
    # Fake tensors hold no values either, but unlike those of the meta device they work under autocast.
    with FakeTensorMode(allow_non_fake_inputs=True) as fake:
        model.to_empty(device="cpu")
    inputs = map_tensors(fake.from_tensor, _clip(cfg, model))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        embedding = model.embed(inputs["frames"], inputs["extras"])
    return model, embedding, counter.get_total_flops()


def _matching_flops(head: Any, embedding: Embedding, shots: Sequence[int], queries: int) -> int:
    way, labels = len(shots), torch.repeat_interleave(torch.tensor(shots))

    def repeat(count: int) -> Embedding:
        return map_tensors(lambda each: each.new_empty(count, *each.shape[1:]), embedding)

    def count(names: Tensor | None) -> int:
        support = repeat(len(labels))
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            head.match(repeat(queries), support if names is None else head.with_names(support, labels, names), labels)
        return counter.get_total_flops()

    try:
        # Names are usually as wide as the features, and that spares loading a text encoder.
        return count(torch.empty(way, head.in_channels) if head.uses_names else None)
    except RuntimeError:
        if not head.uses_names:
            raise
        return count(head.embed_names(["action"] * way))


def count_costs(result: Result) -> Costs:
    """Count what the model of a result costs on episodes of its size, with the code as it is now."""
    logging.getLogger(FakeTensorMode.__module__).setLevel(logging.CRITICAL)  # It logs each error that it raises.
    config, recorded, clip = result["config"], result.get("parameters"), None
    parts = {"model": config["model"], "pipeline": config["test_dataloader"]["dataset"]["pipeline"]}
    parts["extras"] = result.get("extras")
    parts["custom_imports"] = config.get("custom_imports") or {"imports": []}
    try:
        model, embedding, clip = _embed(json.dumps(parts))
        recorded = recorded or sum(weight.numel() for weight in model.parameters())
        shots = result.get("class_shots") or [result["shot"]] * result["way"]
        matching = _matching_flops(model.head, embedding, shots, result["way"] * result["query"])
        return Costs(recorded, clip, matching)
    except Exception as error:  # A user's code may be absent here, or may read values, which shapes do not have.
        cause = str(error.__context__ if isinstance(error, ImportError) and error.__context__ else error)
        return Costs(recorded, clip, None, f"FLOPs could not be counted: {cause.strip().partition(chr(10))[0]}")
