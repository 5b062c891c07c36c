"""The bridge from torch to the compiled kernels: everything that an op's Python side needs."""

from stgraph.native.checks import accumulation_dtype, check_floating, check_shape
from stgraph.native.info import build_info
from stgraph.native.kernel import Kernel
from stgraph.native.library import define_op
from stgraph.native.selection import (
    backend,
    instruction_set,
    record_kernels,
    runs_cuda,
    runs_twin,
    use_reference,
)
from stgraph.native.trials import Draw, trial

__all__ = [
    "Draw",
    "Kernel",
    "accumulation_dtype",
    "backend",
    "build_info",
    "check_floating",
    "check_shape",
    "define_op",
    "instruction_set",
    "record_kernels",
    "runs_cuda",
    "runs_twin",
    "trial",
    "use_reference",
]
