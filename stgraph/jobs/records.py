"""Classes of lower layers that several jobs save. Importing this module registers them."""

from stgraph.core.records import record
from stgraph.data.scaling import Scaler

record("scaler")(Scaler)

__all__ = ["Scaler"]
