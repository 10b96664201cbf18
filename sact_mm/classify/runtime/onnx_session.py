"""Running a graph with ONNX Runtime. Nothing here needs torch or OpenMMLab."""

import mmap
import os
import re
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from sact_mm.errors import UserError
from sact_mm.utils.cores import available_cores

# ONNX Runtime's errors share no base class but Exception.
FAILURES: tuple[type[Exception], ...] = tuple(
    each for each in vars(runtime).values() if isinstance(each, type) and issubclass(each, Exception)
)
# A tensor that lies in another file has an entry "location". Protobuf writes a string right after its length, whose
# last byte is 8, or 0 if padded. JSON holds neither byte, so a class of that name is no match.
EXTERNAL_DATA = re.compile(rb"location(?<=[\x00\x08]location)")


def _threads() -> int:
    """Follow ``OMP_NUM_THREADS``, as torch does, or else the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else available_cores()


def _providers(device: str | None) -> list[Any]:
    kind, _, number = str(device or "cpu").partition(":")
    if kind == "cpu":
        return ["CPUExecutionProvider"]
    if kind != "cuda" or not (number or "0").isdecimal():
        raise UserError(f"The device must be cpu, cuda or cuda:N; got {device}.")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise UserError("An exported classifier needs onnxruntime-gpu, in place of onnxruntime, to run on a GPU.")
    return [("CUDAExecutionProvider", {"device_id": int(number or 0)}), "CPUExecutionProvider"]


def open_session(path: str | Path, device: str | None, graph: bytes | None = None) -> onnxruntime.InferenceSession:
    """Open the graph in a file, or a ``graph`` that was taken from it. One that would read other files is refused."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        reads_files = EXTERNAL_DATA.search(data if graph is None else graph) is not None
    if reads_files:
        raise UserError(f"{path} refers to data in other files, which an exported classifier never does.")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, _threads()
    # Threads that wait by spinning would slow the decoding beside them.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(path if graph is None else graph, options, _providers(device))
