"""Fill the gaps in series from their own readings and from related series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.nn.episode import Episode
from stgraph.tasks.base import check_count
from stgraph.tasks.evaluation import Evaluation, split_row
from stgraph.tasks.intervals import check_level
from stgraph.tasks.retrieval.backtest import Scoreboard, pick_new, score_windows, without
from stgraph.tasks.retrieval.database import established
from stgraph.tasks.retrieval.estimator import LONGEST_SPAN, PAPER, RetrievalEstimator
from stgraph.tasks.retrieval.gaps import GapDatabase, GapLessons, hold_out_rows
from stgraph.training.run import Run


@dataclass(kw_only=True, eq=False)
class Imputer(RetrievalEstimator):
    """Fills short and long gaps. It keeps no readings, and serves series that `fit` never saw.

    Attributes:
        window: Steps that are looked at together. Gaps may be longer.
    """

    window: int = 24

    job = "impute"
    classical = ("linear", "known-mean", "reference-mean", "shifted-mean", "regression")
    methods = ("default", PAPER, *classical)
    metric = "MAE"
    last_resort = unvalidated = "linear"

    def predict(self, data: SensorData, *, level: float | None = None) -> pd.DataFrame:
        """Every cell of `data`: readings unchanged, and gaps filled and flagged."""
        check_level(level)
        self._check_like_fit(data)
        database, missing = self._database(data), ~data.mask
        estimates, spread, fallback = self._fill(data, database, missing, [self.chosen_])
        estimate = np.where(missing, estimates[self.chosen_], data.values)
        flags = {"estimated": missing, "fallback": missing & fallback}
        return self._table(database, data.times, data.ids, estimate, spread * missing, flags, level)

    def references(self, data: SensorData) -> pd.DataFrame:
        """The references of `predict`, as `sensor, reference, score, start, end`.

        A series' scores sum to 1. The dates span the windows in which the reference was used.
        """
        self._check_like_fit(data)
        database = self._database(data)
        windows = database.covering(database.positions(data.ids), ~data.mask)
        keys, totals = ["sensor", "reference"], {"score": "sum", "start": "min", "end": "max"}
        parts = [
            part.assign(start=part["row"], end=part["row"] + self.window - 1)
            .groupby(keys)
            .agg(totals)
            for part in self._borrowed(database, windows)
        ]
        table = pd.concat(parts).groupby(keys).agg(totals).reset_index()
        table["score"] /= table.groupby("sensor")["score"].transform("sum")
        for column in ("start", "end"):
            table[column] = data.times[table[column].to_numpy().clip(max=len(data.times) - 1)]
        return table.sort_values(["sensor", "score"], ascending=[True, False], ignore_index=True)

    def _fill(
        self, data: SensorData, database: GapDatabase, wanted: np.ndarray, methods: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Each method's estimates, their spread and the fallbacks, valid where `wanted [T, N, C]`.

        Windows overlap by half, and each counts most at its middle.
        """
        series = database.positions(data.ids)
        column = torch.zeros(len(database.ids), dtype=torch.int64).index_put(
            (series,), torch.arange(len(series))
        )
        rows, sensors, channels = data.values.shape
        sums = torch.zeros(
            max(rows, self.window), sensors, channels, len(methods) + 3, dtype=torch.float64
        )
        taper = torch.hann_window(self.window + 2, periodic=False, dtype=torch.float64)[1:-1]
        for windows in database.chunks(database.covering(series, wanted)):
            batch = database.batch(windows)
            answers = {name: self._answer(name, batch, self.network_) for name in methods}
            fallback = answers[self.chosen_].fallback
            estimates = [answer.estimate for answer in answers.values()]
            parts = [
                *estimates,
                self.uncertainty_.spread(batch),
                fallback,
                torch.ones_like(fallback),
            ]
            # A window that had to fall back counts only where no other covers the cell.
            weighted = (
                torch.stack(parts, -1) * (taper * torch.where(fallback, 1e-9, 1.0))[..., None]
            )
            cells = database.steps(windows.start), column[windows.series, None]
            sums.index_put_(cells, weighted.transpose(1, 2), accumulate=True)
        means = sums[:rows, ..., :-1].div_(sums[:rows, ..., -1:].clamp(min=1e-300))
        *filled, spread, fell_back = means.movedim(-1, 0).numpy()
        return dict(zip(methods, filled, strict=True)), spread, fell_back > 0.5

    def _database(
        self, data: SensorData, lenders: Sequence[str] | None = None, held: Tensor | None = None
    ) -> GapDatabase:
        if lenders is None:
            lenders = established(data, min(self.window, len(data.times)) // 2 + 1)
        search = self._search(correlation=True)
        return GapDatabase(data, self.units_, search, lenders, length=self.window, held=held)

    def check_options(self) -> None:
        super().check_options()
        check_count("window", self.window, 4, LONGEST_SPAN)

    def _prepare(self, data: SensorData, run: Run) -> tuple[GapDatabase, GapLessons, GapLessons]:
        rng = run.rng(0)
        rows = hold_out_rows(len(data.times), self.window, rng)
        database = self._database(data, held=rows)
        series = database.hold_out(rng)
        return (
            database,
            GapLessons(database, ~rows, ~rows & ~series),
            GapLessons(database, rows, series),
        )

    def _penalty(self, error: Tensor, episode: Episode) -> Tensor:
        squared = super()._penalty(error, episode)
        if self.method == PAPER or episode.outside is None:
            return squared
        # Gaps in a known series get its median, which spikes do not pull about; new series get
        # their mean, as in a cold start.
        known_series = ~episode.outside.isnan().flatten(2).all(-1, keepdim=True)
        return error.abs().where(known_series, squared)

    def _evaluate(  # type: ignore[override]
        self,
        data: SensorData,
        *,
        level: float,
        test: Any = 0.2,
        hide: Any = None,
        new: Sequence[str] | None = None,
        shown: Sequence[int] | None = None,
        stride: int = 1,
    ) -> Evaluation:
        if new is None:
            return self._evaluate_gaps(data, level, test, hide)
        if hide is not None:
            raise InputError("hide and new are two kinds of test: give one of them")
        row = split_row(data, test)
        new = pick_new(data, new, row, self.seed)
        self._plan_backtest(len(data.times) - row, shown, stride)
        self.fit(without(data.slice(0, row), new))
        return self.backtest(data, new, row, shown=shown, stride=stride, level=level)

    def _evaluate_gaps(self, data: SensorData, level: float, test: Any, hide: Any) -> Evaluation:
        rows, sensors, _ = data.values.shape
        if np.ndim(test) == 0:
            test = np.arange(rows) >= split_row(data, test)
        test = _as_mask("test", test, (rows,))
        if hide is None:
            hide = np.zeros((rows, sensors), bool)
            rng = np.random.default_rng(self.seed)
            gaps = _random_gaps(int(test.sum()), sensors, self.window, rng)
            hide[np.ix_(test, np.argsort(data.ids))] = gaps
        hide = _as_mask("hide", hide, (rows, sensors))[..., None]
        scored = hide & test[:, None, None] & data.mask[..., :1]
        if not scored.any():
            raise InputError("hide leaves no reading to score in the test rows")
        visible = data.with_values(np.where(hide, np.nan, data.values))
        early = visible.with_values(np.where(test[:, None, None], np.nan, visible.values))
        self.fit(early.slice(0, rows - int(test[::-1].argmin())))

        estimates, spread, _ = self._fill(visible, self._database(visible), scored, self._compared)
        cells = scored[..., 0]
        board = Scoreboard(self, level)
        estimates = {name: estimate[cells, 0] for name, estimate in estimates.items()}
        board.add(data.values[cells, 0], estimates, spread[cells, 0])
        protocol = (
            f"{board.cells:,} readings were hidden in {test.sum():,} rows that the fit did not see."
        )
        return Evaluation(self, protocol, board.scores, level, board.coverage)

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
        self._check_like_fit(data)
        new = pick_new(data, new, row, self.seed)
        visible = self._plan_backtest(len(data.times) - row, shown, stride)
        # Correlation would relate the new series through the very readings that are scored.
        search = self._search(correlation=False)
        lenders = established(without(data, new), self.window // 2 + 1)
        database = GapDatabase(data, self.units_, search, lenders, length=self.window)
        starts = torch.arange(row, len(data.times) - self.window + 1, stride)
        pairs = torch.cartesian_prod(database.positions(new), starts)
        board = Scoreboard(self, level)
        score_windows(self, database, database.windows(pairs[:, 0], pairs[:, 1], visible), board)
        protocol = (
            f"{len(new)} of {len(data.ids)} series played new ones from {data.times[row]} on, "
            f"showing {int(visible.sum())} of every {self.window} steps."
        )
        return Evaluation(self, protocol, board.scores, level, board.coverage)

    def _plan_backtest(self, rows: int, shown: Sequence[int] | None, stride: int) -> Tensor:
        """Check a backtest's options, and return `shown` as a mask."""
        if rows < self.window:
            raise InputError(f"window {self.window} is longer than the {rows} rows held out")
        check_count("stride", stride)
        visible = torch.zeros(self.window, dtype=torch.bool)
        for step in range(2, self.window, 5) if shown is None else shown:
            check_count("shown", step, 0, self.window - 1)
            visible[step] = True
        return visible


def _as_mask(name: str, mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.dtype != bool or mask.shape != shape:
        raise InputError(
            f"{name} must be booleans of shape {list(shape)}, not {mask.dtype} {list(mask.shape)}"
        )
    return mask


def _random_gaps(rows: int, sensors: int, window: int, rng: np.random.Generator) -> np.ndarray:
    """Gaps from one step to two windows long, over about a tenth of `[rows, sensors]`."""
    longest = max(2, min(2 * window, rows // 2))
    count = 1 + int(0.1 * rows * sensors * np.log(longest) / longest)
    gaps = np.zeros((rows, sensors), bool)
    sizes = (longest ** rng.random(count)).round().astype(int)
    for size, start, sensor in zip(
        sizes, rng.integers(rows, size=count), rng.integers(sensors, size=count), strict=True
    ):
        gaps[start : start + size, sensor] = True
    return gaps
