"""Random walk with restart in plain torch; `stgraph.ops.rwr` describes the four forms."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype
from stgraph.reference.pieces import in_pieces


def step_limit(restart: float, tol: float) -> int:
    """The number of power iterations after which the L1 error is certainly below `tol`."""
    if restart == 1:
        return 1
    return max(1, math.ceil(math.log(tol / 2) / math.log1p(-restart)))


def rwr(graph: Graph, seeds: Tensor, *, restart: float = 0.1, tol: float = 1e-6) -> Tensor:
    return _walk(graph, _restart_weights(graph, seeds), False, restart, tol)


def rwr_attached(
    graph: Graph, relations: Tensor, *, restart: float = 0.1, tol: float = 1e-6
) -> Tensor:
    return _walk(graph, relations, True, restart, tol)


@torch.no_grad()
def rwr_topk(
    graph: Graph,
    seeds: Tensor,
    k: int,
    *,
    allowed: Tensor | None = None,
    restart: float = 0.1,
    tol: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    def solve(seeds: Tensor) -> tuple[Tensor, Tensor]:
        seeds = _restart_weights(graph, seeds)
        score = _walk(graph, seeds, False, restart, tol)
        return score * (seeds == 0), (score > 0).any(-1, keepdim=True)

    batch = seeds.shape[:-1] if seeds.is_floating_point() else seeds.shape
    return _best_in_pieces(graph, solve, batch, [seeds], k, allowed)


@torch.no_grad()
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
    def solve(relations: Tensor, nodes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if nodes is None:
            score = _walk(graph, relations, True, restart, tol)
        else:
            dtype = torch.promote_types(graph.weight.dtype, relations.dtype)
            dense = _scatter(graph.num_nodes, nodes, relations.to(accumulation_dtype(dtype)))
            score = _walk(graph, dense[..., :-1], True, restart, tol) + dense[..., -1:]
            score = score.to(dtype)
        return score[..., :-1], ~score[..., -1:].isnan()

    queries = [relations] if nodes is None else [relations, nodes]
    return _best_in_pieces(graph, solve, relations.shape[:-1], queries, k, allowed)


def _walk(graph: Graph, seeds: Tensor, attached: bool, restart: float, tol: float) -> Tensor:
    """Power iteration from `[..., N]` weights, which autograd differentiates step by step."""
    dtype = torch.promote_types(graph.weight.dtype, seeds.dtype)
    slots = graph.capacity if graph.num_nodes else 0
    source, target = graph.padded_edge_index[:, :slots]
    used = torch.arange(slots, device=graph.device) < graph.structure[0, graph.num_nodes]
    weight = graph.weight[:slots].to(accumulation_dtype(dtype)).where(used, 0)
    valid = _are_weights(seeds).all(-1, keepdim=True) & _are_weights(weight).all()
    if not attached:
        valid = valid & (seeds > 0).any(-1, keepdim=True)
    batch, steps = seeds.shape[:-1], step_limit(restart, tol)
    queries = torch.where(valid, seeds.to(weight.dtype), 1).reshape(batch.numel(), graph.num_nodes)

    def out_degree(weight: Tensor) -> Tensor:
        return weight.new_zeros(graph.num_nodes).index_add(0, source, weight)

    weight = weight * (out_degree(weight) > 0)[source]  # a dead end's edges get no gradient

    def iterate(piece: slice) -> Tensor:
        """With a query in each column, so that an edge moves a contiguous row."""
        seeds, degree = queries[piece].T.contiguous(), out_degree(weight)[:, None]
        if attached:
            # The query is one more node, with edges to and from the others, and a self-loop.
            ties = pad(seeds, (0, 0, 0, 1), value=1)
            degree = torch.cat([degree + seeds, ties.sum(0, keepdim=True)])
            start = pad(torch.zeros_like(seeds), (0, 0, 0, 1), value=1)
        else:
            start = seeds / seeds.sum(0)
        dead = degree == 0
        p = start
        for _ in range(steps):
            share = (p * ~dead) / (degree + dead)
            moved = (p * dead).sum(0) * start
            moved = moved.index_add(0, target, share.index_select(0, source) * weight[:, None])
            if attached:
                to_query = (share * ties).sum(0, keepdim=True)
                moved = moved + torch.cat([share[-1:] * seeds, to_query])
            p = restart * start + (1 - restart) * moved
        return p.T

    kept_steps = steps if weight.requires_grad or queries.requires_grad else 1
    pieces = in_pieces(iterate, len(queries), kept_steps * _query_bytes(graph), graph.device)
    score = torch.cat(pieces).reshape(*batch, graph.num_nodes + attached)
    return torch.where(valid, score, math.nan).to(dtype)


def _query_bytes(graph: Graph) -> int:
    """Of the temporaries in one step of one walk."""
    return 4 * (2 * graph.capacity + 8 * graph.num_nodes)


def _best_in_pieces(
    graph: Graph,
    solve: Callable[..., tuple[Tensor, Tensor]],
    batch: torch.Size,
    queries: list[Tensor],
    k: int,
    allowed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """`solve` gives the scores of some rows of `queries`, and which of them it could solve."""
    count = batch.numel()
    rows = [x.reshape(count, *x.shape[len(batch) :]) for x in queries]
    if allowed is not None:
        allowed = allowed.expand(*batch, graph.num_nodes).reshape(count, graph.num_nodes)

    def best(piece: slice) -> tuple[Tensor, Tensor]:
        score, solved = solve(*(x[piece] for x in rows))
        return _best(score, solved, k, None if allowed is None else allowed[piece])

    scores, indices = zip(*in_pieces(best, count, _query_bytes(graph), graph.device), strict=True)
    return torch.cat(scores).reshape(*batch, k), torch.cat(indices).reshape(*batch, k)


def _best(score: Tensor, solved: Tensor, k: int, allowed: Tensor | None) -> tuple[Tensor, Tensor]:
    score = torch.where(solved if allowed is None else solved & allowed, score, 0)
    score, index = pad(score, (0, k)).sort(dim=-1, descending=True, stable=True)
    score, index = score[..., :k], index[..., :k]
    return torch.where(solved, score, math.nan), torch.where(score > 0, index, -1)


def _restart_weights(graph: Graph, seeds: Tensor) -> Tensor:
    if seeds.is_floating_point():
        return seeds
    every_node = torch.arange(graph.num_nodes, device=seeds.device)
    return (seeds[..., None] == every_node).to(graph.weight.dtype)


def _scatter(num_nodes: int, nodes: Tensor, values: Tensor) -> Tensor:
    """Sparse rows as `[..., N + 1]`. The last column is 0, or NaN if the row has a bad entry."""
    padding = nodes == -1
    bad = ~padding & ((nodes < 0) | (nodes >= num_nodes) | ~_are_weights(values))
    column = torch.where(padding | bad, num_nodes, nodes.long())
    values = values.masked_fill(padding, 0).masked_fill(bad, math.nan)
    return values.new_zeros(*nodes.shape[:-1], num_nodes + 1).scatter_add(-1, column, values)


def _are_weights(values: Tensor) -> Tensor:
    return values.isfinite() & (values >= 0)
