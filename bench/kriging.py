"""Kriging at scale: many steps against a PyKrige loop, many places, and many sensors."""

import argparse
import dataclasses
import resource
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from pykrige.ok import OrdinaryKriging

import stgraph as sg
from bench.harness import timing
from bench.harness.summary import RESULTS
from bench.jobs import clock
from stgraph import space


def planar(sensors: int, steps: int, places: int) -> tuple[Any, pd.DataFrame]:
    data, _ = sg.simulate_network(sensors, steps)
    table = data.sensors.rename(columns={"lon": "x", "lat": "y"})[["x", "y"]]
    points = np.random.default_rng(0).uniform(table.min(), table.max(), (places, 2))
    data = sg.SensorData(data.values, data.times, data.ids, freq=data.freq, sensors=table)
    return data, pd.DataFrame(points, columns=["x", "y"])


def against_pykrige(sensors: int, steps: int, places: int) -> dict[str, Any]:
    data, at = planar(sensors, steps, places)
    model = sg.Kriger(method="kriging", verbose=False).fit(data)
    fitted, points = model.model_.methods["kriging"].variogram, data.sensors.to_numpy()
    # PyKrige's range is three of ours.
    variogram = {"psill": fitted.sill, "range": 3 * fitted.range, "nugget": fitted.nugget}

    def step(row: np.ndarray) -> np.ndarray:
        known = ~np.isnan(row)
        rival = OrdinaryKriging(*points[known].T, row[known], "exponential", variogram)
        return rival.execute("points", at["x"], at["y"])[0]

    theirs, rival_s = clock(lambda: [step(row) for row in data.values[..., 0]])
    ours, ours_s = min((clock(model.estimate, data, at) for _ in range(3)), key=lambda x: x[1])
    np.testing.assert_allclose(ours.estimate, theirs, rtol=0, atol=1e-6)
    case = f"ordinary kriging, {sensors} sensors with gaps, {steps:,} steps, {places:,} places"
    return {"case": case, "seconds": ours_s, "pykrige_seconds": rival_s}


def linked(data: Any, at: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """With an edge into each sensor and place from its nearest sensors."""
    at = at.set_axis([f"place {number}" for number in range(len(at))])
    nodes = pd.concat([data.sensors, at])
    index = space.nearest(data.sensors, nodes, 6, False)[1]
    ends = {"source": nodes.index[index.ravel()], "target": nodes.index.repeat(index.shape[1])}
    return dataclasses.replace(data, edges=pd.DataFrame(ends).assign(weight=1.0)), at


def at_scale(
    method: str, sensors: int, steps: int, places: int, *, edges: bool = False
) -> dict[str, Any]:
    """A table with 90% intervals. The seconds are the processor's, the least of two if few."""
    data, at = planar(sensors, steps, places)
    if edges:
        data, at = linked(data, at)
    began = time.process_time()
    model = sg.Kriger(method=method, verbose=False, device="cpu").fit(data)
    fitted = time.process_time()
    seconds: list[float] = []
    while len(seconds) < 2 and sum(seconds) < 3:
        start = time.process_time()
        upper = model.predict(data, at, level=90)["upper"]
        seconds.append(time.process_time() - start)
    assert np.isfinite(upper).all()
    used = " + ".join(model.weights_) + ", with edges" * edges
    return {
        "case": f"{method} ({used}), {sensors:,} sensors, {steps:,} steps, {places:,} places",
        "seconds": min(seconds),
        "fit_seconds": fitted - began,
        "process_peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def measure(quick: bool) -> Iterator[dict[str, Any]]:
    if quick:
        yield against_pykrige(20, 10, 30)
        yield at_scale("kriging", 20, 10, 30, edges=True)
        return
    yield against_pykrige(100, 1000, 100)
    yield against_pykrige(36, 1000, 2000)
    yield at_scale("default", 200, 24, 41_667)
    yield at_scale("universal-kriging", 200, 24, 41_667)
    yield at_scale("network", 200, 24, 41_667)
    yield at_scale("network", 100, 10_000, 100, edges=True)
    yield at_scale("default", 20_000, 1000, 100)
    yield at_scale("default", 200, 24, 1_000_000)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.kriging", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check a small shape; store nothing")
    quick = parser.parse_args().quick
    table = pd.DataFrame(measure(quick))
    print(table.round(3).to_string(index=False, na_rep=""))
    if not quick:
        table = table.assign(**timing.hardware(torch.device("cpu")))
        table.to_csv(RESULTS / "kriging.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
