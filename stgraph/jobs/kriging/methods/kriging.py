"""Ordinary kriging, universal kriging, and kriging of square roots."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stgraph.baselines.kriging import krige
from stgraph.baselines.layout import Sites
from stgraph.baselines.variogram import Variogram
from stgraph.core.method import Estimate, NotApplicable, Split, Trained
from stgraph.core.model import DEFAULT
from stgraph.core.records import record
from stgraph.jobs.kriging.drift import Drift
from stgraph.jobs.kriging.methods.base import FittedMethod, KrigingMethod
from stgraph.jobs.kriging.query import Query, Sample, Steps, filled, root
from stgraph.training.run import Run


class Kriged(NamedTuple):
    """A kriging on its own scale: of roots, or of readings less their drift.

    Attributes:
        now: `[R, N]`, the readings on that scale.
        centre: `[R, P]`, their estimates.
        mean: `[R, P]`, with roots: the readings themselves under the same weights. The square of
            `centre` would fall short of the mean by the variance.
        drift: What the places' inputs add.
    """

    now: np.ndarray
    centre: np.ndarray
    mean: np.ndarray | None
    drift: Any


@record("kriging.kriging")
@dataclass(frozen=True)
class Kriging(FittedMethod):
    variogram: Variogram
    drift: Drift | None = None
    roots: bool = False

    def readings(self, steps: Steps, sensors: Sites) -> np.ndarray:
        """`[R, N]` on the kriging's own scale."""
        if self.drift:
            return steps.now - self.drift.at(steps.inputs, steps.rows, steps.ids, sensors)
        return root(steps.now) if self.roots else steps.now

    def krige(self, query: Query) -> Kriged:
        steps, layout = query.steps, query.layout
        now = self.readings(steps, layout.sensors)
        values = np.vstack([now, steps.now]) if self.roots else now
        found = filled(krige(values, layout, self.variogram), values)
        drift = self.drift and self.drift.at(steps.inputs, steps.rows, query.ids, layout.places)
        return Kriged(now, found[: len(now)], found[len(now) :] if self.roots else None, drift)

    def restore(self, estimate: np.ndarray, kriged: Kriged) -> np.ndarray:
        """`estimate` in the readings' units."""
        if self.roots:
            return estimate * np.abs(estimate)
        return estimate + kriged.drift if self.drift else estimate

    def predict(self, query: Query) -> Estimate:
        kriged = self.krige(query)
        centre = self.restore(kriged.centre, kriged)
        return Estimate(centre) if kriged.mean is None else Estimate(kriged.mean, centre)


@dataclass(frozen=True)
class Ordinary(KrigingMethod):
    summary: ClassVar[str] = "Ordinary kriging"

    def learn(self, data: Sample, run: Run) -> Kriging:
        return Kriging(data.ordinary)


@dataclass(frozen=True)
class Universal(KrigingMethod):
    """The prior: with few sensors and no covariates it is all but ordinary kriging."""

    summary: ClassVar[str] = "Kriging with a range by direction, and a drift in the covariates"
    prior: ClassVar[float] = 1.0
    uses_covariates: ClassVar[bool] = True

    def learn(self, data: Sample, run: Run) -> Kriging:
        return Kriging(*data.universal)


@dataclass(frozen=True)
class ForSkewed(KrigingMethod):
    """The default has such methods for skewed readings only, and then trusts them most."""

    method: str = DEFAULT

    baseline: ClassVar[bool] = False
    uses_covariates: ClassVar[bool] = True

    @staticmethod
    def suits(sample: Sample) -> bool:
        return not sample.inputs and sample.skewed

    def fit(self, split: Split[Sample, Query], run: Run) -> Trained:
        if split.data.inputs:
            raise NotApplicable(f"{self.method} takes no inputs that change in time", "method")
        if self.method == DEFAULT and not self.suits(split.data):
            raise NotApplicable("the readings are not skewed")
        return super().fit(split, run)


@dataclass(frozen=True)
class Roots(ForSkewed):
    summary: ClassVar[str] = "Universal kriging of square roots, for skewed readings"
    prior: ClassVar[float] = 20.0

    def learn(self, data: Sample, run: Run) -> Kriging:
        return Kriging(data.of_roots, roots=True)
