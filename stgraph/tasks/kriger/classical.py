"""The classical methods behind one name each, and what they tell about an estimate's support."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stgraph import space
from stgraph.baselines import spatial
from stgraph.baselines.kriging import krige
from stgraph.baselines.layout import Layout, Sites
from stgraph.baselines.variogram import Variogram, fit_variogram
from stgraph.io.model_file import Tree

METHODS = ("universal-kriging", "kriging", "idw", "nearest", "edge-mean", "mean")
BY_DISTANCE = frozenset(METHODS) - {"edge-mean"}

_REACH_IN_GAPS = 3


class Support(NamedTuple):
    """`[T, P]`: the error to expect, up to a factor, and where the sensors are out of reach."""

    spread: np.ndarray
    unsupported: np.ndarray


@dataclass(frozen=True)
class Classical:
    """Everything that the classical methods learn, all of it from the sensors alone.

    Attributes:
        width: Of the Gaussian kernel that stands in for edges.
        reach: Beyond this distance from every working sensor, an estimate is unsupported.
        dispersion: The usual deviation among the readings of one step.
    """

    ordinary: Variogram
    universal: Variogram
    width: float
    reach: float
    dispersion: float

    @classmethod
    def fit(cls, values: np.ndarray, sensors: Sites) -> "Classical":
        return cls(
            fit_variogram(values, sensors, universal=False),
            fit_variogram(values, sensors, universal=True),
            space.distance_deviation(sensors.points, sensors.geographic) or 1.0,
            _REACH_IN_GAPS * float(np.quantile(sensors.gaps(), 0.9)),
            float(np.nanmean(spatial.dispersion(values))) or 1.0,
        )

    def estimate(self, method: str, values: np.ndarray, layout: Layout) -> np.ndarray:
        """`[T, P]`. Where the method reaches no reading, the step's mean stands in."""
        if method in ("kriging", "universal-kriging"):
            result = krige(values, layout, self.ordinary if method == "kriging" else self.universal)
        elif method == "idw":
            result = spatial.inverse_distance(values, layout)
        elif method == "nearest":
            result = spatial.nearest_working(values, layout)[0]
        elif method == "edge-mean":
            result = spatial.edge_mean(values, layout, self.width)
        else:
            result = np.full((len(values), len(layout.places)), np.nan)
        np.copyto(result, spatial.network_mean(values), where=np.isnan(result))
        return result

    def support(
        self, values: np.ndarray, layout: Layout, stale: np.ndarray | None = None
    ) -> Support:
        """How well `values` speak for each place. Rows marked `stale` stand in for other steps."""
        distance = spatial.nearest_working(values, layout)[1]
        if stale is not None:
            distance[stale] = np.inf
        known, asked = layout.sensors.covariates, layout.places.covariates
        width = np.ptp(known, axis=0)
        varies = width > 0
        beyond = np.maximum(known.min(0) - asked, asked - known.max(0)) > width
        # As in a regression, a slope's error counts the more the farther a covariate is from usual.
        scores = (asked - known.mean(0))[:, varies] / known.std(0)[varies]
        leverage = 1 + np.square(scores).sum(1) / len(known)
        # Half of the usual dispersion stays in, as one or two readings cannot show a disagreement.
        disagreement = spatial.dispersion(values) / self.dispersion + 0.5
        return Support(
            np.sqrt(self.ordinary.semivariance(distance) * leverage) * disagreement,
            (distance > self.reach) | beyond[:, varies].any(1),
        )

    def state(self) -> Tree:
        return {**vars(self), "ordinary": vars(self.ordinary), "universal": vars(self.universal)}

    @classmethod
    def restore(cls, state: Tree) -> "Classical":
        variograms = {name: Variogram(**state[name]) for name in ("ordinary", "universal")}
        return cls(**{**state, **variograms})
