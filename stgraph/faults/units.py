"""Sensors that a known conversion of units, and only that, brings into line with the rest."""

from typing import NamedTuple

import numpy as np

from stgraph.faults.ranges import FEWEST, MAD_TO_DEVIATION, Ranges, are_counts, median, sample_rows

_FEWEST_SENSORS = 4
_LIKE_IN_SIZE = 0.6  # deviation of the sensors' log sizes, above which they are unlike anyway
_SAME_IN_SIZE = 0.15
_IN_STEP = 0.75  # correlation with the network's median


class _Scale(NamedTuple):
    """A reading is `gain * x + offset`, where the network, between `low` and `high`, has x."""

    words: str
    gain: float
    offset: float
    low: float
    high: float

    @property
    def slight(self) -> bool:
        """Whether a sensor could really differ from its neighbours by this much."""
        return abs(self.offset) < 100


TEMPERATURES = (
    _Scale("degrees Fahrenheit among Celsius", 1.8, 32, -50, 50),
    _Scale("degrees Celsius among Fahrenheit", 1 / 1.8, -32 / 1.8, -58, 122),
    _Scale("kelvin among degrees Celsius", 1, 273.15, -90, 100),
    _Scale("degrees Celsius among kelvin", 1, -273.15, 180, 375),
    _Scale("kelvin among degrees Fahrenheit", 1 / 1.8, 459.67 / 1.8, -58, 122),
    _Scale("degrees Fahrenheit among kelvin", 1.8, -459.67, 180, 375),
)


def other_units(values: np.ndarray, ranges: Ranges) -> dict[int, str]:
    """By column of `values` `[T, N]`, the units that a sensor seems to be in."""
    if np.count_nonzero(ranges.count) < _FEWEST_SENSORS:
        return {}
    scaled = _powers_of_ten(values, ranges)
    return scaled | _temperatures(values, ranges, list(scaled))


def _middle(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median, and a deviation that a minority cannot move."""
    centre = median(x)
    return centre, MAD_TO_DEVIATION * median(np.abs(x - centre))


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(np.where(x > 0, x, np.nan))


def _in_step(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which of `columns` rise and fall with the network."""
    if not len(columns):
        return columns
    rows = sample_rows(len(values))
    common = median(values[rows, :: values.shape[1] // 200 + 1])[:, None]
    own = values[np.ix_(rows, columns)]
    absent = np.isnan(own + common)
    a, b = (np.ma.array(np.broadcast_to(x, own.shape), mask=absent).anom(0) for x in (own, common))
    correlation = (a * b).sum(0) / np.ma.sqrt((a * a).sum(0) * (b * b).sum(0))
    return columns[correlation.filled(0) >= _IN_STEP]


def _powers_of_ten(values: np.ndarray, ranges: Ranges) -> dict[int, str]:
    size = _log(np.maximum(np.abs(ranges.low), np.abs(ranges.high)))
    usual, spread = _middle(size)
    if not spread <= _LIKE_IN_SIZE:
        return {}
    power = np.round((size - usual) / np.log(10))
    miss = np.abs(size - usual - power * np.log(10))
    # Where some sensors lie in between, the series simply come in all sizes.
    apart = np.abs(power) >= 2
    between = np.abs(size - usual)[~apart] > np.log(8)
    if np.count_nonzero(between) > 0.05 * len(size):
        return {}
    fits = apart & (miss < 3 * spread + 0.3)
    columns = np.flatnonzero(fits & (power % 3 == 0))
    if spread <= _SAME_IN_SIZE:
        columns = np.r_[columns, _in_step(values, np.flatnonzero(fits & (np.abs(power) == 2)))]
    return {int(column): f"about {10 ** power[column]:,.10g} times the rest" for column in columns}


def _temperatures(values: np.ndarray, ranges: Ranges, explained: list[int]) -> dict[int, str]:
    centre, spread = _middle(ranges.centre)
    low, high = median(ranges.low), median(ranges.high)
    long = ranges.count >= FEWEST
    swing = _log(np.where(long, ranges.width, np.nan))
    usual_swing, swing_spread = _middle(swing)
    distance = np.abs(ranges.centre - centre)
    apart = distance > np.where(long, 4, 15) * spread
    apart &= long | (len(long) >= 2 * _FEWEST_SENSORS)
    lopsided = long.any() and is_lopsided(low, centre, high)
    counts = are_counts(ranges.centre[ranges.count > 0])
    found: dict[int, str] = {}
    for scale in TEMPERATURES:
        if not scale.low <= low <= high <= scale.high:
            continue
        miss = np.abs((ranges.centre - scale.offset) / scale.gain - centre)
        fits = apart & (distance > (high - low) / 2) & (miss < distance / 3)
        fits &= miss < 4 * spread + 0.2 * (high - low)
        fits &= ~long | (np.abs(swing - np.log(scale.gain) - usual_swing) < 2 * swing_spread + 0.3)
        columns = np.flatnonzero(fits)
        if lopsided and scale.slight:
            continue
        if counts or lopsided or scale.slight:
            columns = _in_step(values, columns[long[columns]])
        found |= dict.fromkeys(columns.tolist(), scale.words)
    if not found:
        return {}
    # Where others lie as far out for no such reason, the sensors simply differ.
    others = np.delete(distance, [*found, *explained])
    far = np.count_nonzero(others > 0.6 * distance[list(found)].min())
    return found if far <= 1 + len(others) // 500 else {}


def is_lopsided(low: np.ndarray, centre: np.ndarray, high: np.ndarray) -> bool:
    """Whether readings have one long tail, as flows and speeds do and temperatures do not."""
    return not (centre - low) / 2.5 <= high - centre <= 1.7 * (centre - low)


def is_conversion(factor: float) -> bool:
    """Whether `factor` is near 10 or a tenth, or too large for a gain."""
    power = abs(np.log10(factor))
    return bool(abs(power - 1) < 0.1 or power > 1.7)
