"""The ops' twins: the same functions in plain torch, written to be read."""

from stgraph.reference.aggregate import aggregate

__all__ = ["aggregate"]
