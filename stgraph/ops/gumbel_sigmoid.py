"""Differentiable Bernoulli samples, as a pure function of a seed tensor."""

from typing import Any

import torch
from torch import Tensor

from stgraph.native import (
    Draw,
    Kernel,
    check_floating,
    check_shape,
    define_op,
    trial,
    use_reference,
)
from stgraph.reference.gumbel_sigmoid import gumbel_sigmoid as reference

_FORWARD, _BACKWARD = Kernel("gumbel_sigmoid"), Kernel("gumbel_sigmoid_backward")
_PIECE = 256  # the elements in one piece of work, where rows do not matter


def gumbel_sigmoid(
    logits: Tensor,
    tau: float = 0.5,
    *,
    hard: bool = True,
    seed: Tensor | None = None,
    self_edges: bool = True,
    transition: bool = False,
) -> Tensor:
    """Samples `sigmoid((logits + L) / tau)`, where `L` is logistic noise.

    Args:
        logits: any shape; `[..., N, N]` with `self_edges=False` or `transition=True`.
        tau: the temperature.
        hard: round to 0 or 1, which is Bernoulli(sigmoid(logits)), and keep the soft gradient.
        seed: one int64 on the device of `logits`. By default torch's generator draws it.
        self_edges: if false, the diagonal is 0.
        transition: return `D⁻¹(A + I)` of the sample `A` without self-edges. Rows sum to 1.
    """
    self_edges = self_edges and not transition
    seed = draw_seed(logits.device) if seed is None else seed
    check_sampling(tau, seed)
    if use_reference(logits, "gumbel_sigmoid"):
        _check_logits(logits, self_edges)
        return reference(
            logits, tau, hard=hard, seed=seed, self_edges=self_edges, transition=transition
        )
    return _op(logits, seed, tau, hard, self_edges, transition)


@trial("gumbel_sigmoid")
def _trial(draw: Draw) -> list[Tensor]:
    logits, seed = draw.normal(2, 37, 37), draw.integers(2**62)
    return [
        gumbel_sigmoid(logits, hard=False, seed=seed),
        gumbel_sigmoid(logits, seed=seed, transition=True),
    ]


def draw_seed(device: torch.device) -> Tensor:
    """Drawn by torch, so that checkpointing, torch.compile and CUDA graphs know of the draw."""
    return torch.randint(2**62, (), device=device)


def check_sampling(tau: float, seed: Tensor | None) -> None:
    if not 1e-30 <= tau <= 1e30:  # 1 / tau must be a float32
        raise ValueError(f"tau must be positive (from 1e-30 to 1e30), got {tau}")
    if seed is None:
        return
    if not isinstance(seed, Tensor) or seed.dtype != torch.int64 or seed.numel() != 1:
        raise TypeError(f"seed must be a tensor of one int64, such as torch.tensor(7), got {seed}")


def _check_logits(logits: Tensor, self_edges: bool) -> None:
    check_floating("logits", logits)
    if not self_edges and (logits.dim() < 2 or logits.shape[-1] != logits.shape[-2]):
        raise ValueError(f"logits of a graph must be [..., N, N], got {list(logits.shape)}")


def _shared_fields(logits: Tensor, seed: Tensor, tau: float, self_edges: bool) -> dict[str, Any]:
    _check_logits(logits, self_edges)
    check_sampling(tau, seed)
    return {
        "logits": logits.contiguous(),
        "seed": seed,
        "count": logits.numel(),
        "width": _PIECE if self_edges else max(logits.shape[-1], 1),
        "tau": tau,
        "self_edges": self_edges,
        "dtype": logits.dtype,
    }


def _empty(logits: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(logits, memory_format=torch.contiguous_format)


def _sample(
    logits: Tensor, seed: Tensor, tau: float, hard: bool, self_edges: bool, transition: bool
) -> Tensor:
    fields = _shared_fields(logits, seed, tau, self_edges and not transition)
    out = _empty(logits)
    _FORWARD(logits.device, out=out, hard=hard, transition=transition, **fields)
    return out


def _sample_backward(
    logits: Tensor,
    seed: Tensor,
    transition: Tensor | None,
    grad_out: Tensor,
    tau: float,
    self_edges: bool,
) -> Tensor:
    fields = _shared_fields(logits, seed, tau, self_edges and transition is None)
    check_shape("grad_out", grad_out, logits.shape, logits.dtype)
    if transition is not None:
        check_shape("transition", transition, logits.shape, logits.dtype)
        transition = transition.contiguous()
    grad = _empty(logits)
    _BACKWARD(
        logits.device,
        transition=transition,
        grad_out=grad_out.contiguous(),
        grad_logits=grad,
        **fields,
    )
    return grad


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    logits, seed, ctx.tau, _, ctx.self_edges, transition = inputs
    ctx.save_for_backward(logits, seed, output if transition else None)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple:
    grad = _backward_op(*ctx.saved_tensors, grad_out, ctx.tau, ctx.self_edges)
    return grad, None, None, None, None, None


_op = define_op(
    "gumbel_sigmoid(Tensor logits, Tensor seed, float tau, bool hard, bool self_edges,"
    " bool transition) -> Tensor",
    _sample,
    fake=_empty,
    setup_context=_save,
    backward=_differentiate,
)
_backward_op = define_op(
    "gumbel_sigmoid_backward(Tensor logits, Tensor seed, Tensor? transition, Tensor grad_out,"
    " float tau, bool self_edges) -> Tensor",
    _sample_backward,
    fake=_empty,
)
