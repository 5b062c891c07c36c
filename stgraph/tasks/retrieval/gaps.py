"""Windows to fill: references over the same span, and what the target's history adds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.regression import LEAST_ROWS, NeighbourRegression
from stgraph.data.sensor_data import SensorData
from stgraph.nn.episode import Episode
from stgraph.tasks.retrieval.database import Cells, Database, Presence, Search, Windows
from stgraph.tasks.retrieval.units import Units

_COPIED_GAPS = 0.7


@dataclass(frozen=True)
class GapWindows(Windows):
    new: Tensor  # [B], the target has no history: nothing of it outside the window is read
    reach: Tensor  # [B, 2], the target is also hidden from this row to the window, and on to that
    like: Tensor  # [B], references are also hidden where they are missing from this row on


class GapDatabase(Database):
    """Adds the regression on each series' candidates, and its nearest readings outside a window.

    The regression does not learn from the rows `held [T]` of any series.
    """

    def __init__(
        self,
        data: SensorData,
        units: Units,
        search: Search,
        lenders: Sequence[str],
        *,
        length: int,
        held: Tensor | None = None,
    ) -> None:
        super().__init__(data, units, search, lenders)
        self.length = length
        self._moments = _own_moments(self.padded) if self.units.unlike else None
        self._presence = Presence(self.observed)
        usable = self.lends[:, None].expand_as(self.observed)
        self._regression = NeighbourRegression(
            self.padded[..., 1:-1], self.candidates, usable if held is None else usable & ~held
        )
        rows, missing = torch.arange(-1, self.rows + 1, dtype=torch.int32), self.padded.isnan()
        self._previous = rows.masked_fill(missing, -1).cummax(-1).values
        self._next = rows.masked_fill(missing, self.rows).flip(-1).cummin(-1).values.flip(-1)

    def windows(self, series: Tensor, start: Tensor, shown: Tensor | None = None) -> GapWindows:
        """The windows as they are, or as new series that show only the steps `shown [T]`."""
        visible = torch.ones(self.length, dtype=torch.bool) if shown is None else shown
        visible = visible.expand(len(series), self.values.shape[1], -1)
        new = torch.full_like(series, shown is not None, dtype=torch.bool)
        reach = torch.stack([start, start + self.length], 1)
        return GapWindows(series, start, visible, ~visible, new, reach, start)

    def covering(self, series: Tensor, wanted: np.ndarray) -> GapWindows:
        """Half-overlapping windows over the cells `wanted [T, len(series), C]`."""
        last = max(self.rows - self.length, 0)
        starts = torch.tensor([*range(0, last, self.length // 2), last])
        columns = torch.arange(len(series)).expand(len(starts), -1)
        needed = Presence(torch.from_numpy(wanted.any(2).T))
        start, column = needed.between(columns, starts, starts + self.length).nonzero().T
        return self.windows(series[column], starts[start])

    def readings_around(self, series: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """Rows `[B, C, 2]` of the last reading up to `before` and the first from `after` on."""
        sides = (self._previous, before), (self._next, after)
        rows = [table[series, :, row.clamp(-1, self.rows) + 1] for table, row in sides]
        return torch.stack(rows, -1).long()

    def _normalise(
        self, raw: Episode, windows: Windows, references: Tensor
    ) -> tuple[Episode, Tensor, Tensor]:
        assert isinstance(windows, GapWindows)
        if self._moments is None:
            return super()._normalise(raw, windows, references)
        members = torch.cat([windows.series.where(~windows.new, -1)[:, None], references], 1)
        return self.units.normalise(raw, self._moments[:, members].mT)

    def _available(self, windows: Windows, candidates: Tensor) -> Tensor:
        assert isinstance(windows, GapWindows)
        here, there = (
            self._presence.between(candidates, start, start + self.length)
            for start in (windows.start, windows.like)
        )
        return here & there

    def _episode(
        self, windows: Windows, target: Tensor, references: Tensor, scores: Tensor, slots: Tensor
    ) -> Episode:
        assert isinstance(windows, GapWindows)
        series, new = windows.series, windows.new[:, None, None]
        readings = self.read(references, self.steps(windows.start))
        if not windows.like.equal(windows.start):
            readings[self.read(references, self.steps(windows.like)).isnan()] = torch.nan
        regression = torch.full_like(target, torch.nan)
        old = ~windows.new
        regression[old] = self._regression.predict(series[old], slots[old], readings[old])
        rows = self.readings_around(series, windows.reach[:, 0] - 1, windows.reach[:, 1])
        channels = torch.arange(rows.shape[1])[:, None]
        values = self.padded[series[:, None, None], channels, rows + 1].where(~new, torch.nan)
        steps = (rows - windows.start[:, None, None]).where(~values.isnan(), torch.nan)
        outside = torch.stack([steps, values], -1)
        return Episode(target, readings[:, :, None], scores, regression, outside)


class GapLessons:
    """Draws windows that lack readings the way the data do.

    One kind opens a gap in a series with history, among the cells `gaps`. Most of these copy a
    real outage of that series, and of its references at the time. The other kind shows a few
    points of a series in `newcomers`, as if it were new. They mix as the missing cells do.
    """

    def __init__(self, database: GapDatabase, gaps: Tensor, newcomers: Tensor) -> None:
        self._database = database
        observed, lends = database.observed, database.lends[:, None]
        self._gaps, self._newcomers = (Cells(x & observed & lends) for x in (gaps, newcomers))
        rows = torch.arange(database.rows)
        # In a long outage of all series there is nothing to learn.
        alive = Presence(observed.any(0, keepdim=True)).between(
            torch.zeros_like(rows[:, None]),
            rows - database.length // 2,
            rows + database.length // 2,
        )
        missing = database.values.isnan().any(1) & alive.T & database.in_data[:, None]
        # About one cell for each window of an outage, or long ones would count twice over.
        marks = ~missing.roll(1, 1) | (rows % database.length == 0)
        self._outages = Cells(missing & marks & lends)
        short = observed.sum(1) < min(LEAST_ROWS, database.rows / 2)
        self._new_share = float((missing[short].sum() / missing.sum().clamp(min=1)).clamp(0.1, 0.9))
        if not (len(self._gaps) and len(self._newcomers)):
            self._gaps = self._newcomers = max(self._gaps, self._newcomers, key=len)

    def __len__(self) -> int:
        return len(self._gaps)

    def draw(self, count: int, rng: np.random.Generator) -> GapWindows:
        new = rng.binomial(count, self._new_share)
        kinds = zip(self._draw_new(new, rng), self._draw_gaps(count - new, rng), strict=True)
        return GapWindows(*map(torch.cat, kinds))

    def _place(self, row: Tensor, rng: np.random.Generator) -> Tensor:
        """The start of a window that holds `row`, and stays inside the data if it can."""
        length, rows = self._database.length, self._database.rows
        start = row - torch.from_numpy(rng.integers(length, size=len(row)))
        return start.clamp(0, max(rows - length, 0))

    def _draw_new(self, count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        database = self._database
        series, row = self._newcomers.draw(count, rng)
        start = self._place(row, rng)
        scattered = rng.random((count, database.length)) < 0.9 * rng.random((count, 1)) ** 2
        phase = np.arange(database.length) + rng.integers(840, size=(count, 1))
        regular = phase % rng.integers(2, 9, (count, 1)) == 0
        shown = torch.from_numpy(np.where(rng.random((count, 1)) < 0.5, scattered, regular))
        windows = database.windows(series, start, shown[:, None])
        scored = windows.scored & self._newcomers.contain(series, database.steps(start))[:, None]
        return series, start, windows.shown, scored, windows.new, windows.reach, start

    def _draw_gaps(self, count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        database = self._database
        series, row = self._gaps.draw(count, rng)
        start = self._place(row, rng)
        steps = database.steps(start)

        size = (4 * database.length) ** rng.random(count)
        first = row - torch.from_numpy(size * rng.random(count)).long()
        end = first + torch.from_numpy(size).ceil().long()
        # Some of the variables, and at least one.
        luck = torch.from_numpy(rng.random((count, database.values.shape[1], 1)))
        struck = luck >= luck.amax(1, keepdim=True) / 2
        hidden = struck & ((steps >= first[:, None]) & (steps < end[:, None]))[:, None]

        outage = self._outages.draw_from(series, rng)
        copied = (outage >= 0) & torch.from_numpy(rng.random(count) < _COPIED_GAPS)
        shift = (outage - row) * copied
        like = start + shift
        pattern = database.read(series[:, None], database.steps(like))[:, :, 0].isnan()
        hidden = pattern.where(copied[:, None, None], hidden)
        around = database.readings_around(series, like - 1, like + database.length)
        first = (around[..., 0].amin(1) + 1 - shift).where(copied, first)
        end = (around[..., 1].amax(1) - shift).where(copied, end)

        reach = torch.stack([first.minimum(start), end.maximum(start + database.length)], 1)
        scored = hidden & self._gaps.contain(series, steps)[:, None]
        return series, start, ~hidden, scored, torch.zeros_like(copied), reach, like


def _own_moments(values: Tensor) -> Tensor:
    """Each series' mean and deviation `[2, N, C]`. A constant gets a tiny one."""
    mean = values.nanmean(-1)
    deviation = (values - mean[..., None]).square().nanmean(-1).sqrt()
    return torch.stack([mean, deviation.maximum(1e-6 * mean.abs()).clamp(min=1e-30)])


def hold_out_rows(rows: int, length: int, rng: np.random.Generator) -> Tensor:
    """Every seventh block of rows, from a random one on."""
    block = max(1, min(2 * length, rows // 14))
    return (torch.arange(rows) // block + int(rng.integers(7))) % 7 == 0
