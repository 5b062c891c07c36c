"""Batches: tensors, graphs and plain values, nested in tuples and lists."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import Graph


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


def pinned(tensor: Tensor) -> Tensor:
    """`tensor`, where a GPU can copy it from while the host goes on."""
    return tensor.contiguous().pin_memory() if tensor.is_cpu else tensor


def to_device(batch: Any, device: torch.device) -> Any:
    """`batch` on `device`, with no wait for a GPU."""
    if device.type != "cuda":
        return map_tensors(lambda x: x.to(device), batch)
    return map_tensors(lambda x: pinned(x).to(device, non_blocking=True), batch)


def leaves(batch: Any) -> list[Any]:
    """The tensors and plain values, in order."""
    if isinstance(batch, Graph):
        return [batch.structure, batch.weight, batch.num_nodes]
    if isinstance(batch, list | tuple):
        return [leaf for part in batch for leaf in leaves(part)]
    return [batch]
