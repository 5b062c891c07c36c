"""Some columns of the readings, gathered only for the rows that are needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stgraph.baselines.layout import Index, as_slice

_SAMPLE_ROWS = (200, 4096)
_SAMPLE_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Series:
    """`table[:, columns]`, `[T, N]`, without the copy. Index it by rows, and do not write to it."""

    table: np.ndarray
    columns: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Index) -> np.ndarray:
        rows = rows if isinstance(rows, slice) else as_slice(rows)
        if isinstance(rows, slice) or 2 * len(self.columns) > self.table.shape[1]:
            part, columns = self.table[rows], as_slice(self.columns)
            return part[:, columns] if isinstance(columns, slice) else part.take(columns, 1)
        return self.table[np.ix_(rows, self.columns)]

    def only(self, sensors: Index) -> "Series":
        part = Series(self.table, self.columns[sensors])
        vars(part)["working"] = self.working  # of the table, which a fold need not read again
        return part

    @cached_property
    def working(self) -> np.ndarray:
        """The rows in which the table has a reading."""
        return np.flatnonzero(~np.isnan(self.table).all(1))

    @cached_property
    def sample_rows(self) -> np.ndarray:
        """Enough to fit on. They are drawn, since a stride could meet one hour of the day only."""
        count = int(np.clip(_SAMPLE_CELLS // len(self.columns), *_SAMPLE_ROWS))
        return np.sort(np.random.default_rng(0).permutation(self.working)[:count])
