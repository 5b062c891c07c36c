"""How large a forecast's error is likely to be, before held-out errors have their say."""

import numpy as np

from stgraph.data.past import Past
from stgraph.jobs.forecasting.query import Query

_RECENT_STEPS = 24
_STALE_WIDENING = 3.0
_CONSTANT_STEP = 1e-3  # of the typical step


def known_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """The mean of the values that are not NaN; NaN where there is none."""
    count = np.count_nonzero(~np.isnan(values), axis)
    return np.nansum(values, axis) / np.where(count > 0, count, np.nan)


def usual_steps(past: Past) -> np.ndarray:
    """`[sensor]`: the mean change from one row to the next. It is positive."""
    step = known_mean(np.abs(np.diff(past.latest[..., 0], axis=0)), 0)
    typical = float(np.median(step[step > 0])) if (step > 0).any() else 1.0
    return np.where(step > 0, step, np.where(np.isnan(step), 1, _CONSTANT_STEP) * typical)


def volatility(query: Query, usual_step: np.ndarray) -> np.ndarray:
    """`[origin, 1, sensor]`: the mean of the usual and the recent step, more after an outage."""
    past, origins, leads = query
    rows = origins[:, None] - np.arange(_RECENT_STEPS + 1)
    recent = known_mean(np.abs(np.diff(past.at(rows), axis=1)), 1)
    step = (usual_step + np.where(np.isnan(recent), usual_step, recent)) / 2
    staleness = np.sqrt(1 + past.age(origins) / leads[-1]).clip(max=_STALE_WIDENING)
    return (step * staleness)[:, None]
