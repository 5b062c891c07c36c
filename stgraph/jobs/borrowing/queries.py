"""What the methods are asked: whole windows, or single cells that windows are laid over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.history.features import GapFeatures, describe
from stgraph.jobs.borrowing.database import Batch, Database, TargetWindows
from stgraph.jobs.borrowing.gaps import GapDatabase
from stgraph.jobs.borrowing.search import Search
from stgraph.training.memory import piece_size

_PIECE_CELLS = 1 << 15
_FALLBACK_WEIGHT = 1e-9
_BYTES_PER_BATCH = 1 << 25  # in the network
_CPU = torch.device("cpu")

Work = Callable[[Batch], tuple[Tensor, Tensor]]
"""Gives some numbers `[F, B, C, T]` of a batch, and the cells `[B, C, T]` that had to fall back."""


class Query:
    """Cells of a database. It keeps its batches, which all methods of one search share."""

    database: Database
    windows: TargetWindows
    _batches: dict[tuple[Search, int], list[Batch]]

    @property
    def channel(self) -> np.ndarray:
        """Of each cell. It broadcasts to their shape."""
        raise NotImplementedError

    def pieces(self) -> Iterator["Query"]:
        """Queries of bounded size, whose answers join along the first axis."""
        raise NotImplementedError

    def gather(self, search: Search, work: Work, device: torch.device = _CPU) -> np.ndarray:
        """`[F, ...]`: the numbers that `work` gives for each cell."""
        raise NotImplementedError

    def batches(self, search: Search, device: torch.device) -> list[Batch]:
        """Joined into as few as `device` takes at once."""
        if (search, 1) not in self._batches:
            chunks = self.database.chunks(self.windows, search)
            self._batches[search, 1] = [self.database.batch(chunk, search) for chunk in chunks]
        parts, size = self._batches[search, 1], piece_size(1, _BYTES_PER_BATCH, device)
        if (search, size) not in self._batches:
            starts = range(0, len(parts), size)
            self._batches[search, size] = [Batch.join(parts[at : at + size]) for at in starts]
        return self._batches[search, size]


@dataclass(eq=False)
class WindowQuery(Query):
    """The cells `[B, C, T]` of `windows`."""

    database: Database
    windows: TargetWindows
    _batches: dict[tuple[Search, int], list[Batch]] = field(default_factory=dict, init=False)

    @property
    def channel(self) -> np.ndarray:
        return np.arange(self.database.channels)[:, None]

    def pieces(self) -> Iterator["WindowQuery"]:
        size = max(1, _PIECE_CELLS // (self.database.length * self.database.channels))
        return (WindowQuery(self.database, piece) for piece in self.windows.split(size))

    def gather(self, search: Search, work: Work, device: torch.device = _CPU) -> np.ndarray:
        return (
            torch.cat([work(batch)[0] for batch in self.batches(search, device)], 1)
            .double()
            .numpy()
        )


@dataclass(eq=False)
class GapQuery(Query):
    """A flat list of missing cells. `keys` ascend, and index an array `[series, channel, row]`."""

    database: GapDatabase
    keys: np.ndarray
    _batches: dict[tuple[Search, int], list[Batch]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, database: GapDatabase, wanted: np.ndarray) -> "GapQuery":
        """The cells `wanted [T, N, C]`, in the layout of the database's data."""
        mask = np.zeros((len(database.ids), database.channels, database.rows), bool)
        mask[database.ids.get_indexer(database.data.ids)] = wanted.transpose(1, 2, 0)
        return cls(database, np.flatnonzero(mask))

    @cached_property
    def series(self) -> np.ndarray:
        return self.keys // (self.database.rows * self.database.channels)

    @cached_property
    def row(self) -> np.ndarray:
        return self.keys % self.database.rows

    @property
    def channel(self) -> np.ndarray:
        return self.keys // self.database.rows % self.database.channels

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the cells in the values of the database's data."""
        return self.row, self.database.columns[self.series], self.channel

    @cached_property
    def windows(self) -> TargetWindows:  # type: ignore[override]
        return self.database.covering(torch.from_numpy(self.series), torch.from_numpy(self.row))

    @cached_property
    def line(self) -> np.ndarray:
        return self.keys // self.database.rows

    @cached_property
    def has_history(self) -> np.ndarray:
        return self.database.history.known[self.line]

    @cached_property
    def newcomers(self) -> "GapQuery":
        """The cells of series that have too few readings for a regression."""
        return GapQuery(self.database, self.keys[~self.has_history])

    @cached_property
    def features(self) -> GapFeatures:
        """Of the other cells."""
        cells = self.has_history
        return describe(self.database.history, self.line[cells], self.row[cells])

    def combine(
        self, with_history: Callable[[], np.ndarray], without: Callable[["GapQuery"], np.ndarray]
    ) -> np.ndarray:
        """`[F, n]`, from the numbers for the two kinds of cell."""
        if self.has_history.all():
            return with_history()
        new = without(self.newcomers)
        found = np.empty((len(new), len(self.keys)))
        found[:, ~self.has_history] = new
        if self.has_history.any():
            found[:, self.has_history] = with_history()
        return found

    @cached_property
    def first_estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the cells that have a history, and its spread, both in the user's units."""
        history, line, found = self.database.history, self.line[self.has_history], self.features
        return history.in_units(found.estimate, line), history.size(
            found.estimate, found.spread, line
        )

    def pieces(self) -> Iterator["GapQuery"]:
        for first in range(0, len(self.keys), _PIECE_CELLS):
            yield GapQuery(self.database, self.keys[first : first + _PIECE_CELLS])

    def gather(self, search: Search, work: Work, device: torch.device = _CPU) -> np.ndarray:
        """Windows overlap by half, and each counts most at its middle."""
        database, windows, keys = self.database, self.windows, torch.from_numpy(self.keys)
        parts, fallbacks = zip(*map(work, self.batches(search, device)), strict=True)
        rows = database.steps(windows.start)[:, None]
        lines = windows.series[:, None] * database.channels + torch.arange(database.channels)
        found = lines[..., None] * database.rows + rows
        slot = torch.searchsorted(keys, found).clamp(max=len(keys) - 1)
        wanted = (keys[slot] == found) & (rows < database.rows)
        taper = torch.hann_window(database.length + 2, periodic=False, dtype=torch.float64)[1:-1]
        # A window that had to fall back counts only where no other covers the cell.
        weight = (taper * torch.where(torch.cat(fallbacks), _FALLBACK_WEIGHT, 1.0))[wanted]
        member, numbers = slot[wanted], torch.cat(parts, 1)[:, wanted] * weight
        sums = torch.stack([member.bincount(each, len(keys)) for each in (*numbers, weight)])
        return (sums[:-1] / sums[-1]).numpy()
