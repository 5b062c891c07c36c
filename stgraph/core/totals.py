"""The distributions of sums and means over periods and groups, whose errors partly cancel."""

from collections.abc import Callable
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
        def add(values: Any) -> np.ndarray:
            return grouping.add(values, cells.mean.shape)

        second, third, in_step = np.zeros(cells.mean.shape), np.zeros(cells.mean.shape), []
        for weight, p in zip(weights_of_scores(), special.ndtr(SCORES), strict=True):
            error = cells.raw_quantile(p) - cells.mean
            in_step.append(add(error))
            square = weight * np.square(error)
            second += square
            third += square * error
        each = np.sqrt(second)
        most = np.maximum(add(each), 1e-300)
        deviation = np.minimum(np.sqrt(_variance(cells, each, grouping, together)), most)
        left = deviation / most
        skew = left * add(third / np.maximum(second, 1e-300)) / most

        mean, low, high, count = add(cells.mean), add(cells.low), add(cells.high), add(1.0)
        nodes = left**3 * np.stack(in_step) + (1 - left**2) * deviation * _skewed(skew) + mean
        # A total is at the lower limit when all of its independent parts are.
        typical = add(np.log(np.maximum(cells.at_limits[0], 1e-300))) / count
        at_low = np.exp(typical / np.maximum(left**2, 1 / count))
        nodes = np.where(special.ndtr(SCORES)[:, None, None] <= at_low, low, nodes)

        divisor = count if average else 1.0
        self._nodes = np.maximum.accumulate(np.clip(nodes, low, high)) / divisor
        self.mean, self.low, self.high = mean / divisor, low / divisor, high / divisor
        self.scale = np.maximum(deviation, 1e-3 * add(cells.scale)) / divisor
        self.median = self._nodes[len(SCORES) // 2]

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
        correlation.variance(deviation, grouping.starts, group, together(group) if together else 0)
        for group in groups
    ]
    return np.column_stack(each).clip(0)


def _skewed(skew: np.ndarray) -> np.ndarray:
    """Standardised gamma quantiles at `SCORES`, by Wilson and Hilferty's cube."""
    skew = np.clip(np.where(np.abs(skew) < 1e-3, 1e-3, skew), -_MOST_SKEW, _MOST_SKEW)
    base = 1 + skew * SCORES[:, None, None] / 6 - np.square(skew) / 36
    return 2 / skew * (np.maximum(base, 0) ** 3 - 1)
