"""Keeping readings that are plainly wrong out of fits and estimates."""

import warnings
from typing import NamedTuple

import numpy as np

from stgraph.data.sensor_data import SensorData
from stgraph.errors import DataWarning, option
from stgraph.faults import describe, find_faults, mask_of, screen

FAULTS = ("warn", "drop", "keep")
_MOST_SEARCHED = 10_000_000  # readings
_CELLS_A_SECOND = 100_000  # of max_time, which is about a twentieth of it
_CELLS_A_SENSOR = 400  # that take as long as finding its references


class Readings(NamedTuple):
    """Conformed data without their suspect readings.

    Attributes:
        suspect: `[T, N, C]`, the cells that were left out; None if there are none.
        original: The values with those cells.
    """

    data: SensorData
    suspect: np.ndarray | None
    original: np.ndarray


def clean(
    data: SensorData, faults: str, *, one_unit: bool, search: bool = False, quiet: bool = False
) -> Readings:
    """Leave out what `faults` says, and warn.

    Args:
        one_unit: Leave out sensors in other units too.
        search: Also look for faults that are not blatant, even if they are not to be dropped.
    """
    if faults == "keep":
        return Readings(data, None, data.values)
    found = screen(data)
    suspect, warned = found.wild, []
    if one_unit and found.other_units.any():
        suspect = _add(suspect, found.other_units, data)
    if found.notes:
        left_out = f"; left out, unless {option('faults', 'keep')}" * (suspect is not None)
        warned.append("; ".join(found.notes) + left_out)
    if search or faults == "drop":
        table = find_faults(_without(data, suspect))
        if faults == "drop" and len(table):
            suspect = _add(suspect, mask_of(data, table), data)
            warned.append(f"left out as faulty: {'; '.join(describe(table))}")
        elif len(table):
            way_out = f"{option('faults', 'drop')} leaves such readings out"
            warned.append(f"some sensors look faulty: {'; '.join(describe(table))}; {way_out}")
    for message in () if quiet else warned:
        warnings.warn(message, DataWarning, stacklevel=2)
    return Readings(_without(data, suspect), suspect, data.values)


def worth_searching(data: SensorData, max_time: float | None) -> bool:
    """Whether a search for faults, only to warn of them, is a small part of a fit."""
    rows, sensors, _ = data.values.shape
    cost = (rows + _CELLS_A_SENSOR) * sensors
    return rows * sensors <= _MOST_SEARCHED and cost <= (max_time or np.inf) * _CELLS_A_SECOND


def _without(data: SensorData, suspect: np.ndarray | None) -> SensorData:
    return data if suspect is None else data.with_values(np.where(suspect, np.nan, data.values))


def _add(suspect: np.ndarray | None, cells: np.ndarray, data: SensorData) -> np.ndarray:
    """`suspect` with the readings of the target in `cells`, which broadcast to `[T, N]`."""
    suspect = np.zeros(data.values.shape, bool) if suspect is None else suspect
    suspect[..., 0] |= cells & ~np.isnan(data.values[..., 0])
    return suspect
