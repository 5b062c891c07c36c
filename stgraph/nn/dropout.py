"""Dropout that draws a quarter of the random numbers."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """`nn.Dropout`, with `p` rounded to a multiple of 2⁻¹⁶ on the CPU.

    There torch draws a double for each element on one thread, which can cost as much as the layer
    before it. This cuts each 64-bit draw into four.
    """

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * 2**16)
        if not self.training or x.device.type != "cpu" or not 0 < dropped < 2**16:
            return super().forward(x)
        words = torch.randint(-(2**63), 2**63 - 1, ((x.numel() + 3) // 4,), device=x.device)
        draws = words.view(torch.int16)[: x.numel()].view(x.shape)
        kept = (draws >= dropped - 2**15).view(torch.uint8)
        return x * kept.to(x.dtype) * (2**16 / (2**16 - dropped))
