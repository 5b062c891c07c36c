"""Put a target and its references on one scale, however much their sizes differ."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.data.scaling import Scaler
from stgraph.data.sizes import SizeModel
from stgraph.nn.episode import Episode, first_known, weighted_mean

# In proportional units a reading equal to its series' level is 0, and one of half that is -1.
_RELATIVE_UNIT = 0.5
# The squared log ratio of levels that one typical reading can show by chance.
_CHANCE = 0.25


@dataclass(frozen=True)
class Units:
    """How readings become the network's inputs. Arrays are `[C, 1]`.

    Series that differ by an offset (temperatures) share one z-score. Series that differ by a
    factor (sales) are `proportional`: each is divided by its own level in the window.
    """

    mean: np.ndarray
    scale: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    least_level: np.ndarray
    non_negative: np.ndarray
    proportional: bool
    sizes: SizeModel

    @classmethod
    def fit(cls, values: np.ndarray, attributes: pd.DataFrame) -> "Units":
        """Learn from `[T, N, C]` readings and the attributes of those N series."""
        pooled, each = Scaler.fit(values, axis=(0, 1)), Scaler.fit(values, axis=0)
        lowest, highest = (
            np.nan_to_num(extreme.reduce(values, axis=(0, 1))) for extreme in (np.fmin, np.fmax)
        )
        level = each.mean[0]
        least = np.min(level, axis=0, where=level > 0, initial=np.inf)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        proportional = (lowest >= 0).all() and all(
            _swings_follow_level(level[keep, channel], each.scale[0, keep, channel])
            for channel, keep in enumerate(varies.T)
        )
        least = np.where(np.isfinite(least), least, 1.0) / 10
        sized = np.logical_and((level > 0).all(1), proportional)
        return cls(
            mean=pooled.mean.reshape(-1, 1),
            scale=pooled.scale.reshape(-1, 1),
            lowest=lowest[:, None],
            highest=highest[:, None],
            least_level=least[:, None],
            non_negative=lowest[:, None] >= 0,
            proportional=bool(proportional),
            sizes=SizeModel.fit(attributes[sized], level[sized]),
        )

    def given(self, values: np.ndarray) -> "Units":
        """These units for other `[T, N, C]` readings, which may go below zero."""
        negative = np.reshape((values < 0).any(axis=(0, 1)), (-1, 1))
        return replace(self, non_negative=self.non_negative & ~negative)

    def normalise(self, raw: Episode) -> tuple[Episode, Tensor, Tensor]:
        """`raw` in float32 units, with the `[B, C, 1]` offset and unit that undo them."""
        offset, unit = (
            torch.tensor(x).expand(len(raw.target), -1, 1) for x in (self.mean, self.scale)
        )
        references = (raw.references - offset[..., None, None]) / unit[..., None, None]
        relative = self._needs_levels(raw.target)
        if relative.any():
            level, shapes = self._levels(raw)
            offset, unit = (
                level.where(relative, offset),
                (level * _RELATIVE_UNIT).where(relative, unit),
            )
            references = ((shapes - 1) / _RELATIVE_UNIT).where(
                relative[..., None, None], references
            )

        def scaled(values: Tensor) -> Tensor:
            return ((values - offset) / unit).float()

        episode = Episode(scaled(raw.target), references.float(), raw.scores.float())
        if raw.regression is not None and raw.outside is not None:
            outside = torch.stack([raw.outside[..., 0].float(), scaled(raw.outside[..., 1])], -1)
            episode = episode._replace(regression=scaled(raw.regression), outside=outside)
        return episode, offset, unit

    def _needs_levels(self, target: Tensor) -> Tensor:
        """All targets of proportional data, and any that lie far outside all that `fit` saw."""
        level = target.nanmean(-1, keepdim=True)
        small = (level > 0) & (level < torch.tensor(self.lowest) / 2)
        large = level > torch.tensor(self.highest) * 2
        return (small | large | self.proportional) & torch.tensor(self.non_negative)

    def _levels(self, raw: Episode) -> tuple[Tensor, Tensor]:
        """The target's level `[B, C, 1]`, and the references divided by their own levels."""
        least = torch.tensor(self.least_level)
        levels = raw.references.nanmean((2, 4)).maximum(least)
        shapes = raw.references / levels[:, :, None, :, None]
        prior = weighted_mean(levels.log(), raw.scores[:, None], -1).exp()[..., None]
        prior = first_known(prior, torch.tensor(self.mean).maximum(least))
        shape = weighted_mean(shapes[:, :, -1], raw.scores[:, None, :, None], -2).nan_to_num(1.0)
        seen = raw.target
        if raw.regression is not None:
            seen = first_known(seen, raw.regression.clamp(min=0))
        evidence = (shape * ~seen.isnan()).sum(-1, keepdim=True)
        ratio = (seen.nansum(-1, keepdim=True) / (evidence * prior)).log().nan_to_num(0, 0, 0)
        # A ratio that chance could explain is left for the network to judge.
        belief = ratio.square() / (ratio.square() + _CHANCE / evidence)
        return prior * (ratio * belief).exp(), shapes


def _swings_follow_level(level: np.ndarray, deviation: np.ndarray) -> bool:
    """True unless deviation clearly grows slower than the square root of the level."""
    if len(level) < 4:
        return True
    x, y = (z - z.mean() for z in (np.log(level), np.log(deviation)))
    spread = max(float(x @ x), 1e-12)
    slope = x @ y / spread
    error = np.sqrt((np.square(y - slope * x).sum() + 1e-12) / (len(x) - 2) / spread)
    return bool(slope + 2 * error >= 0.5)
