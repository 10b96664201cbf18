"""Naming a model by what its config holds: a file's name says nothing of ``--cfg-options``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sact_mm.evaluation.compare import Result
from sact_mm.experiments.settings import earlier_stages, training_config


def _type(part: Mapping[str, Any]) -> str:
    return str(part["type"]).rpartition(".")[2]


def method_label(model: Mapping[str, Any]) -> str:
    """Name a model's neck and head, as in ``TMixer + SCA``."""
    return " + ".join(_type(model[part]).removesuffix("Head") or "Head" for part in ("neck", "head") if model.get(part))


def _weights(backbone: Mapping[str, Any]) -> str | None:
    """Name a backbone's first weights, unless the network's name implies them."""
    inits = backbone.get("init_cfg") or []
    given = [init.get("checkpoint") for init in ([inits] if isinstance(inits, Mapping) else inits)]
    source = next(filter(None, given), backbone.get("pretrained"))
    tagged = backbone["type"].startswith("timm.") and backbone["type"].count(".") > 1
    if source is True or (source is None and tagged):
        return None
    return Path(source).name if source else "from scratch"


def backbone_label(backbone: Mapping[str, Any]) -> str:
    """Name a network, its weights and any adapter: ``resnet50.tv_in1k``, or ``ResNet-18 (mine.pth)``."""
    name = str(backbone.get("model_name") or backbone["type"]).removeprefix("timm.").removeprefix("mmpretrain.")
    if (weights := _weights(backbone)) not in (None, name):
        name = name.partition(".")[0] if backbone["type"].startswith("timm.") else name
    size = backbone.get("depth") or backbone.get("arch")
    name += f"-{size}" if isinstance(size, int | str) else ""
    name += f" ({weights})" if weights not in (None, name) else ""
    return f"{name} + {_type(backbone['adapter'])}" if backbone.get("adapter") else name


def partly_tuned(backbone: Mapping[str, Any]) -> bool:
    return bool(backbone.get("trainable") or backbone.get("last_blocks"))


def model_labels(result: Result) -> tuple[str, str, str]:
    """Return a result's method, its backbone, and how much of the backbone was trained."""
    backbone, checkpoint = training_config(result)["model"]["backbone"], result["checkpoint"]
    # The recipe is the checkpoint's own, even where the config is the test's.
    recipe = (checkpoint or {}).get("recipe", {}).get("model", {}).get("backbone", {})
    if partly_tuned(backbone):
        tuning = "partly tuned" if checkpoint else "frozen"
    else:
        tuning = "frozen" if not checkpoint or recipe.get("frozen", backbone.get("frozen")) else "fine-tuned"
    models = [result["config"]["model"], *(stage["config"]["model"] for stage in earlier_stages(result))]
    if len(models) > 1:  # The backbone is named by the weights that the first stage began with.
        backbone = {**backbone, **{key: models[-1]["backbone"].get(key) for key in ("pretrained", "init_cfg")}}
    return " after ".join(map(method_label, models)), backbone_label(backbone), tuning
