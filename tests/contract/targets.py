"""Every place where a kernel can run on this machine."""

import contextlib
import os
from unittest import mock

import pytest
import torch

from stgraph.native import Kernel, backend, instruction_set, modules, record_kernels
from stgraph.native.selection import override
from tests.arm import emulator
from tests.shim.build import load_shim

INSTRUCTION_SETS = list(modules.load_module("cpu").targets)
SHIMS = ["shim-forward", "shim-reverse", "shim-shuffled"]
GPUS = ["cuda"] if torch.cuda.is_available() and modules.CUDA_BUILT else []
EMULATED = ["aarch64"] if emulator.COMMAND else []
TARGETS = INSTRUCTION_SETS + EMULATED + SHIMS + GPUS
DEFAULTS = INSTRUCTION_SETS[-1:] + GPUS  # what users get


@contextlib.contextmanager
def running_on(target):
    """Yields the device for the inputs, and asserts that kernels ran there and nowhere else."""
    name, _, order = target.partition("-")
    with contextlib.ExitStack() as stack:
        if name == "shim":
            stack.enter_context(override("cuda_stand_in", load_shim()))
            stack.enter_context(mock.patch.dict(os.environ, STGRAPH_SHIM_ORDER=order))
        elif name == "aarch64":
            stack.enter_context(mock.patch.object(Kernel, "__call__", emulator.call_emulated))
        elif name == "cuda":  # a faulty kernel must show its fault, not hand over to its twin
            stack.enter_context(mock.patch("stgraph.native.selection.verdict", return_value=None))
        else:
            stack.enter_context(instruction_set(name))
        ran = stack.enter_context(record_kernels())
        yield torch.device("cuda" if name == "cuda" else "cpu")
    assert {where for _, where in ran} - {"host"} == {name}


def device_fixture(targets):
    """A fixture that runs a test on each target ("reference" is the twin) and gives the device."""

    @pytest.fixture(params=targets)
    def device(request):
        if request.param == "reference":
            with backend("reference"):
                yield torch.device("cpu")
        else:
            with running_on(request.param) as chosen:
                yield chosen

    return device
