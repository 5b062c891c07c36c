"""Series that explain the readings and are never estimated: prices, promotions, the weather."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Inputs:
    """Inputs on a time axis of their own, which has the readings' step and may pass their ends.

    Attributes:
        ids: The series that the columns of shape `[time, series]` describe.
        columns: By name, float64 `[time, series]`, or `[time]` for an input that all series
            share. NaN is missing.
        categories: For each input that is text, its values. Its column holds their positions.
        ahead: The inputs that the files gave beyond the target's last reading. A slice of the
            readings leaves it as it is, so that cutting the past makes no input known.
    """

    times: pd.Index
    columns: Mapping[str, np.ndarray]
    ids: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ahead: tuple[str, ...] = ()

    def at(self, name: str, times: pd.Index, ids: Sequence[str]) -> np.ndarray:
        """`[times, ids]`, or `[times, 1]` for a shared input; NaN where it is not given."""
        column = self.columns[name]
        if column.ndim == 1:
            return pick(column[:, None], self.times.get_indexer(times), np.zeros(1, np.intp))
        series = pd.Index(self.ids).get_indexer(pd.Index(ids))
        return pick(column, self.times.get_indexer(times), series)


def pick(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`table[rows][:, columns]`, with NaN at the positions -1."""
    found = table[np.ix_(rows, columns)]
    found[rows < 0] = found[:, columns < 0] = np.nan
    return found
