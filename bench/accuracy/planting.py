"""Plants faults of known kind and span in readings, and matches them with those found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import step_length
from stgraph.faults import KINDS, mask_of

SHARE = 0.1  # of the sensors get one fault each
_FILLED = 0.7  # of a span must have readings


@dataclass(frozen=True)
class Planted:
    column: int
    start: int
    stop: int
    kind: str
    size: float


def _span(kind: str, length: int, rng: np.random.Generator) -> tuple[int, int]:
    """5% to 30% of the rows, some to the end. One wrong gain, unit or clock in four is lifelong."""
    if kind == "spike":
        start = int(rng.integers(1, length - 1))
        return start, start + 1
    draw, size = rng.random(), max(16, round(length * rng.uniform(0.05, 0.3)))
    if draw < 0.25 and kind in ("gain", "units", "clock"):
        return 0, length
    start = length - size if draw > 0.75 else int(rng.integers(length - size))
    return start, start + size


def _spoil(
    x: np.ndarray, span: slice, kind: str, data: SensorData, rng: np.random.Generator
) -> float:
    """Change `x` in place, and return the size of the fault."""
    sign = 1 if np.nanmin(x) >= 0 and kind == "spike" else rng.choice([-1, 1])
    if kind == "spike":
        size = sign * rng.uniform(5, 10)
        x[span] += size * np.nanstd(x)
    elif kind == "stuck":
        size = x[span][~np.isnan(x[span])][0]
        x[span] = np.where(np.isnan(x[span]), np.nan, size)
    elif kind == "drift":
        size = sign * rng.uniform(2, 4)
        x[span] += np.linspace(0, size * np.nanstd(x), span.stop - span.start)
    elif kind == "clock":
        step = step_length(data.freq)
        days = 3 if step is None else max(3, pd.Timedelta(days=3) // step)
        size = sign * days
        x[span] = pd.Series(x).shift(size).to_numpy()[span]
    else:
        size = rng.choice([1 / 3, 3] if kind == "gain" else [1e-3, 1e3])
        x[span] *= size
    return float(size)


def plant(data: SensorData, seed: int) -> tuple[SensorData, list[Planted]]:
    """`data` with faults of each kind in turn."""
    rng, values = np.random.default_rng(seed), data.values.copy()
    planted: list[Planted] = []
    count, kinds = max(1, round(SHARE * len(data.ids))), list(KINDS)
    for column in rng.permutation(len(data.ids)):
        kind, x = kinds[(seed * count + len(planted)) % len(kinds)], values[:, column, 0]
        start, stop = _span(kind, len(x), rng)
        if np.mean(~np.isnan(x[start:stop])) >= _FILLED:
            size = _spoil(x, slice(start, stop), kind, data, rng)
            planted.append(Planted(column, start, stop, kind, size))
        if len(planted) == count:
            break
    return data.with_values(values), planted


def match(data: SensorData, planted: list[Planted], table: pd.DataFrame) -> pd.DataFrame:
    """A row for each fault: the overlap of its span with those found, and if its kind is theirs.

    The overlap is the intersection over the union, of the spans that touch the planted one.
    """
    rows = []
    for fault in planted:
        sensor = data.select([data.ids[fault.column]])
        own = table[table["sensor"] == sensor.ids[0]]
        own = own[
            (own["start"] <= data.times[fault.stop - 1]) & (own["end"] >= data.times[fault.start])
        ]
        seen = sensor.mask[:, 0, 0]
        found, true = mask_of(sensor, own)[:, 0] & seen, np.zeros_like(seen)
        true[fault.start : fault.stop] = seen[fault.start : fault.stop]
        overlap = (found & true).sum() / max((found | true).sum(), 1)
        rows.append(vars(fault) | {"overlap": overlap, "named": fault.kind in set(own["kind"])})
    return pd.DataFrame(rows)
