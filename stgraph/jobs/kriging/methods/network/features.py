"""What the default network is told about readings and edges."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from stgraph import space
from stgraph.baselines.layout import SiteLayout
from stgraph.baselines.spatial import Form
from stgraph.core.records import record
from stgraph.graph import Graph
from stgraph.jobs.kriging.series import Series

CONTEXT = 12  # steps read on each side of an estimate
_SHORT_CONTEXT = 2
_NEAREST = 10
LINK_FEATURES = 6
_SHORT = 0.03  # added to lengths along edges, so that ratios of very short ones stay tame


def course(series: Series, rows: np.ndarray, form: Form) -> np.ndarray:
    """`[4, R, N]`: the step before, the step after, and two centred means, less the reading."""
    wanted = np.unique(rows[:, None] + np.arange(-CONTEXT, CONTEXT + 1))
    inside = (wanted >= 0) & (wanted < len(series))
    values = np.full((len(wanted), len(series.columns)), np.nan)
    values[inside] = form(series[wanted[inside]])
    # Sums of small numbers keep their digits.
    values -= np.fmax.reduce(values, axis=0)
    known, at = ~np.isnan(values), np.searchsorted(wanted, rows)
    totals, counts = np.zeros((2, len(wanted) + 1, values.shape[1]))
    np.cumsum(np.where(known, values, 0), 0, out=totals[1:])
    np.cumsum(known, 0, out=counts[1:])
    now = values[at]
    result = np.empty((4, *now.shape), np.float32)
    result[0], result[1] = values[at - 1] - now, values[at + 1] - now
    for channel, reach in enumerate((_SHORT_CONTEXT, CONTEXT), 2):
        first, end = at - reach, at + reach + 1
        count = np.maximum(counts[end] - counts[first], 1)
        result[channel] = (totals[end] - totals[first]) / count - now
    result[np.isnan(result)] = 0
    return result


@dataclass(frozen=True)
class Edges:
    """Edges among some `sensors` and then the places. `link` and `link_features` are 0 without a
    user's edge."""

    sensors: np.ndarray
    graph: Graph  # weighted by distance alone
    target: Tensor
    features: Tensor
    link: Tensor
    link_features: Tensor

    def described(self, linked: Tensor | None = None) -> tuple[Graph, Tensor]:
        """The graph and its features `[M, E, F]`, as if only the nodes in `linked` `[M, N]` had
        the user's edges."""
        keep = torch.ones_like(self.link)[None] if linked is None else linked[:, self.target]
        weight = self.graph.weight + (self.link * keep).square()
        features = self.features.expand(len(keep), -1, -1), self.link_features * keep[..., None]
        return self.graph.with_weight(weight), torch.cat(features, -1)


@record("kriging.edge-units")
@dataclass(frozen=True)
class EdgeUnits:
    """The sensors' usual spacing, weight and detour, in which edges are measured."""

    spacing: float
    weight: float
    detour: float
    covariates: np.ndarray
    link_features: int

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
        links = 0 if layout.edges is None else LINK_FEATURES
        return cls(spacing, weight, detour, np.where(deviation > 0, deviation, np.inf), links)

    @property
    def count(self) -> int:
        return 2 + 2 * len(self.covariates) + self.link_features

    def edges(self, layout: SiteLayout, listeners: np.ndarray, device: torch.device) -> Edges:
        """The places and the sensors `listeners` hear their nearest sensors, and those that an
        edge joins them to either way. Sensors that nobody hears are left out."""
        sensors, places = layout.sensors, layout.places
        targets = np.r_[listeners, len(sensors) + np.arange(len(places))]
        near = sensors.nearest(sensors[listeners], _NEAREST + 1)[1]
        lists = space.without_self(near, listeners), sensors.nearest(places, _NEAREST)[1]
        heard = sparse.vstack([_pattern(index, len(sensors)) for index in lists], format="csr")
        if layout.edges is not None:
            heard = heard + layout.links()[targets]
        target, source = targets.repeat(np.diff(heard.indptr)), heard.indices.astype(np.int64)
        distance = np.minimum(_distance(layout, target, source) / self.spacing, 50)
        covariates = np.vstack([sensors.covariates, places.covariates]) / self.covariates
        rise = (covariates[source] - covariates[target]).clip(-4, 4)
        features = np.column_stack([np.log(distance + 0.05), np.exp(-distance), rise, np.abs(rise)])

        link, link_features = np.zeros(len(target)), np.zeros((len(target), self.link_features))
        if layout.edges is not None:
            link, link_features = self._links(layout, target, source, distance)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, dtype=torch.float32, device=device)

        kept = np.zeros(len(sensors) + len(places), bool)
        kept[targets] = kept[source] = True
        ends = (kept.cumsum() - 1)[np.stack([source, target])]
        weight = tensor(0.03 / (np.square(distance) + 0.3))
        return Edges(
            np.flatnonzero(kept[: len(sensors)]),
            Graph.from_edges(ends, weight, num_nodes=int(kept.sum())),
            torch.as_tensor(ends[1], device=device),
            *map(tensor, (features, link, link_features)),
        )

    def _links(
        self, layout: SiteLayout, target: np.ndarray, source: np.ndarray, distance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weight of the user's edges between these pairs, and their features."""
        assert layout.edges is not None
        inward = np.minimum(layout.edges[target, source] / self.weight, 1)
        outward = np.minimum(layout.edges[source, target] / self.weight, 1)
        length = _length(np.maximum(inward, outward))
        # A long way round between close points marks the other side of a road or a river.
        detour = np.log((length + _SHORT) / (distance * self.detour + _SHORT))
        columns = [2 * inward, 2 * outward, inward > 0, outward > 0, length - 2, 2 * detour]
        return inward + outward, np.column_stack(columns) * (inward + outward > 0)[:, None]


def _pattern(index: np.ndarray, columns: int) -> sparse.csr_array:
    starts = np.arange(len(index) + 1) * index.shape[1]
    return sparse.csr_array((np.ones(index.size), index.ravel(), starts), (len(index), columns))


def _length(weight: np.ndarray) -> np.ndarray:
    """The length, from 0 to 2, that a Gaussian kernel would turn into this weight."""
    return np.sqrt(-np.log(weight.clip(np.exp(-4), 1)))


def _distance(layout: SiteLayout, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    points = np.vstack([layout.sensors.embedded, layout.places.embedded])
    apart = points.take(a, 0) - points.take(b, 0)
    chord = np.sqrt(np.einsum("ij,ij->i", apart, apart))
    return space.chord_to_distance(chord, layout.sensors.geographic)
