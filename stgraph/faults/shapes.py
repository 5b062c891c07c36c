"""The spike, the burst, the step and the ramp that fit each sensor's course best."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stgraph.faults.courses import Courses
from stgraph.faults.ranges import MOST_SUSPECTS, sample_rows

_RAMP_LENGTHS = 9
_SAMPLE = 64  # sensors, which tell what evidence is usual
_SUSPECTS = 0.17  # of the sensors are fitted with care
_LEAST_EVIDENCE = 9
_OVER_USUAL = 2.2  # times the evidence of the median sensor


class Shape(NamedTuple):
    """A change of `size` in the rows `start:stop`. A `score` of 1 is unusual in its network."""

    evidence: float
    score: float
    start: int
    stop: int
    size: float

    def beats(self, other: "Shape", margin: float = 0) -> bool:
        """Whether it is the better account of its rows."""
        apart = other.stop < self.start or other.start > self.stop
        return apart or self.evidence + margin > other.evidence


class Shapes(NamedTuple):
    """A burst is a step that is too short for a fault, such as a promotion."""

    spike: Shape
    burst: Shape
    step: Shape
    ramp: Shape


def best_shapes(
    views: list[Courses], sensors: int, length: int, shortest: int
) -> Iterator[tuple[int, tuple[Shapes, ...]]]:
    """The most suspect columns, with their shapes in each of `views` of one network."""
    spans, tables = _families(length, shortest)
    columns, sample = np.arange(sensors), sample_rows(sensors, _SAMPLE)
    if sensors > 2 * _SAMPLE:
        few = [tables[0], tables[2][::3], tables[3]]
        rough = [one.evidence for view in views for one in view.match(few, columns, rough=True)]
        worst = np.max([evidence / max(np.median(evidence), 1) for evidence in rough], axis=0)
        most = min(round(_SUSPECTS * sensors), MOST_SUSPECTS)
        columns = np.union1d(sample, np.argsort(-worst)[:most])
    fitted = []
    for view in views:
        families = []
        for span, (evidence, at, size) in zip(spans, view.match(tables, columns), strict=True):
            usual = np.median(evidence[np.isin(columns, sample)])
            score = evidence / max(_LEAST_EVIDENCE, _OVER_USUAL * usual)
            families.append(map(Shape, evidence, score, *span[at].T.tolist(), size))
        fitted.append(map(Shapes, *families))
    return zip(columns.tolist(), zip(*fitted, strict=True), strict=True)


def _families(length: int, shortest: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each field of `Shapes`, `[M, 2]` starts and stops, and the `[M, T]` shapes."""
    every = np.column_stack(np.triu_indices(length + 1, 1))
    width, rows = every[:, 1] - every[:, 0], np.arange(length)
    spans = [
        every[width == 1],
        every[width < shortest],
        every[(width >= shortest) & (2 * width <= length)],
        every[np.isin(width, np.geomspace(shortest, length / 2, _RAMP_LENGTHS).round())],
    ]
    tables = [((rows >= span[:, :1]) & (rows < span[:, 1:])).astype(np.float32) for span in spans]
    tables[-1] *= (rows + 1 - spans[-1][:, :1]) / np.diff(spans[-1])
    return spans, tables
