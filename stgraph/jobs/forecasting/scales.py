"""The scale on which a series is modelled, and how much it counts beside the others."""

from dataclasses import dataclass, replace

import numpy as np

from stgraph.core.records import record
from stgraph.data.past import Past, column_blocks, evenly_spread
from stgraph.jobs.forecasting.spread import known_mean, typical

_OFFSETS = (0.03, 0.1, 0.3, 1.0, 3.0)  # in units of a series' mean
_OFFSET_PER_ZEROS = 1.5  # the least offset, over the share of zeros
_SAMPLE = 2_000, 200  # rows, sensors
_SHORT_TAIL = 0.25  # a normal variable's is about 0.5 or more
_HEADROOM = 2.0  # over the highest reading
_MOST_IMPORTANCE = 6.0


def most_importance(sensors: int) -> float:
    """Among few sensors, one in other units must not decide for the rest."""
    return float(np.clip(sensors**0.5 / 2, 1, _MOST_IMPORTANCE))


def importance(sizes: np.ndarray, usual: float, sensors: int) -> np.ndarray:
    """The weight of an error that is measured in units of `sizes`.

    In the data's own units small series would not count, and on equal terms large ones too little.
    """
    return np.minimum(np.sqrt(sizes / usual), most_importance(sensors))


def _bounded(values: np.ndarray) -> bool:
    """Whether most series `[T, N]` crowd towards a top, as shares of a capacity do."""
    middle, high, top = np.nanquantile(values, [0.5, 0.95, 1], axis=0)
    return len(values) >= 100 and np.mean(top - high < _SHORT_TAIL * (high - middle)) > 0.5


@record("forecasting.log-scale")
@dataclass(frozen=True)
class LogScale:
    """`log(1 + x / offset)` for each sensor or, with None, `x`.

    It goes on as a line below 0 and above `top` offsets, so that no extrapolation explodes.
    """

    offset: np.ndarray | None = None
    top: float = 0.0

    @classmethod
    def fit(cls, values: np.ndarray, least_gain: float) -> "LogScale":
        """Logarithms of `values [T, N]`, if they make the changes from row to row more alike.

        `least_gain` is in the mean log-likelihood of those changes, as Laplace variables.
        """
        if not np.fmin.reduce(values, axis=None) >= 0:
            return cls()
        mean = known_mean(values, 0)
        mean = np.where(mean > 0, mean, typical(mean))
        columns = evenly_spread(np.arange(len(mean)), _SAMPLE[1])
        rows = evenly_spread(np.arange(1, len(values)), _SAMPLE[0])
        before, after = (values[np.ix_(at, columns)] / mean[columns] for at in (rows - 1, rows))
        plain = known_mean(np.abs(after - before), 0)
        if not (plain > 0).any():
            return cls()
        before, after, plain = before[:, plain > 0], after[:, plain > 0], plain[plain > 0]

        def gain(offset: float) -> float:
            logs = np.log(after + offset)
            change = known_mean(np.abs(logs - np.log(before + offset)), 0)
            return float(np.mean(np.log(plain / (change + 1e-300)) - known_mean(logs, 0)))

        # Ties at zero would make the smallest offset look best.
        least = _OFFSET_PER_ZEROS * (after == 0).sum() / (after == after).sum()
        gains = {offset: gain(offset) for offset in {max(x, least) for x in _OFFSETS}}
        best = max(gains, key=gains.__getitem__)
        if gains[best] <= least_gain or _bounded(after):
            return cls()
        # A single unit of a rare count must not become a huge logarithm.
        unit = values.min(0, where=values > 0, initial=np.inf)
        unit = np.where((values == 0).any(0) & np.isfinite(unit), unit, 0)
        offset = np.maximum(best * mean, unit / 2)
        return cls(offset, _HEADROOM * float(np.nanmax(np.fmax.reduce(values) / offset)))

    def of(self, columns: np.ndarray | slice) -> "LogScale":
        return self if self.offset is None else LogScale(self.offset[columns], self.top)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Of `[..., N]`."""
        if self.offset is None:
            return values
        ratio = values / self.offset
        curved = ratio.clip(0, self.top)
        return np.log1p(curved) + (ratio - curved) / (1 + curved)

    def inverse(self, logs: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return logs
        curved = logs.clip(0, np.log1p(self.top))
        ratio = np.expm1(curved)
        return self.offset * (ratio + (logs - curved) * (1 + ratio))

    def slope(self, values: np.ndarray) -> np.ndarray:
        """Of `inverse`, where it gives `values`."""
        if self.offset is None:
            return np.ones_like(values)
        return self.offset + values.clip(0, self.top * self.offset)

    def channels(self, values: np.ndarray) -> np.ndarray:
        """`values [..., N, C]`, with the first channel on this scale."""
        if self.offset is None:
            return values
        return np.concatenate([self.forward(values[..., 0])[..., None], values[..., 1:]], -1)

    def past(self, past: Past) -> Past:
        if self.offset is None:
            return past
        values = np.empty_like(past.values)
        for block in column_blocks(values):
            values[:, block] = self.of(block).channels(past.values[:, block])
        return replace(past, values=values)
