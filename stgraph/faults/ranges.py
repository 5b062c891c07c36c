"""Where each sensor's readings usually lie, by statistics that a few wrong ones do not move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stgraph.data.spans import spans

TAIL = 0.05  # of the readings, on either side, lie outside the usual range
FEWEST = 20  # readings that give a sensor a range of its own
SHORTEST = 12  # readings of a lasting fault
LEAST_GAIN = 2.0
MOST_SUSPECTS = 1000  # sensors that are examined one by one
MAD_TO_DEVIATION = 1.4826
_KNEE = 0.3  # of the usual size
_SAMPLE_ROWS = 400
_BLOCK_CELLS = 1 << 20


def blocks(count: int, length: int) -> Iterator[slice]:
    """Slices of `count` series of this `length`, each small enough to copy."""
    return spans(count, _BLOCK_CELLS // max(length, 1))


@lru_cache(64)
def sample_rows(rows: int, most: int = _SAMPLE_ROWS) -> np.ndarray:
    """Up to `most` ascending rows. They are random, since a stride may keep step with a season."""
    chosen = np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))
    chosen.flags.writeable = False
    return chosen


def quantiles(series: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """`[shares, ...]` along the last axis, without the NaN. Each is a reading, nearer the middle.

    This is many times faster than `np.nanquantile`, and silent where there are no readings.
    """
    if not series.shape[-1]:
        return np.full((len(shares), *series.shape[:-1]), np.nan, series.dtype)
    ordered = np.sort(series, axis=-1)
    count = np.count_nonzero(~np.isnan(series), axis=-1, keepdims=True)
    return np.moveaxis(np.take_along_axis(ordered, ranks(shares, count), axis=-1), -1, 0)


def ranks(shares: Sequence[float], count: np.ndarray) -> np.ndarray:
    """`[..., shares]`: the places of those quantiles among `count` `[..., 1]` sorted readings."""
    last = np.maximum(count - 1, 0)
    places = np.array(shares) * last
    return np.where(places > last / 2, np.floor(places), np.ceil(places)).astype(np.intp)


def median(series: np.ndarray) -> np.ndarray:
    if series.ndim == 1 and len(known := np.sort(series[~np.isnan(series)])):
        return known[len(known) // 2]  # the same, in a tenth of the time
    return quantiles(series, [0.5])[0]


def best_span(gain: np.ndarray) -> tuple[float, slice]:
    """The largest sum of a run of `gain`, and that run. NaN counts as 0."""
    total = np.zeros(len(gain) + 1)
    np.cumsum(np.where(np.isnan(gain), 0, gain), out=total[1:])
    stop = int((total - np.minimum.accumulate(total)).argmax())
    start = stop - int(total[: stop + 1][::-1].argmin())
    return total[stop] - total[start], slice(start, stop)


def knees(series: np.ndarray) -> np.ndarray:
    """`[n, 1]` of `[n, T]`: the size below which `logs` are linear."""
    size = np.abs(series[:, sample_rows(series.shape[1])])
    return _KNEE * np.nan_to_num(median(np.where(size > 0, size, np.nan)), nan=1)[:, None]


def logs(series: np.ndarray) -> np.ndarray:
    """Float32 `[n, T]` on a scale that is logarithmic at their usual size, and passes zero."""
    return np.arcsinh((series / knees(series)).clip(-1e9, 1e9).astype(np.float32))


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
