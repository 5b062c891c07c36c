"""Figures of data and results. Each function returns a matplotlib `Figure`; none needs a screen."""

from stgraph.plot.network import graph, references
from stgraph.plot.series import estimates, forecasts, gaps, readings
from stgraph.plot.space import districts, maps

__all__ = ["districts", "estimates", "forecasts", "gaps", "graph", "maps", "readings", "references"]
