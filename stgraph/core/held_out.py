"""Every method's estimates of the cells that validation held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stgraph.core.method import Cells, Estimate, Fold, Task
from stgraph.data.metrics import score

_KEYS = ("unit", "step", "sensor", "case", "channel", "weight")


@dataclass(frozen=True)
class HeldOut:
    """Flat arrays over the scored cells. `Fold` describes the keys."""

    truth: np.ndarray
    estimates: Mapping[str, Estimate]
    cells: Cells
    unit: np.ndarray
    step: np.ndarray
    sensor: np.ndarray
    case: np.ndarray
    channel: np.ndarray
    weight: np.ndarray

    @classmethod
    def gather(
        cls, task: Task, folds: Sequence[Fold], estimates: Mapping[str, Sequence[Estimate]]
    ) -> "HeldOut":
        """`estimates` holds each method's estimate for each of `folds`."""
        if not folds:
            keys = {key: np.zeros(0, np.int64) for key in _KEYS}
            nothing = dict.fromkeys(estimates, Estimate(np.zeros(0)))
            return cls(np.zeros(0), nothing, Cells().map(np.ravel, (0,)), **keys)
        picks = [partial(_pick, ~np.isnan(fold.truth)) for fold in folds]
        pairs = list(zip(folds, picks, strict=True))
        flat = {
            key: np.concatenate([pick(getattr(fold, key)) for fold, pick in pairs])
            for key in ("truth", *_KEYS)
        }
        number = np.concatenate([pick(index) for index, pick in enumerate(picks)])
        flat["case"] = flat["case"].astype(np.int64) * len(folds) + number
        return cls(
            estimates={
                name: Estimate.join([x.map(pick) for x, pick in zip(each, picks, strict=True)])
                for name, each in estimates.items()
            },
            cells=Cells.join([task.cells(f.query).map(pick, f.truth.shape) for f, pick in pairs]),
            **flat,
        )

    def of_channel(self, channel: int) -> "HeldOut":
        """The cells of one channel, with their units numbered from 0."""
        pick = partial(_pick, (self.channel == channel) & (self.cells.spread > 0))
        flat = {key: pick(getattr(self, key)) for key in ("truth", *_KEYS)}
        flat["unit"] = np.unique(flat["unit"], return_inverse=True)[1]
        estimates = {name: estimate.map(pick) for name, estimate in self.estimates.items()}
        return HeldOut(estimates=estimates, cells=self.cells.map(pick, self.truth.shape), **flat)

    def score(self, estimate: Estimate, metric: str) -> float:
        return score(self.truth, estimate.mean if metric == "RMSE" else estimate.centre)[metric]


def _pick(wanted: np.ndarray, values: Any) -> np.ndarray:
    return np.broadcast_to(values, wanted.shape)[wanted]
