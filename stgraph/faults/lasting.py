"""Drift, wrong gains and other units, in a span or throughout a sensor's record."""

from collections.abc import Iterable, Iterator

import numpy as np

from stgraph.faults.departures import departures
from stgraph.faults.estimate import PREDICTABLE, Estimates
from stgraph.faults.ranges import LEAST_GAIN, MAD_TO_DEVIATION, SHORTEST, Ranges, median
from stgraph.faults.table import Fault
from stgraph.faults.units import is_conversion

_MOSTLY_ZERO = 0.9
_FARTHER = 3  # times as far from the references' readings
_TOO_LARGE = 100
_UNLIKE = 3  # deviations of the log ratio of a sensor's size to its references'
_SAMPLED_SENSORS = 50
_WANDERING = 1.35  # growth of the change in the error over four times as long; a walk has 2


def lasting(
    series: np.ndarray, found: Estimates, ranges: Ranges, units: dict[int, str], counts: bool
) -> Iterator[Fault]:
    """The departures of `series` `[N, T]`, and the record of a sensor that is unlike all others.

    `units` are the columns that are known to be so, with the kind of their fault.
    """
    unlike = _always_scaled(found, ranges) | units
    sound = []
    for fault in departures(found):
        readings, span = series[fault.column], np.s_[fault.start : fault.stop]
        if fault.kind == "clock":
            yield fault
        elif _mostly_zero(readings[span]):
            if not counts:  # an item may be sold out, or a road closed
                yield fault._replace(kind="stuck")
        elif _mostly_zero(np.delete(readings, span)):
            continue  # a launch, or a season
        elif _is_sound(series, found.references[fault.column], fault):
            unlike.setdefault(fault.column, fault.kind)
            sound.append(fault)
        elif fault.kind != "drift" or fault.column not in units:
            unlike.pop(fault.column, None)
            yield fault
    yield from all_of(series, unlike, sound)


def all_of(series: np.ndarray, kinds: dict[int, str], but: Iterable[Fault] = ()) -> Iterator[Fault]:
    """All readings of the columns in `kinds`, `but` for some spans."""
    for column, kind in kinds.items():
        cuts = sorted(row for span in but if span.column == column for row in span[1:3])
        for start, stop in np.reshape([0, *cuts, series.shape[1]], (-1, 2)):
            rows = start + np.flatnonzero(~np.isnan(series[column, start:stop]))
            if len(rows) >= (SHORTEST if cuts else 1):
                yield Fault(column, rows[0], rows[-1] + 1, kind)


def _mostly_zero(x: np.ndarray) -> bool:
    return bool(np.count_nonzero(x == 0) > _MOSTLY_ZERO * np.count_nonzero(~np.isnan(x)))


def wander(found: Estimates) -> bool:
    """Whether errors grow with time, as between random walks. A drift then means nothing."""
    sensors, length = found.readings.shape
    some = np.s_[:: sensors // _SAMPLED_SENSORS + 1]
    error = found.readings[some] - found.expected[some]
    near, far = (
        median(np.abs(error[:, lag:] - error[:, :-lag])) for lag in (length // 12, length // 3)
    )
    return bool(median(far / np.maximum(near, 1e-6)) > _WANDERING)


def _always_scaled(found: Estimates, ranges: Ranges) -> dict[int, str]:
    """The columns whose level and swing are some times their references', where others' are not."""
    ratios = []
    for size in np.abs([ranges.low, ranges.centre, ranges.high]).mean(0), ranges.width:
        own = np.log(np.where(size > 0, size, np.nan))
        ratio = own - median(own[found.references])
        spread = MAD_TO_DEVIATION * median(np.abs(ratio))
        # A large multiple is no surprise where sizes differ widely anyway.
        wider = np.minimum(_UNLIKE * spread * 2.5 * spread, np.log(_TOO_LARGE))
        limit = np.max([np.log(LEAST_GAIN), _UNLIKE * spread, wider])
        ratios.append(np.where(np.abs(ratio) > limit, ratio, np.nan))
    alike = np.abs(ratios[0] - ratios[1]) < np.log(LEAST_GAIN)
    # A sensor that rests near zero more than the others do has a small swing for that reason alone.
    resting = (ranges.low == 0) & (ranges.centre <= ranges.high / 10)
    alike &= ~resting | (np.mean(resting) > 0.9)
    return {
        column: "units" if is_conversion(np.exp(ratios[0][column])) else "gain"
        for column in np.flatnonzero(alike & (found.correlation >= PREDICTABLE)).tolist()
    }


def _is_sound(series: np.ndarray, references: np.ndarray, span: Fault) -> bool:
    """Whether a sensor is like the others within `span` alone: the fault is the larger part."""
    theirs, inside = series[references], np.s_[span.start : span.stop]
    middle = median(theirs.T)
    distance, usual = np.abs(series[span.column] - middle), median(median(np.abs(theirs - middle)))
    outside = median(np.delete(distance, inside))
    return bool(outside > _FARTHER * max(median(distance[inside]), usual))
