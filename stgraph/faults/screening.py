"""The quick look at the readings that every fit and prediction takes."""

from dataclasses import dataclass

import numpy as np

from stgraph.data.sensor_data import SensorData
from stgraph.faults.units import other_units
from stgraph.faults.wild import wild_cells

MOST_NAMED = 3  # sensors in one kind of note


@dataclass(frozen=True, eq=False)
class Screen:
    """What is blatantly wrong in some readings.

    Attributes:
        wild: Boolean `[T, N, C]`, true for cells that cannot be readings; None without any.
        other_units: Boolean `[N]`, true where the target is in other units than the network's.
        notes: Short lines that name them.
    """

    wild: np.ndarray | None
    other_units: np.ndarray
    notes: tuple[str, ...]


def screen(data: SensorData) -> Screen:
    """Find sentinels, impossible magnitudes and sensors in other units. Real extremes pass."""
    wild, foreign, notes = None, np.zeros(len(data.ids), bool), []
    for channel in range(len(data.channels) if data.values.size else 0):
        values = data.values[..., channel]
        cells, ranges = wild_cells(values, target=channel == 0)
        if cells is not None:
            wild = np.zeros(data.values.shape, bool) if wild is None else wild
            wild[..., channel] = cells
            notes += _wild_notes(data, channel, cells)
        if channel == 0:
            units = other_units(values, ranges)
            foreign[list(units)] = True
            notes += [
                f"sensor {str(data.ids[column])!r} reads about {ranges.centre[column]:.6g}, and "
                f"seems to be in other units: {words}"
                for column, words in list(units.items())[:MOST_NAMED]
            ]
            if len(units) > MOST_NAMED:
                notes.append(f"{len(units) - MOST_NAMED:,} more sensors seem to be in other units")
    return Screen(wild, foreign, tuple(notes))


def _wild_notes(data: SensorData, channel: int, cells: np.ndarray) -> list[str]:
    counts = cells.sum(axis=0)
    columns = np.flatnonzero(counts)
    of = f" of {data.channels[channel]!r}" * (len(data.channels) > 1)
    notes = []
    for column in columns[:MOST_NAMED]:
        row, more = cells[:, column].argmax(), counts[column] - 1
        notes.append(
            f"sensor {str(data.ids[column])!r} has {data.values[row, column, channel]:.6g} at "
            f"{data.times[row]}, which cannot be a reading{of}"
            + f", and {more:,} more such cell{'s' * int(more > 1)}"
            * int(more > 0)
        )
    if len(rest := columns[MOST_NAMED:]):
        notes.append(f"{len(rest):,} more sensors have {counts[rest].sum():,} such cells{of}")
    return notes
