"""What a fitted forecaster knows apart from its methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from stgraph.core.method import Cells, Estimate, Fitted, Task
from stgraph.core.records import record
from stgraph.data.inputs import pick
from stgraph.data.past import Past
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import calendar
from stgraph.jobs.forecasting.inputs import fill_input
from stgraph.jobs.forecasting.query import Query
from stgraph.jobs.forecasting.spread import volatility


def closed_slots(data: SensorData) -> np.ndarray:
    """`[day of week, time of day]`: which came at least twice, and never with a reading."""
    clock = calendar(data.times, data.freq)
    rows, read = np.zeros((2, clock.days_per_week, clock.slots_per_day), np.int64)
    slots = clock.day_of_week, clock.time_of_day
    np.add.at(rows, slots, 1)
    np.add.at(read, slots, ~np.isnan(data.values[..., 0]).all(1))
    return (read == 0) & ((rows >= 2) | ((rows.sum(0) >= 2) & (read.sum(0) == 0)))


def past_of(data: SensorData, ids: Sequence[str], horizon: int) -> Past:
    """Conformed `data` in the order of `ids`. A sensor that they lack is all missing."""
    if tuple(ids) != data.ids:
        rows, columns = np.arange(len(data.times)), pd.Index(data.ids).get_indexer(pd.Index(ids))
        data = replace(data, values=pick(data.values, rows, columns), ids=tuple(ids))
    past = Past.of(data, horizon)
    if data.inputs is None:
        return past
    given = {name: data.inputs.at(name, past.times, ids) for name in data.inputs.columns}
    guessed = reduce(
        np.logical_or, map(np.isnan, given.values()), np.zeros((len(past.times), 1), bool)
    )
    return replace(past, known={name: fill_input(x) for name, x in given.items()}, guessed=guessed)


def with_channels(past: Past, channels: np.ndarray) -> Past:
    every = len(channels) == past.values.shape[2]
    return past if every else replace(past, values=past.values[..., channels])


@record("forecasting.task")
@dataclass(frozen=True)
class ForecastTask(Task[Query]):
    """Ids are sorted, so the order of a file's columns never matters.

    Attributes:
        channels: Those that are read. The others never moved, and count as attributes.
        closed: See `closed_slots`.
        constant: `[sensor]`, whether it never moved in the fit.
        usual_step: `[sensor]`, its mean change from one row to the next.
        growth: `[lead, sensor or 1]`, how errors grow.
        floored: Whether the methods' forecasts are raised to 0 until a reading is below it.
    """

    ids: Sequence[str]
    channels: np.ndarray
    leads: np.ndarray
    window: int
    closed: np.ndarray
    constant: np.ndarray
    usual_step: np.ndarray
    growth: np.ndarray
    floored: bool = False

    confidence = 0.95  # forecasts overlap, so the held-out units are not quite independent
    looks_ahead = True

    def past(self, data: SensorData) -> Past:
        return with_channels(past_of(data, self.ids, int(self.leads[-1])), self.channels)

    def cells(self, query: Query) -> Cells:
        past, origins, leads = query
        clock = calendar(past.times[query.rows.ravel()], past.freq)
        closed = self.closed[clock.day_of_week, clock.time_of_day].reshape(*query.rows.shape, 1)
        lowest, highest = (each[origins, None, None] for each in past.extremes)
        flags = {} if past.guessed is None else {"no-input": past.guessed[query.rows]}
        flags["unsupported"] = (past.age(origins) >= self.window)[:, None] | closed
        return Cells(
            spread=volatility(past, origins, leads[-1], self.usual_step) * self.growth,
            hints={"lead": np.log(leads)[:, None]},
            groups={"sensor": np.arange(len(self.ids))},
            flags=flags,
            lowest=lowest,
            highest=highest,
        )

    def answer(
        self, methods: Mapping[str, Fitted[Query]], query: Query
    ) -> tuple[dict[str, Estimate], Cells]:
        estimates, cells = super().answer(methods, query)
        latest = query.past.latest[query.origins, None, :, 0]
        floor = np.where(self.floored & (cells.lowest >= 0), 0, -np.inf)

        def settle(values: np.ndarray) -> np.ndarray:
            # What was learned from the other sensors would set a constant one drifting.
            return np.maximum(np.where(self.constant & ~np.isnan(latest), latest, values), floor)

        return {name: estimate.map(settle) for name, estimate in estimates.items()}, cells
