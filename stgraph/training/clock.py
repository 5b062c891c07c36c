"""Fitting a training stage, its validations included, into the time that it is allowed."""

import math
import time

from stgraph.training.ranks import largest
from stgraph.training.run import Run

_TRAINING_PER_VALIDATION = 3  # the least ratio of their times, under a limit


class Clock:
    """Its answers are the same on every rank, so all must ask at the same points."""

    def __init__(self, run: Run, share: float, start: float) -> None:
        """`share` is of the run's time left; `start` is the progress made before a resume."""
        self._run, self._start = run, start
        self._began, self._allowed = time.monotonic(), run.seconds_left() * share
        self.limited = bool(largest(self._allowed < math.inf))
        self.validation_seconds = 0.0
        self._step_seconds = 0.0

    def progress(self, step_began: float | None = None) -> float:
        """How far the schedule must be by now: 1 when only the last validation still fits."""
        now = time.monotonic()
        if step_began is not None:
            # The quickest step is the guide, since the first ones pay for warming up.
            self._step_seconds = min(self._step_seconds or math.inf, now - step_began)
        usable = self._allowed - self.validation_seconds - self._step_seconds / 2
        spent = (now - self._began) / usable if usable > 0 else 1.0
        share = self._start + (1 - self._start) * spent
        share = largest(math.inf if self._run.interrupted else share)
        self._run.interrupted |= share == math.inf
        return share

    def shortest_round(self) -> float:
        """The least progress between validations, so that they leave most of the time to train."""
        seconds = (1 + _TRAINING_PER_VALIDATION) * self.validation_seconds
        return largest(seconds / self._allowed if self._allowed else 1.0)

    def affords_validation(self) -> bool:
        """Whether one more fits, beside the last one."""
        left = self._began + self._allowed - time.monotonic()
        return not largest(left < 2 * self.validation_seconds)
