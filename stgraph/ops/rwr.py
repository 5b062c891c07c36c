"""Random walk with restart, from nodes of a graph or from queries attached to it."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stgraph.graph import Graph
from stgraph.native import (
    Draw,
    accumulation_dtype,
    check_floating,
    check_shape,
    trial,
    use_reference,
)
from stgraph.ops._rwr_library import check_walk, rwr_op, rwr_topk_op
from stgraph.reference.rwr import rwr as twin
from stgraph.reference.rwr import rwr_attached as attached_twin
from stgraph.reference.rwr import rwr_attached_topk as attached_topk_twin
from stgraph.reference.rwr import rwr_topk as topk_twin


def rwr(graph: Graph, seeds: Tensor, *, restart: float = 0.1, tol: float = 1e-6) -> Tensor:
    """Solves `p = restart * e + (1 - restart) * Pᵀp` for each query, giving `[..., N]`.

    `P` follows out-edges by weight, and a dead end returns the walker to `e`, so each row sums
    to 1. A row that cannot be solved (a seed out of range, restart weights that are all zero, a
    weight that is negative or not finite) is NaN. Gradients reach `seeds` and `graph.weight`.

    Args:
        seeds: integer nodes `[...]`, or restart weights `[..., N]`, which are normalised to `e`.
        restart: the probability of returning to `e` at each step.
        tol: a bound on each row's L1 error, before rounding.
    """
    seeds = _as_queries("seeds", seeds, graph)
    walk = _prepare(graph, seeds, None, False, restart, tol)
    if use_reference(seeds, "rwr"):
        return twin(graph, seeds, restart=restart, tol=tol)
    return walk.scores()


def rwr_attached(
    graph: Graph, relations: Tensor, *, restart: float = 0.1, tol: float = 1e-6
) -> Tensor:
    """As `rwr` from one more node, giving `[..., N + 1]` with that node's own score last.

    Args:
        relations: `[..., N]`, the weight of the edges both ways between the query and each node.
            The query also has a self-loop of weight 1.
    """
    relations = _as_queries("relations", relations, graph)
    walk = _prepare(graph, relations, None, True, restart, tol)
    if use_reference(relations, "rwr"):
        return attached_twin(graph, relations, restart=restart, tol=tol)
    return walk.scores()


def rwr_topk(
    graph: Graph,
    seeds: Tensor,
    k: int,
    *,
    allowed: Tensor | None = None,
    restart: float = 0.1,
    tol: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    """The `k` best nodes of `rwr` other than the seeds, as `(score, index)`, each `[..., k]`.

    The best comes first, and ties go to the lowest index. Places beyond the nodes that the walk
    reaches hold `(0, -1)`; a row that cannot be solved holds `(NaN, -1)`. Whole rows are never
    stored for all queries at once, and the scores carry no gradient.

    Args:
        allowed: boolean, broadcasting to `[..., N]`: the nodes that may be returned. The walk
            still passes through the others.
    """
    seeds = _as_queries("seeds", seeds, graph)
    walk = _prepare(graph, seeds, None, False, restart, tol)
    _check_top(k, allowed, (*walk.batch, graph.num_nodes))
    if use_reference(seeds, "rwr"):
        return topk_twin(graph, seeds, k, allowed=allowed, restart=restart, tol=tol)
    return walk.best(k, allowed)


def rwr_attached_topk(
    graph: Graph,
    relations: Tensor,
    k: int,
    *,
    nodes: Tensor | None = None,
    allowed: Tensor | None = None,
    restart: float = 0.1,
    tol: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    """The `k` best nodes of `rwr_attached`, as for `rwr_topk`.

    Args:
        nodes: makes the relations sparse. Both are then `[..., M]`, and `relations[..., m]` ties
            the query to `nodes[..., m]`. Node -1 is padding, and repeats add up.
    """
    relations = _as_queries("relations", relations, graph)
    walk = _prepare(graph, relations, nodes, True, restart, tol)
    _check_top(k, allowed, (*walk.batch, graph.num_nodes))
    if use_reference(relations, "rwr"):
        return attached_topk_twin(
            graph, relations, k, nodes=nodes, allowed=allowed, restart=restart, tol=tol
        )
    return walk.best(k, allowed)


@trial("rwr")
def _trial(draw: Draw) -> list[Tensor]:
    graph = Graph.from_edges(draw.integers(12, 2, 50), draw.positive(50), num_nodes=12)
    queries = draw.positive(3, 12)
    brief: dict[str, Any] = {"restart": 0.7, "tol": 1e-4}  # nine steps of the twin
    return [rwr(graph, queries, **brief), *rwr_attached_topk(graph, queries, 2, **brief)]


class _Walk(NamedTuple):
    """Checked arguments, with the queries flattened for the registered ops."""

    structure: Tensor
    weight: Tensor  # float32 or float64
    nodes: Tensor | None
    values: Tensor | None
    options: tuple[int, bool, float, float]  # num_nodes, attached, restart, tol
    batch: tuple[int, ...]
    dtype: torch.dtype  # of the result

    def scores(self) -> Tensor:
        score = rwr_op(self.structure, self.weight, self.nodes, self.values, *self.options)
        return score.view(*self.batch, score.shape[1]).to(self.dtype)

    def best(self, k: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
        num_nodes = self.options[0]
        if allowed is not None:
            batch = allowed.shape[:-1] if math.prod(allowed.shape[:-1]) == 1 else self.batch
            allowed = allowed.expand(*batch, num_nodes).reshape(math.prod(batch), num_nodes)
        values = None if self.values is None else self.values.detach()
        score, index = rwr_topk_op(
            self.structure, self.weight.detach(), self.nodes, values, *self.options, k, allowed
        )
        return score.view(*self.batch, k).to(self.dtype), index.view(*self.batch, k)


def _as_queries(name: str, queries: Any, graph: Graph) -> Tensor:
    """Lists and arrays become tensors beside the graph."""
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, got {type(graph).__name__}")
    if not isinstance(queries, Tensor):
        return torch.tensor(queries, device=graph.device)
    if queries.device != graph.device:
        raise ValueError(f"{name} must be on {graph.device}, got {queries.device}")
    return queries


def _prepare(
    graph: Graph, seeds: Tensor, nodes: Tensor | None, attached: bool, restart: float, tol: float
) -> _Walk:
    name = "relations" if attached else "seeds"
    check_walk(restart, tol)

    dtype, values = graph.weight.dtype, None
    if not attached and not seeds.is_floating_point():
        batch, nodes = seeds.shape, _as_nodes(name, seeds).reshape(-1, 1)
    else:
        check_floating(name, seeds, min_dims=1)
        batch, dtype = seeds.shape[:-1], torch.promote_types(dtype, seeds.dtype)
        values = seeds.reshape(math.prod(batch), seeds.shape[-1]).to(accumulation_dtype(dtype))
        if nodes is None:
            check_shape(name, seeds, (*batch, graph.num_nodes))
        else:
            check_shape("nodes", nodes, seeds.shape)
            nodes = _as_nodes("nodes", nodes).reshape(values.shape)
    weight = graph.weight.to(accumulation_dtype(dtype))
    options = (graph.num_nodes, attached, restart, tol)
    return _Walk(graph.structure, weight, nodes, values, options, tuple(batch), dtype)


def _as_nodes(name: str, nodes: Tensor) -> Tensor:
    if nodes.is_floating_point() or nodes.is_complex() or nodes.dtype == torch.bool:
        raise TypeError(f"{name} must hold node indices, got {nodes.dtype}")
    return nodes.long()


def _check_top(k: int, allowed: Tensor | None, shape: tuple[int, ...]) -> None:
    if not isinstance(k, Integral) or k < 0:
        raise ValueError(f"k must be a whole number, 0 or more, got {k!r}")
    if allowed is None:
        return
    check_shape("allowed", allowed, allowed.shape, torch.bool)
    sizes = zip(reversed(allowed.shape), reversed(shape), strict=False)
    if allowed.dim() > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"allowed must broadcast to {list(shape)}, got {list(allowed.shape)}")
