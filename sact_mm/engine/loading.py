"""Loading clips in worker processes, and getting them to the device without waiting."""

import signal
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import torch
from mmaction.registry import DATASETS
from torch.utils.data import DataLoader, Dataset

from sact_mm.compat import stop_workers
from sact_mm.datasets.colour import change_colours
from sact_mm.datasets.episodes import seeded
from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.engine.devices import usable_cores
from sact_mm.errors import UserError
from sact_mm.models.features import map_tensors
from sact_mm.utils.opencv import cv2
from sact_mm.utils.parts import build_part

# What ends a run once it has saved. Slurm's srun passes on SIGUSR1, but turns SIGTERM into SIGKILL.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
# A store may hold all the frames of a short clip by chance, so one clip does not show whether it serves a pipeline.
PROBED_CLIPS = 4


class _Calls(Dataset):
    """Returns a user's error instead of raising it: torch would wrap it in the worker's traceback."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.load(key)
        except UserError as error:
            return error


def _start_worker(_: int) -> None:
    # Slurm signals every process of a job. The workers must last until the main one has saved.
    for sign in STOP_SIGNALS:
        signal.signal(sign, signal.SIG_IGN)
    cv2.setNumThreads(0)


class EpisodeLoader:
    """What a ``*_dataloader`` config builds.

    Attributes:
        steps: The length that MMEngine's hooks see: updates in training, episodes otherwise.
    """

    def __init__(self, config: dict[str, Any], where: str, start_method: str | None) -> None:
        self.dataset: EpisodicDataset = build_part(DATASETS, f"{where}.dataset", config["dataset"])
        self.num_workers = min(config.get("num_workers", 0), usable_cores())
        self.prefetch_factor = config.get("prefetch_factor", 2)
        self.start_method = start_method
        self.steps = len(self.dataset)

    def __len__(self) -> int:
        return self.steps

    def episodes(self, indices: Sequence[int], device: torch.device) -> Generator[dict[str, Any], None, None]:
        """Yield the given episodes in order. Close the generator to stop the workers."""
        return self._stream(self.dataset.__getitem__, indices, device)

    def clips(
        self, batches: Sequence[list[int]], device: torch.device, *, keys: bool
    ) -> Generator[dict[str, Any], None, None]:
        """Yield batches of clips, given by their positions in the split, as ``EpisodicDataset.batch`` does."""
        return self._stream(partial(self.dataset.batch, keys=keys), batches, device)

    def remedy(self) -> str:
        """Say what would make this loader faster. A few clips are loaded to find out."""
        dataset = self.dataset
        with seeded(0):
            loaded = [dataset.run_pipeline(at) for at in dataset.episode(0).clips[:PROBED_CLIPS].tolist()]
        if any(clip.get("from_store") is False for clip in loaded):
            return (
                f"Clips are decoded from their videos, because {dataset.data.root} has not stored their frames. "
                "Run prepare_data again, with --short-side as in the pipeline. The store serves 8 frames a clip, "
                "to ReadClip and to ReadSegments with choices=5."
            )
        if "ColorJitter" in str(dataset.pipeline_config):
            return "Replace the pipeline's ColorJitter with RandomColour, which runs on the model's device."
        if self.num_workers < usable_cores():
            return f"Raise data.num_workers from {self.num_workers} to {usable_cores()}, one for each core."
        return f"Give each process more than its {usable_cores()} cores, and keep the data on a local disk."

    def _stream(self, load: Callable[[Any], Any], keys: Sequence[Any], device: torch.device) -> Generator:
        workers = min(self.num_workers, len(keys))
        loader = DataLoader(
            _Calls(load),
            batch_size=None,
            sampler=keys,
            num_workers=workers,
            prefetch_factor=self.prefetch_factor if workers else None,
            multiprocessing_context=self.start_method if workers else None,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
            generator=torch.Generator(),
        )
        items = iter(loader)
        copier = torch.cuda.Stream(device) if device.type == "cuda" else None
        try:
            for item in items:
                if isinstance(item, UserError):
                    raise item
                tensors = {name: item[name] for name in ("inputs", "extras")}
                tensors = map_tensors(lambda each: _upload(each, device, copier), tensors)
                change_colours(tensors["inputs"], item.pop("colour_changes", []))
                yield {**item, **tensors}
        finally:
            stop_workers(items)


def _upload(clips: torch.Tensor, device: torch.device, copier: torch.cuda.Stream | None) -> torch.Tensor:
    """Copy on a stream of its own, so that the copy overlaps the step that the GPU is still running."""
    if copier is None:
        return clips.to(device)
    with torch.cuda.stream(copier):
        clips = clips.to(device, non_blocking=True)
    torch.cuda.current_stream(device).wait_stream(copier)
    clips.record_stream(torch.cuda.current_stream(device))
    return clips
