"""The ops' twins: the same functions in plain torch, written to be read."""

from stgraph.reference.aggregate import aggregate
from stgraph.reference.gumbel_sigmoid import gumbel_sigmoid
from stgraph.reference.tadg_edges import tadg_edges

__all__ = ["aggregate", "gumbel_sigmoid", "tadg_edges"]
