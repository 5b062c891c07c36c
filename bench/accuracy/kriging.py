"""Kriging MAE: half of the sensors hidden, fitted on the first 80% of time, scored on the rest.

python -m bench.accuracy.kriging [--method default kits-paper] [--data metr-la ...]
"""

import argparse
from typing import Any

import pandas as pd

import stgraph as sg
from bench.accuracy.common import folder, read, store, timed

DATA = ("metr-la", "aqi36", "molene-temperature", "noaa-tmax")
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


def measure(name: str, method: str, split: int, covariates: list[str]) -> list[dict[str, Any]]:
    """The rows of one fit; the default's hold the classical methods too."""
    hidden = pd.read_csv(folder(name) / "hidden.csv", dtype={"sensor": str})
    model = sg.Kriger(method=method, covariates=covariates, verbose=False, **_options(method, name))
    data = read(name)
    with timed() as cost:
        result = sg.evaluate(model, data, hidden=hidden["sensor"][hidden["split"] == split])
    common = {"data": "+".join([name, *covariates]), "split": split}
    own = {"chosen": result.model.chosen_, "coverage": result.coverage, **cost}
    return [
        {**common, "method": row, "MAE": error, **(own if row == method else {})}
        for row, error in result.scores["MAE"].items()
        if method in (row, "default")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--split", nargs="+", type=int, default=range(3))
    args = parser.parse_args()
    for method in args.method:
        for name in args.data:
            with_elevation = method == "default" and name == "molene-temperature"
            for covariates in [[], ["elevation"]][: 1 + with_elevation]:
                for split in args.split:
                    rows = measure(name, method, split, covariates)
                    table = store("kriging", rows, ["data", "method", "split"])
    print(table.pivot_table("MAE", "method", "data").round(3).to_string())


if __name__ == "__main__":
    main()
