"""A saved classifier: one safetensors file, whose metadata is JSON. It holds no frames and no weights."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from filelock import SoftFileLock
from safetensors import SafetensorError, safe_open

from sact_mm.classify.runtime import checksum
from sact_mm.errors import UserError
from sact_mm.motion import MOTION_VERSION
from sact_mm.utils.files import atomic_path, check_writable, file_digest

if TYPE_CHECKING:
    from mmengine.config import Config
    from torch import Tensor

FORMAT = 3
KEY = "sact_mm.classifier"
PLAIN_STEPS = ("ReadAction", "ReadClip", "ReadSegments", "ReadWindow", "Resize", "Squash")


def check_target(path: str | Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but a saved classifier, such as weights."""
    check_writable(path)
    if Path(path).is_file() and Path(path).stat().st_size:
        with suppress(SafetensorError), safe_open(path, framework="numpy") as file:
            if KEY in (file.metadata() or {}):
                return
        raise UserError(f"{path} exists and is not a saved classifier, so it is not replaced. Choose another name.")


class Contents(NamedTuple):
    """What a saved classifier holds.

    Attributes:
        embeddings: Of the example clips: a tensor, or a dict of them.
        names: The classes' embedded names.
        steps: The arrays of the step model and of its examples.
    """

    description: dict[str, Any]
    embeddings: Any
    names: "Tensor | None"
    steps: dict[str, np.ndarray]


def write_classifier(path: str | Path, contents: Contents, opened: dict[Path, str]) -> None:
    """Write a classifier whole or not at all.

    Args:
        opened: The digest of each file that this classifier was read from or written to. Such a file is not replaced
            if it has changed since, for that would lose what another run has added.
    """
    import torch
    from safetensors.torch import save

    check_target(path)
    parts = contents.embeddings if isinstance(contents.embeddings, dict) else {"": contents.embeddings}
    tensors = {f"embeddings{key and '.'}{key}": value for key, value in parts.items()}
    tensors |= {f"steps.{key}": torch.from_numpy(array.copy()) for key, array in contents.steps.items()}
    if contents.names is not None:
        tensors["names"] = contents.names
    description = {"checksum": checksum.BLANK, "format": FORMAT, "parts": list(parts), **contents.description}
    data = save({key: each.cpu().contiguous().clone() for key, each in tensors.items()}, {KEY: json.dumps(description)})
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with SoftFileLock(target.with_name(f".{target.name}.lock"), timeout=60):  # This kind leaves no file behind.
        if target in opened and target.is_file() and file_digest(target) != opened[target]:
            raise UserError(f"{path} has been saved by another run since this one opened it. Run this one again.")
        with atomic_path(path) as partial:
            partial.write_bytes(data)
            checksum.seal(partial)
        opened[target] = file_digest(target)


@contextmanager
def understood(
    path: str | Path,
    otherwise: str = "is not a saved classifier or a folder of examples",
    failures: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """Name the file if what it says does not make sense.

    Args:
        otherwise: What is wrong with it, if it is not damaged.
        failures: The errors of the library that reads it.
    """
    symptoms: Any = (*failures, SafetensorError, KeyError, IndexError, TypeError, ValueError, AttributeError)
    try:
        yield
    except UserError:
        raise
    except symptoms as error:
        raise UserError(f"{path} is damaged, or {otherwise}.") from error


def read_classifier(path: str | Path) -> Contents:
    """Return what ``write_classifier`` was given. A file of an earlier format lacks some keys of the description."""
    if not Path(path).is_file():
        raise UserError(f"{path} does not exist.")
    with understood(path), safe_open(path, framework="pt") as file:
        description = json.loads(file.metadata()[KEY])
        if (version := description["format"]) not in range(1, FORMAT + 1):
            raise UserError(f"{path} has format {version}; this sact_mm reads up to format {FORMAT}. Upgrade sact_mm.")
        if checksum.verify(path) is None and (version >= 3 or _ends_in_zeros(Path(path))):
            raise ValueError("It has lost its checksum or its end.")
        if version == 2:
            description = _without_folders(description)
        check_motion_version(path, description["identity"].get("motion_version", 1))
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        parts = {key: tensors[f"embeddings{key and '.'}{key}"] for key in description.get("parts", [""])}
        if any(len(part) != len(description["examples"]) or not part.isfinite().all() for part in parts.values()):
            raise ValueError("Each example has one finite embedding.")
        steps = {key.removeprefix("steps."): each.numpy() for key, each in tensors.items() if key.startswith("steps.")}
        return Contents(description, parts.get("", parts), tensors.get("names"), steps)


def check_motion_version(path: str | Path, version: int) -> None:
    """Refuse a classifier whose examples were read otherwise than clips are now, since its answers would drift."""
    if version != MOTION_VERSION:
        raise UserError(
            f"{path} was made with version {version} of the reading of motion, and this sact_mm has {MOTION_VERSION}. "
            "Use the sact_mm that made it, or fit it again."
        )


def _ends_in_zeros(path: Path) -> bool:
    """Whether a quarter of a file's tensors are zeros at its end, as after a copy that broke off."""
    data = path.read_bytes()
    tensors = len(data) - 8 - int.from_bytes(data[:8], "little")
    return 4 * (len(data) - len(data.rstrip(b"\0"))) > tensors


def _without_folders(description: dict[str, Any]) -> dict[str, Any]:
    """Rename the recordings that format 2 named by their absolute paths, because they shared a file name."""
    text, groups = json.dumps(description), {each["group"] or "" for each in description["examples"]}
    for at, group in enumerate(sorted(filter(os.path.isabs, groups), key=lambda each: (-len(each), each))):
        text = text.replace(json.dumps(group)[1:-1], json.dumps(f"{Path(group).name} ({at + 1})")[1:-1])
    return json.loads(text)


def _is_value(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_value, value))
    return value.isidentifier() if isinstance(value, str) else not isinstance(value, dict)


def _is_plain(part: dict[str, Any] | None, kind: str) -> bool:
    """Whether a config has a type that matches ``kind``, and only numbers and single words as settings."""
    if part is None:
        return True
    settings = [value for key, value in part.items() if key not in ("type", "pretrained", "text_encoder")]
    return bool(re.fullmatch(kind, part["type"])) and _is_value(settings)


def stored_config(path: str | Path, description: dict[str, Any]) -> "Config":
    """Return the config that a classifier was made with, if building it can run no code of the file's choosing.

    MMEngine imports and calls any dotted name given as a ``type``, and some OpenMMLab classes
    evaluate their settings. So only timm's networks, this project's and plain settings are built from a file.
    """
    from mmengine.config import Config

    model, steps = description["config"], description["identity"]["pipeline"]
    step_model = description.get("step_config")
    backbones = [each for each in (model["backbone"], (step_model or {}).get("backbone")) if each is not None]
    safe = (
        model["type"] == "FewShotRecognizer"
        and all(_is_plain(each, r"timm\.[\w.-]+|TinyConvNet|XCLIP|CLIPImageEncoder") for each in backbones)
        and "://" not in str([*(each.get("pretrained") for each in backbones), model["head"].get("text_encoder")])
        and _is_plain(model.get("neck"), "TMixer")
        and _is_plain(model["head"], r"[A-Z]\w*Head")
        and all(_is_plain(step, "|".join(PLAIN_STEPS)) for step in steps)
    )
    if not safe:
        raise UserError(f"{path} was made with parts that are never built from a saved file. Give its config: --model.")
    settings = {"model": model, "test_dataloader": {"dataset": {"pipeline": steps}}, "runner_type": "FewShotRunner"}
    cache = None if description.get("cache") is None else {"limit_gib": description["cache"]}
    return Config({**settings, "step_model": step_model, "feature_cache": cache})
