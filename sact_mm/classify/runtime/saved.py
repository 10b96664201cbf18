"""A saved classifier: one safetensors file, whose metadata is JSON. It holds no frames and no weights."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from sact_mm.errors import UserError
from sact_mm.utils.files import atomic_path, check_writable

if TYPE_CHECKING:
    from mmengine.config import Config
    from torch import Tensor

FORMAT = 2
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


def write_classifier(path: str | Path, embeddings: Any, names: "Tensor | None", description: dict[str, Any]) -> None:
    """Write embeddings, which are a tensor or a dict of them, and the classes' embedded names."""
    from safetensors.torch import save

    check_target(path)
    parts = embeddings if isinstance(embeddings, dict) else {"": embeddings}
    tensors = {f"embeddings{key and '.'}{key}": value for key, value in parts.items()}
    tensors = {
        key: each.cpu().contiguous().clone() for key, each in {**tensors, "names": names}.items() if each is not None
    }
    metadata = {KEY: json.dumps({"format": FORMAT, "parts": list(parts), **description})}
    with atomic_path(path) as partial:
        partial.write_bytes(save(tensors, metadata=metadata))


@contextmanager
def understood(path: str | Path) -> Iterator[None]:
    """Name the file if what it says does not make sense."""
    try:
        yield
    except UserError:
        raise
    except (SafetensorError, KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or is not a saved classifier or a folder of examples.") from error


def read_classifier(path: str | Path) -> tuple[Any, "Tensor | None", dict[str, Any]]:
    """Return what ``write_classifier`` was given. A file of format 1 lacks some keys of the description."""
    if not Path(path).is_file():
        raise UserError(f"{path} does not exist.")
    with understood(path), safe_open(path, framework="pt") as file:
        description = json.loads(file.metadata()[KEY])
        if (version := description["format"]) not in range(1, FORMAT + 1):
            raise UserError(f"{path} has format {version}; this sact_mm reads up to format {FORMAT}. Upgrade sact_mm.")
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        parts = {key: tensors[f"embeddings{key and '.'}{key}"] for key in description.get("parts", [""])}
        if any(len(part) != len(description["examples"]) for part in parts.values()):
            raise ValueError("Each example has one embedding.")
        return parts.get("", parts), tensors.get("names"), description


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
    safe = (
        model["type"] == "FewShotRecognizer"
        and _is_plain(model["backbone"], r"timm\.[\w.-]+|TinyConvNet|XCLIP|CLIPImageEncoder")
        and "://" not in str([model["backbone"].get("pretrained"), model["head"].get("text_encoder")])
        and _is_plain(model.get("neck"), "TMixer")
        and _is_plain(model["head"], r"[A-Z]\w*Head")
        and all(_is_plain(step, "|".join(PLAIN_STEPS)) for step in steps)
    )
    if not safe:
        raise UserError(f"{path} was made with parts that are never built from a saved file. Give its config: --model.")
    settings = {"model": model, "test_dataloader": {"dataset": {"pipeline": steps}}, "runner_type": "FewShotRunner"}
    return Config(settings)
