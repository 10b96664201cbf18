"""The device, its precision and its memory."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import psutil
import torch

from sact_mm.errors import UserError
from sact_mm.utils.cores import available_cores, control_group_settings

GIB = 2**30
CPU_LIMIT_GIB = 11
Precision = Literal["auto", "bfloat16", "float32"]


def _gpu_fault() -> str | None:
    """Say why torch cannot use a GPU that this process was given. None if it can, or if there is none."""
    if torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda").add(1).item()
        except RuntimeError as error:
            return str(error).splitlines()[0]
        return None
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    if hidden or not _gpu_files():
        return None
    if torch.version.cuda is None:
        return "this torch was built without CUDA"
    return f"this torch needs a driver for CUDA {torch.version.cuda}, and a valid CUDA_VISIBLE_DEVICES if that is set"


def _gpu_files() -> list[Path]:
    return list(Path("/dev").glob("nvidia[0-9]*"))


def choose_device(name: str | torch.device | None = None, *, insist: bool = False) -> torch.device:
    """Return the named device, or by default the current GPU if there is one.

    Args:
        insist: Refuse to fall back on the CPU beside a GPU that torch cannot use, for work that would take weeks.
    """
    if name is None:
        fault = _gpu_fault()
        if fault and insist:
            raise UserError(
                f"This machine has a GPU that torch cannot use: {fault}. Install a torch that fits it, "
                "or choose the CPU with --device cpu (in a config, device='cpu')."
            )
        name = "cuda" if torch.cuda.is_available() and not fault else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise UserError(f"The device must be cpu, cuda or cuda:N; got {str(name)!r}.")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {name!r} is not available: {str(error).splitlines()[0]}") from error


def choose_precision(setting: Precision, device: torch.device) -> str:
    """Resolve ``auto`` to bfloat16 where the hardware computes in it, and to float32 elsewhere.

    On a GPU, float32 also switches TF32 off, which would round the inputs of convolutions to 11 bits.
    """
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    precision = setting if setting != "auto" else "bfloat16" if native else "float32"
    if device.type == "cuda" and precision == "float32":
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return precision


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Compute in the given precision. bfloat16 needs no loss scaling."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def local_processes() -> int:
    """Count the job's processes that share this machine's cores and memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE") or 1)


def usable_cores() -> int:
    """Count this process's cores. Slurm gives each task its own; torchrun's processes share them."""
    return max(1, available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def host_memory() -> int:
    """Return this process's share of the machine's memory, within a container's or a job's limit."""
    settings = [*control_group_settings("memory.max"), *control_group_settings("memory.limit_in_bytes")]
    limits = [psutil.virtual_memory().total, *(int(limit) for (limit,) in settings if limit.isdecimal())]
    return min(limits) // local_processes()


def memory_capacity(device: torch.device, limit_gib: float | None) -> int:
    """Return the bytes that this process may use on a device.

    On a CPU it does not depend on what is free, so that a resumed run does the same arithmetic.
    """
    if device.type != "cuda":
        return min(host_memory(), int((limit_gib or CPU_LIMIT_GIB) * GIB))
    free, total = torch.cuda.mem_get_info(device)
    return min(free + torch.cuda.memory_reserved(device), int(limit_gib * GIB) if limit_gib else total)


def enforce_limit(device: torch.device, limit_gib: float | None) -> None:
    """Make torch refuse GPU memory past the limit."""
    if limit_gib and device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(
            min(1.0, limit_gib * GIB / torch.cuda.mem_get_info(device)[1]), device
        )
