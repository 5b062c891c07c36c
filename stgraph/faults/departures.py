"""Where a sensor leaves the others by more than is usual in its network."""

from collections.abc import Iterator

import numpy as np

from stgraph.faults.estimate import Estimates
from stgraph.faults.explanations import Window, explain
from stgraph.faults.ranges import MOST_SUSPECTS, SHORTEST, blocks
from stgraph.faults.table import Fault

_BINS = 256
_CAP = 12.0  # of an error, in units of the noise
_SUSPECT = 1.5  # times the largest excess error of the median sensor
_LEAST_EXCESS = 0.3
_MOST_SPANS = 3  # of one sensor


def _mean_errors(errors: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """Of each window of `width` bins, from running sums. One with few readings counts less."""
    count = counts[..., width:] - counts[..., :-width]
    full = np.maximum(count.max(axis=-1, keepdims=True) / 2, SHORTEST / 2)
    return (errors[..., width:] - errors[..., :-width]) / np.maximum(count, full)


def _suspects(found: Estimates) -> Iterator[tuple[int, list[Window]]]:
    """Sensors whose error is large for a while, and those windows, worst first."""
    sensors, length = found.readings.shape
    size = max(-(-length // _BINS), SHORTEST // 3)
    edges = np.arange(0, length, size)
    errors, counts = np.zeros((2, sensors, len(edges) + 1), np.float32)
    for block in blocks(sensors, length):
        error = np.abs(found.readings[block] - found.expected[block]) / found.noise[block]
        errors[block, 1:] = np.add.reduceat(np.nan_to_num(error.clip(max=_CAP)), edges, 1).cumsum(1)
        counts[block, 1:] = np.add.reduceat(~np.isnan(error), edges, 1, np.intp).cumsum(1)
    known = counts[:, -1] >= 3 * SHORTEST
    widths = [3 << power for power in range(8) if 3 << power <= len(edges) / 2]
    if not widths or not known.any():
        return
    usual = np.median(errors[known, -1] / counts[known, -1])
    peaks = np.array([_mean_errors(errors, counts, width).max(1) - usual for width in widths])
    units = np.maximum(np.median(peaks[:, known], axis=1), _LEAST_EXCESS)
    worst = (peaks / units[:, None]).max(0) * known
    columns = np.argsort(-worst)[:MOST_SUSPECTS]
    for column in columns[worst[columns] >= _SUSPECT]:
        windows = []
        for width, unit in zip(widths, units, strict=True):
            score = (_mean_errors(errors[column], counts[column], width) - usual) / unit
            windows += [
                Window(score[at], at * size, min((at + width) * size, length))
                for at in np.flatnonzero(score >= _SUSPECT).tolist()
            ]
        yield column, sorted(windows, reverse=True)


def departures(found: Estimates) -> Iterator[Fault]:
    """The spans of drift, of a wrong gain, of other units and of a shifted clock."""
    for column, windows in _suspects(found):
        x = found.readings[column].copy()
        for _ in range(_MOST_SPANS):
            if not windows:
                break
            _, start, stop = windows[0]
            if fault := explain(found, column, x, windows[0]):
                yield fault
                x[fault.start : fault.stop] = np.nan
                start, stop = min(start, fault.start), max(stop, fault.stop)
            windows = [other for other in windows if other.stop <= start or other.start >= stop]
