"""The distributions of sums and means over periods and groups, whose errors partly cancel."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from stgraph.core.correlation import over_time
from stgraph.core.distribution import SCORES, Calibrated, Distribution, weights_of_scores

_MOST_SKEW = 4.0


class Grouping(NamedTuple):
    """Periods of the rows and groups of the columns of `[T, N]` cells.

    Attributes:
        starts: The first row of each period.
        members: `[group, N]`, 1 where a column belongs; None leaves each column alone.
    """

    starts: np.ndarray
    members: sparse.csr_array | None

    def add(self, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        """`[period, group]` sums of `values`, which broadcast to `shape`."""
        sums = np.add.reduceat(np.broadcast_to(values, shape), self.starts, 0, np.float64)
        return sums if self.members is None else (self.members @ sums.T).T


class Totals(Distribution):
    """Of the cells' sums or, with `average`, their means.

    Where errors move as one, a sum's quantiles are the sums of the cells'. Where many cancel, it
    tends to a skewed normal. The share of the deviation that does not cancel mixes the two.

    Args:
        together: The mean correlation of errors among some columns, where the job knows it.
    """

    def __init__(
        self,
        cells: Calibrated,
        grouping: Grouping,
        *,
        average: bool,
        together: Callable[[np.ndarray], float] | None = None,
    ) -> None:
        self._cells, self._grouping, self._together = cells, grouping, together
        self._count = self._add(1.0)
        self._divisor = self._count if average else 1.0
        self.mean = self._add(cells.mean) / self._divisor
        self.ends = [self._add(end) / self._divisor for end in cells.ends]

    def _add(self, values: Any) -> np.ndarray:
        return self._grouping.add(values, self._cells.mean.shape)

    @cached_property
    def _nodes(self) -> np.ndarray:
        """`[score, period, group]`: the quantiles at `SCORES`."""
        cells, add, in_step = self._cells, self._add, []
        second, third = np.zeros((2, *cells.mean.shape))
        for weight, p in zip(weights_of_scores(), special.ndtr(SCORES), strict=True):
            error = cells.raw_quantile(p) - cells.mean
            in_step.append(add(error))
            square = weight * np.square(error)
            second += square
            third += square * error
        each = np.sqrt(second)
        most = np.maximum(add(each), 1e-300)
        variance = _variance(cells, each, self._grouping, self._together)
        deviation = np.minimum(np.sqrt(variance), most)
        left = deviation / most
        skew = left * add(third / np.maximum(second, 1e-300)) / most
        errors = left**3 * np.stack(in_step) + (1 - left**2) * deviation * _skewed(skew)

        # A total is at the lower limit when all of its independent parts are.
        uncertain = np.not_equal(cells.cells.spread, 0)
        count = np.maximum(add(uncertain), 1)
        typical = add(uncertain * np.log(np.maximum(cells.at_limits[0], 1e-300))) / count
        at_low = np.exp(typical / np.maximum(left**2, 1 / count)) * np.isfinite(self.ends[0])
        errors[special.ndtr(SCORES)[:, None, None] <= at_low] = -np.inf
        return np.maximum.accumulate(np.clip(self.mean + errors / self._divisor, *self.ends))

    @cached_property
    def median(self) -> np.ndarray:  # type: ignore[override]
        return self._nodes[len(SCORES) // 2]

    @cached_property
    def scale(self) -> np.ndarray:  # type: ignore[override]
        return self._add(self._cells.scale) / np.sqrt(self._count) / self._divisor

    def raw_quantile(self, p: Any) -> np.ndarray:
        position = np.interp(special.ndtri(p), SCORES, np.arange(len(SCORES)))
        position = np.broadcast_to(position, self.mean.shape)[None]
        below = np.minimum(position.astype(np.intp), len(SCORES) - 2)
        first, second = (np.take_along_axis(self._nodes, below + i, 0) for i in (0, 1))
        return (first + (position - below) * (second - first))[0]


def _variance(
    cells: Calibrated,
    deviation: np.ndarray,
    grouping: Grouping,
    together: Callable[[np.ndarray], float] | None,
) -> np.ndarray:
    correlation, members = cells.calibration.correlation, grouping.members
    if members is None:
        return over_time(deviation, grouping.starts, correlation.own)
    groups = np.split(members.indices, members.indptr[1:-1])
    each = [
        correlation.variance(
            deviation, grouping.starts, group, together(group) if together else None
        )
        for group in groups
    ]
    return np.column_stack(each).clip(0)


def _skewed(skew: np.ndarray) -> np.ndarray:
    """Standardised gamma quantiles at `SCORES`, by Wilson and Hilferty's cube."""
    skew = np.clip(np.where(np.abs(skew) < 1e-3, 1e-3, skew), -_MOST_SKEW, _MOST_SKEW)
    base = 1 + skew * SCORES[:, None, None] / 6 - np.square(skew) / 36
    return 2 / skew * (np.maximum(base, 0) ** 3 - 1)
