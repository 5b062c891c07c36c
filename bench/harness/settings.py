"""The settings that a few shapes of each op are also timed in."""

import os
import sys

import torch

DTYPES = {"avx2": torch.float32, "bfloat16": torch.bfloat16}

# Ours, then the rivals'.
_AVX2_ONLY = {
    "STGRAPH_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}


def hold_to_avx2() -> None:
    """Starts this command again with no wider vectors, since libraries choose as they load."""
    if not _AVX2_ONLY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | _AVX2_ONLY)
