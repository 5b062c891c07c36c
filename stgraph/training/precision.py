"""Where training may use bfloat16."""

import torch


def fast_bfloat16(device: torch.device) -> bool:
    """Whether `device` is a processor with bfloat16 instructions; others would emulate them."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
