"""The forecasting tests that stgraph and its rivals share: one fit, and evenly spread origins."""

from typing import NamedTuple

import numpy as np


class Protocol(NamedTuple):
    horizon: int
    origins: int
    known: tuple[str, ...] = ()

    def first_rows(self, rows: int) -> np.ndarray:
        """The first row of each forecast. The fit sees the rows before the earliest."""
        first = np.linspace(int(0.8 * rows), rows - self.horizon, self.origins)
        return np.unique(first.round().astype(int))


PROTOCOLS = {
    "orange-juice": Protocol(4, 6, ("price", "deal", "feat")),
    "gefcom-wind": Protocol(24, 48, ("u10", "v10", "u100", "v100")),
    "stallion-beer": Protocol(6, 6),
    "hospital": Protocol(12, 6),
    "bay-bikes": Protocol(24, 16),
    "flu-germany": Protocol(4, 16),
    "danube-flow": Protocol(3, 48),
    "aqi36": Protocol(24, 16),
    "irish-wind": Protocol(3, 48),
}


def interval_score(truth: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """Of 80% intervals: the mean width, plus 10 times any miss."""
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return float(np.nanmean(upper - lower + 10 * miss))
