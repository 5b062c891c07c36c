"""Random walk with restart in plain torch.

Queries are `nodes` and `values`, both `[Q, M]`. With no `nodes`, entry m is node m; with no
`values`, each entry weighs 1. They are restart weights, or relations when `attached`.
"""

import math

import torch
from torch import Tensor

CHUNK = 1 << 24  # the most elements that a temporary of the top-k form should have


def step_limit(restart: float, tol: float) -> int:
    """The number of power iterations after which the L1 error is certainly below `tol`."""
    if restart == 1:
        return 1
    return max(1, math.ceil(math.log(tol / 2) / math.log1p(-restart)))


def rwr(
    edge_index: Tensor,  # [2, E]
    weight: Tensor,  # [E] or longer
    nodes: Tensor | None,
    values: Tensor | None,
    num_nodes: int,
    attached: bool,
    restart: float,
    tol: float,
) -> Tensor:  # [Q, N], or [Q, N + 1] when attached
    """Power iteration, which autograd differentiates step by step."""
    source, target = edge_index
    weight = weight[: len(source)]
    seeds = _dense_seeds(nodes, values, num_nodes, weight.dtype)
    valid = _are_weights(seeds).all(1, keepdim=True) & _are_weights(weight).all()
    if not attached:
        valid = valid & (seeds.sum(1, keepdim=True) > 0)
    seeds = torch.where(valid, seeds, 1)

    degree = weight.new_zeros(num_nodes).index_add(0, source, weight)
    stuck = degree == 0  # edges of weight 0 out of such a node get no gradient
    weight = torch.where(stuck[source], 0, weight)
    degree = torch.where(stuck, 0, degree)
    if attached:
        # The query is one more node, with edges to and from the others, and a self-loop.
        ties = torch.nn.functional.pad(seeds, (0, 1), value=1)
        degree = torch.cat([degree + seeds, ties.sum(1, keepdim=True)], 1)
        start = torch.nn.functional.pad(torch.zeros_like(seeds), (0, 1), value=1)
    else:
        start = seeds / seeds.sum(1, keepdim=True)
    dead = degree == 0

    p = start
    for _ in range(step_limit(restart, tol)):
        share = torch.where(dead, 0, p) / torch.where(dead, 1, degree)
        moved = ((p * dead).sum(1, keepdim=True) * start).index_add(
            1, target, share[:, source] * weight
        )
        if attached:
            to_query = (share * ties).sum(1, keepdim=True)
            moved = moved + torch.cat([share[:, -1:] * seeds, to_query], 1)
        p = restart * start + (1 - restart) * moved
    return torch.where(valid, p, math.nan)


def rwr_topk(
    edge_index: Tensor,
    weight: Tensor,
    nodes: Tensor | None,
    values: Tensor | None,
    num_nodes: int,
    attached: bool,
    restart: float,
    tol: float,
    k: int,
    allowed: Tensor | None,  # [Q, N] or [1, N]
) -> tuple[Tensor, Tensor]:  # [Q, k] each
    """Sorts the rows of `rwr`, a few at a time."""
    queries = next(len(given) for given in (nodes, values) if given is not None)
    step = max(1, CHUNK // (1 + num_nodes + edge_index.shape[1]))
    scores, indices = [], []
    for first in range(0, max(queries, 1), step):
        rows = slice(first, first + step)
        chunk = [None if given is None else given[rows] for given in (nodes, values)]
        seeds = _dense_seeds(chunk[0], chunk[1], num_nodes, weight.dtype)
        p = rwr(edge_index, weight, None, seeds, num_nodes, attached, restart, tol)
        failed = p.isnan().any(1, keepdim=True) | (p.shape[1] == 0)
        eligible = ~failed & (attached | (seeds == 0))
        if allowed is not None:
            eligible = eligible & allowed.expand(queries, num_nodes)[rows]
        padded = torch.nn.functional.pad(torch.where(eligible, p[:, :num_nodes], 0), (0, k))
        score, index = padded.sort(dim=1, descending=True, stable=True)
        scores.append(torch.where(failed, math.nan, score[:, :k]))
        indices.append(torch.where(score[:, :k] > 0, index[:, :k], -1))
    return torch.cat(scores), torch.cat(indices)


def _dense_seeds(
    nodes: Tensor | None, values: Tensor | None, num_nodes: int, dtype: torch.dtype
) -> Tensor:
    """`[Q, N]`. Node -1 is padding; a bad entry turns its row into NaN."""
    if nodes is None:
        assert values is not None
        return values
    if values is None:
        values = torch.ones_like(nodes, dtype=dtype)
    bad = (nodes < -1) | (nodes >= num_nodes) | ((nodes >= 0) & (values < 0))
    column = torch.where(bad | (nodes < 0), num_nodes, nodes)
    dense = values.new_zeros(len(nodes), num_nodes + 1).scatter_add(1, column, values)
    return dense[:, :num_nodes].masked_fill(bad.any(1, keepdim=True), math.nan)


def _are_weights(values: Tensor) -> Tensor:
    return values.isfinite() & (values >= 0)
