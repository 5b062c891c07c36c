"""Matching a later file to the sensors, channels and time axis of a fit."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import step_length
from stgraph.errors import InputError


def _step(freq: str | int) -> object:
    """Equal for any two spellings of a frequency, such as "60min" and "h"."""
    return (step_length(freq) or to_offset(freq)) if isinstance(freq, str) else freq


@dataclass(frozen=True)
class Layout:
    """What the model was fitted on. Ids are sorted, so the order of columns never matters."""

    ids: Sequence[str]
    channels: Sequence[str]
    freq: str | int
    zone: str | None

    @classmethod
    def of(cls, data: SensorData, covariates: Sequence[str] | None) -> "Layout":
        others = data.channels[1:] if covariates is None else covariates
        zone = getattr(data.times, "tz", None)
        channels = list(dict.fromkeys([data.channels[0], *others]))
        return cls(sorted(data.ids), channels, data.freq, getattr(zone, "key", None))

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


def row_at(data: SensorData, at: Any) -> int:
    """The row of the time `at`, or the last. A stamp with no zone is in the data's."""
    if at is None:
        return len(data.times) - 1
    try:
        stamp = pd.Timestamp(at) if isinstance(data.freq, str) else int(at)
        if isinstance(stamp, pd.Timestamp) and stamp.tz is None:
            stamp = stamp.tz_localize(data.times.tz)
        return int(data.times.get_loc(stamp))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"at must be one of the readings' times, {data.times[0]} to {data.times[-1]} "
            f"in steps of {data.freq}; not {at!r}"
        ) from error
