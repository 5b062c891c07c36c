"""What kriging methods learn from, and what they are asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stgraph import space
from stgraph.baselines import spatial
from stgraph.baselines.layout import GLOBAL_SENSORS, SiteLayout
from stgraph.baselines.variogram import Variogram, fit_variogram
from stgraph.jobs.kriging.drift import Drift, Input
from stgraph.jobs.kriging.series import Series

_MOST_SENSORS = 1024  # of a larger network, validation and training take patches
_PATCHES = 5
_SKEWED = 1.0
_BELOW_ZERO = -0.25  # deviations: noise may take a concentration a little below zero


def root(values: np.ndarray) -> np.ndarray:
    """Square roots, with the sign of `values`."""
    sizes = np.abs(values)
    return np.copysign(np.sqrt(sizes, out=sizes), values, out=sizes)


def square(roots: np.ndarray) -> np.ndarray:
    """The inverse of `root`."""
    return roots * np.abs(roots)


@dataclass(frozen=True, eq=False)
class Sample:
    """The readings of some sensors. Methods share what is fitted here.

    Attributes:
        whole: A large network that they are part of, whose variograms serve for them.
    """

    ids: np.ndarray
    series: Series
    layout: SiteLayout
    inputs: Sequence[Input] = ()
    whole: "Sample | None" = None

    def only(self, sensors: np.ndarray) -> "Sample":
        """The sensors at these positions."""
        layout = self.layout.among(sensors)
        # A variogram's few numbers cannot give away one sensor among hundreds.
        whole = self.whole or (self if len(self.ids) > GLOBAL_SENSORS else None)
        return Sample(self.ids[sensors], self.series.only(sensors), layout, self.inputs, whole)

    @cached_property
    def patch_sensors(self) -> np.ndarray:
        """The positions of all sensors or, of very many, of those around a few of them."""
        sensors = self.layout.sensors
        if len(sensors) <= _MOST_SENSORS:
            return np.arange(len(sensors))
        middles = np.array([cell[0] for cell in np.array_split(np.hstack(sensors.cells), _PATCHES)])
        return np.unique(sensors.nearest(sensors[middles], _MOST_SENSORS // _PATCHES)[1])

    @cached_property
    def values(self) -> np.ndarray:
        """`[R, N]`, enough rows to fit on."""
        return self.series[self.series.sample_rows]

    def _variogram(self, values: np.ndarray, form: spatial.Form = np.asarray) -> Variogram:
        return fit_variogram(values, self.layout.sensors, universal=True, form=form)

    @cached_property
    def ordinary(self) -> Variogram:
        if self.whole:
            return self.whole.ordinary
        return fit_variogram(self.values, self.layout.sensors, universal=False)

    @cached_property
    def universal(self) -> tuple[Variogram, Drift | None]:
        """The variogram of what the inputs leave unexplained, and their drift."""
        if self.whole:
            return self.whole.universal
        values, sensors, rows = self.values, self.layout.sensors, self.series.sample_rows
        variogram = self._variogram(values)
        if not self.inputs:
            return variogram, None
        inputs = np.stack([each.at(rows, self.ids, sensors, variogram) for each in self.inputs])
        some = self.patch_sensors
        drift = Drift.fit(values[:, some], inputs[..., some], sensors[some], variogram)
        return self._variogram(values - np.tensordot(drift.slopes, inputs, 1)), drift

    @cached_property
    def of_roots(self) -> Variogram:
        return self.whole.of_roots if self.whole else self._variogram(self.values, root)

    @cached_property
    def skewed(self) -> bool:
        """Whether the readings start near zero and have a long upper tail, as rain does."""
        values = self.values[:, :: -(-len(self.ids) // _MOST_SENSORS)]
        values = values[~np.isnan(values)]
        centred = values - values.mean()
        variance = np.square(centred).mean()
        near_zero = _BELOW_ZERO * np.sqrt(variance) <= values.min() < np.sqrt(variance)
        return bool(near_zero and (np.square(centred) * centred).mean() > _SKEWED * variance**1.5)

    @cached_property
    def width(self) -> float:
        """Of the Gaussian kernel that stands in for edges."""
        sensors = self.layout.sensors
        return space.distance_deviation(sensors.points, sensors.geographic) or 1.0

    @cached_property
    def dispersion(self) -> float:
        """The usual deviation among the readings of one step."""
        deviations = spatial.moments(self.values)[1]
        return float(np.nansum(deviations) / max(np.isfinite(deviations).sum(), 1)) or 1.0


@dataclass(frozen=True, eq=False)
class Steps:
    """The `rows` of the readings that are estimated. Many sets of places may share them.

    Attributes:
        extremes: The lowest and the highest of all readings.
        stale: `[R]`, the rows that stand in for a step at which every sensor is down.
        noise: `[R, N]`, the deviation of each reading's own error, where readings are estimates.
        suspect: `[R, N]`, 1 for a reading that was left out, 0 for one that is used, else NaN.
    """

    ids: np.ndarray
    series: Series
    rows: np.ndarray
    extremes: tuple[float, float] = (np.inf, -np.inf)
    inputs: Sequence[Input] = ()
    stale: np.ndarray | None = None
    noise: np.ndarray | None = None
    suspect: np.ndarray | None = None

    def only(self, steps: slice) -> "Steps":
        if len(self.rows[steps]) == len(self.rows):
            return self
        by_step = {name: vars(self)[name] for name in ("rows", "stale", "noise", "suspect")}
        parts: dict[str, Any] = {name: x if x is None else x[steps] for name, x in by_step.items()}
        return replace(self, **parts)

    @cached_property
    def now(self) -> np.ndarray:
        """`[R, N]`."""
        return np.ascontiguousarray(self.series[self.rows])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """`[R, 1]`: the mean and the deviation of each step's readings."""
        return spatial.moments(self.now)


@dataclass(frozen=True, eq=False)
class Query:
    """Asks for `[R, P]`: `steps` at the places of `layout`.

    Attributes:
        ids: Of the places, under which the inputs may have them.
        shown: In a fold, the sensors that anything may be fitted on.
    """

    steps: Steps
    layout: SiteLayout
    ids: np.ndarray
    shown: Sample | None = None

    def only(self, steps: slice, places: slice) -> "Query":
        return Query(self.steps.only(steps), self.layout.only(places), self.ids[places], self.shown)


def filled(estimate: np.ndarray, values: np.ndarray, form: spatial.Form = np.asarray) -> np.ndarray:
    """`estimate`, in place, with the mean of the step's `values` where it reached no reading."""
    if (gaps := np.isnan(estimate)).any():
        np.copyto(estimate, spatial.moments(values, form)[0], where=gaps)
    return estimate
