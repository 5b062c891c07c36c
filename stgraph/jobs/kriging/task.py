"""How well the sensors speak for each place, whatever the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stgraph.baselines import spatial
from stgraph.baselines.variogram import Variogram
from stgraph.core.method import Cells, Estimate, Task
from stgraph.core.records import record
from stgraph.jobs.kriging.query import Query, Sample

_REACH_IN_GAPS = 3

record("kriging.variogram")(Variogram)


@record("kriging.task")
@dataclass(frozen=True)
class KrigingTask(Task[Query]):
    """What a fit learned of the sensors.

    Attributes:
        width: Of the Gaussian kernel that stands in for edges.
        reach: Beyond this distance from every working sensor, an estimate is unsupported.
        dispersion: The usual deviation among the readings of one step.
    """

    variogram: Variogram
    width: float
    reach: float
    dispersion: float
    geographic: bool
    has_edges: bool

    @classmethod
    def fit(cls, sample: Sample) -> "KrigingTask":
        sensors = sample.layout.sensors
        return cls(
            sample.ordinary,
            sample.width,
            _REACH_IN_GAPS * float(np.quantile(sensors.gaps(), 0.9)),
            float(np.nanmean(spatial.dispersion(sample.values))) or 1.0,
            sensors.geographic,
            sample.layout.edges is not None,
        )

    def cells(self, query: Query) -> Cells:
        steps, layout = query.steps, query.layout
        distance = spatial.nearest_working(steps.now, layout)[1]
        if steps.stale is not None:
            distance[steps.stale] = np.inf
        known, asked = layout.sensors.covariates, layout.places.covariates
        width = np.ptp(known, axis=0)
        varies = width > 0
        beyond = np.maximum(known.min(0) - asked, asked - known.max(0)) > width
        # As in a regression, a slope's error counts the more the farther a covariate is from usual.
        scores = (asked - known.mean(0))[:, varies] / known.std(0)[varies]
        leverage = 1 + np.square(scores).sum(1) / len(known)
        # Half of the usual dispersion stays in, as one or two readings cannot show a disagreement.
        disagreement = steps.dispersion / self.dispersion + 0.5
        return Cells(
            np.sqrt(self.variogram.semivariance(distance) * leverage) * disagreement,
            flags={"unsupported": (distance > self.reach) | beyond[:, varies].any(1)},
            lowest=steps.extremes[0],
            highest=steps.extremes[1],
        )

    def answer(self, methods: Mapping[str, Any], query: Query) -> tuple[dict[str, Estimate], Cells]:
        """The first of `methods` is the heaviest, and says whether a place needs an edge."""
        estimates, cells = super().answer(methods, query)
        if next(iter(methods.values())).follows_edges:
            unlinked = np.isnan(spatial.edge_mean(query.steps.now, query.layout, self.width))
            cells = cells.flagged(unsupported=cells.flags["unsupported"] | unlinked)
        return estimates, cells
