"""The trial that an op's kernels must pass, against its twin, before a GPU is trusted with them."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from stgraph.native.modules import REBUILD

# Of the largest expected value. It leaves room for TF32, and a faulty kernel is far beyond it.
_TOLERANCE = 5e-3


class Draw:
    """A trial's inputs: the same numbers on any device. Floating ones are differentiated."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.leaves: list[Tensor] = []
        self._rng = np.random.default_rng(0)

    def normal(self, *shape: int) -> Tensor:
        return self._leaf(self._rng.standard_normal(shape, np.float32))

    def positive(self, *shape: int) -> Tensor:
        return self._leaf(self._rng.random(shape, np.float32) + 0.25)

    def integers(self, bound: int, *shape: int) -> Tensor:
        return torch.tensor(self._rng.integers(bound, size=shape), device=self.device)

    def mask(self, *shape: int) -> Tensor:
        return self.integers(3, *shape) > 0

    def _leaf(self, values: np.ndarray) -> Tensor:
        self.leaves.append(torch.tensor(values, device=self.device).requires_grad_())
        return self.leaves[-1]


Trial = Callable[[Draw], Sequence[Tensor]]

TRIALS: dict[str, Trial] = {}
_thread = threading.local()


def trial(op: str) -> Callable[[Trial], Trial]:
    """Registers a function that calls the public forms of `op` on small inputs from a `Draw`."""

    def register(function: Trial) -> Trial:
        TRIALS[op] = function
        return function

    return register


def forced_twin() -> bool | None:
    """Inside a trial, whether this is the twin's turn. Elsewhere None."""
    return getattr(_thread, "twin", None)


def run_trial(op: str, device: torch.device) -> str | None:
    """What is wrong with the kernels of `op` on `device`, or None.

    It runs in a thread of its own, which is free of the caller's autocast, inference mode, default
    device and hooks.
    """
    debug_mode = torch.cuda.get_sync_debug_mode()
    if debug_mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_compare, op, device).result()
    finally:
        if debug_mode:
            torch.cuda.set_sync_debug_mode(debug_mode)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's allocator raises its own type: on a full GPU, CUDA or cuBLAS may fail first."""
    signs = r"CUDA error[^:]*: out of memory|_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(signs, str(error)))


def _compare(op: str, device: torch.device) -> str | None:
    expected = _results(op, torch.device("cpu"), twin=True)
    try:
        actual = _results(op, device, twin=False)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        return (
            f"stgraph's kernels do not run on {device} ({cause}; update the driver or, with an "
            f"nvcc that it supports and CUDAARCHS=native, {REBUILD})"
        )
    if all(map(_agree, actual, expected)):
        return None
    return f"stgraph's {op} kernel gives a wrong result on {device} (please report this)"


def _results(op: str, device: torch.device, *, twin: bool) -> list[Tensor]:
    """The trial's outputs and gradients, on the host."""
    _thread.twin = twin
    draw = Draw(device)
    outputs = TRIALS[op](draw)
    inputs = list(draw.leaves)
    total = sum((y * draw.normal(*y.shape)).sum() for y in outputs if y.requires_grad)
    # Autograd's own thread for the device may be the caller, which is waiting for this one.
    with torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(total, inputs)  # type: ignore[arg-type]
    return [tensor.detach().cpu() for tensor in (*outputs, *gradients)]


def _agree(actual: Tensor, expected: Tensor) -> bool:
    if not expected.is_floating_point():
        return torch.equal(actual, expected)
    return bool((actual - expected).abs().max() <= _TOLERANCE * expected.abs().max())
