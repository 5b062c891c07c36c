"""Put a target and its references on one scale, however much their sizes differ."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.core import evidence
from stgraph.core.records import record
from stgraph.data.scaling import Scaler
from stgraph.data.sizes import SizeModel
from stgraph.nn.episode import Episode, first_known, reference_mean, weighted_mean

# In proportional units a reading equal to its series' level is 0, and one of half that is -1.
_RELATIVE_UNIT = 0.5
# The squared log ratio of levels that one typical reading can show by chance.
_CHANCE = 0.25
_COUNT_NOISE = 0.5  # of level times grain, is added to the unit's square
_POOLED_SALES = 4.0  # a reference that sold so few is half way to the level of the others
_UNLIKE = 50
_BLOCK_CELLS, _LEAST_ROWS = 1 << 21, 32
_WIDE_SWING = 0.6  # of the level
_PLAIN_FACTOR = 2.5
_LEAST_SLOPE = 0.4  # of log deviation on log level; that of counts is 0.5


record("borrowing.sizes")(SizeModel)


@record("borrowing.units")
@dataclass(frozen=True)
class Units:
    """How readings become the network's inputs. Arrays are `[C, 1]`.

    Series that differ by an offset (temperatures) share one z-score. Series that differ by a
    factor (sales) are `proportional`: each is divided by its own level in the window. Others
    whose swings are `unlike` (flows, or a column per quantity) are filled in their own z-scores.

    Attributes:
        grain: Where readings are often 0, about the size of one sale. A level rests on its
            references until the series should have sold that much, and a unit is never a tiny
            part of it. None unless `proportional`, and in format 1.
    """

    mean: np.ndarray
    scale: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    least_level: np.ndarray
    non_negative: np.ndarray
    proportional: bool
    unlike: bool
    sizes: SizeModel
    grain: np.ndarray | None = None

    @classmethod
    def fit(cls, values: np.ndarray, attributes: pd.DataFrame) -> "Units":
        """Learn from `[T, N, C]` readings and the attributes of those N series."""
        pooled, each = Scaler.fit(values, axis=(0, 1)), Scaler.fit(values, axis=0)
        lowest, highest = _range(values)
        level = each.mean[0]
        least = np.min(level, axis=0, where=level > 0, initial=np.inf)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        proportional = (lowest >= 0).all() and all(
            _differ_by_factors(level[keep, channel], each.scale[0, keep, channel])
            for channel, keep in enumerate(varies.T)
        )
        least = np.where(np.isfinite(least), least, 1.0) / 10
        return cls(
            mean=pooled.mean.reshape(-1, 1),
            scale=pooled.scale.reshape(-1, 1),
            lowest=lowest[:, None],
            highest=highest[:, None],
            least_level=least[:, None],
            non_negative=lowest[:, None] >= 0,
            proportional=bool(proportional),
            unlike=not proportional and _unlike_swings(values),
            sizes=_size_model(level, attributes, bool(proportional)),
            grain=_grain(values) if proportional else None,
        )

    def with_sizes_of(self, values: np.ndarray, attributes: pd.DataFrame) -> "Units":
        """With the size model and the range of these readings, which are more than it has seen."""
        lowest, highest = _range(values)
        sizes = self.sizes
        if self.proportional:
            sizes = _size_model(Scaler.fit(values, axis=0).mean[0], attributes, True)
        return replace(self, sizes=sizes, lowest=lowest[:, None], highest=highest[:, None])

    def given(self, values: np.ndarray) -> "Units":
        """These units for other `[T, N, C]` readings, which may go below zero or differ in size."""
        non_negative = self.non_negative & ~np.reshape((values < 0).any(axis=(0, 1)), (-1, 1))
        read = np.flatnonzero(~np.isnan(values).all((1, 2)))
        rows = read[evidence.sample(len(read), max(_BLOCK_CELLS // values[0].size, _LEAST_ROWS))]
        change = Scaler.fit(values[rows], axis=(0, 1)).scale.reshape(-1, 1) / self.scale
        levelled = self.proportional and non_negative.all()
        unlike = (np.abs(np.log10(change)) > 1).any() or (not levelled and _unlike_swings(values))
        return replace(self, non_negative=non_negative, unlike=bool(self.unlike or unlike))

    def normalise(
        self, raw: Episode, moments: Tensor | None = None
    ) -> tuple[Episode, Tensor, Tensor]:
        """`raw` in float32 units, with the `[B, C, 1]` offset and unit that undo them.

        `moments [2, B, C, 1 + K]` are the own mean and deviation of the target and its references,
        NaN where unknown. They replace the shared scale.
        """
        offset, unit, references = (
            self._shared_scale(raw) if moments is None else self._own_scales(raw, moments)
        )

        def scaled(values: Tensor) -> Tensor:
            return ((values - offset) / unit).float()

        episode = Episode(scaled(raw.target), references.float(), raw.scores.float())
        if raw.regression is not None and raw.outside is not None:
            outside = torch.stack([raw.outside[..., 0].float(), scaled(raw.outside[..., 1])], -1)
            episode = episode._replace(regression=scaled(raw.regression), outside=outside)
        return episode, offset, unit

    def _shared_scale(self, raw: Episode) -> tuple[Tensor, Tensor, Tensor]:
        """The target's offset and unit, and the references in their own."""
        offset, unit = torch.tensor(self.mean), torch.tensor(self.scale)
        references = (raw.references - offset[..., None, None]) / unit[..., None, None]
        size = _odd_size(raw).where(~torch.tensor(self.non_negative), 1.0)
        offset, unit = offset * size, unit * size
        relative = self._needs_levels(raw.target)
        if relative.any():
            level, shapes = self._levels(raw)
            share = (_RELATIVE_UNIT**2 + _COUNT_NOISE * self._grain / level).sqrt()
            offset, unit = level.where(relative, offset), (level * share).where(relative, unit)
            shapes = (shapes - 1) / share[..., None, None]
            references = shapes.where(relative[..., None, None], references)
        return offset, unit, references

    def _own_scales(self, raw: Episode, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, deviation = moments[..., 1:][:, :, :, None, :, None]
        theirs = weighted_mean(moments[..., 1:], raw.scores[:, None], -1)[..., None]
        seen = _moments(raw.target)
        seen[1][seen[1] == 0] = torch.nan
        pooled = torch.tensor(np.stack([self.mean, self.scale]))[:, None]
        offset, unit = first_known(moments[..., :1], seen, theirs, pooled)
        return offset, unit, (raw.references - mean) / deviation

    @property
    def _grain(self) -> Tensor:
        return torch.tensor(0.0 if self.grain is None else self.grain)

    def _needs_levels(self, target: Tensor) -> Tensor:
        """All targets of proportional data, and any that lie far outside all that `fit` saw."""
        level = target.nanmean(-1, keepdim=True)
        small = (level > 0) & (level < torch.tensor(self.lowest) / 2)
        large = level > torch.tensor(self.highest) * 2
        return (small | large | self.proportional) & torch.tensor(self.non_negative)

    def _levels(self, raw: Episode) -> tuple[Tensor, Tensor]:
        """The target's level `[B, C, 1]`, and the references divided by their own levels."""
        least, grain = torch.tensor(self.least_level), self._grain
        levels, usual = raw.references.nanmean((2, 4)), torch.tensor(self.mean).maximum(least)
        if grain.any():
            count = (~raw.references.isnan()).sum((2, 4))
            pooled = weighted_mean(levels, raw.scores[:, None], -1)[..., None]
            in_one_view = count.sum(-1, keepdim=True) / raw.references.shape[2]
            pooled = _shrunken(pooled, in_one_view, usual, grain).maximum(least)
            levels = _shrunken(levels, count, pooled, _POOLED_SALES * grain)
        levels = levels.maximum(least)
        shapes = raw.references / levels[:, :, None, :, None]
        prior = weighted_mean(levels.log(), raw.scores[:, None], -1).exp()[..., None]
        prior = first_known(prior, usual)
        views = reference_mean(raw._replace(references=shapes))
        seen, shape = raw.target, views[:, :, -1].nan_to_num(1.0)
        if raw.regression is not None:
            seen = first_known(seen, raw.regression.clamp(min=0))

        def against(shape: Tensor) -> tuple[Tensor, Tensor]:
            weight = (shape * ~seen.isnan()).sum(-1, keepdim=True)
            sold = seen.nansum(-1, keepdim=True)
            return ((sold + grain) / (weight * prior + grain)).log(), weight

        ratio, weight = against(shape)
        if self.grain is not None and views.shape[2] > 1:
            # As far as its references shared it, as in a wet week, a departure is not its size.
            now = against(first_known(views[:, :, 1], shape))[0].nan_to_num(0, torch.inf)
            ratio = now.clamp(ratio.clamp(max=0), ratio.clamp(min=0))
        ratio = ratio.nan_to_num(0, 0, 0)
        # A ratio that chance could explain is left for the network to judge.
        belief = ratio.square() / (ratio.square() + _CHANCE / weight)
        return prior * (ratio * belief).exp(), shapes


def _shrunken(level: Tensor, count: Tensor, prior: Tensor, sales: Tensor) -> Tensor:
    """The mean of `count` readings at `level`, and of as many at `prior` as add up to `sales`."""
    return (count * level + sales) / (count + sales / prior)


def _range(values: np.ndarray) -> list[np.ndarray]:
    return [np.nan_to_num(extreme.reduce(values, axis=(0, 1))) for extreme in (np.fmin, np.fmax)]


def _grain(values: np.ndarray) -> np.ndarray:
    """`[C, 1]`: the mean positive reading, times the share of the readings that are 0."""
    zeros, positive = ((x).sum((0, 1)) for x in (values == 0, values > 0))
    mean = values.sum((0, 1), where=values > 0) / np.maximum(positive, 1)
    return (mean * zeros / np.maximum(zeros + positive, 1))[:, None]


def _size_model(level: np.ndarray, attributes: pd.DataFrame, proportional: bool) -> SizeModel:
    sized = (level > 0).all(1) & proportional
    return SizeModel.fit(attributes[sized], level[sized])


def _moments(values: Tensor) -> Tensor:
    """Mean and deviation over time, `[2, ..., 1]`."""
    mean = values.nanmean(-1, keepdim=True)
    return torch.stack([mean, (values - mean).square().nanmean(-1, keepdim=True).sqrt()])


def _odd_size(raw: Episode) -> Tensor:
    """The target's size against its references, `[B, C, 1]`, where it is plainly another; else 1.

    Readings that merely pass through zero are small, but do not also vary ten times less.
    """
    shape = weighted_mean(raw.references[:, :, -1], raw.scores[:, None, :, None], -2)
    both = ~(raw.target + shape).isnan()
    own, theirs = (_moments(x.where(both, torch.nan)) for x in (raw.target, shape))
    size, swing = own.square().sum(0).sqrt() / theirs.square().sum(0).sqrt(), own[1] / theirs[1]
    odd = (size.maximum(swing) < 0.1) | (size.minimum(swing) > 10)
    return size.where(odd & (both.sum(-1, keepdim=True) >= 4) & size.log().isfinite(), 1.0)


def _unlike_swings(values: np.ndarray) -> bool:
    """Whether, in some channel, one series varies far more than another."""
    varies = (np.fmax.reduce(values) > np.fmin.reduce(values)) & ((~np.isnan(values)).sum(0) >= 8)
    blocks = np.array_split(values, 1 + values.size // _BLOCK_CELLS, 1)
    deviation = np.concatenate([Scaler.fit(block, axis=0).scale[0] for block in blocks])
    least = np.min(deviation, axis=0, where=varies, initial=np.inf)
    return bool((np.max(deviation, axis=0, where=varies, initial=0) > _UNLIKE * least).any())


def _differ_by_factors(level: np.ndarray, deviation: np.ndarray) -> bool:
    """Whether series with these means and deviations have a true zero, and swing with their size.

    Warm places often swing more too, so levels that lie close together prove nothing.
    """
    if not len(level):
        return False
    wide = np.median(deviation / level) > _WIDE_SWING  # and yet they never go below zero
    if not (wide or level.max() > _PLAIN_FACTOR * level.min()):
        return False
    if len(level) < 4:
        return True
    x, y = (z - z.mean() for z in (np.log(level), np.log(deviation)))
    spread = max(float(x @ x), 1e-12)
    slope = x @ y / spread
    margin = 2 * np.sqrt((np.square(y - slope * x).sum() + 1e-12) / (len(x) - 2) / spread)
    return bool((wide or slope > margin) and slope + margin > _LEAST_SLOPE)
