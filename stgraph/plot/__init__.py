"""Figures of data and results. Each function returns a matplotlib `Figure`; none needs a screen."""

from stgraph.plot.network import graph, references
from stgraph.plot.series import estimates, forecasts, gaps, readings
from stgraph.plot.space import maps

__all__ = ["estimates", "forecasts", "gaps", "graph", "maps", "readings", "references"]
