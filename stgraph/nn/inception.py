"""TPGCN's temporal convolution: a gated, dilated inception layer."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.nn.linear import linear


class GatedInception(nn.Module):
    """`tanh(inception₁(x)) · sigmoid(inception₂(x))` along time.

    Each of the `widths` gives an equal share of the output channels. The convolutions are causal
    and unpadded, so the output is `shrink` steps shorter than the input. Without `tanh` the first
    factor stays linear, which is quicker.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (2, 3, 6, 7),
        dilation: int = 1,
        *,
        tanh: bool = True,
    ) -> None:
        super().__init__()
        share, rest = divmod(out_channels, len(widths))
        if rest:
            raise ValueError(f"out_channels must divide among {len(widths)} widths: {out_channels}")
        self.width, self.dilation, self.tanh = max(widths), dilation, tanh
        self.shrink = (self.width - 1) * dilation
        # Filter first, then gate. A branch's input is laid out [step, channel], oldest step first.
        self.branches = nn.ModuleList(nn.Linear(w * in_channels, 2 * share) for w in widths)
        self.taps = self.width * in_channels

    def forward(self, x: Tensor) -> Tensor:
        """`[B, T, N, C]` to `[B, T - shrink, N, out_channels]`.

        It is fastest when `x` is stored node-major, as `[B, N, T, C]`; the result is.
        """
        weight, bias = self._merged()
        if self.width == 1:
            out = linear(x.transpose(1, 2), weight, bias)
        else:
            kernel = weight.view(len(weight), 1, self.width, -1).permute(0, 3, 1, 2)
            out = F.conv2d(x.transpose(1, 3), kernel, bias, dilation=(1, self.dilation))
            out = out.permute(0, 2, 3, 1)
        if not self.tanh:
            return F.glu(out).transpose(1, 2)
        signal, gate = out.chunk(2, -1)
        # On strided halves these two run several times slower than a copy and the dense kernel.
        return (signal.contiguous().tanh() * gate.contiguous().sigmoid()).transpose(1, 2)

    def _merged(self) -> tuple[Tensor, Tensor]:
        """All branches as one convolution of the greatest width, zero at the taps they lack."""
        branches = cast(Sequence[nn.Linear], self.branches)
        if len(branches) == 1:
            return branches[0].weight, branches[0].bias
        weights, biases = [], []
        for branch in branches:
            padded = F.pad(branch.weight, (self.taps - branch.in_features, 0))
            weights.append(padded.view(2, -1, self.taps))
            biases.append(branch.bias.view(2, -1))
        return torch.cat(weights, 1).flatten(0, 1), torch.cat(biases, 1).flatten()
