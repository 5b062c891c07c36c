"""The gap-filling tables: hidden readings of five sets, filled by the default and by others.

python -m bench.accuracy.imputation [--data NAME ...] [--row ROW ...] [--seed N ...] [--steps N]

The fit sees no test row. METR-LA's masks follow GRIN (Cini, Marisca and Alippi, 2022), and AQI-36's
are the published ones. With the row "all-rows", it sees whatever is not hidden.
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.coldstart import ROWS as COLDSTART_ROWS
from bench.accuracy.common import folder, honesty, read, store, timed
from stgraph.core.trial import estimates_in, split_row
from stgraph.data.metrics import score

SETS = {  # the folder, and the mask
    "metr-la block": ("metr-la", "block_mask"),
    "metr-la point": ("metr-la", "point_mask"),
    "aqi36": ("aqi36", "eval_mask"),
    "danube-flow": ("danube-flow", None),
    "trentino-rain": ("trentino-rain", None),
}
TEST_MONTHS = (3, 6, 9, 12)
ROWS = {
    row: options for row, options in COLDSTART_ROWS.items() if row not in ("classical", "shares")
} | {"all-rows": {}}


def load(name: str) -> tuple[sg.SensorData, np.ndarray, np.ndarray]:
    """The readings, the cells to hide and the test rows."""
    source, mask = SETS[name]
    data = read(source)
    rows, sensors, _ = data.values.shape
    if mask is None:  # runs of ten steps
        hide = np.random.default_rng(5).random((rows // 10 + 1, sensors)) < 0.08
        hide = hide.repeat(10, 0)[:rows]
    else:
        hide = pd.read_parquet(folder(source) / f"{mask}.parquet")[list(data.ids)].to_numpy()
    if source == "aqi36":
        return data, hide, data.times.month.isin(TEST_MONTHS)
    return data, hide, np.arange(rows) >= split_row(data, 0.2)


def measure(name: str, row: str, seed: int, steps: int | None) -> list[dict[str, Any]]:
    data, hide, test = load(name)
    options = {**ROWS[row], "verbose": False, "seed": seed, **({"steps": steps} if steps else {})}
    model, coverage = sg.Imputer(**options), None
    with timed() as cost:
        if row == "all-rows":
            visible = data.with_values(np.where(hide[..., None], np.nan, data.values))
            filled = model.fit(visible).predict(visible, point="median")
            truth = np.where(hide & test[:, None], data.values[..., 0], np.nan)
            found = score(truth, estimates_in(filled, data.times, data.ids))
            scores = pd.DataFrame({"MAE": found["MAE"], "RMSE": np.nan}, ["default"])
        else:
            result = sg.evaluate(model, data, hide=hide, test=test)
            model, scores, coverage = result.model, result.scores, result.coverage
    if (row, seed) == ("default", 0) and not steps and name != "metr-la point":
        honesty(SETS[name][0], result)
    return [
        {
            "data": name,
            "row": row,
            "method": method,
            "seed": seed,
            **scores.loc[method, ["MAE", "RMSE"]],
            "chosen": model.chosen_ if method == model.method else None,
            "coverage_90": coverage if method == model.method else None,
            "steps": model.steps_,
            **cost,
        }
        for method in (scores.index if row == "default" else [model.method])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--row", nargs="+", choices=ROWS, default=["default"])
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, help="training steps, in place of the row's own")
    arguments = parser.parse_args()
    for seed, row, name in product(arguments.seed, arguments.row, arguments.data):
        results = measure(name, row, seed, arguments.steps)
        store("imputation", results, ["data", "row", "method", "seed"])
        print(pd.DataFrame(results).loc[:, :"cpu_s"].round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
