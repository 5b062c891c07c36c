"""How large a forecast's error is likely to be, before held-out errors have their say."""

import numpy as np

from stgraph.data.past import Past, column_blocks

_RECENT_STEPS = 24
_STALE_WIDENING = 3.0
_CONSTANT_STEP = 1e-3  # of the typical step


def known_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """The mean of the values that are not NaN; NaN where there is none."""
    count = np.count_nonzero(~np.isnan(values), axis)
    return np.nansum(values, axis) / np.where(count > 0, count, np.nan).astype(values.dtype)


def typical(sizes: np.ndarray) -> float:
    """The median of the positive `sizes`, or 1."""
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0


def usual_steps(past: Past, rows: int) -> np.ndarray:
    """`[sensor]`: the mean change from one row to the next, which is positive.

    It is that of the first `rows` rows, for the sensors that moved in them.
    """
    step = np.empty(past.values.shape[1])
    for block in column_blocks(past.values):
        change = np.abs(np.diff(past.latest[:, block, 0], axis=0))
        step[block] = early = known_mean(change[: rows - 1], 0)
        if not (early > 0).all():
            step[block] = np.where(early > 0, early, known_mean(change, 0))
    return np.where(step > 0, step, np.where(np.isnan(step), 1, _CONSTANT_STEP) * typical(step))


def volatility(past: Past, origins: np.ndarray, horizon: int, usual_step: np.ndarray) -> np.ndarray:
    """`[origin, 1, sensor]`: the mean of the usual and the recent step, more after an outage."""
    rows = origins[:, None] - np.arange(_RECENT_STEPS + 1)
    recent = known_mean(np.abs(np.diff(past.at(rows), axis=1)), 1)
    step = (usual_step + np.where(np.isnan(recent), usual_step, recent)) / 2
    staleness = np.sqrt(1 + past.age(origins) / horizon).clip(max=_STALE_WIDENING)
    return (step * staleness)[:, None]
