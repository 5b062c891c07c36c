"""Which implementation of an op runs: the twin, or a kernel, and for which instruction set."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from stgraph.native import modules


@dataclasses.dataclass
class Selection:
    """Shared by all threads, since autograd runs backward kernels on threads of its own."""

    reference: bool = False
    instruction_set: str | None = os.environ.get("STGRAPH_ISA")
    cuda_stand_in: ModuleType | None = None  # the tests' emulation of CUDA, fed with CPU tensors
    log: list[tuple[str, str]] | None = None


selection = Selection()
_warned_devices: set[str] = set()


@contextlib.contextmanager
def override(field: str, value: Any) -> Iterator[Any]:
    """Sets one field of the selection for the length of a `with` block."""
    previous = getattr(selection, field)
    setattr(selection, field, value)
    try:
        yield value
    finally:
        setattr(selection, field, previous)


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


def use_reference(tensor: Tensor) -> bool:
    """Whether an op's public function should hand this input to its twin."""
    if selection.reference:
        return True
    if tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and modules.CUDA_BUILT):
        return False
    if not torch.compiler.is_compiling():
        _warn_no_kernels(tensor.device.type)
    return True


def _warn_no_kernels(device_type: str) -> None:
    if device_type in _warned_devices:
        return
    _warned_devices.add(device_type)
    message = f"this build of stgraph has no {device_type} kernels, so slower torch code is used"
    if device_type == "cuda":
        message += f"; with nvcc on the PATH and STGRAPH_CUDA=ON, {modules.REBUILD}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
