"""What kriging methods learn from, and what they are asked."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stgraph import space
from stgraph.baselines import spatial
from stgraph.baselines.layout import SiteLayout
from stgraph.baselines.variogram import Variogram, fit_variogram


@dataclass(frozen=True, eq=False)
class Sample:
    """The readings `[T, N]` of some sensors. Methods share what is fitted here."""

    ids: np.ndarray
    values: np.ndarray
    layout: SiteLayout

    @cached_property
    def ordinary(self) -> Variogram:
        return fit_variogram(self.values, self.layout.sensors, universal=False)

    @cached_property
    def universal(self) -> Variogram:
        return fit_variogram(self.values, self.layout.sensors, universal=True)

    @cached_property
    def width(self) -> float:
        """Of the Gaussian kernel that stands in for edges."""
        sensors = self.layout.sensors
        return space.distance_deviation(sensors.points, sensors.geographic) or 1.0


@dataclass(frozen=True, eq=False)
class Steps:
    """The `rows` of the readings `[T, N]` that are estimated. Many sets of places may share them.

    Attributes:
        stale: `[R]`, the rows that stand in for a step at which every sensor is down.
    """

    ids: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    stale: np.ndarray | None = None

    @classmethod
    def of(cls, ids: np.ndarray, values: np.ndarray, rows: slice) -> "Steps":
        """With the nearest row that has a reading in place of each that has none."""
        asked, working = np.arange(len(values))[rows], np.flatnonzero(~np.isnan(values).all(1))
        source = working[np.searchsorted((working[:-1] + working[1:]) / 2, asked)]
        return cls(ids, values, source, source != asked)

    @cached_property
    def now(self) -> np.ndarray:
        """`[R, N]`."""
        return self.values[self.rows]

    @cached_property
    def mean(self) -> np.ndarray:
        """`[R, 1]`."""
        return spatial.network_mean(self.now)

    @cached_property
    def dispersion(self) -> np.ndarray:
        """`[R, 1]`."""
        return spatial.dispersion(self.now)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        return np.fmin.reduce(self.values, axis=None), np.fmax.reduce(self.values, axis=None)

    def filled(self, estimate: np.ndarray) -> np.ndarray:
        """`estimate`, in place, with the step's mean where it reached no reading."""
        np.copyto(estimate, self.mean, where=np.isnan(estimate))
        return estimate


@dataclass(frozen=True, eq=False)
class Query:
    """Asks for `[R, P]`: `steps` at the places of `layout`."""

    steps: Steps
    layout: SiteLayout

    def only(self, places: slice) -> "Query":
        return replace(self, layout=self.layout.only(places))
