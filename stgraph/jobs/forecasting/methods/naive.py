"""The methods that repeat a reading or an average."""

from dataclasses import dataclass

import numpy as np

from stgraph.baselines.forecasting import last_value, seasonal_value
from stgraph.core.method import Estimate, Method, NotApplicable
from stgraph.core.records import record
from stgraph.data.profile import Profile
from stgraph.errors import option
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.training.run import Run


@record("forecasting.repeat")
@dataclass(frozen=True)
class Repeat:
    """The reading a `period` before. `usual` is each sensor's mean."""

    period: int
    usual: np.ndarray

    def predict(self, query: Query) -> Estimate:
        if self.period > 1:
            return Estimate(seasonal_value(*query, self.period, self.usual))
        last = last_value(query.past, query.origins, self.usual)
        return Estimate(last[:, None].repeat(len(query.leads), 1))


@record("forecasting.average")
@dataclass(frozen=True)
class Average:
    profile: Profile

    def predict(self, query: Query) -> Estimate:
        return Estimate(self.profile.target.inverse(self.profile.means(query.past, query.rows)))


class LastValue(Method[TrainingData, Query]):
    summary = "the latest reading"

    def learn(self, data: TrainingData, run: Run) -> Repeat:
        return Repeat(1, data.usual)


class Seasonal(Method[TrainingData, Query]):
    summary = "the latest reading at the same point of the season"

    def learn(self, data: TrainingData, run: Run) -> Repeat:
        if data.period == 1:
            raise NotApplicable(
                f"{option('method', 'seasonal')} needs readings that cover a season at least twice",
                "method",
            )
        return Repeat(data.period, data.usual)


class HistoricalAverage(Method[TrainingData, Query]):
    summary = "the sensor's mean at that time of the day, week or year"

    def learn(self, data: TrainingData, run: Run) -> Average:
        return Average(data.profile)
