"""The contract between a few-shot method and everything else."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, Features, TrainingClips, count_clips, take
from sact_mm.models.heads.adapting import with_gradients


class Likeness(NamedTuple):
    """One respect in which a clip must resemble some class, or else ``classify`` answers unknown.

    Attributes:
        cues: The keys of the embedding that are compared, by their cosine distance.
        tolerated: A distance up to this always passes, however alike the examples are.
        usual: The distance between two clips of one class, for when the examples are too few to show it.
    """

    cues: tuple[str, ...]
    tolerated: float
    usual: float | None = None


class FewShotHead(nn.Module, ABC):
    """A few-shot method: embed each clip alone, then match embeddings.

    A head defines ``embed``, and either ``match`` or both ``prepare`` and ``score``. The rest is optional.

    Args:
        in_channels: The backbone's channel count. The recognizer fills it in.
        num_frames: The frames of a clip that reach the head. The recognizer fills it in.

    Attributes:
        uses_tokens: Set it False if ``embed`` reads only ``features.pooled``; less is then kept in memory.
        transductive: Set it True if a query's scores depend on the other queries. Results then say so.
        adapts: Set it True if ``prepare`` takes gradient steps on the support. It then has gradients in a test too.
        free_settings: Options that do not change what given weights compute in a test, such as a loss's weight.
            A checkpoint loads under any value of them.
        takes_groups: Set it True to have ``classify`` number each example's recording in ``support["groups"]``.
        usual_scale: The factor that calibrates the logits, for when ``classify`` has too few examples to fit one.
        likenesses: How ``classify`` compares a clip with the classes. By default it compares whole embeddings.
    """

    uses_tokens = True
    transductive = False
    adapts = False
    free_settings: tuple[str, ...] = ()
    takes_groups = False
    usual_scale: float | None = None
    likenesses: tuple[Likeness, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.adapts:
            cls.prepare = with_gradients(cls.prepare)  # type: ignore[method-assign, assignment]

    def __init__(self, in_channels: int, num_frames: int) -> None:
        super().__init__()
        if not (self.defines("match") or self.defines("score")):
            raise UserError(f"{type(self).__name__} must define match, or prepare and score.")
        self.in_channels = in_channels
        self.num_frames = num_frames

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether this head has its own version of a method."""
        return getattr(cls, method) is not getattr(FewShotHead, method)

    @property
    def uses_names(self) -> bool:
        return self.defines("embed_names")

    @abstractmethod
    def embed(self, features: Features) -> Embedding:
        """Compute everything that depends on one clip alone, as a tensor ``(clip, ...)`` or a dict of them."""

    def match(self, query: Embedding, support: Embedding, support_labels: Tensor) -> Tensor:
        """Score each query against each class. No state is kept.

        Args:
            query: Embeddings, ``(query, ...)``.
            support: Embeddings, ``(support, ...)``; shots may differ by class.
            support_labels: Labels ``0..way-1`` as int64 in any order, ``(support,)``. They stay on
                the CPU, so that reading the way never waits for the GPU.

        Returns:
            Logits, ``(query, way)``; column ``i`` belongs to label ``i``.
        """
        return self.score(query, self.prepare(support, support_labels))

    def prepare(self, support: Embedding, support_labels: Tensor) -> dict[str, Any]:
        """Work out all that depends on the support alone, as a dict of tensors."""
        return {"support": support, "labels": support_labels}

    def score(self, query: Embedding, state: dict[str, Any]) -> Tensor:
        """Return the logits of ``match``, from what ``prepare`` gave."""
        return self.match(query, state["support"], state["labels"])

    def loss(
        self, query: Embedding, support: Embedding, support_labels: Tensor, query_labels: Tensor
    ) -> Tensor | dict[str, Tensor]:
        """Return the cross-entropy of ``match``, summed over the queries.

        A dict's values are logged apart, and those with ``loss`` in their key are added up.
        """
        return F.cross_entropy(self.match(query, support, support_labels), query_labels, reduction="sum")

    def clip_losses(self, clips: TrainingClips) -> dict[str, Tensor]:
        """Return more terms like those of ``loss``, on single clips."""
        return {}

    def embed_names(self, names: Sequence[str]) -> Tensor:
        """Embed class names as ``(class, ...)``. A support clip then has its class's row in ``support["names"]``."""
        raise NotImplementedError(f"{type(self).__name__} does not use class names.")

    def set_training_classes(self, names: Sequence[str]) -> None:
        """Learn which classes training has. It is called before the weights are initialised or loaded."""

    def init_weights(self) -> None:
        """Give the weights their first values, unless a checkpoint will."""

    def with_names(self, support: Embedding, support_labels: Tensor, rows: Tensor) -> Embedding:
        """Give each support clip its class's row of ``embed_names``."""
        if not isinstance(support, dict):
            raise UserError(f"{type(self).__name__} has embed_names, so its embed must return a dict.")
        device = next(iter(support.values())).device
        return {**support, "names": rows.to(device)[support_labels.to(device, non_blocking=True)]}

    def match_episodes(self, query: Embedding, support: Embedding, support_labels: Tensor) -> Tensor:
        """Run ``match`` over a leading episode axis. All episodes share ``support_labels``."""
        count = count_clips(query)
        if count > 1 and not self.adapts:
            # vmap cannot follow a head that writes in place or branches on its inputs. A fault of the head's own
            # is raised again below.
            with suppress(RuntimeError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", message="There is a performance drop")
                return torch.vmap(self.match, in_dims=(0, 0, None))(query, support, support_labels)
        return torch.stack([self.match(take(query, at), take(support, at), support_labels) for at in range(count)])
