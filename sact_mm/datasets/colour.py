"""Changing the colours of a batch of clips on its own device, with the arithmetic of torchvision's uint8 transforms."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# The name of one of OPERATIONS, and its amount.
Change = tuple[str, float]
# torchvision scales a channel of 1.0 to just under 256, and then truncates it.
TO_LEVELS = 255.999 / 255


def _luma(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=-1)
    return (0.2989 * red + 0.587 * green + 0.114 * blue).floor()  # ITU-R BT.601


def _blend(pixels: Tensor, other: Tensor, amount: Tensor) -> Tensor:
    return amount * pixels + (1 - amount) * other


def _turn_hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """Turn each pixel round the HSV colour wheel, which keeps its largest and its smallest channel."""
    red, green, blue = pixels.split(1, dim=-1)
    largest = red.maximum(green).maximum(blue)
    chroma = largest - red.minimum(green).minimum(blue)
    # In sixths of a turn, red is at 0, green at 2 and blue at 4. A grey pixel has no chroma, so its hue has no effect.
    from_others = torch.where(largest == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = torch.where(largest == red, green - blue, from_others) / chroma.clamp(min=1) + 6 * turns
    # A channel is at its largest within a sixth of its own hue, and at its smallest from two sixths away.
    own_hues = torch.arange(0, 6, 2, device=pixels.device)
    distance = ((hue - own_hues + 3) % 6 - 3).abs()
    return (largest - chroma * (distance - 1).clamp(0, 1)) * TO_LEVELS


# Each takes float (clip, time, height, width, RGB) from 0 to 255, and an amount for each clip.
OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": lambda pixels, amount: amount * pixels,
    "contrast": lambda pixels, amount: _blend(pixels, _luma(pixels).mean(dim=(2, 3), keepdim=True), amount),
    "saturation": lambda pixels, amount: _blend(pixels, _luma(pixels), amount),
    "hue": _turn_hue,
}
TO_GREY: Change = ("saturation", 0.0)


def change_colours(clips: Tensor, changes: Sequence[Sequence[Change]]) -> Tensor:
    """Make each clip's changes, in their order, to uint8 ``(clip, time, height, width, RGB)``, in place.

    All clips whose next change is of one kind are changed together. Nothing waits for the device.
    """
    for step in range(max(map(len, changes), default=0)):
        for name, operation in OPERATIONS.items():
            amounts = {row: own[step][1] for row, own in enumerate(changes) if step < len(own) and own[step][0] == name}
            if amounts:
                rows = torch.tensor(list(amounts)).to(clips.device, non_blocking=True)
                amount = torch.tensor(list(amounts.values())).to(clips.device, non_blocking=True)
                changed = operation(clips.index_select(0, rows).float(), amount.view(-1, 1, 1, 1, 1))
                clips.index_copy_(0, rows, changed.clamp_(0, 255).to(torch.uint8))
    return clips
