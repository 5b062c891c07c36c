"""Pure-torch twins of `cosine_align` and `cosine_fuse`. They store all N x N cosines."""

import torch
from torch import Tensor


def cosine_align(
    z: Tensor,  # [..., N, D]
    observed: Tensor,  # bool, broadcasts to [..., N]
    *,
    candidates: Tensor | None = None,  # bool, broadcasts to [..., N]
) -> tuple[Tensor, Tensor]:  # score [..., N], index [..., N]
    """For each node, `(cos + 1) / 2` with its best match in the other group, and that match."""
    score, index = _match(_widen(z), observed, candidates)
    return score.to(z.dtype), index


def cosine_fuse(
    z: Tensor,  # [..., N, D]
    observed: Tensor,  # bool, broadcasts to [..., N]
    *,
    candidates: Tensor | None = None,  # bool, broadcasts to [..., N]
) -> Tensor:  # [..., N, D]
    """`score * z[index]`, with zeros for a node that has nobody to pick."""
    wide = _widen(z)
    score, index = _match(wide, observed, candidates)
    return (score[..., None] * _pick(wide, index)).to(z.dtype)


def _match(z: Tensor, observed: Tensor, candidates: Tensor | None) -> tuple[Tensor, Tensor]:
    square = z.detach().square().sum(-1)
    finite = square.isfinite()
    # Masking before the division keeps the gradient of zero and non-finite vectors at zero.
    has_direction = (finite & (square >= torch.finfo(z.dtype).tiny))[..., None]
    z = z.where(has_direction, 0)
    unit = z / z.square().sum(-1, keepdim=True).where(has_direction, 1).sqrt()

    observed = observed.expand(finite.shape)
    eligible = finite if candidates is None else finite & candidates
    allowed = observed[..., :, None] != observed[..., None, :]
    allowed = allowed & finite[..., :, None] & eligible[..., None, :]
    with torch.autocast(z.device.type, enabled=False):
        cosines = (unit.detach() @ unit.detach().mT).where(allowed, -torch.inf)
    # argmax takes the first of equals, so a leading column of -inf wins where nothing is allowed.
    index = torch.nn.functional.pad(cosines, (1, 0), value=-torch.inf).argmax(-1) - 1

    score = ((unit * _pick(unit, index)).sum(-1) + 1) / 2
    return score.where(index >= 0, 0).where(finite, torch.nan), index


def _pick(z: Tensor, index: Tensor) -> Tensor:
    """The rows of `z` at `index`, and zeros at -1."""
    index = index[..., None]
    return z.gather(-2, index.clamp(min=0).expand(z.shape)).where(index >= 0, 0)


def _widen(z: Tensor) -> Tensor:
    return z.to(torch.promote_types(z.dtype, torch.float32))
