"""Windows to fill: references over the same span, and what the target's history adds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.regression import NeighbourRegression
from stgraph.jobs.borrowing.database import Database, Presence, References, TargetWindows
from stgraph.jobs.borrowing.search import Search
from stgraph.nn.episode import Episode


@dataclass(frozen=True)
class GapWindows(TargetWindows):
    new: Tensor  # [B], the target has no history: nothing of it outside the window is read
    reach: Tensor  # [B, 2], the target is also hidden from this row to the window, and on to that
    like: Tensor  # [B], references are also hidden where they are missing from this row on


class GapDatabase(Database):
    """Adds the regression on each series' candidates, and its nearest readings outside a window.

    The regression does not learn from the rows `held [T]` of any series.
    """

    def __init__(self, *args: Any, length: int, held: Tensor | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.length, self._held = length, held
        self._regressions: dict[Search, NeighbourRegression] = {}

    @cached_property
    def _moments(self) -> Tensor | None:
        return _own_moments(self.padded) if self.units.unlike else None

    @cached_property
    def _presence(self) -> Presence:
        return Presence(self.observed)

    @cached_property
    def _nearest(self) -> tuple[Tensor, Tensor]:
        """Like `padded`: the row of the last reading up to each step, and of the first from it."""
        rows, missing = torch.arange(-1, self.rows + 1, dtype=torch.int32), self.padded.isnan()
        return (
            rows.masked_fill(missing, -1).cummax(-1).values,
            rows.masked_fill(missing, self.rows).flip(-1).cummin(-1).values.flip(-1),
        )

    def _regression(self, search: Search) -> NeighbourRegression:
        if search not in self._regressions:
            usable = self.lends[:, None].expand_as(self.observed)
            usable = usable if self._held is None else usable & ~self._held
            candidates = self.candidates(search).series
            found = NeighbourRegression(self.padded[..., 1:-1], candidates, usable)
            self._regressions[search] = found
        return self._regressions[search]

    def windows(self, series: Tensor, start: Tensor, shown: Tensor | None = None) -> GapWindows:
        """The windows as they are, or as new series that show only the steps `shown [T]`."""
        visible = torch.ones(self.length, dtype=torch.bool) if shown is None else shown
        visible = visible.expand(len(series), self.channels, -1)
        new = torch.full_like(series, shown is not None, dtype=torch.bool)
        reach = torch.stack([start, start + self.length], 1)
        return GapWindows(series, start, visible, ~visible, new, reach, start)

    def covering(self, series: Tensor, row: Tensor) -> GapWindows:
        """The half-overlapping windows that hold any of these cells."""
        last = max(self.rows - self.length, 0)
        starts = torch.tensor([*range(0, last, self.length // 2), last])
        first = torch.searchsorted(starts, row - self.length, right=True)
        # An odd length or the last window can make four that overlap.
        slots = (first[:, None] + torch.arange(4)).clamp(max=len(starts) - 1)
        keys = (series[:, None] * len(starts) + slots)[starts[slots] <= row[:, None]].unique()
        return self.windows(keys // len(starts), starts[keys % len(starts)])

    def readings_around(self, series: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """Rows `[B, C, 2]` of the last reading up to `before` and the first from `after` on."""
        sides = zip(self._nearest, (before, after), strict=True)
        rows = [table[series, :, row.clamp(-1, self.rows) + 1] for table, row in sides]
        return torch.stack(rows, -1).long()

    def _normalise(
        self, raw: Episode, windows: TargetWindows, references: Tensor
    ) -> tuple[Episode, Tensor, Tensor]:
        assert isinstance(windows, GapWindows)
        if self._moments is None:
            return super()._normalise(raw, windows, references)
        members = torch.cat([windows.series.where(~windows.new, -1)[:, None], references], 1)
        return self.units.normalise(raw, self._moments[:, members].mT)

    def _available(self, windows: TargetWindows, candidates: Tensor, search: Search) -> Tensor:
        assert isinstance(windows, GapWindows)
        here, there = (
            self._presence.between(candidates, start, start + self.length)
            for start in (windows.start, windows.like)
        )
        return here & there

    def _episode(
        self, windows: TargetWindows, target: Tensor, chosen: References, search: Search
    ) -> Episode:
        assert isinstance(windows, GapWindows)
        scores, references, slots = chosen
        series, new = windows.series, windows.new[:, None, None]
        readings = self.read(references, self.steps(windows.start))
        if not windows.like.equal(windows.start):
            readings[self.read(references, self.steps(windows.like)).isnan()] = torch.nan
        regression = torch.full_like(target, torch.nan)
        old = ~windows.new
        if old.any():
            fitted = self._regression(search)
            regression[old] = fitted.predict(series[old], slots[old], readings[old])
        rows = self.readings_around(series, windows.reach[:, 0] - 1, windows.reach[:, 1])
        channels = torch.arange(rows.shape[1])[:, None]
        values = self.padded[series[:, None, None], channels, rows + 1].where(~new, torch.nan)
        steps = (rows - windows.start[:, None, None]).where(~values.isnan(), torch.nan)
        outside = torch.stack([steps, values], -1)
        return Episode(target, readings[:, :, None], scores, regression, outside)


def _own_moments(values: Tensor) -> Tensor:
    """Each series' mean and deviation `[2, N, C]`. A constant gets a tiny one."""
    mean = values.nanmean(-1)
    deviation = (values - mean[..., None]).square().nanmean(-1).sqrt()
    return torch.stack([mean, deviation.maximum(1e-6 * mean.abs()).clamp(min=1e-30)])


def hold_out_rows(rows: int, length: int, rng: np.random.Generator) -> Tensor:
    """Every seventh block of rows, from a random one on."""
    block = max(1, min(2 * length, rows // 14))
    return (torch.arange(rows) // block + int(rng.integers(7))) % 7 == 0
