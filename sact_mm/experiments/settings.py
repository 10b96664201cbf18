"""The settings that make a result, as flat ``{dotted key: value}`` maps that can be compared."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sact_mm.evaluation.compare import FIGURES, Result

Settings = dict[str, Any]
# A config's other top-level names say where a run writes and logs, or are its author's own variables.
TESTING = ("model", "test_dataloader", "test_cfg", "custom_hooks", "precision", "runner_type")
TRAINING = (
    *("model", "train_dataloader", "train_cfg", "val_dataloader", "val_cfg", "val_evaluator", "optim_wrapper"),
    *("param_scheduler", "custom_hooks", "default_hooks", "randomness", "precision", "runner_type"),
)
IDLE = (
    *("*_dataloader.num_workers", "*_dataloader.persistent_workers", "*._scope_", "randomness.seed"),
    *("default_hooks.logger.*", "default_hooks.checkpoint.interval", "default_hooks.checkpoint.max_keep_ckpts"),
)
# What seeds of one recipe differ in. Any other key of a result counts as a setting, so a new one is never missed.
OUTCOMES = (
    *(*FIGURES, "per_class", "open_set", "path", "config", "checkpoint", "earlier_stage", "precision_check"),
    *("extras", "training_data"),  # These only spell out other settings, and earlier results lack them.
)
SEEDED = ("path", "sha256", "seed", "episodes", "config", "best", "earlier_stage")
# Keys that follow from others, and so explain a difference only where nothing else does.
DERIVED = ("training.*recipe.*", "*code", "*backbone_weights", "*digest", "*files.*", "parameters", "name")


def matches(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def flatten(value: Any, where: str = "") -> Settings:
    """Give each leaf a dotted key. None, and what is empty, count as absent."""
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {} if value is None or value == [] else {where: value}
    parts = (flatten(item, f"{where}.{key}" if where else str(key)) for key, item in value.items())
    return {key: leaf for part in parts for key, leaf in part.items()}


def config_settings(config: Mapping[str, Any], sections: Iterable[str]) -> Settings:
    """Keep what can change a result, of some sections of a plain config. Data may move, but not be renamed."""
    flat = flatten({name: config.get(name) for name in sections})
    kept = {key: value for key, value in flat.items() if not matches(key, IDLE)}
    return {key: Path(value).name if key.endswith(".data_root") else value for key, value in kept.items()}


def training_config(result: Result) -> dict[str, Any]:
    """Return the config that a result's weights were trained under, or failing that the one of its test."""
    return (result["checkpoint"] or {}).get("config") or result["config"]


def earlier_stages(result: Result) -> list[dict[str, Any]]:
    """List the runs that handed their backbone on to a result's model, the latest first."""
    stages, run = [], result["checkpoint"] or result
    while run := run.get("earlier_stage"):
        stages.append(run)
    return stages


def _without_first_weights(run: Mapping[str, Any], settings: Settings, config: Mapping[str, Any]) -> Settings:
    """If a run began from an earlier stage, leave out that stage's file, which is another for each seed."""
    if not run.get("earlier_stage"):
        return settings
    file = config["model"]["backbone"].get("pretrained")
    left_out = ("model.backbone.pretrained", "backbone_weights", f"files.{file}")
    return {key: value for key, value in settings.items() if key not in left_out}


def _training_settings(run: Mapping[str, Any], config: Mapping[str, Any]) -> Settings:
    """Return what made a checkpoint, given the summary that results hold of it."""
    training = {key: value for key, value in run.items() if key not in SEEDED}
    own = run.get("config") or {}
    training["origin"] = training.get("origin") or (None if own.get("resume") else own.get("load_from"))
    # Seeds peak at different times, so their best checkpoints go together; any other is known by its age.
    best = run.get("best", Path(run.get("path", "best")).stem == "best")
    training["checkpoint"] = "best" if best else f"after {run.get('episodes')} episodes"
    return _without_first_weights(run, flatten({**training, **config_settings(config, TRAINING)}), config)


def run_settings(result: Result) -> Settings:
    """Return everything that made a result, but for the training seeds of its stages."""
    settings = flatten({key: value for key, value in result.items() if key not in OUTCOMES and value is not False})
    settings.update(config_settings(result["config"], TESTING))
    settings = _without_first_weights(result["checkpoint"] or result, settings, result["config"])
    # A figure that was checked against float32 goes with those that were computed in it.
    settings["precision"] = "float32" if result.get("precision_check") else result["precision"]
    if checkpoint := result["checkpoint"]:
        settings.update(flatten(_training_settings(checkpoint, training_config(result)), "training"))
    for number, stage in enumerate(reversed(earlier_stages(result)), 1):
        settings.update(flatten(_training_settings(stage, stage["config"]), f"training.stage{number}"))
    return settings


def differing_keys(each: Sequence[Settings]) -> list[str]:
    """List the keys that do not have one value throughout."""
    keys = dict.fromkeys(key for settings in each for key in settings)
    return [key for key in keys if any(settings.get(key) != each[0].get(key) for settings in each)]


def telling_keys(each: Sequence[Settings], keys: Iterable[str]) -> list[str]:
    """Pick a few of ``keys`` that tell apart as many of the settings as all of them do."""

    def kinds(chosen: Sequence[str]) -> int:
        return len({repr([settings.get(key) for key in chosen]) for settings in each})

    chosen: list[str] = []
    for key in sorted(keys, key=lambda key: ([fnmatchcase(key, each) for each in DERIVED[::-1]], "training." in key)):
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen


def describe_settings(settings: Settings, keys: Iterable[str], *, short: bool = False) -> str:
    """Write ``key=value`` pairs, with digests cut to 8 digits, and with ``short`` keys to their last two parts."""

    def pair(key: str) -> str:
        value = str(settings.get(key, "unset"))
        is_digest = len(value) >= 12 and set(value) <= set("0123456789abcdef")
        return f"{'.'.join(key.split('.')[-2:]) if short else key}={value[:8] if is_digest else value}"

    return ", ".join(map(pair, keys))
