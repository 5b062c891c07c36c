"""The four jobs with default settings, on the default device, on a simulated network."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch

import stgraph as sg
from bench.harness.store import Store, add_out_option
from stgraph.training.run import pick_device

SIZE = {"sensors": 207, "steps": 8064, "places": 1000}
QUICK_SIZE = {"sensors": 10, "steps": 150, "places": 2}
JOBS = {
    "krige": ("Kriger", {}),
    "forecast": ("Forecaster", {"horizon": 12}),
    "coldstart": ("ColdStart", {"horizon": 12}),
    "impute": ("Imputer", {}),
}


def asks(job: str, data: sg.SensorData, places: Any) -> dict[str, Any]:
    """What `predict` needs beside the data."""
    return {"krige": {"at": places}, "coldstart": {"ids": data.ids[:20]}}.get(job, {})


def _cost(call: Callable[[], Any], device: torch.device) -> dict[str, float]:
    """Each job ends by reading its result back, so the clock covers the GPU's work."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    start = time.perf_counter()
    call()
    cost = {"seconds": time.perf_counter() - start}
    if device.type == "cuda":
        cost["peak_mb"] = torch.cuda.max_memory_reserved(device) / 1e6
    return cost


def run(job: str, options: argparse.Namespace) -> None:
    device, size = pick_device("auto"), QUICK_SIZE if options.quick else SIZE
    data, places = sg.simulate_network(**size)
    estimator, settings = JOBS[job]
    model = getattr(sg, estimator)(**settings, steps=6 if options.quick else None)
    stages = {
        "fit": lambda: model.fit(data),
        "predict": lambda: model.predict(data, level=90, **asks(job, data, places)),
    }
    store = Store(f"job-{job}", device, options.out)
    for stage, call in stages.items():
        cost = _cost(call, device)
        chosen = {"chosen": model.chosen_, "validation": model.validation_.get(model.chosen_)}
        store.add({"job": job, "stage": stage, **size, **cost, **chosen})
        print(store.rows[-1], flush=True)
    if not options.quick:
        store.write()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.default_jobs", description=__doc__)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--quick", action="store_true", help="a few steps on a small network")
    add_out_option(parser)
    options = parser.parse_args()
    for job in options.job:
        run(job, options)


if __name__ == "__main__":
    main()
