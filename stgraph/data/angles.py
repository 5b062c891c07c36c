"""Directions in degrees, for which 359 lies next to 1."""

import re

import numpy as np

_NAME = re.compile(
    r"(?<![a-z])(w(in)?d?_?dir(ection)?|direction|dir|drct|wd|mwd|dd|bearing|azimuth|heading"
    r"|windrichtung)(?![a-z])"
)
_NOT_A_DIRECTION = re.compile(r"(?<![a-z])(std|sd|stdev|sigma|var|flag|qc|count)(?![a-z])")
_DEGREES = ("°", "deg", "degt", "degree", "degrees", "degree_true", "degrees_true")
_LEAST_SPAN = 45  # a `direction` below this is a lane's code, or in radians
_NEAR_NORTH = 10
_FEWEST_CROSSINGS = 3


def is_angle(values: np.ndarray, name: str = "", unit: str | None = None) -> bool:
    """Whether `values`, `[time, ...]` with NaN where missing, are directions from 0 to 360.

    They are if their name says so and their unit agrees, or if they keep crossing north.
    """
    most = np.fmax.reduce(values, axis=None) if values.size else np.nan
    if not _LEAST_SPAN < most <= 360 or np.fmin.reduce(values, axis=None) < 0:
        return False
    if unit and unit.casefold() not in _DEGREES:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    if _NOT_A_DIRECTION.search(words):
        return False
    # These short names also stand for direct radiation, degree days and water depth.
    short = re.search(r"(?<![a-z])(dir|dd|wd)(?![a-z])", words) and "wind" not in words
    if _NAME.search(words) and (unit or not short or most >= 360 - _NEAR_NORTH):
        return True
    return _crosses_north(values, values[~np.isnan(values)])


def _crosses_north(values: np.ndarray, seen: np.ndarray) -> bool:
    """Readings are as dense just below 360 as just above 0, and jump between the two both ways."""
    east = np.count_nonzero((seen > 0) & (seen <= _NEAR_NORTH))
    west = np.count_nonzero((seen < 360) & (seen >= 360 - _NEAR_NORTH))
    if min(east, west) < max(_FEWEST_CROSSINGS, max(east, west) / 4):
        return False
    if len(np.unique(np.round(seen[:100_000] / _NEAR_NORTH))) < 5:  # a machine, off or on
        return False
    changes = np.diff(values if len(values) > 1 else values.ravel(), axis=0)
    crossings = min(np.count_nonzero(changes > 270), np.count_nonzero(changes < -270))
    reversals = np.count_nonzero(np.abs(np.abs(changes) - 180) < 45)
    return bool(crossings >= _FEWEST_CROSSINGS and 2 * crossings > reversals)


def to_vectors(degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The east and north parts of unit vectors, which can be averaged."""
    radians = np.deg2rad(degrees)
    return np.sin(radians), np.cos(radians)


def from_vectors(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    """Degrees from 0 up to 360."""
    return np.round(np.rad2deg(np.arctan2(east, north)), 9) % 360
