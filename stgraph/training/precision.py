"""Where training may use bfloat16."""

import torch

_FIRST_WITH_BFLOAT16 = (8, 0)  # Ampere


def fast_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 instructions; others would emulate them."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _FIRST_WITH_BFLOAT16
    return torch.cpu._is_avx512_bf16_supported()
