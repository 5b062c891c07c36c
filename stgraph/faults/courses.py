"""The courses that a network's series take, as a Gaussian process over the rows of a short record.

The covariance of two rows is that which the other sensors show, plus noise and a slow wander. So
seasons, promotions and trends are usual as far as the network has them, and no references need be
chosen, which in a short record would correlate by chance.
"""

from typing import NamedTuple

import numpy as np

from stgraph.faults.ranges import blocks, median, quantiles

# The variance of what the sensors share, and of a wander, over that of the noise. Each sensor
# takes the blend that suits it best.
_BLENDS = ((4, 2), (0.3, 0), (4, 0), (40, 0), (0.3, 2), (20, 60))
_MEMORY = 0.95  # of the wander, from one row to the next
_FREE_LEVEL = 1e4
_RIDGE = 0.02  # of a row's variance
_ROUNDS = 3


class Match(NamedTuple):
    """`[n]` of the shape that accounts best for each series.

    Attributes:
        evidence: Its log likelihood ratio.
        shape: Its row among the shapes.
        size: Its multiple, in the units of the series.
    """

    evidence: np.ndarray
    shape: np.ndarray
    size: np.ndarray


class Courses:
    """Learned from `[N, T]` series that are not constant, with NaN where they are missing.

    Attributes:
        likeness: The variance of the commonest course, over the most that chance gives.
    """

    def __init__(self, series: np.ndarray) -> None:
        sensors, length = series.shape
        self._count = np.count_nonzero(~np.isnan(series), axis=1)
        self._z, self._unit = _z_scores(series.astype(float))
        shared, weight = _shared(self._z)
        variances = np.linalg.eigvalsh(shared)
        self.likeness = variances[-1] / (1 + np.sqrt(length / sensors)) ** 2
        noise, rows = np.median(variances) + _RIDGE, np.arange(length)
        wander = _MEMORY ** np.abs(rows - rows[:, None])
        self._blends = []
        for common, slow in _BLENDS:
            covariance = np.eye(length) + common * shared / noise + slow * wander + _FREE_LEVEL
            volume = np.linalg.slogdet(covariance)[1]
            self._blends.append((np.linalg.inv(covariance), volume, common * weight / noise))

    def match(
        self, families: list[np.ndarray], columns: np.ndarray, *, rough: bool = False
    ) -> list[Match]:
        """The best of each family of float32 shapes `[M, T]` for each of `columns`.

        If `rough`, under the first blend alone.
        """
        z, half = self._z[columns], self._count[columns] / 2
        without, tried = np.full(len(z), np.inf), []
        for precision, volume, weight in self._blends[: 1 if rough else None]:
            pull = z @ precision
            misfit = np.maximum((pull * z).sum(1), 1e-9)
            at, fit, norm = np.stack([_best_fit(pull, precision, shapes) for shapes in families], 1)
            # Take the sensor's own part out of the covariance (Sherman and Morrison).
            rest = np.maximum(1 - weight[columns] * misfit, 1e-6)
            misfit, fit, norm = misfit / rest, fit / rest, norm + weight[columns] * fit**2 / rest
            spread = (volume + np.log(rest)) / z.shape[1]
            without = np.minimum(without, half * (np.log(misfit) + spread))
            left = np.maximum(misfit - fit**2 / norm, 1e-6 * misfit)
            tried.append([half * (np.log(left) + spread), at, fit / norm])
        table = np.array(tried)
        loss, at, size = np.take_along_axis(table, table[:, :1].argmin(0)[None], 0)[0]
        return list(map(Match, without - loss, at.astype(np.intp), size * self._unit[columns]))


def _best_fit(pull: np.ndarray, precision: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """`[3, n]`: each series' best shape, their product, and the shape's product with itself."""
    norms = np.einsum("mt,mt->m", shapes @ precision.astype(np.float32), shapes)
    quick, parts = pull.astype(np.float32), []
    for block in blocks(len(pull), 4 * len(shapes)):
        products = np.abs(quick[block] @ shapes.T)
        products *= norms**-0.5
        parts.append(products.argmax(1))
    at = np.concatenate(parts)
    return np.array([at, (pull * shapes[at]).sum(1), norms[at]])


def _z_scores(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `[N, T]`, and their `[N]` unit."""
    low, centre, high = quantiles(series, [0.1, 0.5, 0.9])[..., None]
    unit = np.maximum(high - low, np.nanstd(series, axis=1, keepdims=True))
    return (series - centre) / unit, unit[:, 0]


def _shared(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `[T, T]` covariance of `z`, and each sensor's weight in it. Fills the gaps of `z`."""
    missing, rows, common = np.isnan(z), np.arange(z.shape[1]), np.nan_to_num(median(z.T))
    counts = missing.sum(1)
    for column in np.flatnonzero(counts):
        seen = ~missing[column]
        z[column] = common + np.interp(rows, rows[seen], (z[column] - common)[seen])
    z -= z.mean(1, keepdims=True)
    misfit = (z**2).sum(1)
    for left in reversed(range(_ROUNDS)):
        # Each sensor has one vote, however far a fault takes it (Tyler's estimator).
        weight = 1 / np.maximum(misfit, 1e-6)
        weight /= (weight @ z**2).mean()
        shared = (z.T * weight) @ z
        if left:
            precision = np.linalg.inv(shared + _RIDGE * np.eye(len(rows)) + 1)
            for count in np.unique(counts[counts > 0]):
                columns = np.flatnonzero(counts == count)
                for block in blocks(len(columns), count**2):
                    _fill(z, columns[block], missing, precision)
            misfit = ((z @ precision) * z).sum(1)
    return shared, weight


def _fill(z: np.ndarray, columns: np.ndarray, missing: np.ndarray, precision: np.ndarray) -> None:
    """Give the gaps of `columns`, which have equally many, their likeliest values."""
    gaps = np.nonzero(missing[columns])[1].reshape(len(columns), -1)
    pull = np.take_along_axis(z[columns] @ precision, gaps, 1)[..., None]
    change = np.linalg.solve(precision[gaps[:, :, None], gaps[:, None]], pull)
    z[columns[:, None], gaps] -= change[..., 0]
