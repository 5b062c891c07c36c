"""The processes of `torchrun`, which must all take each decision alike."""

import atexit
import functools
import os
from typing import Any

import torch
import torch.distributed as dist


def distributed() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def rank() -> int:
    """This process's rank under `torchrun`, else 0. Only rank 0 prints and writes."""
    return int(os.environ.get("RANK", 0)) if distributed() else 0


def join(device: torch.device) -> None:
    """Join the other processes, unless the caller already has, and leave them at exit."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)


def _leave() -> None:
    _host_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@functools.cache
def _host_group(world: Any) -> Any:
    return dist.new_group(backend="gloo")  # NCCL takes no CPU tensor, and would wait for the GPU


def largest(value: float) -> float:
    """The largest `value` of all ranks: their clocks and rounding differ."""
    if not distributed():
        return value
    shared = torch.tensor(value, dtype=torch.float64, device="cpu")
    dist.all_reduce(shared, dist.ReduceOp.MAX, _host_group(dist.group.WORLD))
    return float(shared)
