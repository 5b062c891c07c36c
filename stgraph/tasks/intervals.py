"""Split-conformal prediction intervals."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from stgraph.errors import InputError

_KEPT_ERRORS = 2000


def check_level(level: float | None) -> None:
    """Levels are percentages; 0.9 is far more likely a slip than a wish for a 0.9% interval."""
    if level is not None and not (isinstance(level, Real) and 1 <= level <= 99.9):
        raise InputError(f"level must be a percentage from 1 to 99.9, such as 90; not {level!r}")


@dataclass(frozen=True)
class Calibration:
    """Held-out absolute errors, each divided by the spread expected for its cell.

    The spread carries what makes an interval wide (distance, horizon); the errors carry its size.
    """

    errors: np.ndarray  # ascending order statistics, evenly thinned

    @classmethod
    def fit(
        cls, truth: np.ndarray, estimate: np.ndarray, spread: np.ndarray | float = 1.0
    ) -> "Calibration":
        errors = np.abs(estimate - truth) / spread
        errors = np.sort(errors[np.isfinite(errors)]).astype(np.float64)
        if errors.size > _KEPT_ERRORS:
            ranks = np.arange(1, _KEPT_ERRORS + 1) * (errors.size + 1) // (_KEPT_ERRORS + 1)
            errors = errors[ranks - 1]
        return cls(errors)

    def supports(self, level: float) -> bool:
        """Whether enough errors were held out for `level`."""
        return self._rank(level) <= self.errors.size

    def _rank(self, level: float) -> int:
        return math.ceil((self.errors.size + 1) * level / 100 - 1e-9)

    def bounds(
        self, estimate: np.ndarray, spread: np.ndarray | float, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the `level`% interval around `estimate`."""
        check_level(level)
        if not self.supports(level):
            raise InputError(
                f"{self.errors.size} held-out readings are too few to calibrate "
                f"{level:g}% intervals: fit on more sensors or rows, or lower the level"
            )
        half = self.errors[self._rank(level) - 1] * spread
        return estimate - half, estimate + half
