"""Whole jobs on large inputs: their time and memory, each in a process of its own.

python -m bench.scale [PART ...] [--job JOB ...]. It needs Linux, and gives each process one thread
and 8 GB. The part `filling` needs the data sets, and `followers` takes several minutes.
"""

import argparse
import multiprocessing
import os
import re
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import stgraph as sg
from bench.accuracy.common import merge, read
from bench.candidates import ROWS, followers
from bench.default_jobs import JOBS, asks
from bench.harness import timing
from bench.harness.summary import RESULTS

CAP = 8 * 10**9
STEPS, PLACES, TIME_LIMIT = 20, 100, 5
USUAL = 200, 1_000  # sensors, rows
SIZES = [USUAL, (2_000, 1_000), (20_000, 1_000), (200, 10_000), (200, 100_000)]

Setting = tuple[sg.SensorData, Any, Callable[[], Any]]  # the data, a model, and its prediction


def _model(job: str, **options: Any) -> Any:
    estimator, settings = JOBS[job]
    return getattr(sg, estimator)(**settings, **options, verbose=False, device="cpu")


def simulated(job: str, sensors: int, rows: int, limit: float | None = None) -> Setting:
    data, places = sg.simulate_network(sensors, rows, PLACES)
    model = _model(job, **({"max_time": limit} if limit else {"steps": STEPS}))
    return data, model, lambda: model.predict(data, level=90, **asks(job, data, places))


def related_by_attributes(job: str, sensors: int) -> Setting:
    """Series that have ten attributes and no place; the last twenty are new."""
    data, _ = sg.simulate_network(sensors, 100)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(sensors, 10)), data.sensors.index)
    new, data = data.ids[-20:], replace(data.select(data.ids[:-20]), sensors=table.add_prefix("a"))
    model = _model(job, steps=STEPS)
    return data, model, lambda: model.predict(data, ids=new, level=90)


def traffic(job: str) -> Setting:
    data, model = read("metr-la"), _model(job)
    return data, model, lambda: model.predict(data)


def half_following(job: str, sensors: int) -> Setting:
    """Its prediction gives the share of followers whose likeliest source is their leader."""
    readings, leader = followers(sensors, 0.9)
    ids = pd.Index([f"S{number:06}" for number in range(sensors)])
    data, model = sg.SensorData(readings[..., None], pd.RangeIndex(ROWS), tuple(ids)), _model(job)

    def found() -> float:
        model.predict(data, level=90)
        first = model.graph(data).drop_duplicates("target").set_index("target")["source"]
        return float(np.mean(first[ids[len(leader) :]].to_numpy() == ids[leader]))

    return data, model, found


PARTS: dict[str, tuple[Callable[..., Setting], list[tuple]]] = {
    "growth": (simulated, [(job, *size) for job in JOBS for size in SIZES]),
    "time-limit": (
        simulated,
        [(job, sensors, 1_000, TIME_LIMIT) for job in JOBS for sensors in (10_000, 20_000)],
    ),
    "attributes": (related_by_attributes, [("coldstart", 2_000), ("coldstart", 20_000)]),
    "filling": (traffic, [("impute",)]),
    "followers": (half_following, [("forecast", 100_000)]),
}


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 976.6


def measure(make: Callable[..., Setting], job: str, *size: Any) -> dict[str, Any]:
    """The peak is above what the imports hold, and includes the readings."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    warnings.simplefilter("ignore", sg.DataWarning)
    torch.set_num_threads(1)
    data, model, predict = simulated(job, 20, 200)
    model.fit(data)
    predict()
    imports = _megabytes("VmRSS")
    data, model, predict = make(job, *size)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of making the data
    start, wall = time.process_time(), time.perf_counter()
    model.fit(data)
    fitted, wall = time.process_time(), time.perf_counter() - wall
    result = predict()
    return {
        "job": job,
        "sensors": len(data.ids),
        "rows": len(data.times),
        "fit s": fitted - start,
        "fit wall s": wall,
        "predict s": time.process_time() - fitted,
        "peak MB": _megabytes("VmHWM") - imports,
        "readings MB": data.values.nbytes / 1e6,
        "used": model.chosen_,
        "found": result if isinstance(result, float) else None,
        **timing.hardware(torch.device("cpu")),
    }


def rows_of(part: str, jobs: list[str]) -> Iterator[dict[str, Any]]:
    make, cases = PARTS[part]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for case in cases:
            if case[0] in jobs:
                yield {"part": part, **pool.submit(measure, make, *case).result()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part named {', '.join(sorted(unknown))}")
    os.environ["OMP_NUM_THREADS"] = "1"  # NumPy's too, in the processes to come
    usable = [part for part in PARTS if part != "filling" or "STGRAPH_DATA" in os.environ]
    for part in options.parts or usable:
        for row in rows_of(part, options.job):
            print(pd.DataFrame([row]).loc[:, :"found"].round(2).to_string(index=False), flush=True)
            merge(RESULTS / "scale.csv", [row], ["part", "job", "sensors", "rows"])


if __name__ == "__main__":
    main()
