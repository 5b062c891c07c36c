"""Ordinary and universal kriging."""

from dataclasses import dataclass
from typing import ClassVar

from stgraph.baselines.kriging import krige
from stgraph.baselines.variogram import Variogram
from stgraph.core.method import Estimate
from stgraph.core.records import record
from stgraph.jobs.kriging.methods.base import FittedMethod, KrigingMethod
from stgraph.jobs.kriging.query import Query, Sample
from stgraph.training.run import Run


@record("kriging.kriging")
@dataclass(frozen=True)
class Kriging(FittedMethod):
    variogram: Variogram

    def predict(self, query: Query) -> Estimate:
        return Estimate(query.steps.filled(krige(query.steps.now, query.layout, self.variogram)))


@dataclass(frozen=True)
class Ordinary(KrigingMethod):
    summary: ClassVar[str] = "Ordinary kriging"
    prior: ClassVar[float] = 1.0

    def learn(self, data: Sample, run: Run) -> Kriging:
        return Kriging(data.ordinary)


@dataclass(frozen=True)
class Universal(KrigingMethod):
    summary: ClassVar[str] = "Kriging with a range by direction, and a drift in the covariates"
    prior: ClassVar[float] = 1.0
    uses_covariates: ClassVar[bool] = True

    def learn(self, data: Sample, run: Run) -> Kriging:
        return Kriging(data.universal)
