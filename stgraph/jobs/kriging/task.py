"""How well the sensors speak for each place, whatever the method."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stgraph.baselines import spatial
from stgraph.baselines.kriging import error_covariance
from stgraph.baselines.layout import SiteLayout
from stgraph.baselines.variogram import Variogram
from stgraph.core import evidence
from stgraph.core.method import Cells, Estimate, Task
from stgraph.core.records import record
from stgraph.jobs.kriging.query import Query, Sample, filled
from stgraph.jobs.kriging.sites import Covariates

_REACH_IN_GAPS = 3
_NEAR = 0.02  # of the reach: nearer than this, distance hardly matters
_BEND = 0.25  # of a covariate's usual slope: how far it may change where no sensor has been
_SUSPECT_SHARE = 0.1  # of the weight by inverse distance
_GROUP_PLACES = 128  # stand for a larger group
_GROUP_NEIGHBOURS = 8

record("kriging.variogram")(Variogram)


def _excess(layout: SiteLayout) -> np.ndarray:
    """`[P, C]`: how far each covariate lies outside the sensors' range."""
    known, asked = layout.sensors.covariates, layout.places.covariates
    return np.abs(asked - asked.clip(known.min(0), known.max(0)))


@record("kriging.task")
@dataclass(frozen=True)
class KrigingTask(Task[Query]):
    """What a fit learned of the sensors.

    Attributes:
        width: Of the Gaussian kernel that stands in for edges.
        reach: Beyond this distance from every working sensor, an estimate is unsupported.
        dispersion: The usual deviation among the readings of one step.
        twins: For a sensor that shares its site and its readings with others, the first of them.
        input_doubt: For each input, the deviation of the error that its absence at a place adds.
        slope_doubt: For each covariate, the deviation that a unit beyond the sensors' range adds.
    """

    variogram: Variogram
    width: float
    reach: float
    dispersion: float
    geographic: bool
    has_edges: bool
    covariates: Covariates
    twins: Mapping[str, str] = field(default_factory=dict)
    input_doubt: np.ndarray = field(default_factory=lambda: np.zeros(0))
    slope_doubt: np.ndarray | None = None

    @classmethod
    def fit(
        cls, sample: Sample, heads: np.ndarray, covariates: Covariates, twins: Mapping[str, str]
    ) -> "KrigingTask":
        """`heads` `[N]` are those of the sensors' clusters."""
        sensors = sample.layout.sensors
        universal, drift = sample.universal
        return cls(
            sample.ordinary,
            sample.width,
            _REACH_IN_GAPS * float(np.quantile(sensors[np.unique(heads)].gaps(), 0.9)),
            sample.dispersion,
            sensors.geographic,
            sample.layout.edges is not None,
            covariates,
            twins,
            drift.doubt if drift else np.zeros(0),
            _BEND * np.sqrt(universal.drift),
        )

    def cells(self, query: Query) -> Cells:
        steps, layout = query.steps, query.layout
        variogram, dispersion = self.variogram, self.dispersion
        if query.shown is not None:
            variogram, dispersion = query.shown.ordinary, query.shown.dispersion
        distance = spatial.nearest_working(steps.now, layout)[1]
        if steps.stale is not None:
            distance[steps.stale] = np.inf
        leverage, beyond = self._covariate_support(layout)
        # Half of the usual dispersion stays in, as one or two readings cannot show a disagreement.
        disagreement = steps.moments[1] / dispersion + 0.5
        noise, flags = self._doubts(query)
        return Cells(
            np.sqrt(variogram.semivariance(distance) * leverage) * disagreement,
            hints={"distance": np.log((distance / self.reach).clip(_NEAR, 1), dtype=np.float32)},
            flags={**flags, "unsupported": (distance > self.reach) | beyond},
            lowest=steps.extremes[0],
            highest=steps.extremes[1],
            noise=noise,
        )

    def _covariate_support(self, layout: SiteLayout) -> tuple[np.ndarray, np.ndarray]:
        """`[P]`: a factor on the variance, and whether a covariate is unlike any sensor's."""
        known, asked = layout.sensors.covariates, layout.places.covariates
        width = np.ptp(known, axis=0)
        varies = width > 0
        beyond = (_excess(layout) > width)[:, varies].any(1)
        # As in a regression, a slope's error counts the more the farther a covariate is from usual.
        scores = (asked - known.mean(0))[:, varies] / known.std(0)[varies]
        new = asked[:, self.covariates.other_values].any(1)
        return 1 + np.square(scores).sum(1) / len(known) + new, beyond | new

    def _doubts(self, query: Query) -> tuple[Any, dict[str, np.ndarray]]:
        """The noise and the flags that come of covariates, inputs and doubtful readings."""
        steps, layout = query.steps, query.layout
        variance: Any = 0.0
        flags: dict[str, Any] = {}
        if self.slope_doubt is not None:
            variance = np.square(_excess(layout) * self.slope_doubt).sum(1)
        for each, doubt in zip(steps.inputs, self.input_doubt, strict=True):
            if each.known:
                absent = np.isnan(each.given(steps.rows, query.ids))
                variance = variance + absent * doubt**2
                flags["no-input"] = flags.get("no-input", False) | absent
        if steps.noise is not None:
            # The errors of neighbours' forecasts go together, so a mean of them hardly shrinks.
            carried = filled(spatial.inverse_distance(steps.noise, layout), steps.noise)
            variance = variance + np.square(np.nan_to_num(carried))
        if steps.suspect is not None:
            flags["suspect"] = np.zeros((len(steps.rows), len(layout.places)), bool)
            rows = (steps.suspect > 0).any(1)
            share = spatial.inverse_distance(steps.suspect[rows], layout)
            flags["suspect"][rows] = share > _SUSPECT_SHARE
        return np.sqrt(variance), flags

    def answer(self, methods: Mapping[str, Any], query: Query) -> tuple[dict[str, Estimate], Cells]:
        """The first of `methods` is the heaviest, and says whether a place needs an edge."""
        estimates, cells = super().answer(methods, query)
        if next(iter(methods.values())).follows_edges:
            unlinked = np.isnan(spatial.edge_mean(query.steps.now, query.layout, self.width))
            cells = cells.flagged(unsupported=cells.flags["unsupported"] | unlinked)
        return estimates, cells

    def together(self, layout: SiteLayout, group: np.ndarray) -> float:
        """The mean correlation of kriging errors between the places at the positions `group`."""
        if len(group) < 2:
            return 0.0
        places = layout.places[group[evidence.sample(len(group), _GROUP_PLACES)]]
        sensors = layout.sensors[np.unique(layout.sensors.nearest(places, _GROUP_NEIGHBOURS)[1])]
        covariance = error_covariance(sensors, places, self.variogram)
        deviation = np.sqrt(covariance.diagonal())
        pairs = np.square(deviation.sum()) - np.trace(covariance)
        return float(np.clip((covariance.sum() - np.trace(covariance)) / pairs, 0, 1))
