"""Ordinary kriging, universal kriging, and kriging of square roots."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stgraph.baselines.kriging import krige_forms
from stgraph.baselines.layout import Sites
from stgraph.baselines.spatial import Form
from stgraph.baselines.variogram import Variogram
from stgraph.core.method import Estimate, NotApplicable, Split, Trained
from stgraph.core.model import DEFAULT
from stgraph.core.records import record
from stgraph.jobs.kriging.drift import Drift
from stgraph.jobs.kriging.methods.base import FittedMethod, KrigingMethod
from stgraph.jobs.kriging.query import Query, Sample, Steps, filled, root, square
from stgraph.training.run import Run

_WET = (0.4, 0.6)  # kriged chances of a reading other than 0, over which the median leaves 0


def _wet(values: np.ndarray) -> np.ndarray:
    return np.abs(np.sign(values))


class Kriged(NamedTuple):
    """A kriging on its own scale: of roots, or of readings less their drift.

    Attributes:
        now: `[R, N]`, the readings less their drift.
        drift: What the places' inputs add.
        centre: `[R, P]`, the estimates on that scale.
        mean: `[R, P]`, with roots: the readings themselves under the same weights. The square of
            `centre` would fall short of the mean by the variance.
        wet: `[R, P]`, with roots: about the chance of a reading other than 0.
    """

    now: np.ndarray
    drift: Any
    centre: np.ndarray
    mean: np.ndarray | None = None
    wet: np.ndarray | None = None


@record("kriging.kriging")
@dataclass(frozen=True)
class Kriging(FittedMethod):
    variogram: Variogram
    drift: Drift | None = None
    roots: bool = False

    def readings(self, steps: Steps, sensors: Sites) -> np.ndarray:
        """`[R, N]`, less their drift."""
        if self.drift:
            return steps.now - self.drift.at(steps.inputs, steps.rows, steps.ids, sensors)
        return steps.now

    def form(self, readings: np.ndarray) -> np.ndarray:
        """`readings` on the kriging's own scale."""
        return root(readings) if self.roots else readings

    def krige(self, query: Query) -> Kriged:
        steps, layout = query.steps, query.layout
        now = self.readings(steps, layout.sensors)
        forms: list[Form] = [root, np.asarray, _wet] if self.roots else [np.asarray]
        found = zip(krige_forms(now, layout, self.variogram, forms), forms, strict=True)
        drift = self.drift and self.drift.at(steps.inputs, steps.rows, query.ids, layout.places)
        return Kriged(now, drift, *(filled(estimate, now, form) for estimate, form in found))

    def restore(self, estimate: np.ndarray, kriged: Kriged) -> np.ndarray:
        """`estimate` in the readings' units."""
        if self.roots:
            return square(estimate)
        return estimate + kriged.drift if self.drift else estimate

    def median(self, estimate: np.ndarray, kriged: Kriged) -> np.ndarray:
        """As `restore`, but 0 where that is the likelier reading."""
        median, (dry, wet) = self.restore(estimate, kriged), _WET
        if kriged.wet is None:
            return median
        return median * ((kriged.wet - dry) / (wet - dry)).clip(0, 1) + 0.0  # never -0

    def predict(self, query: Query) -> Estimate:
        kriged = self.krige(query)
        centre = self.median(kriged.centre, kriged)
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
    least_weight: ClassVar[float] = 0.04  # how far they disagree also shapes the intervals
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
