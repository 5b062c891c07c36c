"""The kriging estimator."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from stgraph.baselines import spatial
from stgraph.baselines.layout import Layout, spans
from stgraph.data.geometry import coordinate_columns
from stgraph.data.scaling import Scaler, never_negative
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io import read_places
from stgraph.io.model_file import Tree
from stgraph.models.kits import KITS
from stgraph.tasks.base import Estimator, check_count
from stgraph.tasks.evaluation import Evaluation
from stgraph.tasks.intervals import Calibration, check_level
from stgraph.tasks.kriger import classical, correction_fit, paper
from stgraph.tasks.kriger.backtest import backtest
from stgraph.tasks.kriger.classical import Classical
from stgraph.tasks.kriger.correction import Correction
from stgraph.tasks.kriger.holdout import Fold, make_folds, pooled, pooled_mae
from stgraph.tasks.kriger.inputs import prepare
from stgraph.tasks.kriger.paper import PaperNetwork
from stgraph.tasks.kriger.paper_lessons import Recipe
from stgraph.tasks.results import long_table
from stgraph.training.run import Run, full_precision

MAX_CELLS = 100_000_000  # steps times places in one call
_PAPER_OPTIONS = ("window", "unobserved", "increment", "stgc", "rff", "ncr", "early_stopping")
_CHUNK = 1 << 22


@dataclass(frozen=True)
class Field:
    """Estimates as `[time, place]` arrays. The bounds are None unless a level was asked for."""

    times: pd.Index
    ids: pd.Index
    estimate: np.ndarray
    unsupported: np.ndarray
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


@dataclass(kw_only=True, eq=False)
class Kriger(Estimator):
    """Estimates readings at places that have no sensor.

    Attributes:
        covariates: Numeric columns that the sensors and the places share, such as elevation.
        batch_size, learning_rate: In place of the method's own.
        window: kits-paper: steps in a training window.
        unobserved: kits-paper: the share of all nodes that are expected to be places.
        increment: kits-paper: train with virtual nodes; False hides sensors (decrement training).
        stgc, rff, ncr: kits-paper: temporal context, feature fusion, and the second pass.
        early_stopping: kits-paper: False runs every step and keeps the last weights.
    """

    covariates: Sequence[str] = ()
    batch_size: int | None = None
    learning_rate: float | None = None
    window: int | None = None
    unobserved: float = 0.5
    increment: bool = True
    stgc: bool = True
    rff: bool = True
    ncr: bool = True
    early_stopping: bool = True

    job: ClassVar[str] = "krige"
    methods: ClassVar[tuple[str, ...]] = ("default", "kits-paper", *classical.METHODS)
    validation_title: ClassVar[str] = "Validation MAE on held-out sensors"

    def check_options(self) -> None:
        super().check_options()
        for name in ("batch_size", "window"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.learning_rate is not None and not self.learning_rate > 0:
            raise InputError(f"learning_rate must be positive, not {self.learning_rate}")
        if not 0 < self.unobserved < 1:
            raise InputError(f"unobserved must be a share between 0 and 1, not {self.unobserved}")
        if len(self.covariates) and self.method not in ("default", "universal-kriging"):
            raise InputError(
                "covariates are used by the methods default and universal-kriging only"
            )
        for name in _PAPER_OPTIONS:
            if self.method != "kits-paper" and getattr(self, name) != getattr(Kriger, name):
                raise InputError(f"{name} is an option of the method kits-paper only")

    def _prepare(
        self, data: SensorData, places: Any = None
    ) -> tuple[list[str], np.ndarray, Layout]:
        names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
        ids, values, layout = prepare(data, places, names)
        if self.method == "kits-paper":
            paper.check_size(layout)
        return ids, values, layout

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _fit(self, data: SensorData, run: Run) -> tuple[dict[str, float], str]:
        silent = np.isnan(data.values[..., 0]).all(0)
        if silent.any():
            self._prepare(data)  # a silent sensor may speak at predict, so its row is checked too
            data = data.select(np.compress(~silent, data.ids).tolist())
        ids, values, layout = self._prepare(data)
        self.geographic_, self.non_negative_ = layout.sensors.geographic, never_negative(values)
        self.channel_, self.has_edges_ = data.channels[0], data.edges is not None
        self.classical_ = Classical.fit(values, layout.sensors)
        self.network_: Correction | PaperNetwork | None = None
        folds = make_folds(values, layout, run.rng(0))
        if self.method == "kits-paper":
            folds = folds[:1]
        held_out = {
            name: [self.classical_.estimate(name, f.values[f.rows], f.layout) for f in folds]
            for name in classical.METHODS
        }

        def score(name: str) -> float:
            floor = 0.0 if self.non_negative_ else -np.inf
            return pooled_mae(folds, [np.maximum(x, floor) for x in held_out[name]])

        self.follows_edges_ = layout.edges is not None and (
            self.method == "kits-paper" or score("edge-mean") < score("universal-kriging")
        )
        if self.method == "kits-paper":
            held_out[self.method] = self._fit_paper(folds, run)
        elif self.method == "default" and len(ids) >= correction_fit.MIN_SENSORS and folds:
            self.network_, held_out["network"] = correction_fit.fit_correction(
                ids,
                values,
                layout,
                self.classical_,
                folds,
                follows_edges=self.follows_edges_,
                schedule=dataclasses.replace(
                    correction_fit.SCHEDULE, **self._given("steps", "learning_rate")
                ),
                batch_size=self.batch_size,
                run=run,
            )
        scores = {name: score(name) for name in held_out}
        chosen = self.method
        if chosen == "default":
            # An untrained network is kriging in float32, and must not win by its rounding.
            chosen = min(scores, key=lambda name: scores[name] * (1 + 1e-5 * (name == "network")))
        spreads = [self.classical_.support(f.values[f.rows], f.layout).spread for f in folds]
        truth = pooled([fold.truth for fold in folds])
        self.calibration_ = Calibration.fit(truth, pooled(held_out[chosen]), pooled(spreads))
        return scores, chosen

    def _fit_paper(self, folds: list[Fold], run: Run) -> list[np.ndarray]:
        if not folds:
            raise InputError("kits-paper needs at least two sensors with readings at one time")
        fold = folds[0]
        network = KITS(reach=int(self.stgc), rff=self.rff).to(run.device)
        self.network_ = PaperNetwork(network, Scaler.fit(fold.values), self.classical_.width)
        recipe = Recipe(**self._given(*(option.name for option in dataclasses.fields(Recipe))))
        self.network_.fit(fold, recipe, run)
        with full_precision():
            return [self.network_.estimate(fold.values, fold.rows, fold.layout)]

    def check_places(self, data: SensorData, at: Any, *, rows: slice = slice(None)) -> pd.DataFrame:
        """Read the places, and raise what `predict` would raise about them. Needs no fit."""
        self.check_options()
        places = self._read_places(data, at, rows)
        self._prepare(data.slice(0, 1), places)
        return places

    def _read_places(self, data: SensorData, at: Any, rows: slice) -> pd.DataFrame:
        self._check_data(data)
        places = read_places(at)
        cells = len(data.times[rows]) * len(places)
        if not 0 < cells <= MAX_CELLS:
            raise InputError(
                f"{len(data.times[rows]):,} steps at {len(places):,} places are {cells:,} "
                f"estimates, and a table holds 1 to {MAX_CELLS:,}: ask in parts, or for a grid"
            )
        return places

    def _estimate(
        self, method: str, ids: list[str], values: np.ndarray, rows: np.ndarray, layout: Layout
    ) -> np.ndarray:
        if method in classical.METHODS:
            return self.classical_.estimate(method, values[rows], layout)
        with full_precision():
            if isinstance(self.network_, PaperNetwork):
                return self.network_.estimate(values, rows, layout)
            assert self.network_ is not None
            return self.network_.estimate(ids, values, rows, layout, self.classical_)

    def _like_fit(self, data: SensorData, method: str) -> SensorData:
        """`data` with the channel and the kind of graph that the fit had."""
        columns = coordinate_columns(data.sensors)
        if columns and (columns == ("lat", "lon")) != self.geographic_:
            raise InputError(f"the model was not fitted on {','.join(columns)} coordinates")
        if len(data.channels) > 1:
            if self.channel_ not in data.channels:
                raise InputError(f"the model was fitted on {self.channel_!r}, which the data lack")
            values = data.values[..., [data.channels.index(self.channel_)]]
            data = dataclasses.replace(data, values=values, channels=(self.channel_,))
            self._check_data(data)
        if self.has_edges_ and data.edges is None and method not in classical.BY_DISTANCE:
            raise InputError("edges are needed: the model was fitted with them")
        return data if self.has_edges_ else dataclasses.replace(data, edges=None)

    def _field(
        self, method: str, data: SensorData, places: pd.DataFrame, level: float | None, rows: slice
    ) -> Field:
        ids, values, layout = self._prepare(self._like_fit(data, method), places)
        asked = np.arange(len(values))[rows]
        source = _nearest_working_row(values)[asked]
        used, back = np.unique(source, return_inverse=True)
        estimate = self._estimate(method, ids, values, used, layout)
        if not np.array_equal(used, source):
            estimate = estimate[back]
        on_edges = method == "edge-mean" or (
            self.follows_edges_ and method not in classical.METHODS
        )

        now = values[source]
        unsupported = np.empty(estimate.shape, bool)
        bounds = [] if level is None else [np.empty_like(estimate), np.empty_like(estimate)]
        for span in spans(len(places), _CHUNK // len(asked)):
            part = layout.only(span)
            spread, unsupported[:, span] = self.classical_.support(now, part, source != asked)
            if on_edges:
                unsupported[:, span] |= np.isnan(
                    spatial.edge_mean(now, part, self.classical_.width)
                )
            if level is not None:
                lower, upper = self.calibration_.bounds(estimate[:, span], spread, level)
                bounds[0][:, span], bounds[1][:, span] = lower, upper
        if self.non_negative_ and never_negative(values):
            for array in (estimate, *bounds):
                np.maximum(array, 0, out=array)
        return Field(data.times[rows], places.index, estimate, unsupported, *bounds)

    def estimate(
        self, data: SensorData, at: Any, *, level: float | None = None, rows: slice = slice(None)
    ) -> Field:
        """As `predict`, as arrays."""
        self._check_fitted()
        check_level(level)
        return self._field(self.chosen_, data, self._read_places(data, at, rows), level, rows)

    def predict(
        self, data: SensorData, at: Any, *, level: float | None = None, rows: slice = slice(None)
    ) -> pd.DataFrame:
        """Estimate every step of `data` at the places `at`, a table or file like the sensors'.

        Returns `time,sensor,estimate,flag`, with `lower,upper` of `level`% intervals if asked.
        The flag is "unsupported" where no working sensor is in reach. `rows` picks some of the
        steps; those around them are still read.
        """
        field = self.estimate(data, at, level=level, rows=rows)
        bounds = None if field.lower is None or field.upper is None else (field.lower, field.upper)
        flags = {"unsupported": field.unsupported}
        return long_table(field.times, field.ids, field.estimate, bounds=bounds, flags=flags)

    def _evaluate(self, data: SensorData, **options: Any) -> Evaluation:
        return backtest(self, data, **options)

    def _state(self) -> Tree:
        return {
            "channel": self.channel_,
            "has_edges": self.has_edges_,
            "geographic": self.geographic_,
            "non_negative": self.non_negative_,
            "follows_edges": self.follows_edges_,
            "classical": self.classical_.state(),
            "calibration": self.calibration_.errors,
            "network": self.network_ and self.network_.state(),
        }

    def _restore(self, state: Tree) -> None:
        self.geographic_, self.non_negative_ = state["geographic"], state["non_negative"]
        self.channel_, self.has_edges_ = state["channel"], state["has_edges"]
        self.follows_edges_ = state["follows_edges"]
        self.classical_ = Classical.restore(state["classical"])
        self.calibration_ = Calibration(state["calibration"])
        kind = PaperNetwork if self.method == "kits-paper" else Correction
        self.network_ = state["network"] and kind.restore(state["network"], self._device)


def _nearest_working_row(values: np.ndarray) -> np.ndarray:
    """For each row, itself, or the nearest one with a reading if every sensor is down."""
    working = np.flatnonzero(~np.isnan(values).all(1))
    return working[np.searchsorted((working[:-1] + working[1:]) / 2, np.arange(len(values)))]
