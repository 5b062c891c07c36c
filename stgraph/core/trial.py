"""What a job gives `evaluate`: data to fit on, and cases to score."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.data.rows import rows_between
from stgraph.data.schema import rows_read
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option

if TYPE_CHECKING:
    from stgraph.core.evaluate import Evaluation

Predict = Callable[..., pd.DataFrame]


def split_row(data: SensorData, test: Any) -> int:
    """The first test row: of the last share `test` of the rows, or at the time `test`."""
    rows = rows_read(data)
    if isinstance(test, Real) and (float(test) < 1 or isinstance(data.freq, str)):
        if not 0 < float(test) < 1:
            raise bad_option("test", f"must be a share between 0 and 1, or a time; not {test}")
        row = int(rows * (1 - float(test)) + 1e-9)
        if not 0 < row < rows:
            raise InputError(f"{rows} rows are too few to hold {test:.0%} of them out", "test")
        return row
    if test is None:
        raise bad_option("test", "must be a share between 0 and 1, or a time; not None")
    row = rows_between(data.times[:rows], test, names=("test", "test")).start
    if not row:
        raise bad_option("test", f"leaves no row to fit on: the readings begin at {data.times[0]}")
    return row


@dataclass(frozen=True)
class Plan:
    """The options of `evaluate` that all jobs share.

    Attributes:
        seed: Of whatever the test draws at random, apart from the model's own seed.
        rivals: Whether other models will answer each case through their `predict`.
    """

    test: Any
    folds: int
    seed: int
    rivals: bool = False

    def spans(self, data: SensorData) -> list[range]:
        """The test rows of each fit, which may learn from all rows before them."""
        first, end = split_row(data, self.test), rows_read(data)
        if self.folds > end - first:
            raise InputError(
                f"{option('folds', self.folds)} is more than the {end - first} test rows", "folds"
            )
        edges = first + np.arange(self.folds + 1) * (end - first) // self.folds
        return [range(start, stop) for start, stop in zip(edges[:-1], edges[1:], strict=True)]


@dataclass(frozen=True)
class Case:
    """A query of the job's task, and the readings of the first channel that answer it.

    Attributes:
        truth: NaN where a cell is not scored.
        keys: Whole numbers that broadcast to `truth`. "time" and "sensor" are positions in the
            data given to `evaluate`. A job may add its own, such as "horizon" or "origin" (a row).
        ask: Gets the same cells from another model's `predict`, as an array like `truth`.
        first_channel: Takes that channel from an array that the task answered with.
    """

    query: Any
    truth: np.ndarray
    keys: Mapping[str, Any]
    ask: Callable[[Predict], np.ndarray]
    first_channel: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class Trial:
    """One fit of an evaluation.

    Attributes:
        data: To fit on, as the user would give them.
        cases: Given the fitted estimator, yields the cases, the same ones at each call.
        protocol: One sentence on what is held out.
        new_sensors: Whether the scored sensors are a sample, so that others would score otherwise.
        by: Keys of the cases by which `Evaluation.by` gives scores, besides "sensor".
        finish: Adds the job's own tables to the evaluation's `details`, or columns to its `scores`.
    """

    data: SensorData
    cases: Callable[[Any], Iterable[Case]]
    protocol: str
    new_sensors: bool = False
    by: tuple[str, ...] = ()
    finish: Callable[["Evaluation"], None] = field(default=lambda evaluation: None)


def estimates_in(table: pd.DataFrame, times: pd.Index, ids: Any) -> np.ndarray:
    """`[times, ids]` from a table that `predict` returned; NaN where it has no row."""
    for column in ("time", "sensor", "estimate"):
        if column not in getattr(table, "columns", ()):
            raise bad_option("against", f"needs models whose predict gives the column {column!r}")
    if "channel" in table:
        table = table[table["channel"] == table["channel"].iloc[0]]
    ids = pd.Index(ids)
    rows, columns = times.get_indexer(table["time"]), ids.get_indexer(table["sensor"].astype(str))
    found = np.full((len(times) + 1, len(ids) + 1), np.nan)
    found[rows, columns] = table["estimate"]
    return found[:-1, :-1]
