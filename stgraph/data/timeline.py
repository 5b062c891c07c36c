"""Regular time axes: future stamps, calendar features and seasonal periods."""

import math
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from stgraph.data.sensor_data import SensorData

DAY = pd.Timedelta(days=1)
_MOST_SLOTS = 1440
_STEPS_PER_YEAR = {
    offsets.Week: 52,
    offsets.SemiMonthBegin: 24,
    offsets.SemiMonthEnd: 24,
    offsets.MonthBegin: 12,
    offsets.MonthEnd: 12,
    offsets.BusinessMonthBegin: 12,
    offsets.BusinessMonthEnd: 12,
    offsets.QuarterBegin: 4,
    offsets.QuarterEnd: 4,
}


@dataclass(frozen=True)
class Calendar:
    """Each step's place in its local day and week. A count is 1 where there is no such cycle."""

    time_of_day: np.ndarray  # int64 [T], below slots_per_day
    day_of_week: np.ndarray  # int64 [T], below days_per_week; Monday is 0
    slots_per_day: int
    days_per_week: int


def step_length(freq: str | int) -> pd.Timedelta | None:
    """How long a step lasts; None for integer steps, weekdays, weeks, months and longer."""
    if not isinstance(freq, str):
        return None
    offset = to_offset(freq)
    if isinstance(offset, offsets.Day):
        return offset.n * DAY
    return pd.Timedelta(offset) if isinstance(offset, offsets.Tick) else None


def on_wall_clock(wall: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Steps of days and longer in a zone, where a clock change can skip or repeat midnight."""
    return wall.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")


def future_times(data: SensorData, steps: int) -> pd.Index:
    """The `steps` stamps that follow the last row."""
    last, name = data.times[-1], data.times.name
    if not isinstance(data.freq, str):
        return pd.Index(last + data.freq * np.arange(1, steps + 1), name=name)
    step = step_length(data.freq)
    if step is not None and step % DAY:
        return pd.date_range(last, periods=steps + 1, freq=data.freq, name=name)[1:]
    wall = pd.date_range(last.tz_localize(None), periods=steps + 1, freq=data.freq, name=name)
    return on_wall_clock(wall[1:], last.tz)


def calendar(times: pd.Index, freq: str | int) -> Calendar:
    """Calendar features in local time. Steps shorter than a minute share their minute's slot."""
    zeros = np.zeros(len(times), np.int64)
    step = step_length(freq)
    if step is None:
        if freq == "B":
            return Calendar(zeros, times.day_of_week.to_numpy(np.int64), 1, 5)
        return Calendar(zeros, zeros.copy(), 1, 1)
    if step >= 7 * DAY:
        return Calendar(zeros, zeros.copy(), 1, 1)
    slots = min(math.ceil(DAY / step), _MOST_SLOTS)
    seconds = (times.hour * 3600 + times.minute * 60 + times.second).to_numpy(np.int64)
    return Calendar(seconds * slots // 86400, times.day_of_week.to_numpy(np.int64), slots, 7)


def steps_per_year(freq: str | int) -> float:
    """About how many steps make a year; infinite for numbered steps."""
    if not isinstance(freq, str):
        return math.inf
    if step := step_length(freq):
        return 365 * DAY / step
    offset = to_offset(freq)
    return 261 if freq == "B" else _STEPS_PER_YEAR.get(type(offset), 1) / offset.n


def seasonal_periods(freq: str | int) -> tuple[int, ...]:
    """The periods, in steps, that the calendar suggests: day and week, or week and year."""
    if not isinstance(freq, str):
        return ()
    if freq == "B":
        return (5, 261)
    step = step_length(freq)
    if step is None:
        offset = to_offset(freq)
        periods = [_STEPS_PER_YEAR.get(type(offset), 1) / offset.n]
    elif step < DAY:
        periods = [DAY / step, 7 * DAY / step]
    else:
        periods = [7 * DAY / step, round(365 * DAY / step)]
    return tuple(int(period) for period in periods if period > 1 and period == int(period))
