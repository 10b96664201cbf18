"""Which clips a test draws: the data set's episodes, perhaps with unequal shots or with queries of unknown classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sact_mm.datasets.episodes import draw_unknown
from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.errors import UserError
from sact_mm.evaluation.outcomes import NO_CLIP


class Drawn(NamedTuple):
    """All episodes of a test. ``classes``, ``support`` and ``query`` are as in ``Outcomes``.

    Attributes:
        unknown: Clips of classes that are not the episode's, ``(episode, clip)``. A closed set has none.
    """

    classes: np.ndarray
    support: np.ndarray
    query: np.ndarray
    unknown: np.ndarray


def check_protocol(dataset: EpisodicDataset, open_set: bool, class_shots: Sequence[int] | None) -> None:
    """Refuse a test that a split's episodes cannot give."""
    if open_set and len(dataset.members) <= dataset.way:
        raise UserError(
            f"Open-set episodes need a class beyond their {dataset.way}, but the {dataset.split} split of "
            f"{dataset.data.root} has {len(dataset.members)} classes. Test at a lower way."
        )
    if class_shots is not None and (len(class_shots) != dataset.way or max(class_shots) != dataset.shot):
        raise UserError(
            f"class_shots needs a number for each of the {dataset.way} classes of an episode, the largest of them "
            f"being its shot, {dataset.shot}; got {list(class_shots)}."
        )


def draw_episodes(dataset: EpisodicDataset, open_set: bool, class_shots: Sequence[int] | None) -> Drawn:
    """Draw a test. Its classes and known queries are the same with and without the two options."""
    count, way = len(dataset), dataset.way
    # As published: as many unknown queries as known ones.
    unknown_queries = way * dataset.query if open_set else 0
    shapes = (way,), (way, dataset.shot), (way, dataset.query), (unknown_queries,)
    classes, support, query, unknown = (np.empty((count, *shape), np.int64) for shape in shapes)
    for index in range(count):
        episode = dataset.episode(index)
        classes[index], support[index], query[index] = episode.classes, episode.support, episode.query
        if open_set:
            unknown[index] = draw_unknown(dataset.members, episode, unknown_queries)
    # An episode's classes come in random order, so each of them gets each number of shots equally often.
    for label, shot in enumerate(class_shots or []):
        support[:, label, shot:] = NO_CLIP
    return Drawn(classes, support, query, unknown)
