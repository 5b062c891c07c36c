"""Each sensor as the others see it, in a way that a few faulty ones do not disturb."""

from dataclasses import dataclass

import numpy as np

from stgraph.faults.ranges import (
    FEWEST,
    MAD_TO_DEVIATION,
    blocks,
    median,
    quantiles,
    ranks,
    sample_rows,
)

REFERENCES = 8
FEWEST_REFERENCES = 3  # so that one of them can be outvoted
PREDICTABLE = 0.5  # correlation with the estimate
_SAMPLE_ROWS = 1000
_CANDIDATES = 1024  # sensors among which references are sought, so that the cost stays linear
_CLIP = 4.0  # deviations
_LEAST_NOISE = 0.1  # deviations: a fault that matters is large against this, too
_PARTS = 8
_SOUND = 0.35  # the share of a record that its line must fit
_SWOLLEN = 8  # times the deviation within the median part of the record


@dataclass(frozen=True)
class Estimates:
    """Float32 `[N, T]` arrays in each sensor's own z-scores, and `[N]` arrays about them.

    Attributes:
        readings: NaN where missing.
        expected: From the references; NaN where too few have a reading.
        noise: The usual error of `expected`, larger at steps where the references disagree.
        zero, unit: A z-score is `zero + reading / unit`.
        references: `[N, K]` columns of the sensors that correlate most.
        correlation: Of `readings` and `expected`.
    """

    readings: np.ndarray
    expected: np.ndarray
    noise: np.ndarray
    zero: np.ndarray
    unit: np.ndarray
    references: np.ndarray
    correlation: np.ndarray


def mean(x: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Along the last axis, which stays; 0 where nothing is chosen."""
    count = np.maximum(where.sum(-1, keepdims=True, dtype=x.dtype), 1)
    return np.where(where, x, 0).sum(-1, keepdims=True) / count


def centred(x: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Departures from the mean (0 elsewhere), that mean and the deviation."""
    centre = mean(x, where)
    departure = np.where(where, x - centre, 0)
    return departure, centre, np.sqrt(mean(departure**2, where))


def correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Along the last axis, over the steps that both have; 0 if there are few."""
    x, y = np.clip(x, -_CLIP, _CLIP), np.clip(y, -_CLIP, _CLIP)
    both = ~np.isnan(x + y)
    (dx, _, sx), (dy, _, sy) = centred(x, both), centred(y, both)
    return (mean(dx * dy, both) / np.maximum(sx * sy, 1e-9))[..., 0] * (both.sum(-1) >= FEWEST / 2)


def _line(x: np.ndarray, y: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slope and intercept that give `x` the mean and deviation of `y`; NaN without enough steps.

    A regression would shrink towards the mean, and flatten the estimate of a shifted sensor.
    """
    (_, mx, sx), (_, my, sy) = centred(x, where), centred(y, where)
    known = (where.sum(-1, keepdims=True) >= FEWEST / 2) & (sx > 1e-6)
    slope = sy / np.where(known, sx, np.nan)
    return slope, my - slope * mx


def _robust_line(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_line` for `[n, S]`, from the part of the record that suits the whole best.

    A fault fills a span, so some third of the record is free of it.
    """
    both = ~np.isnan(x + y)
    share = both.cumsum(-1) / np.maximum(both.sum(-1, keepdims=True), 1)
    parts = [(share > start) & (share <= start + 1 / 3) for start in np.arange(5) / 6]
    slopes, intercepts = _line(x, y, np.stack([both, *parts]) & both)
    errors = quantiles(np.abs(y - slopes * x - intercepts), [_SOUND])[0]
    errors[0] *= 0.8  # the whole record's line is the best one unless a part's is clearly better
    best = np.nan_to_num(errors, nan=np.inf).argmin(0), np.arange(len(x))
    slope, intercept = slopes[best], intercepts[best]
    error = np.abs(y - slope * x - intercept)
    usual = np.maximum(quantiles(error, [_SOUND]).T, _LEAST_NOISE) + 0.1 * np.abs(slope * x)
    again = _line(x, y, error < 4.5 * usual)
    return np.where(np.isnan(again[0]), (slope, intercept), again)  # type: ignore[return-value]


def _references(sample: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`[N, K]` of the sensors that correlate most, among those that lie near in `order`."""
    seen = ~np.isnan(sample)
    z, _, _ = centred(sample, seen)
    weight, squares = seen.astype(np.float32), z * z
    sensors = len(z)
    count = min(REFERENCES, sensors - 1)
    result = np.empty((sensors, count), np.intp)
    for start in range(0, sensors, _CANDIDATES // 2):
        first = max(0, min(start - _CANDIDATES // 4, sensors - _CANDIDATES))
        own, pool = order[start : start + _CANDIDATES // 2], order[first : first + _CANDIDATES]
        shared = weight[own] @ weight[pool].T
        sizes = (squares[own] @ weight[pool].T) * (weight[own] @ squares[pool].T)
        score = z[own] @ z[pool].T / np.sqrt(sizes + 1e-9)
        # A short overlap correlates by chance, and leaves the rest of the record uncovered.
        score *= (shared / np.maximum(weight[own].sum(1, keepdims=True), 1)) ** 0.1
        score[own[:, None] == pool] = -np.inf
        result[own] = pool[np.argpartition(-score, count - 1, axis=1)[:, :count]]
    return result


def _parts(sample: np.ndarray) -> list[np.ndarray]:
    return np.array_split(sample, np.clip(2 * sample.shape[1] // FEWEST, 1, _PARTS), axis=1)


def _short_term_noise(residual: np.ndarray) -> np.ndarray:
    """`[n, 1]` deviation of `[n, S]` within parts of the record, which a slow drift leaves be."""
    within = np.abs(np.hstack([part - median(part)[:, None] for part in _parts(residual)]))
    return MAD_TO_DEVIATION * median(within)[:, None]


def _moments(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[n, 1]` median, and a deviation that a span in far larger units does not swell."""
    low, centre, high = quantiles(sample, [0.02, 0.5, 0.98])[..., None]
    clipped = np.clip(sample, low, high)
    deviations = np.hstack([centred(x, ~np.isnan(x))[2] for x in (clipped, *_parts(clipped))])
    deviations[deviations < 1e-9 * np.abs(centre) + 1e-300] = np.nan
    whole, within = deviations[:, :1], median(deviations[:, 1:])[:, None]
    return centre, np.where(whole > _SWOLLEN * within, within, whole)


def estimate(series: np.ndarray, order: np.ndarray) -> Estimates:
    """From `[N, T]` readings. In `order`, sensors that are likely to be alike come together."""
    sensors, length = series.shape
    rows = sample_rows(length, _SAMPLE_ROWS)
    z, zero, unit = np.empty(series.shape, np.float32), np.empty(sensors), np.empty(sensors)
    for block in blocks(sensors, length):
        centre, deviation = _moments(series[block, rows])
        z[block] = np.clip((series[block] - centre) / deviation, -1e9, 1e9)
        zero[block], unit[block] = -(centre / deviation)[:, 0], deviation[:, 0]
    sample = np.clip(z[:, rows], -_CLIP, _CLIP)
    # Changes, unlike levels, correlate in spite of a drift or an offset.
    references = _references(np.clip(np.diff(z[:, rows]), -_CLIP / 2, _CLIP / 2), order)
    resting = (series == 0) & (np.fmin.reduce(series, axis=1, keepdims=True) == 0)

    expected, noise, agreement = np.empty_like(z), np.empty_like(z), np.empty(sensors)
    for block in blocks(sensors, length * REFERENCES):
        theirs, own = sample[references[block]], sample[block, None]
        slope, intercept = _line(theirs, own, ~np.isnan(theirs + own))
        votes = z[references[block]] * slope + intercept
        lower, middle, upper = _middle_votes(votes)
        voted = (lower + middle + upper) / 3
        fitted = z[block, rows]
        if resting[block].any():
            # That it is dry everywhere says nothing about a gauge, and zeros that few others
            # share would fit a flat line exactly.
            shared = resting[references[block]].sum(1) / max(references.shape[1], 1)
            voted[resting[block] & (shared >= 0.5)] = np.nan
            fitted[resting[block, rows] & (shared[:, rows] < 0.25)] = np.nan
        slope, intercept = _robust_line(voted[:, rows], fitted)
        expected[block] = slope * voted + intercept
        usual = _short_term_noise(z[block, rows] - expected[block, rows])
        noise[block] = np.hypot(np.maximum(usual, _LEAST_NOISE), slope * (upper - lower) / 2)
        agreement[block] = correlation(z[block, rows], expected[block, rows])
    return Estimates(z, expected, noise, zero, unit, references, agreement)


def _middle_votes(votes: np.ndarray) -> np.ndarray:
    """`[3, n, T]` quartiles of `[n, K, T]`."""
    count = (~np.isnan(votes)).sum(1, np.int8)
    # So few votes are sorted fastest by swapping whole arrays. NaN goes last.
    ordered = np.ascontiguousarray(votes.transpose(1, 0, 2))
    for turn in range(len(ordered)):
        low, high = ordered[turn % 2 : -1 : 2], ordered[turn % 2 + 1 :: 2]
        least = np.fmin(low, high)
        np.maximum(low, high, out=high)
        low[:] = least
    if len(ordered) < FEWEST_REFERENCES:
        return np.full((3, *count.shape), np.nan, votes.dtype)
    places = ranks([0.25, 0.5, 0.75], np.arange(len(ordered) + 1)[:, None]).T
    quartiles = ordered[places[:, -1]]
    some = np.nonzero(count < len(ordered))
    quartiles[:, *some] = ordered[places[:, count[some]], *some]
    quartiles[:, count < FEWEST_REFERENCES] = np.nan
    return quartiles
