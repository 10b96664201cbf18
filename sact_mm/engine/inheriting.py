"""Letting a config inherit both a few-shot config and one of MMAction2's, of which it takes the backbone.

MMEngine refuses two bases that both set ``model``. Importing this module makes an exception for that pair, and leaves
every config that MMEngine accepts as it is.
"""

from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

from mmengine.config import Config

# What MMEngine reads from a file: its settings, its text, and the environment variables that it uses.
Parsed = tuple[dict[str, Any], str, dict[str, str]]
_upstream_file2dict = Config._file2dict


def _backbone_of(recognizer: dict[str, Any]) -> dict[str, Any]:
    """Return the backbone of a model of MMAction2's, with the pixel statistics of its preprocessor."""
    backbone = deepcopy(dict(recognizer["backbone"]))
    if preprocessor := recognizer.get("data_preprocessor"):
        for name, neutral in (("mean", [0.0]), ("std", [1.0])):  # Without them, it leaves the pixels as they are.
            values = list(preprocessor.get(name) or neutral)
            backbone[name] = values * 3 if len(values) == 1 else values
    return backbone


def _file2dict(filename: str, *args: Any, **options: Any) -> Parsed:
    try:
        return _upstream_file2dict(filename, *args, **options)
    except KeyError:
        paths = [Config._get_cfg_path(base, filename)[0] for base in Config._get_base_files(filename)]
        bases = {Path(path).resolve(): _file2dict(path, *args, **options) for path in paths}
        models = [settings for settings, _, _ in bases.values() if "model" in settings]
        theirs = [each for each in models if str(each["model"].get("type")).startswith("Recognizer")]
        ours = [each for each in models if "head" in each["model"]]
        if (len(ours), len(theirs)) != (1, 1):
            raise
    ours[0]["model"]["backbone"] = _backbone_of(theirs[0]["model"])
    theirs[0].clear()  # Its classifier, data and schedule are for fixed classes.
    # MMEngine reads a file's bases itself, so it is handed the changed ones in their place.
    with mock.patch.object(Config, "_file2dict", lambda filename, **_: bases[Path(filename).resolve()]):
        return _upstream_file2dict(filename, *args, **options)


Config._file2dict = staticmethod(_file2dict)  # type: ignore[method-assign]
