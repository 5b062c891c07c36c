"""Learning a `Calibration` from held-out errors."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from stgraph.core import evidence
from stgraph.core.correlation import Correlation
from stgraph.core.distribution import SCORES, Calibrated, Calibration, weights_of_scores
from stgraph.core.error_scale import fit_error_scale
from stgraph.core.held_out import HeldOut
from stgraph.core.limits import Limits
from stgraph.core.method import Estimate

_RANKS = 1999  # enough for a level of 99.9
_LEAST_CELLS = 100  # with fewer, errors are taken to be symmetric
_LEAST_PER_BIN = 150
_LEAST_AT_LIMIT = 0.01
# Bins narrow towards the top, where most is at stake and, with many zeros, most happens.
_EDGES = (0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99)
_POOLED_UNITS = 8.0  # units' worth of belief that a bin's errors are shaped like all others
_CONFIDENCE = 0.975
_CLEAR_BELIEF = 0.5  # with less, the median moves only part of the way
_BIAS_CONFIDENCE = 0.998  # every bin is tested, and skewed errors feign a bias


def calibrate(
    held: HeldOut, estimate: Estimate, limits: Limits, *, debias: bool, ahead: bool = False
) -> Calibration:
    """From `estimate` of the cells `held`.

    With `debias`, a clear bias of the mean is removed. `ahead` is the task's `looks_ahead`.
    """
    truth = held.truth
    at_limits = np.stack([truth <= limits.low, truth >= limits.high])
    at_limits &= at_limits.sum(1, keepdims=True) >= _LEAST_AT_LIMIT * len(truth)
    inside = ~(at_limits[0] | at_limits[1])
    if len(truth) < _LEAST_CELLS or inside.sum() < _LEAST_CELLS / 5:
        sizes = np.sort(np.abs(truth - estimate.centre) / held.cells.spread)
        if len(sizes) > _RANKS // 2:
            sizes = _thinned(sizes, _RANKS // 2)
        return Calibration.symmetric(sizes, limits=limits)

    likely = _shifted_either_way(held, estimate) if ahead else truth
    scale, sides = fit_error_scale(replace(held, truth=likely), estimate, limits, inside)
    error = likely - estimate.centre
    # The next unit is not among those seen, and with few of them it often lies further out.
    units = held.unit.max() + 1
    error *= (1 + np.clip(4 / units, 0.5, 1) / (units + 2)) / np.where(error < 0, *sides)
    pooled = _thinned(error[inside], min(len(error), _RANKS))
    calibration = Calibration(pooled[None], limits, scale, at_limits=at_limits.mean(1)[:, None])
    key = calibration.key(estimate, sides[1])
    bins = _bins(key)
    calibration = replace(
        calibration,
        keys=np.array([np.median(key[cells]) for cells in bins]),
        errors=np.stack([_shape(error, held.unit, cells & inside, pooled) for cells in bins]),
        at_limits=np.column_stack([at_limits[:, cells].mean(1) for cells in bins]),
        bias=np.zeros(len(bins)),
    )

    def distribution() -> Calibrated:
        return Calibrated(calibration, estimate, held.cells, sides)

    if debias:
        found = distribution()
        bias = [_bias(likely - found.mean, found.scale, held.unit, cells) for cells in bins]
        calibration = replace(calibration, bias=np.array(bias))
    calibration = _beyond_top(calibration, float(key.max()))

    def belief_in(**change: Any) -> float:
        after = Calibrated(replace(calibration, **change), estimate, held.cells, sides).median
        gain = np.abs(likely - distribution().median) - np.abs(likely - after)
        return evidence.belief(gain, held.unit, _CONFIDENCE) if gain.sum() > 0 else 0.0

    # A network's own median rests on far more cells than these.
    if estimate.median is None or estimate.disagreement is not None or not inside.all():
        shift = min(1.0, belief_in(median_shift=1.0) / _CLEAR_BELIEF)
        calibration = replace(calibration, median_shift=shift)
    if _small_counts(truth) and belief_in(whole=True):
        calibration = replace(calibration, whole=True)
    return replace(calibration, correlation=_correlation(held, distribution()))


def _shifted_either_way(held: HeldOut, estimate: Estimate) -> np.ndarray:
    """The truth, with the shift that all errors share reversed in half of the cells.

    Held-out rows that were colder than forecast show how far off the next ones may be, but not in
    which direction. Skew is no shift: it moves the median or the mean of the errors, not both.
    """
    truth, spread = held.truth, held.cells.spread
    of_median = np.median((truth - estimate.centre) / spread)
    shift = np.median([0, of_median, np.mean((truth - estimate.mean) / spread)])
    half, likely = evidence.sample(len(truth), len(truth) // 2), truth.copy()
    likely[half] -= 2 * shift * spread[half]
    return likely


def _beyond_top(calibration: Calibration, key: float) -> Calibration:
    """With one more `key`, up to which the chance of the lower limit goes on falling."""
    keys, chances = calibration.keys, calibration.at_limits[0]
    if len(keys) < 3 or not 0 < chances[-1] < chances[-3] or key <= keys[-1]:
        return calibration
    rows = np.append(np.arange(len(keys)), -1)
    at_limits = calibration.at_limits[:, rows]
    at_limits[0, -1] *= (chances[-1] / chances[-3]) ** ((key - keys[-1]) / (keys[-1] - keys[-3]))
    return replace(
        calibration,
        keys=np.append(keys, key),
        errors=calibration.errors[rows],
        at_limits=at_limits,
        bias=calibration.bias[rows],
    )


def _thinned(errors: np.ndarray, ranks: int) -> np.ndarray:
    position = np.arange(1, ranks + 1) * (len(errors) + 1) / (ranks + 1)
    return np.interp(position, np.arange(1, len(errors) + 1), np.sort(errors))


def _bins(key: np.ndarray) -> list[np.ndarray]:
    """Masks of the cells between those of `_EDGES` that leave enough of them on both sides."""
    bins, rest = [], np.ones(len(key), bool)
    for edge in np.quantile(key, _EDGES):
        cells = rest & (key <= edge)
        if min(cells.sum(), (rest & ~cells).sum()) >= _LEAST_PER_BIN:
            bins.append(cells)
            rest = rest & ~cells
    return [*bins, rest]


def _shape(
    error: np.ndarray, unit: np.ndarray, cells: np.ndarray, pooled: np.ndarray
) -> np.ndarray:
    """The quantiles of `error` in `cells`, drawn towards `pooled` where they rest on few units."""
    counts = np.bincount(unit[cells])
    if not counts.any():
        return pooled
    units = counts.sum() ** 2 / np.square(counts).sum()
    own = 1 / (1 + _POOLED_UNITS / units + 30 / counts.sum())
    return own * _thinned(error[cells], len(pooled)) + (1 - own) * pooled


def _bias(error: np.ndarray, scale: np.ndarray, unit: np.ndarray, cells: np.ndarray) -> float:
    ratio = error[cells].sum() / scale[cells].sum()
    return float(ratio * evidence.belief(error[cells], unit[cells], _BIAS_CONFIDENCE))


def _small_counts(truth: np.ndarray) -> bool:
    return bool((truth == truth.round()).all() and np.median(np.abs(truth)) <= 5)


def _correlation(held: HeldOut, found: Calibrated) -> Correlation:
    pairs = zip(weights_of_scores(), special.ndtr(SCORES), strict=True)
    variance = sum(weight * np.square(found.raw_quantile(p) - found.mean) for weight, p in pairs)
    deviation = np.sqrt(variance) + 1e-3 * found.scale
    return Correlation.fit(held.truth - found.mean, deviation, held.case, held.step, held.sensor)
