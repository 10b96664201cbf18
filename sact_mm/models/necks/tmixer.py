"""TMixer, the temporal mixer of SA-CT."""

from einops import rearrange
from mmaction.registry import MODELS
from torch import Tensor, nn

from sact_mm.errors import UserError
from sact_mm.models.features import Features


def _mlp(width: int, out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, out), nn.ReLU(inplace=True), nn.Linear(out, out))


def _along_time(mlp: nn.Module, tokens: Tensor) -> Tensor:
    mixed = mlp(rearrange(tokens, "clip time row col dim -> clip row col dim time"))
    return rearrange(mixed, "clip row col dim time -> clip time row col dim")


@MODELS.register_module()
class TMixer(nn.Module):
    """Mix each patch over frames and over channels, and halve the frames. Patches never mix.

    Args:
        in_channels: The backbone's channel count. The recognizer fills it in.
        num_frames: The frames of a clip. The recognizer fills it in.
        reduce_frames: Halve the frames. Without it the same layers keep every frame.
    """

    def __init__(self, in_channels: int, num_frames: int, *, reduce_frames: bool = True) -> None:
        super().__init__()
        if reduce_frames and num_frames % 2:
            raise UserError(f"TMixer halves the frames, so model.num_frames must be even; got {num_frames}.")
        self.out_frames = num_frames // 2 if reduce_frames else num_frames
        self.mix_frames = _mlp(num_frames, num_frames)
        self.mix_channels = _mlp(in_channels, in_channels)
        self.merge_frames = _mlp(num_frames, self.out_frames)
        self.merge_channels = _mlp(in_channels, in_channels)

    def forward(self, features: Features) -> Features:
        """Return ``out_frames`` frames, whose pooled feature is the mean of the mixed patches."""
        tokens = features.tokens
        tokens = tokens + _along_time(self.mix_frames, tokens)
        tokens = tokens + self.mix_channels(tokens)
        tokens = _along_time(self.merge_frames, tokens).contiguous()
        tokens = tokens + self.merge_channels(tokens)
        return Features(tokens, tokens.mean((2, 3)))
