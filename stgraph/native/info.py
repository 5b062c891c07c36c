"""What this installation runs on."""

import torch

from stgraph.native import modules
from stgraph.native.selection import current_instruction_set


def build_info() -> dict[str, str]:
    """Labels and values: torch's version, instruction set, threads, CUDA build and device."""
    threaded = modules.load_module("cpu").openmp
    return {
        "torch": torch.__version__,
        "instruction set": current_instruction_set(),
        "threads": str(torch.get_num_threads()) if threaded else "1 (built without OpenMP)",
        "CUDA build": modules.load_module("cuda").build if modules.CUDA_BUILT else "none",
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
    }
