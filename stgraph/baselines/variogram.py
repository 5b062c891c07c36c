"""An exponential variogram with a nugget, pooled over time and fitted by restricted likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from stgraph.baselines.layout import Sites
from stgraph.baselines.spatial import Form

_FIT_GROUPS = 6  # of neighbours, to which a large network's variogram is fitted
_GROUP_SENSORS = 80
_MAX_LOG_STRETCH = 1.0
_LEAST_STRETCH_PENALTY = 0.5
_SENSORS_FOR_DIRECTION = 25  # with fewer, the penalty on stretching grows quickly
_STEP = 1e-6


@dataclass(frozen=True)
class Variogram:
    """Covariance `sill * exp(-|(p - q) @ metric|) + Σ drift * u_p * u_q`, plus the nugget at p = q.

    Attributes:
        metric: Maps embedded points to units of the range; a multiple of a rotation when isotropic.
        drift: For each covariate u (less its `centre`), the variance of its slope over time.
    """

    metric: np.ndarray
    sill: float
    nugget: float
    centre: np.ndarray
    drift: np.ndarray

    def covariance(self, a: Sites, b: Sites) -> np.ndarray:
        """`[A, B]`, without the nugget."""
        ends = (sites.embedded @ self.metric for sites in (a, b))
        result = cdist(*ends)
        np.exp(np.negative(result, out=result), out=result)
        result *= self.sill
        if self.drift.any():
            result += ((a.covariates - self.centre) * self.drift) @ (b.covariates - self.centre).T
        return result

    def among(self, sensors: Sites) -> np.ndarray:
        """The covariance of the sensors' readings, nugget included."""
        return self.covariance(sensors, sensors) + self.nugget * np.eye(len(sensors))

    @property
    def range(self) -> float:
        """The distance over which correlation falls by a factor e, averaged over directions."""
        return float(np.abs(np.linalg.det(self.metric)) ** (-1 / len(self.metric)))

    def semivariance(self, distance: np.ndarray) -> np.ndarray:
        return self.nugget - self.sill * np.expm1(-distance / self.range)


def fit_variogram(
    values: np.ndarray, sensors: Sites, *, universal: bool, form: Form = np.asarray
) -> Variogram:
    """Fit to `[T, N]` readings in that `form`.

    `universal` adds anisotropy, and a drift in each covariate.
    """
    from scipy import optimize  # slow to import, and a saved model does not need it

    groups = (_contrasts(form(values[:, group]), sensors[group]) for group in _groups(sensors))
    samples = [found for found in groups if found]
    variance = float(np.mean([np.trace(c) / (len(c) - 1) for _, c in samples])) if samples else 1.0
    axes, extent = _frame(sensors)
    centre, spread = sensors.covariates.mean(0), sensors.covariates.var(0)
    per_variance = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-18)

    # The parameters: logarithms of range, sill and nugget; two of stretch; those of the drifts.
    def metric(p: np.ndarray) -> np.ndarray:
        stretch = np.eye(len(axes))
        if universal:
            rates, turn = np.linalg.eigh([[p[3], p[4]], [p[4], -p[3]]])
            stretch[:2, :2] = (turn * np.exp(rates)) @ turn.T
        return axes @ stretch / (extent * np.exp(p[0]))

    def build(p: np.ndarray, unit: float) -> Variogram:
        drift = np.exp(p[5:] - 2) * per_variance if universal else np.zeros_like(centre)
        sill, nugget = (unit * np.exp(p[1:3])).tolist()
        return Variogram(metric(p), sill, nugget, centre, unit * drift)

    bounds = [(-7.0, 5.0), (-7.0, 6.0), (-9.0, 3.0)]
    penalty = [1e-3] * 3
    if universal:
        bounds += [(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH)] * 2 + [(-9.0, 5.0)] * len(centre)
        # A few sensors cannot tell a direction apart, so stretching has to earn its place.
        stretching = max((_SENSORS_FOR_DIRECTION / len(sensors)) ** 2, _LEAST_STRETCH_PENALTY)
        penalty += [stretching] * 2 + [0.0] * len(centre)

    def cost(p: np.ndarray) -> tuple[float, np.ndarray]:
        model, total, slope = build(p, 1.0), float(np.square(p) @ penalty), 2 * p * penalty
        by_metric = np.zeros_like(model.metric)
        for sites, observed in samples:
            deviance, by_own_metric, by_logs = _deviance(model, sites, observed / variance)
            total += deviance
            by_metric += by_own_metric
            slope[1:3] += by_logs[:2]
            if universal:
                slope[5:] += by_logs[2:]
        for i in (0, 3, 4) if universal else (0,):
            moved = metric(p + _STEP * (np.arange(len(p)) == i))
            slope[i] += (by_metric * (moved - model.metric)).sum() / _STEP
        return total, slope

    best = -1.0 * (np.arange(len(bounds)) == 2)
    if samples:
        best = optimize.minimize(cost, best, jac=True, bounds=bounds, options={"ftol": 1e-7}).x
    return build(best, variance)


def _deviance(
    model: Variogram, sites: Sites, observed: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """-2 log restricted likelihood, and its gradients: by the metric, and by the logarithms of
    the sill, the nugget and the drifts."""
    points, covariates = sites.embedded - sites.embedded.mean(0), sites.covariates - model.centre
    scaled = points @ model.metric
    distance = cdist(scaled, scaled)
    field = model.sill * np.exp(-distance)
    expected = field + (covariates * model.drift) @ covariates.T + model.nugget * np.eye(len(sites))
    # numpy alone: scipy's BLAS has threads of its own, and taking turns stalls both pools.
    precision = np.linalg.inv(expected)
    level = precision.sum(0)
    precision -= np.outer(level, level) / level.sum()
    determinant = 2 * np.log(np.linalg.cholesky(expected).diagonal()).sum() + np.log(level.sum())
    by_expected = precision - precision @ observed @ precision
    by_field = by_expected * field
    pairs = by_field / np.where(distance > 0, distance, np.inf)
    by_metric = 2 * points.T @ (pairs @ scaled - pairs.sum(1, keepdims=True) * scaled)
    by_drift = model.drift * ((by_expected @ covariates) * covariates).sum(0)
    by_logs = np.r_[by_field.sum(), model.nugget * np.trace(by_expected), by_drift]
    return float(determinant + (precision * observed).sum()), by_metric, by_logs


def _groups(sensors: Sites) -> list[np.ndarray]:
    cells = sensors.cells
    if len(cells) == 1:
        return cells
    picks = np.linspace(0, len(cells) - 1, _FIT_GROUPS).astype(int)
    middles = sensors[np.array([cells[pick][0] for pick in picks])]
    return list(sensors.nearest(middles, _GROUP_SENSORS)[1])


def _frame(sensors: Sites) -> tuple[np.ndarray, float]:
    """Axes whose first two span the ground under the sensors, and the network's radius."""
    embedded = sensors.embedded
    middle = embedded.mean(0)
    extent = float(np.sqrt(np.square(embedded - middle).sum(1).mean()))
    axes = np.linalg.svd(middle[None])[2][::-1].T if sensors.geographic else np.eye(2)
    return axes, extent if extent > 1e-12 * np.abs(middle).max() else 1.0


def _contrasts(values: np.ndarray, sensors: Sites) -> tuple[Sites, np.ndarray] | None:
    """The sample covariance of differences between sensors, which no common level enters."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    group = np.flatnonzero(counts > np.median(counts) / 2)
    if len(group) < 3:
        return None
    values = values.take(group, 1)
    known = ~np.isnan(values)
    x, known = np.where(known, values, 0.0), known.astype(np.float64)
    x = (x - x.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)) * known
    shared, squares = known.T @ known, np.square(x).T @ known
    semivariance = (squares + squares.T - 2 * x.T @ x) / (2 * np.maximum(shared, 1))
    if semivariance.max() <= 1e-24 * np.nanmax(np.square(values)):
        return None
    semivariance[shared == 0] = semivariance[shared > 0].mean()
    basis = linalg.helmert(len(group)).T
    # Pairs that share different rows can add up to a matrix that is no covariance.
    spectrum, vectors = np.linalg.eigh(-basis.T @ semivariance @ basis)
    vectors = basis @ vectors
    return sensors[group], (vectors * np.maximum(spectrum, 0)) @ vectors.T
