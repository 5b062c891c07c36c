"""The range that readings keep to: given by the user, or seen where they pile up."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from stgraph.core.method import Cells
from stgraph.core.records import record
from stgraph.errors import bad_option

_LEAST_TIES = 8
_LEAST_SHARE = 0.001
_NEAR = 0.02  # of a share's range


def check_limits(limits: Any) -> None:
    if limits is None:
        return
    pair = isinstance(limits, list | tuple | np.ndarray) and len(limits) == 2
    if pair and all(end is None or isinstance(end, Real) for end in limits):
        low, high = _ends(limits)
        if low < high:
            return
    raise bad_option("limits", f"must be a lowest and a highest value, or None; not {limits!r}")


def _ends(limits: Any) -> tuple[float, float]:
    low, high = (None, None) if limits is None else limits
    return -np.inf if low is None else float(low), np.inf if high is None else float(high)


@record("limits")
@dataclass(frozen=True)
class Limits:
    """`low` and `high` are infinite where there is none. The given ones hold whatever is read."""

    low: float = -np.inf
    high: float = np.inf
    low_given: bool = False
    high_given: bool = False

    @classmethod
    def fit(cls, values: np.ndarray, given: Any = None) -> "Limits":
        """From one channel's readings `[T, N]`."""
        lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        low, high = 0.0 if lowest >= 0 else -np.inf, np.inf
        if lowest and _piles_up(values, lowest, -1):
            low = float(lowest)
        if _piles_up(values, highest, 1):
            high = float(highest)
        if 0 <= lowest <= _NEAR and 1 - _NEAR <= highest <= 1 and _nears_one_often(values):
            high = 1.0
        least, most = _ends(given)
        low, high = (low if low < most else -np.inf), (high if high > least else np.inf)
        has_low, has_high = bool(np.isfinite(least)), bool(np.isfinite(most))
        return cls(least if has_low else low, most if has_high else high, has_low, has_high)

    def at(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The limits of these cells. A thermometer fitted in summer may still go below zero."""
        return (
            np.where(self.low_given | (cells.lowest >= self.low), self.low, -np.inf),
            np.where(self.high_given | (cells.highest <= self.high), self.high, np.inf),
        )


def _returns(inside: np.ndarray) -> int:
    """How often a series enters the cells `inside`: a constant or a stuck one does so once."""
    return int((inside[1:] & ~inside[:-1]).sum())


def _piles_up(values: np.ndarray, end: float, sign: int) -> bool:
    """Whether far more readings equal `end` than any of the next few values inside it."""
    at_end = values == end
    if _returns(at_end) < _LEAST_TIES or at_end.sum() < _LEAST_SHARE * (values == values).sum():
        return False
    rest = sign * values[~at_end & (values == values)]
    counts = np.unique(rest, return_counts=True)[1]
    # With few distinct values, as of a switch or a clean wave, every one of them is a pile.
    return len(counts) >= _LEAST_TIES and at_end.sum() > 1.5 * counts[-4:].mean()


def _nears_one_often(values: np.ndarray) -> bool:
    """As a share of capacity does, and a trend that happens to end near 1 does not."""
    return _returns(values >= 1 - 2.5 * _NEAR) >= _LEAST_TIES
