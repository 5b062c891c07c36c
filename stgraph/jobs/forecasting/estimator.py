"""The forecasting estimator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from stgraph.core.estimator import Estimator, NotFitted, check_count
from stgraph.core.method import Fold, Split
from stgraph.core.model import DEFAULT
from stgraph.core.outputs import Outputs, Sheet
from stgraph.core.trial import Plan, Trial
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import moves
from stgraph.data.rows import row_at
from stgraph.data.scaling import never_negative
from stgraph.data.schema import Schema, named_inputs
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option
from stgraph.jobs.forecasting import recipes
from stgraph.jobs.forecasting.methods import METHODS
from stgraph.jobs.forecasting.network import NetworkForecasts
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.spread import usual_steps
from stgraph.jobs.forecasting.task import ForecastTask, closed_slots, past_of
from stgraph.jobs.forecasting.trials import trials
from stgraph.nn.tadg import SCORES
from stgraph.training.devices import device_guard
from stgraph.training.loop import History
from stgraph.training.run import Run

MOST_STEPS = 2_000  # of the horizon, and of the window
_VALIDATION_CELLS = 2_000_000


def _usual_window(horizon: int, single_step: bool) -> int:
    return max(24, min(2 * horizon, 168))


@dataclass(kw_only=True, eq=False)
class Forecaster(Estimator):
    """Forecasts every sensor over the steps that follow the last reading.

    Attributes:
        horizon: How many steps ahead.
        window: How many past steps the network reads. None picks it from the horizon.
        single_step: Forecast step `horizon` alone, not the steps up to it.
        covariates: The inputs of which only the past is read. None takes all that are not known.
        without: Parts of the network to switch off, from `Forecaster.parts`.
        validation: The last share of the rows, on which methods are compared and intervals set.
    """

    horizon: int
    window: int | None = None
    single_step: bool = False
    covariates: Sequence[str] | None = None
    without: Sequence[str] = ()
    validation: float = 0.125

    job: ClassVar[str] = "forecast"
    methods: ClassVar[Mapping[str, str]] = METHODS
    parts: ClassVar[tuple[str, ...]] = recipes.PARTS

    @device_guard()
    def predict(self, data: SensorData, **outputs: Any) -> pd.DataFrame:
        """`time,sensor,estimate,...,flag` for the steps after the last reading of `data`.

        `Outputs` describes the keywords. The flag "unsupported" marks a sensor with no reading in
        the last window, and an hour or weekday that never had one in the fit.
        """
        asked, task = Outputs(**outputs), self._task
        data = self._read(data).data
        columns = pd.Index(task.ids).get_indexer(pd.Index(data.ids))
        if (columns < 0).any():
            raise InputError(
                f"sensor {data.ids[int(columns.argmin())]!r} was not in the training data: fit "
                "again, or forecast it as a new series with ColdStart (stgraph coldstart)"
            )
        query = Query(task.past(data), np.array([len(data.times) - 1]), task.leads)
        estimate, cells = self.model_.answer(query)

        def own(values: np.ndarray) -> np.ndarray:
            return values[0][:, columns]

        found = self.model_.distribution(estimate.map(own), cells.map(own, estimate.mean.shape))
        times = query.past.times[query.rows[0]]
        return self._table(
            [Sheet(times, pd.Index(data.ids), data.freq, found, data.sensors)], asked
        )

    @property
    def window_(self) -> int:
        """The window in use."""
        return self._task.window

    @property
    def history_(self) -> History:
        """What the network's training did."""
        if self._network is None or self._network.history is None:
            raise NotFitted("this model holds no record of a network's training")
        return History(**self._network.history)

    @property
    def epochs_(self) -> float:
        """How often training went through the windows."""
        return cast(NetworkForecasts, self._network).epochs if self.history_.steps else 0.0

    @property
    def has_graph(self) -> bool:
        """Whether the fit learned a graph, even if the network then got no weight."""
        return self._network is not None and self._network.model.graph is not None

    @device_guard()
    def graph(self, data: SensorData, at: Any = None) -> pd.DataFrame:
        """`source,target,probability` of every ordered pair of sensors, most probable first.

        It is the graph of the window that ends at the time `at`, or at the last reading.
        """
        network = self._network_with("graph")
        matrix = network.inspect(network.model.edge_probabilities, *self._window_at(data, at))
        target, source = np.nonzero(~np.eye(len(matrix), dtype=bool))
        probability, ids = matrix[target, source].clip(0, 1), pd.Index(self._task.ids)
        edges = pd.DataFrame(
            {"source": ids[source], "target": ids[target], "probability": probability}
        )
        return edges.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    @device_guard()
    def restart_weights(self, data: SensorData, at: Any = None) -> pd.DataFrame:
        """`sensor,restart`: the weight of each sensor's own pattern against its neighbours'."""
        network = self._network_with("restart", "identification")
        weights = network.inspect(network.model.restart_weights, *self._window_at(data, at))
        restart = pd.Series(weights, self._task.ids).reindex(data.ids).to_numpy()
        return pd.DataFrame({"sensor": data.ids, "restart": restart})

    def check_options(self) -> None:
        super().check_options()
        check_count("horizon", self.horizon, most=MOST_STEPS)
        if self.window is not None:
            check_count("window", self.window, most=MOST_STEPS)
        if not (isinstance(self.validation, Real) and 0 < self.validation <= 0.5):
            problem = f"must be a share above 0, up to 0.5; not {self.validation}"
            raise bad_option("validation", problem)
        if isinstance(self.without, str):
            raise bad_option("without", f"must be a list of names, such as [{self.without!r}]")
        for part in self.without:
            if part not in self.parts:
                problem = f"must name some of {', '.join(self.parts)}; not {part!r}"
                raise bad_option("without", problem)
        if self.without and not any(hasattr(x, "without") for x in self._methods().values()):
            raise bad_option("without", f"names parts of the network, and {self.method} has none")
        if set(SCORES) <= set(self.without):
            problem = "must leave the graph one score; name graph to drop it whole"
            raise bad_option("without", problem)

    @property
    def _task(self) -> ForecastTask:
        return cast(ForecastTask, self.model_.task)

    @property
    def _leads(self) -> np.ndarray:
        return np.arange(self.horizon if self.single_step else 1, self.horizon + 1)

    @property
    def _network(self) -> NetworkForecasts | None:
        fitted = self.model_.methods.values()
        return next((each for each in fitted if isinstance(each, NetworkForecasts)), None)

    def _network_with(self, *parts: str) -> NetworkForecasts:
        if self._network is None:
            raise InputError(f"this fit ({self.chosen_}) trained no network to read that from")
        for part in parts:
            if not getattr(self._network.model.config, part):
                raise InputError(f"this network was fitted with {option('without', [part])}")
        return self._network

    def _window_at(self, data: SensorData, at: Any) -> tuple[Past, int]:
        data = self._read(data, quiet=True).data
        origin = len(data.times) - 1 if at is None else row_at(data.times, at, "at")
        return self._task.past(data), origin

    def _schema(self, data: SensorData, known: Sequence[str]) -> Schema:
        past: Sequence[str] = data.channels[1:]
        if self.covariates is not None:
            past = named_inputs(data, self.covariates, "covariates")
        return Schema.of(data, data.channels[:1], past=past, horizon=self.horizon)

    def _choose_window(self, rows: int) -> int:
        if self.window is not None:
            return self.window
        kind = None if self.method == DEFAULT else self.method_class(self.method)
        wanted = getattr(kind, "usual_window", _usual_window)(self.horizon, self.single_step)
        return max(1, min(wanted, rows // 4))

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[ForecastTask, Split]:
        ids, leads = sorted(data.ids), self._leads
        # Empty rows at the start would use up the training share and teach nothing.
        first = int(np.isnan(data.values[..., 0]).all(1).argmin())
        past = past_of(data.slice(first), ids, self.horizon)
        rows = int(past.latest_row[-1, :, 0].max()) + 1
        held = max(round(self.validation * rows), min(2 * self.horizon, rows // 3))
        # The last term is a large network's cost of an origin, which its edges set.
        most = _VALIDATION_CELLS // (len(ids) * max(len(leads), 12, len(ids) // 50))
        origins = evenly_spread(np.arange(rows - held - 1, rows - leads[0]), max(most, 8))
        window = self._choose_window(rows - held)
        task = ForecastTask(
            ids,
            leads,
            window,
            closed_slots(data),
            ~moves(past.values[..., 0]) & (past.latest_row[-1, :, 0] >= 0),
            usual_steps(past.head(rows - held)),
            np.sqrt(leads)[:, None],
            never_negative(past.values[..., 0]),
        )
        training = partial(TrainingData, leads=leads, window=window)
        query, folds = Query(past, origins, leads), []
        if not np.isnan(truth := past.at(query.rows)).all():
            case = origins[:, None, None]
            unit = (case - origins[0]) // max(self.horizon, held // 16)
            early, sensor = training(past.head(rows - held)), np.arange(len(ids))
            folds.append(Fold(early, query, truth, unit, leads[:, None], sensor, case))
        return task, Split(training(past), folds)

    def _trials(  # type: ignore[override]
        self, data: SensorData, plan: Plan, *, origins: int | None = None
    ) -> Iterable[Trial]:
        """`origins` is the number of forecasts to score, in place of one from every test row."""
        if origins is not None:
            check_count("origins", origins)
        return trials(data, plan, self._leads, self._known(data), origins)
