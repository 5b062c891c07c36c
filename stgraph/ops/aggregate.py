"""Masked, weighted neighbour aggregation."""

from stgraph.reference.aggregate import aggregate

__all__ = ["aggregate"]
