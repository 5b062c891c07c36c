"""Bounding the memory of a twin whose intermediate tensors are far larger than its result."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

Result = TypeVar("Result")

PIECE_BYTES = {"cpu": 2**24, "cuda": 2**28}


def is_transformed() -> bool:
    """Whether this runs under torch.func or forward mode."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def in_pieces(
    function: Callable[[slice], Result],
    count: int,
    bytes_each: int,
    device: torch.device,
    *,
    recompute: bool = True,
) -> list[Result]:
    """`function` of consecutive slices of `range(count)`, of which there is at least one.

    Where there are several, none keeps its intermediate tensors: backward computes them again.
    `function` must draw no random numbers from torch. One that keeps little anyway can do
    without: `recompute=False`.
    """
    size = max(1, PIECE_BYTES.get(device.type, PIECE_BYTES["cpu"]) // max(bytes_each, 1))
    pieces = [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]
    # Checkpoints work by hooks on saved tensors, which torch.func and forward mode refuse.
    if not recompute or len(pieces) == 1 or is_transformed() or not torch.is_grad_enabled():
        return [function(piece) for piece in pieces]
    return [
        checkpoint(function, piece, use_reentrant=False, preserve_rng_state=False)
        for piece in pieces
    ]
