"""Pairing each node with the most similar node of the other group."""

import math
from typing import Any

import torch
from torch import Tensor

from stgraph.graph import MAX_SIZE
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
from stgraph.reference.cosine_align import cosine_align as align_twin
from stgraph.reference.cosine_align import cosine_fuse as fuse_twin

_forward_kernel = Kernel("cosine_align")
_backward_kernel = Kernel("cosine_align_backward")


def cosine_align(
    z: Tensor, observed: Tensor, *, candidates: Tensor | None = None, batch: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Finds each node's best match among the nodes of the other group.

    Args:
        z: `[..., N, D]`.
        observed: boolean, broadcasts to `[..., N]`. It splits the nodes into the two groups.
        candidates: boolean, broadcasts likewise. Nobody picks a node where it is false, though
            that node still gets a match of its own.
        batch: integer `[N]`, the graph of each node, as in PyG. Matches stay within a graph.

    Returns:
        `score = (cos + 1) / 2` and the int64 `index` of the match, both `[..., N]`. Ties go to the
        lowest index. A node with nobody to pick has score 0 and index -1. A node that holds NaN or
        infinity is never picked, and has score NaN and index -1.
    """
    if use_reference(z, "cosine_align"):
        _check(z, observed, candidates, batch)
        return align_twin(z, observed, candidates=candidates, batch=batch)
    return _align(z, observed, candidates, batch, False)


def cosine_fuse(
    z: Tensor, observed: Tensor, *, candidates: Tensor | None = None, batch: Tensor | None = None
) -> Tensor:
    """`score * z[index]` of `cosine_align` in one pass: `[..., N, D]`, zeros where index is -1."""
    if use_reference(z, "cosine_align"):
        _check(z, observed, candidates, batch)
        return fuse_twin(z, observed, candidates=candidates, batch=batch)
    return _align(z, observed, candidates, batch, True)[0]


@trial("cosine_align")
def _trial(draw: Draw) -> list[Tensor]:
    # Each node has a near copy in the other group, so that no match can turn on rounding.
    z = draw.normal(2, 40, 24).repeat(1, 2, 1) + draw.normal(2, 80, 24) / 8
    observed = draw.mask(2, 40)
    observed, batch = torch.cat([observed, ~observed], 1), draw.integers(3, 40).repeat(2)
    return [*cosine_align(z, observed), cosine_fuse(z, observed, batch=batch)]


def _check(z: Tensor, observed: Tensor, candidates: Tensor | None, batch: Tensor | None) -> None:
    _check_z(z)
    shape = z.shape[:-1]
    for name, mask in (("observed", observed), ("candidates", candidates)):
        if mask is None:
            continue
        if not isinstance(mask, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(mask).__name__}")
        if mask.dtype != torch.bool:
            raise TypeError(f"{name} must be boolean, got {mask.dtype}")
        sizes = zip(reversed(mask.shape), reversed(shape), strict=False)
        if mask.dim() > len(shape) or any(got != 1 and got != size for got, size in sizes):
            raise ValueError(f"{name} must broadcast to {list(shape)}, got {list(mask.shape)}")
    if batch is not None:
        if not isinstance(batch, Tensor) or batch.dtype not in (torch.int32, torch.int64):
            got = getattr(batch, "dtype", type(batch).__name__)
            raise TypeError(f"batch must be a tensor of int64 or int32, got {got}")
        check_shape("batch", batch, shape[-1:])


def _check_z(z: Tensor) -> None:
    check_floating("z", z, min_dims=2)
    if z.shape[-2] > MAX_SIZE:
        raise ValueError(f"z must have at most {MAX_SIZE} nodes, got {z.shape[-2]}")


def _sizes(z: Tensor) -> dict[str, Any]:
    *batch, nodes, channels = z.shape
    return {"batch": math.prod(batch), "nodes": nodes, "channels": channels, "dtype": z.dtype}


def _outputs(
    z: Tensor, observed: Tensor, candidates: Tensor | None, batch: Tensor | None, fuse: bool
) -> tuple[Tensor, Tensor]:
    _check(z, observed, candidates, batch)
    shape = z.shape[:-1]
    return z.new_empty(z.shape if fuse else shape), z.new_empty(shape, dtype=torch.int64)


def _forward(
    z: Tensor, observed: Tensor, candidates: Tensor | None, batch: Tensor | None, fuse: bool
) -> tuple[Tensor, Tensor]:
    out, index = _outputs(z, observed, candidates, batch, fuse)
    sizes = _sizes(z)
    units = order = starts = keys = None
    if runs_cuda(z):
        rows, depth = index.numel(), (z.shape[-1] + 15) // 16 * 16
        units = z.new_empty(rows * depth + 1024, dtype=accumulation_dtype(z.dtype))
        order = z.new_empty(rows, dtype=torch.int32)
        starts = z.new_empty(5 * sizes["batch"], dtype=torch.int32)
        keys = index.new_empty(2 * rows)
    _forward_kernel(
        z.device,
        z=z.contiguous(),
        observed=observed.expand_as(index).contiguous(),
        candidates=None if candidates is None else candidates.expand_as(index).contiguous(),
        members=None if batch is None else batch.contiguous().argsort(stable=True),
        graph=None if batch is None else batch.long().contiguous(),
        out=out,
        index=index,
        units=units,
        order=order,
        starts=starts,
        keys=keys,
        fuse=fuse,
        allow_tf32=runs_cuda(z) and torch.backends.cuda.matmul.fp32_precision == "tf32",
        **sizes,
    )
    return out, index


def _backward(grad: Tensor, z: Tensor, index: Tensor, fuse: bool) -> Tensor:
    _check_z(z)
    check_shape("index", index, z.shape[:-1], torch.int64)
    check_shape("grad", grad, z.shape if fuse else index.shape, z.dtype)
    grad_z = z.new_empty(z.shape)
    pairs = pickers = None
    if runs_cuda(z):
        pairs = z.new_empty(4 * index.numel(), dtype=accumulation_dtype(z.dtype))
        pickers = z.new_empty(3 * index.numel(), dtype=torch.int32)
    _backward_kernel(
        z.device,
        grad=grad.contiguous(),
        z=z.contiguous(),
        index=index.contiguous(),
        grad_z=grad_z,
        pairs=pairs,
        pickers=pickers,
        fuse=fuse,
        **_sizes(z),
    )
    return grad_z


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    z, *_, ctx.fuse = inputs
    ctx.save_for_backward(z, output[1])
    ctx.set_materialize_grads(False)  # or each backward would fill a tensor of zeros for index


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    grad_z = None if grad is None else _align_backward(grad, *ctx.saved_tensors, ctx.fuse)
    return grad_z, None, None, None, None


_align_backward = define_op(
    "cosine_align_backward(Tensor grad, Tensor z, Tensor index, bool fuse) -> Tensor",
    _backward,
    fake=lambda grad, z, index, fuse: z.new_empty(z.shape),
)
_align = define_op(
    "cosine_align(Tensor z, Tensor observed, Tensor? candidates, Tensor? batch, bool fuse)"
    " -> (Tensor, Tensor)",
    _forward,
    fake=_outputs,
    setup_context=_save,
    backward=_differentiate,
)
