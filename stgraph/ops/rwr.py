"""Random walk with restart, from nodes of a graph or from queries attached to it."""

import math
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import Graph, check_structure
from stgraph.native import (
    Kernel,
    accumulation_dtype,
    check_floating,
    check_shape,
    define_op,
    runs_cuda,
    use_reference,
)
from stgraph.reference import rwr as twin

MAX_STEPS = 1_000_000

_solve_kernel = Kernel("rwr")
_scratch_kernel = Kernel("rwr_scratch", host=True)
_weight_grad_kernel = Kernel("rwr_weight_grad")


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
    return _scores(graph, "seeds", torch.as_tensor(seeds), restart, tol)


def rwr_attached(
    graph: Graph, relations: Tensor, *, restart: float = 0.1, tol: float = 1e-6
) -> Tensor:
    """As `rwr` from one more node, giving `[..., N + 1]` with that node's own score last.

    Args:
        relations: `[..., N]`, the weight of the edges both ways between the query and each node.
            The query also has a self-loop of weight 1.
    """
    return _scores(graph, "relations", relations, restart, tol)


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
    reaches hold `(0, -1)`; a row that cannot be solved holds `(NaN, -1)`. Memory does not grow
    with the number of queries, and the scores carry no gradient.

    Args:
        allowed: boolean, broadcasting to `[..., N]`: the nodes that may be returned. The walk
            still passes through the others.
    """
    return _best(graph, "seeds", torch.as_tensor(seeds), None, k, allowed, restart, tol)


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
    return _best(graph, "relations", relations, nodes, k, allowed, restart, tol)


def _scores(graph: Graph, name: str, seeds: Tensor, restart: float, tol: float) -> Tensor:
    batch, dtype, weight, nodes, values = _flatten(graph, name, seeds, None, restart, tol)
    walk = (graph.num_nodes, name == "relations", restart, tol)
    if use_reference(weight):
        score = twin.rwr(graph.edge_index, weight, nodes, values, *walk)
    else:
        score = _rwr(graph.structure, weight, nodes, values, *walk)
    return score.reshape(*batch, score.shape[1]).to(dtype)


def _best(
    graph: Graph,
    name: str,
    seeds: Tensor,
    nodes: Tensor | None,
    k: int,
    allowed: Tensor | None,
    restart: float,
    tol: float,
) -> tuple[Tensor, Tensor]:
    _check_k(k)
    batch, dtype, weight, nodes, values = _flatten(graph, name, seeds.detach(), nodes, restart, tol)
    if allowed is not None:
        allowed = _flatten_allowed(allowed, batch, graph.num_nodes)
    walk = (graph.num_nodes, name == "relations", restart, tol, k, allowed)
    if use_reference(weight):
        score, index = twin.rwr_topk(graph.edge_index, weight.detach(), nodes, values, *walk)
    else:
        score, index = _rwr_topk(graph.structure, weight.detach(), nodes, values, *walk)
    return score.reshape(*batch, k).to(dtype), index.reshape(*batch, k)


def _flatten(
    graph: Graph, name: str, seeds: Tensor, nodes: Tensor | None, restart: float, tol: float
) -> tuple[torch.Size, torch.dtype, Tensor, Tensor | None, Tensor | None]:
    """The batch shape and the result's dtype, then the weights, nodes and values for the op."""
    _check_walk(restart, tol)
    if seeds.device != graph.device:
        raise ValueError(f"{name} must be on {graph.device}, got {seeds.device}")
    dtype = graph.weight.dtype
    if name == "seeds" and not seeds.is_floating_point():
        weight = graph.weight.to(accumulation_dtype(dtype))
        return seeds.shape, dtype, weight, _as_nodes(name, seeds).reshape(-1, 1), None

    check_floating(name, seeds, min_dims=1)
    batch = seeds.shape[:-1]
    flat = (math.prod(batch), seeds.shape[-1])
    if nodes is None:
        check_shape(name, seeds, (*batch, graph.num_nodes))
    else:
        check_shape("nodes", nodes, seeds.shape)
        nodes = _as_nodes("nodes", nodes).reshape(flat)
    dtype = torch.promote_types(dtype, seeds.dtype)
    wide = accumulation_dtype(dtype)
    return batch, dtype, graph.weight.to(wide), nodes, seeds.reshape(flat).to(wide)


def _as_nodes(name: str, nodes: Tensor) -> Tensor:
    if nodes.is_floating_point() or nodes.is_complex() or nodes.dtype == torch.bool:
        raise TypeError(f"{name} must hold node indices, got {nodes.dtype}")
    return nodes.long()


def _flatten_allowed(allowed: Tensor, batch: torch.Size, num_nodes: int) -> Tensor:
    """`[1, N]` if all queries share the mask, else `[Q, N]`."""
    full = (*batch, num_nodes)
    check_shape("allowed", allowed, allowed.shape, torch.bool)
    sizes = zip(reversed(allowed.shape), reversed(full), strict=False)
    if allowed.dim() > len(full) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"allowed must broadcast to {list(full)}, got {list(allowed.shape)}")
    if math.prod(allowed.shape[:-1]) == 1:
        return allowed.reshape(1, allowed.numel()).expand(1, num_nodes)
    return allowed.expand(full).reshape(math.prod(batch), num_nodes)


def _check_k(k: int) -> None:
    if k < 0:
        raise ValueError(f"k must not be negative, got {k}")


def _check_walk(restart: float, tol: float) -> None:
    if not 0 < restart <= 1:
        raise ValueError(f"restart must be above 0 and at most 1, got {restart}")
    if not 0 < tol < math.inf:
        raise ValueError(f"tol must be positive and finite, got {tol}")
    if twin.step_limit(restart, tol) > MAX_STEPS:
        raise ValueError(f"restart={restart} with tol={tol} needs over {MAX_STEPS:,} iterations")


# The registered ops. Their queries are `nodes` and `values`, both [Q, M]: with no `nodes`, entry m
# is node m, and with no `values`, each weighs 1.


def _count(nodes: Tensor | None, values: Tensor | None) -> tuple[int, int]:
    given = values if nodes is None else nodes
    if given is None or given.dim() != 2:
        raise ValueError("nodes or values must have shape [Q, M]")
    return given.shape[0], given.shape[1]


def _cuda_scratch(weight: Tensor, num_nodes: int, queries: int) -> Tensor:
    size = torch.empty(1, dtype=torch.int64, device="cpu")
    sizes = {"nodes": num_nodes, "capacity": weight.shape[0], "queries": queries}
    _scratch_kernel(size.device, bytes=size, dtype=weight.dtype, **sizes)
    return weight.new_empty(int(size), dtype=torch.uint8)


def _solve(
    score: Tensor,
    structure: Tensor,
    weight: Tensor,
    nodes: Tensor | None,
    values: Tensor | None,
    num_nodes: int,
    attached: bool,
    restart: float,
    tol: float,
    **task: Tensor | None,
) -> None:
    """Checks the arguments that all three ops share, and runs the kernel."""
    check_structure(structure, weight, num_nodes)
    _check_walk(restart, tol)
    queries, width = _count(nodes, values)
    sparse = attached and "index" in task  # the only task that takes any number of entries
    if nodes is not None and not sparse and (attached or values is not None or width != 1):
        raise ValueError("nodes must be [Q, 1] and come without values, except in attached top-k")
    if values is not None:
        shape = (queries, num_nodes if nodes is None else width)
        check_shape("values", values, shape, weight.dtype)
    allowed = task.get("allowed")
    _solve_kernel(
        weight.device,
        structure=structure.contiguous(),
        weight=weight.contiguous(),
        seed_node=None if nodes is None else nodes.contiguous(),
        seed_weight=None if values is None else values.contiguous(),
        score=score,
        degree=weight.new_empty(num_nodes, dtype=torch.float64),
        scratch=_cuda_scratch(weight, num_nodes, queries) if runs_cuda(weight) else None,
        **dict.fromkeys(("index", "allowed", "gradient", "seed_grad", "edge_terms")) | task,
        nodes=num_nodes,
        capacity=weight.shape[0],
        queries=queries,
        width=width,
        columns=score.shape[1],
        allowed_stride=num_nodes if allowed is not None and allowed.shape[0] > 1 else 0,
        max_steps=twin.step_limit(restart, tol),
        restart=restart,
        tol=tol,
        attached=attached,
        dtype=weight.dtype,
    )


def _empty_scores(*walk: Any) -> Tensor:
    _, weight, nodes, values, num_nodes, attached, _, _ = walk
    return weight.new_empty(_count(nodes, values)[0], num_nodes + int(attached))


def _forward(*walk: Any) -> Tensor:
    score = _empty_scores(*walk)
    _solve(score, *walk)
    return score


def _empty_best(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, weight, nodes, values, *_, k, _ = arguments
    _check_k(k)
    shape = (_count(nodes, values)[0], k)
    return weight.new_empty(shape), weight.new_empty(shape, dtype=torch.int64)


def _forward_best(*arguments: Any) -> tuple[Tensor, Tensor]:
    *walk, _, allowed = arguments
    score, index = _empty_best(*arguments)
    if allowed is not None:
        rows = 1 if allowed.shape[:1] == (1,) else score.shape[0]
        check_shape("allowed", allowed, (rows, walk[4]))
        allowed = allowed.contiguous()
    _solve(score, *walk, index=index, allowed=allowed)
    return score, index


def _empty_grads(*arguments: Any) -> tuple[Tensor, Tensor]:
    _, weight, nodes, values, num_nodes, *_, for_weight, for_values = arguments
    queries = _count(nodes, values)[0] if for_values else 0
    return weight.new_zeros(weight.shape[0] if for_weight else 0), weight.new_empty(
        queries, num_nodes
    )


def _gradients(*arguments: Any) -> tuple[Tensor, Tensor]:
    *walk, score, gradient, for_weight, for_values = arguments
    structure, weight, nodes, values, num_nodes, attached, _, _ = walk
    queries = _count(nodes, values)[0]
    for name, tensor in (("score", score), ("gradient", gradient)):
        check_shape(name, tensor, (queries, num_nodes + attached), weight.dtype)
    weight_grad, seed_grad = _empty_grads(*arguments)
    edge_terms = weight.new_empty(num_nodes, 3, queries) if for_weight else None
    if gradient.numel():
        _solve(
            score.contiguous(),
            *walk,
            gradient=gradient.contiguous(),
            seed_grad=seed_grad if for_values else None,
            edge_terms=edge_terms,
        )
    if for_weight:
        check_structure(structure, weight, num_nodes)
        _weight_grad_kernel(
            weight.device,
            structure=structure.contiguous(),
            edge_terms=edge_terms,
            grad=weight_grad,
            nodes=num_nodes,
            capacity=weight.shape[0],
            queries=queries,
            dtype=weight.dtype,
        )
    return weight_grad, seed_grad


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4], output)
    ctx.options = inputs[4:]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, score = ctx.saved_tensors
    for_weight, for_values = ctx.needs_input_grad[1], ctx.needs_input_grad[3]
    grads = _rwr_backward(*tensors, *ctx.options, score, gradient, for_weight, for_values)
    return (
        None,
        grads[0] if for_weight else None,
        None,
        grads[1] if for_values else None,
        *[None] * 4,
    )


_WALK = (
    "Tensor structure, Tensor weight, Tensor? nodes, Tensor? values, SymInt num_nodes, "
    "bool attached, float restart, float tol"
)
_rwr = define_op(
    f"rwr({_WALK}) -> Tensor", _forward, fake=_empty_scores, setup_context=_save, backward=_backward
)
_rwr_topk = define_op(
    f"rwr_topk({_WALK}, SymInt k, Tensor? allowed) -> (Tensor, Tensor)",
    _forward_best,
    fake=_empty_best,
)
_rwr_backward = define_op(
    f"rwr_backward({_WALK}, Tensor score, Tensor gradient, bool for_weight, bool for_values)"
    " -> (Tensor, Tensor)",
    _gradients,
    fake=_empty_grads,
)
