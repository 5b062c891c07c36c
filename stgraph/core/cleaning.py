"""Keeping readings that are plainly wrong out of fits and estimates."""

import warnings
from typing import NamedTuple

import numpy as np

from stgraph.data.sensor_data import SensorData
from stgraph.errors import DataWarning, option
from stgraph.faults import screen

FAULTS = ("warn", "drop", "keep")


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
    data: SensorData, faults: str, *, one_unit: bool, fitting: bool, quiet: bool = False
) -> Readings:
    """Leave out what `faults` says, and warn. With `one_unit`, sensors in other units too."""
    if faults == "keep":
        return Readings(data, None, data.values)
    found = screen(data)
    suspect = found.wild
    if one_unit and found.other_units.any():
        suspect = _add(suspect, found.other_units, data)
    notes = list(found.notes)
    if suspect is not None:
        notes.append(f"such readings are left out; {option('faults', 'keep')} uses them")
    if notes and not quiet:
        warnings.warn("; ".join(notes), DataWarning, stacklevel=2)
    if suspect is None:
        return Readings(data, None, data.values)
    return Readings(data.with_values(np.where(suspect, np.nan, data.values)), suspect, data.values)


def _add(suspect: np.ndarray | None, cells: np.ndarray, data: SensorData) -> np.ndarray:
    """`suspect` with the readings of the target in `cells`, which broadcast to `[T, N]`."""
    suspect = np.zeros(data.values.shape, bool) if suspect is None else suspect
    suspect[..., 0] |= cells & ~np.isnan(data.values[..., 0])
    return suspect
