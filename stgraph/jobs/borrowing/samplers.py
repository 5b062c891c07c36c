"""Windows in which known readings are hidden, to learn from and to validate on."""

from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from stgraph.jobs.borrowing.database import TargetWindows
from stgraph.jobs.borrowing.futures import ForecastDatabase, ForecastWindows
from stgraph.jobs.borrowing.gaps import GapDatabase, GapWindows

_COPIED_GAPS = 0.7
_LAUNCHES_FOR_ALL = 300


class Sampler(Protocol):
    """A source of windows. Its length is the number of cells that it may score."""

    def __len__(self) -> int: ...

    def draw(self, count: int, rng: np.random.Generator) -> TargetWindows: ...


class CellSet:
    """A set of (series, row) cells to draw from."""

    def __init__(self, mask: Tensor) -> None:
        self._mask, self._count = mask, np.count_nonzero(mask.numpy())

    @cached_property
    def _flat(self) -> np.ndarray:
        return np.flatnonzero(self._mask.numpy()).astype(
            np.min_scalar_type(-1 - self._mask.numel())
        )

    def __len__(self) -> int:
        return int(self._count)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        series, row = np.divmod(rng.choice(self._flat, count).astype(np.int64), self._mask.shape[1])
        return torch.from_numpy(series), torch.from_numpy(row)

    def draw_from(self, series: Tensor, rng: np.random.Generator) -> Tensor:
        """A row for each of `series`, or -1 for one that has no cell."""
        if not len(self):
            return torch.full_like(series, -1)
        rows = self._mask.shape[1]
        bounds = (series.numpy() + np.arange(2)[:, None]) * rows
        first, end = np.searchsorted(self._flat, bounds.astype(self._flat.dtype))
        chosen = self._flat.take(rng.integers(first, np.maximum(end, first + 1)), mode="clip")
        return torch.from_numpy(np.where(end > first, chosen.astype(np.int64) % rows, -1))

    def contain(self, series: Tensor, steps: Tensor) -> Tensor:
        """Whether `series [B]` at `steps [B, T]` is in the set."""
        inside = steps.clamp(0, self._mask.shape[1] - 1)
        return self._mask[series[:, None], inside] & (inside == steps)


class ForecastSampler:
    """Draws windows in which an established series plays a new one."""

    def __init__(self, database: ForecastDatabase, cells: Tensor) -> None:
        self._database = database
        cells = cells & database.observed & database.lends[:, None]
        cells[:, : database.period] = False  # there is no earlier period to borrow from
        self._cells = CellSet(cells)

    def __len__(self) -> int:
        return len(self._cells)

    def draw(self, count: int, rng: np.random.Generator) -> ForecastWindows:
        database = self._database
        series, row = self._cells.draw(count, rng)
        origin = row - torch.from_numpy(rng.integers(database.horizon, size=count))
        history = _histories(database, count, rng)
        windows = database.windows(series, origin.clamp(min=database.period), history)
        allowed = self._cells.contain(series, database.steps(windows.start))
        return replace(windows, scored=windows.scored & allowed[:, None])


class LaunchSampler:
    """Mixes replays of the launches `series` into the windows of `others`."""

    def __init__(self, database: ForecastDatabase, series: Tensor, others: ForecastSampler) -> None:
        self._database, self._series, self._others = database, series, others
        # Few launches would be learned by heart.
        self._share = min(len(series) / _LAUNCHES_FOR_ALL, 0.75) if len(others) else 1.0

    def __len__(self) -> int:
        return len(self._others) + len(self._series)

    def draw(self, count: int, rng: np.random.Generator) -> TargetWindows:
        database, replays = self._database, rng.binomial(count, self._share)
        series = self._series[rng.integers(len(self._series), size=replays)]
        age = _histories(database, replays, rng)
        windows = database.windows(series, database.first[series] + age, age, age)
        return windows.join(windows, self._others.draw(count - replays, rng))


def _histories(database: ForecastDatabase, count: int, rng: np.random.Generator) -> Tensor:
    """Short histories are the hard and the common case, and a long context would dilute them."""
    share = rng.random(count) ** (2 if database.context >= 8 else 1)
    return torch.from_numpy(share * (database.context + 1)).long()


class GapSampler:
    """Draws windows that lack readings the way the data do.

    One kind opens a gap in a series with history, among the cells `gaps`. Most of these copy a
    real outage of that series, and of its references at the time. The other kind shows a few
    points of a series in `newcomers`, as if it were new. They make up `new_share`.
    """

    def __init__(
        self, database: GapDatabase, gaps: Tensor, newcomers: Tensor, new_share: float
    ) -> None:
        self._database = database
        observed, lends = database.observed, database.lends[:, None]
        self._gaps, self._newcomers = (CellSet(x & observed & lends) for x in (gaps, newcomers))
        self._new_share = new_share if len(self._gaps) else 1.0
        if not len(self._newcomers):
            self._newcomers = self._gaps

    @cached_property
    def _outages(self) -> CellSet:
        database, missing = self._database, self._database.worth_filling
        # About one cell for each window of an outage, or long ones would count twice over.
        marks = ~missing.roll(1, 1) | (torch.arange(database.rows) % database.length == 0)
        return CellSet(missing & marks & database.lends[:, None])

    def __len__(self) -> int:
        return len(self._newcomers)

    def draw(self, count: int, rng: np.random.Generator) -> GapWindows:
        new = rng.binomial(count, self._new_share)
        if new == count:
            return GapWindows(*self._draw_new(count, rng))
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
        chance = torch.from_numpy(rng.random((count, database.values.shape[1], 1)))
        lost = chance >= chance.amax(1, keepdim=True) / 2
        hidden = lost & ((steps >= first[:, None]) & (steps < end[:, None]))[:, None]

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
