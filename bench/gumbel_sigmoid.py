"""gumbel_sigmoid against torch, eager and compiled.

The rivals draw one uniform an element, where `F.gumbel_softmax` would draw two, and keep their
noise for backward. Their random numbers are not ours, so results are checked by their frequencies.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bench.harness import Case, Variant
from stgraph.ops import gumbel_sigmoid


def plain_sample(logits: Tensor, tau: float = 0.5) -> Tensor:
    if not logits.requires_grad:
        return torch.rand_like(logits).lt_(logits.sigmoid())
    soft = torch.rand_like(logits).logit_().add_(logits).div_(tau).sigmoid_()
    return soft + (soft.detach().round() - soft.detach())


def plain_transition(adjacency: Tensor) -> Tensor:
    eye = torch.eye(adjacency.shape[-1], dtype=torch.bool, device=adjacency.device)
    looped = adjacency.masked_fill(eye, 1)
    return looped / looped.sum(-1, keepdim=True)


def check_frequencies(result: Tensor, probability: Tensor, transition: bool) -> None:
    """Likely and unlikely edges must each be as many as expected, within five deviations."""
    if transition:
        torch.testing.assert_close(result.sum(-1), torch.ones_like(result[..., 0]))
        probability = probability.clone()
        probability.diagonal(dim1=-2, dim2=-1).fill_(1)
    for chosen in (probability > 0.5, probability <= 0.5):
        p = probability * chosen
        surplus = ((result > 0) & chosen).sum() - p.sum(dtype=torch.float64)
        if surplus.abs() > 5 * (p * (1 - p)).sum().sqrt() + 1:
            raise AssertionError(f"the sample has {surplus:+.0f} edges more than expected")


def _case(
    batch: int, nodes: int, device: torch.device, transition: bool = False, compiled: bool = True
) -> Case:
    def plain(logits: Tensor) -> Tensor:
        sample = plain_sample(logits.float()).to(logits.dtype)  # coarser noise would be biased
        return plain_transition(sample) if transition else sample

    inputs = (torch.randn(batch, nodes, nodes, device=device),)
    rivals = {"eager": Variant(plain, inputs)}
    if compiled:
        torch.compiler.reset()
        rivals["compiled"] = Variant(torch.compile(plain, dynamic=False), inputs)
    return Case(
        name=f"{batch} × {nodes}²" + ", transition matrix" * transition,
        ours=Variant(functools.partial(gumbel_sigmoid, transition=transition), inputs),
        rivals=rivals,
        bytes_moved=(2 * inputs[0].nbytes, 5 * inputs[0].nbytes),
        check=lambda result: check_frequencies(result, inputs[0].sigmoid(), transition),
    )


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case(1, 8, device, compiled=False)
    if quick:
        yield _case(4, 50, device, transition=True, compiled=False)
        return
    rng = np.random.default_rng(0)
    drawn = int(rng.integers(20, 600))
    shapes = [(64, 170), (64 if device.type == "cuda" else 8, 883)]
    for batch, nodes in [*shapes, (math.ceil(1e6 / drawn**2), drawn)]:
        yield _case(batch, nodes, device)
        yield _case(batch, nodes, device, transition=True)


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    yield _case(64, 170, device).in_dtype(dtype)
    yield _case(64, 170, device, transition=True).in_dtype(dtype)
