"""`find_faults`: from the plainest faults to those that only the other sensors can show."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.faults.clocks import always_shifted, shifted_spans
from stgraph.faults.estimate import FEWEST_REFERENCES, PREDICTABLE, REFERENCES, estimate
from stgraph.faults.factors import gross_factors, in_thousands, sizes_of
from stgraph.faults.lasting import all_of, lasting, wander
from stgraph.faults.outlines import outlined
from stgraph.faults.ranges import FEWEST, Ranges, are_counts
from stgraph.faults.resting import lone_spikes, silent_spans
from stgraph.faults.spikes import has_cause, spikes
from stgraph.faults.stuck import stuck_spans
from stgraph.faults.surprises import Surprises
from stgraph.faults.table import Fault, tabulate
from stgraph.faults.units import other_units
from stgraph.faults.wild import wild_cells
from stgraph.space import nearest_others

_MOST_CLOCKS = 0.2  # of the sensors
_LONGEST_SPIKE = 3  # steps of a wild value; a longer run is stuck


def find_faults(data: SensorData) -> pd.DataFrame:
    """`sensor, start, end, kind` of the spans in which a sensor's first channel looks wrong.

    The kinds are spike, stuck, drift, gain, units and clock. `end` is the last faulty step.
    """
    if not isinstance(data, SensorData):
        raise InputError(f"data must come from stgraph.read, not be a {type(data).__name__}")
    if not data.values.size:
        return tabulate(data, [])
    values = data.values[..., 0]
    series = values.T.copy()
    wild, ranges = wild_cells(values)
    faults = [] if wild is None else _set_aside(_wild_spans(wild), series)
    faults += _set_aside(stuck_spans(series), series)
    sizes = sizes_of(series)
    if scaled := _set_aside(gross_factors(series, sizes), series):
        faults, ranges = faults + scaled, Ranges.of(series.T)
    counts = are_counts(ranges.centre[ranges.count > 0])
    unlike = dict.fromkeys(other_units(series.T, ranges), "units")
    unlike |= dict.fromkeys(in_thousands(series, sizes) if counts else (), "units")
    if len(values) < FEWEST:
        return tabulate(data, [*faults, *all_of(series, unlike)])

    order, nearest = _geography(data)
    found = estimate(series, order)
    if len(series) > FEWEST_REFERENCES:
        surprises = Surprises.of(series, found.references)

        def name(more: Iterable[Fault]) -> set[int]:
            """Add faults, and return the columns of which too little is left to judge again."""
            faults.extend(_set_aside(more, series, found.readings))
            return {fault.column for fault in faults if fault.kind not in ("spike", "stuck")}

        name(silent_spans(series, found.references, counts))
        name(all_of(series, dict.fromkeys(always_shifted(surprises, nearest), "clock")))
        apart = wander(found)
        if apart or (counts and np.median(found.correlation) < PREDICTABLE):
            named = name(all_of(series, unlike))  # the estimates of single readings mean nothing
        else:
            named = name(lasting(series, found, ranges, unlike, counts))
        outlines = [
            fault
            for fault in outlined(series, counts=counts, wander=apart)
            if not has_cause(fault, found, data.values)
        ]
        # A new level can pass for a shift, and a shifted peak for a spike.
        named = name(f for f in outlines if f.kind != "spike" and f.column not in named)
        named = name(shifted_spans(surprises, but=named))
        name(f for f in outlines if f.kind == "spike" and f.column not in named)
        witnesses = np.hstack([found.references, nearest])
        name(lone_spikes(found, witnesses, ranges.centre == 0))
        # Where many sensors lead or lag, as districts do in an epidemic, lags are real.
        clocks = {fault.column for fault in faults if fault.kind == "clock"}
        if len(clocks) > _MOST_CLOCKS * len(series) + 1:
            faults = [fault for fault in faults if fault.kind != "clock"]
    # Showers and bulk orders come alone, and so may a count that the others cannot foretell.
    judged = (ranges.centre != 0) & ~(counts & (found.correlation < PREDICTABLE))
    faults += [
        f for f in spikes(found, judged) if not (counts and has_cause(f, found, data.values))
    ]
    return tabulate(data, faults)


def _set_aside(faults: Iterable[Fault], *arrays: np.ndarray) -> list[Fault]:
    """Make the faults' readings missing in `arrays` `[N, T]`, so that each is named once."""
    faults = list(faults)
    for array in arrays:
        for fault in faults:
            array[fault.column, fault.start : fault.stop] = np.nan
    return faults


def _wild_spans(wild: np.ndarray) -> Iterator[Fault]:
    for column in np.flatnonzero(wild.any(axis=0)).tolist():
        edges = np.flatnonzero(np.diff(wild[:, column], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            yield Fault(column, start, stop, "spike" if stop - start <= _LONGEST_SPIKE else "stuck")


def _geography(data: SensorData) -> tuple[np.ndarray, np.ndarray]:
    """An order of the columns that keeps near sensors together, and each one's nearest `[N, K]`.

    Without coordinates, sensors that stand together in the file count as near.
    """
    points = np.column_stack([np.arange(len(data.ids))] * 2).astype(float)
    names = list(coordinate_columns(data.sensors))
    if data.sensors is not None and names:
        given = data.sensors[names].reindex(data.ids).to_numpy(float)
        points = np.where(np.isfinite(given), given, 0)
    return KDTree(points).indices, nearest_others(points, REFERENCES, "lat" in names)[1]
