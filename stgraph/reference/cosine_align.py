"""Pure-torch twins of `cosine_align` and `cosine_fuse`. They compare all N x N pairs, in blocks."""

import math

import torch
from torch import Tensor

from stgraph.native import accumulation_dtype
from stgraph.reference.pieces import in_pieces

_KEPT_COPIES = 6  # of z, by the steps from z to a fused row


def cosine_align(
    z: Tensor,  # [..., N, D]
    observed: Tensor,  # bool, broadcasts to [..., N]
    *,
    candidates: Tensor | None = None,  # bool, broadcasts to [..., N]
    batch: Tensor | None = None,  # integer [N]
) -> tuple[Tensor, Tensor]:  # score [..., N], index [..., N]
    """For each node, `(cos + 1) / 2` with its best match in the other group, and that match."""
    return _align(z, observed, candidates, batch, fuse=False)


def cosine_fuse(
    z: Tensor,  # [..., N, D]
    observed: Tensor,  # bool, broadcasts to [..., N]
    *,
    candidates: Tensor | None = None,  # bool, broadcasts to [..., N]
    batch: Tensor | None = None,  # integer [N]
) -> Tensor:  # [..., N, D]
    """`score * z[index]`, with zeros for a node that has nobody to pick."""
    return _align(z, observed, candidates, batch, fuse=True)[0]


def _align(
    z: Tensor, observed: Tensor, candidates: Tensor | None, batch: Tensor | None, *, fuse: bool
) -> tuple[Tensor, Tensor]:
    shape, dtype = z.shape, accumulation_dtype(z.dtype)
    items, nodes, channels = math.prod(shape[:-2]), *shape[-2:]
    z = z.reshape(items, nodes, channels)
    candidates = observed.new_ones(()) if candidates is None else candidates
    observed, candidates = (
        t.expand(shape[:-1]).reshape(items, nodes) for t in (observed, candidates)
    )

    def match(rows: slice) -> Tensor:
        return _best_matches(z[rows].detach().to(dtype), observed[rows], candidates[rows], batch)

    def score_matches(rows: slice) -> Tensor:
        wide = z[rows].to(dtype)
        unit, finite = _directions(wide)
        score = ((unit * _pick(unit, index[rows])).sum(-1) + 1) / 2
        score = score.where(index[rows] >= 0, 0).where(finite, torch.nan)
        return (score[..., None] * _pick(wide, index[rows]) if fuse else score).to(z.dtype)

    row_bytes = nodes * dtype.itemsize
    with torch.no_grad(), torch.autocast(z.device.type, enabled=False):
        index = torch.cat(in_pieces(match, items, row_bytes * (nodes + channels), z.device))
    out = torch.cat(in_pieces(score_matches, items, _KEPT_COPIES * row_bytes * channels, z.device))
    return out.view(shape if fuse else shape[:-1]), index.view(shape[:-1])


def _directions(z: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors, or zeros where there is no direction; and which vectors are finite."""
    square = z.detach().square().sum(-1)
    finite = square.isfinite()
    # Masking before the division keeps the gradient of zero and non-finite vectors at zero.
    has_direction = (finite & (square >= torch.finfo(z.dtype).tiny))[..., None]
    z = z.where(has_direction, 0)
    return z / z.square().sum(-1, keepdim=True).where(has_direction, 1).sqrt(), finite


def _best_matches(z: Tensor, observed: Tensor, candidates: Tensor, batch: Tensor | None) -> Tensor:
    """`[B, N]`: each node's match, or -1."""
    unit, finite = _directions(z)
    if not finite.numel():
        return finite.long()

    def block(nodes: slice) -> Tensor:
        barred = (observed[:, nodes, None] == observed[:, None]) | ~(finite & candidates)[:, None]
        if batch is not None:
            barred = barred | (batch[nodes, None] != batch)
        best, index = (unit[:, nodes] @ unit.mT).masked_fill(barred, -torch.inf).max(-1)
        return index.where(finite[:, nodes] & (best > -torch.inf), -1)

    return torch.cat(in_pieces(block, z.shape[1], finite.numel() * z.itemsize, z.device), 1)


def _pick(z: Tensor, index: Tensor) -> Tensor:
    """The rows of `z` at `index`, and zeros at -1."""
    index = index[..., None]
    return z.gather(-2, index.clamp(min=0).expand(z.shape)).where(index >= 0, 0)
