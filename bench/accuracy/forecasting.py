"""Forecasting accuracy. `python -m bench.accuracy.forecasting [RUN ...]`, or all runs by default.

METR-LA has 12 steps in and 12 out, with rows split 70/10/20. The exchange rates have 168 steps in
and one out, with rows split 60/20/20.
"""

import argparse
from typing import Any

import stgraph as sg
from bench.accuracy.common import read, store, timed

METR_LA = {"horizon": 12, "window": 12, "validation": 0.125}
EXCHANGE = {"window": 168, "single_step": True, "validation": 0.25}
PAPER = {"method": "tpgcn-paper"}
METR_LA_PAPER_EPOCH = 375  # steps of 64 windows

RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "metr-la": ("metr-la", METR_LA),
    "metr-la-5min": ("metr-la", {**METR_LA, "max_time": 300}),
    "metr-la-paper": ("metr-la", {**METR_LA, **PAPER, "steps": 4 * METR_LA_PAPER_EPOCH}),
}
for horizon in (3, 6, 12, 24):
    options = {**EXCHANGE, "horizon": horizon}
    RUNS[f"exchange-rate-{horizon}"] = ("exchange-rate", options)
    RUNS[f"exchange-rate-{horizon}-paper"] = ("exchange-rate", {**options, **PAPER, "steps": 700})


def measure(run: str) -> None:
    """Store one run's scores. Its times cover the fit and the backtest of every method."""
    dataset, options = RUNS[run]
    data = read(dataset)
    with timed() as cost:
        evaluation = sg.evaluate(sg.Forecaster(**options), data, level=90)
    print(run, evaluation, sep="\n")
    model = evaluation.model
    fit = {
        "chosen": model.chosen_,
        "coverage_90": evaluation.coverage,
        "steps": model.history_.steps,
        "kept_step": model.history_.best_step,
        "epochs": round(model.epochs_, 1),
        **cost,
    }
    rows = [
        {"run": run, "dataset": dataset, "horizon": model.horizon, "method": method, **scores}
        | {"validation_MAE": model.validation_.get(method, model.validation_[model.chosen_])}
        | (fit if method == model.method else {})
        for method, scores in evaluation.scores.iterrows()
    ]
    store("forecasting", rows, ["run", "method"])
    if not model.single_step:
        horizons = evaluation.details["horizons"].loc[model.method].reset_index().assign(run=run)
        store("forecasting-horizons", horizons.to_dict("records"), ["run", "horizon"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=", ".join(RUNS))
    names = parser.parse_args().runs or list(RUNS)
    if unknown := set(names) - set(RUNS):
        parser.error(f"no run named {', '.join(sorted(unknown))}")
    for name in names:
        measure(name)
