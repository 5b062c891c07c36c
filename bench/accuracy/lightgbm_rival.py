"""LightGBM on the forecasting tests: one global L1 model on lags, means and the calendar.

python -m bench.accuracy.lightgbm_rival [NAME ...]

It is written as a user would write it, and shares no features with stgraph's own trees.
"""

import sys
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from bench.accuracy.common import read, store, timed
from bench.accuracy.origins import PROTOCOLS
from stgraph.data.timeline import seasonal_periods, steps_per_year

EXAMPLES, TREES, LAGS = 300_000, 300, 12


def measure(name: str) -> dict[str, Any]:
    data, protocol = read(name), PROTOCOLS[name]
    first, truth = protocol.first_rows(len(data.times)), data.values[..., 0]
    sensors, periods = truth.shape[1], seasonal_periods(data.freq)
    known = [data.values[..., data.channels.index(each)] for each in protocol.known]
    known += [data.inputs.at(each, data.times, data.ids) for each in protocol.calendar]
    known = [np.broadcast_to(x, truth.shape) for x in known]
    table, times = pd.DataFrame(truth), data.times
    means = [table.rolling(rows, min_periods=1).mean().to_numpy() for rows in (4, 12, 48, 168)]
    # Each example is in units of its series' recent size, so that levels may drift.
    recent = table.abs().rolling(max(2 * protocol.horizon, *periods[:1], LAGS), min_periods=1)
    usual = np.nan_to_num(table[: first[0]].abs().mean().to_numpy()) + 1e-3
    scale = np.nan_to_num(recent.mean().to_numpy()) + 0.1 * usual
    dates = [times.hour, times.day_of_week]
    dates += [times.month] * bool(first[0] >= 2 * steps_per_year(data.freq))

    def features(origin: np.ndarray, lead: np.ndarray, sensor: np.ndarray) -> np.ndarray:
        row = origin + lead
        back = [origin - lag for lag in range(LAGS)]
        back += [row - period * (-(-lead // period) + k) for period in periods for k in (0, 1)]
        columns = [np.where(at >= 0, truth[at.clip(0), sensor], np.nan) for at in back]
        columns += [mean[origin, sensor] for mean in means]
        columns = [column / scale[origin, sensor] for column in columns]
        columns += [x[at, sensor] for x in known for at in (origin, row)]
        columns += [x.to_numpy()[row] for x in dates]
        return np.column_stack([*columns, lead, sensor, scale[origin, sensor]])

    with timed() as cost:
        draw = np.random.default_rng(0).integers
        lead, sensor = draw(1, protocol.horizon + 1, EXAMPLES), draw(0, sensors, EXAMPLES)
        origin = draw(0, first[0] - lead)
        origin, lead, sensor = (
            x[~np.isnan(truth[origin + lead, sensor])] for x in (origin, lead, sensor)
        )
        size = scale[origin, sensor]
        examples = lightgbm.Dataset(
            features(origin, lead, sensor), truth[origin + lead, sensor] / size, weight=size
        )
        settings = {"objective": "l1", "learning_rate": 0.05, "num_leaves": 63, "verbosity": -1}
        model = lightgbm.train(settings, examples, TREES)
        grid = np.meshgrid(first - 1, np.arange(1, protocol.horizon + 1), np.arange(sensors))
        origin, lead, sensor = (x.ravel() for x in grid)
        estimate = model.predict(features(origin, lead, sensor)) * scale[origin, sensor]
    error = np.nanmean(np.abs(np.maximum(estimate, 0) - truth[origin + lead, sensor]))
    return {"data": name, "MAE": error, **cost}


if __name__ == "__main__":
    for each in sys.argv[1:] or PROTOCOLS:
        found = measure(each)
        store("lightgbm", [found], ["data"])
        print(found, flush=True)
