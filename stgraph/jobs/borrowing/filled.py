"""The result of gap filling: the readings, with distributions for the gaps alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stgraph.core.cleaning import Readings
from stgraph.core.distribution import Calibrated
from stgraph.core.method import Cells, Estimate
from stgraph.core.model import Model
from stgraph.core.outputs import Layers, Outputs, Sheet
from stgraph.jobs.borrowing.queries import GapQuery


@dataclass(frozen=True, kw_only=True)
class FilledSheet(Sheet):
    """`cells` are `[gap, 1]`, and lie at the index `gaps` of the readings `values [T, N]`."""

    values: np.ndarray
    gaps: tuple[np.ndarray, np.ndarray]
    suspect: np.ndarray | None

    def place(self, estimated: Any, read: Any) -> np.ndarray:
        """`[T, N]`: `estimated` in the gaps, and `read` elsewhere."""
        whole = np.full(self.values.shape, read, np.result_type(estimated, read))
        whole[self.gaps] = np.broadcast_to(estimated, (len(self.gaps[0]), 1))[:, 0]
        return whole

    @property
    def flags(self) -> dict[str, np.ndarray]:
        found = {"estimated": np.True_, **self.cells.cells.flags}
        flags = {word: self.place(cells, False) for word, cells in found.items()}
        if self.suspect is not None:
            flags["suspect"] = self.suspect & ~flags["estimated"]
        return flags

    def whole(self) -> Sheet:
        """With a distribution for every cell, as totals need. A reading's is certain."""
        gaps, shape = self.cells, self.cells.estimate.mean.shape
        estimate = gaps.estimate.map(lambda values: self.place(values, self.values))
        cells = gaps.cells.map(lambda values: self.place(values, values.dtype.type(0)), shape)
        found = Calibrated(gaps.calibration, estimate, replace(cells, flags=self.flags))
        return Sheet(self.times, self.ids, self.freq, found, self.table)


class FilledOutputs(Outputs):
    """Works out quantiles for the gaps alone, which are few among the readings."""

    def layers(self, sheet: Sheet) -> Layers:
        assert isinstance(sheet, FilledSheet)
        if self.totals:
            return super().layers(sheet.whole())
        numbers = dict.fromkeys(self.columns, sheet.values)
        if self.above is not None:
            numbers["p_above"] = sheet.values > self.above
        estimated: Any = dict.fromkeys(numbers, np.zeros((0, 1)))
        if count := len(sheet.gaps[0]):
            flat = Sheet(pd.RangeIndex(count), pd.Index([""]), 1, sheet.cells)
            estimated = super().layers(flat).numbers
        numbers = {name: sheet.place(estimated[name], read) for name, read in numbers.items()}
        return Layers(sheet.times, sheet.ids, numbers, sheet.flags)


def filled_sheet(
    model: Model,
    readings: Readings,
    values: np.ndarray,
    query: GapQuery,
    answer: tuple[Estimate, Cells] | None,
    channel: int,
) -> FilledSheet:
    """One channel of `values`, whose gaps `query` asked for. Without gaps there is no `answer`."""
    data, (row, column, channels) = readings.data, query.index
    wanted = channels == channel
    estimate, cells = answer or (Estimate(np.zeros(0)), Cells())

    def pick(numbers: np.ndarray) -> np.ndarray:
        return numbers[wanted, None]

    found = model.distribution(estimate.map(pick), cells.map(pick, wanted.shape), channel)
    return FilledSheet(
        data.times,
        pd.Index(data.ids),
        data.freq,
        found,
        data.sensors,
        values=values[..., channel],
        gaps=(row[wanted], column[wanted]),
        suspect=None if readings.suspect is None else readings.suspect[..., channel],
    )
