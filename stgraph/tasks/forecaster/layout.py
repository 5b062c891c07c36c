"""Matching a later file to the sensors, channels and time axis of a fit."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import calendar, step_length
from stgraph.errors import InputError


def _step(freq: str | int) -> object:
    """Equal for any two spellings of a frequency, such as "60min" and "h"."""
    return (step_length(freq) or to_offset(freq)) if isinstance(freq, str) else freq


def _zone(times: pd.Index) -> str | None:
    """A named zone, or UTC. Another fixed offset may hold for one season only."""
    zone = getattr(times, "tz", None)
    return "UTC" if str(zone) == "UTC" else getattr(zone, "key", None)


def _closed(data: SensorData) -> np.ndarray:
    """`[day of week, time of day]`: which came at least twice, and never with a reading."""
    clock = calendar(data.times, data.freq)
    rows, read = np.zeros((2, clock.days_per_week, clock.slots_per_day), np.int64)
    slots = clock.day_of_week, clock.time_of_day
    np.add.at(rows, slots, 1)
    np.add.at(read, slots, ~np.isnan(data.values[..., 0]).all(1))
    return (read == 0) & ((rows >= 2) | ((rows.sum(0) >= 2) & (read.sum(0) == 0)))


@dataclass(frozen=True)
class Layout:
    """What the model was fitted on. Ids are sorted, so the order of columns never matters."""

    ids: Sequence[str]
    channels: Sequence[str]
    freq: str | int
    zone: str | None
    closed: np.ndarray

    @classmethod
    def of(cls, data: SensorData, covariates: Sequence[str] | None) -> "Layout":
        others = data.channels[1:] if covariates is None else covariates
        channels = list(dict.fromkeys([data.channels[0], *others]))
        return cls(sorted(data.ids), channels, data.freq, _zone(data.times), _closed(data))

    def is_closed(self, times: pd.Index) -> np.ndarray:
        """Which of `times`, in the model's zone, were never read in the fit, as a shop's nights."""
        clock = calendar(times, self.freq)
        return self.closed[clock.day_of_week, clock.time_of_day]

    def columns(self, ids: Sequence[str]) -> np.ndarray:
        """The model's column for each of `ids`."""
        columns = pd.Index(self.ids).get_indexer(pd.Index(ids))
        if (columns < 0).any():
            raise InputError(
                f"sensor {ids[int(columns.argmin())]!r} was not in the training data: fit again, "
                "or forecast it as a new series with ColdStart (stgraph coldstart)"
            )
        return columns

    def arrange(self, data: SensorData) -> SensorData:
        """`data` in the model's order and time zone. A sensor that it lacks is all missing."""
        if _step(data.freq) != _step(self.freq):
            raise InputError(f"the model was fitted on steps of {self.freq}, not of {data.freq}")
        # A lone channel's name is often only the file layout's, such as "value".
        names = self.channels if len(data.channels) == len(self.channels) == 1 else data.channels
        for name in self.channels:
            if name not in names:
                raise InputError(f"the readings have no channel {name!r}, only {', '.join(names)}")
        values = np.full((len(data.times), len(self.ids), len(self.channels)), np.nan)
        values[:, self.columns(data.ids)] = data.values[
            ..., [names.index(c) for c in self.channels]
        ]
        times = data.times
        if self.zone and getattr(times, "tz", None):
            times = times.tz_convert(self.zone)
        return dataclasses.replace(
            data, values=values, times=times, ids=tuple(self.ids), channels=tuple(self.channels)
        )
