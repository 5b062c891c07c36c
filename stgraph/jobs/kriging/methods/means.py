"""Weighted means of the readings."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from stgraph.baselines import spatial
from stgraph.core.method import Estimate
from stgraph.core.records import record
from stgraph.jobs.kriging.methods.base import FittedMethod, KrigingMethod
from stgraph.jobs.kriging.query import Query, Sample, filled
from stgraph.training.run import Run


class _NothingToLearn(KrigingMethod, FittedMethod):
    def learn(self, data: Sample, run: Run) -> Self:
        return self


@record("kriging.mean")
@dataclass(frozen=True)
class Mean(_NothingToLearn):
    summary: ClassVar[str] = "The mean of all sensors"

    def predict(self, query: Query) -> Estimate:
        return Estimate(np.tile(query.steps.moments[0], (1, len(query.layout.places))))


@record("kriging.nearest")
@dataclass(frozen=True)
class Nearest(_NothingToLearn):
    summary: ClassVar[str] = "The nearest sensor that has a reading"

    def predict(self, query: Query) -> Estimate:
        return Estimate(spatial.nearest_working(query.steps.now, query.layout)[0])


@record("kriging.idw")
@dataclass(frozen=True)
class InverseDistance(_NothingToLearn):
    summary: ClassVar[str] = "The mean weighted by inverse squared distance"

    def predict(self, query: Query) -> Estimate:
        now = query.steps.now
        return Estimate(filled(spatial.inverse_distance(now, query.layout), now))


@record("kriging.edge-mean")
@dataclass(frozen=True)
class FittedEdgeMean(FittedMethod):
    width: float
    follows_edges: bool = True

    def predict(self, query: Query) -> Estimate:
        now = query.steps.now
        return Estimate(filled(spatial.edge_mean(now, query.layout, self.width), now))


@dataclass(frozen=True)
class EdgeMean(KrigingMethod):
    summary: ClassVar[str] = "The mean weighted by the edges, or by a kernel of distance"
    uses_edges: ClassVar[bool] = True

    def learn(self, data: Sample, run: Run) -> FittedEdgeMean:
        return FittedEdgeMean(data.width)
