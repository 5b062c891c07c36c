"""The kriging estimator."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from stgraph.baselines.layout import SiteLayout
from stgraph.core.estimator import Estimator, check_count
from stgraph.core.method import Split
from stgraph.core.model import DEFAULT
from stgraph.core.outputs import Layers, Outputs
from stgraph.core.trial import Plan, Trial
from stgraph.data.geometry import coordinate_columns
from stgraph.data.schema import Schema, input_names, named_inputs
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.io import read_places
from stgraph.jobs.kriging import readings
from stgraph.jobs.kriging.answers import answer, check_size
from stgraph.jobs.kriging.clusters import clusters
from stgraph.jobs.kriging.folds import make_folds
from stgraph.jobs.kriging.methods import METHODS
from stgraph.jobs.kriging.methods.base import KrigingMethod
from stgraph.jobs.kriging.query import Query
from stgraph.jobs.kriging.sites import Covariates, Sensors, column_named, own_ids, sensor_table
from stgraph.jobs.kriging.task import KrigingTask
from stgraph.jobs.kriging.trials import trials
from stgraph.training.devices import device_guard
from stgraph.training.run import Run

_METHOD_OPTIONS = ("window", "unobserved", "increment", "stgc", "rff", "ncr", "early_stopping")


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
        covariates: Columns that the sensors and the places share, such as elevation or land use;
            or other channels of the readings, which the places need not have.
        known: Inputs that are given at the places too, such as a model's field.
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
    methods: ClassVar[dict[str, str]] = METHODS
    validation_title: ClassVar[str] = "Validation MAE on held-out sensors"
    one_unit: ClassVar[bool] = True

    @property
    def covariate_names(self) -> list[str]:
        """`covariates` as a list, also where it is one name."""
        given = () if self.covariates is None else self.covariates
        return [given] if isinstance(given, str) else list(given)

    def site_covariates(self, data: SensorData) -> list[str]:
        """Those of `covariates` that places need as columns. The others are channels of `data`."""
        channels = {name.casefold() for name in input_names(data)}
        return [
            name
            for name in self.covariate_names
            if name.casefold() not in channels or column_named(data.sensors, name) is not None
        ]

    def _kinds(self, names: Iterable[str] = METHODS) -> dict[str, type[KrigingMethod]]:
        return {name: cast(type[KrigingMethod], self.method_class(name)) for name in names}

    @property
    def kinds(self) -> list[type[KrigingMethod]]:
        """The classes of the methods that estimates may come from."""
        if self.method == DEFAULT:
            return [kind for kind in self._kinds().values() if kind.in_default]
        return list(self._kinds([self.method]).values())

    def check_options(self) -> None:
        super().check_options()
        for name in ("batch_size", "window"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.learning_rate is not None and not self.learning_rate > 0:
            raise bad_option("learning_rate", f"must be positive, not {self.learning_rate}")
        if not 0 < self.unobserved < 1:
            raise bad_option("unobserved", f"must be a share between 0 and 1: {self.unobserved}")
        if isinstance(self.covariates, Mapping):
            raise bad_option("covariates", "takes names: stgraph.add_covariates reads rasters")
        if not all(isinstance(name, str) for name in self.covariate_names):
            raise bad_option("covariates", f"must be names of columns, not {self.covariates!r}")
        for name, given in (("covariates", self.covariate_names), ("known", self.known)):
            if np.size(() if given is None else given) and not any(
                kind.uses_covariates for kind in self.kinds
            ):
                users = [each for each, kind in self._kinds().items() if kind.uses_covariates]
                raise bad_option(name, f"are used by {', '.join([DEFAULT, *users])} only")
        for name in _METHOD_OPTIONS:
            owners = [each for each, kind in self._kinds().items() if hasattr(kind, name)]
            if self.method not in owners and getattr(self, name) != getattr(Kriger, name):
                raise bad_option(name, f"is an option of the method {' and '.join(owners)} only")

    def _schema(self, data: SensorData, known: Sequence[str]) -> Schema:
        readings.refuse_angles(data)
        columns = self.site_covariates(data)
        past = named_inputs(
            data, [x for x in self.covariate_names if x not in columns], "covariates"
        )
        return Schema.of(data, data.channels[:1], past=past, known=known, any_step=True)

    def _fit(self, data: SensorData, known: Sequence[str], *, keep_all: bool) -> Self:
        return super()._fit(readings.without_unsupported(data), known, keep_all=keep_all)

    def _layout(self, sensors: Sensors, places: pd.DataFrame | None = None) -> SiteLayout:
        layout = sensors.layout(places)
        for kind in self.kinds:
            kind.check(layout)
        return layout

    def _sensors(self, data: SensorData, names: Sequence[str]) -> Sensors:
        """All of them, as one without readings in the fit may have some later."""
        covariates = Covariates.of(sensor_table(data, data.ids), names)
        return Sensors.of(data, np.array(data.ids, object), covariates)

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[KrigingTask, Split]:
        inputs = {name.casefold() for name in (*schema.past, *schema.known)}
        sensors = self._sensors(
            data, [x for x in self.covariate_names if x.casefold() not in inputs]
        )
        self._layout(sensors)
        sample, twins = readings.sample_of(data, sensors.covariates)
        heads = clusters(sample.values, sample.layout)
        folds = make_folds(sample, heads, run.rng(0))[: self.kinds[0].most_folds]
        return KrigingTask.fit(sample, heads, sensors.covariates, twins), Split(sample, folds)

    def _trials(self, data: SensorData, plan: Plan, **protocol: Any) -> list[Trial]:
        return trials(self, data, plan, **protocol)

    def check_places(
        self, data: SensorData, at: Any, *, rows: slice = slice(None), **outputs: Any
    ) -> pd.DataFrame:
        """Read the places, and raise what `predict` would raise about them. Needs no fit."""
        self.check_options()
        self._check_data(data)
        places = read_places(at)
        check_size(len(data.times[rows]), len(places), Outputs(**outputs))
        self._layout(self._sensors(data, self.site_covariates(data)), places)
        return places

    def _queries(
        self, data: SensorData, rows: slice, asked: Outputs, *, quiet: bool = False
    ) -> Callable[[pd.DataFrame], Query]:
        """Read `data` once, for any places."""
        task = cast(KrigingTask, self.model_.task)
        self._check_data(data)
        renamed = readings.as_target(data, self.model_.schema.targets[0])
        read = self._read(readings.without_unsupported(renamed), quiet=quiet)
        noise, data = readings.own_noise(data, asked), read.data
        columns = coordinate_columns(data.sensors)
        if columns and (columns == ("lat", "lon")) != task.geographic:
            raise InputError(f"the model was not fitted on {','.join(columns)} coordinates")
        if not task.has_edges:
            data = dataclasses.replace(data, edges=None)
        elif data.edges is None and any(x.uses_edges for x in self._kinds(self.weights_).values()):
            raise InputError("edges are needed: the model was fitted with them", "edges")
        steps = readings.steps_of(read, noise, rows, task.covariates, task.twins)
        sensors = Sensors.of(data, steps.ids, task.covariates)

        def query(places: pd.DataFrame) -> Query:
            layout = self._layout(sensors, places)
            ids = own_ids(data, places) if steps.inputs else np.empty(len(places), object)
            return Query(steps, layout, ids)

        return query

    @device_guard()
    def layers_for(
        self, data: SensorData, *, rows: slice = slice(None), **outputs: Any
    ) -> Callable[[Any], Layers]:
        """`layers` as a function of the places. It reads `data` once, for any number of calls."""
        asked = Outputs(**outputs)
        ask = self._queries(data, rows, asked)
        model, times, joint = self.model_, data.times[rows], self.kinds[0].joint

        @device_guard()
        def layers(at: Any) -> Layers:
            places = read_places(at)
            check_size(len(times), len(places), asked)
            asked.check(times, data.freq, places.index, places)
            return answer(model, ask(places), times, data.freq, places, asked, joint=joint)

        return layers

    def layers(
        self, data: SensorData, at: Any, *, rows: slice = slice(None), **outputs: Any
    ) -> Layers:
        """As `predict`, as `[time, place]` arrays."""
        return self.layers_for(data, rows=rows, **outputs)(at)

    def estimate(
        self, data: SensorData, at: Any, *, rows: slice = slice(None), **outputs: Any
    ) -> Field:
        """The estimates, bounds and unsupported cells of `predict`, as arrays."""
        found = self.layers(data, at, rows=rows, **outputs)
        estimate, lower, upper = map(found.numbers.get, ("estimate", "lower", "upper"))
        assert estimate is not None
        return Field(found.times, found.ids, estimate, found.flags["unsupported"], lower, upper)

    def predict(
        self, data: SensorData, at: Any, *, rows: slice = slice(None), **outputs: Any
    ) -> pd.DataFrame:
        """Estimate every step of `data` at the places `at`, a table or file like the sensors'.

        Returns `time,sensor,estimate,flag`, and what `outputs` such as `level` add. The flag is
        "unsupported" where no working sensor is in reach. `rows` picks some of the steps; those
        around them are still read.
        """
        return self.layers(data, at, rows=rows, **outputs).table()
