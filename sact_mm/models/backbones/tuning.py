"""Choosing which of a network's weights train."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from sact_mm.errors import UserError

# The libraries share no base class for a block, but they agree on how to name one.
BLOCK = re.compile(r"(?!.*(Sequence|Stage)).*(Block|Bottleneck|Residual|EncoderLayer|TransformerLayer)")


def is_named(name: str, patterns: Sequence[str]) -> bool:
    """Whether a shell pattern matches a tensor's name, or that of a module above it."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)


def named_weights(network: nn.Module, patterns: Sequence[str], setting: str) -> set[str]:
    """Return the weights that some patterns name. Each must name one."""
    names = [name for name, _ in network.named_parameters()]
    for pattern in patterns:
        if not any(is_named(name, [pattern]) for name in names):
            raise UserError(
                f"model.backbone.{setting}: {pattern!r} matches no weight. They run from {names[0]} to {names[-1]}."
            )
    return {name for name in names if is_named(name, patterns)}


def _outermost_blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if BLOCK.match(type(child).__name__) and any(True for _ in child.parameters()):
            yield child
        else:
            yield from _outermost_blocks(child)


def last_blocks_weights(network: nn.Module, count: int) -> set[str]:
    """Return the weights of the last blocks and of all after them. In a plain stack, each convolution starts one."""
    blocks = list(_outermost_blocks(network)) or [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)]
    if count > len(blocks):
        raise UserError(f"model.backbone.last_blocks is {count}, but the network has {len(blocks)} blocks.")
    names, weights = zip(*network.named_parameters(), strict=True)
    first = next(blocks[-count].parameters())
    return set(names[next(at for at, weight in enumerate(weights) if weight is first) :])


def pretrained_norms(network: nn.Module, added: Sequence[str]) -> list[nn.Module]:
    """List the BatchNorm layers, but for those that were added to the network: they have no statistics yet."""
    norms = ((name, each) for name, each in network.named_modules() if isinstance(each, _BatchNorm))
    return [each for name, each in norms if not is_named(f"{name}.weight", added)]


def resting_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost modules that have weights or statistics, and none that trains."""
    if any(weight.requires_grad for weight in module.parameters()):
        for child in module.children():
            yield from resting_modules(child)
    elif module.state_dict():
        yield module
