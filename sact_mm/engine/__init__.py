"""The runner, its loops and hooks. Importing this module registers every component."""

import sact_mm.compat
import sact_mm.datasets.actions
import sact_mm.datasets.recipes
import sact_mm.engine.inheriting
import sact_mm.engine.running.schedules  # noqa: F401
from sact_mm.engine.checkpoints import load_model
from sact_mm.engine.config import load_config
from sact_mm.engine.running.checkpoint_hook import EpisodicCheckpointHook
from sact_mm.engine.running.eval_loops import EpisodicTestLoop, EpisodicValLoop
from sact_mm.engine.running.optimising import GroupClipOptimWrapper
from sact_mm.engine.running.runner import FewShotRunner
from sact_mm.engine.running.train_loop import EpisodicTrainLoop

__all__ = [
    "EpisodicCheckpointHook",
    "EpisodicTestLoop",
    "EpisodicTrainLoop",
    "EpisodicValLoop",
    "FewShotRunner",
    "GroupClipOptimWrapper",
    "load_config",
    "load_model",
]
