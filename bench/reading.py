"""Time `stgraph.read` against pyarrow's own CSV reader.

python -m bench.reading [--quick] [--threads N] [--out FILE]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv

from bench.harness.summary import RESULTS
from bench.harness.timing import hardware
from stgraph.io import read


def tables(steps: int, sensors: int) -> Iterator[tuple[str, pa.Table, np.ndarray]]:
    """Each layout's name, its table, and the `[time, sensor]` values that it must give."""
    values = np.random.default_rng(0).normal(50, 15, (steps, sensors)).round(2)
    times = pd.date_range("2023-01-01", periods=steps, freq="h", tz="Europe/Paris", unit="s")
    plain = pa.array(times.tz_convert(None))
    zoned = pa.array([stamp.isoformat() for stamp in times])
    ids = pa.array([f"S{number:04}" for number in range(sensors)])

    def long(stamps: pa.Array, order: str) -> pa.Table:
        step, sensor = (index.ravel(order) for index in np.indices(values.shape))
        cells = {"time": stamps.take(step), "sensor": ids.take(sensor)}
        return pa.table({**cells, "value": values[step, sensor]})

    yield "long, by time", long(plain, "C"), values
    yield "long, by sensor", long(plain, "F"), values
    yield "long, UTC offsets", long(zoned, "C"), values
    yield "wide", pa.table([plain, *values.T], names=["time", *ids.to_pylist()]), values


def measure(readers: dict[str, Callable], path: Path, repeats: int) -> dict[str, float]:
    """Median wall and CPU seconds. The readers take turns, so that noise falls on both."""
    samples: dict[str, list[float]] = {}
    for _ in range(repeats):
        for name, reader in readers.items():
            wall, cpu = time.perf_counter(), time.process_time()
            reader(path)
            samples.setdefault(f"{name}_s", []).append(time.perf_counter() - wall)
            samples.setdefault(f"{name}_cpu_s", []).append(time.process_time() - cpu)
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small files only; stores nothing")
    parser.add_argument("--threads", type=int, default=pa.cpu_count())
    parser.add_argument("--out", type=Path, default=RESULTS / "reading.csv")
    arguments = parser.parse_args()
    pa.set_cpu_count(arguments.threads)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readings.csv"
        for steps, sensors in [(336, 40)] if arguments.quick else [(336, 40), (20_000, 500)]:
            repeats = 21 if steps < 1000 else 5
            for layout, table, values in tables(steps, sensors):
                csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
                np.testing.assert_array_equal(read(path).values[..., 0], values)
                times = measure({"pyarrow": csv.read_csv, "stgraph": read}, path, repeats)
                rows.append({"layout": layout, "readings": values.size, **times})
    results = pd.DataFrame(rows)
    results["ratio"] = results["stgraph_s"] / results["pyarrow_s"]
    results["cpu_ratio"] = results["stgraph_cpu_s"] / results["pyarrow_cpu_s"]
    print(results.to_string(index=False, float_format="{:.3f}".format))
    if not arguments.quick:
        versions = {"pyarrow": pa.__version__, "pandas": pd.__version__}
        machine = hardware(torch.device("cpu"))["hardware"]
        results = results.assign(threads=arguments.threads, hardware=machine, **versions)
        results.to_csv(arguments.out, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
