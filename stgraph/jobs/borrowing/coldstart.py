"""Forecast series that have few readings, or none, from related series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from stgraph.core.estimator import check_count
from stgraph.core.evaluate import Backtest, Evaluation, score_backtests
from stgraph.core.method import Split
from stgraph.core.outputs import Outputs, Sheet
from stgraph.core.trial import Plan, Trial
from stgraph.data.rows import row_at
from stgraph.data.schema import Schema, rows_read
from stgraph.data.seasonality import infer_period
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import future_times
from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers.names import loose_id
from stgraph.jobs.borrowing import splits
from stgraph.jobs.borrowing.database import established, until
from stgraph.jobs.borrowing.estimator import LONGEST_SPAN, Borrower
from stgraph.jobs.borrowing.launches import LEAST_LAUNCHES
from stgraph.jobs.borrowing.methods import COLD_START
from stgraph.jobs.borrowing.queries import WindowQuery
from stgraph.jobs.borrowing.task import ColdStartTask
from stgraph.jobs.borrowing.trials import cold_start_trial, launched_in, pick_new
from stgraph.training.devices import device_guard
from stgraph.training.run import Run


@dataclass(kw_only=True, eq=False)
class ColdStart(Borrower):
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
    methods = COLD_START
    validation_title = "Validation RMSE"

    @device_guard()
    def predict(
        self,
        data: SensorData,
        ids: Sequence[str] | None = None,
        *,
        origin: Any = None,
        **outputs: Any,
    ) -> pd.DataFrame:
        """Forecast `ids` for the `horizon` steps after `origin`, by default the last row.

        An id needs no readings if the sensor table or the edges name it. Without `ids`, every
        series with at most `context_` readings is forecast. `outputs` are those of `Outputs`.
        """
        asked, (query, flags) = Outputs(**outputs), self._query(data, ids, origin)
        database, series = query.database, query.windows.series
        estimate, cells = self.model_.answer(query)
        cells = replace(cells, flags={**flags, **cells.flags})
        read = database.data
        times, names = future_times(read, self.horizon), database.ids[series.numpy()]
        sheets = []
        for channel in range(database.channels):

            def ahead(values: np.ndarray, channel: int = channel) -> np.ndarray:
                return values[:, channel, self.context_ :].T

            parts = estimate.map(ahead), cells.map(ahead, estimate.mean.shape)
            found = self.model_.distribution(*parts, channel)
            sheets.append(Sheet(times, names, read.freq, found, read.sensors))
        return self._table(sheets, asked)

    @device_guard()
    def references(
        self, data: SensorData, ids: Sequence[str] | None = None, *, origin: Any = None
    ) -> pd.DataFrame:
        """The references of `predict`, as `sensor, reference, score, start, end`.

        A series' scores sum to 1. The dates span the latest period that was borrowed.
        """
        query, _ = self._query(data, ids, origin, quiet=True)
        database: Any = query.database
        first, end = (int(row) for row in database.borrowed_rows(torch.tensor(database.rows)))
        table = pd.concat(self._borrowed(database, query.windows), ignore_index=True)
        dates = database.data.times[np.clip([first, end - 1], 0, database.rows - 1)]
        return table.drop(columns="row").assign(start=dates[0], end=dates[1])

    def check_ids(self, data: SensorData, ids: Sequence[str] | None = None) -> list[str]:
        """The ids that `predict` would forecast. It needs no fit, so mistakes show early."""
        self.check_options()
        if ids is None:
            return _new_ids(data, established(data, self.context_ + 1))
        return _known_ids(data, ids)

    @property
    def context_(self) -> int:
        if hasattr(self, "model_"):
            return int(self._task.context)
        return self.context or int(np.clip(self.horizon, 8, 48))

    @property
    def period_(self) -> int:
        return int(self._task.period)

    def check_options(self) -> None:
        super().check_options()
        check_count("horizon", self.horizon, 1, LONGEST_SPAN)
        if self.context is not None:
            check_count("context", self.context, 1, LONGEST_SPAN)
        if self.period is not None:
            check_count("period", self.period)

    def _query(
        self, data: SensorData, ids: Sequence[str] | None, origin: Any, *, quiet: bool = False
    ) -> tuple[WindowQuery, dict[str, np.ndarray]]:
        """Also the flags that no method knows of."""
        if origin is not None and isinstance(data, SensorData):
            data = until(data, row_at(data.times, origin, "origin") + 1, self.model_.schema)
        data, suspect, _ = self._read(data, quiet=quiet)
        ids = self.check_ids(data, ids)
        database = self._task.database(data, asked=ids)
        windows = database.latest(database.positions(ids))
        flags = {"stale": database.stale[windows.series, None, None].numpy()}
        if database.effects:
            flags["no-input"] = database.lacks_input(windows).numpy()
        if suspect is not None:
            lately = np.append(suspect[-self.context_ :].any((0, 2)), False)
            flags["suspect"] = lately[database.columns[windows.series.numpy()], None, None]
        return WindowQuery(database, windows), flags

    def _schema(self, data: SensorData, known: Sequence[str]) -> Schema:
        options: dict[str, Any] = {"holidays": self.holidays, "horizon": self.horizon}
        return Schema.of(data, data.channels, known=known, **options)

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[ColdStartTask, Split]:
        if data.edges is None and (data.sensors is None or data.sensors.columns.empty):
            raise InputError(
                f"cold start needs to know which series are related: give {option('edges')}, "
                f"or {option('sensors')} with coordinates or attribute columns",
                "sensors",
            )
        period = self.period or infer_period(data)
        if period > len(data.times):
            problem = f"{option('period', period)} is longer than the {len(data.times)} rows"
            raise InputError(problem, "period")
        make = partial(
            ColdStartTask,
            search=self._search(views=3),
            attributes=self._attributes,
            context=self.context_,
            horizon=self.horizon,
            period=period,
        )
        return splits.for_cold_start(data, make, run)

    def _trials(  # type: ignore[override]
        self,
        data: SensorData,
        plan: Plan,
        *,
        new: Sequence[str] | None = None,
        history: Sequence[int] | None = None,
        stride: int | None = None,
    ) -> Iterator[Trial]:
        spans = plan.spans(data)
        launched = launched_in(data, range(spans[0].start, spans[-1].stop), self.horizon)
        if new is None and len(launched) >= LEAST_LAUNCHES and len(spans) == 1:
            new = launched
        new = pick_new(data, new, spans[0].start, plan.seed)
        return iter([self._trial(data, new, span, history, stride, None) for span in spans])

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
        self._check_data(data)
        new, span = pick_new(data, new, row, self.seed), range(row, rows_read(data))
        trial = self._trial(data, new, span, history, stride, horizon)
        return score_backtests([Backtest(self, trial)], data, level)

    def _trial(
        self,
        data: SensorData,
        new: Sequence[str],
        span: range,
        history: Sequence[int] | None,
        stride: int | None,
        horizon: int | None,
    ) -> Trial:
        horizon = self.horizon if horizon is None else horizon
        check_count("horizon", horizon, 1, self.horizon)
        if len(span) < horizon:
            problem = f"is longer than the {len(span)} rows that are held out"
            raise InputError(f"{option('horizon', horizon)} {problem}", "horizon")
        if stride is not None:
            check_count("stride", stride)
        context = self.context_
        history = history or [*(length for length in (0, 1, 3, 7) if length < context), context]
        for length in history:
            check_count("history", length, 0, context)
        lengths = sorted(set(history))
        return cold_start_trial(data, new, span, history=lengths, horizon=horizon, stride=stride)


def _new_ids(data: SensorData, lenders: Sequence[str]) -> list[str]:
    listed = () if data.sensors is None else data.sensors.index
    ids = sorted({*data.ids, *listed}.difference(lenders))
    if not ids:
        raise bad_option("ids", "must name the series to forecast: none of them is new")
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
            raise bad_option("ids", f"names {name!r}, which no readings, sensors or edges do{hint}")
    if not ids:
        raise bad_option("ids", "must name at least one series")
    return ids
