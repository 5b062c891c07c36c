"""Where training may use bfloat16."""

import torch


def fast_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 instructions; others would emulate them."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
