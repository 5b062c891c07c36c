"""Each job from file to file, through Python and the command line, on simulated networks.

Fits take a fixed number of steps, so that their times show how the cost grows with the data.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import torch

import stgraph as sg
from bench.harness import timing
from bench.harness.summary import RESULTS

STEPS = 20
SIZES = {  # sensors, rows, places
    "small": (50, 500, 100),
    "10× sensors": (500, 500, 100),
    "10× rows": (50, 5000, 100),
    "10× places": (50, 500, 1000),
}
JOBS: dict[str, tuple[Any, dict[str, Any], dict[str, Any], list[str]]] = {
    "krige": (sg.Kriger, {}, {"at": "places.csv"}, ["--sensors=sensors.csv", "--at=places.csv"]),
    "forecast": (sg.Forecaster, {"horizon": 12}, {}, ["--horizon=12"]),
    "coldstart": (
        sg.ColdStart,
        {"horizon": 12},
        {"ids": ["S01"]},
        ["--sensors=sensors.csv", "--horizon=12", "--ids=S01"],
    ),
    "impute": (sg.Imputer, {}, {}, ["--sensors=sensors.csv"]),
}
PYTHONPATH = os.pathsep.join(os.path.abspath(path) for path in sys.path)


def clock(call: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*args, **options), time.perf_counter() - start


def command(*arguments: str, repeats: int = 1) -> float:
    """The least wall time of `python arguments`."""
    options = {
        "check": True,
        "capture_output": True,
        "env": os.environ | {"PYTHONPATH": PYTHONPATH},
    }
    line = [sys.executable, *arguments]
    return min(clock(subprocess.run, line, **options)[1] for _ in range(repeats))


def write_network(sensors: int, rows: int, places: int) -> None:
    data, at = sg.simulate_network(sensors, rows, places)
    pd.DataFrame(data.values[..., 0], data.times, list(data.ids)).to_csv("readings.csv")
    data.sensors.to_csv("sensors.csv")
    at.to_csv("places.csv")


def stages(job: str) -> Iterator[tuple[str, float]]:
    estimator, options, asks, flags = JOBS[job]
    model = estimator(**options, steps=STEPS, verbose=False, device="cpu")
    data, seconds = clock(sg.read, "readings.csv", sensors="sensors.csv")
    yield "read", seconds
    yield "fit", clock(model.fit, data)[1]
    table, seconds = clock(model.predict, data, **asks)
    yield "predict", seconds
    yield "write", clock(sg.write, table, "out.csv")[1]
    yield "evaluate", clock(sg.evaluate, model, data)[1]
    model.save("model.stg")
    line = ["-m", "stgraph", job, "readings.csv", *flags, "--model=model.stg", "--out=out.csv"]
    yield "command, saved model", command(*line)


def measure(sizes: list[str], jobs: list[str]) -> Iterator[dict[str, Any]]:
    write_network(12, 100, 2)
    for job in jobs:  # loads what each job imports
        dict(stages(job))
    for size in sizes:
        write_network(*SIZES[size])
        for job in jobs if size != "10× places" else {"krige"} & set(jobs):
            yield {"job": job, "size": size, **dict(stages(job))}
    for name, line in {
        "import torch": ["-c", "import torch"],
        "stgraph --help": ["-m", "stgraph", "--help"],
        "stgraph demo": ["-m", "stgraph", "demo"],
    }.items():
        yield {"job": name, "command": command(*line, repeats=1 if "demo" in name else 3)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.jobs", description=__doc__)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS))
    jobs = parser.parse_args().job
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table = pd.DataFrame(measure(list(SIZES), jobs))
    print(table.round(3).to_string(index=False, na_rep=""))
    if jobs == list(JOBS):
        table = table.assign(**timing.hardware(torch.device("cpu")))
        table.to_csv(RESULTS / "jobs.csv", index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
