"""Readings as a forecaster sees them: from an origin, the last row that it may read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.data.spans import spans
from stgraph.data.timeline import future_times

_BLOCK_CELLS, _LEAST_COLUMNS = 250_000, 32


@dataclass(frozen=True)
class _Gathered:
    """`values [T, N, C]` at `rows` of the same shape, looked up only where it is indexed."""

    values: np.ndarray
    rows: np.ndarray

    def __getitem__(self, index: Any) -> np.ndarray:
        shape = self.values.shape
        sensor = np.broadcast_to(np.arange(shape[1])[:, None], shape)[index]
        channel = np.broadcast_to(np.arange(shape[2]), shape)[index]
        return self.values[self.rows[index].clip(0), sensor, channel]


@dataclass(frozen=True, eq=False)
class Past:
    """Readings with the stamps that follow them.

    Attributes:
        values: `[T, N, C]`, NaN where missing.
        times: The T stamps, and then those of the furthest forecast.
        known: By name, inputs `[times, N or 1]` that may be read after an origin too.
        guessed: `[times, N or 1]`, where some known input was not given; None if nowhere.
    """

    values: np.ndarray
    times: pd.Index
    freq: str | int
    known: Mapping[str, np.ndarray] = field(default_factory=dict)
    guessed: np.ndarray | None = None

    @classmethod
    def of(cls, data: SensorData, horizon: int) -> "Past":
        return cls(data.values, data.times.append(future_times(data, horizon)), data.freq)

    def __len__(self) -> int:
        return len(self.values)

    def head(self, rows: int) -> "Past":
        """What was known after the first `rows` rows."""
        times = self.times[: len(self.times) - len(self) + rows]
        head = replace(self, values=self.values[:rows], times=times)
        vars(head).update(latest_row=self.latest_row[:rows], complete=self.complete)
        return head

    def only(self, columns: np.ndarray | slice) -> "Past":
        """Of these sensors, which ascend."""
        if isinstance(columns, np.ndarray) and len(columns) == self.values.shape[1]:
            return self
        known = {name: x[:, columns] if x.shape[1] > 1 else x for name, x in self.known.items()}
        return Past(self.values[:, columns], self.times, self.freq, known)

    @cached_property
    def complete(self) -> bool:
        return not np.isnan(self.values).any()

    @cached_property
    def latest_row(self) -> np.ndarray:
        """`[T, N, C]`: the row of the latest reading up to each row, or -1."""
        rows = np.arange(len(self), dtype=np.int32)[:, None, None]
        if self.complete:
            return np.broadcast_to(rows, self.values.shape)
        found = np.where(np.isnan(self.values), -1, rows)
        return np.maximum.accumulate(found, out=found)

    @property
    def latest(self) -> np.ndarray | _Gathered:
        """`[T, N, C]`, to be indexed: the latest reading up to each row, or NaN."""
        return self.values if self.complete else _Gathered(self.values, self.latest_row)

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


def column_blocks(values: np.ndarray) -> Iterator[slice]:
    """Slices of axis 1, whose temporaries stay small."""
    return spans(values.shape[1], max(_LEAST_COLUMNS, _BLOCK_CELLS // values[:, 0].size))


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
