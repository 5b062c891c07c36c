"""The fault that accounts for a sensor's departure from its estimate, if there is one.

A departure alone is no fault: it may be a jam, a plume or a promotion. It is named only if one
simple change of the estimate (a ramp, an offset, a factor or a shift in time) restores the fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stgraph.faults.clocks import best_lags, shifted
from stgraph.faults.estimate import Estimates, correlation
from stgraph.faults.ranges import SHORTEST, TAIL, best_span, quantiles, sample_rows
from stgraph.faults.table import Fault
from stgraph.faults.units import TEMPERATURES, is_conversion, is_lopsided

_FITTED_ROWS = 3000
_RAMP_STARTS = 32
_LEAST_FACTOR = 1e-7
_LARGEST_ERROR = 100  # of the noise, in the fit of a ramp
_CONVERSION_BONUS = 1.03  # on its evidence, since it has no free parameter
_MOST_AUTOCORRELATION = 0.9
_LEAST_LOSS = 0.4  # of a reading, which its noise leaves under any explanation


class Marks(NamedTuple):
    """How well an explanation does.

    Attributes:
        score: The excess error at its worst, over the median sensor's at its worst.
        effect: How far the explanation moves the estimate, in units of the noise.
        size: The same, in deviations of the readings.
        removed: The share of the error that it removes.
        follows: Its correlation with the readings.
        evidence: Its log likelihood ratio, divided by the errors' correlation time.
    """

    score: float = 0
    effect: float = 0
    size: float = 0
    removed: float = 0
    follows: float = -1
    evidence: float = -np.inf

    def reach(self, *bars: "Marks") -> bool:
        return any(all(np.greater_equal(self, bar)) for bar in bars)


# A fault is either large or long. Any of these bars will do.
_LARGE = Marks(score=3, effect=2.5, size=1.65, removed=0.5, follows=0.5)
_CLEAR = Marks(score=3, effect=2.5, removed=0.5, follows=0.5, evidence=18)
_STEADY = Marks(score=3, effect=2.5, removed=0.5, evidence=45)
_LONG = Marks(score=2, effect=1.3, removed=0.5, evidence=70)
_SHIFT_LARGE = Marks(effect=1.5, removed=0.35, follows=0.7, evidence=20)
_SHIFT_LONG = Marks(size=0.4, removed=0.2, follows=0.45, evidence=35)
_SHIFT_FAINT = Marks(removed=0.2, follows=0.45, evidence=60)
_SHIFT_EXACT = Marks(score=2.5, size=0.4, removed=0.55, follows=0.9, evidence=10)


class Window(NamedTuple):
    """Rows in which a sensor's error is large, by the `score` of `Marks`."""

    score: float
    start: int
    stop: int


class _Explanation(NamedTuple):
    """The sensor would read `expected` in `span`, with `stretch` times the usual noise."""

    evidence: float
    span: slice
    kind: str
    expected: np.ndarray
    stretch: float = 1.0


@dataclass(frozen=True)
class _Sensor:
    """One sensor of `Estimates`, at the `rows` on which explanations are fitted."""

    rows: np.ndarray
    x: np.ndarray
    expected: np.ndarray
    noise: np.ndarray
    zero: float
    unit: float

    def loss(self, expected: np.ndarray, stretch: float = 1.0) -> np.ndarray:
        """Minus the log density of Student's t with three degrees of freedom."""
        error = (self.x - expected) / (self.noise * stretch)
        return 2 * np.log1p(error**2 / 3) + np.log(stretch)

    def tried(self, kind: str, expected: np.ndarray, stretch: float = 1.0) -> _Explanation:
        evidence, span = best_span(self.loss(self.expected) - self.loss(expected, stretch))
        return _Explanation(evidence, span, kind, expected, stretch)

    def offset(self, span: slice) -> _Explanation:
        return self.tried("drift", self.expected + np.median((self.x - self.expected)[span]))

    def gain(self, span: slice) -> _Explanation:
        x, expected = np.abs(self.x[span] - self.zero), np.abs(self.expected[span] - self.zero)
        large = expected >= np.median(expected)
        ratios = x[large] / np.maximum(expected[large], 1e-9)
        # A reading of zero has no scale. It is exact, but for the rounding of its z-score.
        scaled = ratios[x[large] > 1e-6 * abs(self.zero) + 1e-9]
        factor = float(np.median(scaled)) if len(scaled) > len(ratios) / 10 else _LEAST_FACTOR
        kind = "units" if is_conversion(factor) else "gain"
        return self.tried(kind, self.zero + factor * (self.expected - self.zero), factor)

    def conversions(self) -> Iterator[_Explanation]:
        skewed = is_lopsided(*quantiles(self.expected, [TAIL, 0.5, 1 - TAIL]))
        for scale in TEMPERATURES:
            if scale.low <= -self.zero * self.unit <= scale.high and not (skewed and scale.slight):
                moved = scale.gain * (self.expected - self.zero) + scale.offset / self.unit
                found = self.tried("units", self.zero + moved, scale.gain)
                yield found._replace(evidence=_CONVERSION_BONUS * found.evidence)

    def ramp(self, stop: int) -> _Explanation:
        """A drift that ends at `stop`. The estimate is fitted anew, since the drift bent it."""
        starts = np.linspace(0, stop - 2, _RAMP_STARTS).astype(int)
        ramps = np.maximum(self.rows - self.rows[starts, None], 0) / self.noise
        ramps[:, stop:] = 0
        base = np.column_stack([np.ones_like(self.x), self.expected]) / self.noise[:, None]
        inverse = np.linalg.solve(base.T @ base + 1e-9 * np.eye(2), base.T)
        error = np.clip((self.x - self.expected) / self.noise, -_LARGEST_ERROR, _LARGEST_ERROR)
        ramps -= ramps @ inverse.T @ base.T
        slopes = ramps @ error / np.maximum((ramps**2).sum(1), 1e-12)
        best = (slopes * (ramps @ error)).argmax()
        refitted = self.expected + base @ (inverse @ error) * self.noise
        expected = refitted + slopes[best] * ramps[best] * self.noise
        before = min(self.loss(self.expected).sum(), self.loss(refitted).sum())
        evidence = before - self.loss(expected).sum()
        return _Explanation(evidence, slice(starts[best], stop), "ramp", expected)

    def marks(self, found: _Explanation, score: float) -> Marks:
        span = part = found.span
        if found.kind == "ramp":
            part = slice((span.start + 2 * span.stop) // 3, span.stop)  # it shows at its end
        error, left = (self.x - self.expected) / self.noise, (self.x - found.expected) / self.noise
        before, after, effect = (np.nanmean(np.abs(x[part])) for x in (error, left, error - left))
        sound = np.delete(error, span) if 2 * (span.stop - span.start) < len(error) else left
        memory = np.clip(correlation(sound[1:], sound[:-1]), 0, _MOST_AUTOCORRELATION)
        x, expected = (x[span] - np.nanmean(x[span]) for x in (self.x, found.expected))
        unit = max(np.nanstd(x), 1e-9)
        return Marks(
            score,
            effect,
            np.nanmean(np.abs((error - left) * self.noise)[part]),
            1 - after / max(before * max(found.stretch, 1) ** 0.5, 1e-9),
            float(correlation(x / unit, expected / unit)),
            found.evidence * (1 - memory) / (1 + memory),
        )


def explain(found: Estimates, column: int, x: np.ndarray, window: Window) -> Fault | None:
    """The fault of the readings `x` that overlaps `window`, or None."""
    expected = found.expected[column]
    known = np.flatnonzero(~np.isnan(x + expected))
    rows = known[sample_rows(len(known), _FITTED_ROWS)]
    first, stop = np.searchsorted(rows, [window.start, window.stop])
    if stop - first < SHORTEST / 2:
        return None
    own, theirs, noise = np.array([x[rows], expected[rows], found.noise[column, rows]], float)
    sensor = _Sensor(rows, own, theirs, noise, found.zero[column], found.unit[column])

    options = []
    if lag := best_lags(x, expected, window.start, window.stop, 1)[0]:
        options.append(sensor.tried("clock", shifted(expected, lag)[rows]))
    # The other fits are slow, and mostly it is plain by now that none could reach a bar.
    room = sensor.loss(theirs).sum() - _LEAST_LOSS * len(rows)
    hopeful = window.score >= (_LONG.score if room >= _LONG.evidence else _LARGE.score)
    if not hopeful and all(shift.evidence < _SHIFT_EXACT.evidence for shift in options):
        return None
    for fit in (sensor.gain, sensor.offset):
        rough = fit(slice(first, stop))
        options.append(fit(rough.span) if rough.evidence > 0 else rough)
    options += map(sensor.ramp, sorted({stop, max(options[-1].span.stop, stop), len(rows)}))
    options += sensor.conversions()
    best = max(options, key=lambda option: option.evidence)
    span = best.span
    if span.stop - span.start < SHORTEST or span.stop <= first or span.start >= stop:
        return None

    fault = Fault(column, rows[span.start], rows[span.stop - 1] + 1, best.kind)
    bars = [_LARGE, _CLEAR, _STEADY, _LONG]
    if best.kind == "clock":
        # A short span resembles some distant one by chance, as one rush hour does another.
        steps = fault.stop - fault.start
        bars = [_SHIFT_EXACT] * int(steps >= 2 * SHORTEST) + [_SHIFT_LARGE] * int(steps > abs(lag))
        if steps > abs(lag) > 1:  # a slight lead of one step may be travel time
            bars += [_SHIFT_LONG, _SHIFT_FAINT]
    if not sensor.marks(best, window.score).reach(*bars):
        return None
    return fault._replace(kind="drift") if best.kind == "ramp" else fault
