"""The operators behind `stgraph.ops.rwr`, as torch sees them.

Their queries are `nodes` and `values`, both `[Q, M]`. With no `nodes`, entry m is node m; with no
`values`, each entry weighs 1. They are restart weights, or relations when `attached`.
"""

import math
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import check_structure
from stgraph.native import Kernel, check_shape, define_op, runs_cuda
from stgraph.reference.rwr import step_limit

MAX_STEPS = 1_000_000

_solve_kernel = Kernel("rwr")
_scratch_kernel = Kernel("rwr_scratch", host=True)
_weight_grad_kernel = Kernel("rwr_weight_grad")


def check_walk(restart: float, tol: float) -> None:
    if not 0 < restart <= 1:
        raise ValueError(f"restart must be above 0 and at most 1, got {restart}")
    if not 0 < tol < math.inf:
        raise ValueError(f"tol must be positive and finite, got {tol}")
    if step_limit(restart, tol) > MAX_STEPS:
        raise ValueError(f"restart={restart} with tol={tol} needs over {MAX_STEPS:,} iterations")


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
    check_walk(restart, tol)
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
        max_steps=step_limit(restart, tol),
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
    _solve(
        score.contiguous(),
        *walk,
        gradient=gradient.contiguous(),
        seed_grad=seed_grad if for_values else None,
        edge_terms=edge_terms,
    )
    if for_weight:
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
    grads = _backward_op(*tensors, *ctx.options, score, gradient, for_weight, for_values)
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
rwr_op = define_op(
    f"rwr({_WALK}) -> Tensor", _forward, fake=_empty_scores, setup_context=_save, backward=_backward
)
rwr_topk_op = define_op(
    f"rwr_topk({_WALK}, SymInt k, Tensor? allowed) -> (Tensor, Tensor)",
    _forward_best,
    fake=_empty_best,
)
_backward_op = define_op(
    f"rwr_backward({_WALK}, Tensor score, Tensor gradient, bool for_weight, bool for_values)"
    " -> (Tensor, Tensor)",
    _gradients,
    fake=_empty_grads,
)
