"""A validated, directed, weighted graph in the layout that the kernels read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.native import Kernel, check_floating, check_shape, runs_twin

MAX_SIZE = 2**31 - 2**16  # of nodes, and of edges: the structure is int32
LEAST_WEIGHT = 1e-30  # from coordinates, so that a remote node's edges do not underflow to zero

_build_graph = Kernel("build_graph", host=True)


class Csr(NamedTuple):
    """One side of a graph, as int32 views. Row `i` is the entries `ptr[i]` to `ptr[i + 1]`."""

    ptr: Tensor  # [N + 1]
    node: Tensor  # [capacity] the edge's other end
    edge: Tensor  # [capacity] the edge's position in `Graph.weight`


class Graph:
    """Edges sorted by target and by source. Build one with a `from_*` method.

    Repeated edges add up. Attributes:
        structure: int32 `[2, N + 1 + 2 * capacity]`; see `incoming` and `outgoing`.
        weight: `[capacity]`, in the order in which the edges were given, then zeros. For
            `aggregate` it may be `[..., capacity]`, with weights for each sample.
    """

    def __init__(self, structure: Tensor, weight: Tensor, num_nodes: int) -> None:
        check_structure(structure, weight, num_nodes, per_sample=True)
        self.structure = structure
        self.weight = weight
        self.num_nodes = num_nodes

    @classmethod
    def from_edges(
        cls,
        edge_index: Any,
        weight: Any = None,
        *,
        num_nodes: int | None = None,
        capacity: int | None = None,
    ) -> Graph:
        """From `edge_index` `[2, E]` (sources, then targets) and `weight` `[E]` (default 1).

        `weight` is copied, and gradients flow back to it. For weights that an optimiser changes,
        call `with_weight` at each step. `capacity` leaves room for `replace_` to hold more edges.
        """
        edge_index = _as_edge_index(edge_index)
        edges = edge_index.shape[1]
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edges else 0
        capacity = edges if capacity is None else capacity
        if not 0 <= num_nodes <= MAX_SIZE:
            raise ValueError(f"num_nodes must be between 0 and {MAX_SIZE}, got {num_nodes}")
        if not edges <= capacity <= MAX_SIZE:
            raise ValueError(f"capacity must hold {edges} edges, up to {MAX_SIZE}; got {capacity}")
        if weight is None:
            weight = torch.ones(edges, device=edge_index.device)
        weight = _as_weight(weight)
        check_shape("weight", weight, (edges,))

        structure = _sort_edges(edge_index.cpu().contiguous(), num_nodes, capacity)
        device = weight.device if edge_index.is_cpu else edge_index.device
        own = weight.to(device, copy=True)  # or `replace_` would overwrite the caller's tensor
        return cls(structure.to(device), _pad(own, capacity), int(num_nodes))

    @classmethod
    def from_dense(cls, adjacency: Any) -> Graph:
        """From `[N, N]` weights, where `adjacency[i, j]` is the edge i → j and 0 is no edge."""
        adjacency = _as_weight(adjacency)
        _check_square("adjacency", adjacency.shape)
        source, target = edge_index = adjacency.nonzero().T
        return cls.from_edges(edge_index, adjacency[source, target], num_nodes=len(adjacency))

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graph:
        """From a scipy sparse matrix, where `matrix[i, j]` is the edge i → j."""
        _check_square("matrix", matrix.shape)
        entries = matrix.tocoo()
        edge_index = np.stack([entries.row, entries.col])
        return cls.from_edges(edge_index, entries.data, num_nodes=matrix.shape[0])

    @classmethod
    def from_coordinates(
        cls,
        coordinates: Any,
        *,
        geographic: bool = True,
        k: int | None = None,
        sigma: float | None = None,
        threshold: float | None = None,
    ) -> Graph:
        """From `[N, 2]` latitudes and longitudes, or x and y when not `geographic`.

        An edge of length d weighs `exp(-(d / sigma)²)`, and there are no self-loops.

        Args:
            k: each node receives edges from its k nearest others only.
            sigma: in km, or the plane's unit. By default, the deviation of all distances.
            threshold: lighter edges are left out. By default 0.1, or 0 when `k` is given.
        """
        from stgraph import space  # scipy takes a while to import

        points = _as_points(coordinates, geographic)
        if threshold is None:
            threshold = 0.1 if k is None else 0.0
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, got {threshold}")
        if sigma is None:
            sigma = space.distance_deviation(points, geographic) or 1.0
        if not sigma > 0:
            raise ValueError(f"sigma must be positive, got {sigma}")
        if k is None:
            radius = sigma * math.sqrt(-math.log(threshold)) if threshold else math.inf
            distance, pairs = space.pairs_within(points, radius, geographic)
            distance, edge_index = np.tile(distance, 2), np.hstack([pairs.T, pairs.T[::-1]])
        elif k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        else:
            distance, source = space.nearest_others(points, k, geographic)
            target = np.repeat(np.arange(len(points)), source.shape[1])
            distance, edge_index = distance.ravel(), np.stack([source.ravel(), target])
        weight = np.exp(-((distance / sigma) ** 2))
        keep = weight >= threshold
        kept = np.maximum(weight[keep], LEAST_WEIGHT).astype(np.float32)
        return cls.from_edges(edge_index[:, keep], kept, num_nodes=len(points))

    @property
    def device(self) -> torch.device:
        return self.structure.device

    @property
    def capacity(self) -> int:
        return self.weight.shape[-1]

    @property
    def num_edges(self) -> int:
        """Read from the structure, so on a GPU this waits for it."""
        return int(self.structure[0, self.num_nodes])

    @property
    def incoming(self) -> Csr:
        """Row `i` lists the edges j → i."""
        return self._side(0)

    @property
    def outgoing(self) -> Csr:
        """Row `i` lists the edges i → j."""
        return self._side(1)

    @property
    def edge_index(self) -> Tensor:
        """int64 `[2, E]`, in the order in which the edges were given."""
        return self.padded_edge_index[:, : self.num_edges].contiguous()

    @property
    def padded_edge_index(self) -> Tensor:
        """`[2, capacity]`, with loops at node 0 in the spare places. It never waits for a GPU."""
        start = self.num_nodes + 1
        node, edge = self.structure[:, start:].long().split([self.capacity] * 2, dim=1)
        # Spare entries hold node 0 and edge 0, so they add nothing.
        return torch.zeros_like(node).scatter_add(1, edge, node)

    def to_dense(self) -> Tensor:
        """`[..., N, N]`, with the weight of i → j at `[i, j]`."""
        source, target = self.edge_index
        dense = self.weight.new_zeros(self.num_nodes, self.num_nodes, *self.weight.shape[:-1])
        weight = self.weight[..., : len(source)].movedim(-1, 0)
        return dense.index_put((source, target), weight, accumulate=True).movedim((0, 1), (-2, -1))

    def to(
        self, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> Graph:
        """This graph on another device, or with its weights in another dtype."""
        return Graph(self.structure.to(device), self.weight.to(device, dtype), self.num_nodes)

    def with_weight(self, weight: Tensor) -> Graph:
        """The same structure, shared, with other weights `[..., E]` or `[..., capacity]`."""
        if weight.shape[-1:] != (self.capacity,):
            check_shape("weight", weight, (*weight.shape[:-1], self.num_edges))
        return Graph(self.structure, _pad(weight, self.capacity), self.num_nodes)

    def replace_(self, edge_index: Any, weight: Any = None) -> Graph:
        """Overwrites edges and weights where they lie, so that a captured CUDA graph sees them."""
        new = Graph.from_edges(edge_index, weight, num_nodes=self.num_nodes, capacity=self.capacity)
        return self.copy_(new)

    def copy_(self, other: Graph, non_blocking: bool = False) -> Graph:
        """As `replace_`, from a graph built ahead with the same node count and capacity."""
        if (other.num_nodes, other.capacity) != (self.num_nodes, self.capacity):
            raise ValueError(f"other must have the nodes and capacity of {self}, got {other}")
        with torch.no_grad():
            self.structure.copy_(other.structure, non_blocking)
            self.weight.copy_(other.weight, non_blocking)
        return self

    def _side(self, side: int) -> Csr:
        return Csr(*self.structure[side].split([self.num_nodes + 1, self.capacity, self.capacity]))

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, capacity={self.capacity}, device={self.device})"


def check_graph(graph: Graph, name: str, features: Tensor) -> None:
    """Checks that `features` is `[..., N, C]` for this graph."""
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, got {type(graph).__name__}")
    check_floating(name, features, min_dims=2)
    if features.shape[-2] != graph.num_nodes:
        got = list(features.shape)
        raise ValueError(f"{name} must have {graph.num_nodes} nodes on axis -2, got {got}")


def check_structure(
    structure: Tensor, weight: Tensor, num_nodes: int, *, per_sample: bool = False
) -> None:
    """Checks what a kernel needs in order to read a graph's two tensors within their bounds."""
    check_floating("weight", weight, min_dims=1)
    capacity = weight.shape[-1]
    if not per_sample:
        check_shape("weight", weight, (capacity,))
    check_shape("structure", structure, (2, num_nodes + 1 + 2 * capacity), torch.int32)
    if weight.device != structure.device:
        raise ValueError(f"weight must be on {structure.device}, got {weight.device}")


def _sort_edges(edge_index: Tensor, nodes: int, capacity: int) -> Tensor:
    """A graph's structure, from edges on the host."""
    edges = edge_index.shape[1]
    structure = edge_index.new_empty(2, nodes + 1 + 2 * capacity, dtype=torch.int32)
    if not runs_twin("build_graph", structure.device):
        sizes = {"nodes": nodes, "edges": edges, "capacity": capacity}
        _build_graph(structure.device, edge_index=edge_index, structure=structure, **sizes)
        return structure
    strays = edge_index[(edge_index < 0) | (edge_index >= nodes)]
    if len(strays):
        raise ValueError(f"edge_index holds node {strays[0]}, but the graph has {nodes} nodes")
    ptr, node, edge = structure.zero_().split([nodes + 1, capacity, capacity], dim=1)
    rows, order = edge_index.flip(0).sort(stable=True)
    ptr.copy_(torch.searchsorted(rows, torch.arange(nodes + 1, device="cpu").repeat(2, 1)))
    node[:, :edges], edge[:, :edges] = edge_index.gather(1, order), order
    return structure


def _as_tensor(values: Any) -> Tensor:
    # A copy, because numpy arrays can be read-only or have negative strides.
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values.copy())
    return torch.as_tensor(values)


def _as_edge_index(edge_index: Any) -> Tensor:
    tensor = _as_tensor(edge_index)
    if tensor.dim() != 2 or len(tensor) != 2:
        raise ValueError(f"edge_index must have shape [2, E], got {list(tensor.shape)}")
    if tensor.numel() and (tensor.is_floating_point() or tensor.dtype == torch.bool):
        raise TypeError(f"edge_index must hold integers, got {tensor.dtype}")
    return tensor.long()


def _as_weight(weight: Any) -> Tensor:
    tensor = _as_tensor(weight)
    return tensor if tensor.is_floating_point() else tensor.float()


def _as_points(coordinates: Any, geographic: bool) -> np.ndarray:
    if isinstance(coordinates, Tensor):
        coordinates = coordinates.numpy(force=True)
    points = np.asarray(coordinates, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"coordinates must have shape [N, 2], N > 0; got {list(points.shape)}")
    if not np.isfinite(points).all():
        raise ValueError("coordinates must be finite")
    if geographic and (np.abs(points) > [90, 360]).any():
        raise ValueError(
            "coordinates must be latitude, then longitude, in degrees; "
            "for x and y pass geographic=False"
        )
    return points


def _check_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must have shape [N, N], got {list(shape)}")


def _pad(weight: Tensor, capacity: int) -> Tensor:
    spare = capacity - weight.shape[-1]
    return torch.nn.functional.pad(weight, (0, spare)) if spare else weight
