"""Forecasts that repeat a reading: the last one, or that of a season before.

`origins` are the last rows that may be read. `usual` `[sensor]` stands in where there is none.
"""

import numpy as np

from stgraph.data.metrics import mae
from stgraph.data.past import Past

_SEASONS_TRIED = 4


def last_value(past: Past, origins: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """`[origin, sensor]`: the latest reading."""
    latest = past.latest[origins, :, 0]
    return np.where(np.isnan(latest), usual, latest)


def seasonal_value(
    past: Past, origins: np.ndarray, leads: np.ndarray, period: int, usual: np.ndarray
) -> np.ndarray:
    """`[origin, lead, sensor]`: the latest reading at that point of the season, or the last."""
    rows = origins[:, None] + leads - period * -(-leads // period)
    found = past.at(rows)
    for seasons in range(1, _SEASONS_TRIED):
        np.copyto(found, past.at(rows - seasons * period), where=np.isnan(found))
    return np.where(np.isnan(found), last_value(past, origins, usual)[:, None], found)


def best_period(
    past: Past, origins: np.ndarray, leads: np.ndarray, periods: tuple[int, ...], usual: np.ndarray
) -> int:
    """The one of `periods` whose seasonal values are the closest; 1 if there is none."""
    if len(periods) < 2:
        return max(periods, default=1)
    truth = past.at(origins[:, None] + leads)
    return min(periods, key=lambda p: mae(truth, seasonal_value(past, origins, leads, p, usual)))
