"""The forecasting tests that stgraph and its rivals share: one fit, and evenly spread origins."""

from typing import NamedTuple

import numpy as np


class Protocol(NamedTuple):
    """`known` are channels of the readings, and `calendar` shared inputs, that are known ahead."""

    horizon: int
    origins: int
    known: tuple[str, ...] = ()
    calendar: tuple[str, ...] = ()

    def first_rows(self, rows: int) -> np.ndarray:
        """The first row of each forecast. The fit sees the rows before the earliest."""
        first = np.linspace(int(0.8 * rows), rows - self.horizon, self.origins)
        return np.unique(first.round().astype(int))


_EVENTS: tuple[str, ...] = (
    "easter_day",
    "good_friday",
    "new_year",
    "christmas",
    "labor_day",
    "independence_day",
)
_EVENTS += ("revolution_day_memorial", "regional_games", "fifa_u_17_world_cup")
_EVENTS += ("football_gold_cup", "beer_capital", "music_fest")

PROTOCOLS = {
    "orange-juice": Protocol(4, 6, ("price", "deal", "feat")),
    "gefcom-wind": Protocol(24, 48, ("u10", "v10", "u100", "v100")),
    "stallion-beer": Protocol(6, 6, calendar=_EVENTS),
    "hospital": Protocol(12, 6),
    "bay-bikes": Protocol(24, 16, calendar=("holiday",)),
    "flu-germany": Protocol(4, 16),
    "danube-flow": Protocol(3, 48),
    "aqi36": Protocol(24, 16),
    "irish-wind": Protocol(3, 48),
}


def interval_score(truth: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """Of 80% intervals: the mean width, plus 10 times any miss."""
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return float(np.nanmean(upper - lower + 10 * miss))
