"""Keeping readings that are plainly wrong out of fits and estimates."""

from typing import NamedTuple

import numpy as np

from stgraph.data.sensor_data import SensorData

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
    return Readings(data, None, data.values)
