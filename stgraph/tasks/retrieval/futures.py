"""Windows to forecast: a few known steps, an origin, and references from earlier periods."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stgraph.data.sensor_data import SensorData
from stgraph.nn.episode import Episode, first_known
from stgraph.tasks.retrieval.database import Cells, Database, Presence, Search, Windows
from stgraph.tasks.retrieval.units import Units

PAST_PERIODS = 8


class ForecastDatabase(Database):
    """A window is `context` steps before its origin and `horizon` from it on.

    A reference has three views: its latest period, its readings up to the origin, and its mean
    over the last `PAST_PERIODS`. With `views=1` it has the first alone.
    """

    def __init__(
        self,
        data: SensorData,
        units: Units,
        search: Search,
        lenders: Sequence[str],
        asked: Sequence[str] = (),
        *,
        context: int,
        horizon: int,
        period: int,
        views: int,
    ) -> None:
        super().__init__(data, units, search, lenders, asked)
        self.context, self.horizon, self.period, self.views = context, horizon, period, views
        self.length = context + horizon
        # Training and backtests hide a series' past, so only those asked for can be stale.
        self._last = (self.observed * torch.arange(1, self.rows + 1)).amax(1) - 1
        idle = (self._last >= 0) & (self._last < self.rows - context)
        self.stale = idle & torch.tensor(self.ids.isin(asked))
        ahead = torch.arange(self.length) - context
        # Whole periods, and enough of them to land before the origin.
        self.lags = period * (ahead // period + 1).clamp(min=1)
        self._profile = _mean_of_past_periods(self.padded, period) if views > 1 else self.padded
        self._presence = Presence(~self._profile[:-1, :, 1:-1].isnan().all(1))

    def windows(self, series: Tensor, origin: Tensor, history: Tensor | int) -> Windows:
        """Each of `series` from the row `origin` on, knowing `history` steps before it."""
        ahead = torch.arange(self.length) - self.context
        shown = (ahead < 0) & (ahead >= -torch.as_tensor(history).reshape(-1, 1, 1))
        shape = (len(series), self.values.shape[1], self.length)
        return Windows(
            series, origin - self.context, shown.expand(shape), (ahead >= 0).expand(shape)
        )

    def borrowed_rows(self, origin: Tensor) -> tuple[Tensor, Tensor]:
        """The span of rows, end excluded, from which the steps after `origin` are taken."""
        first = origin - self.period
        return first, first + min(self.horizon, self.period)

    def _resized(self, raw: Episode, windows: Windows, references: Tensor) -> Tensor:
        """Also bring the references of a stale series to the level of its last readings."""
        resized, series = super()._resized(raw, windows, references), windows.series
        if not self.stale[series].any():
            return resized
        steps = self._last[series, None] - torch.arange(self.context)
        own, theirs = self.read(series[:, None], steps), self.read(references, steps)
        own, theirs = own.nanmean(-1), theirs.where(~own.isnan(), torch.nan).nanmean(-1)
        theirs = first_known(theirs, raw.references.nanmean((2, 4)))
        own, theirs = own[:, :, None, :, None], theirs[:, :, None, :, None]
        by_factor = torch.tensor(self.units.non_negative)[..., None, None] & (theirs > 0)
        by_factor &= (own < theirs / 2) | self.units.proportional
        moved = (raw.references * own / theirs).where(by_factor, raw.references + own - theirs)
        return moved.where(self.stale[series, None, None, None, None] & ~own.isnan(), resized)

    def _available(self, windows: Windows, candidates: Tensor) -> Tensor:
        return self._presence.between(candidates, *self.borrowed_rows(windows.start + self.context))

    def _episode(
        self, windows: Windows, target: Tensor, references: Tensor, scores: Tensor, slots: Tensor
    ) -> Episode:
        steps = self.steps(windows.start)
        views = [self.read(references, steps - self.lags)]
        if self.views > 1:
            so_far = steps.where(torch.arange(self.length) < self.context, -1)
            views.append(self.read(references, so_far))
            views.append(self.read(references, steps - self.lags, self._profile))
        return Episode(target, torch.stack(views, 2), scores)


class ForecastLessons:
    """Draws windows in which an established series plays a new one."""

    def __init__(self, database: ForecastDatabase, cells: Tensor) -> None:
        self._database = database
        cells = cells & database.observed & database.lends[:, None]
        cells[:, : database.period] = False  # there is no earlier period to borrow from
        self._cells = Cells(cells)

    def __len__(self) -> int:
        return len(self._cells)

    def draw(self, count: int, rng: np.random.Generator) -> Windows:
        database = self._database
        series, row = self._cells.draw(count, rng)
        origin = row - torch.from_numpy(rng.integers(database.horizon, size=count))
        # Short histories are the hard and the common case, and a long context would dilute them.
        share = rng.random(count) ** (2 if database.context >= 8 else 1)
        history = torch.from_numpy(share * (database.context + 1)).long()
        windows = database.windows(series, origin.clamp(min=database.period), history)
        allowed = self._cells.contain(series, database.steps(windows.start))
        return Windows(series, windows.start, windows.shown, windows.scored & allowed[:, None])


def _mean_of_past_periods(values: Tensor, period: int) -> Tensor:
    """At each step, the mean of that reading and those whole periods before it."""
    readings, present = values.nan_to_num(), ~values.isnan()
    total, count = readings.clone(), present.to(torch.int8)
    for lag in range(period, PAST_PERIODS * period, period):
        total[..., lag:] += readings[..., :-lag]
        count[..., lag:] += present[..., :-lag]
    return total / count
