"""The ops' twins: the same functions in plain torch, written to be read."""

from stgraph.reference.aggregate import aggregate
from stgraph.reference.cosine_align import cosine_align, cosine_fuse
from stgraph.reference.gumbel_sigmoid import gumbel_sigmoid
from stgraph.reference.rwr import rwr, rwr_attached, rwr_attached_topk, rwr_topk
from stgraph.reference.tadg_edges import tadg_edges
from stgraph.reference.tadg_sparse_edges import tadg_sparse_edges

__all__ = [
    "aggregate",
    "cosine_align",
    "cosine_fuse",
    "gumbel_sigmoid",
    "rwr",
    "rwr_attached",
    "rwr_attached_topk",
    "rwr_topk",
    "tadg_edges",
    "tadg_sparse_edges",
]
