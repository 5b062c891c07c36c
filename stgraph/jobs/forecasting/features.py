"""What the trees read of each forecast. Readings are z-scores, so no feature has a unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stgraph.baselines.smoothing import decayed_sums
from stgraph.core.records import record
from stgraph.data.past import Past
from stgraph.data.scaling import Scaler
from stgraph.data.timeline import calendar, steps_per_year
from stgraph.jobs.forecasting.inputs import RECENT_INPUTS, KnownInputs
from stgraph.jobs.forecasting.query import TrainingData
from stgraph.jobs.forecasting.scales import LogScale
from stgraph.jobs.forecasting.spread import known_mean

_TIMESCALES = (3, 8, 24, 100, 400)
_REACH = 800
_LAGS = 6
_SEASONS = (4, 16)  # over which the readings at one point of a season are averaged
_LEADERS = 3
_DETAILED_INPUTS = 6  # known inputs that are also read before and after, and at other sensors
_MOST_PAST_INPUTS = 12
_NAMED_SENSORS, _NAMED_FROM_ROWS = 200, 500  # where the trees may tell sensors apart
_LONG_ROWS = 150
_PEER_CELLS = 2_000_000


class Table(NamedTuple):
    """Lists of arrays that broadcast to `[origin, lead, sensor]`.

    Attributes:
        levels: Guesses at the z-score, the last reading's first. They are finite.
        shifts: Finite guesses at a change, which also enter the linear forecast.
        readings: Further z-scores, and `others` anything else; both may be NaN.
    """

    levels: list[np.ndarray]
    shifts: list[np.ndarray]
    readings: list[np.ndarray]
    others: list[np.ndarray]

    def linear(self) -> np.ndarray:
        """`[origin, lead, sensor, term]`: what the change from the last reading is regressed on."""
        gaps = [level - self.levels[0] for level in self.levels[1:]]
        return np.stack(np.broadcast_arrays(*gaps, *self.shifts, self.others[0])[:-1], -1)


@record("forecasting.features")
@dataclass(frozen=True)
class Features:
    """How to make a `Table`.

    Attributes:
        scaler: `[1, N, C]`, of the readings on `scale`.
        long: Whether the fit had enough rows to learn from what all sensors share in each. On
            few rows such a feature only tells the rows apart.
        yearly: Whether the fit saw enough years to learn from the date.
        numbers, categories: `[N, any]` attributes; the first `groups` categories define peers.
        sources: Each `[2, E]`: sensors, and those whose forecasts read them.
    """

    scale: LogScale
    scaler: Scaler
    known: KnownInputs
    periods: tuple[int, ...]
    long: bool
    yearly: bool
    numbers: np.ndarray
    categories: np.ndarray
    groups: int
    sources: list[np.ndarray]

    @classmethod
    def of(cls, data: TrainingData, candidates: np.ndarray) -> "Features":
        """`candidates [N, K]` are each sensor's likeliest sources."""
        past, facts, sensors = data.past, data.facts, len(candidates)
        own, categories = np.arange(sensors), facts.categories
        if sensors <= _NAMED_SENSORS and len(past) >= _NAMED_FROM_ROWS:
            categories = np.column_stack([categories, own])
        leaders = candidates[:, :_LEADERS]
        sources = [np.stack([leaders.ravel(), own.repeat(leaders.shape[1])])]
        return cls(
            data.scale,
            data.scaled.scaler,
            data.known,
            data.periods,
            len(past) >= _LONG_ROWS,
            len(past) >= 1.9 * steps_per_year(past.freq),
            facts.numbers,
            categories,
            facts.categories.shape[1],
            sources + ([] if facts.edges is None else [facts.edges]),
        )

    def target(self, columns: np.ndarray | slice) -> tuple[LogScale, Scaler]:
        """What turns these sensors' readings into z-scores."""
        mean, scale = (each[0, columns, 0] for each in (self.scaler.mean, self.scaler.scale))
        return self.scale.of(columns), Scaler(mean, scale)

    def scores(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        scale, scaler = self.target(columns)
        return scaler.transform(scale.forward(values))

    def table(
        self, past: Past, origins: np.ndarray, leads: np.ndarray, horizon: int, columns: np.ndarray
    ) -> Table:
        """For ascending `origins`, `leads [origin or 1, lead]` and the sensors `columns`."""
        table, rows = Table([], [], [], [leads[..., None]]), origins[:, None] + leads
        reach = max([_REACH, *(_SEASONS[-1] * period for period in self.periods)])
        first = max(origins[0] - reach, 0)
        # A row of NaN at the front stands for all the rows before the file.
        scores = self.scores(past.values[first : origins[-1] + 1, columns, 0], columns)
        scores = np.pad(scores, ((1, 0), (0, 0)), constant_values=np.nan)
        ends = origins - first + 1
        self._add_recent(table, past, origins, columns, scores, ends)
        self._add_seasons(table, scores, ends, leads)
        self._add_known(table, past, origins, rows, horizon, columns)
        table.others.extend(self._dates(past, rows))
        table.others.extend(self._past_inputs(past, origins, columns))
        table.others.extend(self._peers_lately(past, origins, columns))
        table.others.extend([*self.numbers[columns].T, *self.categories[columns].T])
        return table

    def _add_recent(
        self,
        table: Table,
        past: Past,
        origins: np.ndarray,
        columns: np.ndarray,
        scores: np.ndarray,
        ends: np.ndarray,
    ) -> None:
        def averages(values: np.ndarray, timescales: tuple[int, ...]) -> np.ndarray:
            totals, counts = (
                decayed_sums(x, ends, timescales, _REACH)
                for x in (np.nan_to_num(values), (values == values).astype(np.float32))
            )
            return (totals / np.where(counts > 1e-6, counts, np.nan))[:, :, None]

        last = np.nan_to_num(self.scores(past.latest[origins[:, None], columns, 0], columns))
        lags = scores[(ends - np.arange(2 * _LAGS)[:, None]).clip(0)][:, :, None]
        table.levels.append(last[:, None])
        for level in (*lags[1:3], *averages(scores, _TIMESCALES)):
            table.levels.append(np.where(np.isnan(level), last[:, None], level))
        table.readings.extend([*lags[3:_LAGS], np.fmin.reduce(lags), np.fmax.reduce(lags)])
        change = np.abs(np.diff(scores, axis=0, prepend=scores[:1]))
        table.others.extend(averages(change, (4, 48)))
        zero = self.scores(np.zeros(len(columns)), columns)
        table.others.extend(averages(np.where(np.isnan(scores), scores, scores == zero), (4, 48)))
        table.others.extend([lags[0] - lags[1], lags[1] - lags[2]])

    def _add_seasons(
        self, table: Table, scores: np.ndarray, ends: np.ndarray, leads: np.ndarray
    ) -> None:
        for period in self.periods:
            # The latest row at the forecast's point of the season, and the origin a season back.
            rows = ends[:, None] + leads - period * -(-leads // period)
            back = period * np.arange(min(_SEASONS[-1], len(scores) // period + 1))[:, None, None]
            same = scores[(rows - back).clip(0)]
            level = table.levels[-2]
            few, many = (known_mean(same[:count], 0) for count in _SEASONS)
            table.levels.extend(np.where(np.isnan(x), level, x) for x in (few, many))
            table.readings.append(same[0])
            recent = (ends[:, None] - period - back[: _SEASONS[0]] - np.arange(3)).clip(0)
            then = known_mean(scores[recent], (0, 2))[:, None]
            table.shifts.append(np.nan_to_num(few - then))

    def _add_known(
        self,
        table: Table,
        past: Past,
        origins: np.ndarray,
        rows: np.ndarray,
        horizon: int,
        columns: np.ndarray,
    ) -> None:
        first = origins[0] + 1 - RECENT_INPUTS
        span, now, rows = np.arange(first, origins[-1] + horizon + 1), origins - first, rows - first
        shared = {name: len(scaler.mean) == 1 for name, scaler in self.known.scalers.items()}
        for rank, name in enumerate(sorted(shared, key=shared.__getitem__)):
            everywhere = self.known.of(past, name, span)
            scores = everywhere[:, columns] if everywhere.shape[1] > 1 else everywhere
            recent = scores[now - np.arange(RECENT_INPUTS)[:, None]].mean(0)[:, None]
            table.others.append(scores[rows])
            if shared[name] and not self.long:
                continue
            table.shifts.append(scores[rows] - recent)
            if rank >= _DETAILED_INPUTS:
                continue
            table.shifts.append(scores[now, None] - recent)
            table.others.append(scores[rows - 1])
            table.others.append(scores[np.minimum(rows + 1, now[:, None] + horizon)])
            if not shared[name]:
                everywhere = np.broadcast_to(everywhere, (len(span), len(self.numbers)))
                means = self._peer_means(everywhere, columns, self._peers[: 1 + self.groups])
                table.others.extend(mean[rows] for mean in means)

    def _dates(self, past: Past, rows: np.ndarray) -> Iterator[np.ndarray]:
        times = past.times[rows.ravel()]
        clock = calendar(times, past.freq)
        parts = [clock.time_of_day, clock.day_of_week]
        if self.yearly:
            monthly = steps_per_year(past.freq) < 13
            parts.append((times.month if monthly else times.day_of_year // 7).to_numpy())
        return (part.reshape(*rows.shape, 1) for part in parts)

    def _past_inputs(
        self, past: Past, origins: np.ndarray, columns: np.ndarray
    ) -> Iterator[np.ndarray]:
        rows = (origins - np.array([0, 1, 3])[:, None]).clip(0)[..., None, None]
        for channel in range(1, min(past.values.shape[2], 1 + _MOST_PAST_INPUTS)):
            mean, scale = (x[0, columns, channel] for x in (self.scaler.mean, self.scaler.scale))
            now, before, earlier = (past.latest[rows, columns, channel] - mean) / scale
            yield from (now, before, now - earlier)

    @cached_property
    def _peers(self) -> list[tuple[sparse.csr_array, np.ndarray]]:
        """For each kind of peer, a matrix that averages the sensors, and each one's row in it."""
        own = np.arange(len(self.numbers))
        groups = [0 * own, *(self.categories[:, : self.groups].T + 1)]
        kinds = [(own, member, member) for member in groups]
        found = []
        for source, target, row in kinds + [(*ends, own) for ends in self.sources]:
            share = (1 / np.bincount(target, minlength=1)[target]).astype(np.float32)
            found.append(
                (sparse.csr_array((share, (target, source)), (row.max() + 1, len(own))), row)
            )
        return found

    @staticmethod
    def _peer_means(
        values: np.ndarray, columns: np.ndarray, peers: list[tuple[sparse.csr_array, np.ndarray]]
    ) -> list[np.ndarray]:
        return [(mean @ values.T)[row[columns]].T for mean, row in peers]

    def _peers_lately(
        self, past: Past, origins: np.ndarray, columns: np.ndarray
    ) -> Iterator[np.ndarray]:
        """How the peers moved in the last row and in the last few."""
        parts, size = [], max(1, _PEER_CELLS // (_LAGS * len(self.numbers)))
        peers = self._peers if self.long else self._peers[1 + self.groups :]
        for chunk in np.split(origins, range(size, len(origins), size)):
            lags = self.scores(past.latest[(chunk - np.arange(_LAGS)[:, None]).clip(0), :, 0])
            signals = [lags[0] - lags[1], lags[0] - lags[1:].mean(0)]
            means = (self._peer_means(np.nan_to_num(x), columns, peers) for x in signals)
            parts.append([mean for each in means for mean in each])
        return (np.concatenate(each)[:, None] for each in zip(*parts, strict=True))
