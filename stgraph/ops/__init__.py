"""Differentiable graph ops on native CPU and CUDA kernels."""

from stgraph.native import backend
from stgraph.ops.aggregate import aggregate

__all__ = ["aggregate", "backend"]
