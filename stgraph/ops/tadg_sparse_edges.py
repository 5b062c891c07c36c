"""TADG's scores, MLP, sampling and normalisation as one op, on candidate edges only."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import Graph, check_graph
from stgraph.native import (
    Draw,
    Kernel,
    accumulation_dtype,
    check_floating,
    check_shape,
    define_op,
    runs_cuda,
    trial,
    use_reference,
)
from stgraph.ops.gumbel_sigmoid import check_sampling
from stgraph.ops.tadg_edges import add_up, check_scores, sampling_for, units_gradient
from stgraph.reference.tadg_sparse_edges import tadg_sparse_edges as twin

_FORWARD, _BACKWARD = Kernel("tadg_sparse_edges"), Kernel("tadg_sparse_edges_backward")


def tadg_sparse_edges(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    ranks: Sequence[int],
    graph: Graph,
    tau: float = 0.5,
    *,
    prior: Tensor | None = None,
    sample: str = "hard",
    seed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`tadg_edges` on the edges of `graph` alone, in time and memory that grow with their number.

    The edge j → i has the scores `query_c[i] · key_c[j]`. The weights of `graph` play no part.

    Args:
        prior: `[E]`, in the order of the graph's edges, for all samples.

    Returns:
        The entries of `D⁻¹(A + I)`: those of the edges, `[..., E]`, and the diagonal, `[..., N]`.
        They are float32, or float64 if `query` is. A self-loop gets 0.
    """
    tau, seed = sampling_for(sample, tau, seed, query.device)
    check_scores(query, key, units, ranks)
    check_graph(graph, "query", query)
    if prior is not None:
        check_floating("prior", prior)
        check_shape("prior", prior, [graph.capacity])
    if use_reference(query, "tadg_sparse_edges"):
        return twin(query, key, units, ranks, graph, tau, prior=prior, sample=sample, seed=seed)
    wide = accumulation_dtype(query.dtype)
    tensors = [t if t is None else t.to(wide) for t in (query, key, units, prior)]
    return _op(*tensors, seed, graph.structure, list(ranks), tau, sample == "hard")


@trial("tadg_sparse_edges")
def _trial(draw: Draw) -> list[Tensor]:
    query, key, units = draw.normal(2, 7, 9), draw.normal(2, 7, 9), draw.normal(2, 8, 5) / 4
    graph = Graph.from_edges(draw.integers(7, 2, 250), num_nodes=7)
    prior, seed = draw.normal(250), draw.integers(2**62)
    return list(tadg_sparse_edges(query, key, units, (4, 3, 2), graph, prior=prior, seed=seed))


def _capacity(query: Tensor, structure: Tensor) -> int:
    return max((structure.shape[-1] - query.shape[-2] - 1) // 2, 0)


def _shared_fields(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    prior: Tensor | None,
    seed: Tensor | None,
    structure: Tensor,
    ranks: list[int],
    tau: float,
) -> dict[str, Any]:
    check_scores(query, key, units, ranks)
    check_sampling(tau, seed)
    nodes, capacity = query.shape[-2], _capacity(query, structure)
    check_shape("structure", structure, (2, nodes + 1 + 2 * capacity))
    check_shape("units", units, units.shape, query.dtype)
    if prior is not None:
        check_shape("prior", prior, [capacity], query.dtype)
    tensors = {"query": query, "key": key, "units": units, "prior": prior, "structure": structure}
    return {
        **{name: t if t is None else t.contiguous() for name, t in tensors.items()},
        **{f"rank{score}": rank for score, rank in enumerate(ranks)},
        "seed": seed,
        "batch": math.prod(query.shape[:-2]),
        "nodes": nodes,
        "capacity": capacity,
        "hidden": units.shape[-2],
        "tau": tau,
        "dtype": query.dtype,
    }


def _outputs(*inputs: Any) -> tuple[Tensor, Tensor]:
    query, structure = inputs[0], inputs[5]
    weight = query.new_zeros((*query.shape[:-2], _capacity(query, structure)))
    return weight, query.new_empty(query.shape[:-1])


def _edges(*args: Any) -> tuple[Tensor, Tensor]:
    *inputs, hard = args
    fields = _shared_fields(*inputs)
    weight, own = _outputs(*inputs)
    _FORWARD(own.device, weight=weight, own=own, hard=hard, **fields)
    return weight, own


def _count_splits(query: Tensor, batch: int, nodes: int) -> int:
    """Shares per graph: enough to fill a device, from the shape alone so that results repeat."""
    wanted, least_rows = (8192, 1) if runs_cuda(query) else (64, 64)
    return max(1, min(wanted // max(batch, 1), nodes // least_rows))


def _edges_backward(
    weight: Tensor, own: Tensor, grad_weight: Tensor, grad_own: Tensor, *inputs: Any
) -> tuple[Tensor, ...]:
    fields = _shared_fields(*inputs)
    query, units = fields["query"], fields["units"]
    batch, capacity = fields["batch"], fields["capacity"]
    results = {"weight": weight, "own": own, "grad_weight": grad_weight, "grad_own": grad_own}
    for name, tensor in results.items():
        width = capacity if name.endswith("weight") else fields["nodes"]
        check_shape(name, tensor, (*query.shape[:-2], width), query.dtype)

    splits = _count_splits(query, batch, fields["nodes"])
    grad_query, grad_key = query.new_empty(query.shape), query.new_empty(query.shape)
    grad_edges = query.new_zeros((batch, capacity, 4))
    moments = query.new_zeros((splits, *units.shape[:-1], 4))
    _BACKWARD(
        query.device,
        **{name: tensor.contiguous() for name, tensor in results.items()},
        grad_query=grad_query,
        grad_key=grad_key,
        grad_edges=grad_edges,
        moments=moments,
        splits=splits,
        hard=False,
        **fields,
    )
    grad_prior = add_up(grad_edges[..., 3]).clone(memory_format=torch.contiguous_format)
    return grad_query, grad_key, units_gradient(units, moments), grad_prior


def _empty_gradients(weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
    query, key, units = args[3:6]
    return *(t.new_empty(t.shape) for t in (query, key, units)), weight.new_empty(weight.shape[-1])


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.ranks, ctx.tau, _ = inputs
    ctx.save_for_backward(*output, *tensors)


def _differentiate(ctx: Any, *grad_outputs: Tensor) -> tuple:
    weight, own, *tensors = ctx.saved_tensors
    *grads, prior = _backward_op(weight, own, *grad_outputs, *tensors, ctx.ranks, ctx.tau)
    return *grads, prior if ctx.needs_input_grad[3] else None, *(None,) * 5


_INPUTS = (
    "Tensor query, Tensor key, Tensor units, Tensor? prior, Tensor? seed, Tensor structure,"
    " int[] ranks, float tau"
)
_op = define_op(
    f"tadg_sparse_edges({_INPUTS}, bool hard) -> (Tensor, Tensor)",
    _edges,
    fake=_outputs,
    setup_context=_save,
    backward=_differentiate,
)
_backward_op = define_op(
    "tadg_sparse_edges_backward(Tensor weight, Tensor own, Tensor grad_weight, Tensor grad_own,"
    f" {_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _edges_backward,
    fake=_empty_gradients,
)
