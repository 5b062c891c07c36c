"""Masked, weighted neighbour aggregation."""

import math
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import Graph, check_graph, check_structure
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
from stgraph.reference.aggregate import aggregate as twin

_SIDES = {"in": (0, 1), "out": (1, 1), "both": (0, 2)}  # the first side of the graph, and how many

_forward_kernel = Kernel("aggregate")
_backward_kernel = Kernel("aggregate_backward")


def aggregate(
    x: Tensor,
    graph: Graph,
    *,
    direction: str = "in",
    normalize: bool = True,
    mask: Tensor | None = None,
) -> Tensor:
    """The weighted mean, or sum, of each node's neighbours. Self-loops never count.

    Args:
        x: `[..., N, C]`.
        graph: on the same device. Gradients reach its weights, and `x`. The leading axes of
            weights `[..., E]` broadcast with those of `x`.
        direction: "in" sums over the edges j → i, "out" over i → j, and "both" gives
            `[..., N, 2C]`, "in" first.
        normalize: divide by the weight of the neighbours that count. A node with none gets 0.
        mask: boolean, broadcasts to `[..., N]`. A node counts where it is true; elsewhere it may
            hold NaN, and it still receives.
    """
    check_graph(graph, "x", x)
    _sides(direction)
    weight = graph.weight
    if weight.dim() > 1:
        x, weight = _broadcast_samples(x, weight)
    if mask is not None:
        mask = _broadcast_mask(mask, x.shape[:-1])
    if use_reference(x, "aggregate"):
        return twin(x, graph, direction=direction, normalize=normalize, mask=mask)
    dtype = accumulation_dtype(x.dtype)
    if weight.dtype != dtype:
        weight = weight.to(dtype)
    return _forward_op(x, mask, graph.structure, weight, direction, normalize)[0]


@trial("aggregate")
def _trial(draw: Draw) -> list[Tensor]:
    graph = Graph.from_edges(draw.integers(12, 2, 50), draw.positive(50), num_nodes=12)
    sampled = graph.with_weight(draw.positive(3, 50))
    return [
        aggregate(draw.normal(5, 12, 8), graph, direction="both", mask=draw.mask(5, 12)),
        aggregate(draw.normal(5, 12, 3), graph),
        aggregate(draw.normal(3, 12, 8), sampled, normalize=False),
    ]


def _broadcast_samples(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Gives weight the first of x's leading axes. Along the others it is shared, with no copy."""
    if weight.shape[:-1] == x.shape[:-2]:
        return x, weight
    axes = max(x.dim() - 2, weight.dim() - 1)
    ours, theirs = ([1] * (axes - len(s)) + list(s) for s in (x.shape[:-2], weight.shape[:-1]))
    if any(a != b and 1 not in (a, b) for a, b in zip(ours, theirs, strict=True)):
        raise ValueError(
            f"the leading axes of weight {list(weight.shape)} must broadcast with those of x "
            f"{list(x.shape)}"
        )
    leading = [b if a == 1 else a for a, b in zip(ours, theirs, strict=True)]
    while theirs and theirs[-1] == 1:
        theirs.pop()
    weight = weight.reshape(*theirs, weight.shape[-1]).expand(*leading[: len(theirs)], -1)
    return x.expand(*leading, -1, -1), weight


def _broadcast_mask(mask: Tensor, shape: torch.Size) -> Tensor:
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be torch.bool, got {mask.dtype}")
    if mask.shape == shape:
        return mask
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    if mask.dim() > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"mask must broadcast to {list(shape)}, got {list(mask.shape)}")
    return mask.expand(shape)


def _sides(direction: str) -> tuple[int, int]:
    if direction not in _SIDES:
        raise ValueError(f"direction must be 'in', 'out' or 'both', got {direction!r}")
    return _SIDES[direction]


def _scale_shape(
    leading: tuple[int, ...], mask: Tensor | None, weight: Tensor, sides: int
) -> tuple[int, ...]:
    return (*weight.shape[:-1], leading[-1], sides) if mask is None else (*leading, sides)


def _shared_fields(
    like: Tensor,
    shape: tuple[int, ...],
    mask: Tensor | None,
    structure: Tensor,
    weight: Tensor,
    direction: str,
    normalize: bool,
) -> dict[str, Any]:
    """Checks and returns what both kernels take, for an x of this shape."""
    check_structure(structure, weight, shape[-2], per_sample=True)
    if weight.dim() > 1:
        check_shape("weight", weight, (*shape[:-2][: weight.dim() - 1], weight.shape[-1]))
    if weight.dtype != accumulation_dtype(like.dtype):
        raise TypeError(f"weight must be {accumulation_dtype(like.dtype)}, got {weight.dtype}")
    if mask is not None:
        check_shape("mask", mask, shape[:-1])
        mask = mask.contiguous()
    first_side, sides = _sides(direction)
    return {
        "mask": mask,
        "structure": structure.contiguous(),
        "weight": weight.contiguous(),
        "batch": math.prod(shape[:-2]),
        "samples": math.prod(weight.shape[:-1]),
        "nodes": shape[-2],
        "channels": shape[-1],
        "capacity": weight.shape[-1],
        "first_side": first_side,
        "sides": sides,
        "normalize": normalize,
        "dtype": like.dtype,
    }


def _forward_outputs(
    x: Tensor, mask: Tensor | None, structure: Tensor, weight: Tensor, direction: str, _: bool
) -> tuple[Tensor, Tensor]:
    """y, and the reciprocals of its divisors."""
    sides, shape = _sides(direction)[1], tuple(x.shape)
    y = x.new_empty((*shape[:-1], sides * shape[-1]))
    return y, weight.new_empty(_scale_shape(shape[:-1], mask, weight, sides))


def _forward(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    check_floating("x", x, min_dims=2)
    fields = _shared_fields(x, tuple(x.shape), *rest)
    y, scale = _forward_outputs(x, *rest)
    _forward_kernel(x.device, x=x.contiguous(), y=y, scale=scale, **fields)
    return y, scale if y.numel() else scale.zero_()


def _x_shape(grad_y: Tensor, direction: str) -> tuple[int, ...]:
    shape = tuple(grad_y.shape)
    return (*shape[:-1], shape[-1] // _sides(direction)[1])


def _backward_outputs(
    grad_y: Tensor,
    x: Tensor | None,
    y: Tensor | None,
    scale: Tensor,
    needs_grad_x: bool,
    mask: Tensor | None,
    structure: Tensor,
    weight: Tensor,
    direction: str,
    normalize: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of x and, if x is given, of the weights. One that is not wanted is empty."""
    grad_x = grad_y.new_empty(_x_shape(grad_y, direction) if needs_grad_x else 0)
    return grad_x, weight.new_zeros(0 if x is None else weight.shape)


def _backward(
    grad_y: Tensor,
    x: Tensor | None,
    y: Tensor | None,
    scale: Tensor,
    needs_grad_x: bool,
    *rest: Any,
) -> tuple[Tensor, Tensor]:
    mask, _, weight, direction, normalize = rest
    check_floating("grad_y", grad_y, min_dims=2)
    shape = _x_shape(grad_y, direction)
    fields = _shared_fields(grad_y, shape, *rest)
    check_shape(
        "scale", scale, _scale_shape(shape[:-1], mask, weight, fields["sides"]), weight.dtype
    )
    grad_x, grad_weight = _backward_outputs(grad_y, x, y, scale, needs_grad_x, *rest)

    shared, partial, groups = fields["samples"] == 1, None, fields["samples"]
    if shared:
        groups = max(min(fields["batch"], 32 if runs_cuda(grad_y) else 4), 1)
    if x is not None:
        check_shape("x", x, shape, grad_y.dtype)
        if y is not None:
            check_shape("y", y, grad_y.shape, grad_y.dtype)
        elif normalize:
            raise ValueError("y is needed for the gradient of normalised weights")
        partial = weight.new_zeros(groups, fields["capacity"]) if shared else grad_weight
    _backward_kernel(
        grad_y.device,
        x=None if x is None else x.contiguous(),
        y=None if y is None else y.contiguous(),
        scale=scale.contiguous(),
        grad_y=grad_y.contiguous(),
        grad_x=grad_x if needs_grad_x else None,
        grad_weight=partial,
        groups=groups,
        **fields,
    )
    return grad_x, grad_weight.copy_(partial[0]) if shared and partial is not None else grad_weight


def _setup_context(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    x, mask, structure, weight, ctx.direction, ctx.normalize = inputs
    y, scale = output
    ctx.mark_non_differentiable(scale)
    ctx.set_materialize_grads(False)
    learned = weight.requires_grad  # or else neither x nor y need be kept
    kept = (x if learned else None, y if learned and ctx.normalize else None)
    ctx.save_for_backward(*kept, scale, mask, structure, weight)


def _gradients(ctx: Any, grad_y: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad_y is None:
        return (None,) * 6
    x, y, scale, *graph_and_mask = ctx.saved_tensors
    needs_grad_x = ctx.needs_input_grad[0]
    grad_x, grad_weight = _backward_op(
        grad_y, x, y, scale, needs_grad_x, *graph_and_mask, ctx.direction, ctx.normalize
    )
    grad_x, grad_weight = grad_x if needs_grad_x else None, None if x is None else grad_weight
    return grad_x, None, None, grad_weight, None, None


_SHARED = "Tensor? mask, Tensor structure, Tensor weight, str direction, bool normalize"
_forward_op = define_op(
    f"aggregate(Tensor x, {_SHARED}) -> (Tensor, Tensor)",
    _forward,
    fake=_forward_outputs,
    setup_context=_setup_context,
    backward=_gradients,
)
_backward_op = define_op(
    "aggregate_backward(Tensor grad_y, Tensor? x, Tensor? y, Tensor scale, bool needs_grad_x, "
    f"{_SHARED}) -> (Tensor, Tensor)",
    _backward,
    fake=_backward_outputs,
)
