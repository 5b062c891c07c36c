"""What the default network is told about readings and edges."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from stgraph import space
from stgraph.baselines.layout import SiteLayout
from stgraph.core.records import record
from stgraph.graph import Graph

CONTEXT = 12  # steps read on each side of an estimate
NODE_FEATURES = 6
_NEAREST = 10
_LINK_FEATURES = 6
_SHORT = 0.03  # added to lengths along edges, so that ratios of very short ones stay tame


def course(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`[R, N, 4]`: the step before, the step after, and two centred means, less the reading."""
    now = values[rows]
    result = np.zeros((4, *now.shape), np.float32)
    total, count = np.zeros(now.shape, np.float32), np.ones(now.shape, np.float32)
    for lag in range(1, CONTEXT + 1):
        for side, at in enumerate((rows - lag, rows + lag)):
            change = (values.take(at, axis=0, mode="clip") - now).astype(np.float32)
            known = ~np.isnan(change) & ((at >= 0) & (at < len(values)))[:, None]
            change = np.where(known, change, 0)
            total += change
            count += known
            if lag == 1:
                result[side] = change
        if lag == 2:
            result[2] = total / count
    result[3] = total / count
    return np.moveaxis(result, 0, -1)


@dataclass(frozen=True)
class Edges:
    """Edges from sensors to all nodes. `link` and `link_features` are 0 without a user's edge."""

    graph: Graph  # weighted by distance alone
    target: Tensor
    features: Tensor
    link: Tensor
    link_features: Tensor

    def described(self, linked: Tensor | None = None) -> tuple[Graph, Tensor]:
        """The graph and its features, as if only the nodes in `linked` had the user's edges."""
        keep = torch.ones_like(self.link) if linked is None else linked[self.target]
        weight = self.graph.weight + (self.link * keep).square()
        features = torch.cat([self.features, self.link_features * keep[:, None]], 1)
        return self.graph.with_weight(weight), features


@record("kriging.edge-units")
@dataclass(frozen=True)
class EdgeUnits:
    """The sensors' usual spacing, weight and detour, in which edges are measured."""

    spacing: float
    weight: float
    detour: float
    covariates: np.ndarray

    @classmethod
    def fit(cls, layout: SiteLayout) -> "EdgeUnits":
        sensors = layout.sensors
        third = space.nearest_others(sensors.points, 3, sensors.geographic)[0][:, -1]
        spacing = float(np.median(third) or np.median(sensors.gaps()))
        weight = detour = 1.0
        if layout.edges is not None and layout.edges.nnz:
            edges = layout.edges.tocoo()
            weight = float(np.quantile(edges.data, 0.99))
            direct = _distance(layout, edges.row, edges.col) / spacing
            detour = float(np.median(_length(edges.data / weight) / (direct + 1e-3)))
        deviation = sensors.covariates.std(0)
        return cls(spacing, weight, detour, np.where(deviation > 0, deviation, np.inf))

    @property
    def count(self) -> int:
        return 2 + 2 * len(self.covariates) + _LINK_FEATURES

    def edges(self, layout: SiteLayout, device: torch.device) -> Edges:
        """Each node hears its nearest sensors, and those that an edge joins it to either way."""
        sensors, places = layout.sensors, layout.places
        nodes = len(sensors) + len(places)
        near = space.nearest_others(sensors.points, _NEAREST, sensors.geographic)[1]
        lists = near, sensors.nearest(places, _NEAREST)[1]
        heard = sparse.vstack([_pattern(index, len(sensors)) for index in lists], format="csr")
        if layout.edges is not None:
            heard = heard + layout.links()
        target, source = (index.astype(np.int64) for index in heard.nonzero())
        distance = np.minimum(_distance(layout, target, source) / self.spacing, 50)
        covariates = np.vstack([sensors.covariates, places.covariates]) / self.covariates
        rise = (covariates[source] - covariates[target]).clip(-4, 4)
        features = np.column_stack([np.log(distance + 0.05), np.exp(-distance), rise, np.abs(rise)])

        inward = outward = np.zeros(len(target))
        if layout.edges is not None:
            inward = np.minimum(layout.edges[target, source] / self.weight, 1)
            outward = np.minimum(layout.edges[source, target] / self.weight, 1)
        length = _length(np.maximum(inward, outward))
        # A long way round between close points marks the other side of a road or a river.
        detour = np.log((length + _SHORT) / (distance * self.detour + _SHORT))
        columns = [2 * inward, 2 * outward, inward > 0, outward > 0, length - 2, 2 * detour]
        link_features = np.column_stack(columns) * (inward + outward > 0)[:, None]

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=device)

        weight = tensor(0.03 / (np.square(distance) + 0.3))
        graph = Graph.from_edges(np.stack([source, target]), weight, num_nodes=nodes)
        index = torch.as_tensor(target, device=device)
        return Edges(
            graph, index, tensor(features), tensor(inward + outward), tensor(link_features)
        )


def _pattern(index: np.ndarray, columns: int) -> sparse.csr_array:
    starts = np.arange(len(index) + 1) * index.shape[1]
    return sparse.csr_array((np.ones(index.size), index.ravel(), starts), (len(index), columns))


def _length(weight: np.ndarray) -> np.ndarray:
    """The length, from 0 to 2, that a Gaussian kernel would turn into this weight."""
    return np.sqrt(-np.log(weight.clip(np.exp(-4), 1)))


def _distance(layout: SiteLayout, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    geographic = layout.sensors.geographic
    points = space.embed(np.vstack([layout.sensors.points, layout.places.points]), geographic)
    return space.chord_to_distance(np.linalg.norm(points[a] - points[b], axis=1), geographic)
