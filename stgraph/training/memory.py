"""How much memory a fit or a prediction may use."""

import psutil
import torch

import stgraph.ops  # noqa: F401 (each op registers its trial)
from stgraph.errors import InputError
from stgraph.native import runs_twin
from stgraph.native.trials import TRIALS

# The twins keep more tensors for the backward pass than the kernels do.
_TWIN_FACTOR = 2.0
_GPU_PIECE_SHARE = 1 / 16
_MOST_PIECE_BYTES = 2**31  # far more than it takes to keep any GPU busy


def keep_freed_pages() -> None:
    """Stop glibc from returning a step's memory to the system, to fault it in again at the next.

    It keeps up to twice the largest block that it has freed, if that was under 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def total_bytes(device: torch.device) -> int:
    """Of the device, not what is free: batches sized by it are then the same from run to run."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def on_twins(device: torch.device) -> bool:
    """Whether any op runs as its twin on `device`."""
    return any(runs_twin(op, device) for op in TRIALS)


def planned(needed: float, device: torch.device) -> float:
    """The bytes that work takes on `device`, if on the kernels it takes `needed`."""
    return needed * _TWIN_FACTOR if on_twins(device) else needed


def piece_size(on_cpu: int, bytes_each: float, device: torch.device) -> int:
    """How many items to pass through a network at once.

    Args:
        on_cpu: The number that suits a processor's cache. A GPU takes at least as many.
        bytes_each: Roughly, the memory that an item needs on the kernels.
    """
    if device.type != "cuda":
        return on_cpu
    room = min(total_bytes(device) * _GPU_PIECE_SHARE, _MOST_PIECE_BYTES)
    return max(on_cpu, int(room / planned(max(bytes_each, 1), device)))


def require(needed: float, device: torch.device, what: str, way_out: str) -> None:
    """Refuse `what` now, rather than run out of memory later. `needed` is as for `planned`."""
    needed = planned(needed, device)
    if needed > total_bytes(device):
        raise InputError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and the {device.type} has "
            f"{total_bytes(device) / 2**30:,.1f}: {way_out}"
        )
