"""Windows to fill: references over the same span, and what the target's history adds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.history.regression import History, skewed
from stgraph.baselines.history.usual import seasons
from stgraph.baselines.regression import NeighbourRegression
from stgraph.jobs.borrowing.database import Database, Presence, References, TargetWindows
from stgraph.jobs.borrowing.search import Search
from stgraph.nn.episode import Episode

_RELATED = 8  # graph neighbours that are tried as sources, beside the series that correlate
_LINES_FOR_SKEW = 64


@dataclass(frozen=True)
class GapWindows(TargetWindows):
    new: Tensor  # [B], the target has no history: nothing of it outside the window is read
    reach: Tensor  # [B, 2], the target is also hidden from this row to the window, and on to that
    like: Tensor  # [B], references are also hidden where they are missing from this row on


class GapDatabase(Database):
    """Adds the regression on each series' candidates, and its nearest readings outside a window."""

    def __init__(self, *args: Any, length: int, search: Search, **options: Any) -> None:
        super().__init__(*args, **options)
        self.length, self._search = length, search
        self._regressions: dict[Search, NeighbourRegression] = {}
        self._hidden: np.ndarray | None = None

    def hide(self, cells: np.ndarray) -> None:
        """Before anything is read: take `cells [series, channel, row]` as missing."""
        self._hidden = cells

    @cached_property
    def padded(self) -> Tensor:
        found = super().padded
        if self._hidden is not None:
            found[:-1, :, 1:-1].masked_fill_(torch.from_numpy(self._hidden), torch.nan)
        return found

    @cached_property
    def history(self) -> History:
        """Its lines are the channels of each series in turn, and then the known inputs."""
        data, channels, count = self.data, self.channels, len(self.ids)
        lines = np.arange(count * channels).reshape(count, channels)
        own = [np.roll(lines, -shift, 1) for shift in range(1, channels)]
        inputs: list[np.ndarray] = []
        for name in data.inputs.columns if data.inputs else ():
            column = data.inputs.at(name, data.times, list(self.ids)).T  # type: ignore[union-attr]
            first = lines.size + len(inputs)
            own.append(np.broadcast_to(first + np.arange(len(column))[:, None], lines.shape))
            inputs += list(column)
        related = np.zeros((lines.size, 0), int)
        if data.edges is not None or data.sensors is not None:
            series = self.candidates(self._search).series[:, None, :_RELATED].numpy()
            related = np.where(series < 0, -1, series * channels + lines[0, :, None])

        def padded(table: np.ndarray, spare: Any) -> np.ndarray:
            table = table.reshape(lines.size, table.size // lines.size)
            return np.pad(table, ((0, len(inputs)), (0, 0)), constant_values=spare)

        def read(wanted: np.ndarray) -> np.ndarray:
            series, channel = np.divmod(wanted[wanted < lines.size], channels)
            found = np.empty((len(wanted), self.rows))
            found[: len(series)] = data.values[:, self.columns[series], channel].T
            found[np.flatnonzero(self.columns[series] < 0)] = np.nan
            if self._hidden is not None:
                found[: len(series)][self._hidden[series, channel]] = np.nan
            for place in range(len(series), len(wanted)):
                found[place] = inputs[wanted[place] - lines.size]
            return found

        some = lines[:: -(-count // _LINES_FOR_SKEW)].T
        rooted = [
            low >= 0 and skewed(read(x)) for low, x in zip(self.extremes[0], some, strict=True)
        ]
        return History(
            read,
            self.rows,
            seasons(data),
            padded(self.lends.numpy().repeat(channels), False)[:, 0],
            padded(related, -1),
            padded(np.stack(own, -1) if own else lines[:, :0], -1),
            padded(np.tile(rooted, count), False)[:, 0],
        )

    @cached_property
    def worth_filling(self) -> Tensor:
        """`[N, T]`: the missing cells, but for long outages of all series, which teach nothing."""
        rows, half = torch.arange(self.rows), self.length // 2
        anyone = Presence(self.observed.any(0, keepdim=True))
        alive = anyone.between(torch.zeros_like(rows[:, None]), rows - half, rows + half)
        return self.values.isnan().any(1) & alive.T & torch.from_numpy(self.columns >= 0)[:, None]

    @cached_property
    def _moments(self) -> Tensor | None:
        return _own_moments(self.padded) if self.units.unlike else None

    @cached_property
    def _presence(self) -> Presence:
        return Presence(self.observed)

    @cached_property
    def _gaps(self) -> tuple[Tensor, Tensor]:
        """Where each run of missing cells begins and ends in the flattened `padded`."""
        missing = self.padded.isnan().numpy().ravel()
        edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
        return torch.from_numpy(edges[::2].copy()), torch.from_numpy(edges[1::2].copy())

    def _regression(self, search: Search) -> NeighbourRegression:
        if search not in self._regressions:
            usable = self.lends[:, None].expand_as(self.observed)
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
        line = series[:, None] % len(self.padded) * self.channels + torch.arange(self.channels)
        origin = (line * (self.rows + 2) + 1)[..., None]
        cell = origin + torch.stack([before, after], -1).clamp(-1, self.rows)[:, None]
        starts, ends = self._gaps
        gap = torch.searchsorted(starts, cell, right=True) - 1
        beyond = torch.stack([starts[gap[..., 0]] - 1, ends[gap[..., 1]]], -1)
        return (beyond.where(cell < ends[gap], cell) - origin).clamp(-1, self.rows)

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
