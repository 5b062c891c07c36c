"""Replaying a training step as a CUDA graph, which makes its hundreds of launches one."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stgraph.training.batch import Slots, leaves, to_device

REHEARSALS = 3
_MOST_GRAPHS = 8


class _Recording(NamedTuple):
    inputs: Slots
    graph: torch.cuda.CUDAGraph


class Replay:
    """Runs `step(batch)`, with the batch on the device, as a CUDA graph where it can.

    Each combination of shapes and plain values in a batch gets a graph of its own once it has come
    a few times. A step that waits for the GPU cannot be captured, and keeps running as it is.
    The graphs share one memory pool, as they never run at once and leave no result in it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._seen: Counter[tuple] = Counter()
        self._capturable: dict[tuple, bool] = {}
        self._room = _MOST_GRAPHS
        self.recordings: dict[tuple, _Recording] = {}

    def __call__(self, step: Callable[[Any], None], batch: Any) -> None:
        key = tuple(
            (x.shape, x.dtype, x.device) if isinstance(x, Tensor) else x for x in leaves(batch)
        )
        with torch.cuda.device(self._device):
            if key not in self.recordings:
                self._seen[key] += 1
                if self._room and self._seen[key] <= REHEARSALS:
                    self._capturable[key] = self._rehearse(step, to_device(batch, self._device))
                    return
                if not (self._room and self._capturable[key] and self._record(key, step, batch)):
                    step(to_device(batch, self._device))
                    return
            inputs, graph = self.recordings[key]
            inputs.fill(batch)
            graph.replay()

    def close(self) -> None:
        """Free the graphs, and record no more."""
        self._room = 0
        while self.recordings:
            self.recordings.popitem()[1].graph.reset()

    def _rehearse(self, step: Callable[[Any], None], batch: Any) -> bool:
        """Take the step on the capturing stream; say whether it did without waiting for the GPU."""
        mode, main = torch.cuda.get_sync_debug_mode(), torch.cuda.current_stream()
        self._stream.wait_stream(main)
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.filterwarnings("always", ".*synchronizing CUDA operation")
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                main.wait_stream(self._stream)
        others = [x for x in caught if "synchronizing CUDA operation" not in str(x.message)]
        for other in others:
            warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
        return len(others) == len(caught)

    def _record(self, key: tuple, step: Callable[[Any], None], batch: Any) -> bool:
        """Capturing runs nothing, so the step is still to be taken, whether or not this fails."""
        inputs = Slots(batch, self._device)
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer block restores the stream, which a failed capture does not. Other threads
            # may go on using the GPU.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
            ):
                step(inputs.batch)
        except RuntimeError as error:
            self._recover()
            cause = str(error.__context__ or error).partition("\n")[0]
            message = f"training goes on without CUDA graphs, and more slowly: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return False
        self.recordings[key] = _Recording(inputs, graph)
        self._room -= 1
        return True

    def _recover(self) -> None:
        """A failed capture can leave torch's allocator and generator believing that it goes on."""
        index = torch.cuda.current_device()
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(index, self._pool)
        generator = torch.cuda.default_generators[index]
        generator.graphsafe_set_state(generator.clone_state())
        self.close()  # the earlier graphs draw from the old state
