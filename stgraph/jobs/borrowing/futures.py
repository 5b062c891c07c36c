"""Windows to forecast: a few known steps, an origin, and references from earlier periods."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stgraph.data.spans import spans
from stgraph.data.timeline import future_times
from stgraph.jobs.borrowing.database import Batch, Database, Presence, References, TargetWindows
from stgraph.jobs.borrowing.effects import Effects
from stgraph.jobs.borrowing.search import Search
from stgraph.nn.episode import Episode, first_known, weighted_mean

PAST_PERIODS = 8
_BLOCK_CELLS = 1 << 19
_FIRST_LAUNCH_ROW = 2  # a series that begins sooner may only have missed a reading


@dataclass(frozen=True)
class ForecastWindows(TargetWindows):
    age: Tensor  # [B], steps from the target's launch to the origin; -1 if it is not a launch


class ForecastDatabase(Database):
    """A window is `context` steps before its origin and `horizon` from it on.

    A reference has three views: its latest period, its readings up to the origin, and its mean
    over the last `PAST_PERIODS`. In a search of one view it has the first alone.

    Attributes:
        effects: If set, references are read as they would be under the target's known inputs.
        launches: If set, the `Launches` that the network is told of.
        replayed: `[N]`, established series that play new ones, and so have no launch to lend.
    """

    effects: Effects | None = None
    launches: Any = None
    replayed: Tensor = torch.tensor(False)

    def __init__(self, *args: Any, context: int, horizon: int, period: int, **options: Any) -> None:
        super().__init__(*args, **options)
        self.context, self.horizon, self.period = context, horizon, period
        self.length = context + horizon
        # Training and backtests hide a series' past, so only those asked for can be stale.
        observed = self.observed.numpy()
        read = observed.any(1)
        self.first = torch.from_numpy(np.where(read, observed.argmax(1), self.rows))
        self._last = torch.from_numpy(read * (self.rows - observed[:, ::-1].argmax(1)) - 1)
        idle = (self._last >= 0) & (self._last < self.rows - context)
        self.stale = idle & torch.tensor(self.ids.isin(self.asked))
        ahead = torch.arange(self.length) - context
        # Whole periods, and enough of them to land before the origin.
        self.lags = period * (ahead // period + 1).clamp(min=1)
        self._presence: dict[int, Presence] = {}

    @cached_property
    def _profile(self) -> Tensor:
        profile = torch.empty_like(self._lent)
        for block in self._blocks():
            profile[block] = _mean_of_past_periods(self._lent[block], self.period)
        return profile

    def _blocks(self) -> Iterator[slice]:
        """Of the series of `padded`, so that no step on the way copies all the readings."""
        return spans(len(self.padded), 1 + _BLOCK_CELLS // self.padded[0].numel())

    @cached_property
    def _inputs(self) -> list[Tensor]:
        """Each known input's z-scores, laid out like `padded` and on to the horizon."""
        inputs, found = self.data.inputs, []
        assert inputs is not None and self.effects is not None
        times = self.data.times.append(future_times(self.data, self.horizon))
        for number, name in enumerate(self.effects.names):
            z = torch.from_numpy(
                self.effects.z_scores(number, inputs.at(name, times, list(self.ids)))
            )
            shared = inputs.columns[name].ndim == 1
            found.append(
                F.pad(z.T[:, None], (1, 1, 0, 0, 0, int(not shared)), value=torch.nan).contiguous()
            )
        return found

    @cached_property
    def _lent(self) -> Tensor:
        """`padded`, with the effects of each series' own inputs taken out."""
        if not self.effects:
            return self.padded
        lent = torch.empty_like(self.padded)
        for block in self._blocks():
            past = [(z[block] if len(z) > 1 else z)[..., : self.rows + 2] for z in self._inputs]
            effect = self.effects.total([self.effects.centred(*each) for each in enumerate(past)])
            lent[block] = self.effects.apply(self.padded[block], -effect)
        return lent

    @property
    def inputs(self) -> int:  # type: ignore[override]
        planned = len(self.effects.names) + self.channels if self.effects else 0
        return planned + (2 + self.channels if self.launches else 0)

    def planned(self, series: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The known inputs `[B, F, T]` of `series [B]` at `steps [B, T]`, and their effect."""
        assert self.effects is not None
        read = [self.read(series[:, None], steps, z)[:, :, 0] for z in self._inputs]
        centred = [self.effects.centred(*each) for each in enumerate(read)]
        return torch.cat(centred, 1), self.effects.total(centred)

    def lacks_input(self, windows: TargetWindows) -> Tensor:
        """`[B, 1, T]`."""
        series, steps = windows.series[:, None], self.steps(windows.start)
        return (
            torch.cat([self.read(series, steps, z)[:, :, 0] for z in self._inputs], 1)
            .isnan()
            .any(1, keepdim=True)
        )

    def launched(self) -> Tensor:
        """The series that begin within the data, earliest first."""
        begins = (self.first >= _FIRST_LAUNCH_ROW) & (self.first < self.rows) & ~self.replayed
        series = begins.nonzero()[:, 0]
        return series[self.first[series].argsort(stable=True)]

    def related(
        self, series: Tensor, steps: Tensor, search: Search, transform: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`[B, C, T]`: the mean `transform` of the candidates' usual readings, resized."""
        scores, others, _ = (part[series] for part in self.candidates(search))
        factor = (self._sizes[series, None] / self._sizes[others])[..., None]
        readings = self.read(others, steps, self._profile).transpose(1, 2) * factor
        return weighted_mean(transform(readings), scores[..., None, None], 1)

    def windows(
        self, series: Tensor, origin: Tensor, history: Tensor | int, age: Tensor | int = -1
    ) -> ForecastWindows:
        """Each of `series` from the row `origin` on, knowing `history` steps before it."""
        ahead = torch.arange(self.length) - self.context
        shown = (ahead < 0) & (ahead >= -torch.as_tensor(history).reshape(-1, 1, 1))
        shape = (len(series), self.channels, self.length)
        masks = shown.expand(shape), (ahead >= 0).expand(shape)
        ages = torch.as_tensor(age).expand(len(series))
        return ForecastWindows(series, origin - self.context, *masks, ages)

    def latest(self, series: Tensor) -> ForecastWindows:
        """The windows that follow the data. A series without readings is launched there."""
        first = self.first[series]
        young = (first >= min(_FIRST_LAUNCH_ROW, self.rows)) & (first >= self.rows - self.context)
        origin = torch.full_like(series, self.rows)
        return self.windows(series, origin, self.context, (origin - first).where(young, -1))

    def batch(self, windows: TargetWindows, search: Search) -> Batch:
        assert isinstance(windows, ForecastWindows)
        batch, parts = super().batch(windows, search), []
        if self.effects:
            inputs, effect = self.planned(windows.series, self.steps(windows.start))
            parts += [inputs / 2, 2 * effect if self.effects.multiplies else effect / batch.unit]
        if self.launches:
            ages = windows.age[:, None, None] + torch.arange(self.length) - self.context
            young = (windows.age >= 0)[:, None, None] & (ages >= 0)
            curve = torch.from_numpy(self.launches.forecast(windows)[0])
            curve = ((curve - batch.offset) / batch.unit).nan_to_num().asinh()
            parts += [young, young / (1 + ages.abs()), young * curve]
        if not parts:
            return batch
        return batch._replace(episode=batch.episode._replace(inputs=torch.cat(parts, 1).float()))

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
        views = [self.read(references, steps - self.lags, self._lent)]
        if search.views > 1:
            so_far = steps.where(torch.arange(self.length) < self.context, -1)
            views.append(self.read(references, so_far, self._lent))
            views.append(self.read(references, steps - self.lags, self._profile))
        readings = torch.stack(views, 2)
        if self.effects:
            effect = self.planned(windows.series, steps)[1]
            readings = self.effects.apply(readings, effect[:, :, None, None])
        return Episode(target, readings, chosen.scores)


def _mean_of_past_periods(values: Tensor, period: int) -> Tensor:
    """At each step, the mean of that reading and those whole periods before it."""
    readings, present = values.nan_to_num(), ~values.isnan()
    total, count = readings.clone(), present.to(torch.int8)
    for lag in range(period, PAST_PERIODS * period, period):
        total[..., lag:] += readings[..., :-lag]
        count[..., lag:] += present[..., :-lag]
    return total / count
