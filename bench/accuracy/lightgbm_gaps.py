"""LightGBM on the gap-filling tests: L1 trees that correct a regression on other sensors.

python -m bench.accuracy.lightgbm_gaps [NAME ...]

The regression reads the 20 most correlated sensors, five of them also a step back and ahead, and
its residual is interpolated across each gap. The trees also see the sensor's id, its usual value at
that time of day and its three readings on either side. They learn from all that is not hidden, as
the row "all-rows" does, and share no code with stgraph's own methods.
"""

import sys
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from bench.accuracy.common import store, timed
from bench.accuracy.imputation import SETS, load

SOURCES, LAGGED, SIDE, RIDGE = 20, 5, 3, 1e-4
EXAMPLES, TREES, MOST_MASKS, MASKED_SHARE = 400_000, 300, 8, 0.1


def features(values: np.ndarray, times: pd.DatetimeIndex, wanted: np.ndarray) -> np.ndarray:
    """For the missing cells `wanted`, sensor by sensor. The first column is the regression."""
    table, slot = pd.DataFrame(values), np.asarray(times.hour * 60 + times.minute)
    usual = table.groupby(slot).transform("mean").fillna(table.mean()).to_numpy()
    filled = usual + (table - usual).interpolate(limit_direction="both").fillna(0).to_numpy()
    alike = np.nan_to_num(np.corrcoef(filled.T)) - 2 * np.eye(values.shape[1])
    lines, parts = np.ascontiguousarray(filled.T), []

    def regress(sensor: int) -> tuple[np.ndarray, ...]:
        """The rows read, the sources, the regression, and that with its residual interpolated."""
        own = values[:, sensor]
        read, best = np.flatnonzero(~np.isnan(own)), np.argsort(-alike[sensor])[:SOURCES]
        lagged = [np.roll(lines[best[:LAGGED]], shift, 1) for shift in (-1, 1)]
        x = np.vstack([lines[best], *lagged, usual[:, sensor]])
        x -= x[:, read].mean(1, keepdims=True)
        seen, level = x[:, read], own[read].mean()
        gram = seen @ seen.T
        gram += np.diag(RIDGE * gram.diagonal() + 1e-6)
        fit = level + np.linalg.solve(gram, seen @ (own[read] - level)) @ x
        return read, best, fit, fit + np.interp(np.arange(len(own)), read, (own - fit)[read])

    # The sources have gaps too, which a first pass fills.
    lines = np.stack([regress(sensor)[-1] for sensor in range(len(lines))])
    for sensor in np.flatnonzero(wanted.any(0)):
        own, rows = values[:, sensor], np.flatnonzero(wanted[:, sensor])
        read, best, fit, joined = regress(sensor)
        first = joined[rows]
        near = read.take(np.searchsorted(read, rows) + np.arange(-SIDE, SIDE)[:, None], mode="clip")
        others = [fit[rows], np.interp(rows, read, own[read]), usual[rows, sensor], *own[near]]
        others += list(lines[best[:LAGGED]][:, rows])
        columns = [first, np.full(len(rows), sensor), slot[rows], *np.abs(near - rows)]
        parts.append(np.column_stack([*columns, *(others - first), *(own - fit)[near]]))
    return np.vstack(parts)


def measure(name: str) -> dict[str, Any]:
    data, hide, test = load(name)
    truth = data.values[..., 0]
    visible, scored = np.where(hide, np.nan, truth), hide & test[:, None] & ~np.isnan(truth)
    with timed() as cost:
        rng, inputs, labels = np.random.default_rng(0), [], []
        while sum(map(len, labels)) < EXAMPLES and len(labels) < MOST_MASKS:
            # Gaps like the hidden ones, at other times and in about a tenth of the cells.
            more = np.roll(hide, rng.integers(len(hide)), 0) & ~np.isnan(visible)
            more &= np.arange(len(hide))[:, None] % 1000 < 1000 * MASKED_SHARE / more.mean()
            inputs.append(features(np.where(more, np.nan, visible), data.times, more))
            labels.append(visible.T[more.T] - inputs[-1][:, 0])
        examples = lightgbm.Dataset(
            np.vstack(inputs), np.concatenate(labels), categorical_feature=[1]
        )
        settings = {"objective": "l1", "learning_rate": 0.08, "num_leaves": 63, "verbosity": -1}
        model = lightgbm.train(settings, examples, TREES)
        asked = features(visible, data.times, scored)
        estimate = np.maximum(asked[:, 0] + model.predict(asked), 0)
    return {"data": name, "MAE": np.abs(estimate - truth.T[scored.T]).mean(), **cost}


if __name__ == "__main__":
    for each in sys.argv[1:] or SETS:
        found = measure(each)
        store("lightgbm-gaps", [found], ["data"])
        print(found, flush=True)
