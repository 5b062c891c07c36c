"""The forecasting estimator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from stgraph.core.estimator import Estimator, NotFitted, check_count
from stgraph.core.method import Split
from stgraph.core.model import DEFAULT
from stgraph.core.outputs import Outputs, Sheet
from stgraph.core.trial import Plan, Trial
from stgraph.data.inputs import Inputs
from stgraph.data.past import Past
from stgraph.data.profile import moves, periods_of
from stgraph.data.rows import row_at
from stgraph.data.schema import Schema, input_names, named_inputs
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option
from stgraph.jobs.forecasting import recipes
from stgraph.jobs.forecasting.fallback import with_new_sensors
from stgraph.jobs.forecasting.inputs import SensorFacts
from stgraph.jobs.forecasting.methods import METHODS
from stgraph.jobs.forecasting.network import NetworkForecasts
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.split import first_held_out, last_fold
from stgraph.jobs.forecasting.spread import usual_steps
from stgraph.jobs.forecasting.task import ForecastTask, closed_slots, past_of, with_channels
from stgraph.jobs.forecasting.trials import trials
from stgraph.nn.tadg import SCORES
from stgraph.training.devices import device_guard
from stgraph.training.loop import History
from stgraph.training.run import Run

MOST_STEPS = 2_000  # of the horizon, and of the window


def _usual_window(horizon: int, single_step: bool) -> int:
    return max(24, min(2 * horizon, 168))


def _require_inputs(data: SensorData, times: pd.Index) -> None:
    """An input with gaps is guessed and flagged. One that is absent was most likely forgotten."""
    for name in data.inputs.columns if data.inputs else ():
        if np.isnan(cast(Inputs, data.inputs).at(name, times, data.ids)).all():
            raise InputError(
                f"the model needs the known input {name.partition('=')[0]!r} from {times[0]} to "
                f"{times[-1]}: add rows that hold it and no reading, or give {option('inputs')}",
                "inputs",
            )


@dataclass(kw_only=True, eq=False)
class Forecaster(Estimator):
    """Forecasts every sensor over the steps that follow the last reading.

    Attributes:
        horizon: How many steps ahead.
        window: How many past steps the network reads. None picks it from the horizon.
        single_step: Forecast step `horizon` alone, not the steps up to it.
        covariates: The inputs of which only the past is read. None takes all that are not known.
        holidays: A country such as "DE", or a part of one such as "DE-BY", whose holidays count.
        without: Parts of the network to switch off, from `Forecaster.parts`.
        validation: The least share of the rows on which methods are compared and intervals set.
    """

    horizon: int
    window: int | None = None
    single_step: bool = False
    covariates: Sequence[str] | None = None
    holidays: str | None = None
    without: Sequence[str] = ()
    validation: float = 0.125

    job: ClassVar[str] = "forecast"
    methods: ClassVar[Mapping[str, str]] = METHODS
    parts: ClassVar[tuple[str, ...]] = recipes.PARTS

    @device_guard()
    def predict(self, data: SensorData, **outputs: Any) -> pd.DataFrame:
        """`time,sensor,estimate,...,flag` for the steps after the last reading of `data`.

        `Outputs` describes the keywords. The flags are "suspect" where a recent reading was left
        out as a fault, "no-input", "fallback" for a sensor that the fit did not have, and
        "unsupported" for one with no recent reading, or an hour or weekday that never had one.
        """
        asked, task = Outputs(**outputs), self._task
        data, suspect, _ = self._read(data)
        query = Query(task.past(data), np.array([len(data.times) - 1]), task.leads)
        times = query.past.times[query.rows[0]]
        _require_inputs(data, times)
        estimate, cells = self.model_.answer(query)
        cells = cells.map(np.asarray, estimate.mean.shape)
        ids = pd.Index([*task.ids, *sorted(set(data.ids).difference(task.ids))])
        if len(ids) > len(task.ids):
            estimate, cells = with_new_sensors(
                task, data.select(ids[len(task.ids) :]), estimate, cells
            )
        columns = ids.get_indexer(pd.Index(data.ids))
        estimate, cells = (
            estimate.map(lambda x: x[0][:, columns]),
            cells.each(lambda x: x[0][:, columns]),
        )
        if suspect is not None:
            lately = np.asarray(suspect[-task.window :].any((0, 2)))
            cells = replace(cells, flags={"suspect": lately, **cells.flags})
        found = self.model_.distribution(estimate, cells)
        sheet = Sheet(times, pd.Index(data.ids), data.freq, found, data.sensors)
        return self._table([sheet], asked)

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
        """`source,target,probability` of every pair or candidate edge, most probable first.

        It is the graph of the window that ends at the time `at`, or at the last reading.
        """
        network = self._network_with("graph")
        matrix = network.inspect(network.model.edge_probabilities, *self._window_at(data, at))
        target, source = np.broadcast_arrays(*np.ogrid[: len(matrix), : matrix.shape[1]])
        if network.model.graph is not None and network.model.graph.candidates is not None:
            source = network.model.graph.candidates.cpu().numpy()
        source, target, probability = (
            x[source != target] for x in (source, target, matrix.clip(0, 1))
        )
        ids = pd.Index(self._task.ids)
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
        if len(self.without) and not any(hasattr(x, "without") for x in self._methods().values()):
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
        past: Sequence[str] = input_names(data)
        if self.covariates is not None:
            past = named_inputs(data, self.covariates, "covariates")
        return Schema.of(
            data,
            data.channels[:1],
            past=past,
            known=known,
            holidays=self.holidays,
            horizon=self.horizon,
        )

    def _choose_window(self, rows: int) -> int:
        if self.window is not None:
            return self.window
        kind = None if self.method == DEFAULT else self.method_class(self.method)
        wanted = getattr(kind, "usual_window", _usual_window)(self.horizon, self.single_step)
        return max(1, min(wanted, rows // 4))

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[ForecastTask, Split]:
        ids, leads = sorted(data.ids), self._leads
        # Empty rows at the start would use up the training share and teach nothing.
        start = int(np.isnan(data.values[..., 0]).all(1).argmin())
        past = past_of(data.slice(start), ids, self.horizon)
        moving = moves(past.values)
        varies = np.append(True, moving[:, 1:].any(0))
        facts = SensorFacts.of(data, ids, np.fmax.reduce(past.values[..., ~varies]))
        past = with_channels(past, np.flatnonzero(varies))
        first = first_held_out(past, self.horizon, self.validation)
        task = ForecastTask(
            ids=ids,
            channels=np.flatnonzero(varies),
            leads=leads,
            window=self._choose_window(first),
            closed=closed_slots(data),
            constant=~moving[:, 0] & (past.latest_row[-1, :, 0] >= 0),
            usual_step=usual_steps(past, first),
            growth=np.sqrt(leads)[:, None],
        )
        seasons = periods_of(past) if isinstance(past.freq, str) else ()
        whole = TrainingData(past, leads, task.window, facts, seasons)
        # The perfect forecasts of constant sensors would narrow all the others' intervals.
        scored = ~task.constant if moving[:, 0].any() else task.constant
        return task, Split(whole, last_fold(whole, first, task.usual_step, scored))

    def _trials(  # type: ignore[override]
        self, data: SensorData, plan: Plan, *, origins: int | None = None
    ) -> Iterable[Trial]:
        """`origins` is the number of forecasts to score, in place of one from every test row."""
        if origins is not None:
            check_count("origins", origins)
        return trials(data, plan, self._leads, self._known(data), origins)
