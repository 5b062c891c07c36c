"""What a fitted cold start or gap filler knows apart from its methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Cells, Estimate, Fitted, Task
from stgraph.core.records import record
from stgraph.data.sensor_data import SensorData
from stgraph.jobs.borrowing.database import Batch, Database, established
from stgraph.jobs.borrowing.effects import Effects
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.gaps import GapDatabase
from stgraph.jobs.borrowing.launches import Launches, LaunchModel
from stgraph.jobs.borrowing.outages import Outages
from stgraph.jobs.borrowing.queries import GapQuery, Query
from stgraph.jobs.borrowing.samplers import Sampler
from stgraph.jobs.borrowing.search import Search
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.units import Units
from stgraph.nn.alignment import base_and_spread
from stgraph.nn.episode import interpolate

# Steps to the target's nearest reading: 1, 2, 3 to 4, 5 to 8, ..., and more than 64 or none.
_DISTANCES = torch.tensor([1.0, 2, 4, 8, 16, 32, 64])
_FARTHEST = 256


@dataclass(frozen=True)
class Examples:
    """What a method may learn from. The held-out cells are in `database`, but are never labels.

    Attributes:
        sampler: Windows of every kind.
        newcomers: Windows of series that play new ones.
    """

    database: Database
    search: Search
    sampler: Sampler
    newcomers: Sampler


@dataclass(frozen=True)
class GapExamples(Examples):
    """What a gap filler may also learn from.

    Attributes:
        hide: Takes a mask of the cells to hide and the keys of those to ask for.
        labels: `[series, channel, row]`, the readings that may be learned.
        new_share: Of the missing cells, those of series that have no history.
    """

    outages: Outages
    hide: Callable[[np.ndarray, np.ndarray], GapQuery]
    labels: np.ndarray
    new_share: float


@dataclass(frozen=True, kw_only=True)
class BorrowingTask(Task[Query]):
    """What the two jobs share.

    Attributes:
        search: That of every method but the paper's.
        growth: Of format 1, which has no other model of its errors' size: a factor on the spread
            without and with history, at each of `_DISTANCES`.
    """

    units: Units
    search: Search
    attributes: Sequence[str] | None
    growth: np.ndarray | None = None

    def answer(
        self, methods: Mapping[str, Fitted[Query]], query: Query
    ) -> tuple[dict[str, Estimate], Cells]:
        """The flag "fallback" is that of the first of `methods`, the heaviest."""
        estimates: dict[str, list[Estimate]] = {name: [] for name in methods}
        cells, first = [], next(iter(methods.values()))
        for piece in query.pieces():
            for name, method in methods.items():
                estimates[name].append(estimate := method.predict(piece))
            described = self.cells(piece, first)
            cells.append(described.map(np.asarray, estimate.mean.shape))
        return {name: Estimate.join(parts) for name, parts in estimates.items()}, Cells.join(cells)

    def _numbers(self, query: Query, method: Any) -> np.ndarray:
        """`[F, ...]`: whether `method` falls back, and then what `_uncertainty` gives."""

        def describe(batch: Batch) -> tuple[Tensor, Tensor]:
            episode = batch.episode
            lonely = (~episode.has_references).expand_as(episode.target)
            fallback = method.falls_back(batch) if isinstance(method, Solver) else lonely
            numbers = torch.stack(torch.broadcast_tensors(fallback, *self._uncertainty(batch)))
            return numbers, lonely if self.growth is None else fallback

        return query.gather(self.search, describe)

    def cells(self, query: Query, method: Any = None) -> Cells:
        fallback, spread, relative, level, distance, history = self._numbers(query, method)
        lowest, highest = (extreme[query.channel] for extreme in query.database.extremes)
        return Cells(
            spread,
            hints={"spread": relative, "level": level, "distance": distance, "history": history},
            flags={"fallback": fallback > 0.5},
            lowest=lowest,
            highest=highest,
        )

    def _uncertainty(self, batch: Batch) -> tuple[Tensor, ...]:
        """The spread in original units, and then the hints, which hold in any units."""
        episode = batch.episode
        _, back, ahead = interpolate(episode.target, episode.outside)
        distance, history = back.minimum(ahead), torch.tensor(False)
        if episode.regression is not None:
            history = ~episode.regression.isnan().all(-1, keepdim=True)
        # With nothing to borrow, an estimate can be off by as much as the data vary.
        base, relative = base_and_spread(episode)
        relative = relative.where(episode.has_references, relative.clamp(min=1))
        spread = relative * batch.unit
        if self.growth is not None:
            spread = (
                spread
                * torch.tensor(self.growth)[history.long(), torch.bucketize(distance, _DISTANCES)]
            )
        return spread, relative.log(), base, distance.clamp(1, _FARTHEST).log(), history


@record("borrowing.cold-start")
@dataclass(frozen=True, kw_only=True)
class ColdStartTask(BorrowingTask):
    context: int
    horizon: int
    period: int
    effects: Effects | None = None
    launches: LaunchModel | None = None

    metric: ClassVar[str] = "RMSE"
    looks_ahead: ClassVar[bool] = True

    def _numbers(self, query: Query, method: Any) -> np.ndarray:
        """A launch's spread is that of earlier ones, which its references know nothing of."""
        found = super()._numbers(query, method)
        if self.launches:
            *_, low, high = query.database.launches.forecast(query.windows)  # type: ignore[attr-defined]
            launch = high > low
            found[1][launch], found[2:4, launch] = (high - low)[launch] / 2, 0.0
        return found

    def database(
        self,
        data: SensorData,
        lenders: Sequence[str] | None = None,
        asked: Sequence[str] = (),
        replayed: Sequence[str] = (),
    ) -> ForecastDatabase:
        database = ForecastDatabase(
            data,
            self.units,
            established(data, self.context + 1) if lenders is None else lenders,
            asked,
            attributes=self.attributes,
            context=self.context,
            horizon=self.horizon,
            period=self.period,
        )
        database.effects, database.replayed = (
            self.effects,
            torch.tensor(database.ids.isin(replayed)),
        )
        if self.launches:
            database.launches = Launches(self.launches, database)
        return database


@record("borrowing.gaps")
@dataclass(frozen=True, kw_only=True)
class GapTask(BorrowingTask):
    window: int

    def _numbers(self, query: Query, method: Any) -> np.ndarray:
        by_windows = super()._numbers
        if self.growth is not None or not isinstance(query, GapQuery):
            return by_windows(query, method)
        found = query.combine(lambda: self._with_history(query), lambda q: by_windows(q, method))
        if isinstance(method, Solver):
            found[0] = by_windows(query, method)[0]
        return found

    def _with_history(self, query: GapQuery) -> np.ndarray:
        history, features = query.database.history, query.features
        line, row = query.line[query.has_history], query.row[query.has_history]
        lonely = np.asarray(~features.references[..., 0].any(1))
        for shift in (-self.window // 2, 0, self.window // 2):
            rows = np.clip(row + shift, 0, history.steps - 1)
            cells = np.flatnonzero(lonely & (history.overall[0, rows] > 0))
            sources = history.sources.line[line[cells]]
            lonely[cells] = ~(history.seen[sources, rows[cells, None]] & (sources >= 0)).any(1)
        hints = np.log(features.spread), np.arcsinh(features.estimate), features.distance
        return np.stack([lonely, query.first_estimate[1], *hints, np.ones(len(line))])

    def database(
        self,
        data: SensorData,
        lenders: Sequence[str] | None = None,
        *,
        correlation: bool = True,
    ) -> GapDatabase:
        if lenders is None:
            lenders = established(data, min(self.window, len(data.times)) // 2 + 1)
        return GapDatabase(
            data,
            self.units,
            lenders,
            attributes=self.attributes,
            correlation=correlation,
            length=self.window,
            search=self.search,
        )
