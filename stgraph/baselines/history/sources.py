"""Which lines predict each line, and at which lag."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stgraph.baselines.history.bridge import sample_steps
from stgraph.data.candidates import find_candidates

LONGEST_LAG = 12
_MOST_STEPS = 4096
_BLOCK_CELLS = 1 << 20
_BY_LEVEL, _BY_CHANGE = 24, 8
_ALL_LINES = 48  # up to here, every line is tried
_CLEAR_GAIN = 2.0  # standard errors by which another lag must beat none


class Sources(NamedTuple):
    """`[line, source]`, best first. A spare place holds the line -1."""

    line: np.ndarray
    lag: np.ndarray  # the source is read this many steps later
    level: np.ndarray  # the correlation of the two lines' anomalies
    change: np.ndarray  # and of their changes from step to step


def find_sources(
    z: np.ndarray,
    usual: np.ndarray,
    seen: np.ndarray,
    usable: np.ndarray,
    related: np.ndarray,
    count: int,
) -> Sources:
    """Each line's `count` best among the `usable`. `related [line, any]` are always tried."""
    seen = sample_steps(seen, _MOST_STEPS)
    level, change = np.empty((2, *seen.shape), np.float32)
    size = max(1, _BLOCK_CELLS // z.shape[1])
    for block in (slice(first, first + size) for first in range(0, len(z), size)):
        anomaly, read = sample_steps(z[block] - usual[block], _MOST_STEPS), seen[block]
        step = np.diff(anomaly, prepend=anomaly[:, :1])
        level[block] = _unit(anomaly, read)
        change[block] = _unit(np.copysign(np.abs(step) ** 0.75, step), read & np.roll(read, 1, 1))
    pool = np.sort(np.hstack([related, _likely(level, change, usable)]), axis=1)
    lines = np.arange(len(pool))[:, None]
    pool[(np.diff(pool, prepend=-1) == 0) | (pool == lines) | ~usable[pool]] = -1
    pool = np.pad(pool, ((0, 0), (0, max(count - pool.shape[1], 0))), constant_values=-1)

    bonus = 2 * _CLEAR_GAIN / np.sqrt(seen.sum(1, keepdims=True) + 1)
    size, parts = max(1, _BLOCK_CELLS // (level.shape[1] * pool.shape[1])), []
    for first in range(0, len(pool), size):
        block = slice(first, first + size)
        both = np.stack([_at_all_lags(x[block], x[pool[block]]) for x in (level, change)])
        both *= pool[block, :, None] >= 0
        # A change that two lines share places the lag more sharply than their levels do.
        strength = np.abs(both[0]) + 2 * np.abs(both[1])
        strength[..., LONGEST_LAG] += bonus[block]
        best = strength.argmax(-1)
        order = np.argsort(-strength.max(-1) * (pool[block] >= 0), axis=1, kind="stable")
        at_best = np.take_along_axis(both, best[None, ..., None], -1)[..., 0]
        found = pool[block], best - LONGEST_LAG, *at_best
        parts.append([np.take_along_axis(part, order[:, :count], 1) for part in found])
    return Sources(*map(np.concatenate, zip(*parts, strict=True)))


def _unit(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    values = values * seen
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)


def _likely(level: np.ndarray, change: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """`[line, any]`: lines that move with each, ahead of it or after it."""
    members = np.flatnonzero(usable)
    if len(members) <= _ALL_LINES:
        return np.tile(members, (len(usable), 1))
    searches = (level, _BY_LEVEL, 0), (change, _BY_CHANGE, LONGEST_LAG)
    searches += ((change[:, ::-1], _BY_CHANGE, LONGEST_LAG),)  # type: ignore[assignment]
    some = slice(None) if usable.all() else members  # a slice makes no copy
    found = [find_candidates(x[some].T, count, max_lead=lead)[0] for x, count, lead in searches]
    pool = np.full((len(usable), sum(part.shape[1] for part in found)), -1)
    pool[members] = members[np.hstack(found)]
    return pool


def _at_all_lags(own: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """`[line, source, lag]`: the products of `own [line, step]` with `sources`."""
    shifted = sliding_window_view(np.pad(own, ((0, 0), (LONGEST_LAG,) * 2)), own.shape[1], 1)
    return sources @ np.ascontiguousarray(shifted[:, ::-1]).swapaxes(1, 2)
