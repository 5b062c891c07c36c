"""Curves by age: a regression over series whose errors each have a level and a memory."""

from typing import NamedTuple

import numpy as np

_START = np.log([0.3, 0.3, 2.0, 0.2, 0.7, 0.05, 0.02, 0.02])
_TRIALS = 200
_COMMON = 0.25  # the variance of a coefficient of the level or the season


class Widths(NamedTuple):
    """How many columns of each kind a row has, in their order."""

    common: int
    ages: int
    inputs: int
    attributes: int


class Variances(NamedTuple):
    """Of a series' own level, its drift and its noise, and of three kinds of coefficient."""

    level: float
    drift: float
    memory: float  # steps over which the drift fades
    noise: float
    opening: float  # the share of level and drift in the first step, which is often only a part
    ages: float
    inputs: float
    attributes: float

    def covariance(self, ages: np.ndarray) -> np.ndarray:
        apart = np.abs(ages[:, None] - ages)
        share = np.where(ages == 0, min(self.opening, 1), 1)
        lasting = self.level + self.drift * np.exp(-apart / self.memory)
        return lasting * np.outer(share, share) + self.noise * (apart == 0)

    def prior(self, widths: Widths) -> np.ndarray:
        """The variance of each coefficient."""
        return np.repeat([_COMMON, self.ages, self.inputs, self.attributes], widths)


def _factor(covariance: np.ndarray, seen: np.ndarray) -> np.ndarray:
    both = seen[:, None] & seen[..., None]
    return np.linalg.cholesky(np.where(both, covariance, np.eye(len(covariance))))


def whiten(rows: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """`rows [series, age, F + 1]` with independent errors, and half the log determinant.

    The last column is the target. A whitened row depends on no later age, so the rows before any
    date are those of the data before that date.
    """
    seen = ~np.isnan(rows[..., -1])
    factor = _factor(covariance, seen)
    white = np.linalg.inv(factor) @ np.where(seen[..., None], rows, 0)
    return white, float(np.log(np.einsum("sii->si", factor)).sum())


def coefficients(white: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, float]:
    """From whitened rows `[n, F + 1]`; also their negative log evidence, up to a constant."""
    gram = white.T @ white
    system = gram[:-1, :-1] + np.diag(1 / prior)
    found = np.linalg.solve(system, gram[:-1, -1])
    misfit = gram[-1, -1] - found @ gram[:-1, -1]
    return found, float(misfit + np.linalg.slogdet(system)[1] + np.log(prior).sum()) / 2


def fit_variances(rows: np.ndarray, ages: np.ndarray, widths: Widths) -> Variances:
    """The likeliest ones for `rows`."""
    from scipy import optimize  # slow to import, and a saved model does not need it

    def cost(logs: np.ndarray) -> float:
        variances = Variances(*np.exp(logs))
        white, determinant = whiten(rows, variances.covariance(ages))
        evidence = coefficients(white.reshape(-1, rows.shape[-1]), variances.prior(widths))[1]
        return determinant + evidence + np.square(logs - _START).sum() / 8

    simplex = np.vstack([_START, _START - np.eye(len(_START))])
    options = {"maxfev": _TRIALS, "initial_simplex": simplex, "fatol": 0.2, "xatol": 0.2}
    return Variances(
        *np.exp(optimize.minimize(cost, _START, method="Nelder-Mead", options=options).x)
    )


def condition(missed: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance `[series, step]` of errors that are known where `missed` is not NaN."""
    seen = ~np.isnan(missed)
    some = seen.any(0)
    seen, inverse = seen[:, some], np.linalg.inv(_factor(covariance[some][:, some], seen[:, some]))
    gain = inverse @ (covariance[some] * seen[..., None])
    white = inverse @ np.nan_to_num(missed[:, some, None])
    return (gain * white).sum(1), covariance.diagonal() - np.square(gain).sum(1)
