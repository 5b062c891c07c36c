"""Where each sensor's readings usually lie, by statistics that a few wrong ones do not move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

TAIL = 0.05  # of the readings, on either side, lie outside the usual range
FEWEST = 20  # readings that give a sensor a range of its own
MAD_TO_DEVIATION = 1.4826
_SAMPLE_ROWS = 400
_BLOCK_CELLS = 1 << 20


def blocks(count: int, length: int) -> Iterator[slice]:
    """Slices of `count` series of this `length`, each small enough to copy."""
    size = max(1, _BLOCK_CELLS // max(length, 1))
    return (slice(start, start + size) for start in range(0, count, size))


def sample_rows(rows: int, most: int = _SAMPLE_ROWS) -> np.ndarray:
    """Up to `most` ascending rows. They are random, since a stride may keep step with a season."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def quantiles(series: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """`[shares, ...]` along the last axis, without the NaN. Each is a reading, nearer the middle.

    This is many times faster than `np.nanquantile`, and silent where there are no readings.
    """
    if not series.shape[-1]:
        return np.full((len(shares), *series.shape[:-1]), np.nan, series.dtype)
    ordered = np.sort(series, axis=-1)
    last = np.maximum(np.count_nonzero(~np.isnan(series), axis=-1, keepdims=True) - 1, 0)
    places = np.array(shares) * last
    ranks = np.where(places > last / 2, np.floor(places), np.ceil(places)).astype(np.intp)
    return np.moveaxis(np.take_along_axis(ordered, ranks, axis=-1), -1, 0)


def median(series: np.ndarray) -> np.ndarray:
    return quantiles(series, [0.5])[0]


def are_counts(readings: np.ndarray) -> bool:
    """Whether nearly all of `readings`, which have no NaN, are whole and not negative."""
    whole = (readings >= 0) & (readings == np.round(readings))
    return bool(np.count_nonzero(whole) > (1 - TAIL) * readings.size)


@dataclass(frozen=True)
class Ranges:
    """`[N]` of each sensor, NaN without readings. `count` is of those that were looked at."""

    low: np.ndarray
    centre: np.ndarray
    high: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Ranges":
        """From `[T, N]` readings."""
        length, sensors = values.shape
        rows, found = sample_rows(length), np.empty((4, sensors))
        for block in blocks(sensors, len(rows)):
            found[:, block] = _describe(values[rows, block])
        sparse = np.flatnonzero((found[3] < 2 * FEWEST) & (len(rows) < length))
        for block in blocks(len(sparse), length):
            found[:, sparse[block]] = _describe(values[:, sparse[block]])
        return cls(*found)

    @property
    def width(self) -> np.ndarray:
        return self.high - self.low


def _describe(values: np.ndarray) -> np.ndarray:
    series = np.ascontiguousarray(values.T)
    return np.vstack([quantiles(series, [TAIL, 0.5, 1 - TAIL]), (~np.isnan(series)).sum(1)])
