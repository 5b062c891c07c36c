"""Carrying a line's departure from some estimate across its gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_LAGS = np.array([1, 2, 4, 8, 16, 48, 144])
_PRIOR_PAIRS = 2.0
_MOST_STEPS = 8192


@dataclass(frozen=True)
class Runs:
    """Missing cells `[n]`, and the readings around the G gaps in which they lie."""

    line: np.ndarray
    row: np.ndarray
    gap: np.ndarray  # of each cell
    lines: np.ndarray  # [G]
    rows: np.ndarray  # [G, 2 * reach], the readings before and then after; clipped where not real
    real: np.ndarray  # [G, 2 * reach], false past the line's first or last reading

    @classmethod
    def of(cls, seen: np.ndarray, line: np.ndarray, row: np.ndarray, reach: int) -> "Runs":
        """For cells in ascending order, with `reach` readings on either side of each gap."""
        steps, readings = seen.shape[1], np.flatnonzero(seen)
        rank = np.searchsorted(readings, line * steps + row)
        opens = np.append(True, (np.diff(rank) != 0) | (np.diff(line) != 0))[: len(line)]
        lines, around = line[opens], rank[opens, None] + np.arange(-reach, reach)
        ends = np.searchsorted(readings, np.stack([lines, lines + 1])[..., None] * steps)
        kept = np.clip(around, ends[0], ends[1] - 1)
        rows = readings.take(kept, mode="clip") - lines[:, None] * steps
        return cls(line, row, np.cumsum(opens) - 1, lines, rows, kept == around)

    def nearest(self, count: int = 1) -> slice:
        reach = self.rows.shape[1] // 2
        return slice(reach - count, reach + count)

    def distances(self, count: int = 1) -> np.ndarray:
        """`[n, 2 * count]`: steps to the nearest readings, infinite where there is none."""
        near = self.nearest(count)
        rows = np.where(self.real[:, near], self.rows[:, near], np.inf).astype(np.float32)
        return np.abs(rows.take(self.gap, 0) - self.row[:, None].astype(np.float32))

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """`[3, n]`, of the distances back, ahead and across: the one of `_LAGS` below, and the
        share of the way to the next."""
        back, ahead = self.distances().T
        lags = np.log(np.append(_LAGS, 4 * _LAGS[-1]))
        place = np.interp(np.log([back, ahead, back + ahead]), lags, range(len(lags)))
        below = place.astype(np.intp)
        return below, (place - below).astype(np.float32)

    def around(self, values: np.ndarray) -> np.ndarray:
        """`[G, 2 * reach]` of `values [line, step]`."""
        return values[self.lines[:, None], self.rows]

    @cached_property
    def straight(self) -> np.ndarray:
        """`[n, 2]`: the weights of a straight line between the readings on either side."""
        nearness = 1 / self.distances()
        return nearness / (nearness[:, :1] + nearness[:, 1:])


def autocorrelation(residual: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """`[line, lag]` at `_LAGS`, never rising. `residual` is 0 where it is not `seen`."""
    residual, seen = (sample_steps(x, _MOST_STEPS) for x in (residual, seen))
    # Square roots keep a few spikes from deciding it.
    x, seen = np.copysign(np.sqrt(np.abs(residual)), residual), seen.astype(np.float32)
    variance = np.einsum("lt,lt->l", x, x) / np.maximum(seen.sum(1), 1) + 1e-12
    found = np.zeros((len(x), len(_LAGS)), np.float32)
    for column, lag in enumerate(_LAGS[x.shape[1] > _LAGS]):
        product, pairs = (np.einsum("lt,lt->l", y[:, lag:], y[:, :-lag]) for y in (x, seen))
        found[:, column] = product / variance / (pairs + _PRIOR_PAIRS)
    return np.minimum.accumulate(found.clip(0, 0.995), axis=1)


def kriging_weights(runs: Runs, correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the residuals on either side, `[n, 2]`, and the share `[n]` of variance that is left."""
    table, (below, share) = np.pad(correlation, ((0, 0), (0, 2))), runs.places
    below = below + runs.line * table.shape[1]
    found = table.take(below) * (1 - share) + table.take(below + 1) * share
    sides, across = found[:2], found[2]
    weights = ((sides - across * sides[::-1]) / (1 - across**2)).clip(0, 1)
    weights /= np.maximum(weights.sum(0), 1)
    return weights.T, (1 - (weights * sides).sum(0)).clip(0.01, 1)


def sample_steps(values: np.ndarray, most: int, block: int = 256) -> np.ndarray:
    """About `most` steps of `values [..., step]`, in evenly spread blocks that keep their order."""
    steps = values.shape[-1]
    if steps <= most:
        return values
    starts = np.linspace(0, steps - block, most // block).astype(np.intp)
    return np.concatenate([values[..., start : start + block] for start in starts], -1)
