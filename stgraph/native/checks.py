"""Argument checks whose errors name the argument, what was expected and what came."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stgraph.native.kernel import FLOAT_DTYPES


def accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of this dtype are summed: `Acc<T>` in the kernels."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def check_floating(name: str, tensor: Tensor, min_dims: int = 0) -> None:
    if tensor.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, got {tensor.dtype}")
    if tensor.dim() < min_dims:
        raise ValueError(f"{name} must have {min_dims} or more axes, got {list(tensor.shape)}")


def check_shape(
    name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None
) -> None:
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
    if dtype is not None and tensor.dtype != dtype:
        raise TypeError(f"{name} must be {dtype}, got {tensor.dtype}")
