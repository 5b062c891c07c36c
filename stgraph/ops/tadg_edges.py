"""TADG's edge scores, per-edge MLP, sampling and normalisation as one op."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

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
from stgraph.ops.gumbel_sigmoid import check_sampling, draw_seed
from stgraph.reference.tadg_edges import tadg_edges as reference

_FORWARD, _BACKWARD = Kernel("tadg_edges"), Kernel("tadg_edges_backward")
SAMPLES = ("hard", "soft", "expected")


def tadg_edges(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    ranks: Sequence[int],
    tau: float = 0.5,
    *,
    prior: Tensor | None = None,
    sample: str = "hard",
    seed: Tensor | None = None,
) -> Tensor:
    """Samples graphs `A` from an MLP on three low-rank scores, as `D⁻¹(A + I)`, `[..., N, N]`.

    Edge (i, j) has the scores `s_c = query_c[i] · key_c[j]` and the logit
    `prior[i, j] + Σ_h v_h relu(w_h · s + b_h)`. No score and no hidden layer is stored.

    Args:
        query, key: `[..., N, R]`, the factors of the three scores side by side.
        units: `[..., H, 5]`, each hidden unit's `w` (3 numbers), `b` and `v`, for each graph.
        ranks: the three scores' widths, which sum to `R`. A score of width 0 is 0.
        prior: `[N, N]`, for all graphs.
        sample: "hard" or "soft" as in `gumbel_sigmoid`, or "expected" for `A = sigmoid(logits)`.
        tau, seed: as in `gumbel_sigmoid`. "expected" uses neither.
    """
    tau, seed = sampling_for(sample, tau, seed, query.device)
    if use_reference(query, "tadg_edges"):
        _check(query, key, units, prior, ranks)
        return reference(query, key, units, ranks, tau, prior=prior, sample=sample, seed=seed)
    return _op(query, key, units, prior, seed, list(ranks), tau, sample == "hard")


@trial("tadg_edges")
def _trial(draw: Draw) -> list[Tensor]:
    query, key, units = draw.normal(2, 19, 9), draw.normal(2, 19, 9), draw.normal(2, 8, 5) / 4
    prior, seed = draw.normal(19, 19), draw.integers(2**62)
    return [
        tadg_edges(query, key, units, (4, 3, 2), prior=prior, sample=sample, seed=seed)
        for sample in ("hard", "expected")
    ]


def sampling_for(
    sample: str, tau: float, seed: Tensor | None, device: torch.device
) -> tuple[float, Tensor | None]:
    """The temperature and the seed with which the kernels give this kind of sample."""
    if sample not in SAMPLES:
        raise ValueError(f"sample must be one of {SAMPLES}, got {sample!r}")
    check_sampling(tau, seed)
    if sample == "expected":
        return 1.0, None
    return tau, draw_seed(device) if seed is None else seed


def check_scores(query: Tensor, key: Tensor, units: Tensor, ranks: Sequence[int]) -> None:
    check_floating("query", query, 2)
    check_shape("key", key, query.shape, query.dtype)
    *batch, _, rank = query.shape
    check_floating("units", units, 2)
    check_shape("units", units, [*batch, units.shape[-2], 5])
    if len(ranks) != 3 or min(ranks) < 0 or sum(ranks) != rank:
        raise ValueError(f"ranks must be three widths that sum to {rank}, got {list(ranks)}")


def _check(
    query: Tensor, key: Tensor, units: Tensor, prior: Tensor | None, ranks: Sequence[int]
) -> None:
    check_scores(query, key, units, ranks)
    if prior is not None:
        check_floating("prior", prior)
        check_shape("prior", prior, [query.shape[-2]] * 2)


def _shared_fields(
    query: Tensor,
    key: Tensor,
    units: Tensor,
    prior: Tensor | None,
    seed: Tensor | None,
    ranks: list[int],
    tau: float,
) -> dict[str, Any]:
    _check(query, key, units, prior, ranks)
    check_sampling(tau, seed)
    wide = accumulation_dtype(query.dtype)
    tensors = {"query": query, "key": key, "units": units, "prior": prior}
    return {
        **{name: t if t is None else t.to(wide).contiguous() for name, t in tensors.items()},
        **{f"rank{score}": rank for score, rank in enumerate(ranks)},
        "seed": seed,
        "batch": math.prod(query.shape[:-2]),
        "nodes": query.shape[-2],
        "hidden": units.shape[-2],
        "tau": tau,
        "dtype": query.dtype,
    }


def _empty_graphs(query: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:-1], query.shape[-2]))


def _edges(*args: Any) -> Tensor:
    *inputs, hard = args
    fields = _shared_fields(*inputs)
    out = _empty_graphs(*inputs)
    _FORWARD(out.device, out=out, hard=hard, **fields)
    return out


def _count_splits(query: Tensor, batch: int, nodes: int) -> int:
    """Shares per graph: enough to fill a device, from the shape alone so that results repeat."""
    wanted, rows_per_tile = (1024, 64) if runs_cuda(query) else (32, 16)
    return max(1, min(wanted // max(batch, 1), math.ceil(nodes / rows_per_tile)))


def add_up(parts: Tensor) -> Tensor:
    """The sum over axis 0, in an order that no thread count changes. It overwrites `parts`."""
    while len(parts) > 1:
        half = len(parts) // 2
        parts[:half] += parts[-half:]
        parts = parts[:-half]
    return parts[0] if len(parts) else parts.sum(0)


def units_gradient(units: Tensor, moments: Tensor) -> Tensor:
    """From the kernels' moments, `[splits, ..., H, 4]`, which it overwrites."""
    moments = add_up(moments)
    affine, output = units.split([4, 1], -1)
    return torch.cat([moments * output, (moments * affine).sum(-1, keepdim=True)], -1)


def _edges_backward(
    transition: Tensor, grad_out: Tensor, prior_grad: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    fields = _shared_fields(*inputs)
    query, key, units, prior = inputs[:4]
    prior_grad = prior_grad and prior is not None
    batch, nodes = fields["batch"], fields["nodes"]
    for name, tensor in (("transition", transition), ("grad_out", grad_out)):
        check_shape(name, tensor, (*query.shape[:-1], nodes), query.dtype)

    splits = _count_splits(query, batch, nodes)
    wide_units = fields["units"]
    empty = wide_units.new_empty
    grad_query, grad_key = empty(query.shape), empty((splits, *key.shape))
    moments = wide_units.new_zeros((splits, *units.shape[:-1], 4))
    grad_logits = empty((batch, nodes, nodes)) if prior_grad else None
    _BACKWARD(
        query.device,
        transition=transition.contiguous(),
        grad_out=grad_out.contiguous(),
        grad_query=grad_query,
        grad_key=grad_key,
        moments=moments,
        grad_logits=grad_logits,
        splits=splits,
        **fields,
    )
    return (
        grad_query.to(query.dtype),
        add_up(grad_key).to(key.dtype, copy=splits > 1),
        units_gradient(wide_units, moments).to(units.dtype),
        empty(0) if grad_logits is None else add_up(grad_logits).to(prior.dtype, copy=True),
    )


def _empty_gradients(
    transition: Tensor, grad_out: Tensor, prior_grad: bool, *inputs: Any
) -> tuple[Tensor, ...]:
    query, key, units, prior = inputs[:4]
    unused = query.new_empty(0, dtype=accumulation_dtype(query.dtype))
    return tuple(t.new_empty(t.shape) for t in (query, key, units, prior if prior_grad else unused))


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    *tensors, ctx.ranks, ctx.tau, _ = inputs
    ctx.save_for_backward(output, *tensors)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple:
    transition, *tensors = ctx.saved_tensors
    prior_grad = ctx.needs_input_grad[3]
    *grads, prior = _backward_op(transition, grad_out, prior_grad, *tensors, ctx.ranks, ctx.tau)
    return *grads, prior if prior_grad else None, None, None, None, None


_INPUTS = "Tensor query, Tensor key, Tensor units, Tensor? prior, Tensor? seed, int[] ranks"
_op = define_op(
    f"tadg_edges({_INPUTS}, float tau, bool hard) -> Tensor",
    _edges,
    fake=_empty_graphs,
    setup_context=_save,
    backward=_differentiate,
)
_backward_op = define_op(
    f"tadg_edges_backward(Tensor transition, Tensor grad_out, bool prior_grad, {_INPUTS},"
    " float tau) -> (Tensor, Tensor, Tensor, Tensor)",
    _edges_backward,
    fake=_empty_gradients,
)
