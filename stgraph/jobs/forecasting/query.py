"""What a forecasting method learns from, and what it is asked."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stgraph.baselines.forecasting import best_period
from stgraph.core.records import record
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile
from stgraph.jobs import records  # noqa: F401 (a profile holds a scaler)

record("forecasting.profile")(Profile)

_MOST_EXAMPLES = 40_000


class Query(NamedTuple):
    """Asks for `[origin, lead, sensor]`. An origin is the last row that may be read."""

    past: Past
    origins: np.ndarray
    leads: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """`[origin, lead]`: the rows that are forecast."""
        return self.origins[:, None] + self.leads


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Rows to learn from, with what several methods derive from them."""

    past: Past
    leads: np.ndarray
    window: int

    @cached_property
    def profile(self) -> Profile:
        return Profile.fit(self.past)

    @cached_property
    def held_out_profile(self) -> np.ndarray:
        return self.profile.held_out(self.past)

    @cached_property
    def sample(self) -> Query:
        """Forecasts from across these rows, enough to fit a few numbers for each lead."""
        examples = min(_MOST_EXAMPLES, 100 * _MOST_EXAMPLES // len(self.leads))
        origins = np.arange(max(len(self.past) - 1, 1))
        most = max(8, examples // self.past.values.shape[1])
        return Query(self.past, evenly_spread(origins, most), self.leads)

    @cached_property
    def period(self) -> int:
        """The season that repeats best, or 1."""
        return best_period(*self.sample, self.profile.periods, self.profile.target.mean)
