"""Results gathered by recipe, and their figures over training seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sact_mm.evaluation.compare import Result, marks, unchecked_classes
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.experiments.settings import Settings, run_settings
from sact_mm.utils.files import file_digest

INTERVAL_NOTE = (
    "± is the 95% interval over episodes, of the mean over seeds; it leaves out the variation between seeds."
)


class Seeds(NamedTuple):
    """Runs that differ in nothing but their training seed."""

    runs: list[Result]
    settings: Settings

    @property
    def first(self) -> Result:
        return self.runs[0]

    def _values(self, figure: str) -> np.ndarray:
        """Return the accuracy, or one of ``OPEN_SET``, as ``(seed, episode)``."""
        return np.array(
            [(run if figure == "accuracy" else run["open_set"][figure])["per_episode"] for run in self.runs]
        )

    def per_episode(self, figure: str = "accuracy") -> np.ndarray:
        """Each episode's figure, averaged over the seeds."""
        return self._values(figure).mean(0)

    def deviation(self, figure: str = "accuracy") -> float | None:
        """The sample deviation of a figure over the seeds, if there are several."""
        return float(self._values(figure).mean(1).std(ddof=1)) if len(self.runs) > 1 else None

    def cell(self, figure: str = "accuracy", digits: int = 2) -> str:
        mean, interval = mean_and_ci95(self.per_episode(figure))
        return f"{mean:.{digits}f} ± {interval:.{digits}f}"

    def seeds_cell(self) -> str:
        return "-" if len(self.runs) == 1 else f"{self.deviation():.2f} ({len(self.runs)} seeds)"

    def marked(self, label: str) -> str:
        """Add to a label what sets these runs apart from the plain protocol."""
        found = marks(self.first)
        return f"{label}, with {', '.join(found)}" if found else label

    def doubts(self) -> list[str]:
        """Say what could not be checked, because a file does not record it, and where training did not help."""
        at_start = sum((run["checkpoint"] or {}).get("episodes") == 0 for run in self.runs)
        found = {
            f"in {at_start} of {len(self.runs)} runs, training never beat the first weights in validation, "
            "so those were tested": at_start,
            "its test classes were not checked against its training classes": unchecked_classes(self.first),
            "its seeds do not record whether they began from the same weights and code": len(self.runs) > 1
            and not (self.first["checkpoint"] or self.first).get("code"),
        }
        return [doubt for doubt, applies in found.items() if applies]


def training_seed(result: Result) -> int | None:
    """Return the seed that drew a result's weights, trained or not; None if all of them were pretrained."""
    if result["checkpoint"]:
        return result["checkpoint"]["seed"]
    if result["untrained"]:
        return (result["config"].get("randomness") or {}).get("seed") or 0
    return (result.get("earlier_stage") or {}).get("seed")


def _with_training_config(result: Result) -> Result:
    """Complete a result that lacks its training config from its checkpoint, if that is still where it was."""
    checkpoint = result["checkpoint"]
    if checkpoint and "config" not in checkpoint:
        recorded = Path(checkpoint.get("path", ""))
        for path in (recorded, Path(result["path"]).parent / recorded.name):
            if path.is_file() and file_digest(path) == checkpoint["sha256"]:
                from sact_mm.engine.checkpoints import read_checkpoint

                meta = read_checkpoint(path)["meta"]
                return {**result, "checkpoint": {**checkpoint, "config": meta["config"], "best": "metrics" in meta}}
    return result


def group_seeds(results: Sequence[Result]) -> list[Seeds]:
    """Gather the runs that differ in nothing but their training seed, in the order given."""
    groups: list[Seeds] = []
    for result in map(_with_training_config, results):
        settings = run_settings(result)
        for group in groups:
            if group.settings == settings and training_seed(result) not in map(training_seed, group.runs):
                group.runs.append(result)
                break
        else:
            groups.append(Seeds([result], settings))
    return groups
