"""Closed forms that learn nothing in the fit."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from stgraph.baselines import borrowing
from stgraph.core.method import Method
from stgraph.core.records import record
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.task import Examples
from stgraph.nn.episode import Episode
from stgraph.training.run import Run


@record("borrowing.formula")
@dataclass(frozen=True, kw_only=True)
class Formula(Solver):
    """`rule` is a key of `borrowing.RULES`."""

    rule: str

    @property
    def borrows(self) -> bool:
        return borrowing.RULES[self.rule].borrows

    def solve(self, episode: Episode) -> Tensor:
        return borrowing.RULES[self.rule].solve(episode)[None]

    def scores(self, scores: Tensor) -> Tensor:
        return scores if borrowing.RULES[self.rule].weighted else scores.sign()


class _Classical(Method[Examples, Query]):
    rule: ClassVar[str]
    always_kept = True  # it costs nothing to hold, and `backtest` scores it
    least_weight = 0.1

    def learn(self, data: Examples, run: Run) -> Formula:
        return Formula(rule=self.rule, search=data.search)


class Linear(_Classical):
    summary, rule = "A straight line between the readings on either side", "linear"


class KnownMean(_Classical):
    summary, rule = "The mean of the series' own readings", "known-mean"


class ReferenceMean(_Classical):
    summary, rule = "The weighted mean of the related series", "reference-mean"


class ShiftedMean(_Classical):
    summary, rule = "The related series, moved to the level of its own readings", "shifted-mean"
    prior = 0.01  # which counts only where no network could be trained


class Regression(_Classical):
    summary, rule = "Regression on the related series that are present", "regression"
