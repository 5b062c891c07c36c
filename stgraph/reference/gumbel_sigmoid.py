"""The Gumbel-sigmoid sampler in plain torch, on the same random numbers as the kernels."""

import math

import torch
from torch import Tensor

from stgraph.reference.pieces import in_pieces

_WORD = 0xFFFFFFFF
_BLOCK_BYTES = 200  # of the temporaries behind four numbers


def _multiply(constant: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """The high and low words of `constant * x`."""
    product = x * (constant - 2**32)  # less x * 2**32, so that it fits a signed 64-bit integer
    return (product >> 32) + x, product & _WORD


def philox(counter: Tensor, key: Tensor) -> Tensor:
    """Philox4x32-10 on words held in int64: counter `[..., 4]` and key `[2]` give `[..., 4]`."""
    c0, c1, c2, c3 = counter.unbind(-1)
    k0, k1 = key.unbind(-1)
    for _ in range(10):
        high0, low0 = _multiply(0xD2511F53, c0)
        high1, low1 = _multiply(0xCD9E8D57, c2)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) & _WORD, (k1 + 0xBB67AE85) & _WORD
    return torch.stack([c0, c1, c2, c3], -1)


def uniform(count: int, seed: Tensor) -> Tensor:
    """The first `count` numbers of the seed's stream: float32, strictly inside (0, 1)."""
    key = torch.stack([seed, seed >> 32]).flatten() & _WORD

    def numbers(piece: slice) -> Tensor:
        block = torch.arange(piece.start, piece.stop, device=seed.device)
        zero = torch.zeros_like(block)
        words = philox(torch.stack([block & _WORD, block >> 32, zero, zero], -1), key)
        return ((words.flatten() >> 9).float() + 0.5) * 2.0**-23

    with torch.no_grad():
        return torch.cat(in_pieces(numbers, (count + 3) // 4, _BLOCK_BYTES, seed.device))[:count]


def _logistic(u: Tensor) -> Tensor:
    return torch.log(u / (1 - u))


def without_self_edges(logits: Tensor) -> Tensor:
    """`logits [..., N, N]` with minus infinity on the diagonal."""
    diagonal = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    return logits.masked_fill(diagonal, -math.inf)


def transition_matrix(adjacency: Tensor) -> Tensor:
    """`D⁻¹(A + I)`, where `D` holds the row sums of `A + I`."""
    eye = torch.eye(adjacency.shape[-1], dtype=adjacency.dtype, device=adjacency.device)
    looped = adjacency + eye
    return looped / looped.sum(-1, keepdim=True)


def gumbel_sigmoid(
    logits: Tensor,
    tau: float = 0.5,
    *,
    hard: bool = True,
    seed: Tensor,
    self_edges: bool = True,
    transition: bool = False,
) -> Tensor:
    """The twin of `stgraph.ops.gumbel_sigmoid`."""
    x = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if transition or not self_edges:
        x = without_self_edges(x)
    noisy = x + _logistic(uniform(x.numel(), seed).to(x.dtype)).view(x.shape)
    sample = torch.sigmoid(noisy / tau)
    if hard:
        sample = (noisy > 0) + (sample - sample.detach())
    return (transition_matrix(sample) if transition else sample).to(logits.dtype)
