"""Replaying a training step as a CUDA graph, which makes its hundreds of launches one."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stgraph.training.batch import leaves, map_tensors

_REHEARSALS = 3
_MOST_GRAPHS = 8


class Recorder:
    """The calls to CUDA. Its graphs share one memory pool, as they never run at once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def rehearse(self, call: Callable[[], None]) -> bool:
        """Run `call` on the capturing stream; say whether it did without waiting for the GPU."""
        torch.cuda.synchronize(self.device)
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                call()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize(self.device)
        return not any("synchronizing CUDA operation" in str(item.message) for item in caught)

    def record(self, call: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.graph(graph, self._pool, self._stream):
            call()
        return graph.replay


class _Recording(NamedTuple):
    inputs: list[Any]
    replay: Callable[[], None]
    gradients: list[Tensor | None]


class Replay:
    """Stands in for `differentiate(batch)`, which sets the gradients of `weights`.

    Each combination of shapes and plain values in a batch gets a graph of its own once it has come
    a few times. A step that waits for the GPU cannot be captured, and keeps running as it is.
    """

    def __init__(
        self, differentiate: Callable[[Any], None], weights: list[Tensor], recorder: Recorder
    ) -> None:
        self._differentiate, self._weights, self._recorder = differentiate, weights, recorder
        self._seen: Counter[tuple] = Counter()
        self._capturable: dict[tuple, bool] = {}
        self.recordings: dict[tuple, _Recording] = {}

    def __call__(self, batch: Any) -> None:
        given = leaves(batch)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in given)
        if key not in self.recordings:
            # The copies become the graph's inputs, which later batches overwrite.
            own = map_tensors(lambda x: x.to(self._recorder.device, copy=True), batch)
            self._seen[key] += 1
            if self._seen[key] <= _REHEARSALS:
                self._capturable[key] = self._recorder.rehearse(lambda: self._differentiate(own))
                return
            if not self._capturable[key] or len(self.recordings) == _MOST_GRAPHS:
                self._differentiate(own)
                return
            replay = self._recorder.record(lambda: self._differentiate(own))
            self.recordings[key] = _Recording(leaves(own), replay, [w.grad for w in self._weights])
        recording = self.recordings[key]
        for slot, value in zip(recording.inputs, given, strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value)
        recording.replay()
        for weight, gradient in zip(self._weights, recording.gradients, strict=True):
            weight.grad = gradient
