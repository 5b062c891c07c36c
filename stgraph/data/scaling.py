"""Z-scores that ignore missing readings."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scaler:
    """`(values - mean) / scale`. Both stay float64, so that large offsets lose no digits."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> "Scaler":
        """Take statistics over `axis`, which is kept with size 1. A constant gets scale 1."""
        known = ~np.isnan(values)
        count = np.maximum(known.sum(axis, keepdims=True), 1)
        mean = values.sum(axis, np.float64, where=known, keepdims=True) / count
        scale = np.sqrt(np.square(values - mean).sum(axis, where=known, keepdims=True) / count)
        return cls(mean, np.where(scale > 1e-12 * np.abs(mean), scale, 1.0))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Z-scores in float32; NaN stays NaN."""
        return ((values - self.mean) / self.scale).astype(np.float32)

    def inverse(self, scores: np.ndarray) -> np.ndarray:
        """Back to the original units, in float64."""
        return scores * self.scale + self.mean


def never_negative(values: np.ndarray) -> bool:
    """Whether no reading is below zero.

    Estimates are floored at 0 when this holds both for the readings of `fit` and for those of
    `predict`: a thermometer fitted in summer must still go below zero in winter.
    """
    return not bool((values < 0).any())
