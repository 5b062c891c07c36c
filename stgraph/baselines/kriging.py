"""Kriging of many time steps from one matrix inverse.

With Q the inverse of the kriging matrix, dropping the sensors M leaves the inverse
`Q - Q[:, M] Q[M, M]⁻¹ Q[M, :]`. So a step with gaps costs one solve of the size of its gaps, or
of its readings if those are fewer. That fills the gaps with their own estimates, after which all
steps share their weights.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from stgraph.baselines.layout import SiteLayout, Sites, as_slice
from stgraph.baselines.spatial import Form
from stgraph.baselines.variogram import Variogram
from stgraph.data.spans import spans

_CHUNK = 1 << 20  # numbers in a temporary array
_PLACES = 512  # at a time: their covariances with the sensors then stay in the cache
_LEAST_WEIGHT = 1e-3
_LASTING = 4  # steps that the same gaps last on average, from which they share an inverse
_FEW_GAPS = 8  # in a step: gathering their rows of the inverse beats a product with all of it


class _System(NamedTuple):
    """The kriging matrix in units of the sill, whose last row and column are the level's."""

    matrix: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, sensors: Sites, variogram: Variogram) -> "_System":
        matrix = np.ones((len(sensors) + 1,) * 2)
        matrix[:-1, :-1], matrix[-1, -1] = variogram.among(sensors) / variogram.sill, 0
        return cls(matrix, np.linalg.inv(matrix))


def _solve(matrix: np.ndarray, index: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve the part of `matrix` at each of `index` `[R, m]` for `right` `[R, m, K]`."""
    changes = np.append(True, (index[1:] != index[:-1]).any(1))
    lasting = _LASTING * np.count_nonzero(changes) <= len(index)
    index = index[changes] if lasting else index
    blocks = matrix.take(index[:, :, None] * len(matrix) + index[:, None, :])
    if lasting:
        return np.linalg.inv(blocks)[changes.cumsum() - 1] @ right
    return np.linalg.solve(blocks, right)


def _kept(missing: np.ndarray) -> np.ndarray:
    """`[R, k + 1]`: the k sensors that work in each row, and the level."""
    kept = np.hstack([~missing, np.ones((len(missing), 1), bool)])
    return kept.nonzero()[1].reshape(len(missing), -1)


def _gaps(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows `[R]` that each miss the same number m of sensors, and those `[R, m]`."""
    counts, sensors = missing.sum(1), missing.shape[1]
    columns, ends = np.flatnonzero(missing) % sensors, counts.cumsum()
    for count in np.unique(counts[(counts > 0) & (counts < sensors)]):
        rows = np.flatnonzero(counts == count)
        for span in spans(len(rows), _CHUNK // (count * sensors)):
            yield rows[span], columns[ends[rows[span], None] + np.arange(-count, 0)]


def _completed(values: np.ndarray, system: _System) -> tuple[np.ndarray, np.ndarray]:
    """`values` `[K, T, n]`, which share their gaps, less a level and with the gaps kriged; and that
    level, which is NaN at a step with no reading."""
    missing, (matrix, inverse) = np.isnan(values[0]), system
    # Taking a level out first keeps the digits of readings that share a large offset.
    level = np.fmax.reduce(values, axis=2, keepdims=True)
    result = values - level
    np.copyto(result, 0, where=missing)
    for rows, gone in _gaps(missing):
        known, each = result[:, rows], np.arange(len(rows))[:, None]
        if 2 * gone.shape[1] > missing.shape[1]:
            kept, known = _kept(missing[rows]), np.pad(known, ((0, 0), (0, 0), (0, 1)))
            found = _solve(matrix, kept, known[:, each, kept].transpose(1, 2, 0))
            known[:, each, kept] = found.transpose(2, 0, 1)
            result[:, rows[:, None], gone] = (known @ matrix)[:, each, gone]
            continue
        if gone.shape[1] <= _FEW_GAPS:
            pull = inverse[gone, :-1] @ known.transpose(1, 2, 0)
        else:
            pull = (known @ inverse[:-1])[:, each, gone].transpose(1, 2, 0)
        result[:, rows[:, None], gone] = -_solve(inverse, gone, pull).transpose(2, 0, 1)
    return result, level


def krige_forms(
    values: np.ndarray, layout: SiteLayout, variogram: Variogram, forms: Sequence[Form]
) -> np.ndarray:
    """`[K, T, P]`: as `krige`, for each of K functions of the readings, under the same weights."""
    result = np.empty((len(forms), len(values), len(layout.places)))
    for places, around in layout.neighbourhoods:
        sensors = layout.sensors[around]
        system = _System.of(sensors, variogram)
        to_weights, to_level = system.inverse[:-1, :-1] / variogram.sill, system.inverse[:-1, -1:]
        for rows in spans(len(values), _CHUNK // len(around)):
            local = values[rows].take(around, 1)
            readings, level = _completed(np.stack([form(local) for form in forms]), system)
            level += readings @ to_level
            # The inverse goes with the steps or with the places, whichever are fewer.
            by_step = len(forms) * len(local) <= len(places)
            readings = readings @ to_weights if by_step else readings
            for span in spans(len(places), _PLACES):
                covariance = variogram.covariance(sensors, layout.places[places[span]])
                weights = covariance if by_step else to_weights @ covariance
                result[:, rows, as_slice(places[span])] = readings @ weights + level
    return result


def krige(values: np.ndarray, layout: SiteLayout, variogram: Variogram) -> np.ndarray:
    """Estimates `[T, P]` from readings `[T, N]`; NaN where all sensors in reach are down."""
    return krige_forms(values, layout, variogram, [np.asarray])[0]


def leave_one_out(values: np.ndarray, sensors: Sites, variogram: Variogram) -> np.ndarray:
    """Each reading as kriged from the others of its step; NaN where it is missing or alone."""
    result = np.empty(values.shape)
    for members in sensors.cells:
        around = sensors.around(members)
        local, system = values[:, around], _System.of(sensors[around], variogram)
        inverse = system.inverse
        missing, own = np.isnan(local), np.searchsorted(around, members)
        precision = np.tile(inverse[own, own], (len(values), 1))
        for rows, gone in _gaps(missing):
            if 2 * gone.shape[1] > len(around):
                kept = _kept(missing[rows])
                picks = (kept[..., None] == own).astype(np.float64)
                precision[rows] = np.einsum(
                    "rmn,rmn->rn", picks, _solve(system.matrix, kept, picks)
                )
            else:
                cross = inverse[:, own][gone]
                precision[rows] -= np.einsum("rmn,rmn->rn", cross, _solve(inverse, gone, cross))
        precision[missing[:, own] | ((~missing).sum(1, keepdims=True) < 2)] = np.nan
        missed = _completed(local[None], system)[0][0] @ inverse[:-1, own] / precision
        result[:, members] = local[:, own] - missed
    return result


def error_covariance(sensors: Sites, places: Sites, variogram: Variogram) -> np.ndarray:
    """`[P, P]`: of readings at the places less their estimates, in units of the sill."""
    cross = variogram.covariance(sensors, places) / variogram.sill
    cross = np.vstack([cross, np.ones(len(places))])
    explained = cross.T @ _System.of(sensors, variogram).inverse @ cross
    return variogram.among(places) / variogram.sill - explained


def heaviest(layout: SiteLayout, variogram: Variogram, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[K, P]`: the sensors with the largest kriging weights at each place, and those weights.

    A weight is at least a little, by inverse distance, so that it serves when the others are down.
    """
    count = min(count, len(layout.sensors))
    index = np.empty((len(layout.places), count), np.intp)
    weight = np.empty(index.shape)
    for places, around in layout.neighbourhoods:
        sensors = layout.sensors[around]
        inverse = _System.of(sensors, variogram).inverse[:, :-1]
        for span in spans(len(places), _PLACES):
            asked = layout.places[places[span]]
            found = variogram.covariance(asked, sensors) @ (inverse[:-1] / variogram.sill)
            squares = cdist(asked.embedded, sensors.embedded, "sqeuclidean") + 1e-30
            least = _LEAST_WEIGHT * squares.min(1, keepdims=True) / squares
            found = np.maximum(found + inverse[-1], least)
            top = np.argpartition(found, -count, axis=1)[:, -count:]
            index[places[span]] = around[top]
            weight[places[span]] = np.take_along_axis(found, top, 1)
    return index.T, weight.T
