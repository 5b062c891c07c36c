"""The cold-start table: a fifth of the series play new ones in the last fifth of time.

python -m bench.accuracy.coldstart [--data NAME] [--task forecast|fill] [--row ROW] [--seed N]
    [--steps N]
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.common import folder, read, store, timed
from stgraph.core.trial import split_row
from stgraph.jobs.borrowing.database import without
from stgraph.jobs.borrowing.methods import ABLATIONS, PAPER


@dataclass(frozen=True)
class Protocol:
    window: int
    period: int
    known: int
    stride: int


PROTOCOLS = {
    "metr-la": Protocol(window=24, period=168, known=5, stride=5),
    "nasa-temperature-grid": Protocol(window=12, period=12, known=2, stride=1),
}
TASKS = ("forecast", "fill")
SHARES = (0, 20, 40, 60, 80)
ABLATION_STEPS = 300
# "shares" is a fit of its own: with no point known, the whole window is the horizon.
ROWS: dict[str, dict[str, Any]] = {
    "classical": {"method": "reference-mean"},
    "default": {},
    "shares": {"steps": 600},
    "paper": {"method": PAPER},
    "no-ablation": {"method": PAPER, "steps": ABLATION_STEPS},
    **{name: {"method": PAPER, "ablation": name, "steps": ABLATION_STEPS} for name in ABLATIONS},
}


def load(name: str) -> tuple[sg.SensorData, list[str]]:
    data = read(name)
    if name == "metr-la":
        hourly = pd.DataFrame(data.values[..., 0], data.times).resample("h").mean()
        data = replace(data, values=hourly.to_numpy()[..., None], times=hourly.index, freq="h")
    return data, list(pd.read_csv(folder(name) / "new.csv", dtype=str)["sensor"])


def backtest_options(task: str, protocol: Protocol, share: int | None) -> dict[str, Any]:
    """What a new series shows: the table's points, or `share` percent of the window."""
    known = protocol.known if share is None else round(protocol.window * share / 100)
    if task == "forecast":
        return {"history": [known], "horizon": protocol.window - known}
    if share is None:
        return {"shown": range(2, protocol.window, 5)}
    return {"shown": ((np.arange(known) + 0.5) * protocol.window / max(known, 1)).astype(int)}


def measure(name: str, task: str, row: str, seed: int, steps: int | None) -> list[dict[str, Any]]:
    data, new = load(name)
    protocol, first = PROTOCOLS[name], split_row(data, 0.2)
    options = {
        **ROWS[row],
        "verbose": False,
        "seed": seed,
        **({} if steps is None else {"steps": steps}),
    }
    if task == "fill":
        model = sg.Imputer(window=protocol.window, **options)
    else:
        horizon = protocol.window - (0 if row == "shares" else protocol.known)
        # The paper's input is the window itself: its known points, then the horizon.
        context = protocol.known if options.get("method") == PAPER else None
        model = sg.ColdStart(horizon=horizon, period=protocol.period, context=context, **options)
    with timed() as cost:
        model.fit(without(data.slice(0, first), new))

    results = []
    for share in SHARES if row == "shares" else (None,):
        shown = backtest_options(task, protocol, share)
        result = model.backtest(data, new, first, stride=protocol.stride, **shown)
        methods = {
            "classical": ["known-mean", "reference-mean", "shifted-mean"],
            "default": ["network", "default"],
            "shares": ["network", "default", "reference-mean", "shifted-mean"],
        }.get(row, [PAPER])
        for method in methods:
            own = method == model.method
            results.append(
                {
                    "data": name,
                    "task": task,
                    "row": row,
                    "method": method,
                    "seed": seed,
                    "known": "table" if share is None else f"{share}%",
                    "RMSE": result.scores.loc[method, "RMSE"],
                    "MAE": result.scores.loc[method, "MAE"],
                    "chosen": model.chosen_ if own else None,
                    "coverage_90": result.coverage if own else None,
                    "steps": model.steps_,
                    **cost,
                }
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--task", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--row", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, help="training steps, in place of the row's own")
    arguments = parser.parse_args()
    for seed, row, name, task in product(
        arguments.seed, arguments.row, arguments.data, arguments.task
    ):
        results = measure(name, task, row, seed, arguments.steps)
        store("coldstart", results, ["data", "task", "row", "known", "method", "seed"])
        print(pd.DataFrame(results).loc[:, :"cpu_s"].round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
