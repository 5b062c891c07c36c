"""What a network is told of a missing cell: first estimates, and the readings around it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stgraph.baselines.history.bridge import Runs, autocorrelation, kriging_weights
from stgraph.baselines.history.regression import MARGIN, History

REFERENCES = 8
OWN_FEATURES, REFERENCE_FEATURES = 64, 15
_REACH = 12  # readings on either side of a gap, which show how the lines relate just then
_NEAR = 3  # of them, these are read one by one
_FARTHEST = 200.0
_LEAST_SPREAD = 0.002
_LOCAL_RIDGE, _LOCAL_MEMORY, _LOCAL_SHARE = 30.0, 0.7, 0.4
_LASTING = (97, 701)  # steps over which a sensor may have drifted from its sources
_BLOCK_COPIES = 8  # arrays as large as its lines that a block needs at once


class GapFeatures(NamedTuple):
    """Of n cells. `estimate` and `spread` are z-scores; the features are relative to them."""

    estimate: np.ndarray  # [n]
    spread: np.ndarray  # [n]
    distance: np.ndarray  # [n], the logarithm of the steps to the nearest reading
    ends: np.ndarray  # [n, 2], the line's lowest and highest reading
    own: np.ndarray  # [n, OWN_FEATURES]
    references: np.ndarray  # [n, REFERENCES, REFERENCE_FEATURES]


def _mean(values: np.ndarray, real: np.ndarray) -> np.ndarray:
    return np.einsum("...w,...w->...", values, real) / np.maximum(real.sum(-1), 1)


def describe(history: History, line: np.ndarray, row: np.ndarray) -> GapFeatures:
    """The missing cells of `known` lines, in ascending order. There must be some."""
    found: list[np.ndarray] = []
    for block in history.blocks(np.unique(line), _BLOCK_COPIES):
        first, end = np.searchsorted(line, [block[0], block[-1] + 1])
        part = _describe(history, line[first:end], row[first:end])
        found = found or [np.empty((len(line), *x.shape[1:]), np.float32) for x in part]
        for whole, values in zip(found, part, strict=True):
            whole[first:end] = values
    return GapFeatures(*found)


def _describe(history: History, line: np.ndarray, row: np.ndarray) -> GapFeatures:
    lines, local = np.unique(line, return_inverse=True)
    z, seen, fit = history.inner[lines], history.seen[lines], history.fit(lines)
    runs = Runs.of(seen, local, row, _REACH)
    gap, real, straight = runs.gap, runs.real.astype(np.float32), runs.straight
    readings, sides = runs.around(z), runs.nearest()

    def step(values: np.ndarray, offset: int = 0) -> np.ndarray:
        return values[local, np.clip(row + offset, 0, history.steps - 1)]

    def carried(residual: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.einsum("nw,nw->n", residual[:, sides][gap], weights)

    bridged, differences, plain = [], [], []
    typical_residuals, shares = [], []
    for estimate in fit:
        residual = (z - estimate) * seen
        weights, left = kriging_weights(runs, autocorrelation(residual, seen))
        near = runs.around(residual)
        bridged.append(step(estimate) + carried(near, weights))
        typical_residuals.append((np.abs(residual).sum(1) / seen.sum(1)).astype(np.float32)[local])
        shares.append(left)
        halves = (x.reshape(len(near), 2, _REACH) for x in (near, real))
        differences += [*near[:, runs.nearest(2)][gap].T, *_mean(*halves)[gap].T]
        differences += [step(estimate, offset) - step(estimate) for offset in (-1, 1)]
        plain += [left, np.log(typical_residuals[-1] + _LEAST_SPREAD)]
    errors = [x * np.sqrt(left) + 1e-6 for x, left in zip(typical_residuals, shares, strict=True)]
    share = errors[1] ** 4 / (errors[0] ** 4 + errors[1] ** 4)
    estimate = share * bridged[0] + (1 - share) * bridged[1]

    theirs, now = _sources_near(history, lines, runs)
    local_estimate = bridged[1] + _local_regression(
        runs, theirs, now[1], readings, near, step(fit[1]), weights
    )
    estimate += _LOCAL_SHARE * (local_estimate - estimate)
    line_estimate = carried(readings, straight)
    roughness = _mean(np.abs(np.diff(near)), real[:, 1:] * real[:, :-1])[gap]
    spread = (np.minimum(*errors) + roughness) / 2 + _LEAST_SPREAD
    spread += 0.1 * np.abs(estimate - line_estimate) + 0.25 * np.abs(bridged[0] - bridged[1])

    profiles = [history.inner[history.profile(lines, season)] for season in range(2)]
    anomaly = readings - runs.around(profiles[0])
    ends = np.column_stack([z.min(1, where=seen, initial=0), z.max(1, where=seen, initial=0)])[
        local
    ]
    calm = history.fit_calm(lines)
    departure = (history.inner[history.calm(lines)] - calm) * seen
    weights = kriging_weights(runs, autocorrelation(departure, seen))[0]
    calm_usual = history.inner[history.calm(history.profile(lines))]
    calm_estimates = [
        step(calm),
        step(calm) + carried(runs.around(departure), weights),
        step(calm_usual),
    ]
    usual_sides = history.expanded(runs.around(calm_usual)[:, sides], lines[runs.lines, None])
    differences += list((readings[:, sides] - usual_sides)[gap].T)
    jumps = np.abs(np.diff(residual, prepend=np.float32(0)))
    differences += [step(history.usual(np.abs(x), lines)) for x in (z - profiles[0], jumps)]
    differences += [step(x) for x in _lasting((z - fit[0]) * seen, seen)]
    present, overall = history.overall
    before, after = (overall.take(row + offset, mode="clip") for offset in (-1, 1))
    differences += [overall[row] - (before + after) / 2, after - before]
    plain += [present[row], overall[row]]
    estimates = [
        *(history.expanded(values, line) for values in calm_estimates),
        *bridged,
        line_estimate,
        step(fit[0]),
        step(fit[1]) + carried(near, straight),
        step(profiles[0]) + carried(anomaly, straight),
        *map(step, profiles),
        *readings[:, runs.nearest(_NEAR)][gap].T,
        *ends.T,
        local_estimate,
    ]
    differences += [value - estimate for value in estimates]
    distances = np.log(np.minimum(runs.distances(2), _FARTHEST))
    level = np.arcsinh(history.mean[line] / history.scale[line])
    references = _references(history, lines, runs, theirs, now, readings, estimate, spread)
    plain += [*(distances.T / 2), np.log(spread), np.log(roughness / spread + 0.02), level / 2]
    plain += [np.arcsinh(estimate), np.arcsinh(step(profiles[0])), references[..., 0].mean(1)]
    plain += [
        np.log(ends[:, 1] - ends[:, 0] + 1),
        np.log(estimate.clip(*ends.T) - ends[:, 0] + 0.01) / 2,
    ]
    others = history.own[line]
    plain.append(_mean(1.0 * history.seen[others, row[:, None]], others >= 0))
    plain.append(history.rooted[line])
    own = np.vstack([np.arcsinh(np.stack(differences) / spread), plain], dtype=np.float32).T
    return GapFeatures(estimate, spread, distances[:, 1:3].min(1), ends, own, references)


def _lasting(residual: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
    """Moving means of `residual [line, step]`, which is 0 where it is not `seen`."""
    both = np.stack([residual, seen], dtype=np.float32)
    means = (ndimage.uniform_filter1d(both, steps) for steps in _LASTING)
    return [total / (share + np.float32(0.01)) for total, share in means]


def _sources_near(history: History, lines: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """The best sources at the readings around each gap, `[G, K, W]`, and `[3, n, K]` at each cell
    and a step to either side. One that moves against the line is turned over."""
    source, lag, level, _ = (part[lines, :REFERENCES] for part in history.sources)
    first = source % len(history.filled) * history.filled.shape[1] + lag + MARGIN
    sign = np.where(level < 0, np.float32(-1), np.float32(1))
    theirs = history.filled.take(first[runs.lines, :, None] + runs.rows[:, None])
    cell = first[runs.line] + runs.row[:, None]
    at_cell = np.stack([history.filled.take(cell + offset) for offset in (-1, 0, 1)])
    return theirs * sign[runs.lines, :, None], at_cell * sign[runs.line]


def _local_regression(
    runs: Runs,
    theirs: np.ndarray,
    now: np.ndarray,
    readings: np.ndarray,
    residual: np.ndarray,
    fitted: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """What to add to a bridged regression, by a ridge regression of its residuals around the gap.

    How two series relate changes with the wind, the season or the flow.
    """
    around = (readings - residual)[:, None]
    x = np.concatenate([theirs - around, around, np.full_like(around, 3), residual[:, None]], 1)
    apart = np.diff(runs.rows)[:, None].astype(np.float32)
    fresh = (x[..., 1:] - _LOCAL_MEMORY ** np.minimum(apart, 64) * x[..., :-1]) * (apart > 0)
    gram = (fresh @ fresh.swapaxes(1, 2)).astype(np.float64)
    diagonal = np.einsum("gcc->gc", gram)
    diagonal += _LOCAL_RIDGE * diagonal[:, -1:] / apart.shape[-1] + 1e-5 * diagonal + 1e-6
    slopes = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0].astype(np.float32)
    sides = np.einsum("gc,gcw->gw", slopes, x[:, :-1, runs.nearest()])[runs.gap]
    at_cell = np.column_stack([now - fitted[:, None], fitted, np.full_like(fitted, 3)])
    return np.einsum("nc,nc->n", slopes[runs.gap], at_cell) - (weights * sides).sum(1)


def _references(
    history: History,
    lines: np.ndarray,
    runs: Runs,
    theirs: np.ndarray,
    cell: np.ndarray,
    readings: np.ndarray,
    estimate: np.ndarray,
    spread: np.ndarray,
) -> np.ndarray:
    """`[n, REFERENCES, feature]`: each source near the cell, and what it alone would estimate."""
    source, lag, level, change = (part[lines, :REFERENCES] for part in history.sources)
    gap, real = runs.gap, runs.real.astype(np.float32)[:, None]
    sides, own = theirs[..., runs.nearest()][gap], readings[:, None]
    centre, own_centre = _mean(theirs, real), _mean(own, real)
    x, y = (theirs - centre[..., None]) * real, (own - own_centre[..., None]) * real
    xx, xy, yy = (np.einsum("...w,...w->...", a, b) for a, b in ((x, x), (x, y), (y, y)))
    slope = (xy + 1e-3 * np.abs(level[runs.lines])) / (xx + 1e-3)
    missed = np.sqrt(np.maximum(yy - slope * (2 * xy - slope * xx), 0) / (2 * _REACH))
    x, y = np.diff(x), np.diff(y)
    xx, xy, yy = (np.einsum("...w,...w->...", a, b) for a, b in ((x, x), (x, y), (y, y)))
    together, step_slope = xy / np.sqrt(xx * yy + 1e-12), xy / (xx + 1e-4)

    before, now, after = cell
    rows = np.clip(runs.row[:, None] + lag[runs.line], 0, history.steps - 1)
    present = history.seen[source[runs.line], rows] & (source[runs.line] >= 0)
    straight, own_sides = runs.straight, readings[:, runs.nearest()][gap]
    surprise = now - np.einsum("nkw,nw->nk", sides, straight)
    line = (np.einsum("nw,nw->n", own_sides, straight) - estimate)[:, None]
    differences = [
        surprise,
        before - now,
        after - now,
        now - estimate[:, None],
        sides[..., 0] - own_sides[:, :1],
        sides[..., 1] - own_sides[:, 1:],
        line + step_slope[gap] * surprise,
        line + slope[gap] * surprise,
        own_centre[gap] + slope[gap] * (now - centre[gap]) - estimate[:, None],
        missed[gap],
    ]
    found = np.empty((REFERENCE_FEATURES, *now.shape), np.float32)
    found[:5] = present, level[runs.line], 2 * change[runs.line], 2 * together[gap], np.arcsinh(now)
    np.arcsinh(np.stack(differences) / spread[:, None], out=found[5:])
    found *= source[runs.line] >= 0
    return found.transpose(1, 2, 0)
