"""Estimating readings where there is no sensor."""

from stgraph.tasks.kriger.estimator import Field, Kriger

__all__ = ["Field", "Kriger"]
