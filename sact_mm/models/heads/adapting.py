"""Running a ``prepare`` that takes gradient steps where gradients are off: in validation, tests and ``classify``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, map_tensors, tensors_of
from sact_mm.models.heads.ops import full_precision, widened

Prepare = Callable[[Any, Embedding, Tensor], dict[str, Any]]


@contextmanager
def _same_draws(device: torch.device) -> Iterator[None]:
    """Keep an episode's random numbers from depending on the episodes before it, or on the number of processes."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(0)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(0)
        yield


@contextmanager
def _weights_untouched(head: nn.Module) -> Iterator[None]:
    """Refuse a change to a head's weights, and keep a validation's gradients out of the next update of training."""
    before = [(weight, weight.grad, weight._version) for weight in head.parameters()]
    head.zero_grad()
    try:
        yield
    finally:
        for weight, gradient, _ in before:
            weight.grad = gradient
    if any(weight._version != version for weight, _, version in before):
        raise UserError(
            f"{type(head).__name__}.prepare changed the head's own weights, so one episode's classes would reach "
            "the next. Adapt a copy, and return it in the state."
        )


def with_gradients(prepare: Prepare) -> Prepare:
    """Wrap the ``prepare`` of a head that adapts. Where gradients are on, as in training, it runs as it is."""

    @wraps(prepare)
    def wrapped(head: nn.Module, support: Embedding, support_labels: Tensor) -> dict[str, Any]:
        if torch.is_grad_enabled():
            return prepare(head, support, support_labels)
        like = tensors_of(support)[0]
        with torch.enable_grad(), full_precision(like), _same_draws(like.device), _weights_untouched(head):
            state = prepare(head, widened(support), support_labels)
        return map_tensors(Tensor.detach, state)

    return wrapped
