"""Linear regression of each series on related ones, whichever of them are present."""

import torch
from torch import Tensor

from stgraph.nn.episode import first_known

LEAST_ROWS = 24
_MOST_ROWS = 8192


class NeighbourRegression:
    """Keeps the joint mean and covariance of each series and its M candidates, once asked for.

    Args:
        values: `[N, C, T]`, NaN where missing.
        candidates: `[N, M]` indices into `values`.
        usable: `[N, T]`, the steps of each series to learn from.
    """

    def __init__(self, values: Tensor, candidates: Tensor, usable: Tensor) -> None:
        shape = (len(candidates), values.shape[1], 1 + candidates.shape[1])
        self.mean = values.new_full(shape, torch.nan)
        self.covariance = values.new_zeros((*shape, shape[-1]))
        self._data, self._fitted = (values, candidates, usable), set[int]()

    def _fit(self, series: int) -> None:
        values, candidates, usable = self._data
        members = torch.cat([torch.tensor([series]), candidates[series]])
        for channel, own in enumerate(values[series]):
            rows = (usable[series] & ~own.isnan()).nonzero()[:, 0]
            if len(rows) >= LEAST_ROWS:
                rows = rows[:: -(-len(rows) // _MOST_ROWS)]
                moments = _moments(values[members[:, None], channel, rows])
                self.mean[series, channel], self.covariance[series, channel] = moments
        self._fitted.add(series)

    def predict(self, series: Tensor, slots: Tensor, readings: Tensor) -> Tensor:
        """Estimates `[B, C, T]` from the `readings [B, C, K, T]` of the candidates `slots [B, K]`.

        They are NaN for a series without history, and at a step where no candidate is present.
        """
        for each in set(series.tolist()) - self._fitted:
            self._fit(each)
        members = torch.cat([torch.zeros_like(slots[:, :1]), slots + 1], 1)[:, None]
        mean = self.mean[series].take_along_dim(members, -1)
        covariance = self.covariance[series].take_along_dim(members[..., None], -2)
        covariance = covariance.take_along_dim(members[..., None, :], -1)
        anomalies = (readings - mean[..., 1:, None]).mT
        present = ~anomalies.isnan()
        # Sensors stay down for a while, so solve only at the steps where the pattern changes.
        changes = (present != present.roll(1, -2)).any(-1)
        changes[..., 0] = True
        batch, channel, _ = changes.nonzero().T
        joint, used = covariance[batch, channel], present[changes]
        system = joint[:, 1:, 1:] * (used[:, None] & used[..., None]) + torch.diag_embed(~used)
        weights = torch.linalg.solve(system, joint[:, 0, 1:] * used)
        weights = weights[changes.flatten().cumsum(0) - 1].view(anomalies.shape)
        estimate = mean[..., :1] + (anomalies.nan_to_num() * weights).sum(-1)
        return estimate.where(present.any(-1), torch.nan)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and regularised covariance of the rows of `x [1 + M, T]`; only row 0 is complete."""
    enough = (~x.isnan()).sum(1, keepdim=True) >= LEAST_ROWS
    x = x.where(enough, torch.nan)
    mean = x.nanmean(1, keepdim=True)
    scale = first_known((x - mean).square().nanmean(1, keepdim=True).sqrt(), 0.0)
    scale = scale.where(scale > 1e-12 * mean.abs(), 1.0)
    z = (x - mean) / scale
    # Pairwise covariances need not be positive definite. Fill each gap from the common signal.
    common = z[1:].nanmean(0).nan_to_num()
    seen = ~z.isnan()
    offset = (common * seen).sum(1, keepdim=True) / seen.sum(1, keepdim=True)
    centred = common - offset
    slope = (z * centred).nansum(1) / (centred * seen).square().sum(1).clamp(min=1e-12)
    z = first_known(z, slope[:, None] * centred, 0.0)
    ridge = (0.002 + 2 / seen.sum(1).clamp(min=1)).diag()
    covariance = (z.cov(correction=0) + ridge) * scale * scale.T
    return (mean + scale * z.mean(1, keepdim=True))[:, 0], covariance
