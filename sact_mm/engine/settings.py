"""The types and ranges of a config's own settings. A registered part's are in its class's annotations."""

from pathlib import Path
from typing import Annotated, Any, Literal

from mmengine.config import Config
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, with_config
from typing_extensions import Required, TypedDict

from sact_mm.engine.devices import Precision
from sact_mm.errors import UserError
from sact_mm.utils.parts import STRICT, check_value

closed = with_config({**STRICT, "extra": "forbid"})
# Other keys belong to a library, or to the user.
opened = with_config({**STRICT, "extra": "allow"})
Part = dict[str, Any]


@closed
class Loader(TypedDict, total=False):
    dataset: Required[Part]
    num_workers: NonNegativeInt
    prefetch_factor: PositiveInt


@closed
class Randomness(TypedDict, total=False):
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None
    diff_rank_seed: bool
    deterministic: bool


@closed
class Cache(TypedDict, total=False):
    folder: str | Path | None
    limit_gib: NonNegativeFloat


@closed
class Clipping(TypedDict, total=False):
    type: Literal["norm", "value"]
    max_norm: PositiveFloat
    norm_type: PositiveFloat | Literal["inf"]
    clip_value: PositiveFloat
    error_if_nonfinite: bool
    foreach: bool | None
    apart: bool


@opened
class Optimizer(TypedDict, total=False):
    lr: NonNegativeFloat | None
    weight_decay: NonNegativeFloat
    momentum: NonNegativeFloat
    fused: bool | None
    nesterov: bool


@opened
class Optimising(TypedDict, total=False):
    optimizer: Optimizer
    clip_grad: Clipping | None
    paramwise_cfg: Part | None


@closed
class Processes(TypedDict, total=False):
    mp_start_method: Literal["fork", "spawn", "forkserver"]
    opencv_num_threads: NonNegativeInt


@closed
class Environment(TypedDict, total=False):
    cudnn_benchmark: bool
    mp_cfg: Processes
    dist_cfg: Part
    resource_limit: PositiveInt


@opened
class LogWindow(TypedDict, total=False):
    window_size: PositiveInt
    by_epoch: bool
    num_digits: NonNegativeInt


@opened
class RunSettings(TypedDict, total=False):
    model: Part
    train_dataloader: Loader | None
    val_dataloader: Loader | None
    test_dataloader: Loader | None
    train_cfg: Part | None
    val_cfg: Part | None
    test_cfg: Part | None
    val_evaluator: Part | list[Part] | None
    test_evaluator: Part | list[Part] | None
    optim_wrapper: Optimising | None
    param_scheduler: Part | list[Part] | None
    default_hooks: dict[str, Part | None]
    custom_hooks: list[Part] | None
    device: str | None
    precision: Precision
    memory_limit_gib: PositiveFloat | None
    feature_cache: Cache | None
    randomness: Randomness
    env_cfg: Environment
    launcher: Literal["none", "pytorch", "slurm", "mpi"]
    load_from: str | None
    resume: bool
    work_dir: str
    experiment_name: str | None
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"]
    log_processor: LogWindow
    visualizer: Part
    default_scope: Literal["mmaction"]
    runner_type: str
    allow_seen_classes: bool
    vary: list[str]
    unchecked_paths: list[str]
    head_by_shot: dict[PositiveInt, Part] | None
    fixed_training_shot: bool
    training_queries_by_shot: dict[PositiveInt, PositiveInt] | None


def check_settings(cfg: Config) -> None:
    """Refuse a setting of the wrong type or range, or one that would have no effect."""
    if "backbone" in cfg:
        raise UserError("A top-level `backbone` has no effect. Move it: dict(backbone=_base_.pop('backbone')).")
    check_value("", RunSettings, cfg.to_dict())
