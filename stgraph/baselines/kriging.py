"""Kriging of many time steps from one matrix inverse.

With Q the inverse of the kriging matrix, dropping the sensors M leaves the inverse
`Q - Q[:, M] Q[M, M]⁻¹ Q[M, :]`. So a step with gaps costs one solve of the size of its gaps.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from stgraph.baselines.layout import SiteLayout, Sites, as_slice, spans
from stgraph.baselines.variogram import Variogram

_CHUNK = 1 << 20  # numbers in a temporary array
_LEAST_WEIGHT = 1e-3


def _inverse(sensors: Sites, variogram: Variogram) -> np.ndarray:
    matrix = np.pad(variogram.among(sensors) / variogram.sill, (0, 1), constant_values=1.0)
    matrix[-1, -1] = 0
    return np.linalg.inv(matrix)


def _gaps(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows `[R]` that each miss the same number m of sensors, and those `[R, m]`."""
    counts, sensors = missing.sum(1), missing.shape[1]
    for count in np.unique(counts[(counts > 0) & (counts < sensors)]):
        rows = np.flatnonzero(counts == count)
        for span in spans(len(rows), _CHUNK // (count * sensors)):
            yield rows[span], missing[rows[span]].nonzero()[1].reshape(-1, count)


def _coefficients(values: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """`[T, n + 1]`: the weight of each sensor's covariance, then the level; NaN with no reading."""
    missing = np.isnan(values)
    # Taking a level out first keeps the digits of readings that share a large offset.
    level = np.fmax.reduce(values, axis=1, keepdims=True)
    result = np.where(missing, 0.0, values - level) @ inverse[:-1]
    for rows, gone in _gaps(missing):
        block = inverse[gone[:, :, None], gone[:, None, :]]
        shift = np.linalg.solve(block, result[rows[:, None], gone][..., None])[..., 0]
        scattered = np.zeros((len(rows), len(inverse)))
        np.put_along_axis(scattered, gone, shift, axis=1)
        result[rows] -= scattered @ inverse
    result[:, -1:] += level
    return result


def krige(values: np.ndarray, layout: SiteLayout, variogram: Variogram) -> np.ndarray:
    """Estimates `[T, P]` from readings `[T, N]`; NaN where all sensors in reach are down."""
    result = np.empty((len(values), len(layout.places)))
    for places, around in layout.neighbourhoods:
        sensors = layout.sensors[around]
        coefficients = _coefficients(values.take(around, 1), _inverse(sensors, variogram))
        weights, level = coefficients[:, :-1] / variogram.sill, coefficients[:, -1:]
        for span in spans(len(places), _CHUNK // len(around)):
            covariance = variogram.covariance(sensors, layout.places[places[span]])
            result[:, as_slice(places[span])] = weights @ covariance + level
    return result


def leave_one_out(values: np.ndarray, sensors: Sites, variogram: Variogram) -> np.ndarray:
    """Each reading as kriged from the others of its step; NaN where it is missing or alone."""
    result = np.empty(values.shape)
    for members in sensors.cells:
        around = sensors.around(members)
        local, inverse = values[:, around], _inverse(sensors[around], variogram)
        missing, own = np.isnan(local), np.searchsorted(around, members)
        precision = np.tile(inverse[own, own], (len(values), 1))
        for rows, gone in _gaps(missing):
            block, cross = inverse[gone[:, :, None], gone[:, None, :]], inverse[:, own][gone]
            precision[rows] -= np.einsum("rmn,rmn->rn", cross, np.linalg.inv(block) @ cross)
        precision[missing[:, own] | ((~missing).sum(1, keepdims=True) < 2)] = np.nan
        result[:, members] = local[:, own] - _coefficients(local, inverse)[:, own] / precision
    return result


def error_covariance(sensors: Sites, places: Sites, variogram: Variogram) -> np.ndarray:
    """`[P, P]`: of readings at the places less their estimates, in units of the sill."""
    cross = variogram.covariance(sensors, places) / variogram.sill
    cross = np.vstack([cross, np.ones(len(places))])
    return variogram.among(places) / variogram.sill - cross.T @ _inverse(sensors, variogram) @ cross


def heaviest(layout: SiteLayout, variogram: Variogram, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[K, P]`: the sensors with the largest kriging weights at each place, and those weights.

    A weight is at least a little, by inverse distance, so that it serves when the others are down.
    """
    count = min(count, len(layout.sensors))
    index = np.empty((len(layout.places), count), np.intp)
    weight = np.empty(index.shape)
    for places, around in layout.neighbourhoods:
        sensors = layout.sensors[around]
        inverse = _inverse(sensors, variogram)[:, :-1]
        for span in spans(len(places), _CHUNK // len(around)):
            asked = layout.places[places[span]]
            found = variogram.covariance(asked, sensors) @ (inverse[:-1] / variogram.sill)
            squares = cdist(asked.embedded, sensors.embedded, "sqeuclidean") + 1e-30
            least = _LEAST_WEIGHT * squares.min(1, keepdims=True) / squares
            found = np.maximum(found + inverse[-1], least)
            top = np.argpartition(found, -count, axis=1)[:, -count:]
            index[places[span]] = around[top]
            weight[places[span]] = np.take_along_axis(found, top, 1)
    return index.T, weight.T
