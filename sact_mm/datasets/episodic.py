"""A split of a prepared data set, served as episodes."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from mmaction.registry import DATASETS
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.utils.data import Dataset

from sact_mm.datasets.episodes import Episode, draw_episode, seeded
from sact_mm.datasets.prepared import PreparedData
from sact_mm.datasets.transforms import build_pipeline
from sact_mm.errors import UserError
from sact_mm.utils.files import pixels_digest

MOST_EPISODES = 10_000_000
# Evaluation keeps a table of every episode's clips.
MOST_DRAWN = 30_000_000
Seed = Annotated[int, Field(ge=0, lt=2**32)]


@DATASETS.register_module()
class EpisodicDataset(Dataset):
    """Item ``i`` is episode ``i``: a pure function of ``seed``, ``split`` and ``i``.

    Args:
        data_root: The folder that ``prepare_data`` wrote.
        split: ``train``, ``val`` or ``test``.
        pipeline: MMAction2 transforms that leave uint8 ``(height, width, RGB)`` frames in ``imgs``.
        way: Classes in an episode.
        shot: Support clips of each class.
        query: Query clips of each class.
        episodes: The length of the data set.
        seed: Chooses the episodes. Training passes the run's seed.
        decoder: ``pyav`` or ``decord``, for frames that the frame store does not hold.
    """

    def __init__(
        self,
        data_root: str | Path,
        split: str,
        pipeline: Sequence[dict[str, Any]],
        *,
        way: Annotated[int, Field(ge=2)] = 5,
        shot: PositiveInt = 5,
        query: PositiveInt = 1,
        episodes: Annotated[int, Field(ge=1, le=MOST_EPISODES)] = 10_000,
        seed: Seed = 0,
        decoder: Literal["pyav", "decord"] = "pyav",
    ) -> None:
        if split != "train" and episodes * way * (shot + query) > MOST_DRAWN:
            raise UserError(
                f"The {split} split's {episodes:,} episodes would draw {episodes * way * (shot + query):,} clips; "
                f"the limit is {MOST_DRAWN:,}."
            )
        self.split, self.way, self.shot, self.query = split, way, shot, query
        self.episodes, self.seed, self.decoder = episodes, seed, decoder
        self.pipeline_config = [dict(step) for step in pipeline]
        with seeded(0):  # ColorJitter, for one, draws when it is built.
            self.pipeline = build_pipeline(pipeline)
        self.data = PreparedData(data_root)
        self.clips = self.data.clips(split)
        members: dict[int, list[int]] = {}
        for position, clip in enumerate(self.clips):
            members.setdefault(clip.label, []).append(position)
        self.members = [members[label] for label in sorted(members)]
        self.class_names = [self.data.class_name(label) for label in sorted(members)]
        if self.data.held_out == "groups":
            self._fit_few_classes()
        self._check_sizes()

    def _fit_few_classes(self) -> None:
        """Shrink episodes to a user's few classes: the way everywhere, and in training the shots and queries too."""
        self.way = min(self.way, max(2, len(self.members)))
        if self.split == "train" and self.members:
            clips = min(map(len, self.members))
            self.shot = min(self.shot, max(1, clips - min(self.query, 2)))  # Two queries, if the config has them.
            self.query = min(self.query, max(1, clips - self.shot))

    def _check_sizes(self) -> None:
        where = f"the {self.split} split of {self.data.root}"
        if self.split == "val" and not self.members:
            raise UserError(f"There are no classes in {where}. Train with --no-validate, or prepare it with --classes.")
        if len(self.members) < self.way:
            raise UserError(f"{self.way}-way episodes need {self.way} classes, but {where} has {len(self.members)}.")
        for name, clips in zip(self.class_names, self.members, strict=True):
            if len(clips) < self.shot + self.query:
                raise UserError(
                    f"Class {name!r} in {where} has {len(clips)} clips, but an episode needs "
                    f"{self.shot + self.query} ({self.shot} support + {self.query} query)."
                )

    def __len__(self) -> int:
        return self.episodes

    def episode(self, index: int) -> Episode:
        """Say which clips episode ``index`` holds, without reading them."""
        return draw_episode(
            self.members, way=self.way, shot=self.shot, query=self.query, seed=self.seed, split=self.split, index=index
        )

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return the ``batch`` of ``Episode.clips``, with the episode's ``seed`` and ``classes``."""
        if not 0 <= index < len(self):
            raise IndexError(index)
        episode = self.episode(index)
        clips = self.batch(episode.clips.tolist(), episode.seed, support=episode.support.size)
        return {**clips, "seed": episode.seed, "classes": episode.classes.tolist()}

    def batch(
        self, positions: Sequence[int], seed: int | None = None, *, support: int | None = None, keys: bool = False
    ) -> dict[str, Any]:
        """Run the pipeline on some clips. Without a seed, a clip comes out the same whichever others are with it.

        Args:
            support: In training, how many of the clips come before the queries.
            keys: Also give each clip's ``pixels_digest``.

        Returns:
            ``inputs``, uint8 ``(clip, time, height, width, RGB)``, the pipeline's ``extras``, ``keys``, and the
            ``colour_changes`` that are still to be made to each clip.
        """
        inputs, extras, colour_changes = torch.empty(0), [], []
        with seeded(seed or 0):
            for row, position in enumerate(positions):
                with seeded(0) if seed is None else nullcontext():
                    results = self.run_pipeline(position, self.split == "train" and row >= (support or len(positions)))
                frames = results["imgs"]
                shape = (len(frames), *frames[0].shape)
                if not row:
                    inputs = _empty_batch((len(positions), *shape))
                if frames[0].dtype != np.uint8 or shape != inputs.shape[1:] or shape[3:] != (3,):
                    raise UserError(
                        f"The {self.split} pipeline must give uint8 (height, width, RGB) frames of one size; "
                        f"for {self.clips[position].path} it gave {frames[0].dtype} {shape}."
                    )
                np.stack(frames, out=inputs[row].numpy())
                extras.append(results.get("extras", {}))
                colour_changes.append(results.get("colour_changes", []))
        if any(colour_changes) and self.split != "train":
            raise UserError(f"RandomColour is for training. Take it out of the {self.split} pipeline.")
        stacked = {name: torch.from_numpy(np.stack([each[name] for each in extras])) for name in extras[0]}
        digests = [pixels_digest(each.numpy()) for each in inputs if keys]
        return {"inputs": inputs, "extras": stacked, "keys": digests, "colour_changes": colour_changes}

    def load(self, positions: Sequence[int]) -> Tensor:
        """Return the frames of some clips, uint8 ``(clip, time, height, width, RGB)``."""
        return self.batch(positions)["inputs"]

    def run_pipeline(self, position: int, is_query: bool = False) -> dict[str, Any]:
        """Return everything that the pipeline makes of one clip, ``imgs`` and ``frame_inds`` included."""
        clip = self.clips[position]
        results = {"filename": clip.path, "label": clip.label, "modality": "RGB", "start_index": 0}
        results.update(decoder=self.decoder, stored=self.data.stored(clip), is_query=is_query)
        if clip.unchanged:
            results["total_frames"] = clip.record["frames"]
        return self.pipeline(results)

    @cached_property
    def description(self) -> dict[str, Any]:
        """What the split holds, with a ``digest`` of its clips' content and classes."""
        return self.data.describe(self.split, self.clips)

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each clip's source recording, ``(clip,)``, or None if the data states none."""
        names = self.data.groups(self.clips)
        if not any(names):
            return None
        return np.unique([name or f"\n{at}" for at, name in enumerate(names)], return_inverse=True)[1]


def _empty_batch(shape: tuple[int, ...]) -> Tensor:
    if torch.utils.data.get_worker_info() is None:
        return torch.from_numpy(np.empty(shape, np.uint8))  # NumPy asks for huge pages, which fill faster.
    # A worker hands its batch over in shared memory. Filling that directly saves a copy, as default_collate does.
    try:
        storage = torch.UntypedStorage._new_shared(int(np.prod(shape)))
    except RuntimeError as error:
        raise UserError(
            "Loader workers ran out of shared memory. Enlarge /dev/shm (in Docker, --shm-size=8g), "
            "or pass --cfg-options data.num_workers=0."
        ) from error
    return torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)
