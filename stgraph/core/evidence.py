"""How far to believe an average over cells whose errors are correlated within units."""

import numpy as np
from scipy import special

FOLDS = 4


def margin(totals: np.ndarray, counts: np.ndarray, confidence: float) -> float:
    """The one-sided margin of `totals.sum() / counts.sum()`, over independent units."""
    totals, counts = totals[counts > 0], counts[counts > 0]
    units = len(counts)
    if units < 2:
        return np.inf
    residual = totals - counts * totals.sum() / counts.sum()
    error = np.sqrt(np.square(residual).sum() * units / (units - 1)) / counts.sum()
    return float(special.stdtrit(units - 1, confidence) * error)


def belief(values: np.ndarray, unit: np.ndarray, confidence: float) -> float:
    """From 0, where the mean of `values` is within its margin of zero, towards 1 far beyond it."""
    mean = float(values.mean()) if values.size else 0.0
    if not mean:
        return 0.0
    doubt = margin(np.bincount(unit, values), np.bincount(unit), confidence) / abs(mean)
    return 1 - min(doubt, 1.0) ** 2


def fold_of(unit: np.ndarray) -> np.ndarray:
    """Deal units, numbered from 0 without gaps, into folds for cross-fitting."""
    return unit % FOLDS


def sample(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, ascending and the same at each call."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
