"""What ``results.json`` says of a test."""

from typing import TYPE_CHECKING, Any

import torch

from sact_mm import __version__
from sact_mm.engine.checkpoints import model_differences
from sact_mm.engine.config import config_name, plain
from sact_mm.engine.embedding.feature_cache import weights_digest
from sact_mm.engine.running.provenance import run_code
from sact_mm.evaluation.compare import FORMAT
from sact_mm.evaluation.open_set import open_set_figures
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.utils.files import value_digest

if TYPE_CHECKING:
    from sact_mm.engine.running.eval_loops import EpisodicTestLoop


def describe_test(loop: "EpisodicTestLoop", inputs: dict[str, Any]) -> dict[str, Any]:
    """Gather a test's figures, and all that made them.

    Args:
        inputs: What was found out before the test about the weights' training and the files that settings name.
    """
    runner, dataset, outcomes = loop.runner, loop.dataset, loop.outcomes
    model, data = runner.model, dataset.description
    accuracy, ci95 = mean_and_ci95(outcomes.per_episode)
    fresh = runner.loaded is None and not runner.training
    drawn, open_set = [data["digest"], outcomes.support.tolist(), outcomes.query.tolist()], None
    if loop.open_set:
        drawn.append(loop.unknown.tolist())
        open_set = open_set_figures(loop.logits, loop.unknown_logits, outcomes.correct.reshape(len(dataset), -1))
    extras = dataset.batch([0])["extras"]
    return {
        "format": FORMAT,
        "name": config_name(runner.cfg),
        "accuracy": accuracy,
        "ci95": ci95,
        "unshared": None if dataset.groups is None else outcomes.unshared(dataset.groups),
        "way": dataset.way,
        "shot": dataset.shot,
        "class_shots": loop.class_shots,
        "query": dataset.query,
        "episodes": len(dataset),
        "seed": dataset.seed,
        "episodes_digest": value_digest(drawn)[:16],
        "data": data,
        "checkpoint": runner.loaded,
        "earlier_stage": runner.earlier_stage() if fresh else None,
        "untrained": fresh and model.needs_training,
        "uses_names": model.head.uses_names,
        "transductive": model.head.transductive,
        **inputs,
        "varied": model_differences(runner.source["model"], model) if runner.source else [],
        "code": run_code(runner, dataset),
        "backbone_weights": weights_digest(model.backbone.network) if fresh and model.backbone.source else None,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "extras": {
            name: {"shape": list(each.shape[1:]), "dtype": each.numpy().dtype.name} for name, each in extras.items()
        },
        "precision": loop.precision,
        "precision_check": None if loop.precision_check is None else loop.precision_check._asdict(),
        "device": model.device.type,
        "versions": {"sact_mm": __version__, "torch": str(torch.__version__)},
        "per_class": outcomes.per_class(dataset.class_names),
        "open_set": open_set,
        "config": plain(runner.cfg.to_dict()),
        "per_episode": outcomes.per_episode.tolist(),
    }
