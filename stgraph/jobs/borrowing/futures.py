"""Windows to forecast: a few known steps, an origin, and references from earlier periods."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from stgraph.jobs.borrowing.database import Database, Presence, References, TargetWindows
from stgraph.jobs.borrowing.search import Search
from stgraph.nn.episode import Episode, first_known

PAST_PERIODS = 8


class ForecastDatabase(Database):
    """A window is `context` steps before its origin and `horizon` from it on.

    A reference has three views: its latest period, its readings up to the origin, and its mean
    over the last `PAST_PERIODS`. In a search of one view it has the first alone.
    """

    def __init__(self, *args: Any, context: int, horizon: int, period: int, **options: Any) -> None:
        super().__init__(*args, **options)
        self.context, self.horizon, self.period = context, horizon, period
        self.length = context + horizon
        # Training and backtests hide a series' past, so only those asked for can be stale.
        self._last = (self.observed * torch.arange(1, self.rows + 1)).amax(1) - 1
        idle = (self._last >= 0) & (self._last < self.rows - context)
        self.stale = idle & torch.tensor(self.ids.isin(self.asked))
        ahead = torch.arange(self.length) - context
        # Whole periods, and enough of them to land before the origin.
        self.lags = period * (ahead // period + 1).clamp(min=1)
        self._presence: dict[int, Presence] = {}

    @cached_property
    def _profile(self) -> Tensor:
        return _mean_of_past_periods(self.padded, self.period)

    def windows(self, series: Tensor, origin: Tensor, history: Tensor | int) -> TargetWindows:
        """Each of `series` from the row `origin` on, knowing `history` steps before it."""
        ahead = torch.arange(self.length) - self.context
        shown = (ahead < 0) & (ahead >= -torch.as_tensor(history).reshape(-1, 1, 1))
        shape = (len(series), self.channels, self.length)
        return TargetWindows(
            series, origin - self.context, shown.expand(shape), (ahead >= 0).expand(shape)
        )

    def borrowed_rows(self, origin: Tensor) -> tuple[Tensor, Tensor]:
        """The span of rows, end excluded, from which the steps after `origin` are taken."""
        first = origin - self.period
        return first, first + min(self.horizon, self.period)

    def _resized(self, raw: Episode, windows: TargetWindows, references: Tensor) -> Tensor:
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

    def _available(self, windows: TargetWindows, candidates: Tensor, search: Search) -> Tensor:
        if search.views not in self._presence:
            lent = self._profile if search.views > 1 else self.padded
            self._presence[search.views] = Presence(~lent[:-1, :, 1:-1].isnan().all(1))
        rows = self.borrowed_rows(windows.start + self.context)
        return self._presence[search.views].between(candidates, *rows)

    def _episode(
        self, windows: TargetWindows, target: Tensor, chosen: References, search: Search
    ) -> Episode:
        steps, references = self.steps(windows.start), chosen.series
        views = [self.read(references, steps - self.lags)]
        if search.views > 1:
            so_far = steps.where(torch.arange(self.length) < self.context, -1)
            views.append(self.read(references, so_far))
            views.append(self.read(references, steps - self.lags, self._profile))
        return Episode(target, torch.stack(views, 2), chosen.scores)


def _mean_of_past_periods(values: Tensor, period: int) -> Tensor:
    """At each step, the mean of that reading and those whole periods before it."""
    readings, present = values.nan_to_num(), ~values.isnan()
    total, count = readings.clone(), present.to(torch.int8)
    for lag in range(period, PAST_PERIODS * period, period):
        total[..., lag:] += readings[..., :-lag]
        count[..., lag:] += present[..., :-lag]
    return total / count
