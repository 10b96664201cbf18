"""What loading a training clip costs one core, under each shipped config."""

import json
import time
from pathlib import Path

from benchmarks.measuring import Rows, probe
from sact_mm.utils.files import RESOURCES

# The demo's clips have a size of their own. The cues configs never train, and ReadAction always reads the video.
NOT_MEASURED = ("cues_", "sact_tiny_demo")
# The benchmark's data may have no more, so an episode that needs more is given fewer queries.
CLIPS_PER_CLASS = 10


def shipped_configs() -> list[str]:
    """Name the configs whose training reads from the frame store at the benchmarks' size."""
    names = sorted(path.stem for path in (RESOURCES / "configs").glob("*.py"))
    return [name for name in names if not name.startswith(NOT_MEASURED)]


def clip_times(root: str, configs: list[str], repeats: int, options: dict[str, object]) -> dict[str, list[float]]:
    """Return each config's CPU milliseconds a clip, in each of ``repeats`` training episodes.

    This is a loader worker's work. Colour changes are not in it, since the model's device makes them.
    """
    # Imported here, because the process that starts the probes must stay small: they inherit its peak memory.
    import torch
    from mmaction.registry import DATASETS

    from sact_mm.engine import load_config
    from sact_mm.utils.opencv import cv2

    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    by_settings: dict[str, list[float]] = {}
    by_config = {}
    for name in configs:
        settings = load_config(name, {**options, "data.data_root": root}).train_dataloader.dataset
        settings.query = min(settings.query, CLIPS_PER_CLASS - settings.shot)
        loaded = json.dumps([settings[key] for key in ("pipeline", "way", "shot", "query")])
        if loaded not in by_settings:  # Many configs load the very same episodes.
            dataset, times = DATASETS.build(settings), []
            for index in range(repeats + 1):
                start = time.process_time()
                clips = len(dataset[index]["inputs"])
                times.append(1000 * (time.process_time() - start) / clips)
            by_settings[loaded] = times[1:]  # The first episode opens the store.
        by_config[name] = by_settings[loaded]
    return by_config


def add_loading_rows(
    rows: Rows, stored: Path, repeats: int, configs: list[str] | None = None, options: dict[str, object] | None = None
) -> None:
    """Add a row for each config, by default for each shipped one, on the prepared data in ``stored``."""
    times, _ = probe(
        "clip_times", root=stored, configs=configs or shipped_configs(), repeats=repeats, options=options or {}
    )
    for name, values in times.items():
        rows.add(f"load a training clip on one core: {name}", "CPU ms", values)
