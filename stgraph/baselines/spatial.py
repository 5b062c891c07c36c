"""Estimates `[T, P]` at places as weighted means of readings `[T, N]`, which may hold NaN.

Each gives NaN where no sensor that it draws on has a reading.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stgraph import space
from stgraph.baselines.layout import SiteLayout, as_slice
from stgraph.data.spans import spans

_CHUNK = 1 << 20  # numbers in a temporary array
_CACHED = 1 << 16
_KERNEL_CUT = 0.1

Form = Callable[[np.ndarray], np.ndarray]
"""A function of each reading, such as its root. It keeps NaN."""


def weighted_sums(values: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of the readings, and the weight behind it; `weights` is `[P, N]`."""
    known = ~np.isnan(values)
    return np.where(known, values, 0.0) @ weights.T, known.astype(np.float64) @ weights.T


def _weighted_mean(values: np.ndarray, weights: Any) -> np.ndarray:
    total, weight = weighted_sums(values, weights)
    return total / np.where(weight > 0, weight, np.nan)


def moments(values: np.ndarray, form: Form = np.asarray) -> tuple[np.ndarray, np.ndarray]:
    """`[T, 1]`: the mean and the standard deviation of each step's readings, in that `form`."""
    mean, deviation = np.empty((2, len(values), 1))
    for rows in spans(len(values), _CACHED // values.shape[1]):
        missing = np.isnan(values[rows])
        count = values.shape[1] - np.count_nonzero(missing, axis=1, keepdims=True)
        count = np.where(count > 0, count, np.nan)
        part = np.where(missing, 0.0, form(values[rows]))
        mean[rows] = part.sum(1, keepdims=True) / count
        part -= mean[rows]
        part[missing] = 0
        deviation[rows] = np.sqrt(np.einsum("tn,tn->t", part, part)[:, None] / count)
    return mean, deviation


def _by_distance(
    values: np.ndarray, layout: SiteLayout, kernel: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    result = np.empty((len(values), len(layout.places)))
    for places, around in layout.neighbourhoods:
        local, sensors = values.take(around, 1), layout.sensors[around]
        for span in spans(len(places), _CHUNK // len(around)):
            points = layout.places.points[places[span]]
            distance = space.distances(points, sensors.points, sensors.geographic)
            result[:, as_slice(places[span])] = _weighted_mean(local, kernel(distance))
    return result


def inverse_distance(values: np.ndarray, layout: SiteLayout) -> np.ndarray:
    """Weights 1 / d². Sensors at the place itself share all the weight while they work."""
    return _by_distance(values, layout, lambda d: 1 / np.square(np.maximum(d, 1e-30)))


def edge_mean(values: np.ndarray, layout: SiteLayout, width: float) -> np.ndarray:
    """Weights from the edges, in both directions; without edges, `exp(-(d / width)²)` from 0.1."""
    if layout.edges is not None:
        return _weighted_mean(values, layout.links()[len(layout.sensors) :])

    def kernel(distance: np.ndarray) -> np.ndarray:
        weight = np.exp(-np.square(distance / width))
        return weight * (weight >= _KERNEL_CUT)

    return _by_distance(values, layout, kernel)


def nearest_working(values: np.ndarray, layout: SiteLayout) -> tuple[np.ndarray, np.ndarray]:
    """The reading of the nearest sensor that has one, and the distance to it."""
    distance, index = layout.nearest
    reading, reach = values.take(index, 1), np.tile(distance, (len(values), 1))
    missing = np.isnan(reading)
    reach[missing] = np.inf
    row, place = np.nonzero(missing & ~np.isnan(values).all(1, keepdims=True))
    tried = 1
    while len(row):
        asked, slot = np.unique(place, return_inverse=True)
        distance, index = layout.sensors.nearest(layout.places[asked], 4 * tried)
        # From rank 0 again: sensors at equal distances may be listed in another order now.
        for rank in range(index.shape[1]):
            found = values[row, index[slot, rank]]
            works = ~np.isnan(found)
            reading[row[works], place[works]] = found[works]
            reach[row[works], place[works]] = distance[slot[works], rank]
            row, place, slot = row[~works], place[~works], slot[~works]
            if not len(row):
                break
        tried *= 4
    return reading, reach


def mean_and_trimmed(
    values: np.ndarray, index: np.ndarray, weight: np.ndarray, trim: float, form: Form = np.asarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the sensors `index` `[K, P]` under `weight` `[K, P]`; and that of their `form`,
    which must rise, without the share `trim` of the weight at each end of their readings."""
    mean, trimmed = np.empty((2, index.shape[1], len(values)))
    used = np.bincount(index.ravel(), minlength=values.shape[1]) > 0
    series, index = np.ascontiguousarray(values.compress(used, 1).T), (used.cumsum() - 1)[index]
    formed = np.nan_to_num(form(series))
    for places in spans(index.shape[1], _CACHED // len(index) // max(len(values), 1)):
        x = series[index[:, places]]
        missing = np.isnan(x)
        x[missing] = 0
        share = weight[:, places, None] * ~missing
        total = share.sum(0)
        share /= np.where(total > 0, total, np.nan)
        # The weight below each reading: comparing a few pairs is quicker than sorting each cell.
        below = np.zeros_like(share)
        for i in range(1, len(x)):
            lower = x[:i] <= x[i]
            below[i] += (share[:i] * lower).sum(0)
            below[:i] += share[i] * ~lower
        kept = (below + share).clip(trim, 1 - trim) - below.clip(trim, 1 - trim)
        mean[places] = (share * x).sum(0)
        trimmed[places] = (kept * formed[index[:, places]]).sum(0) / (1 - 2 * trim)
    return mean.T.copy(), trimmed.T.copy()
