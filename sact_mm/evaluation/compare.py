"""The format of ``results.json``: reading a result, and putting it in words."""

import json
from pathlib import Path
from typing import Any

from sact_mm.errors import UserError

FORMAT = 1
Result = dict[str, Any]
EPISODE_KEYS = ("way", "shot", "query", "episodes", "seed")
FIGURES = ("accuracy", "ci95", "per_episode", "unshared")
# The figures of an open set, each with its heading in a table.
OPEN_SET = {"auroc": "AUROC", "aupr": "AUPR", "oscr": "OSCR"}
RUN_KEYS = ("format", "name", "episodes_digest", "data", "config", "checkpoint", "untrained", "precision")


def read_result(path: str | Path) -> Result:
    """Read a ``results.json``, given itself or its folder."""
    path = Path(path, "results.json") if Path(path).is_dir() else Path(path)
    try:
        result = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not JSON: {error}.") from error
    if absent := [
        key for key in (*FIGURES, *EPISODE_KEYS, *RUN_KEYS) if not isinstance(result, dict) or key not in result
    ]:
        raise UserError(f"{path} was not written by `test`: it has no {absent[0]!r}.")
    if result["format"] != FORMAT:
        raise UserError(f"{path} has format {result['format']}; this sact_mm reads format {FORMAT}. Upgrade sact_mm.")
    return {**result, "path": str(path)}


def data_folder(config: dict[str, Any], split: str) -> str:
    """Name the folder from which a plain config reads a split."""
    return Path(config[f"{split}_dataloader"]["dataset"].get("data_root", "")).name


def data_name(kind: str, folder: str) -> str:
    """Name a benchmark by its kind, and a user's own data by its folder."""
    return folder if kind == "custom" and folder not in ("", "..") else kind


def data_label(result: Result) -> str:
    return data_name(result["data"]["name"], data_folder(result["config"], "test"))


def other_data(result: Result) -> list[str]:
    """Name the data sets that a result's weights were trained on, apart from the one that was tested."""
    if "other_data" in result:
        return result["other_data"]
    # Up to 0.2.0, a result has only its configs to tell.
    training = (result["checkpoint"] or {}).get("config")
    if not training:
        return []
    folder = data_folder(training, "train")
    return [] if folder in (data_label(result), data_folder(result["config"], "test")) else [folder]


def marks(result: Result) -> list[str]:
    """List what sets a result apart from the plain protocol. It is shown wherever the accuracy is."""
    seen, other = result.get("seen_classes") or [], other_data(result)
    found = {
        "UNTRAINED weights": result["untrained"],
        "class names": result.get("uses_names"),
        "transductive scoring": result.get("transductive"),
        f"{len(seen)} test {'class' if len(seen) == 1 else 'classes'} SEEN in training": seen,
        f"training on other data ({', '.join(other)})": other,
        f"settings varied at test ({'; '.join(result.get('varied') or [])})": result.get("varied"),
    }
    return [mark for mark, applies in found.items() if applies]


def unchecked_classes(result: Result) -> bool:
    """Whether the test classes may have been training classes, for all that the weights' checkpoint recorded."""
    return result["seen_classes"] is None if "seen_classes" in result else result["checkpoint"] is not None


def data_caveats(result: Result) -> list[str]:
    """Say in what a result's data falls short of the published set."""
    data, found = result["data"], []
    if data["complete"] is False:
        found.append(f"NOT the published set: {data['clips']} clips, where it has {data['published']['clips']}")
    if data["left_out"]:
        found.append(f"{len(data['left_out'])} unusable clips left out")
    return found


def shot_label(result: Result) -> str:
    """Write a result's shot, as ``5`` or, where classes have unequal ones, as ``1/3/5``."""
    return "/".join(map(str, result.get("class_shots") or [result["shot"]]))


def task_label(result: Result) -> str:
    """Say what an episode asks beside its way: ``5-shot``, or ``5-shot open-set``."""
    return f"{shot_label(result)}-shot open-set" if result.get("open_set") else f"{shot_label(result)}-shot"


def describe_episodes(result: Result) -> str:
    """Say which episodes a result covers, and whether the data was the published set."""
    size = f"{result['way']}-way {task_label(result)}, {result['episodes']} episodes"
    return "; ".join([f"{size} of {data_label(result)} {result['data']['split']}", *data_caveats(result)])


def describe_result(result: Result) -> str:
    """Put a result in words."""
    text = f"accuracy {result['accuracy']:.2f} ± {result['ci95']:.2f} ({describe_episodes(result)})"
    if found := marks(result):
        text += f", with {', '.join(found)}"
    if areas := result.get("open_set"):
        figures = (f"{name} {areas[key]['mean']:.2f} ± {areas[key]['ci95']:.2f}" for key, name in OPEN_SET.items())
        text += f"\n{', '.join(figures)}"
    if part := result["unshared"]:
        text += (
            f"\n{part['accuracy']:.2f} ± {part['ci95']:.2f} on the {part['share']:.1f}% of queries "
            "that share no source with their support"
        )
    if unchecked_classes(result):
        text += "\nThe checkpoint does not record its training classes, so the test classes were not checked."
    return text
