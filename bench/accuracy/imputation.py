"""The gap-filling table: the published hidden cells of AQI-36, scored in four months of the year.

python -m bench.accuracy.imputation [--row ROW] [--steps N]
"""

import argparse
from typing import Any

import pandas as pd

import stgraph as sg
from bench.accuracy.coldstart import ROWS as COLDSTART_ROWS
from bench.accuracy.common import folder, read, store, timed

TEST_MONTHS = (3, 6, 9, 12)
ROWS = {
    row: options for row, options in COLDSTART_ROWS.items() if row not in ("classical", "shares")
}


def measure(row: str, steps: int | None) -> list[dict[str, Any]]:
    data = read("aqi36")
    hide = pd.read_parquet(folder("aqi36") / "eval_mask.parquet")[list(data.ids)].to_numpy()
    options = {**ROWS[row], "verbose": False, **({} if steps is None else {"steps": steps})}
    with timed() as cost:
        test = data.times.month.isin(TEST_MONTHS)
        result = sg.evaluate(sg.Imputer(**options), data, hide=hide, test=test)
    model = result.model
    return [
        {
            "data": "aqi36",
            "row": row,
            "method": method,
            **result.scores.loc[method, ["MAE", "RMSE"]],
            "chosen": model.chosen_ if method == model.method else None,
            "coverage_90": result.coverage if method == model.method else None,
            "steps": model.steps_,
            **cost,
        }
        for method in (result.scores.index if row == "default" else [model.method])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", nargs="+", choices=ROWS, default=["default", "paper"])
    parser.add_argument("--steps", type=int, help="training steps, in place of the row's own")
    arguments = parser.parse_args()
    for row in arguments.row:
        results = measure(row, arguments.steps)
        store("imputation", results, ["data", "row", "method"])
        print(pd.DataFrame(results).loc[:, :"cpu_s"].round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
