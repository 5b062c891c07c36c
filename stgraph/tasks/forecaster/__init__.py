"""Forecasting: the steps that follow the last reading."""

from stgraph.tasks.forecaster.estimator import Forecaster

__all__ = ["Forecaster"]
