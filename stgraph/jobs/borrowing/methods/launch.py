"""Earlier launches, aligned by age, as a method of their own."""

from dataclasses import dataclass

import numpy as np

from stgraph.core.method import Estimate, Method, NotApplicable
from stgraph.core.records import record
from stgraph.jobs.borrowing.futures import ForecastDatabase, ForecastWindows
from stgraph.jobs.borrowing.methods.classical import Formula
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.task import Examples
from stgraph.training.run import Run


@record("borrowing.launch-curve")
@dataclass(frozen=True, kw_only=True)
class FromLaunches(Formula):
    """Its `rule` serves a series that is past its launch."""

    def predict(self, query: Query) -> Estimate:
        database, windows = query.database, query.windows
        assert isinstance(database, ForecastDatabase) and isinstance(windows, ForecastWindows)
        found = database.launches.forecast(windows)
        if np.isnan(found).any():
            found = np.where(np.isnan(found), self.complete(query), found)
        return Estimate(*found)


class LaunchCurve(Method[Examples, Query]):
    summary = "Earlier launches at the same age, adjusted for attributes and inputs"
    always_kept = True
    biased = True
    prior = 2.0  # few launches are too few to teach the network their course

    def learn(self, data: Examples, run: Run) -> FromLaunches:
        if getattr(data.database, "launches", None) is None:
            raise NotApplicable(
                "the data hold too few launches, or they read like any other series"
            )
        return FromLaunches(rule="shifted-mean", search=data.search)
