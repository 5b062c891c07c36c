"""The search for candidate edges, on networks in which half the sensors follow the others."""

import argparse
import time
import tracemalloc

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bench.harness.summary import RESULTS
from stgraph.data.candidates import find_candidates

ROWS, LEAD, MEMORY = 1000, 3, 0.9
CASES = [(2_000, 0.5), (10_000, 0.5), (10_000, 0.7), (100_000, 0.5), (100_000, 0.7)]


def followers(sensors: int, correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Independent AR(1) leaders, then their noisy followers; and each follower's leader."""
    rng, half = np.random.default_rng(0), sensors // 2
    shocks = rng.standard_normal((half, ROWS + LEAD), np.float32)
    series = lfilter([(1 - MEMORY**2) ** 0.5], [1, -MEMORY], shocks).astype(np.float32)
    leader = rng.permutation(half)
    noise = (1 - correlation**2) ** 0.5 * rng.standard_normal((half, ROWS), np.float32)
    readings = np.vstack([series[:, LEAD:], correlation * series[leader, :ROWS] + noise])
    return np.ascontiguousarray(readings.T), leader


def measure(sensors: int, correlation: float) -> dict[str, float]:
    readings, leader = followers(sensors, correlation)
    tracemalloc.start()
    start = time.process_time()
    index, _ = find_candidates(readings)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "sensors": sensors,
        "correlation": correlation,
        "leader ranked first": (index[len(leader) :, 0] == leader).mean(),
        "CPU seconds": seconds,
        "peak MB": peak / 1e6,
    }


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m bench.candidates", description=__doc__).parse_args()
    table = pd.DataFrame(measure(*case) for case in CASES)
    print(table.to_string(index=False))
    table.to_csv(RESULTS / "candidates.csv", index=False, float_format="%.4g")
