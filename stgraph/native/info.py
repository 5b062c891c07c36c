"""What this installation runs on."""

import importlib

import torch

from stgraph.native import modules
from stgraph.native.selection import current_instruction_set, verdict
from stgraph.native.trials import TRIALS


def build_info() -> dict[str, str]:
    """Labels and values: the build, the device, and on a GPU each op's trial."""
    no_cpu_kernels = modules.why_missing("cpu")
    threaded = no_cpu_kernels or modules.load_module("cpu").openmp
    has_gpu = torch.cuda.is_available()
    info = {
        "torch": torch.__version__,
        "instruction set": f"none: {no_cpu_kernels}"
        if no_cpu_kernels
        else current_instruction_set(),
        "threads": str(torch.get_num_threads()) if threaded else "1 (built without OpenMP)",
        "CUDA build": "none" if modules.why_missing("cuda") else modules.load_module("cuda").build,
        "device": torch.cuda.get_device_name() if has_gpu else "cpu",
    }
    if has_gpu:
        importlib.import_module("stgraph.ops")  # each op registers its trial
        reasons = {op: verdict(op, torch.device("cuda")) for op in sorted(TRIALS)}
        for reason in dict.fromkeys(reasons.values()):
            ops = ", ".join(op for op in reasons if reasons[op] == reason)
            info[ops] = f"twins: {reason}" if reason else "kernels, checked against the twins"
    return info
