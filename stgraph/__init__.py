"""Kriging, forecasting and gap filling on sensor networks."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `stgraph --help` needs no torch and the ops need no pandas.
_HOMES = {
    "ColdStart": "stgraph.jobs.borrowing.coldstart",
    "DataWarning": "stgraph.errors",
    "Evaluation": "stgraph.core.evaluate",
    "Forecaster": "stgraph.jobs.forecasting.estimator",
    "Graph": "stgraph.graph",
    "Imputer": "stgraph.jobs.borrowing.imputer",
    "InputError": "stgraph.errors",
    "Kriger": "stgraph.jobs.kriging.estimator",
    "SensorData": "stgraph.data.sensor_data",
    "backend": "stgraph.native",
    "Grid": "stgraph.io.grid",
    "find_faults": "stgraph.faults",
    "krige_raster": "stgraph.jobs.kriging.raster",
    "krige_districts": "stgraph.jobs.kriging.districts",
    "add_covariates": "stgraph.io.covariates",
    "read_region": "stgraph.io.region",
    "simulate_network": "stgraph.data.simulate",
    "write": "stgraph.io.write",
    "write_report": "stgraph.report",
    "evaluate": "stgraph.core.evaluate",
    "load": "stgraph.jobs.load",
    "read": "stgraph.io",
    "read_places": "stgraph.io",
}
_SUBMODULES = ("models", "nn", "ops", "plot", "reference")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"stgraph.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stgraph' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
