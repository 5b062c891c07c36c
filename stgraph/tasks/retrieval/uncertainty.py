"""How wide an interval must be: by how much references disagree, and how far a reading is."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stgraph.nn.alignment import base_and_spread
from stgraph.nn.episode import interpolate
from stgraph.tasks.intervals import Calibration
from stgraph.tasks.retrieval.database import Batch

# Steps to the target's nearest reading: 1, 2, 3 to 4, 5 to 8, ..., and more than 64 or none.
_DISTANCES = torch.tensor([1.0, 2, 4, 8, 16, 32, 64])
_GROUPS = (2, len(_DISTANCES) + 1)
_PRIOR_CELLS = 20


@dataclass(frozen=True)
class Uncertainty:
    """`growth` is the typical held-out error without and with history, at each distance."""

    growth: np.ndarray
    calibration: Calibration

    @classmethod
    def fit(cls, batches: list[Batch], estimates: list[Tensor]) -> "Uncertainty":
        errors, groups = [np.zeros(0)], [np.zeros(0, np.int64)]
        for batch, estimate in zip(batches, estimates, strict=True):
            scored = ~batch.truth.isnan()
            spread, group = _describe(batch)
            errors.append(((estimate - batch.truth).abs() / spread)[scored].numpy())
            groups.append(group[scored].numpy())
        error, member = np.concatenate(errors), np.concatenate(groups)
        total, count = (
            np.bincount(member, weights, np.prod(_GROUPS)).reshape(_GROUPS)
            for weights in (error, None)
        )
        overall = max(error.sum() / max(error.size, 1), 1e-9)
        typical = (total + _PRIOR_CELLS * overall) / (count + _PRIOR_CELLS)
        # A group with few cells must not narrow the intervals of those further from a reading.
        growth = np.maximum.accumulate(typical, axis=1)
        return cls(growth, Calibration.fit(error, np.zeros_like(error), growth.ravel()[member]))

    def spread(self, batch: Batch) -> Tensor:
        """The expected size of each cell's error, `[B, C, T]`, in original units."""
        spread, group = _describe(batch)
        return spread * torch.tensor(self.growth).take(group)

    def bounds(
        self, estimate: np.ndarray, spread: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.calibration.bounds(estimate, spread, level)


def _describe(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each window's spread in original units, and each cell's index into `growth`."""
    episode = batch.episode
    _, back, ahead = interpolate(episode.target, episode.outside)
    group = torch.bucketize(back.minimum(ahead), _DISTANCES)
    if episode.regression is not None:
        group += _GROUPS[1] * ~episode.regression.isnan().all(-1, keepdim=True)
    # With nothing to borrow, an estimate can be off by as much as the data vary.
    spread = base_and_spread(episode)[1]
    spread = spread.where(episode.has_references, spread.clamp(min=1))
    return spread * batch.unit, group
