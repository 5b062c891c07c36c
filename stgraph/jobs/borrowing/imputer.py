"""Fill the gaps in series from their own readings and from related series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from stgraph.baselines.history.features import REFERENCES
from stgraph.core.estimator import check_count
from stgraph.core.evaluate import Backtest, Evaluation, score_backtests
from stgraph.core.method import Split
from stgraph.core.trial import Plan, Trial
from stgraph.data.schema import Schema
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option
from stgraph.jobs.borrowing import splits, trials
from stgraph.jobs.borrowing.estimator import LONGEST_SPAN, Borrower
from stgraph.jobs.borrowing.filled import FilledOutputs, filled_sheet
from stgraph.jobs.borrowing.methods import GAP_FILLING
from stgraph.jobs.borrowing.methods.lagged import FromHistory
from stgraph.jobs.borrowing.queries import GapQuery
from stgraph.jobs.borrowing.task import GapTask
from stgraph.training.devices import device_guard
from stgraph.training.run import Run


@dataclass(kw_only=True, eq=False)
class Imputer(Borrower):
    """Fills short and long gaps. It keeps no readings, and serves series that `fit` never saw.

    Attributes:
        window: Steps that are looked at together. Gaps may be longer.
    """

    window: int = 24

    job = "impute"
    methods = GAP_FILLING

    @device_guard()
    def predict(self, data: SensorData, **outputs: Any) -> pd.DataFrame:
        """Every cell of `data`: readings unchanged, and gaps filled and flagged.

        `outputs` are those of `Outputs`.
        """
        asked, readings = FilledOutputs(**outputs), self._read(data)
        data = readings.data
        asked.check(data.times, data.freq, data.ids, data.sensors)
        values = data.values if self.faults == "drop" else readings.original
        query = GapQuery.of(self._task.database(data), np.isnan(values))
        answer = self.model_.answer(query) if len(query.keys) else None
        sheets = [
            filled_sheet(self.model_, readings, values, query, answer, channel)
            for channel in range(len(data.channels))
        ]
        del query  # and with it the database, before the table takes its memory
        return self._table(sheets, asked)

    @device_guard()
    def references(self, data: SensorData) -> pd.DataFrame:
        """The references of `predict`, as `sensor, reference, score, start, end`.

        A series' scores sum to 1. The dates span the gaps for which the reference was used.
        """
        data = self._read(data, quiet=True).data
        query = GapQuery.of(self._task.database(data), ~data.mask)
        keys, totals = ["sensor", "reference"], {"score": "sum", "start": "min", "end": "max"}
        parts = []
        if any(isinstance(method, FromHistory) for method in self._used):
            parts, query = [_sources(query)], query.newcomers
        for part in self._borrowed(query.database, query.windows):
            spans = part.assign(start=part["row"], end=part["row"] + self.window - 1)
            parts.append(spans.groupby(keys).agg(totals))
        table = pd.concat(parts).groupby(keys).agg(totals).reset_index()
        table["score"] /= table.groupby("sensor")["score"].transform("sum")
        for column in ("start", "end"):
            table[column] = data.times[table[column].to_numpy().clip(max=len(data.times) - 1)]
        return table.sort_values(["sensor", "score"], ascending=[True, False], ignore_index=True)

    def check_options(self) -> None:
        super().check_options()
        check_count("window", self.window, 4, LONGEST_SPAN)

    def _schema(self, data: SensorData, known: Sequence[str]) -> Schema:
        return Schema.of(data, data.channels, known=known, holidays=self.holidays, any_step=True)

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[GapTask, Split]:
        options: dict[str, Any] = {"search": self._search(views=1), "attributes": self._attributes}
        return splits.for_gaps(data, partial(GapTask, window=self.window, **options), run)

    def _trials(  # type: ignore[override]
        self,
        data: SensorData,
        plan: Plan,
        *,
        hide: Any = None,
        new: Sequence[str] | None = None,
        shown: Sequence[int] | None = None,
        stride: int = 1,
    ) -> Iterator[Trial]:
        if new is not None:
            if hide is not None:
                both = f"{option('hide')} and {option('new')}"
                raise InputError(f"{both} are two kinds of test: give one of them", "hide")
            if np.ndim(plan.test):
                raise bad_option("test", f"must be a share or a time with {option('new')}")
            spans = plan.spans(data)
            new = trials.pick_new(data, new, spans[0].start, plan.seed)
            return iter([self._new_series_trial(data, new, span, shown, stride) for span in spans])

        rows = np.arange(len(data.times))
        if np.ndim(plan.test):
            held = np.flatnonzero(trials.as_mask("test", plan.test, rows.shape))
            tests = [np.isin(rows, part) for part in np.array_split(held, plan.folds)]
            unseen = tests
        else:
            spans = plan.spans(data)
            tests = [(rows >= span.start) & (rows < span.stop) for span in spans]
            unseen = [rows >= span.start for span in spans]
        if hide is None:
            each = enumerate(tests, plan.seed)
            hide = np.any([trials.random_gaps(data, x, self.window, seed) for seed, x in each], 0)
        hide = trials.as_mask("hide", hide, data.values.shape[:2])
        pairs, known = zip(tests, unseen, strict=True), self._known(data)
        return (trials.gap_trial(data, test, later, hide, known) for test, later in pairs)

    def backtest(
        self,
        data: SensorData,
        new: Sequence[str],
        row: int,
        *,
        shown: Sequence[int] | None = None,
        stride: int = 1,
        level: float = 90,
    ) -> Evaluation:
        """Score this fitted model on the series `new`, from `row` on.

        In every `stride`-th window they show the steps `shown`, by default each fifth, and nothing
        else. The fit must have seen neither those series nor those rows.
        """
        self._check_data(data)
        new, span = trials.pick_new(data, new, row, self.seed), range(row, len(data.times))
        trial = self._new_series_trial(data, new, span, shown, stride)
        return score_backtests([Backtest(self, trial)], data, level)

    def _new_series_trial(
        self,
        data: SensorData,
        new: Sequence[str],
        span: range,
        shown: Sequence[int] | None,
        stride: int,
    ) -> Trial:
        if len(span) < self.window:
            problem = f"is longer than the {len(span)} rows that are held out"
            raise InputError(f"{option('window', self.window)} {problem}", "window")
        check_count("stride", stride)
        visible = torch.zeros(self.window, dtype=torch.bool)
        for step in range(2, self.window, 5) if shown is None else shown:
            check_count("shown", step, 0, self.window - 1)
            visible[step] = True
        return trials.new_series_trial(data, new, span, visible=visible, stride=stride)


def _sources(query: GapQuery) -> pd.DataFrame:
    """By `sensor, reference`: the best sources of the series with history, and their gaps' span."""
    database, cells = query.database, query.has_history
    spans = pd.Series(query.row[cells]).groupby(query.line[cells]).agg(["min", "max"])
    lines, sources = spans.index.to_numpy(), database.history.sources
    source = sources.line[lines, :REFERENCES]
    score = np.square(sources.level[lines, :REFERENCES]) + np.square(
        sources.change[lines, :REFERENCES]
    )
    own, theirs = lines // database.channels, source // database.channels
    line, slot = np.nonzero((source >= 0) & (theirs != own[:, None]) & (score > 0))
    columns = {
        "sensor": database.ids[own[line]],
        "reference": database.ids[theirs[line, slot]],
        "score": score[line, slot].astype(float),
        "start": spans["min"].to_numpy()[line],
        "end": spans["max"].to_numpy()[line],
    }
    return pd.DataFrame(columns).set_index(["sensor", "reference"])
