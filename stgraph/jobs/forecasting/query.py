"""What a forecasting method learns from, and what it is asked."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stgraph.baselines.forecasting import best_period
from stgraph.core.records import record
from stgraph.data.candidates import find_candidates
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile, periods_of, scaler_of
from stgraph.jobs.forecasting import recipes
from stgraph.jobs.forecasting.inputs import KnownInputs, SensorFacts
from stgraph.jobs.forecasting.scales import LogScale
from stgraph.jobs.records import Scaler
from stgraph.training.run import Run

record("forecasting.profile")(Profile)

_MOST_EXAMPLES = 40_000
_LOG_GAIN = 0.02
_CANDIDATE_CELLS = 10**7
_CANDIDATE_TIME = 0.2  # of what is left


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
    """Rows to learn from, with what several methods derive from them.

    Attributes:
        seasons: In steps, those of the calendar that the whole file covers twice.
    """

    past: Past
    leads: np.ndarray
    window: int
    facts: SensorFacts
    seasons: tuple[int, ...] = ()

    @cached_property
    def periods(self) -> tuple[int, ...]:
        """The seasons whose readings can be looked up. Numbered steps must show their own."""
        return tuple(p for p in self.seasons if p <= len(self.past)) or periods_of(self.past)

    @cached_property
    def scaler(self) -> Scaler:
        return scaler_of(self.past.values)

    @property
    def usual(self) -> np.ndarray:
        """`[N]`: each sensor's mean."""
        return self.scaler.mean[0, :, 0]

    @cached_property
    def profile(self) -> Profile:
        return Profile.fit(self.past, self.scaler)

    @cached_property
    def known(self) -> KnownInputs:
        return KnownInputs.fit(self.past)

    @cached_property
    def scale(self) -> LogScale:
        return LogScale.fit(self.past.values[..., 0], _LOG_GAIN)

    @property
    def scaled(self) -> "TrainingData":
        """The same, with the readings on `scale`."""
        return self if self.scale.offset is None else self._logarithms

    @cached_property
    def _logarithms(self) -> "TrainingData":
        return replace(self, past=self.scale.past(self.past))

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
        return best_period(*self.sample, self.periods, self.usual)

    def candidates(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """`[N, K]` each: every sensor's likeliest sources, and their logits. Found once."""
        if "_candidates" not in vars(self):
            past, profile, facts = self.scaled.past, self.scaled.profile, self.facts
            sensors = past.values.shape[1]
            rows = np.arange(len(past))[-max(1000, _CANDIDATE_CELLS // sensors) :]
            residual = profile.target.transform(past.values[rows[0] :, :, 0])
            residual -= profile.means(past, rows)
            vars(self)["_candidates"] = find_candidates(
                residual,
                sensors if sensors < recipes.SPARSE_FROM else recipes.CANDIDATES,
                edges=facts.edges,
                coordinates=facts.coordinates,
                geographic=facts.geographic,
                seed=run.seed,
                deadline=time.monotonic() + _CANDIDATE_TIME * run.seconds_left(),
            )
        return vars(self)["_candidates"]
