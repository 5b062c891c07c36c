"""Factors so large that a sensor's own readings show them, whatever the other sensors do."""

from collections.abc import Iterator

import numpy as np

from stgraph.faults.ranges import SHORTEST, TAIL, best_span, blocks, median, quantiles, sample_rows
from stgraph.faults.table import Fault

_GROSS = np.log(50)  # no real series changes by this factor at one step, and stays there
_SAMPLE_ROWS = 1000
_FEWEST = 3  # readings that are not zero
_STRAYS = 0.02  # of the other readings may be of the span's size
_SHARED = 0.3  # of the sensors: a change that so many have is real
_THOUSAND = 1000


def sizes_of(series: np.ndarray) -> np.ndarray:
    """`[3, N]` of `[N, T]`: a low, the median and a high log magnitude of what is not 0."""
    rows, sizes = sample_rows(series.shape[1], _SAMPLE_ROWS), np.empty((3, len(series)))
    rare = np.clip(SHORTEST / 2 / series.shape[1], 0.01, TAIL)
    for block in blocks(len(series), len(rows)):
        sample = np.abs(series[block, rows])
        sizes[:, block] = quantiles(np.where(sample > 0, sample, np.nan), [rare, 0.5, 1 - rare])
    return np.log(sizes)


def gross_factors(series: np.ndarray, sizes: np.ndarray) -> list[Fault]:
    """The spans of `[N, T]` readings that are gross multiples of the rest of their record."""
    usual = quantiles(sizes[1], [TAIL, 1 - TAIL])
    columns = np.flatnonzero(sizes[2] - sizes[0] > _GROSS).tolist()
    faults = [fault for column in columns for fault in _spans(series[column], column, usual)]
    return (
        faults if len({fault.column for fault in faults}) <= max(_SHARED * len(series), 2) else []
    )


def in_thousands(series: np.ndarray, sizes: np.ndarray) -> Iterator[int]:
    """The columns of a network of counts whose every count is multiplied or divided by 1,000."""
    low, high = quantiles(sizes[1], [TAIL, 1 - TAIL])
    for column in np.flatnonzero((sizes[1] < low - 1) | (sizes[1] > high)).tolist():
        x, large = series[column][series[column] > 0], sizes[1, column] > high
        right = x / _THOUSAND if large else x * _THOUSAND
        whole = np.allclose(right, right.round(), rtol=1e-6, atol=0)
        if len(np.unique(x)) > 1 and len(x) >= _FEWEST and whole and (large or median(x) < 1):
            yield column


def _spans(x: np.ndarray, column: int, usual: np.ndarray) -> list[Fault]:
    """`usual` is the range of the sensors' sizes, which tells the faulty side from the sound."""
    rows = np.flatnonzero(np.abs(x) > 0)
    size = np.log(np.abs(x[rows]))
    runs = [run for sign in (1, -1) if (run := _raised(sign * size))]
    if not runs:
        return []
    # Zeros have no size, so those between the two sides are shared out.
    edges = np.r_[rows[0], (rows[:-1] + rows[1:] + 1) // 2, rows[-1] + 1]
    run = min(runs, key=lambda run: edges[run.stop] - edges[run.start])
    span = np.s_[edges[run.start] : edges[run.stop]]
    if abs(np.mean(x[span] == 0) - np.mean(np.delete(x, span) == 0)) > 0.5:
        return []  # a factor leaves the zeros as they are: this is a launch after a trickle
    levels = np.array([median(size[run]), median(np.delete(size, run))])
    own, other = np.abs(levels - levels.clip(*usual))
    cuts = [0, run.start, run.stop, -1] if other > own + np.log(10) else [run.start, run.stop]
    spans = edges[cuts].reshape(-1, 2).tolist()
    return [
        Fault(column, first, stop, "units") for first, stop in spans if stop - first >= SHORTEST
    ]


def _raised(size: np.ndarray) -> slice | None:
    """The one run of log sizes that stands far above the rest, and starts and ends at a step."""
    middle = size.mean()
    for _ in range(2):
        run = best_span(np.clip(size - middle, -2, 2))[1]
        inside, outside = size[run], np.delete(size, run)
        if min(len(inside), len(outside)) < _FEWEST:
            return None
        high, low = median(inside), median(outside)
        if high - low < _GROSS:
            return None
        middle = (high + low) / 2
    # A machine that is switched on and off has many such runs, and an epidemic builds up.
    alone = (
        np.mean(outside > (middle + high) / 2) <= _STRAYS and np.mean(inside < middle) <= 2 * TAIL
    )
    steps = np.r_[np.inf, np.abs(np.diff(size)), np.inf][[run.start, run.stop]]
    return run if alone and steps.min() > _GROSS * 0.75 else None
