"""Kriging at scale: many steps against a PyKrige loop, and a million places from the network."""

import argparse
import resource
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


def many_places(places: int) -> dict[str, Any]:
    data, at = planar(200, 24, places)
    model = sg.Kriger(method="network", verbose=False, device="cpu").fit(data)
    table, seconds = clock(model.predict, data, at)
    assert np.isfinite(table["estimate"]).all()
    return {
        "case": f"default network, 200 sensors, 24 steps, {places:,} places",
        "seconds": seconds,
        "process_peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def measure(quick: bool) -> Iterator[dict[str, Any]]:
    if quick:
        yield against_pykrige(20, 10, 30)
        return
    yield against_pykrige(100, 1000, 100)
    yield against_pykrige(36, 1000, 2000)
    yield many_places(100_000)
    yield many_places(1_000_000)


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
