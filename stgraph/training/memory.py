"""How much memory a fit may use."""

import os

import torch

from stgraph.errors import InputError


def total_bytes(device: torch.device) -> int:
    """Of the device, not what is free: batches sized by it are then the same from run to run."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require(needed: float, device: torch.device, what: str, way_out: str) -> None:
    """Refuse `what` now, rather than run out of memory later."""
    if needed > total_bytes(device):
        raise InputError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and the {device.type} has "
            f"{total_bytes(device) / 2**30:,.1f}: {way_out}"
        )
