"""Keeping a job's work on the devices that it names."""

import contextlib
import re
from collections.abc import Iterator

import torch

from stgraph.errors import option


class OutOfGpuMemory(torch.OutOfMemoryError, MemoryError):
    """Torch's error, in one line that says what to do."""


@contextlib.contextmanager
def device_guard() -> Iterator[None]:
    """Surrounds, or decorates, each public call of a job.

    Inside, a tensor is on the host unless it names a device, whatever the caller's default is.
    """
    # A device block slows every torch call, so it is entered only where it is needed.
    plain = torch.get_default_device().type == "cpu"
    try:
        with contextlib.nullcontext() if plain else torch.device("cpu"):
            yield
    except OutOfGpuMemory:
        raise
    except torch.OutOfMemoryError as error:
        asked = re.search(r"Tried to allocate ([\d.]+ \w+)", str(error))
        raise OutOfGpuMemory(
            f"The GPU has no room for {asked[1] + ' more' if asked else 'this job'}: free it of "
            f"other work, use fewer sensors or a shorter window, or pass {option('device', 'cpu')}"
        ) from None
