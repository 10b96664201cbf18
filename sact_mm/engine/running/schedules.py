"""A schedule that follows the length of a run. MMEngine's own count fixed numbers of updates."""

from typing import Any

from mmaction.registry import PARAM_SCHEDULERS
from mmengine.optim.scheduler import _ParamScheduler


@PARAM_SCHEDULERS.register_module()
class WarmUpLinearLR(_ParamScheduler):
    """Raise the learning rate from zero in a straight line, and then lower it so that it reaches zero at the end.

    Args:
        end: The number of updates. The runner fills it in.
        warm_up: The share of the updates over which the rate rises.
    """

    def __init__(self, optimizer: Any, *, end: int, warm_up: float = 0.1, by_epoch: bool = False) -> None:
        if not 0 <= warm_up < 1:
            raise ValueError(f"warm_up is a share of the run, from 0 to below 1; got {warm_up}.")
        self.rising_updates = int(warm_up * end)
        super().__init__(optimizer, "lr", end=end, by_epoch=by_epoch)

    def _get_value(self) -> list[float]:
        if self.last_step < self.rising_updates:
            factor = (self.last_step + 1) / self.rising_updates
        else:
            factor = (self.end - self.last_step) / (self.end - self.rising_updates)
        return [factor * rate for rate in self.base_values]
