"""What known inputs, such as a price or a holiday, do to a series."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stgraph.core import evidence
from stgraph.core.records import record
from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData

_MOST_CELLS = 200_000
_RIDGE = 10.0  # cells' worth of belief that an input does nothing
_ITERATIONS = 8
_FARTHEST = 6.0  # standard deviations of an input
_LARGEST_FACTOR = 30.0


@record("borrowing.effects")
@dataclass(frozen=True)
class Effects:
    """One regression for all series, on how each one's inputs move about its own usual values.

    Attributes:
        logged, mean, scale: `[F]`, how an input becomes a z-score. A price enters by its logarithm.
        lasting: `[F]`, the share of its variance that lies between series. So much of a series'
            mean input, such as its regular price, is taken to be part of its level.
        slopes: `[C, F]`, on the logarithm if `multiplies`, and otherwise in the readings' units.
    """

    names: list[str]
    logged: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    lasting: np.ndarray
    slopes: np.ndarray
    multiplies: bool

    @classmethod
    def fit(cls, data: SensorData, *, multiplies: bool) -> "Effects | None":
        if data.inputs is None:
            return None
        most = max(_MOST_CELLS // len(data.times), 32)
        data = data.select(np.sort(data.ids)[evidence.sample(len(data.ids), most)])
        data = data.slice(-_MOST_CELLS // len(data.ids))
        assert data.inputs is not None
        names, shape = list(data.inputs.columns), data.values.shape[:2]
        columns = [data.inputs.at(name, data.times, data.ids) for name in names]
        logged = np.array([x.shape[1] > 1 and not (x <= 0).any() for x in columns])
        x = np.dstack([np.broadcast_to(column, shape) for column in columns])
        x[..., logged] = np.log(x[..., logged])
        scaler = Scaler.fit(x, axis=(0, 1))
        z = scaler.transform(x).clip(-_FARTHEST, _FARTHEST)
        within = z - Scaler.fit(z, axis=0).mean
        count = np.maximum((z == z).sum((0, 1)), 1)
        lasting = (1 - np.nansum(np.square(within), (0, 1)) / count).clip(0, 1)
        slopes = [_slopes(np.nan_to_num(within), y.T, multiplies) for y in data.values.T]
        summary = scaler.mean.ravel(), scaler.scale.ravel(), lasting
        return cls(names, logged, *summary, np.stack(slopes), multiplies)

    def z_scores(self, number: int, values: np.ndarray) -> np.ndarray:
        if self.logged[number]:
            values = np.log(np.maximum(values, 1e-300))
        return (values - self.mean[number]) / self.scale[number]

    def centred(self, number: int, z: Tensor) -> Tensor:
        """`z [..., T]` less the part that belongs to the series' level; 0 where it is missing."""
        z = z - self.lasting[number] * z.nanmean(-1, keepdim=True)
        return z.nan_to_num().clamp(-_FARTHEST, _FARTHEST)

    def total(self, centred: list[Tensor]) -> Tensor:
        """`[B, C, T]` from each input's `[B or 1, 1, T]`."""
        slopes = torch.tensor(self.slopes).T[..., None]
        effect = torch.as_tensor(sum(x * slope for x, slope in zip(centred, slopes, strict=True)))
        bound = np.log(_LARGEST_FACTOR)
        return effect.clamp(-bound, bound) if self.multiplies else effect

    def apply(self, values: Tensor, effect: Tensor) -> Tensor:
        return values * effect.exp() if self.multiplies else values + effect


def _slopes(x: np.ndarray, y: np.ndarray, multiplies: bool) -> np.ndarray:
    """Of `y [T, N]` on `x [T, N, F]`, with a level for each series: least squares, or Poisson's."""
    seen, level = ~np.isnan(y), Scaler.fit(y, axis=0).mean
    if multiplies:
        seen &= level > 0
        y = y / np.where(level > 0, level, 1)
    y = np.where(seen, y if multiplies else y - level, 0)
    slopes, ridge = np.zeros(x.shape[-1]), np.diag(_RIDGE * np.square(x).mean((0, 1)) + 1e-3)
    for _ in range(_ITERATIONS if multiplies else 1):
        weight = seen * np.exp(x @ slopes)
        total = np.maximum(weight.sum(0), 1e-300)
        centred = x - np.einsum("tn,tnf->nf", weight / total, x)
        weight *= seen.sum(0) / total
        flat = centred.reshape(-1, len(slopes))
        gradient = (y - weight * multiplies).ravel() @ flat - ridge @ slopes
        step = np.linalg.solve((flat.T * weight.ravel()) @ flat + ridge, gradient)
        slopes += step.clip(-0.5, 0.5) if multiplies else step
    return slopes
