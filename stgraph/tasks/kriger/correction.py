"""The default network: a start estimate, and the mean correction of one network for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.baselines import spatial
from stgraph.baselines.layout import Layout, spans
from stgraph.graph import Graph
from stgraph.io.model_file import Tree
from stgraph.models.kits_corrector import KITSCorrector
from stgraph.tasks.kriger.classical import Classical
from stgraph.tasks.kriger.features import NODE_FEATURES, EdgeUnits, course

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


@dataclass
class Correction:
    """The networks, with the units of their inputs.

    Attributes:
        follows_edges: Start from the edge-weighted mean, which beat kriging, as on a road graph.
        centre, deviation, low, high: Of the readings. Levels are clipped to the range seen.
        error: The usual error of the start estimate.
        offsets: By id, how far a sensor usually lies from the others' mean.
    """

    units: EdgeUnits
    follows_edges: bool
    centre: float
    deviation: float
    low: float
    high: float
    error: float = 1.0
    offsets: dict[str, float] = field(default_factory=dict)
    members: nn.ModuleList = field(default_factory=nn.ModuleList)

    def add_members(self, count: int, device: torch.device) -> None:
        for _ in range(count):
            member = KITSCorrector(NODE_FEATURES, _CONTEXT_FEATURES, self.units.count)
            self.members.append(member.to(device))

    def start(
        self, now: np.ndarray, kriged: np.ndarray, layout: Layout, nodes: slice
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
        layout: Layout,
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

    def estimate(
        self,
        ids: Sequence[str],
        values: np.ndarray,
        rows: np.ndarray,
        layout: Layout,
        classical: Classical,
    ) -> np.ndarray:
        """`[R, P]` at `rows` of `values` `[T, N]`."""
        members = cast(list[KITSCorrector], list(self.members))
        device = members[0].output.weight.device
        result = classical.estimate("universal-kriging", values[rows], layout)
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
        return result

    def state(self) -> Tree:
        return {
            **vars(self),
            "units": vars(self.units),
            "offsets": list(self.offsets.items()),
            "members": [member.state_dict() for member in self.members],
        }

    @classmethod
    def restore(cls, state: Tree, device: torch.device) -> "Correction":
        rebuilt = {"units": EdgeUnits(**state["units"]), "offsets": dict(state["offsets"])}
        self = cls(**{**state, **rebuilt, "members": nn.ModuleList()})
        self.add_members(len(state["members"]), device)
        for member, weights in zip(self.members, state["members"], strict=True):
            member.load_state_dict(weights)
        self.members.eval()
        return self


def candidates(sensors: int, nodes: int, device: torch.device) -> Tensor | None:
    """An evenly spread subset of many sensors, for RFF to pick from."""
    if sensors <= _CANDIDATES:
        return None
    return torch.arange(nodes, device=device) % -(-sensors // _CANDIDATES) == 0
