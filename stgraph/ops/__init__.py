"""Differentiable graph ops on native CPU and CUDA kernels."""

from stgraph.ops.aggregate import aggregate

__all__ = ["aggregate"]
