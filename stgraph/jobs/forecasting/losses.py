"""The loss of a network whose outputs are a median and, if it has them, a mean and two tails."""

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import TAIL
from stgraph.jobs.forecasting.scales import most_importance
from stgraph.jobs.forecasting.spread import typical
from stgraph.jobs.forecasting.windows import Encoding

_MEAN_WEIGHT = 0.2


class ForecastLoss:
    """Compares z-scores `[B, lead, N, outputs]` with the truth `[B, lead, N]`, which may be NaN."""

    def __init__(self, encoding: Encoding, outputs: int, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        target, offset = encoding.profile.target, encoding.scale.offset
        sizes = target.scale * (1 if offset is None else offset)
        usual = typical(target.scale * encoding.scale.slope(encoding.readings(0 * sizes)))
        self._plain, self._logs = outputs == 1, offset is not None
        self._most = most_importance(len(sizes))
        self._top = float(np.log1p(encoding.scale.top))
        self._mean, self._scale = tensor(target.mean * self._logs), tensor(target.scale)
        self._sizes = tensor(sizes / (sizes.mean() if self._plain else usual))

    def _relative(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """`LogScale.inverse` over the offset, plus 1, and its slope."""
        logs = scores * self._scale + self._mean
        curved = logs.clamp(0, self._top)
        slope = curved.exp()
        return slope * (1 + logs - curved), slope

    def __call__(self, forecast: Tensor, truth: Tensor) -> Tensor:
        read, truth = ~truth.isnan(), truth.nan_to_num()
        if self._plain:  # the error in the data's units, as published
            return ((forecast[..., 0] - truth).abs() * (self._sizes * read)).mean()
        median, mean, low, high = forecast.unbind(-1)
        sizes, excess = self._sizes, mean.detach() - truth
        if self._logs:
            found, slope = self._relative(mean.detach())
            excess = (found - self._relative(truth)[0]) / (slope * self._scale)
            sizes = sizes * slope
        # Its gradient is the error of the mean in the data's units, so the mean has no bias there.
        loss = (median - truth).abs() + _MEAN_WEIGHT * excess * mean
        for quantile, share in ((low, TAIL), (high, 1 - TAIL)):
            error = truth - quantile
            loss = loss + error * (share - (error < 0).to(error.dtype))
        return (loss * (sizes.sqrt().clamp_max(self._most) * read)).mean()
