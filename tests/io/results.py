import pandas as pd

from stgraph.core.outputs import Layers


def long_table(times, ids, estimate, flags=None):
    """A result as `predict` returns it."""
    return Layers(times, pd.Index(ids), {"estimate": estimate}, flags or {}).table()
