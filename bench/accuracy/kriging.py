"""Kriging MAE: half of the sensors hidden, fitted on the first 80% of time, scored on the rest.

python -m bench.accuracy.kriging [--method default kits-paper] [--data metr-la ...] [--seed 0]
"""

import argparse
import itertools
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.common import folder, honesty, read, store, timed

# For each set, its number of splits and the covariates of each default fit.
DATA: dict[str, tuple[int, list[list[str]]]] = {
    "metr-la": (3, [[]]),
    "aqi36": (3, [[]]),
    "molene-temperature": (3, [[], ["elevation"]]),
    "noaa-tmax": (3, [[]]),
    "trentino-rain": (1, [["elevation"]]),
    "irish-wind": (1, [[]]),
}
METHODS = ("default", "kits-paper")


def _options(method: str, name: str) -> dict[str, Any]:
    if method == "default":
        return {}
    window = 8 if name == "metr-la" else 12
    return {
        "steps": 3000,
        "batch_size": 8,
        "window": window,
        "learning_rate": 1e-3,
        "early_stopping": False,
    }


def _hidden(name: str, ids: tuple[str, ...], split: int) -> list[str]:
    if (listed := folder(name) / "hidden.csv").exists():
        hidden = pd.read_csv(listed, dtype={"sensor": str})
        return hidden["sensor"][hidden["split"] == split].tolist()
    return [ids[i] for i in np.random.default_rng(split).permutation(len(ids))[: len(ids) // 2]]


def measure(
    name: str, method: str, split: int, covariates: list[str], seed: int
) -> list[dict[str, Any]]:
    """The rows of one fit; the default's hold the other methods too."""
    options = _options(method, name)
    model = sg.Kriger(method=method, covariates=covariates, seed=seed, verbose=False, **options)
    data = read(name)
    with timed() as cost:
        result = sg.evaluate(model, data, hidden=_hidden(name, data.ids, split))
    common = {"data": "+".join([name, *covariates]), "split": split, "seed": seed}
    weights = ", ".join(f"{each} {weight:.0%}" for each, weight in result.model.weights_.items())
    error = result.scores["MAE"].iloc[0]
    print(*common.values(), f"{method} {error:.4g} ({weights}) {cost['cpu_s']} s", flush=True)
    if (method, split, seed) == ("default", 0, 0) and covariates == DATA[name][1][0]:
        honesty(name, result)
    own = {"chosen": result.model.chosen_, "coverage": result.coverage, **cost}
    return [
        {**common, "method": row, "MAE": error, **(own if row == method else {})}
        for row, error in result.scores["MAE"].items()
        if method in (row, "default")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS[:1])
    parser.add_argument("--split", nargs="+", type=int, help="by default, all of each set")
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    for method, name, seed in itertools.product(args.method, args.data, args.seed):
        splits, fits = DATA[name]
        for covariates in fits if method == "default" else [[]]:
            for split in args.split or range(splits):
                rows = measure(name, method, split, covariates, seed)
                table = store("kriging", rows, ["data", "method", "split", "seed"])
    print(table.pivot_table("MAE", "method", "data").round(3).to_string())


if __name__ == "__main__":
    main()
