"""`find_faults`: from the plainest faults to those that only the other sensors can show."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.faults.clocks import always_shifted
from stgraph.faults.departures import always_scaled, departures
from stgraph.faults.estimate import FEWEST_REFERENCES, PREDICTABLE, REFERENCES, Estimates, estimate
from stgraph.faults.explanations import SHORTEST
from stgraph.faults.ranges import FEWEST, are_counts, median
from stgraph.faults.spikes import spikes
from stgraph.faults.stuck import stuck_spans
from stgraph.faults.table import Fault, tabulate
from stgraph.faults.units import other_units
from stgraph.faults.wild import wild_cells
from stgraph.space import nearest_others

_LONGEST_SPIKE = 3  # steps of a wild value; a longer run is stuck
_MOSTLY_ZERO = 0.9
_FARTHER = 3  # times as far from the references' readings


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
    unlike = dict.fromkeys(other_units(values, ranges), "units")
    if len(values) < FEWEST:
        return tabulate(data, [*faults, *_all_of(series, unlike)])

    order, nearest = _geography(data)
    found, counts = estimate(series, order), are_counts(ranges.centre[ranges.count > 0])
    if len(series) > FEWEST_REFERENCES:
        shifted = dict.fromkeys(always_shifted(found, nearest), "clock")
        faults += _set_aside(_all_of(series, shifted), series, found.readings)
        unlike = dict.fromkeys(always_scaled(found, ranges), "gain") | unlike
        faults += _set_aside(_lasting(series, found, unlike, counts), found.readings)
    # Showers and bulk orders come alone, and so may a count that the others cannot foretell.
    judged = (ranges.centre != 0) & ~(counts & (found.correlation < PREDICTABLE))
    return tabulate(data, faults + spikes(found, judged))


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


def _lasting(
    series: np.ndarray, found: Estimates, unlike: dict[int, str], counts: bool
) -> Iterator[Fault]:
    """The departures, and the record of each sensor that is `unlike` the rest and has none."""
    unlike, sound = dict(unlike), []
    by_chance = counts and np.median(found.correlation) < PREDICTABLE
    for fault in () if by_chance else departures(found):
        readings = series[fault.column, fault.start : fault.stop]
        if fault.kind == "clock":
            yield fault
        elif np.mean(readings[~np.isnan(readings)] == 0) >= _MOSTLY_ZERO:
            if not counts:  # an item may be sold out, or a road closed
                yield fault._replace(kind="stuck")
        elif _is_sound(series, found.references[fault.column], fault):
            unlike.setdefault(fault.column, fault.kind)
            sound.append(fault)
        else:
            unlike.pop(fault.column, None)
            yield fault
    yield from _all_of(series, unlike, sound)


def _is_sound(series: np.ndarray, references: np.ndarray, span: Fault) -> bool:
    """Whether a sensor is like the others within `span` alone: the fault is the larger part."""
    theirs, inside = series[references], np.s_[span.start : span.stop]
    middle = median(theirs.T)
    distance, usual = np.abs(series[span.column] - middle), median(median(np.abs(theirs - middle)))
    return bool(
        median(np.delete(distance, inside)) > _FARTHER * max(median(distance[inside]), usual)
    )


def _all_of(
    series: np.ndarray, kinds: dict[int, str], but: Iterable[Fault] = ()
) -> Iterator[Fault]:
    """All readings of the columns in `kinds`, `but` for some spans."""
    for column, kind in kinds.items():
        cuts = sorted(row for span in but if span.column == column for row in span[1:3])
        for start, stop in np.reshape([0, *cuts, series.shape[1]], (-1, 2)):
            rows = start + np.flatnonzero(~np.isnan(series[column, start:stop]))
            if len(rows) >= (SHORTEST if cuts else 1):
                yield Fault(column, rows[0], rows[-1] + 1, kind)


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
