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
    use_reference,
)

__all__ = [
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
    "use_reference",
]
