"""Batches: tensors, graphs and plain values, nested in tuples and lists."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import Graph

_ALIGNMENT = 512  # bytes, as torch aligns its own tensors on a GPU


class Pieces(list):
    """One batch in parts whose losses add up, so that a step needs the memory of one part."""


def map_tensors(function: Callable[[Tensor], Any], batch: Any) -> Any:
    """`batch` with each tensor replaced."""
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Graph):
        return Graph(function(batch.structure), function(batch.weight), batch.num_nodes)
    if isinstance(batch, list | tuple):
        parts = [map_tensors(function, part) for part in batch]
        return batch._make(parts) if hasattr(batch, "_make") else type(batch)(parts)
    return batch


def _pinned(tensor: Tensor) -> Tensor:
    """`tensor`, where a GPU can copy it from while the host goes on."""
    return tensor.contiguous().pin_memory() if tensor.is_cpu else tensor


def to_device(batch: Any, device: torch.device) -> Any:
    """`batch` on `device`, with no wait for a GPU."""
    if device.type != "cuda":
        return map_tensors(lambda x: x.to(device), batch)
    return map_tensors(lambda x: _pinned(x).to(device, non_blocking=True), batch)


def leaves(batch: Any) -> list[Any]:
    """The tensors and plain values, in order."""
    if isinstance(batch, Graph):
        return [batch.structure, batch.weight, batch.num_nodes]
    if isinstance(batch, list | tuple):
        return [leaf for part in batch for leaf in leaves(part)]
    return [batch]


class Slots:
    """A batch at fixed addresses on a GPU, which batches of the same shapes can overwrite.

    The tensors that come from the host lie in one buffer, so that one copy brings them all.
    """

    def __init__(self, batch: Any, device: torch.device) -> None:
        hosted = [x for x in _tensors(batch) if x.is_cpu]
        self._sizes = [x.nbytes + -x.nbytes % _ALIGNMENT for x in hosted]
        self._buffer = torch.empty(sum(self._sizes), dtype=torch.uint8, device=device)
        parts = iter(self._buffer.split(self._sizes))
        self.batch = map_tensors(
            lambda x: _shaped(next(parts), x) if x.is_cpu else torch.empty_like(x), batch
        )
        self.fill(batch)

    def fill(self, batch: Any) -> None:
        staged = torch.empty_like(self._buffer, device="cpu")
        parts = iter(staged.split(self._sizes))
        for slot, value in zip(_tensors(self.batch), _tensors(batch), strict=True):
            (_shaped(next(parts), value) if value.is_cpu else slot).copy_(value)
        self._buffer.copy_(_pinned(staged), non_blocking=True)


def _tensors(batch: Any) -> list[Tensor]:
    return [x for x in leaves(batch) if isinstance(x, Tensor)]


def _shaped(memory: Tensor, like: Tensor) -> Tensor:
    return memory[: like.nbytes].view(like.dtype).view(like.shape)
