"""What the accuracy benchmarks share: finding the data, timing a fit and storing rows."""

import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import stgraph as sg

RESULTS = Path(__file__).parent.parent / "results"
_READING: dict[str, dict[str, Any]] = {
    "metr-la": {"missing": [0]},
    # Its price is the mean that was paid, which gives the sales away.
    "grocery-launches": {"value_column": ["sales", "display", "mailer"]},
}


def folder(name: str) -> Path:
    if "STGRAPH_DATA" not in os.environ:
        raise SystemExit("set STGRAPH_DATA to the folder of the data sets (see docs/accuracy.md)")
    return Path(os.environ["STGRAPH_DATA"]) / name


def read(name: str) -> Any:
    """A data set, with its sensors, edges and shared inputs where it has them."""
    files = {"sensors": "sensors.csv", "edges": "edges.csv", "inputs": "calendar.csv"}
    tables = {keyword: folder(name) / file for keyword, file in files.items()}
    return sg.read(
        folder(name) / "readings.parquet",
        **_READING.get(name, {}),
        **{keyword: path for keyword, path in tables.items() if path.exists()},
    )


@contextmanager
def timed() -> Iterator[dict[str, Any]]:
    """Yield a dict that holds the block's time and the hardware once it ends."""
    cost: dict[str, Any] = {}
    wall, cpu = time.perf_counter(), time.process_time()
    yield cost
    cost["wall_s"] = round(time.perf_counter() - wall, 1)
    cost["cpu_s"] = round(time.process_time() - cpu, 1)
    cost["threads"] = torch.get_num_threads()
    cost["hardware"] = _hardware()
    cost["torch"] = torch.__version__


def _hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"


def honesty(name: str, evaluation: Any) -> None:
    """Store the bias and the coverage of a default's evaluation on the set `name`."""
    from bench.accuracy.honesty import measure

    row = {"job": evaluation.model.job, "data": name, **measure(evaluation)}
    store("honesty", [row], ["job", "data"])
    print(pd.DataFrame([row]).round(1).to_string(index=False), flush=True)


def store(name: str, rows: Sequence[dict[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    return merge(RESULTS / f"accuracy-{name}.csv", rows, keys)


def merge(path: Path, rows: Sequence[dict[str, Any]], keys: Sequence[str]) -> pd.DataFrame:
    """Add `rows` to a CSV file, in place of those with the same `keys`."""
    earlier = [pd.read_csv(path)] if path.exists() else []
    table = pd.concat([*earlier, pd.DataFrame(rows)]).drop_duplicates(list(keys), keep="last")
    table = table.sort_values(list(keys))
    table.to_csv(path, index=False, float_format="%.6g")
    return table
