"""A batch of target windows with their references, and the closed-form estimates made from it."""

from typing import NamedTuple

import torch
from torch import Tensor


class Episode(NamedTuple):
    """B targets of C variables over T steps, each with K references. NaN marks what is unknown.

    A reference comes in V views. The first is the plain one: the same span to fill a gap, or a
    period earlier to forecast. The last is the most typical, such as a mean over past periods.
    """

    target: Tensor  # [B, C, T]
    references: Tensor  # [B, C, V, K, T]
    scores: Tensor  # [B, K], 0 in an empty slot
    regression: Tensor | None = None  # [B, C, T], from the target's history, where it has one
    outside: Tensor | None = None  # [B, C, 2, 2]: (step, value) of the reading before and after
    links: Tensor | None = None  # [B, K], the weight of a direct edge to the target, up to 1
    inputs: Tensor | None = None  # [B, F, T], what else is known of the target's steps

    @property
    def has_references(self) -> Tensor:
        """`[B, C, 1]`: whether any reference has a reading in its last view."""
        return ~self.references[:, :, -1].isnan().flatten(2).all(-1, keepdim=True)

    def to(self, device: torch.device) -> "Episode":
        return Episode._make(part if part is None else part.to(device) for part in self)


def weighted_mean(values: Tensor, weights: Tensor, dim: int) -> Tensor:
    """Mean along `dim` that skips NaN, and is NaN where nothing has weight."""
    weights = weights * (values == values)
    return (values.nan_to_num() * weights).sum(dim) / weights.sum(dim)


def first_known(*choices: Tensor | float) -> Tensor:
    """Elementwise, the first of `choices` that is not NaN."""
    result = torch.as_tensor(choices[0])
    for choice in choices[1:]:
        result = torch.where(result.isnan(), choice, result)
    return result


def interpolate(values: Tensor, outside: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Fill NaN along the last axis with straight lines, level past the first and last reading.

    Returns the filled values and the steps back and forward to a reading (inf where none).
    """
    length = values.shape[-1]
    steps = torch.arange(length, device=values.device)
    known = ~values.isnan()
    before = torch.where(known, steps, -1).cummax(-1).values
    after = torch.where(known, steps, length).flip(-1).cummin(-1).values.flip(-1)
    if outside is None:
        outside = values.new_full((2, 2), torch.nan)
    sides = []
    for side, (index, inside) in enumerate([(before, before >= 0), (after, after < length)]):
        step = torch.where(inside, index, outside[..., side, :1])
        value = values.gather(-1, index.clamp(0, length - 1)).where(inside, outside[..., side, 1:])
        sides.append(((step - steps).abs().nan_to_num(torch.inf), value))
    (back, left), (ahead, right) = sides
    line = left + (right - left) * back / (back + ahead)
    return first_known(line, left, right), back, ahead


def reference_mean(episode: Episode) -> Tensor:
    """Score-weighted mean of each view, `[B, C, V, T]`; NaN where no reference has a reading."""
    return weighted_mean(episode.references, episode.scores[:, None, None, :, None], -2)
