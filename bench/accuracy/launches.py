"""The launch table: real products, each forecast over its first six weeks.

python -m bench.accuracy.launches [--seed N ...] [--known yes|no ...]

A launch starts after the first row and has six weeks before the end. The fit sees the rows before
the 70th percentile of their starts, and each later one shows 0 or 2 of its weeks.
"""

import argparse
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.common import honesty, read, store, timed
from stgraph.data.metrics import score

NAME, WEEKS, SHOWN = "grocery-launches", 6, (0, 2)
DAMPING = 2  # units a week, added to both sides of the ratio: first weeks sell only a few


def earlier_median(sales: np.ndarray, first: np.ndarray, new: np.ndarray, shown: int) -> float:
    """WAPE of the median of earlier launches at each age, rescaled to the weeks that are shown."""
    rows = first[:, None] + np.arange(WEEKS)
    curves = sales[rows.clip(max=len(sales) - 1), np.arange(len(first))[:, None]]
    estimates = []
    for series in new:
        curve = np.median(curves[(first > 0) & (rows[:, -1] < first[series])], 0)
        own, usual = ((x[:shown] + DAMPING).sum() for x in (curves[series], curve))
        estimates.append(curve * (own / usual if shown else 1))
    return score(curves[new, shown:], np.array(estimates)[:, shown:])["WAPE"]


def measure(data: sg.SensorData, known: bool, seed: int) -> list[dict[str, Any]]:
    if not known:
        data = replace(data, values=data.values[..., :1], channels=data.channels[:1])
    first = data.mask[..., 0].argmax(0)
    launched = (first > 0) & (first <= len(data.times) - WEEKS)
    row = int(np.percentile(first[launched], 70))
    new = np.flatnonzero(launched & (first >= row))
    model = sg.ColdStart(horizon=WEEKS, known=data.channels[1:], seed=seed, verbose=False)
    with timed() as cost:
        model.fit(data.slice(0, row))
    results = []
    for shown in SHOWN:
        ids = [data.ids[series] for series in new]
        result = model.backtest(data, ids, row, history=[shown], horizon=WEEKS - shown)
        if known and not seed and not shown:
            honesty(NAME, result)
        scores = result.scores["WAPE"].to_dict()
        scores["earlier-median"] = earlier_median(data.values[..., 0], first, new, shown)
        for method, wape in scores.items():
            keys = {"known": known, "shown": shown, "method": method, "seed": seed}
            coverage = result.coverage if method == "default" else None
            weight = model.weights_.get(method)
            results.append(
                {**keys, "WAPE": wape, "weight": weight, "coverage_90": coverage, **cost}
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    parser.add_argument("--known", nargs="+", choices=("yes", "no"), default=["yes", "no"])
    arguments, data = parser.parse_args(), read(NAME)
    for seed, known in product(arguments.seed, arguments.known):
        results = measure(data, known == "yes", seed)
        store("launches", results, ["known", "shown", "method", "seed"])
        print(pd.DataFrame(results).loc[:, :"cpu_s"].round(2).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
