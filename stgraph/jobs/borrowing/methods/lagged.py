"""The first estimate for a series with history, as a method of its own."""

from dataclasses import dataclass

import numpy as np

from stgraph.core.method import Estimate, Method
from stgraph.core.records import record
from stgraph.jobs.borrowing.methods.classical import Formula
from stgraph.jobs.borrowing.queries import GapQuery, Query
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.task import Examples
from stgraph.training.run import Run


@record("borrowing.lagged")
@dataclass(frozen=True, kw_only=True)
class FromHistory:
    """Estimates from `History`, and from `newcomers` for a series that has none."""

    newcomers: Solver

    def estimate(self, query: GapQuery) -> np.ndarray:
        """`[F, n]`: the fields of an `Estimate` for the cells that have a history."""
        return query.first_estimate[0][None]

    def predict(self, query: Query) -> Estimate:
        if not isinstance(query, GapQuery):
            return self.newcomers.predict(query)

        def with_history() -> np.ndarray:
            lowest = query.database.extremes[0][query.channel[query.has_history]]
            return np.maximum(self.estimate(query), np.where(lowest < 0, -np.inf, 0))

        return Estimate(*query.combine(with_history, self.newcomers.complete))


class LaggedRegression(Method[Examples, Query]):
    summary = (
        "Regression on its usual day and on the series that predict it, joined to its readings"
    )
    always_kept = True
    biased = True
    prior = 0.05
    least_weight = 0.1

    def learn(self, data: Examples, run: Run) -> FromHistory:
        return FromHistory(newcomers=Formula(rule="shifted-mean", search=data.search))
