"""Which implementation of an op runs: the twin, or a kernel, and for which instruction set."""

import dataclasses
import os
import threading
import warnings
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from stgraph.native import modules, trials
from stgraph.native.settings import overriding


@dataclasses.dataclass
class Selection:
    """Shared by all threads, since autograd runs backward kernels on threads of its own."""

    reference: bool = False
    instruction_set: str | None = os.environ.get("STGRAPH_ISA")
    cuda_stand_in: ModuleType | None = None  # the tests' emulation of CUDA, fed with CPU tensors
    log: list[tuple[str, str]] | None = None


selection = Selection()
# Why an op cannot use its kernels on a device, or None: settled at its first use there.
_verdicts: dict[tuple[str, torch.device], str | None] = {}
_warned: set[str] = set()
_settling = threading.RLock()


def override(field: str, value: Any) -> AbstractContextManager[Any]:
    """Sets one field of the selection for the length of a `with` block."""
    return overriding(selection, field, value)


def backend(name: str) -> AbstractContextManager[Any]:
    """Runs every op in a `with` block on its "native" kernels or its pure-torch "reference"."""
    if name not in ("native", "reference"):
        raise ValueError(f"backend must be 'native' or 'reference', got {name!r}")
    return override("reference", name == "reference")


def instruction_set(name: str) -> AbstractContextManager[Any]:
    """Forces the CPU kernels in a `with` block onto "baseline", "avx2" or "avx512"."""
    return override("instruction_set", name)


def record_kernels() -> AbstractContextManager[list[tuple[str, str]]]:
    """Yields a list that gains (kernel, target) at each native call. Twins add nothing."""
    return override("log", [])


def current_instruction_set() -> str:
    usable = modules.load_module("cpu").targets
    name = selection.instruction_set or usable[-1]
    if name not in usable:
        raise ValueError(f"the instruction set must be one of {usable} here, got {name!r}")
    return name


def runs_cuda(tensor: Tensor) -> bool:
    """Whether the kernels in .cu files will get this tensor, for sizing their scratch."""
    return tensor.is_cuda or selection.cuda_stand_in is not None


def use_reference(tensor: Tensor, op: str) -> bool:
    """Whether the public function of `op` should hand this input to its twin."""
    if torch.compiler.is_dynamo_compiling() and selection.reference:
        return True  # read here, so that compiled code is guarded by it
    return runs_twin(op, tensor.device)


def runs_twin(op: str, device: torch.device) -> bool:
    """Whether `op` runs as its twin on `device`. If it has to, there is one warning."""
    if (forced := trials.forced_twin()) is not None:
        return forced
    if selection.reference:
        return True
    if (op, device) not in _verdicts and _is_capturing(device):
        return True  # a trial would wait for the GPU
    reason = verdict(op, device)
    if reason is not None and reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"slower torch code is used: {reason}", RuntimeWarning, stacklevel=4)
    return reason is not None


# What `torch.compiler.assume_constant_result` does, without its second of imports.
runs_twin._dynamo_marked_constant = True  # type: ignore[attr-defined]


def verdict(op: str, device: torch.device) -> str | None:
    """Why `op` cannot use its kernels on `device`, or None. On a GPU they must pass a trial."""
    if (op, device) not in _verdicts:
        if device.type == "cuda" and device.index is None:
            return verdict(op, torch.device("cuda", torch.cuda.current_device()))
        with _settling:
            reason = None if device.type == "meta" else modules.why_missing(device.type)
            if reason is None and device.type == "cuda" and op in trials.TRIALS:
                reason = trials.run_trial(op, device)
            _verdicts[op, device] = reason
    return _verdicts[op, device]


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()
