"""The series to borrow from, and windows of them as the network takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from stgraph.data.relations import attribute_table, relate
from stgraph.data.schema import Schema
from stgraph.data.sensor_data import SensorData
from stgraph.jobs.borrowing.search import Candidates, Search
from stgraph.jobs.borrowing.units import Units
from stgraph.nn.episode import Episode

_BATCH_CELLS = 1 << 16


@dataclass(frozen=True)
class TargetWindows:
    """B windows of T steps. They may reach past either end of the data."""

    series: Tensor  # [B]
    start: Tensor  # [B]
    shown: Tensor  # [B, C, T], the target's cells that may be read
    scored: Tensor  # [B, C, T], those that count as truth

    def __len__(self) -> int:
        return len(self.series)

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*(torch.cat([getattr(x, f.name) for x in parts]) for f in fields(cls)))

    def split(self, size: int) -> Iterator[Self]:
        for first in range(0, max(len(self), 1), size):
            rows = slice(first, first + size)
            yield replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


class Batch(NamedTuple):
    """An episode in the network's units, and what leads back to the user's."""

    episode: Episode
    offset: Tensor  # [B, C, 1]
    unit: Tensor  # [B, C, 1]
    floor: Tensor  # [C, 1], 0 for a variable that is never negative and -inf otherwise
    moved: dict[Any, Episode]  # copies on a device, as validation asks again and again

    @classmethod
    def join(cls, parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        episodes, offsets, units, *_ = zip(*parts, strict=True)
        joined = [x[0] if x[0] is None else torch.cat(x) for x in zip(*episodes, strict=True)]
        return cls(Episode._make(joined), torch.cat(offsets), torch.cat(units), parts[0].floor, {})


class References(NamedTuple):
    """`[B, K]`, best first."""

    scores: Tensor
    series: Tensor  # -1 for none
    slots: Tensor  # their places among the target's candidates


class Database:
    """Readings in the order of their sorted ids, so that column order changes nothing.

    Whatever is as large as the readings is worked out when it is first needed.

    Args:
        lenders: The ids whose readings may be borrowed. They form the graph; every other series
            is attached to it alone, so no estimate depends on which others are asked for.
        asked: The only ids that will be targets, if not all. They need no column in `data`.
        correlation: Whether a series that nothing else relates may be related by its readings.
    """

    length: int
    inputs = 0  # further features in each episode

    def __init__(
        self,
        data: SensorData,
        units: Units,
        lenders: Sequence[str],
        asked: Sequence[str] = (),
        *,
        attributes: Sequence[str] | None,
        correlation: bool = False,
    ) -> None:
        self.data, self.rows, self.channels = data, len(data.times), len(data.channels)
        self.attributes, self._correlation, self.fitted_units = attributes, correlation, units
        self.asked, junctions = asked, _junctions(data)
        self.ids = pd.Index(sorted({*data.ids, *asked, *junctions}))
        self.columns = pd.Index(data.ids).get_indexer(self.ids)
        self.lends = torch.tensor(self.ids.isin(lenders))
        self._nodes = self.lends.numpy() | self.ids.isin(junctions)
        self._targets = self.ids.isin(asked or data.ids)
        self._candidates: dict[Search, Candidates] = {}
        self._parent: Database | None = None

    @cached_property
    def units(self) -> Units:
        return self._parent.units if self._parent else self.fitted_units.given(self.data.values)

    @cached_property
    def padded(self) -> Tensor:
        """`[N + 1, C, T + 2]`. A NaN series at -1 and a NaN step on either side spare masking."""
        values = np.full((len(self.ids) + 1, self.channels, self.rows + 2), np.nan)
        values[self.ids.get_indexer(self.data.ids), :, 1:-1] = self.data.values.transpose(1, 2, 0)
        return torch.from_numpy(values)

    @property
    def values(self) -> Tensor:
        return self.padded[:-1, :, 1:-1]

    @cached_property
    def observed(self) -> Tensor:
        """`[N, T]`: whether any channel has a reading."""
        return ~self.values.isnan().all(1)

    @cached_property
    def extremes(self) -> list[np.ndarray]:
        """The lowest and the highest reading of each channel."""
        return [extreme.reduce(self.data.values, axis=(0, 1)) for extreme in (np.fmin, np.fmax)]

    @cached_property
    def _links(self) -> sparse.csr_array:
        options = {"attributes": self.attributes, "correlation": self._correlation}
        return relate(self.data, self.ids, self._nodes, **options)  # type: ignore[arg-type]

    @cached_property
    def _sizes(self) -> Tensor:
        sizes = self.units.sizes.predict(attribute_table(self.data, self.ids, self.attributes))
        return torch.from_numpy(np.exp(sizes * self.units.non_negative.T))

    def candidates(self, search: Search) -> Candidates:
        if self._parent:
            return self._parent.candidates(search)
        if search not in self._candidates:
            found = search.run(self._links, self._nodes, self.lends, self._targets)
            self._candidates[search] = found
        return self._candidates[search]

    def search_for(self, series: Tensor) -> None:
        """Find candidates for these too, though they were not asked for."""
        if not self._targets[series.numpy()].all():
            self._targets[series.numpy()] = True
            self._candidates.clear()

    def relate_like(self, other: "Database") -> None:
        """Share the relations and the units of the same series with a few more readings."""
        self._parent = other

    def positions(self, ids: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.ids.get_indexer(list(ids)))

    def steps(self, start: Tensor) -> Tensor:
        """The rows `[B, T]` of the windows that begin at `start`."""
        return start[:, None] + torch.arange(self.length)

    def read(self, series: Tensor, steps: Tensor, source: Tensor | None = None) -> Tensor:
        """`[B, C, K, T]` readings of `series [B, K]` at `steps [B, T]`; NaN outside the data."""
        source = self.padded if source is None else source
        count, channels, rows = source.shape
        first = series[:, None, :, None] % count * channels + torch.arange(channels)[:, None, None]
        return source.take(first * rows + (steps + 1).clamp(0, rows - 1)[:, None, None])

    def own(self, windows: TargetWindows) -> Tensor:
        """`[B, C, T]`: the targets' readings, shown or not."""
        return self.read(windows.series[:, None], self.steps(windows.start))[:, :, 0]

    def truth(self, windows: TargetWindows) -> Tensor:
        return self.own(windows).where(windows.scored, torch.nan)

    def choose(self, windows: TargetWindows, search: Search) -> References:
        """The best candidates that have readings where each window looks."""
        scores, series, _ = (part[windows.series] for part in self.candidates(search))
        scores = scores * self._available(windows, series, search)
        scores, slots = (
            x[:, : search.references] for x in scores.sort(stable=True, descending=True)
        )
        return References(scores, series.gather(1, slots).where(scores > 0, -1), slots)

    def batch(self, windows: TargetWindows, search: Search) -> Batch:
        chosen = self.choose(windows, search)
        target = self.own(windows).where(windows.shown, torch.nan)
        raw = self._episode(windows, target, chosen, search)
        episode, offset, unit = self._normalise(raw, windows, chosen.series)
        links = self.candidates(search).links[windows.series].gather(1, chosen.slots)
        floor = torch.from_numpy(np.where(self.units.non_negative, 0.0, -np.inf))
        return Batch(episode._replace(links=links * (chosen.series >= 0)), offset, unit, floor, {})

    def chunks(self, windows: TargetWindows, search: Search) -> Iterator[TargetWindows]:
        """`windows` in pieces whose batches fit the processor's cache."""
        cells = self.length * search.references * self.channels
        return windows.split(max(1, _BATCH_CELLS // cells))

    def _normalise(
        self, raw: Episode, windows: TargetWindows, references: Tensor
    ) -> tuple[Episode, Tensor, Tensor]:
        resized = self._resized(raw, windows, references)
        return self.units.normalise(raw._replace(references=resized))

    def _resized(self, raw: Episode, windows: TargetWindows, references: Tensor) -> Tensor:
        """The references, scaled by how much larger the target's attributes say it is."""
        factor = (self._sizes[windows.series, None] / self._sizes[references]).mT
        return raw.references * factor[:, :, None, :, None]

    def _available(self, windows: TargetWindows, candidates: Tensor, search: Search) -> Tensor:
        """Which `candidates [B, M]` have a reading to lend."""
        raise NotImplementedError

    def _episode(
        self, windows: TargetWindows, target: Tensor, chosen: References, search: Search
    ) -> Episode:
        """The episode in original units."""
        raise NotImplementedError


class Presence:
    """Answers in constant time whether a series has a reading in a span of rows."""

    def __init__(self, observed: Tensor) -> None:
        self._count = F.pad(observed, (1, 0, 0, 1)).int().cumsum_(1)

    def between(self, series: Tensor, start: Tensor, stop: Tensor) -> Tensor:
        """For `series [B, M]`, within the rows `start [B]` to `stop [B]`."""
        start, stop = (row.clamp(0, self._count.shape[1] - 1)[:, None] for row in (start, stop))
        return self._count[series, stop] > self._count[series, start]


def established(data: SensorData, least: int) -> list[str]:
    """The ids with readings in at least `least` rows, or failing that, with any."""
    counts = data.mask.any(2).sum(0)
    return list(np.array(data.ids, object)[counts >= (least if counts.max() >= least else 1)])


def without(data: SensorData, ids: Sequence[str]) -> SensorData:
    """`data` with the readings of `ids` taken away."""
    gone = pd.Index(data.ids).isin(ids)[:, None]
    return data.with_values(np.where(gone, np.nan, data.values))


def until(data: SensorData, rows: int, schema: Schema) -> SensorData:
    """The first `rows` rows, and after them those channels that are known ahead."""
    ahead = np.isin(data.channels, schema.known)
    if not ahead.any():
        return data.slice(0, rows)
    data = data.slice(0, rows + schema.horizon)
    later = (np.arange(len(data.times)) >= rows)[:, None, None]
    return data.with_values(np.where(later & ~ahead, np.nan, data.values))


def _junctions(data: SensorData) -> list[str]:
    """Ids that only the edges name, such as a category. Walks pass through them."""
    if data.edges is None:
        return []
    named = {*data.edges["source"].unique(), *data.edges["target"].unique()}
    return list(named.difference(data.ids, () if data.sensors is None else data.sensors.index))
