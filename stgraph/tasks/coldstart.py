"""Forecast series that have few readings, or none, from related series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from stgraph.data.rows import row_at
from stgraph.data.seasonality import infer_period
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import future_times
from stgraph.errors import InputError
from stgraph.io.model_file import Tree
from stgraph.io.readers.names import loose_id
from stgraph.tasks.base import check_count
from stgraph.tasks.evaluation import Evaluation, split_row
from stgraph.tasks.intervals import check_level
from stgraph.tasks.retrieval.backtest import Scoreboard, pick_new, score_windows, without
from stgraph.tasks.retrieval.database import Windows, established
from stgraph.tasks.retrieval.estimator import LONGEST_SPAN, PAPER, RetrievalEstimator
from stgraph.tasks.retrieval.futures import ForecastDatabase, ForecastLessons
from stgraph.training.run import Run

_MOST_BACKTEST_WINDOWS = 4000


@dataclass(kw_only=True, eq=False)
class ColdStart(RetrievalEstimator):
    """Forecasts new series without refitting. It keeps no readings: `predict` is given them.

    Attributes:
        horizon: Steps to forecast.
        period: Steps after which series repeat; inferred as `period_` if not set.
        context: How many of a series' latest steps are read; `context_` is the number in use.
    """

    horizon: int
    period: int | None = None
    context: int | None = None

    job = "coldstart"
    classical = ("known-mean", "reference-mean", "shifted-mean")
    methods = ("default", PAPER, *classical)
    metric = "RMSE"
    validation_title = "Validation RMSE"
    last_resort = "known-mean"
    unvalidated = "shifted-mean"

    def predict(
        self,
        data: SensorData,
        ids: Sequence[str] | None = None,
        *,
        origin: Any = None,
        level: float | None = None,
    ) -> pd.DataFrame:
        """Forecast `ids` for the `horizon` steps after `origin`, by default the last row.

        An id needs no readings if the sensor table or the edges name it. Without `ids`, every
        series with at most `context_` readings is forecast.
        """
        check_level(level)
        data, ids, database, windows = self._ask(data, ids, origin)
        parts = [
            (*self._answer(self.chosen_, batch, self.network_), self.uncertainty_.spread(batch))
            for batch in database.batches(windows)
        ]
        estimate, fallback, spread = (
            torch.cat(part)[..., self.context_ :].permute(2, 0, 1).numpy()
            for part in zip(*parts, strict=True)
        )
        times = future_times(data, self.horizon)
        stale = np.broadcast_to(database.stale[windows.series, None].numpy(), fallback.shape)
        flags = {"stale": stale, "fallback": fallback}
        return self._table(database, times, ids, estimate, spread, flags, level)

    def references(
        self, data: SensorData, ids: Sequence[str] | None = None, *, origin: Any = None
    ) -> pd.DataFrame:
        """The references of `predict`, as `sensor, reference, score, start, end`.

        A series' scores sum to 1. The dates span the latest period that was borrowed.
        """
        data, ids, database, windows = self._ask(data, ids, origin)
        rows = len(data.times)
        first, end = (int(row) for row in database.borrowed_rows(torch.tensor(rows)))
        table = pd.concat(self._borrowed(database, windows), ignore_index=True)
        dates = data.times[np.clip([first, end - 1], 0, rows - 1)]
        return table.drop(columns="row").assign(start=dates[0], end=dates[1])

    def check_ids(self, data: SensorData, ids: Sequence[str] | None = None) -> list[str]:
        """The ids that `predict` would forecast. It needs no fit, so mistakes show early."""
        self.check_options()
        if ids is None:
            return _new_ids(data, established(data, self.context_ + 1))
        return _known_ids(data, ids)

    def _ask(
        self, data: SensorData, ids: Sequence[str] | None, origin: Any
    ) -> tuple[SensorData, list[str], ForecastDatabase, Windows]:
        if origin is not None and isinstance(data, SensorData):
            data = data.slice(0, row_at(data.times, origin, "origin") + 1)
        self._check_like_fit(data)
        if data.freq != self.freq_:
            raise InputError(f"the model was fitted on steps of {self.freq_}, not {data.freq}")
        ids = self.check_ids(data, ids)
        database = self._database(data, established(data, self.context_ + 1), ids)
        series = database.positions(ids)
        origins = torch.full_like(series, len(data.times))
        return data, ids, database, database.windows(series, origins, self.context_)

    def _database(
        self, data: SensorData, lenders: Sequence[str], asked: Sequence[str] = ()
    ) -> ForecastDatabase:
        return ForecastDatabase(
            data,
            self.units_,
            self._search(correlation=False),
            lenders,
            asked,
            context=self.context_,
            horizon=self.horizon,
            period=self.period_,
            views=self._views,
        )

    @property
    def _views(self) -> int:
        return 3 if self.method == "default" else 1

    @property
    def _most_steps(self) -> int:
        # With no first estimate to correct, the paper's network is slower to learn to forecast.
        return 3000 if self.method == PAPER else super()._most_steps

    def _resolve(self) -> dict[str, Any]:
        return {**super()._resolve(), "context": self.context or int(np.clip(self.horizon, 8, 48))}

    @property
    def context_(self) -> int:
        return int((self.settings_ if hasattr(self, "chosen_") else self._resolve())["context"])

    def check_options(self) -> None:
        super().check_options()
        check_count("horizon", self.horizon, 1, LONGEST_SPAN)
        if self.context is not None:
            check_count("context", self.context, 1, LONGEST_SPAN)
        if self.period is not None:
            check_count("period", self.period)

    def _prepare(
        self, data: SensorData, run: Run
    ) -> tuple[ForecastDatabase, ForecastLessons, ForecastLessons]:
        if data.edges is None and (data.sensors is None or data.sensors.columns.empty):
            raise InputError(
                "cold start needs to know which series are related: give edges, "
                "or sensors with coordinates or attribute columns"
            )
        self.period_, self.freq_ = self.period or infer_period(data), data.freq
        if self.period_ > len(data.times):
            raise InputError(f"period {self.period_} is longer than the {len(data.times)} rows")
        database = self._database(data, established(data, self.context_ + 1))
        held = database.hold_out(run.rng(0))
        return database, ForecastLessons(database, ~held), ForecastLessons(database, held)

    def _evaluate(  # type: ignore[override]
        self,
        data: SensorData,
        *,
        level: float,
        test: float = 0.2,
        new: Sequence[str] | None = None,
        history: Sequence[int] | None = None,
        stride: int | None = None,
    ) -> Evaluation:
        row = split_row(data, test)
        new = pick_new(data, new, row, self.seed)
        self._plan_backtest(len(data.times) - row, history, stride, None)
        self.fit(without(data.slice(0, row), new))
        return self.backtest(data, new, row, history=history, stride=stride, level=level)

    def backtest(
        self,
        data: SensorData,
        new: Sequence[str],
        row: int,
        *,
        history: Sequence[int] | None = None,
        stride: int | None = None,
        horizon: int | None = None,
        level: float = 90,
    ) -> Evaluation:
        """Score this fitted model on the series `new`, from `row` on.

        At every `stride`-th origin they show their last `history` steps, and the next `horizon`
        are scored. The fit must have seen neither those series nor those rows.
        """
        self._check_like_fit(data)
        new = pick_new(data, new, row, self.seed)
        rows = len(data.times)
        history, horizon = self._plan_backtest(rows - row, history, stride, horizon)
        first, last = min(row + max(history), rows - horizon), rows - horizon
        stride = stride or 1 + (last - first) * len(new) // _MOST_BACKTEST_WINDOWS
        lenders = established(without(data.slice(0, row), new), self.context_ + 1)
        database = self._database(data, lenders)
        pairs = torch.cartesian_prod(database.positions(new), torch.arange(first, last + 1, stride))
        overall, by_history = Scoreboard(self, level), {}
        for length in history:
            windows = database.windows(pairs[:, 0], pairs[:, 1], length)
            near = torch.arange(database.length) < self.context_ + horizon
            board = Scoreboard(self, level)
            score_windows(
                self, database, replace(windows, scored=windows.scored & near), overall, board
            )
            by_history[length] = board.scores["RMSE"]
        if not overall.cells:
            raise InputError(f"new: these series have no readings from {data.times[first]} on")
        protocol = (
            f"{len(new)} of {len(data.ids)} series played new ones from {data.times[row]} on: "
            f"{horizon} steps forecast from {', '.join(map(str, history))} known steps."
        )
        details = {
            "RMSE by history": pd.DataFrame(by_history).T.rename_axis(index="history", columns=None)
        }
        return Evaluation(self, protocol, overall.scores, level, overall.coverage, details)

    def _plan_backtest(
        self, rows: int, history: Sequence[int] | None, stride: int | None, horizon: int | None
    ) -> tuple[list[int], int]:
        """Check a backtest's options, and fill in its history lengths and horizon."""
        horizon = self.horizon if horizon is None else horizon
        check_count("horizon", horizon, 1, self.horizon)
        if rows < horizon:
            raise InputError(f"horizon {horizon} is longer than the {rows} rows that are held out")
        if stride is not None:
            check_count("stride", stride)
        if not history:
            history = [length for length in (0, 1, 3, 7) if length < self.context_] + [
                self.context_
            ]
        for length in history:
            check_count("history", length, 0, self.context_)
        return sorted(set(history)), horizon

    def _state(self) -> Tree:
        return {**super()._state(), "period": self.period_, "freq": self.freq_}

    def _restore(self, state: Tree) -> None:
        super()._restore(state)
        self.period_, self.freq_ = state["period"], state["freq"]


def _new_ids(data: SensorData, lenders: Sequence[str]) -> list[str]:
    listed = () if data.sensors is None else data.sensors.index
    ids = sorted({*data.ids, *listed}.difference(lenders))
    if not ids:
        raise InputError("ids must name the series to forecast: none of them is new")
    return ids


def _known_ids(data: SensorData, ids: Sequence[str]) -> list[str]:
    ids = list(dict.fromkeys(map(str, [ids] if isinstance(ids, str) else ids)))
    known = {*data.ids, *(() if data.sensors is None else data.sensors.index)}
    if data.edges is not None:
        known.update(data.edges["source"].unique(), data.edges["target"].unique())
    for name in ids:
        if name not in known:
            alike = sorted(other for other in known if loose_id(other) == loose_id(name))
            hint = f"; they have {alike[0]!r}" if alike else ""
            raise InputError(f"ids: {name!r} is not in the readings, sensors or edges{hint}")
    if not ids:
        raise InputError("ids must name at least one series")
    return ids
