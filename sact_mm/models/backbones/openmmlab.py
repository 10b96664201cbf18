"""Reading what the runners of MMAction2 and MMPreTrain save beside their weights, without running any of it."""

import ast
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from pydantic import PositiveFloat, TypeAdapter


class _Discarded:
    """Takes the place of an object that is not needed, and keeps nothing of it."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


# MMEngine saves its log with the weights: NumPy arrays, in buffers that pickle their methods as calls of `getattr`.
_LOG_PARTS = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
)
# For `torch.serialization.safe_globals`: what to build in place of each name.
STAND_INS: list[Any] = [(_Discarded, name) for name in _LOG_PARTS]
STAND_INS.append((OrderedDict, "mmengine.config.config.ConfigDict"))


def _entries(node: ast.expr | None) -> dict[str | None, ast.expr]:
    """Return the entries of a ``dict(...)``, which is how MMEngine writes a config's sections."""
    return {each.arg: each.value for each in node.keywords} if isinstance(node, ast.Call) else {}


def _per_colour(node: ast.expr, kind: Any) -> list[float]:
    values = ast.literal_eval(node)
    if isinstance(values, list | tuple) and len(values) == 1:
        values = values * 3
    return list(TypeAdapter(tuple[kind, kind, kind]).validate_python(values))


def config_statistics(meta: Mapping[str, Any]) -> dict[str, list[float]]:
    """Return the pixel ``mean`` and ``std`` in a checkpoint's config; nothing if that has no word on them.

    The config is a program, so it is parsed and never run.

    Raises:
        SyntaxError, ValueError: If they are not plain numbers, one for each colour.
    """
    text = meta.get("cfg", meta.get("config"))  # MMCV's runner, before MMEngine, used the second key.
    if not isinstance(text, str):
        return {}
    sections = {
        ast.unparse(line.targets[0]): line.value for line in ast.parse(text).body if isinstance(line, ast.Assign)
    }
    in_model = _entries(sections.get("model")).get("data_preprocessor")
    settings = (
        _entries(in_model) or _entries(sections.get("data_preprocessor")) or _entries(sections.get("img_norm_cfg"))
    )
    if not settings:
        return {}
    if not {"mean", "std"} <= settings.keys():  # Such a preprocessor leaves the pixels as they are.
        return {"mean": [0.0] * 3, "std": [1.0] * 3}
    return {"mean": _per_colour(settings["mean"], float), "std": _per_colour(settings["std"], PositiveFloat)}
