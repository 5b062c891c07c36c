"""An exponential variogram with a nugget, pooled over time and fitted by restricted likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from stgraph import space
from stgraph.baselines.layout import Sites, cells

_FIT_ROWS = 4096
_FIT_CELLS = 6
_MAX_LOG_STRETCH = 1.0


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
        ends = (space.embed(sites.points, sites.geographic) @ self.metric for sites in (a, b))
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


def fit_variogram(values: np.ndarray, sensors: Sites, *, universal: bool) -> Variogram:
    """Fit to `[T, N]` readings. `universal` adds anisotropy, and a drift in each covariate."""
    from scipy import optimize  # slow to import, and a saved model does not need it

    values = values[np.linspace(0, len(values) - 1, min(len(values), _FIT_ROWS)).astype(int)]
    groups = [around for _, around in cells(sensors)]
    groups = groups[:: -(-len(groups) // _FIT_CELLS)]
    samples = [sample for group in groups if (sample := _contrasts(values, sensors, group))]
    variance = float(np.mean([np.trace(c) / len(c) for *_, c in samples])) if samples else 1.0
    axes, extent = _frame(sensors)
    centre, spread = sensors.covariates.mean(0), sensors.covariates.var(0)
    per_variance = np.divide(variance, spread, out=np.zeros_like(spread), where=spread > 1e-18)

    def build(p: np.ndarray) -> Variogram:
        stretch, drift = np.eye(len(axes)), np.zeros_like(centre)
        if universal:
            rates, turn = np.linalg.eigh([[p[3], p[4]], [p[4], -p[3]]])
            stretch[:2, :2] = (turn * np.exp(rates)) @ turn.T
            drift = np.exp(p[5:] - 2) * per_variance
        length, sill, nugget = np.exp(p[:3])
        metric = axes @ stretch / (extent * length)
        return Variogram(metric, variance * sill, variance * nugget, centre, drift)

    def cost(p: np.ndarray) -> float:
        model = build(p)
        # A few sensors cannot tell a direction apart, so stretching has to earn its place.
        total = 0.5 * float(np.square(p[3:5]).sum()) + 1e-3 * float(np.square(p[:3]).sum())
        for sites, basis, observed in samples:
            # numpy alone: scipy's BLAS has threads of its own, and taking turns stalls both pools.
            expected = basis.T @ model.among(sites) @ basis / variance
            total += 2 * np.log(np.diag(np.linalg.cholesky(expected))).sum()
            total += np.trace(np.linalg.solve(expected, observed)) / variance
        return total

    bounds = [(-7.0, 5.0), (-7.0, 6.0), (-9.0, 3.0)]
    if universal:
        bounds += [(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH)] * 2 + [(-9.0, 5.0)] * len(centre)
    start = np.zeros(len(bounds))
    start[2] = -1
    if not samples:
        return build(start)
    options = {"ftol": 1e-8, "eps": 1e-6}
    return build(optimize.minimize(cost, start, bounds=bounds, options=options).x)


def _frame(sensors: Sites) -> tuple[np.ndarray, float]:
    """Axes whose first two span the ground under the sensors, and the network's radius."""
    embedded = space.embed(sensors.points, sensors.geographic)
    middle = embedded.mean(0)
    extent = float(np.sqrt(np.square(embedded - middle).sum(1).mean()))
    axes = np.linalg.svd(middle[None])[2][::-1].T if sensors.geographic else np.eye(2)
    return axes, extent if extent > 1e-12 * np.abs(middle).max() else 1.0


def _contrasts(
    values: np.ndarray, sensors: Sites, group: np.ndarray
) -> tuple[Sites, np.ndarray, np.ndarray] | None:
    """The sample covariance of differences between sensors, which no common level enters."""
    counts = np.count_nonzero(~np.isnan(values[:, group]), axis=0)
    group = group[counts > np.median(counts) / 2]
    if len(group) < 3:
        return None
    known = (~np.isnan(values[:, group])).astype(np.float64)
    x = np.nan_to_num(values[:, group])
    x = (x - x.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)) * known
    shared, squares = known.T @ known, np.square(x).T @ known
    semivariance = (squares + squares.T - 2 * x.T @ x) / (2 * np.maximum(shared, 1))
    if semivariance.max() <= 1e-24 * np.nanmax(np.square(values[:, group])):
        return None
    semivariance[shared == 0] = semivariance[shared > 0].mean()
    basis = linalg.helmert(len(group)).T
    # Pairs that share different rows can add up to a matrix that is no covariance.
    spectrum, vectors = np.linalg.eigh(-basis.T @ semivariance @ basis)
    return sensors[group], basis, (vectors * np.maximum(spectrum, 0)) @ vectors.T
