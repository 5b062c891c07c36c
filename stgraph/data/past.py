"""Readings as a forecaster sees them: from an origin, the last row that it may read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import future_times


@dataclass(frozen=True, eq=False)
class Past:
    """Readings with the stamps that follow them.

    Attributes:
        values: `[T, N, C]`, NaN where missing.
        times: The T stamps, and then those of the furthest forecast.
    """

    values: np.ndarray
    times: pd.Index
    freq: str | int

    @classmethod
    def of(cls, data: SensorData, horizon: int) -> "Past":
        return cls(data.values, data.times.append(future_times(data, horizon)), data.freq)

    def __len__(self) -> int:
        return len(self.values)

    def head(self, rows: int) -> "Past":
        """What was known after the first `rows` rows."""
        return Past(self.values[:rows], self.times[: len(self.times) - len(self) + rows], self.freq)

    @cached_property
    def latest_row(self) -> np.ndarray:
        """`[T, N, C]`: the row of the latest reading up to each row, or -1."""
        rows = np.arange(len(self), dtype=np.int32)[:, None, None]
        return np.maximum.accumulate(np.where(np.isnan(self.values), -1, rows))

    @cached_property
    def latest(self) -> np.ndarray:
        """`[T, N, C]`: the latest reading up to each row, or NaN."""
        return np.take_along_axis(self.values, self.latest_row.clip(0), 0)

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """`[T]` each: the lowest and the highest reading of the forecast channel up to each row."""
        target = self.values[..., 0]
        return (
            np.minimum.accumulate(np.fmin.reduce(target, 1, initial=np.inf)),
            np.maximum.accumulate(np.fmax.reduce(target, 1, initial=-np.inf)),
        )

    def age(self, origins: np.ndarray) -> np.ndarray:
        """`[origin, N]`: steps since the forecast channel was last read; infinite if never."""
        rows = self.latest_row[origins, :, 0]
        return np.where(rows < 0, np.inf, origins[:, None] - rows)

    def at(self, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N]` readings of the forecast channel; NaN outside the data."""
        found = self.values[rows.clip(0, len(self) - 1), :, 0]
        found[(rows < 0) | (rows >= len(self))] = np.nan
        return found


def evenly_spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of `rows`, one from each equal stretch.

    The place within a stretch moves by the golden ratio: a fixed stride could meet a season
    and pick the same hour of every day.
    """
    if len(rows) <= most:
        return rows
    edges = np.arange(most + 1) * len(rows) // most
    offsets = np.arange(most) * (5**0.5 - 1) / 2 % 1
    return rows[edges[:-1] + (offsets * np.diff(edges)).astype(np.int64)]
