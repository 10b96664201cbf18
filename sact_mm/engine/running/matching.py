"""Scoring episodes, in a way that a head cannot fool."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.dist import get_dist_info
from torch import Tensor

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.engine.distributed import sum_over_processes
from sact_mm.engine.embedding.filling import Banks, read_banks, row_bytes
from sact_mm.errors import UserError
from sact_mm.models import FewShotHead, FewShotRecognizer
from sact_mm.models.features import Embedding, Features, count_clips, join, map_tensors, take, tensors_of
from sact_mm.models.heads.ops import full_precision, widened
from sact_mm.utils.progress import progress

if TYPE_CHECKING:
    from sact_mm.engine.running.runner import FewShotRunner

# Embeddings gathered for one batch of episodes: what a CPU's cache holds, or what fills a GPU.
MATCH_BYTES = {"cpu": 32 << 20, "cuda": 512 << 20}
MOST_EPISODES = 512


def query_orders(episodes: int, queries: int, seed: int) -> np.ndarray:
    """Draw the order in which each episode's queries reach the model, since their place would give away their label."""
    return np.random.RandomState(seed).random_sample((episodes, queries)).argsort(1)  # A stream that never changes.


def _differ(one: Tensor, other: Tensor, spread: Tensor | float = 0.0) -> bool:
    """Whether two results of float32 arithmetic differ by more than rounding, which TF32 widens on a GPU."""
    if one.shape != other.shape or not one.numel():
        return one.shape != other.shape
    rounding = (3e-3 if one.is_cuda else 1e-4) * one.double().abs().max() + 1e-3 * spread + 1e-6
    return bool(one.isfinite().all() and not ((one.double() - other.double()).abs() <= rounding).all())


def check_embeds_alone(model: FewShotRecognizer, features: Features) -> None:
    """Refuse a neck or head that looks across a batch of clips: the bank's batches are sorted by class."""
    features = widened(features)
    with full_precision(features.pooled):
        among, alone = (
            take(model.embed_features(features), slice(-1, None)),
            model.embed_features(take(features, slice(-1, None))),
        )
    if any(tensors_of(map_tensors(_differ, among, alone))):
        raise UserError(
            f"{type(model.head).__name__} or the neck embeds a clip differently among others, or at random. "
            "Whatever depends on several clips belongs in match."
        )


def check_scores_alone(head: FewShotHead, query: Embedding, support: Embedding, labels: Tensor) -> None:
    """Refuse a head whose scores for a query depend on the other queries, or on its place among them."""
    query, support = widened(query), widened(support)
    together, state = head.match(query, support, labels), head.prepare(support, labels)
    if together.shape != (count_clips(query), int(labels.max()) + 1):
        raise UserError(f"{type(head).__name__}.match must give (query, way); it gave {tuple(together.shape)}.")
    alone = [head.score(take(query, slice(at, at + 1)), state) for at in range(count_clips(query))]
    if _differ(together, join(alone), together.std(1).mean()):
        raise _transductive(head)


class BankMatcher:
    """Matches episodes from the embeddings of their clips.

    Args:
        rows: Each episode's rows in the banks, ``(episode, clip)``: the support class by class, then the queries.
        classes: Each episode's positions in the split's classes, ``(episode, way)``.
        class_shots: The support clips of each label, if they differ.
    """

    def __init__(
        self,
        runner: "FewShotRunner",
        dataset: EpisodicDataset,
        banks: Banks,
        rows: Tensor,
        classes: Tensor,
        class_shots: Sequence[int] | None = None,
    ) -> None:
        self.runner, self.head, self.banks, self.rows, self.classes = runner, runner.model.head, banks, rows, classes
        self.labels = torch.repeat_interleave(torch.tensor(class_shots or [dataset.shot] * dataset.way))
        self.way, self.count = dataset.way, len(self.labels)
        self.names = self.head.embed_names(dataset.class_names) if self.head.uses_names else None

    def sides(self, index: Any) -> tuple[Embedding, Embedding, Tensor]:
        """Return the queries, support and labels of an episode, or of a slice of them."""
        support, query = (read_banks(self.banks, rows) for rows in self.rows[index].tensor_split([self.count], dim=-1))
        if self.names is not None:
            support = self.head.with_names(support, self.classes[index][..., self.labels], self.names)
        return query, support, self.labels

    def logits(self) -> Tensor:
        """Match this process's share of the episodes, and return all, ``(episode, query, way)``."""
        queries, (rank, world), device = self.rows.shape[1] - self.count, get_dist_info(), self.runner.model.device
        # An attention head holds a prototype for each query and class, beside the clips.
        per_episode = max(1, row_bytes(self.banks)) * (self.count + queries * self.way)
        size = max(1, min(MOST_EPISODES, MATCH_BYTES[device.type] // per_episode))
        logits = torch.zeros(len(self.rows), queries, self.way, device=device)
        starts = range(rank * size, len(self.rows), world * size)
        with self.runner.autocast():
            for start in progress(starts, "Matching", unit="episode", unit_scale=size * world, disable=rank > 0):
                logits[start : start + size] = self.head.match_episodes(*self.sides(slice(start, start + size)))
        sum_over_processes(logits)
        return logits


def model_logits(runner: "FewShotRunner", dataset: EpisodicDataset, clips: np.ndarray, classes: np.ndarray) -> Tensor:
    """Run the recognizer on the frames of each whole episode, and return ``(episode, query, way)``."""
    model, (rank, world) = runner.model, get_dist_info()
    logits = torch.zeros(len(clips), clips.shape[1] - dataset.way * dataset.shot, dataset.way, device=model.device)
    for at in progress(
        range(rank, len(clips), world), "Predicting", unit="episode", unit_scale=world, disable=rank > 0
    ):
        batch = dataset.batch(clips[at].tolist())
        inputs, extras = (map_tensors(lambda each: each.to(model.device), batch[key]) for key in ("inputs", "extras"))
        samples = {"way": dataset.way, "shot": dataset.shot, "query": dataset.query, "extras": extras}
        with runner.autocast():
            logits[at] = model(
                inputs, {**samples, "names": [dataset.class_names[i] for i in classes[at]]}, mode="predict"
            )
    sum_over_processes(logits)
    return logits


def check_predicts_alone(
    runner: "FewShotRunner", dataset: EpisodicDataset, clips: np.ndarray, classes: np.ndarray
) -> None:
    """Refuse a recognizer whose scores for an episode's last query change when all the queries are that one."""
    alike = clips.copy()
    alike[dataset.way * dataset.shot :] = clips[-1]
    among, alone = model_logits(runner, dataset, np.stack([clips, alike]), np.stack([classes, classes]))
    rough = 30 * among.abs().max() if runner.precision == "bfloat16" else 0.0
    if _differ(among[-1].expand_as(alone), alone, among.std(1).mean() + rough):
        raise _transductive(runner.model)


def _transductive(part: object) -> UserError:
    return UserError(
        f"{type(part).__name__} scores a query differently alone and among others, so its accuracy cannot be "
        "compared with other methods'. If that is meant, set `transductive = True` on the head; results will say so."
    )
