"""A trimmed mean under kriging's weights, which one wet gauge among dry ones does not move."""

from dataclasses import dataclass
from typing import ClassVar

from stgraph.baselines.kriging import heaviest
from stgraph.baselines.spatial import mean_and_trimmed
from stgraph.baselines.variogram import Variogram
from stgraph.core.method import Estimate
from stgraph.core.records import record
from stgraph.jobs.kriging.methods.base import FittedMethod
from stgraph.jobs.kriging.methods.kriging import ForSkewed
from stgraph.jobs.kriging.query import Query, Sample, filled, root, square
from stgraph.training.run import Run


@record("kriging.trimmed")
@dataclass(frozen=True)
class TrimmedKriging(FittedMethod):
    """`trim` is the share of the weight that is cut from each end of the `sensors`' readings."""

    variogram: Variogram
    sensors: int = 12
    trim: float = 0.3

    def predict(self, query: Query) -> Estimate:
        now, weights = query.steps.now, heaviest(query.layout, self.variogram, self.sensors)
        mean, middle = mean_and_trimmed(now, *weights, self.trim, root)
        return Estimate(filled(mean, now), square(filled(middle, now, root)))


@dataclass(frozen=True)
class Trimmed(ForSkewed):
    summary: ClassVar[str] = "The middle of the readings under kriging's weights, for skewed ones"
    prior: ClassVar[float] = 20.0

    def learn(self, data: Sample, run: Run) -> TrimmedKriging:
        return TrimmedKriging(data.of_roots)
