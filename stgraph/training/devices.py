"""Keeping a job's work on the devices that it names."""

import contextlib
import re
from collections.abc import Iterator

import torch
from torch import overrides
from torch.utils._device import DeviceContext

from stgraph.errors import option
from stgraph.native.trials import is_out_of_memory


class OutOfGpuMemory(torch.OutOfMemoryError, MemoryError):
    """Torch's error, in one line that says what to do."""


@contextlib.contextmanager
def _no_default_device() -> Iterator[None]:
    """`torch.device("cpu")` will not do: under it, `as_tensor` takes a tensor off the GPU."""

    def set_modes(modes: list) -> None:
        for _ in overrides._get_current_function_mode_stack():
            overrides._pop_mode()
        for mode in modes:
            overrides._push_mode(mode)

    before = overrides._get_current_function_mode_stack()
    set_modes([mode for mode in before if not isinstance(mode, DeviceContext)])
    try:
        yield
    finally:
        set_modes(before)


@contextlib.contextmanager
def device_guard() -> Iterator[None]:
    """Surrounds, or decorates, each public call of a job.

    Inside, a tensor is on the host unless it names a device, whatever the caller's default is.
    """
    try:
        with _no_default_device():
            yield
    except OutOfGpuMemory:
        raise
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        asked = re.search(r"Tried to allocate ([\d.]+ \w+)", str(error))
        raise OutOfGpuMemory(
            f"The GPU has no room for {asked[1] + ' more' if asked else 'this job'}: free it of "
            f"other work, use fewer sensors or a shorter window, or pass {option('device', 'cpu')}"
        ) from None
