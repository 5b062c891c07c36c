"""The default network: a start estimate, and the mean correction of one network for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.baselines import spatial
from stgraph.baselines.layout import SiteLayout, spans
from stgraph.core.method import Estimate
from stgraph.core.records import architecture, record
from stgraph.graph import Graph
from stgraph.jobs.kriging.methods.base import FittedMethod
from stgraph.jobs.kriging.methods.kriging import Kriging
from stgraph.jobs.kriging.methods.network.features import NODE_FEATURES, EdgeUnits, course
from stgraph.jobs.kriging.query import Query
from stgraph.models.kits_corrector import KITSCorrector
from stgraph.training.run import full_precision

_CONTEXT_FEATURES = 4
_KRIGING_WEIGHT = 0.05  # beside edge weights of up to 1: it decides only where those are absent
_CANDIDATES = 512  # sensors that RFF compares a node with, so that its cost stays linear
_PLACES = 4096
_CELLS = 1 << 15  # nodes times steps in one pass: its activations then stay in the cache


class Inputs(NamedTuple):
    """`KITSCorrector`'s inputs for R steps, as `[R, 1, nodes, channels]`, in units of `error`."""

    x: Tensor
    mask: Tensor
    features: Tensor
    context: Tensor


def _members(count: int, edge_features: int) -> nn.ModuleList:
    return nn.ModuleList(
        KITSCorrector(NODE_FEATURES, _CONTEXT_FEATURES, edge_features) for _ in range(count)
    )


build_members = architecture("kriging.correctors", _members)


@record("kriging.network")
@dataclass(kw_only=True)
class Correction(FittedMethod):
    """The networks, with the units of their inputs.

    Attributes:
        follows_edges: Start from the edge-weighted mean, which beat kriging, as on a road graph.
        centre, deviation, low, high: Of the readings. Levels are clipped to the range seen.
        error: The usual error of the start estimate.
        offsets: By id, how far a sensor usually lies from the others' mean.
    """

    kriging: Kriging
    units: EdgeUnits
    follows_edges: bool
    centre: float
    deviation: float
    low: float
    high: float
    error: float = 1.0
    offsets: dict[str, float] = field(default_factory=dict)
    members: nn.ModuleList = field(default_factory=nn.ModuleList)

    def start(
        self, now: np.ndarray, kriged: np.ndarray, layout: SiteLayout, nodes: slice
    ) -> np.ndarray:
        """The estimate to correct at `nodes`, where kriging gives `kriged`."""
        if not self.follows_edges or layout.edges is None:
            return kriged
        total, weight = spatial.weighted_sums(now, layout.links()[nodes] / self.units.weight)
        return (total + _KRIGING_WEIGHT * kriged) / (weight + _KRIGING_WEIGHT)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - self.centre) / self.error).astype(np.float32)

    def _level(self, values: np.ndarray) -> np.ndarray:
        return (values.clip(self.low, self.high) - self.centre) / self.deviation

    def features(self, ids: Sequence[str], values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`[R, N, NODE_FEATURES]`, for the sensors."""
        result = np.empty((len(rows), len(ids), NODE_FEATURES), np.float32)
        result[..., :4] = course(values, rows) / self.error
        result[..., 4] = np.nan_to_num(self._level(values[rows]))
        result[..., 5] = np.array([self.offsets.get(name, 0.0) for name in ids]) / self.error
        return result

    def context(
        self, start: np.ndarray, kriged: np.ndarray, mean: np.ndarray, dispersion: np.ndarray
    ) -> np.ndarray:
        """`[R, P, 4]`, from the step's mean and dispersion among the sensors."""
        result = np.empty((*start.shape, _CONTEXT_FEATURES), np.float32)
        result[..., 0] = self._level(start)
        for channel, difference in enumerate((kriged - start, mean - start, dispersion), 1):
            result[..., channel] = difference / self.error
        return np.nan_to_num(result, copy=False)

    def inputs(
        self,
        now: np.ndarray,
        features: np.ndarray,
        kriged: np.ndarray,
        layout: SiteLayout,
        device: torch.device,
    ) -> Inputs:
        """For the sensors, whose readings are `now`, followed by the places."""
        sensors, places = len(layout.sensors), len(layout.places)
        start = self.start(now, kriged, layout, slice(sensors, None))
        context = self.context(start, kriged, spatial.network_mean(now), spatial.dispersion(now))
        arrays = (
            self.scaled(np.hstack([now, start]))[..., None],
            np.pad(~np.isnan(now), ((0, 0), (0, places)))[..., None],
            np.pad(features, ((0, 0), (0, places), (0, 0))),
            np.pad(context, ((0, 0), (sensors, 0), (0, 0))),
        )
        return Inputs(*(torch.from_numpy(array[:, None]).to(device) for array in arrays))

    def correct(
        self, member: KITSCorrector, inputs: Inputs, graphs: list[Graph], sensors: int
    ) -> np.ndarray:
        """One network's estimates `[R, P]` at the places, in the readings' units."""
        steps, _, nodes, _ = inputs.x.shape
        picks = candidates(sensors, nodes, inputs.x.device)
        parts = [
            member(
                inputs.x[s], inputs.mask[s], graphs, inputs.features[s], inputs.context[s], picks
            )
            for s in spans(steps, _CELLS // nodes)
        ]
        return torch.cat(parts)[:, 0, sensors:, 0].double().cpu().numpy() * self.error + self.centre

    @full_precision()
    def predict(self, query: Query) -> Estimate:
        ids, values, rows = query.steps.ids, query.steps.values, query.steps.rows
        layout = query.layout
        members = cast(list[KITSCorrector], list(self.members))
        device = members[0].output.weight.device
        result = self.kriging.predict(query).mean
        for places in spans(len(layout.places), max(_PLACES, len(ids))):
            part = layout.only(places)
            described = self.units.edges(part, device).described()
            graphs = [member.edge_sets(*described) for member in members]
            for span in spans(len(rows), 16 * _CELLS // (len(ids) + len(part.places))):
                features = self.features(ids, values, rows[span])
                inputs = self.inputs(
                    values[rows[span]], features, result[span, places], part, device
                )
                pairs = zip(members, graphs, strict=True)
                each = [self.correct(member, inputs, sets, len(ids)) for member, sets in pairs]
                result[span, places] = np.mean(each, axis=0)
        return Estimate(result)


def candidates(sensors: int, nodes: int, device: torch.device) -> Tensor | None:
    """An evenly spread subset of many sensors, for RFF to pick from."""
    if sensors <= _CANDIDATES:
        return None
    return torch.arange(nodes, device=device) % -(-sensors // _CANDIDATES) == 0
