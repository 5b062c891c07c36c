"""The series to borrow from, and each target's candidates among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from stgraph.data.relations import attribute_table, relate
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.graph import Graph
from stgraph.nn.episode import Episode
from stgraph.nn.retrieval import RelationalRetrieval
from stgraph.tasks.retrieval.units import Units

_HELD_SHARE = 0.15
_LEAST_SERIES_TO_HOLD_OUT = 20
_BATCH_CELLS = 1 << 16


@dataclass(frozen=True)
class Windows:
    """B windows of T steps. They may reach past either end of the data."""

    series: Tensor  # [B]
    start: Tensor  # [B]
    shown: Tensor  # [B, C, T], the target's cells that may be read
    scored: Tensor  # [B, C, T], those that count as truth

    def split(self, size: int) -> Iterator[Self]:
        for first in range(0, len(self.series), size):
            rows = slice(first, first + size)
            yield replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


class Batch(NamedTuple):
    """An episode in the network's units, and what leads back to the user's."""

    episode: Episode
    truth: Tensor  # [B, C, T] in original units, NaN where not scored
    offset: Tensor  # [B, C, 1]
    unit: Tensor  # [B, C, 1]
    floor: Tensor  # [C, 1], 0 for a variable that is never negative and -inf otherwise


@dataclass(frozen=True, kw_only=True)
class Search:
    """How references are found."""

    references: int
    restart: float
    attributes: Sequence[str] | None
    first_order: bool
    correlation: bool


class Database:
    """Readings in the order of their sorted ids, so that column order changes nothing.

    Args:
        lenders: The ids whose readings may be borrowed. They form the graph; every other series
            is attached to it alone, so no estimate depends on which others are asked for.
        asked: The only ids that will be targets, if not all. They need no column in `data`.
    """

    length: int

    def __init__(
        self,
        data: SensorData,
        units: Units,
        search: Search,
        lenders: Sequence[str],
        asked: Sequence[str] = (),
    ) -> None:
        self.units, self.k, self.rows = units.given(data.values), search.references, len(data.times)
        junctions = _junctions(data)
        self.ids = pd.Index(sorted({*data.ids, *asked, *junctions}))
        # A NaN series at index -1 and a NaN step on either side spare `read` any masking.
        values = np.full((len(self.ids) + 1, len(data.channels), self.rows + 2), np.nan)
        values[self.ids.get_indexer(data.ids), :, 1:-1] = data.values.transpose(1, 2, 0)
        self.padded = torch.from_numpy(values)
        self.values = self.padded[:-1, :, 1:-1]
        self.observed = ~self.values.isnan().all(1)
        self.in_data = torch.tensor(self.ids.isin(data.ids))
        self.lends = torch.tensor(self.ids.isin(lenders))
        nodes = self.lends.numpy() | self.ids.isin(junctions)
        links = relate(
            data, self.ids, nodes, attributes=search.attributes, correlation=search.correlation
        )
        sizes = units.sizes.predict(attribute_table(data, self.ids, search.attributes))
        self._sizes = torch.from_numpy(np.exp(sizes * self.units.non_negative.T))
        # Twice as many as needed, since some have no readings where a window looks.
        retrieval = RelationalRetrieval(2 * self.k, search.restart, first_order=search.first_order)
        targets = self.ids.isin(asked or data.ids)
        self.scores, self.candidates = _retrieve(retrieval, links, nodes, self.lends, targets)
        self._links = _direct_weights(links, nodes, self.candidates)

    def positions(self, ids: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.ids.get_indexer(list(ids)))

    def steps(self, start: Tensor) -> Tensor:
        """The rows `[B, T]` of the windows that begin at `start`."""
        return start[:, None] + torch.arange(self.length)

    def read(self, series: Tensor, steps: Tensor, source: Tensor | None = None) -> Tensor:
        """`[B, C, K, T]` readings of `series [B, K]` at `steps [B, T]`; NaN outside the data."""
        source = self.padded if source is None else source
        channels = torch.arange(source.shape[1])[:, None, None]
        first = (series[:, None, :, None] % len(source) * len(channels) + channels) * (
            self.rows + 2
        )
        return source.take(first + steps.clamp(-1, self.rows)[:, None, None] + 1)

    def choose(self, windows: Windows) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, positions (-1 for none) and candidate slots `[B, K]` of the references."""
        candidates = self.candidates[windows.series]
        scores = self.scores[windows.series] * self._available(windows, candidates)
        scores, slots = (x[:, : self.k] for x in scores.sort(descending=True, stable=True))
        return scores, candidates.gather(1, slots).where(scores > 0, -1), slots

    def batch(self, windows: Windows) -> Batch:
        own = self.read(windows.series[:, None], self.steps(windows.start))[:, :, 0]
        scores, references, slots = self.choose(windows)
        target = own.where(windows.shown, torch.nan)
        raw = self._episode(windows, target, references, scores, slots)
        episode, offset, unit = self._normalise(raw, windows, references)
        links = self._links[windows.series].gather(1, slots) * (references >= 0)
        floor = torch.from_numpy(np.where(self.units.non_negative, 0.0, -np.inf))
        truth = own.where(windows.scored, torch.nan)
        return Batch(episode._replace(links=links), truth, offset, unit, floor)

    def chunks(self, windows: Windows) -> Iterator[Windows]:
        """`windows` in pieces whose batches fit the processor's cache."""
        return windows.split(max(1, _BATCH_CELLS // (self.length * self.k * self.values.shape[1])))

    def batches(self, windows: Windows) -> Iterator[Batch]:
        return map(self.batch, self.chunks(windows))

    def hold_out(self, rng: np.random.Generator) -> Tensor:
        """Cells `[N, T]` to validate new series on: whole series, or if few, the last rows."""
        held = torch.zeros_like(self.observed)
        lenders = self.lends.nonzero()[:, 0].numpy()
        if len(lenders) >= _LEAST_SERIES_TO_HOLD_OUT:
            held[rng.choice(lenders, round(_HELD_SHARE * len(lenders)), replace=False)] = True
        else:
            held[:, int((1 - _HELD_SHARE) * self.rows) :] = True
        return held

    def _normalise(
        self, raw: Episode, windows: Windows, references: Tensor
    ) -> tuple[Episode, Tensor, Tensor]:
        return self.units.normalise(
            raw._replace(references=self._resized(raw, windows, references))
        )

    def _resized(self, raw: Episode, windows: Windows, references: Tensor) -> Tensor:
        """The references, scaled by how much larger the target's attributes say it is."""
        factor = (self._sizes[windows.series, None] / self._sizes[references]).mT
        return raw.references * factor[:, :, None, :, None]

    def _available(self, windows: Windows, candidates: Tensor) -> Tensor:
        """Which `candidates [B, M]` have a reading to lend."""
        raise NotImplementedError

    def _episode(
        self, windows: Windows, target: Tensor, references: Tensor, scores: Tensor, slots: Tensor
    ) -> Episode:
        """The episode in original units. `slots` are the references' places among candidates."""
        raise NotImplementedError


class Cells:
    """A set of (series, row) cells to draw from."""

    def __init__(self, mask: Tensor) -> None:
        self._mask, self._flat = mask, np.flatnonzero(mask.numpy())

    def __len__(self) -> int:
        return len(self._flat)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        series, row = np.divmod(rng.choice(self._flat, count), self._mask.shape[1])
        return torch.from_numpy(series), torch.from_numpy(row)

    def draw_from(self, series: Tensor, rng: np.random.Generator) -> Tensor:
        """A row for each of `series`, or -1 for one that has no cell."""
        if not len(self):
            return torch.full_like(series, -1)
        rows = self._mask.shape[1]
        first, end = (np.searchsorted(self._flat, (series.numpy() + i) * rows) for i in (0, 1))
        chosen = self._flat.take(rng.integers(first, np.maximum(end, first + 1)), mode="clip")
        return torch.from_numpy(np.where(end > first, chosen % rows, -1))

    def contain(self, series: Tensor, steps: Tensor) -> Tensor:
        """Whether `series [B]` at `steps [B, T]` is in the set."""
        inside = steps.clamp(0, self._mask.shape[1] - 1)
        return self._mask[series[:, None], inside] & (inside == steps)


class Presence:
    """Answers in constant time whether a series has a reading in a span of rows."""

    def __init__(self, observed: Tensor) -> None:
        self._count = F.pad(observed.cumsum(1, dtype=torch.int32), (1, 0, 0, 1))

    def between(self, series: Tensor, start: Tensor, stop: Tensor) -> Tensor:
        """For `series [B, M]`, within the rows `start [B]` to `stop [B]`."""
        start, stop = (row.clamp(0, self._count.shape[1] - 1)[:, None] for row in (start, stop))
        return self._count[series, stop] > self._count[series, start]


def established(data: SensorData, least: int) -> list[str]:
    """The ids with readings in at least `least` rows, or failing that, with any."""
    counts = data.mask.any(2).sum(0)
    return list(np.array(data.ids, object)[counts >= (least if counts.max() >= least else 1)])


def _junctions(data: SensorData) -> list[str]:
    """Ids that only the edges name, such as a category. Walks pass through them."""
    if data.edges is None:
        return []
    named = {*data.edges["source"].unique(), *data.edges["target"].unique()}
    return list(named.difference(data.ids, () if data.sensors is None else data.sensors.index))


def _retrieve(
    retrieval: RelationalRetrieval,
    links: sparse.csr_array,
    nodes: np.ndarray,
    lends: Tensor,
    targets: np.ndarray,
) -> tuple[Tensor, Tensor]:
    """Scores and positions `[N, M]` of the candidates of the series in `targets`."""
    inner, outer = np.flatnonzero(nodes), np.flatnonzero(targets & ~nodes)
    within = links[inner][:, inner]
    graph = Graph.from_scipy(within.maximum(within.T).astype(np.float32))
    scores = torch.zeros(len(nodes), retrieval.k)
    index = torch.full(scores.shape, -1)
    seeds = np.flatnonzero(targets[inner])
    scores[inner[seeds]], index[inner[seeds]] = retrieval(graph, torch.tensor(seeds), lends[inner])
    relations = links[outer][:, inner].tocoo()
    if relations.nnz:
        slot = pd.Series(relations.row).groupby(relations.row).cumcount().to_numpy()
        weight = np.zeros((len(outer), slot.max() + 1), np.float32)
        node = np.full(weight.shape, -1)
        weight[relations.row, slot], node[relations.row, slot] = relations.data, relations.col
        scores[outer], index[outer] = retrieval.attach(
            graph, torch.from_numpy(weight), torch.from_numpy(node), lends[inner]
        )
    if scores.isnan().any():
        raise InputError("edge weights must be finite and not negative")
    return scores.double(), torch.from_numpy(inner)[index].where(index >= 0, -1)


def _direct_weights(links: sparse.csr_array, nodes: np.ndarray, candidates: Tensor) -> Tensor:
    """The weight `[N, M]` of each series' own edge to each candidate, against the heaviest."""
    rows = np.arange(len(nodes)).repeat(candidates.shape[1])
    weights = links.maximum(links.T)[rows, candidates.numpy().flatten()]
    relative = torch.tensor(weights / (links[nodes].max() or 1.0)).clamp(max=1).float()
    return relative.view(candidates.shape) * (candidates >= 0)
