"""The distribution of each cell's reading, from which every number in a result is taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from stgraph.core.correlation import Correlation
from stgraph.core.error_scale import ErrorScale
from stgraph.core.limits import Limits
from stgraph.core.method import Cells, Estimate
from stgraph.core.records import record
from stgraph.errors import InputError, option

SCORES = np.linspace(-3.3, 3.3, 23)
"""Normal scores at which a distribution is sampled for its moments."""

_LEAST_WIDTH = 0.01  # of the scale
_HOLDS_MEAN = 0.4  # from this far off the median on, a quantile lies beyond the mean too
_LOW_TAIL = 3.0  # a learned low quantile that clears the limit says more than the mean does
_HALVINGS = 14


class Distribution:
    """An array of distributions. Subclasses give `mean`, `median`, `scale` and `raw_quantile`.

    Attributes:
        ends: The lowest and the highest possible value.
        scale: About the size of an error; 0 where the value is certain.
    """

    mean: np.ndarray
    median: np.ndarray
    scale: np.ndarray
    ends: Sequence[np.ndarray]

    def raw_quantile(self, p: Any) -> np.ndarray:
        """At the probability `p`, a number or an array. It may stay level as `p` rises."""
        raise NotImplementedError

    def quantile(self, p: float) -> np.ndarray:
        """As `raw_quantile`, but intervals always have a width, and from 80% on hold the mean."""
        if p == 0.5:
            return self.median
        side, outward = (1, np.maximum) if p > 0.5 else (-1, np.minimum)
        reach = abs(p - 0.5)
        towards_mean = outward(self.mean - self.median, 0) * min(reach / _HOLDS_MEAN, 1.0)
        least = self.median + towards_mean + side * _LEAST_WIDTH * reach * self.scale
        return outward(self.raw_quantile(p), np.clip(least, *self.ends))

    def above(self, threshold: float) -> np.ndarray:
        """The probability of a value above `threshold`."""
        p = np.zeros(self.mean.shape)
        for halving in range(1, _HALVINGS + 1):
            p += 0.5**halving * (self.raw_quantile(p + 0.5**halving) <= threshold)
        return np.where(p >= 1 - 0.5**_HALVINGS, 0.0, 1 - p)


@record("calibration")
@dataclass(frozen=True)
class Calibration:
    """Turns an estimate into a distribution, with what held-out errors showed.

    The errors' shape depends on a key: the mean or, where readings pile up at the lower limit,
    the logarithm of its distance from there in units of the scale. It is known at a few `keys`,
    and interpolated between them.

    Attributes:
        errors: `[key, rank]`, evenly spaced quantiles of the errors in units of their side's scale.
        at_limits: `[2, key]`, the chance of a reading at the lower and at the upper limit.
        bias: `[key]`, what the mean lacks, in units of the scale.
        median_shift: How far the median moves from the estimate's own to that of `errors`.
        whole: Whether the median is rounded, as suits small counts.
    """

    errors: np.ndarray
    limits: Limits = Limits()
    scale: ErrorScale = ErrorScale()
    keys: np.ndarray = field(default_factory=lambda: np.zeros(1))
    at_limits: np.ndarray = field(default_factory=lambda: np.zeros((2, 1)))
    bias: np.ndarray = field(default_factory=lambda: np.zeros(1))
    median_shift: float = 0.0
    whole: bool = False
    correlation: Correlation = field(default_factory=Correlation.complete)

    @classmethod
    def symmetric(cls, sizes: np.ndarray, **others: Any) -> "Calibration":
        """From the ascending sizes of errors, which are taken to fall either way alike."""
        return cls(np.concatenate([-sizes[::-1], [0.0], sizes])[None], **others)

    def supports(self, p: float) -> bool:
        """Whether enough errors were held out for the quantile at `p`."""
        count = self.errors.shape[1]
        return (count + 1) * max(p, 1 - p) <= count + 1e-9

    def require(self, p: float, name: str) -> None:
        if not self.supports(p):
            raise InputError(
                f"{self.errors.shape[1] // 2} held-out readings are too few to calibrate "
                f"{option(name)}: fit on more sensors or rows, or ask for less of the tails",
                name,
            )

    def key(self, estimate: Estimate, above: np.ndarray) -> np.ndarray:
        """`above` is the scale of errors above the estimate."""
        if not self.at_limits[0].any():
            return estimate.mean
        clear = np.maximum(estimate.mean - self.limits.low, 0)
        if estimate.low is not None:
            clear += _LOW_TAIL * np.maximum(estimate.low - self.limits.low, 0)
        return np.log(clear / np.where(above > 0, above, 1) + 1e-3)


class Calibrated(Distribution):
    """The distributions of a query's cells. Each part is worked out when it is first needed."""

    def __init__(
        self,
        calibration: Calibration,
        estimate: Estimate,
        cells: Cells,
        scales: list[np.ndarray] | None = None,
    ) -> None:
        self.calibration, self.estimate, self.cells = calibration, estimate, cells
        if scales is not None:
            vars(self)["sides"] = scales

    def part(self, axis: int, span: slice) -> "Calibrated":
        """Some rows or some columns of `[T, N]` cells."""

        def cut(values: Any) -> Any:
            varies = np.ndim(values) >= 2 - axis and np.shape(values)[axis - 2] > 1
            return values[(..., span, *[slice(None)] * (1 - axis))] if varies else values

        return Calibrated(self.calibration, self.estimate.map(cut), self.cells.each(cut))

    @cached_property
    def ends(self) -> Sequence[np.ndarray]:  # type: ignore[override]
        ends, certain = self.calibration.limits.at(self.cells), np.equal(self.cells.spread, 0)
        return [np.where(certain, self.estimate.mean, x) for x in ends] if certain.any() else ends

    @cached_property
    def sides(self) -> list[np.ndarray]:
        return self.calibration.scale.at(self.estimate, self.cells, self.calibration.limits)

    @cached_property
    def scale(self) -> np.ndarray:  # type: ignore[override]
        return (self.sides[0] + self.sides[1]) / 2

    @cached_property
    def _between(self) -> tuple[Any, Any]:
        """The key below each cell's own, and the share of the way to the next."""
        keys = self.calibration.keys
        if len(keys) == 1:
            return 0, 0.0
        key = self.calibration.key(self.estimate, self.sides[1])
        position = np.interp(key, keys, np.arange(len(keys)))
        below = np.minimum(position.astype(np.intp), len(keys) - 2)
        return below, position - below

    def _by_key(self, values: np.ndarray) -> Any:
        below, share = self._between
        return values[below] + share * np.append(np.diff(values), 0)[below]

    @cached_property
    def at_limits(self) -> list[Any]:
        """The chances of a reading at the lower and at the upper limit."""
        pairs = zip(self.calibration.at_limits, self.ends, strict=True)
        return [self._by_key(x) * np.isfinite(end) if x.any() else 0.0 for x, end in pairs]

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        mean, bias = self.estimate.mean, self.calibration.bias
        if bias.any():
            mean = mean + self._by_key(bias) * self.scale
        return np.clip(mean, *self.ends)

    @cached_property
    def median(self) -> np.ndarray:  # type: ignore[override]
        median, shift = (
            np.clip(self.estimate.centre, *self.ends),
            self.calibration.median_shift,
        )
        if shift:
            median = median + shift * (self.raw_quantile(0.5) - median)
        return np.clip(median.round(), *self.ends) if self.calibration.whole else median

    def raw_quantile(self, p: Any) -> np.ndarray:
        errors, (at_low, at_high) = self.calibration.errors, self.at_limits
        inside = (p - at_low) / np.maximum(1 - at_low - at_high, 1e-9)
        # Ranks round outwards, as in split conformal prediction.
        position = (errors.shape[1] + 1) * inside
        rank = np.where(inside > 0.5, np.ceil(position - 1e-9), np.floor(position + 1e-9))
        rank = np.clip(rank - 1, 0, errors.shape[1] - 1).astype(np.intp)
        below, share = self._between
        if rank.ndim and len(errors) > 1:
            error = errors[below, rank] * (1 - share) + errors[below + 1, rank] * share
        else:
            error = errors[0, rank] if rank.ndim else self._by_key(errors[:, rank])
        error = error * np.where(error < 0, *self.sides)
        if np.any(self.cells.noise):
            # Independent errors add in squares.
            noise = self.cells.noise * special.ndtri(p)
            total = error * np.abs(error) + noise * np.abs(noise)
            error = np.sign(total) * np.sqrt(np.abs(total))
        value = self.estimate.centre + error
        if np.ndim(inside) and self.calibration.at_limits.any():
            value = np.where(inside <= 0, -np.inf, np.where(inside >= 1, np.inf, value))
        return np.clip(value, *self.ends)


def weights_of_scores() -> np.ndarray:
    """The probability for which each of `SCORES` stands."""
    density = np.exp(-np.square(SCORES) / 2)
    return density / density.sum()
