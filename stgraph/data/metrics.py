"""Scores, pooled over the cells whose truth is known, in the data's own units."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


class Errors:
    """Running sums, so that a score does not depend on how its cells were batched."""

    def __init__(self) -> None:
        self.cells = 0
        self._nonzero = 0
        self._absolute = self._squared = self._relative = self._magnitude = 0.0

    def add(self, truth: ArrayLike, estimate: ArrayLike) -> "Errors":
        """Count the cells where `truth` is not NaN. A NaN estimate there makes the scores NaN."""
        truth, estimate = np.broadcast_arrays(np.asarray(truth), np.asarray(estimate))
        known = ~np.isnan(truth)
        actual = truth[known].astype(np.float64)
        error, size = np.abs(estimate[known] - actual), np.abs(actual)
        nonzero = size > 0
        self.cells += error.size
        self._nonzero += int(nonzero.sum())
        self._absolute += float(error.sum())
        self._squared += float(np.square(error).sum())
        self._relative += float((error[nonzero] / size[nonzero]).sum())
        self._magnitude += float(size.sum())
        return self

    def scores(self) -> dict[str, float]:
        """MAE, RMSE, and MAPE and WAPE in percent. MAPE leaves out cells whose truth is 0."""
        return {
            "MAE": _ratio(self._absolute, self.cells),
            "RMSE": math.sqrt(_ratio(self._squared, self.cells)),
            "MAPE": 100 * _ratio(self._relative, self._nonzero),
            "WAPE": 100 * _ratio(self._absolute, self._magnitude),
            "cells": self.cells,
        }


def _ratio(total: float, count: float) -> float:
    return total / count if count else math.nan


def score(truth: ArrayLike, estimate: ArrayLike, missing: Sequence[float] = ()) -> dict[str, float]:
    """The scores of one batch. Truth that is NaN or in `missing` is not scored."""
    if len(missing):
        truth = np.where(np.isin(truth, missing), np.nan, truth)
    return Errors().add(truth, estimate).scores()


def mae(truth: ArrayLike, estimate: ArrayLike) -> float:
    """Mean absolute error where `truth` is not NaN."""
    truth = np.asarray(truth)
    error = np.abs(np.asarray(estimate) - truth)[~np.isnan(truth)]
    return _ratio(float(error.sum(dtype=np.float64)), error.size)


def rse(truth: np.ndarray, estimate: np.ndarray) -> float:
    """Root relative squared error: RMSE over the deviation of all known truth."""
    known = truth[~np.isnan(truth)]
    return _ratio(score(truth, estimate)["RMSE"], float(known.std()) if known.size else 0.0)


def corr(truth: np.ndarray, estimate: np.ndarray) -> float:
    """Correlation along time of `[T, N]` arrays, averaged over the nodes where it is defined."""
    known = ~np.isnan(truth)
    count = np.maximum(known.sum(0), 1)
    a, b = (
        np.where(known, x - np.where(known, x, 0).sum(0, dtype=np.float64) / count, 0)
        for x in (truth, estimate)
    )
    spread = np.sqrt(np.square(a).sum(0) * np.square(b).sum(0))
    varies = spread > 0
    return _ratio(float(((a * b).sum(0)[varies] / spread[varies]).sum()), int(varies.sum()))


def coverage(truth: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """The percentage of known truth that lies inside its interval."""
    inside = (lower <= truth) & (truth <= upper)
    return 100 * _ratio(int(inside.sum()), int((~np.isnan(truth)).sum()))
