"""What was understood of a data set, and what in it looks wrong."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import option
from stgraph.io.readers.names import loose_id
from stgraph.io.readers.options import listing

_SENTINELS = (-99999, -9999, -999.9, -999, -99.9, -99, -1, 0, 99.9, 999, 999.9, 9999, 9999.9, 99999)
_MOST_FALSE_ZEROS = 0.3
_SAMPLE = 1_000_000


@dataclass(frozen=True, eq=False)
class Summary:
    """`facts` in reading order, the reader's `notes`, `warnings`, and the target `per_sensor`."""

    facts: dict[str, str]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    per_sensor: pd.DataFrame

    def __str__(self) -> str:
        lines = [f"{label}: {text}" for label, text in self.facts.items()]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])


def _per_sensor(data: SensorData) -> pd.DataFrame:
    target = data.values[..., 0]
    seen = ~np.isnan(target)
    count = seen.sum(axis=0)
    columns = {
        "readings": count,
        "missing": 1 - count / len(target),
        "first": data.times[seen.argmax(axis=0)].where(count > 0),
        "last": data.times[len(target) - 1 - seen[::-1].argmax(axis=0)].where(count > 0),
        "min": np.fmin.reduce(target, axis=0),
        "mean": target.sum(axis=0, where=seen) / np.where(count, count, np.nan),
        "max": np.fmax.reduce(target, axis=0),
    }
    return pd.DataFrame(columns, index=pd.Index(data.ids, name="sensor"))


def _facts(data: SensorData, per_sensor: pd.DataFrame) -> dict[str, str]:
    zone = getattr(data.times, "tz", None)
    step = data.freq if str(data.freq)[0].isdigit() else f"1{data.freq}"
    facts = {
        "Sensors": f"{len(data.ids):,} ({listing(data.ids, 3)})",
        "Steps": f"{len(data.times):,}, every {step}",
        "Period": f"{data.times[0]} to {data.times[-1]}" + (f" ({zone})" if zone else ""),
        "Channels": listing(data.channels, 10),
        "Range": f"{per_sensor['min'].min():.6g} to {per_sensor['max'].max():.6g}",
        "Missing": f"{per_sensor['missing'].mean():.1%}",
        "Coordinates": "none",
    }
    if data.unit:
        facts["Range"] += f" {data.unit}"
    if data.inputs is not None:
        facts["Inputs"] = listing(data.inputs.columns, 10)
        if data.inputs.ahead:
            facts["Known ahead"] = f"{listing(data.inputs.ahead, 10)}, to {data.inputs.times[-1]}"
    if data.sensors is not None:
        position = coordinate_columns(data.sensors)
        spans = [
            f"{c} {data.sensors[c].min():.7g} to {data.sensors[c].max():.7g}" for c in position
        ]
        facts["Coordinates"] = ", ".join(spans) or "none"
        if attributes := [name for name in data.sensors.columns if name not in position]:
            facts["Attributes"] = listing(attributes, 10)
    if data.edges is not None:
        weight = data.edges["weight"]
        facts["Edges"] = f"{len(weight):,}, with weights {weight.min():.3g} to {weight.max():.3g}"
    return facts


def _sentinel_warnings(values: np.ndarray, channel: str, is_target: bool) -> Iterator[str]:
    """A usual stand-in, or an extreme that repeats, is suspect if it lies apart from the rest."""
    values = values[~np.isnan(values)]
    ends = [values.min(), values.max()] if len(values) else []
    ends = [
        float(f"{end:.7g}") if end % 1 else int(end)
        for end in ends
        if abs(end) >= 9 and np.count_nonzero(values == end) > 2
    ]
    values = values.astype(np.float32)
    for sentinel in dict.fromkeys([*_SENTINELS, *ends]):
        hits = values == np.float32(sentinel)
        count = np.count_nonzero(hits)
        # Zeros that are this common are dry days, or days without a sale or a promotion.
        common = sentinel == 0 and (count > _MOST_FALSE_ZEROS * len(values) or not is_target)
        if count in (0, len(values)) or common:
            continue
        rest = values[~hits][:: len(values) // _SAMPLE + 1]
        low, high = np.quantile(rest, [0.05, 0.95])
        gap = max(low - sentinel, sentinel - high)
        nearby = np.count_nonzero(np.abs(rest - sentinel) <= gap / 2) * len(values) / len(rest)
        # 0 and -1 lie close to most data, and a few of them are ordinary readings.
        margin, fewest = (0.25, 5) if abs(sentinel) <= 1 else (1, 1)
        apart = count >= fewest and gap > margin * (high - low) > 0
        if (apart and nearby < count) or sentinel < 5 * min(rest.min(), 0):
            yield (
                f"{sentinel} occurs {count:,} times in {channel!r}, apart from the other "
                f"readings; if it means no reading, give {option('missing', sentinel)}"
            )


def _lacks_zeros(values: np.ndarray) -> bool:
    """Small counts with gaps and no zero, as a list of sales has no row for a day without one."""
    values = values[:, :: values.size // _SAMPLE + 1]
    seen = ~np.isnan(values)
    counts = values[seen]
    inside = np.logical_or.accumulate(seen) & np.logical_or.accumulate(seen[::-1])[::-1]
    whole = len(counts) > 0 and counts.min() == 1 and not (counts % 1).any()
    return bool(whole and (counts == 1).mean() > 0.05 and seen[inside].mean() < 0.98)


def _reading_warnings(
    data: SensorData, per_sensor: pd.DataFrame, expected: list[str]
) -> Iterator[str]:
    count, spread = per_sensor["readings"], per_sensor["max"] - per_sensor["min"]
    twins = Counter(map(loose_id, data.ids))
    established = ~per_sensor.index.isin(expected)
    suspects = {
        "no readings": established & (count == 0),
        "one constant value": established & (count > 1) & (spread == 0),
        "over 80% missing": established & (count > 0) & (per_sensor["missing"] > 0.8),
        "ids that differ only in case, spaces, zeros or a stray mark": [
            twins[loose_id(i)] > 1 for i in data.ids
        ],
    }
    for label, chosen in suspects.items():
        if any(chosen):
            yield f"sensors with {label}: {listing(per_sensor.index[chosen])}"
    for number, channel in enumerate(data.channels):
        yield from _sentinel_warnings(data.values[..., number], channel, number == 0)
    if _lacks_zeros(data.values[..., 0]):
        yield f"the counts have gaps and no zeros; if a gap means none, give {option('fill', 0)}"
    filled = np.flatnonzero(~np.isnan(data.values[..., 0]).all(axis=1))
    if not len(filled):
        return
    edges = np.concatenate([[-1], filled])
    at = int(np.diff(edges).argmax())
    first, stop = edges[at] + 1, edges[at + 1]
    if stop - first > max(2, 0.05 * len(data.times)):
        yield f"no sensor has a reading from {data.times[first]} to {data.times[stop - 1]}"
    planned = not np.isnan(data.values[filled[-1] + 1 :]).all() or (
        data.inputs and data.inputs.ahead
    )
    if filled[-1] < len(data.times) - 1 and not planned:
        yield f"the rows after {data.times[filled[-1]]} are empty"


def _network_warnings(data: SensorData, expected: list[str]) -> Iterator[str]:
    ids = pd.Index(data.ids)
    known = ids if data.sensors is None else ids.union(data.sensors.index)
    if len(idle := known.difference(ids).difference(expected)):
        yield f"in the sensors' table but without readings: {listing(idle)}"
    if data.sensors is not None and (position := list(coordinate_columns(data.sensors))):
        points = data.sensors[position].reindex(ids)
        placed = points.dropna()
        if len(placed) < len(points):
            yield f"sensors without coordinates: {listing(ids.difference(placed.index))}"
        if (shared := placed.duplicated(keep=False)).any():
            yield f"sensors that share a position: {listing(placed.index[shared])}"
        fractional = (placed % 1 != 0).any(axis=None)
        if position == ["x", "y"] and fractional and (placed.abs() <= [180, 90]).all(axis=None):
            yield "x and y are taken as planar; if they are degrees, name the columns lon and lat"
    if data.edges is not None:
        ends = pd.Index(pd.concat([data.edges["source"], data.edges["target"]]).unique())
        if len(alone := ids.difference(ends)):
            yield f"sensors without an edge: {listing(alone)}"
        if len(unknown := ends.difference(known).difference(expected)):
            yield f"edges name ids that are not sensors: {listing(unknown)}"


def summarize(data: SensorData, expected: Iterable[str] = ()) -> Summary:
    """Describe `data` and list what is suspect in it.

    `expected` are ids that are meant to have few readings or none: places, or new series.
    """
    expected = list(expected)
    per_sensor = _per_sensor(data)
    warnings = (*_reading_warnings(data, per_sensor, expected), *_network_warnings(data, expected))
    return Summary(_facts(data, per_sensor), data.notes, warnings, per_sensor)
