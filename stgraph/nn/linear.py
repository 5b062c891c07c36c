"""A linear layer that takes the fastest route through torch's CPU libraries."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Below this many multiplications, setting up a convolution costs more than it saves.
_MIN_WORK = 1 << 22


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with large float32 CPU products sent to oneDNN.

    torch gives float32 matrix products to MKL, which leaves AVX-512 unused on AMD processors.
    Convolutions go to oneDNN, which uses it on any.
    """
    out_features, in_features = weight.shape
    if (
        x.device.type != "cpu"
        or x.dtype != torch.float32
        or x.numel() * out_features < _MIN_WORK
        or not torch.backends.mkldnn.is_available()
        or torch.is_autocast_enabled("cpu")
    ):
        return F.linear(x, weight, bias)
    image = x.reshape(1, 1, -1, in_features).permute(0, 3, 1, 2)
    # Dilation does nothing to a 1 x 1 kernel, but makes torch pick oneDNN on one thread too.
    out = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], out_features)


class Linear(nn.Linear):
    """A drop-in `nn.Linear` that computes with `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
