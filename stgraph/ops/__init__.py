"""Differentiable graph ops on native CPU and CUDA kernels."""

from stgraph.native import backend
from stgraph.ops.aggregate import aggregate
from stgraph.ops.cosine_align import cosine_align, cosine_fuse
from stgraph.ops.gumbel_sigmoid import gumbel_sigmoid
from stgraph.ops.rwr import rwr, rwr_attached, rwr_attached_topk, rwr_topk
from stgraph.ops.tadg_edges import tadg_edges
from stgraph.ops.tadg_sparse_edges import tadg_sparse_edges
from stgraph.ops.virtual_nodes import add_virtual_nodes, virtual_edges

__all__ = [
    "add_virtual_nodes",
    "aggregate",
    "backend",
    "cosine_align",
    "cosine_fuse",
    "gumbel_sigmoid",
    "rwr",
    "rwr_attached",
    "rwr_attached_topk",
    "rwr_topk",
    "tadg_edges",
    "tadg_sparse_edges",
    "virtual_edges",
]
