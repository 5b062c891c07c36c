"""Forecasting accuracy. `python -m bench.accuracy.forecasting [RUN ...] [--seed N]`.

METR-LA has 12 steps in and 12 out, with rows split 70/10/20. The exchange rates have 168 steps in
and one out, with rows split 60/20/20. The other runs are the tests of origins.py, which the rivals
take too, and hospital's last twelve months.
"""

import argparse
import math
import re
from typing import Any
from unittest import mock

import stgraph as sg
from bench.accuracy.common import honesty, read, store, timed
from bench.accuracy.origins import PROTOCOLS, interval_score
from stgraph.jobs.forecasting import recipes

METR_LA = {"horizon": 12, "window": 12, "validation": 0.125}
EXCHANGE = {"window": 168, "single_step": True, "validation": 0.25}
PAPER = {"method": "tpgcn-paper"}
LAST_YEAR = "-last-year"
METR_LA_PAPER_EPOCH = 375  # steps of 64 windows

RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "metr-la": ("metr-la", METR_LA),
    "metr-la-dense": ("metr-la", METR_LA),
    "metr-la-long": ("metr-la", {**METR_LA, "steps": 6_000}),
    "metr-la-paper": ("metr-la", {**METR_LA, **PAPER, "steps": 4 * METR_LA_PAPER_EPOCH}),
}
for horizon in (3, 6, 12, 24):
    options = {**EXCHANGE, "horizon": horizon}
    RUNS[f"exchange-rate-{horizon}"] = ("exchange-rate", options)
    RUNS[f"exchange-rate-{horizon}-paper"] = ("exchange-rate", {**options, **PAPER, "steps": 700})
SEEDED_RUNS = [*PROTOCOLS, f"hospital{LAST_YEAR}", "metr-la"]
DEFAULT_RUNS = [*SEEDED_RUNS, *(run for run in RUNS if re.fullmatch(r"exchange-rate-\d+", run))]


class TimedForecaster(sg.Forecaster):
    """Keeps the cost of its fit apart from that of the backtest."""

    def _fit(self, *args: Any, **options: Any) -> Any:
        with timed() as self.cost:
            return super()._fit(*args, **options)


def measure(run: str, seed: int) -> None:
    """Store one run's scores, and the cost of fitting every method."""
    dataset, options = RUNS[run]
    sparse_from = math.inf if run.endswith("-dense") else recipes.SPARSE_FROM
    with mock.patch.object(recipes, "SPARSE_FROM", sparse_from):
        evaluation = sg.evaluate(TimedForecaster(**options, seed=seed), read(dataset), level=90)
    print(run, evaluation, sep="\n")
    model = evaluation.model
    used = model.validation_.get("blend", model.validation_[model.chosen_])
    fit = {
        "chosen": model.chosen_,
        "coverage_90": evaluation.coverage,
        "steps": model.history_.steps,
        "kept_step": model.history_.best_step,
        "epochs": round(model.epochs_, 1),
        **model.cost,
    }
    rows = [
        {"run": run, "seed": seed, "dataset": dataset, "horizon": model.horizon, "method": method}
        | {**scores, "validation_MAE": model.validation_.get(method, used)}
        | (fit if method == model.method else {})
        for method, scores in evaluation.scores.iterrows()
    ]
    store("forecasting", rows, ["run", "seed", "method"])
    if seed:
        return
    if run == "metr-la":
        honesty(dataset, evaluation)
    if not model.single_step:
        horizons = evaluation.details["horizons"].loc[model.method].reset_index().assign(run=run)
        store("forecasting-horizons", horizons.to_dict("records"), ["run", "horizon"])


def measure_origins(run: str, seed: int) -> None:
    """Store the scores of the default and of each method on a test that the rivals take too."""
    name = run.removesuffix(LAST_YEAR)
    data, (horizon, origins, known, calendar) = read(name), PROTOCOLS[name]
    test = {"origins": origins} if run == name else {"test": data.times[-horizon]}
    with timed() as cost:
        model = sg.Forecaster(horizon=horizon, known=known + calendar, seed=seed, verbose=False)
        evaluation = sg.evaluate(model, data, **test)
    cells = evaluation.predictions_of(["default"], 80)
    own = {
        "interval_score": interval_score(*cells[["truth", "lower", "upper"]].to_numpy().T),
        "total": cells["estimate"].sum() / cells["truth"].sum(),
        "coverage_90": evaluation.coverage,
        **cost,
    }
    rows = [
        {"data": run, "seed": seed, "method": method, **scores[["MAE", "RMSE", "MASE", "bias"]]}
        | (own if method == "default" else {"weight": evaluation.model.weights_.get(method, 0)})
        for method, scores in evaluation.scores.iterrows()
    ]
    store("forecasting-origins", rows, ["data", "seed", "method"])
    print(run, evaluation, evaluation.model.summary(), own, sep="\n", flush=True)
    if run == name and not seed:
        honesty(name, evaluation)


if __name__ == "__main__":
    every = list(dict.fromkeys([*SEEDED_RUNS, *RUNS]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join(every))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(every):
        parser.error(f"no run named {', '.join(sorted(unknown))}")
    for each in arguments.runs or every:
        (measure if each in RUNS else measure_origins)(each, arguments.seed)
