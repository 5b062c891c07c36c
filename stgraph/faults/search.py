"""`find_faults`: from the plainest faults to those that only the other sensors can show."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.faults.clocks import always_shifted
from stgraph.faults.estimate import FEWEST_REFERENCES, PREDICTABLE, REFERENCES, estimate
from stgraph.faults.lasting import all_of, lasting
from stgraph.faults.ranges import FEWEST, Ranges, are_counts, blocks
from stgraph.faults.spikes import spikes
from stgraph.faults.stuck import stuck_spans
from stgraph.faults.table import Fault, tabulate
from stgraph.faults.units import other_units
from stgraph.faults.wild import wild_cells
from stgraph.space import nearest_others

_LONGEST_SPIKE = 3  # steps of a wild value; a longer run is stuck
_NOISY = 0.9  # the median sensor's correlation with its estimate
_BINS = 365
_LEAST_BIN = 4  # steps
_FILLED = 0.7  # of a bin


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
        return tabulate(data, [*faults, *all_of(series, unlike)])

    order, nearest = _geography(data)
    found, counts = estimate(series, order), are_counts(ranges.centre[ranges.count > 0])
    if len(series) > FEWEST_REFERENCES:
        shifted = dict.fromkeys(always_shifted(found, nearest), "clock")
        faults += _set_aside(all_of(series, shifted), series, found.readings)
        faults += _set_aside(lasting(series, found, ranges, unlike, counts), series, found.readings)
        if len(values) >= _LEAST_BIN * _BINS and np.median(found.correlation) < _NOISY:
            faults += _set_aside(_in_bins(series, order, counts), found.readings)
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


def _in_bins(series: np.ndarray, order: np.ndarray, counts: bool) -> Iterator[Fault]:
    """The lasting faults of means over many steps, in which the noise of single ones is gone."""
    length = series.shape[1]
    size = length // _BINS
    edges, means = np.arange(0, length, size), []
    for block in blocks(*series.shape):
        count = np.add.reduceat(~np.isnan(series[block]), edges, 1, np.intp)
        total = np.add.reduceat(np.nan_to_num(series[block]), edges, 1)
        means.append(total / np.where(count >= _FILLED * size, count, np.nan))
    binned = np.vstack(means)
    for fault in lasting(binned, estimate(binned, order), Ranges.of(binned.T), {}, counts):
        yield fault._replace(start=fault.start * size, stop=min(fault.stop * size, length))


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
