"""What a line usually reads at each time of its day, week or year."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from stgraph.data.seasonality import infer_period
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import calendar, seasonal_periods

SEASONS = 2
_SMOOTHED_SHARE = 1 / 96  # of a day; a year is smoothed over a month
_MONTH = 31


class Season(NamedTuple):
    """Each step's slot, and over how many steps the profile is smoothed."""

    slot: np.ndarray
    smoothing: int = 1


def seasons(data: SensorData) -> list[Season]:
    """At most `SEASONS`, the most telling first."""
    times, freq = data.times, data.freq
    found, rows = calendar(times, freq), np.arange(len(times))
    slots, day = found.slots_per_day, found.day_of_week
    if slots > 1:
        smoothing = 1 + 2 * int(slots * _SMOOTHED_SHARE / 2)
        return [
            Season(found.time_of_day + slots * (day >= 5), smoothing),
            Season(found.time_of_day + slots * day, 2 * smoothing - 1),
        ]
    if found.days_per_week > 1:
        return [Season(day), Season(times.day_of_year.to_numpy(), _MONTH)]
    periods = seasonal_periods(freq) or (infer_period(data),)
    return [Season(rows % each) for each in periods[:SEASONS] if each > 1]


def usual(z: np.ndarray, seen: np.ndarray, season: Season) -> np.ndarray:
    """The mean of the other readings in each step's slot. `z` is 0 where it is not `seen`."""
    steps = len(season.slot)
    members = sparse.csr_array((np.ones(steps, np.float32), (season.slot, np.arange(steps))))
    counted = seen.astype(np.float32)
    total, count = ((members @ x.T).T.take(season.slot, 1) - x for x in (z, counted))
    count += 0.5  # which draws a profile of few readings towards the mean
    total /= count
    if season.smoothing == 1:
        return total
    return ndimage.uniform_filter1d(total, season.smoothing, mode="nearest")
