"""A job with nothing to learn: its second channel holds each reading's true mean."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import stgraph as sg
from stgraph.core.estimator import Estimator
from stgraph.core.method import Cells, Estimate, Fold, Method, Split, Task
from stgraph.core.outputs import Outputs, Sheet
from stgraph.core.records import record
from stgraph.core.trial import Case, Trial, estimates_in
from stgraph.data.schema import Schema


def network(readings, means, freq="D", **tables):
    rows, sensors = readings.shape
    values = np.dstack([readings, np.broadcast_to(means, readings.shape)])
    times = pd.date_range("2020-01-01", periods=rows, freq=freq)
    ids = [f"S{i:02}" for i in range(sensors)]
    return sg.SensorData(values, times, ids, ("value", "mean"), freq, **tables)


@record("toy.task")
@dataclass(frozen=True)
class ToyTask(Task):
    def cells(self, query):
        readings = query.values[..., 0]
        return Cells(lowest=np.nanmin(readings), highest=np.nanmax(readings))


@record("toy.line")
@dataclass(frozen=True)
class Line:
    slope: float
    level: float

    def predict(self, query):
        return Estimate(self.slope * query.values[..., 1] + self.level)


class Told(Method):
    summary = "the true mean"

    def learn(self, data, run):
        return Line(1.0, 0.0)


class Flat(Method):
    summary = "the mean of all readings"
    prior = 1.0

    def learn(self, data, run):
        return Line(0.0, float(np.nanmean(data.values[..., 0])))


@dataclass(kw_only=True, eq=False)
class Toy(Estimator):
    verbose: bool = False
    faults: str = "keep"

    job = "toy"
    methods = {"flat": f"{__name__}:Flat", "told": f"{__name__}:Told"}

    def _schema(self, data, known):
        return Schema.of(data, data.channels[:1], past=["mean"])

    def _prepare(self, data, schema, run):
        rows, sensors, _ = data.values.shape
        step = np.arange(rows)[:, None]
        fold = Fold(data, data, data.values[..., 0], step * 20 // rows, step, np.arange(sensors))
        return ToyTask(), Split(data, [fold])

    def predict(self, data, **outputs):
        data = self._read(data).data
        cells = self.model_.distribution(*self.model_.answer(data))
        sheet = Sheet(data.times, pd.Index(data.ids), data.freq, cells, data.sensors)
        return self._table([sheet], Outputs(**outputs))

    def _trials(self, data, plan):
        for span in plan.spans(data):
            late = data.slice(span.start, span.stop)
            keys = {"time": np.array(span)[:, None], "sensor": np.arange(len(data.ids))}

            def ask(predict, late=late):
                return estimates_in(predict(late), late.times, late.ids)

            case = Case(late, late.values[..., 0], keys, ask)
            yield Trial(data.slice(0, span.start), lambda _, case=case: [case], "Later rows.")
