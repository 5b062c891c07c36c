"""The table of faults, as cells and as words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData

KINDS = {
    "units": "in other units",
    "stuck": "stuck",
    "gain": "with a wrong gain",
    "drift": "drifting or offset",
    "clock": "with a shifted clock",
    "spike": "with a spike",
}


class Fault(NamedTuple):
    """The rows `start:stop` of one column."""

    column: int
    start: int
    stop: int
    kind: str


def tabulate(data: SensorData, faults: Iterable[Fault]) -> pd.DataFrame:
    """`sensor, start, end, kind`, in the order of the sensors. `end` is the last faulty step."""
    ordered = sorted(set(faults))
    column, start, stop = np.array([fault[:3] for fault in ordered], np.intp).reshape(-1, 3).T
    columns = {
        "sensor": pd.array([data.ids[number] for number in column], str),
        "start": data.times[start],
        "end": data.times[stop - 1],
        "kind": pd.array([fault.kind for fault in ordered], str),
    }
    return pd.DataFrame(columns)


def mask_of(data: SensorData, table: pd.DataFrame) -> np.ndarray:
    """Boolean `[T, N]`, true within the spans of `table`. It may be of other rows or sensors."""
    mask = np.zeros(data.values.shape[:2], bool)
    if len(table):
        columns = pd.Index(data.ids).get_indexer(table["sensor"])
        starts = data.times.searchsorted(table["start"])
        stops = data.times.searchsorted(table["end"], side="right")
        for column, start, stop in zip(columns, starts, stops, strict=True):
            if column >= 0:
                mask[start:stop, column] = True
    return mask


def describe(table: pd.DataFrame, most: int = 2) -> list[str]:
    """A line for each kind of fault, which names its `most` longest spans."""
    lines = []
    for kind, words in KINDS.items():
        rows = table[table["kind"] == kind]
        if not len(rows):
            continue
        longest = (rows["start"] - rows["end"]).to_numpy().argsort(kind="stable")[:most]
        spans = [
            f"{str(sensor)!r} " + (f"at {start}" if start == end else f"from {start} to {end}")
            for sensor, start, end in rows.iloc[longest][["sensor", "start", "end"]].to_numpy()
        ]
        count, more = rows["sensor"].nunique(), len(rows) - len(spans)
        rest = f", and {more:,} more" * (more > 0)
        lines.append(f"{count:,} sensor{'s' * (count > 1)} {words}: {', '.join(spans)}{rest}")
    return lines
