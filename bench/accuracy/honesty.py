"""Bias, and the coverage of 90% intervals, of every job's default on every set that suits it.

python -m bench.accuracy.honesty [--job JOB ...] [--data NAME ...] [--missing]

The other accuracy benchmarks store these figures for the fits that they make. `--missing` runs
only the rest.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.common import RESULTS, honesty, read
from stgraph.core import evidence

HORIZONS = {
    "orange-juice": 4,
    "grocery-launches": 4,
    "gefcom-wind": 24,
    "stallion-beer": 6,
    "hospital": 12,
    "bay-bikes": 24,
    "flu-germany": 4,
    "danube-flow": 3,
    "aqi36": 24,
    "irish-wind": 3,
    "trentino-rain": 3,
    "molene-temperature": 12,
    "noaa-tmax": 3,
    "nasa-temperature-grid": 6,
    "exchange-rate": 12,
    "metr-la": 12,
}
# Counts by district and a river's discharge are no fields, so they are not kriged.
FIELDS = ("metr-la", "aqi36", "molene-temperature", "noaa-tmax", "nasa-temperature-grid")
FIELDS += ("trentino-rain", "irish-wind")
UNRELATED = ("gefcom-wind", "hospital", "exchange-rate")  # no attributes, coordinates or edges
SUITED = {
    "krige": FIELDS,
    "forecast": tuple(HORIZONS),
    "coldstart": tuple(name for name in HORIZONS if name not in UNRELATED),
    "impute": tuple(HORIZONS),
}

_BLOCKS = 8
_CALLS = 24  # of predict, for the totals
_STEPS_PER_PERIOD = 28
_LEAST_READ = 0.8  # of a total's cells; its estimates stand in for the others


def measure(evaluation: Any) -> dict[str, float]:
    """Percentages. `bias_margin` is the 95% margin of the bias, over blocks of time or sensors."""
    cells = evaluation.predictions_of([evaluation.model.method], 90)
    error, truth = (cells["estimate"] - cells["truth"]).to_numpy(), cells["truth"].to_numpy()
    below, above = truth < cells["lower"], truth > cells["upper"]
    units = [(cells["time"].rank(method="dense", pct=True) * _BLOCKS - 1e-9).astype(int)]
    if evaluation._backtests[-1].trial.new_sensors:
        units.append(cells["sensor"].factorize()[0])
    margin = max(evidence.margin(np.bincount(u, error), np.bincount(u), 0.975) for u in units)
    top = cells["estimate"] >= cells["estimate"].quantile(0.9)
    shares = {
        "bias": error.mean() / np.abs(truth).mean(),
        "bias_margin": margin / np.abs(truth).mean(),
        "coverage": 1 - (below | above).mean(),
        "below": below.mean(),
        "above": above.mean(),
        "at_limit": np.mean([(truth == end) for end in (truth.min(), truth.max())], 1).max(),
        "top_tenth": 1 - (below | above)[top].mean(),
    }
    for name, inside in _totals(evaluation).items():
        shares[name] = np.mean(inside) if inside else np.nan
    return {name: 100 * float(share) for name, share in shares.items()}


def _calls(evaluation: Any) -> Iterator[tuple[Any, tuple, dict[str, Any]]]:
    """The model, and the arguments of some of the calls that would put the test to a rival."""
    backtest, calls, numbers = evaluation._backtests[-1], [], itertools.count()
    nothing = pd.DataFrame({"time": evaluation._data.times[:0], "sensor": [], "estimate": []})
    stride = 1

    def note(*arguments: Any, **options: Any) -> pd.DataFrame:
        nonlocal stride
        if next(numbers) % stride == 0:
            calls.append((backtest.model, arguments, options))
        if len(calls) > _CALLS:  # thinned as they come, since each holds a copy of the readings
            del calls[1::2]
            stride *= 2
        return nothing

    cases = list(backtest.trial.cases(backtest.model))
    for case in cases[:: -(-len(cases) // _CALLS)]:
        case.ask(note)
    return iter(calls)


def _totals(evaluation: Any) -> dict[str, list[bool]]:
    """Whether each sum over a period, and over a group, lay inside its interval."""
    data, inside = evaluation._data, {"per": [], "by": []}
    for model, arguments, options in _calls(evaluation):
        cells = model.predict(*arguments, **options)
        if "channel" in cells:
            cells = cells[cells["channel"] == data.channels[0]]
        times, ids = pd.Index(cells["time"].unique()), pd.Index(cells["sensor"].unique())
        shape = (len(times), len(ids))
        truth = pd.DataFrame(data.values[..., 0], data.times, data.ids).reindex(times)[ids]
        read, estimate = truth.notna().to_numpy(), cells["estimate"].to_numpy().reshape(shape)
        truth = np.where(read, truth, estimate)
        hidden = read & ((cells["flag"] != "").to_numpy().reshape(shape) | (model.job != "impute"))
        steps = min(_STEPS_PER_PERIOD, len(times))
        starts = np.arange(0, len(times), steps)
        for name, outputs, add in (
            ("per", {"per": steps}, lambda x, starts=starts: np.add.reduceat(1.0 * x, starts)),
            ("by", {"by": "all"}, lambda x: (1.0 * x).sum(1)),
        ):
            total = add(truth).ravel()
            table = model.predict(*arguments, **options, **outputs, stat="sum", level=90)
            table = table[: len(total)]
            # Readings that come back unchanged do not count towards a total of filled gaps.
            unknown, judged = add(~read).ravel(), add(hidden).ravel()
            scored = judged > _LEAST_READ * (judged + unknown) - 1e-9
            scored &= judged > 0
            slack = 1e-9 * np.abs(total)
            held = (table["lower"] <= total + slack) & (total - slack <= table["upper"])
            inside[name] += held[scored].tolist()
    return inside


def _evaluate(job: str, name: str) -> Any:
    data, options = read(name), {"verbose": False}
    if job == "krige":
        return sg.evaluate(sg.Kriger(**options), data, hidden=0.5)
    if job == "forecast":
        return sg.evaluate(sg.Forecaster(horizon=HORIZONS[name], **options), data, origins=100)
    if job == "coldstart":
        return sg.evaluate(sg.ColdStart(horizon=HORIZONS[name], **options), data)
    return sg.evaluate(sg.Imputer(**options), data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", nargs="+", choices=SUITED, default=list(SUITED))
    parser.add_argument("--data", nargs="+", choices=HORIZONS, default=list(HORIZONS))
    parser.add_argument("--missing", action="store_true")
    arguments, path = parser.parse_args(), RESULTS / "accuracy-honesty.csv"
    done = set()
    if arguments.missing and path.exists():
        done = set(pd.read_csv(path)[["job", "data"]].itertuples(index=False, name=None))
    for job, name in itertools.product(arguments.job, arguments.data):
        if name in SUITED[job] and (job, name) not in done:
            honesty(name, _evaluate(job, name))


if __name__ == "__main__":
    main()
