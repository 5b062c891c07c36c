"""The table of faults: recall of planted ones, and the sensors that are named without any.

python -m bench.accuracy.faults [--data NAME ...]
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd

import stgraph as sg
from bench.accuracy.common import read, store, timed
from bench.accuracy.planting import SHARE, match, plant
from stgraph.faults import screen

SETS = (
    *("aqi36", "bay-bikes", "danube-flow", "exchange-rate", "flu-germany", "gefcom-wind"),
    *("grocery-launches", "hospital", "irish-wind", "metr-la", "molene-temperature"),
    *("nasa-temperature-grid", "noaa-tmax", "orange-juice", "stallion-beer", "trentino-rain"),
)
_FAULTS = 100  # to plant in each set, over as many seeds as that takes
_LEAST_OVERLAP = 0.5


def measure(name: str) -> dict[str, Any]:
    data = read(name)
    start = time.process_time()
    notes = screen(data).notes
    screening = time.process_time() - start
    with timed() as cost:
        named = set(sg.find_faults(data)["sensor"])
    trials, blamed = [], []
    for seed in range(-(-_FAULTS // max(1, round(SHARE * len(data.ids))))):
        spoilt, planted = plant(data, seed)
        table = sg.find_faults(spoilt)
        trials.append(match(spoilt, planted, table))
        others = set(table["sensor"]) - {data.ids[fault.column] for fault in planted}
        blamed.append(len(others) / (len(data.ids) - len(planted)))
    faults = pd.concat(trials)
    hit = faults["overlap"] >= _LEAST_OVERLAP
    return {
        "data": name,
        "sensors": len(data.ids),
        "planted": len(faults),
        "recall": 100 * hit.mean(),
        "right_kind": 100 * faults["named"][hit].mean(),
        "overlap": 100 * faults["overlap"][hit].mean(),
        **(100 * hit.groupby(faults["kind"]).mean()),
        "named_unplanted": 100 * len(named) / len(data.ids),
        "named_beside_planted": 100 * np.mean(blamed),
        "screen_notes": len(notes),
        "screen_cpu_s": round(screening, 3),
        **cost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=SETS)
    for name in parser.parse_args().data:
        row = measure(name)
        store("faults", [row], ["data"])
        print(pd.DataFrame([row]).loc[:, :"cpu_s"].round(1).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
