"""The forecasting estimator."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from stgraph.baselines.forecasting import METHODS, ClassicalForecasts
from stgraph.data.metrics import mae
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile, moves, periods_of
from stgraph.data.rows import row_at
from stgraph.data.scaling import never_negative
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.model_file import Tree
from stgraph.models.tpgcn import TPGCN
from stgraph.nn.tadg import SCORES
from stgraph.tasks.base import Estimator, check_count
from stgraph.tasks.evaluation import Evaluation, split_row
from stgraph.tasks.forecaster import recipes
from stgraph.tasks.forecaster.backtest import Backtest
from stgraph.tasks.forecaster.layout import Layout
from stgraph.tasks.forecaster.network import NetworkForecasts, cycles_covered, window_variance
from stgraph.tasks.forecaster.spread import Spread
from stgraph.tasks.intervals import check_level
from stgraph.tasks.results import long_table
from stgraph.training import memory
from stgraph.training.run import Run

MOST_STEPS = 2_000  # of the horizon, and of the window
MOST_SENSORS = 10_000  # for a network, whose graph has an entry for every pair

_LEAST_WINDOWS = 16
_VALIDATION_CELLS = 2_000_000


def _best(scores: dict[str, float]) -> str:
    """The first method within rounding of the lowest score: the simpler ones come first."""
    lowest = np.nanmin([np.inf, *scores.values()])
    return next((name for name in scores if scores[name] <= lowest * (1 + 1e-6)), METHODS[0])


def _origin(data: SensorData, at: Any) -> int:
    return len(data.times) - 1 if at is None else row_at(data.times, at, "at")


@dataclass(kw_only=True, eq=False)
class Forecaster(Estimator):
    """Forecasts every sensor over the steps that follow the last reading.

    Attributes:
        horizon: How many steps ahead.
        window: How many past steps the network reads. None picks it from the horizon.
        single_step: Forecast step `horizon` alone, not the steps up to it.
        covariates: The channels to read beside the first. None takes them all.
        without: Parts of the network to switch off, from `Forecaster.parts`.
        validation: The last share of the rows, on which methods are compared and intervals set.
        window_: The window in use.
        history_, epochs_: What training did, if this fit trained a network.
    """

    horizon: int
    window: int | None = None
    single_step: bool = False
    covariates: Sequence[str] | None = None
    without: Sequence[str] = ()
    validation: float = 0.125

    job: ClassVar[str] = "forecast"
    methods: ClassVar[tuple[str, ...]] = ("default", "tpgcn", "tpgcn-paper", *METHODS)
    parts: ClassVar[tuple[str, ...]] = recipes.PARTS

    def predict(self, data: SensorData, *, level: float | None = None) -> pd.DataFrame:
        """`time,sensor,estimate[,lower,upper],flag` for the steps after the last row of `data`.

        `level` is the intervals' coverage in percent. The flag "unsupported" marks a sensor with no
        reading in the last window, and an hour or weekday that never had one in the fit.
        """
        check_level(level)
        past = self._past(data)
        origins = np.array([len(past) - 1])
        estimate = self._forecast(self.chosen_, past, origins)
        columns = self._layout.columns(data.ids)
        bounds = None
        if level is not None:
            lower, upper = self._bounds(past, origins, estimate, level)
            bounds = lower[0][:, columns], upper[0][:, columns]
        times = past.times[origins + self._leads]
        silent = past.age(origins)[:, columns] >= self.window_
        flags = {"unsupported": silent | self._layout.is_closed(times)[:, None]}
        return long_table(times, data.ids, estimate[0][:, columns], bounds=bounds, flags=flags)

    @property
    def has_graph(self) -> bool:
        """Whether the fit learned a graph, even if it then chose a classical method."""
        self._check_fitted()
        return self._network is not None and self._network.model.graph is not None

    def graph(self, data: SensorData, at: Any = None) -> pd.DataFrame:
        """`source,target,probability` of every ordered pair of sensors, most probable first.

        It is the graph of the window that ends at the time `at`, or at the last row.
        """
        past, network = self._past(data), self._trained_network("graph")
        matrix = network.inspect(network.model.edge_probabilities, past, _origin(data, at))
        target, source = np.nonzero(~np.eye(len(matrix), dtype=bool))
        probability, ids = matrix[target, source].clip(0, 1), pd.Index(self._layout.ids)
        edges = pd.DataFrame(
            {"source": ids[source], "target": ids[target], "probability": probability}
        )
        return edges.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    def restart_weights(self, data: SensorData, at: Any = None) -> pd.DataFrame:
        """`sensor,restart`: the weight of each sensor's own pattern against its neighbours'."""
        past, network = self._past(data), self._trained_network("restart", "identification")
        weights = network.inspect(network.model.restart_weights, past, _origin(data, at))
        return pd.DataFrame(
            {"sensor": data.ids, "restart": weights[self._layout.columns(data.ids)]}
        )

    def check_options(self) -> None:
        super().check_options()
        check_count("horizon", self.horizon, most=MOST_STEPS)
        if self.window is not None:
            check_count("window", self.window, most=MOST_STEPS)
        if not (isinstance(self.validation, Real) and 0 < self.validation <= 0.5):
            raise InputError(
                f"validation must be a share above 0, up to 0.5; not {self.validation}"
            )
        for option in ("covariates", "without"):
            if isinstance(names := getattr(self, option), str):
                raise InputError(f"{option} must be a list of names, such as [{names!r}]")
        for part in self.without:
            if part not in self.parts:
                raise InputError(f"without must name some of {', '.join(self.parts)}; not {part!r}")
        if self.without and self.method in METHODS:
            raise InputError(f"without names parts of the network, and {self.method} has none")
        if set(SCORES) <= set(self.without):
            raise InputError("without must leave the graph one score; name graph to drop it whole")

    def _past(self, data: SensorData) -> Past:
        self._check_fitted()
        self._check_data(data)
        return Past.of(self._layout.arrange(data), int(self._leads[-1]))

    def _trained_network(self, *parts: str) -> NetworkForecasts:
        if self._network is None:
            raise InputError(f"this fit ({self.chosen_}) trained no network to read that from")
        for part in parts:
            if not getattr(self._network.model.config, part):
                raise InputError(f"this network was fitted without {part}")
        return self._network

    def _floor(self, values: np.ndarray, past: Past, origins: np.ndarray) -> np.ndarray:
        """No negative value, unless training or the rows up to the origin had one."""
        floored = self._never_negative & (origins < past.first_negative_row)
        return np.maximum(values, np.where(floored, 0, -np.inf)[:, None, None])

    def _forecast(self, method: str, past: Past, origins: np.ndarray) -> np.ndarray:
        if method in METHODS:
            assert self._classical is not None
            estimate = self._classical.forecast(method, past, origins)
        else:
            estimate = self._trained_network().forecast(past, origins)
        # What was learned from the other sensors would set a constant one drifting.
        latest = past.latest[origins, None, :, 0]
        np.copyto(estimate, latest, where=self._constant & ~np.isnan(latest))
        return self._floor(estimate, past, origins)

    def _bounds(
        self, past: Past, origins: np.ndarray, estimate: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._spread.bounds(past, origins, estimate, level)
        return self._floor(lower, past, origins), upper

    def _split(self, past: Past) -> tuple[int, np.ndarray]:
        """The number of training rows, and the origins of the validation forecasts."""
        _, nodes, _ = past.values.shape
        rows = int(past.latest_row[-1, :, 0].max()) + 1
        held = max(round(self.validation * rows), min(2 * self.horizon, rows // 3))
        origins = np.arange(rows - held - 1, rows - self._leads[0])
        # The last term is a large network's cost of an origin, which its edges set.
        most = _VALIDATION_CELLS // (nodes * max(len(self._leads), 12, nodes // 50))
        return rows - held, evenly_spread(origins, max(most, 8))

    def _choose_window(self, rows: int) -> int:
        if self.window is not None:
            return self.window
        if self.method == "tpgcn-paper":
            wanted = 168 if self.single_step else max(12, min(self.horizon, 168))
        else:
            wanted = max(24, min(2 * self.horizon, 168))
        return max(1, min(wanted, rows // 4))

    def _fit(self, data: SensorData, run: Run) -> tuple[dict[str, float], str]:
        if self.method not in METHODS and len(data.ids) > MOST_SENSORS:
            raise InputError(
                f"the network takes up to {MOST_SENSORS:,} sensors, not {len(data.ids):,}: "
                'fit them in groups, or pass method="autoregression"'
            )
        self._layout = Layout.of(data, self.covariates)
        self._leads = leads = np.arange(self.horizon if self.single_step else 1, self.horizon + 1)
        # Empty rows at the start would use up the training share and teach nothing.
        first = int(np.isnan(data.values[..., 0]).all(1).argmin())
        past = Past.of(self._layout.arrange(data.slice(first)), self.horizon)
        self._never_negative = never_negative(past.values[..., 0])
        self._constant = ~moves(past.values[..., 0]) & (past.latest_row[-1, :, 0] >= 0)
        rows, origins = self._split(past)
        self.window_ = self._choose_window(rows)
        early, truth = past.head(rows), past.at(origins[:, None] + leads)
        checkable = not np.isnan(truth).all()

        profile = Profile.fit(early)
        held_out = profile.held_out(early)
        self._classical: ClassicalForecasts | None
        self._classical = ClassicalForecasts.fit(early, leads, self.window_, profile, held_out)
        if self.method == "seasonal" and not periods_of(past):
            raise InputError("method seasonal needs readings that cover a season at least twice")
        compared = list(self._classical.methods)
        self._network: NetworkForecasts | None = None
        if self.method not in METHODS:
            self._train(past, early, origins if checkable else None, profile, held_out, run)
            if self._network is not None:
                compared.append("network" if self.method == "default" else self.method)

        forecast = partial(self._forecast, past=past, origins=origins)
        scores = {name: mae(truth, forecast(name)) for name in compared} if checkable else {}
        chosen = _best(scores) if self.method == "default" else self.method
        self._spread = Spread.fit(past, origins, leads, forecast(chosen) if checkable else truth)
        if chosen in METHODS:
            # Classical methods are cheap to fit again, so the final one sees the latest rows too.
            profile = Profile.fit(past)
            held_out = profile.held_out(past)
            self._classical = ClassicalForecasts.fit(past, leads, self.window_, profile, held_out)
        return scores, chosen

    def _train(
        self,
        past: Past,
        early: Past,
        checks: np.ndarray | None,
        profile: Profile,
        held_out: np.ndarray,
        run: Run,
    ) -> None:
        """Train the network on `early`, validating on forecasts of `past` from `checks`."""
        leads, window, nodes = self._leads, self.window_, past.values.shape[1]
        origins = np.arange(window - 1, len(early) - leads[0])
        if checks is None or len(origins) < _LEAST_WINDOWS or len(early) < window + self.horizon:
            if self.method == "default":
                return
            raise InputError(
                f"{len(past)} rows are too few to train and validate {self.method} with a window "
                f"of {window} and a horizon of {self.horizon}: shorten these, or use the default"
            )
        if self.method == "tpgcn-paper":
            recipe = recipes.paper(nodes, len(origins), self.single_step, self.steps)
        else:
            variance = window_variance(early, window, profile)
            recipe = recipes.default(nodes, len(origins), variance, self.steps)
        recipe = recipe.without(self.without)
        memory.require(
            recipe.training_bytes(nodes, window),
            run.device,
            f"training on {nodes:,} sensors with a window of {window:,}",
            'fit the sensors in groups, shorten the window, or pass method="autoregression"',
        )
        network = NetworkForecasts.build(
            recipe.config, window, leads, profile, cycles_covered(early), run.device
        )
        truth = past.at(checks[:, None] + leads)

        def validate(model: TPGCN) -> float:
            self._network = dataclasses.replace(network, model=model)
            return mae(truth, self._forecast("network", past, checks))

        self.history_ = network.fit(early, origins, held_out, recipe, validate, run)
        self.epochs_ = self.history_.steps * recipe.batch / len(origins)
        self._network = network

    def _evaluate(self, data: SensorData, *, level: float, test: float = 0.2) -> Evaluation:  # type: ignore[override]
        first = split_row(data, test)
        origins = np.arange(first - 1, len(data.times) - self.horizon)
        if not len(origins):
            raise InputError(
                f"horizon {self.horizon} is longer than the {len(data.times) - first} test rows: "
                "shorten it, or hold more out with test="
            )
        self.fit(data.slice(stop=first))
        backtest = Backtest(self._past(data), origins, self._leads)
        assert self._classical is not None
        others = [*["network"] * ("network" in self.validation_), *self._classical.methods]
        rows = {self.method: self.chosen_} | {name: name for name in others}
        bounds = (
            partial(self._bounds, level=level) if self._spread.calibration.supports(level) else None
        )
        for name in dict.fromkeys(rows.values()):
            backtest.add(
                name, partial(self._forecast, name), bounds if name == self.chosen_ else None
            )
        scores, details = backtest.tables(rows)
        protocol = (
            f"Fitted on the first {first:,} rows; {len(origins):,} forecasts of "
            f"{'step ' * self.single_step}{self.horizon}{' steps' * (not self.single_step)}, "
            f"one from each row that precedes a test row."
        )
        return Evaluation(self, protocol, scores, level, backtest.coverage, details)

    def _state(self) -> Tree:
        classical = self._classical if self.chosen_ in METHODS else None
        return {
            "layout": dataclasses.asdict(self._layout),
            "leads": self._leads,
            "window": self.window_,
            "never_negative": self._never_negative,
            "constant": self._constant,
            "spread": dataclasses.asdict(self._spread),
            "classical": classical and dataclasses.asdict(classical),
            "network": self._network and self._network.state(),
        }

    def _restore(self, state: Tree) -> None:
        self._layout, self._leads = Layout(**state["layout"]), state["leads"]
        self.window_, self._never_negative = state["window"], state["never_negative"]
        self._constant, self._spread = state["constant"], Spread.restore(state["spread"])
        self._classical = state["classical"] and ClassicalForecasts.restore(state["classical"])
        self._network = state["network"] and NetworkForecasts.restore(
            state["network"], self._device
        )
