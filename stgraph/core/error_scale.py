"""How large a cell's error tends to be, below and above its estimate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from stgraph.core import evidence
from stgraph.core.held_out import HeldOut
from stgraph.core.limits import Limits
from stgraph.core.method import Cells, Estimate
from stgraph.core.records import record

_MOST_CELLS = 40_000
_LEAST_CELLS = 200  # with fewer, no slopes are fitted
_PENALTIES = (0.002, 0.05, 1.0, 30.0)
_SMALL = 0.02  # of a quantity's mean, added before its logarithm is taken
_WILD = 8.0  # times its expected size, where an error stops counting for more
_GROUP_PRIOR = 6.0  # units' worth of belief that a group is like the rest
_ITERATIONS = 12
_IN_PROPORTION = (-20.0, 20.0, 1.0, 1.0)  # as one of `ErrorScale.terms`


def _sizes(estimate: Estimate, cells: Cells, limits: Limits) -> Iterator[tuple[str, np.ndarray]]:
    """Quantities in the user's units with which errors may grow."""
    yield "spread", cells.spread
    if np.isfinite(limits.low):
        yield "mean above limit", estimate.mean - limits.low
        if estimate.median is not None:
            yield "median above limit", estimate.median - limits.low
    if np.isfinite(limits.high):
        yield "below limit", limits.high - estimate.centre
    if estimate.low is not None and estimate.high is not None:
        yield "lower tail", estimate.centre - estimate.low
        yield "upper tail", estimate.high - estimate.centre
    if estimate.disagreement is not None:
        yield "disagreement", estimate.disagreement


def _features(
    estimate: Estimate, cells: Cells, limits: Limits, small: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Logarithms of sizes relative to the spread, the spread's own, the level, and the hints."""
    spread = np.where(cells.spread > 0, cells.spread, 1.0)
    # Above a lower limit the level's logarithm serves, which suits skewed readings better.
    found = {**cells.hints} if np.isfinite(limits.low) else {"level": estimate.mean, **cells.hints}
    for name, size in _sizes(estimate, cells, limits):
        ratio = spread if name == "spread" else np.maximum(size, 0) / spread + small[name]
        found.setdefault(name, np.log(ratio, dtype=np.float32))
    return found


@record("error-scale")
@dataclass(frozen=True)
class ErrorScale:
    """The task's spread, times a factor that is log-linear in features, times one for each group.

    Attributes:
        terms: For each feature, its lowest and highest value, beyond which nothing is
            extrapolated, and its slopes below and above the estimate.
        constant: Below and above.
    """

    small: Mapping[str, float] = field(default_factory=dict)
    terms: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    constant: tuple[float, ...] = (0.0, 0.0)
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)

    def at(self, estimate: Estimate, cells: Cells, limits: Limits) -> list[np.ndarray]:
        """The scales below and above."""
        scale = cells.spread
        for name, factors in self.groups.items():
            member = cells.groups[name]
            scale = scale * np.append(factors, 1.0)[np.where(member < len(factors), member, -1)]
        logs = [np.full(estimate.mean.shape, constant) for constant in self.constant]
        if self.terms:
            features = _features(estimate, cells, limits, self.small)
            for name, (lowest, highest, *slopes) in self.terms.items():
                feature = np.clip(features[name], lowest, highest)
                for log, slope in zip(logs, slopes, strict=True):
                    log += slope * feature
        return [np.multiply(np.exp(log, out=log), scale, out=log) for log in logs]


def fit_error_scale(
    held: HeldOut, estimate: Estimate, limits: Limits, inside: np.ndarray
) -> tuple[ErrorScale, list[np.ndarray]]:
    """The model, and each cell's scales from one that has not seen its unit.

    Only cells `inside` the limits teach it, as an error that ends at a limit is cut short.
    """
    cells, spread = held.cells, held.cells.spread
    error = np.where(inside, (held.truth - estimate.centre) / spread, 0.0)
    small = {
        name: _SMALL * float(np.mean(np.maximum(size, 0) / spread)) + 1e-9
        for name, size in _sizes(estimate, cells, limits)
    }
    if np.count_nonzero(error) < _LEAST_CELLS or held.unit.max() < 2:
        scale = ErrorScale()
        if "upper tail" in small and inside.mean() < 0.5:
            # Few of these readings left the limit, and a network's tail has seen far more that did.
            scale = ErrorScale(small, {"upper tail": _IN_PROPORTION})
        return scale, scale.at(estimate, cells, limits)
    features = _features(estimate, cells, limits, small)
    ranges = {name: np.quantile(x, [0.001, 0.999]) for name, x in features.items()}
    ranges = {name: r for name, r in ranges.items() if r[1] - r[0] > 1e-4 * np.abs(r).max()}
    x = np.column_stack([np.ones(len(error)), *(features[n].clip(*r) for n, r in ranges.items())])
    centre, width = x.mean(0), x.std(0)
    centre[0], width[0] = 0.0, 1.0
    x = (x - centre) / width

    fold = evidence.fold_of(held.unit)
    sides = [_cross_fit(x, sign * error, fold) for sign in (-1, 1)]
    scales = [np.exp((x @ each[1:].T)[np.arange(len(x)), fold]) for each in sides]
    groups = {}
    for name, member in cells.groups.items():
        ratio = np.abs(error) / np.where(error < 0, *scales)
        groups[name], crossed = _group_factors(np.minimum(ratio, _WILD), member, held.unit)
        scales = [scale * crossed for scale in scales]

    slopes = np.stack([each[0] / width for each in sides], 1)
    terms = {
        name: (*ends.tolist(), *slope.tolist())
        for (name, ends), slope in zip(ranges.items(), slopes[1:], strict=True)
    }
    constant = tuple((slopes[0] - centre @ slopes).tolist())
    return ErrorScale(small, terms, constant, groups), [scale * spread for scale in scales]


def _cross_fit(x: np.ndarray, error: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Coefficients for the positive errors: of all, then without each fold, at the best penalty."""
    rows = np.flatnonzero(error > 0)
    if len(rows) < _LEAST_CELLS / 4:
        rows = np.flatnonzero(error)  # the other side's errors tell the size
    rows = rows[evidence.sample(len(rows), _MOST_CELLS)]
    x, size, fold = x[rows], np.abs(error[rows]), fold[rows]
    used = np.column_stack([np.ones(len(x), bool), fold[:, None] != np.arange(evidence.FOLDS)])
    used[:, ~used.any(0)] = True

    def loss(coefficients: np.ndarray) -> float:
        log = (x @ coefficients[1:].T)[np.arange(len(x)), fold]
        ratio = size * np.exp(-log)
        wild = np.maximum(ratio / _WILD, 1)
        return float(np.mean(log + ratio / wild + _WILD * np.log(wild)))

    return min((_gamma_regression(x, size, used, penalty) for penalty in _PENALTIES), key=loss)


def _gamma_regression(
    x: np.ndarray, size: np.ndarray, used: np.ndarray, penalty: float
) -> np.ndarray:
    """Ridge fits `[F, feature]` of the log of the mean `size`, on the rows `used [row, F]`."""
    share = used / used.sum(0)
    ridge = penalty * np.diag(np.arange(x.shape[1]) > 0)
    inverse = np.linalg.inv(np.stack([(x.T * each) @ x for each in share.T]) + ridge)

    def solve(slope: np.ndarray) -> np.ndarray:
        return np.einsum("fij,fj->fi", inverse, slope)

    # Least squares on logarithms is near enough for Fisher scoring to go on from.
    found = solve((share.T * np.log(size + 0.05 * np.median(size))) @ x)
    for _ in range(_ITERATIONS):
        ratio = np.minimum(size[:, None] * np.exp(-x @ found.T), _WILD)
        found += 0.7 * solve((share * (ratio - 1)).T @ x - found @ ridge)
    return found


def _group_factors(
    ratio: np.ndarray, member: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's shrunken mean of the nonzero `ratio`, and each cell's without its own fold."""
    size, fold = int(member.max()) + 1, evidence.fold_of(unit)
    counted = (ratio > 0) & (member >= 0)
    slot = (member * evidence.FOLDS + fold)[counted]
    totals, counts = (
        np.bincount(slot, weights, size * evidence.FOLDS).reshape(size, evidence.FOLDS)
        for weights in (ratio[counted], None)
    )
    pairs = len(np.unique((unit * size + member)[counted]))
    prior = _GROUP_PRIOR * max(counted.sum() / max(pairs, 1), 2.0)
    total, count = totals.sum(1, keepdims=True) + prior, counts.sum(1, keepdims=True) + prior
    crossed = np.vstack([(total - totals) / (count - counts), np.ones(evidence.FOLDS)])
    return (total / count)[:, 0], crossed[member, fold]
