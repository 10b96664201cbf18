"""Reading a config by path or by name, with a command line's overrides."""

import difflib
import json
from argparse import Namespace
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmaction.registry import MODELS, TRANSFORMS
from mmengine.config import Config, DictAction

from sact_mm.engine.settings import RunSettings, check_settings
from sact_mm.errors import UserError
from sact_mm.utils.files import RESOURCES
from sact_mm.utils.parts import with_defaults

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
# Settings that hold a name or a path. MMEngine would read 2024_01 as a number, and drop the spaces of any other.
TEXT_SETTINGS = ("data_root", "work_dir", "load_from", "pretrained", "checkpoint", "folder", "experiment_name")


def find_config(name: str | Path) -> Path:
    """Return the file at a path, or else the shipped config of that name."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.stem: path for path in (RESOURCES / "configs").rglob("*.py") if "_base_" not in path.parts}
    stem = Path(name).name.removesuffix(".py")
    if stem not in shipped:
        close = difflib.get_close_matches(stem, shipped, n=1)
        raise UserError(f"The config {name} does not exist." + (f" Did you mean {close[0]}?" if close else ""))
    return shipped[stem].resolve()


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse the ``KEY=VALUE`` pairs of ``--cfg-options`` as MMEngine does, but keep a path as it is written."""
    options = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        text = text.strip("'\"")
        if equals and key.rpartition(".")[2] in TEXT_SETTINGS and text.lower() not in ("none", "true", "false"):
            options[key] = text
            continue
        parsed = Namespace()
        try:
            DictAction([], "options")(None, parsed, [pair])  # type: ignore[arg-type]
        except (ValueError, AssertionError) as error:
            raise UserError(f"--cfg-options takes KEY=VALUE pairs; got {pair}.") from error
        options.update(parsed.options)
    return options


def override(cfg: Config, options: Mapping[str, Any]) -> None:
    """Set dotted keys. ``data.KEY`` sets KEY in all three data sets, or for ``num_workers`` in their loaders."""
    for key, value in options.items():
        first, _, rest = key.partition(".")
        keys = [key]
        if first == "data":
            place = rest if rest == "num_workers" else f"dataset.{rest}"
            keys = [f"{loader}.{place}" for loader in LOADERS if cfg.get(loader)]
        elif first not in cfg and first not in RunSettings.__annotations__:
            raise UserError(f"--cfg-options: the config has no setting {first!r}.")
        try:
            cfg.merge_from_dict(dict.fromkeys(keys, value))
        except (TypeError, KeyError, AttributeError, IndexError) as error:
            raise UserError(f"Cannot set {key}: {error}") from error


def load_config(name: str | Path | Config, options: Mapping[str, Any] | Iterable[str] = ()) -> Config:
    """Read a config, given as a path or a shipped config's name, and apply overrides."""
    if isinstance(name, Config):
        cfg = deepcopy(name)
    else:
        path = find_config(name)
        try:
            cfg = Config.fromfile(path)
        except Exception as error:  # A config is a program, and can raise anything.
            raise UserError(f"The config {path} cannot be read: {type(error).__name__}: {error}") from error
    if cfg.get("runner_type") is None or "model" not in cfg:
        raise UserError(f"{cfg.filename} is not a whole sact_mm config. Inherit from one, with _base_.")
    override(cfg, options if isinstance(options, Mapping) else parse_options(options))
    check_settings(cfg)
    return cfg


def config_name(cfg: Config) -> str:
    return Path(cfg.filename or "config").stem


def plain(value: Any) -> Any:
    """Reduce settings to what JSON and ``torch.load(weights_only=True)`` hold."""
    return json.loads(json.dumps(value, default=str))


def differences(saved: Any, current: Any, where: str) -> list[str]:
    """Name each setting in which two plain configs differ. A registered part's absent option has its default."""
    if isinstance(saved, dict) and isinstance(current, dict):
        if saved != current and saved.get("type") == current.get("type"):
            for registry in (MODELS, TRANSFORMS):
                saved, current = (plain(with_defaults(registry, each)) for each in (saved, current))
        keys = ["type"] if saved.get("type") != current.get("type") else sorted({*saved, *current})
        return [line for key in keys for line in differences(saved.get(key), current.get(key), f"{where}.{key}")]
    if isinstance(saved, list) and isinstance(current, list) and len(saved) == len(current):
        pairs = list(enumerate(zip(saved, current, strict=True)))
        if all(isinstance(each, dict) for each in saved):
            return [line for at, pair in pairs for line in differences(*pair, f"{where}.{at}")]
    return [] if saved == current else [f"{where.lstrip('.')} is {saved!r} there and {current!r} here"]
