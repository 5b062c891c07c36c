"""Faults that show in the outline of a whole record, where single readings say too little."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stgraph.faults.courses import Courses
from stgraph.faults.estimate import centred
from stgraph.faults.ranges import LEAST_GAIN, SHORTEST, TAIL, blocks, knees, logs, median, quantiles
from stgraph.faults.shapes import Shape, Shapes, best_shapes
from stgraph.faults.table import Fault
from stgraph.faults.units import is_conversion

_MOST_ROWS = 128  # a longer record is searched in bins
_BINS = 96
_FEWEST_BINS = 4  # of a fault
_FEWEST_SENSORS = 4
_FILLED = 0.7  # of a bin's steps, and of a fault's rows
_RESTING = 0.01  # of the readings are zero
_IDLE = 6  # rows of zeros at an end
_ALIKE = 1.5  # the likeness of counts that say something about each other
_LEAST_DRIFT = 1.5  # deviations
_LEAST_SPIKE = 3.5
_JUMP = 6  # times the step that is exceeded once in twenty

# Scores are those of `Shape`.
_MARGIN = 2  # of evidence, by which another shape may beat a ramp
_RAMP_SCORE = 1.15
_OFFSET_SCORE = 2.5
_SPIKE_SCORE = 1.3
_SPIKE_RATIO_SCORE = 0.6


def outlined(series: np.ndarray, *, counts: bool, wander: bool) -> Iterator[Fault]:
    """The plainest wrong gain, drift or spike of each sensor of `[N, T]` that has one.

    If the series `wander` apart, only what ends or starts with a jump is a fault.
    """
    size = 1 if series.shape[1] <= _MOST_ROWS else -(-series.shape[1] // _BINS)
    x = _without_idle_ends(_in_bins(series, size) if size > 1 else series)
    logged = logs(x)
    moving = np.fmax.reduce(logged, axis=1) > np.fmin.reduce(logged, axis=1)
    columns = np.flatnonzero(moving & (np.count_nonzero(~np.isnan(x), axis=1) >= 3 * SHORTEST))
    if len(columns) < _FEWEST_SENSORS:
        return
    x, shortest = x[columns], max(-(-SHORTEST // size), _FEWEST_BINS)
    views = [Courses(x), Courses(logged[columns])] if np.mean(x < 0) < TAIL else [Courses(x)]
    if counts and views[-1].likeness < _ALIKE:
        return
    for at, shapes in best_shapes(views, len(x), x.shape[1], shortest):
        outline = _Outline(series[columns[at]], x[at], size, *shapes)
        if wander:
            options = [one for one in (outline.gains() + outline.ramps()) if outline.jumps(*one)]
        else:
            options = (outline.gains() or outline.offsets()) + outline.ramps()
        if options := [one for one in options or outline.spikes() if outline.is_filled(one[0])]:
            shape, kind = max(options)
            yield Fault(columns[at], *outline.steps_of(shape), kind)


@dataclass(frozen=True)
class _Outline:
    """One sensor's `readings`, their rows `x` of `size` steps, and the shapes of `x` and its logs.

    The methods that are named for a fault give the shapes that are one, with their kind.
    """

    readings: np.ndarray
    x: np.ndarray
    size: int
    plain: Shapes
    logged: Shapes | None = None

    def gains(self) -> list[tuple[Shape, str]]:
        if not self.logged or (step := self.logged.step).score < 1:
            return []
        inside, outside = map(median, self._sides(step))
        large = abs(step.size) > np.log(LEAST_GAIN) and inside > 0 < outside
        if not (large and step.beats(self.logged.burst)):
            return []
        return [(step, "units" if is_conversion(float(inside / outside)) else "gain")]

    def offsets(self) -> list[tuple[Shape, str]]:
        """In bins only. Among single readings, `departures` tells them from real changes."""
        step = self.plain.step
        if self.size == 1 or step.score < _OFFSET_SCORE or not step.beats(self.plain.burst):
            return []
        large = abs(step.size) > self._deviation(step)
        return [(step, "drift")] if large and median(self._sides(step)[0]) != 0 else []

    def ramps(self) -> list[tuple[Shape, str]]:
        found = []
        for shapes in filter(None, (self.plain, self.logged)):
            ramp, rivals = shapes.ramp, (shapes.burst, shapes.step)
            if ramp.score < _RAMP_SCORE or not all(ramp.beats(one, _MARGIN) for one in rivals):
                continue
            (inside, outside), rise = self._sides(ramp), ramp.size
            if shapes is self.logged:
                knee, level = knees(self.x[None])[0, 0], median(outside)
                rise = knee * np.sinh(np.arcsinh(level / knee) + rise) - level
            fades = np.mean(inside[len(inside) // 2 :] == 0) > 0.25  # it sells no more
            if abs(rise) > _LEAST_DRIFT * self._deviation(ramp) and not fades:
                found.append((ramp, "drift"))
        return found

    def spikes(self) -> list[tuple[Shape, str]]:
        spike = self.plain.spike
        # The last row may start a new level, and what rests at zero has showers.
        if self.size > 1 or spike.score < _SPIKE_SCORE or spike.stop == len(self.x):
            return []
        # Sales multiply, so it must be rare as a ratio too.
        ratio = (self.logged or self.plain).spike
        rare = ratio.start == spike.start and ratio.score > _SPIKE_RATIO_SCORE
        large = abs(spike.size) > _LEAST_SPIKE * self._deviation(spike) and median(self.x) != 0
        return [(spike, "spike")] if rare and large and spike.beats(self.plain.burst, 0.1) else []

    def is_filled(self, shape: Shape) -> bool:
        return bool(np.mean(~np.isnan(self._sides(shape)[0])) >= _FILLED)

    def jumps(self, shape: Shape, kind: str) -> bool:
        """Whether the readings jump where `shape` does, as those of a walk never do."""
        steps, (start, stop) = np.abs(np.diff(self.readings)), self.steps_of(shape)
        edges = [
            row for row in ([stop] if kind == "drift" else [start, stop]) if 0 < row <= len(steps)
        ]
        least = _JUMP * quantiles(steps, [1 - TAIL])[0]
        near = [steps[max(row - 1 - self.size, 0) : row + self.size] for row in edges]
        return bool(edges) and all(np.any(some > least) for some in near)

    def steps_of(self, shape: Shape) -> tuple[int, int]:
        """The rows of the readings at which `shape` starts and stops."""
        return self._edge(shape.start, shape.size), self._edge(shape.stop, -shape.size)

    def _edge(self, row: int, change: float) -> int:
        """The step within a bin of `row` at which the readings change most in that direction."""
        near = self.readings[max(row - 1, 0) * self.size : (row + 1) * self.size]
        if self.size == 1 or row in (0, len(self.x)) or np.isnan(near).all():
            return min(row * self.size, len(self.readings))
        total = np.nancumsum(np.sign(change) * (near - np.nanmean(near)))
        return (row - 1) * self.size + int(total.argmin()) + 1

    def _sides(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        rows = np.s_[shape.start : shape.stop]
        return self.x[rows], np.delete(self.x, rows)

    def _deviation(self, shape: Shape) -> float:
        """Of the readings outside `shape`."""
        sound = np.delete(self.readings, np.s_[shape.start * self.size : shape.stop * self.size])
        return float(centred(sound, ~np.isnan(sound))[2][0]) or np.inf


def _in_bins(series: np.ndarray, size: int) -> np.ndarray:
    """The median of each `size` steps, which keeps an edge sharp, or the mean if zeros abound."""
    parts, padding = [], ((0, 0), (0, -series.shape[1] % size))
    for block in blocks(*series.shape):
        x = np.pad(series[block], padding, constant_values=np.nan)
        resting = np.count_nonzero(x == 0, axis=1) > _RESTING * x.shape[1]
        x = x.reshape(len(x), -1, size)
        count = np.count_nonzero(~np.isnan(x), axis=2)
        level = np.empty(count.shape)
        level[resting] = np.nansum(x[resting], axis=2) / np.maximum(count[resting], 1)
        level[~resting] = median(x[~resting])
        parts.append(np.where(count >= _FILLED * size, level, np.nan))
    return np.vstack(parts)


def _without_idle_ends(x: np.ndarray) -> np.ndarray:
    """Before a launch and after a withdrawal there is no course."""
    x, moved = x.copy(), np.abs(x) > 0
    for side in np.s_[:, :], np.s_[:, ::-1]:
        idle = ~np.logical_or.accumulate(moved[side], axis=1)
        x[side][idle & (idle.sum(1, keepdims=True) >= _IDLE)] = np.nan
    return x
