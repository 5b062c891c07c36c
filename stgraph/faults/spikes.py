"""Single readings that leave both their own series and the other sensors."""

import numpy as np

from stgraph.faults.estimate import Estimates, centred
from stgraph.faults.ranges import (
    FEWEST,
    MAD_TO_DEVIATION,
    TAIL,
    blocks,
    median,
    quantiles,
    sample_rows,
)
from stgraph.faults.table import Fault

_LEAST_JUMP = 2.0  # of the sensor's deviations
_LEAST_SCORE = 4.0  # times the step that the sensor exceeds once in twenty
_OVER_USUAL = 2.0  # times the largest score of the median sensor
_USUAL_RATIO = 5  # deviations of the log ratio to the estimate
_ALONE = 0.75  # of its error must be gone at the steps on either side
_SHARED_JUMP = 0.5  # of the sensor's deviations
_RARE = 0.002  # of the readings, on either side
_BOUNDED = 2  # times as far from the median
_BESIDE_GAP = 0.7  # on the score of a jump that is seen from one side only
_WITNESS_SHARE = 0.2
_RARE_INPUT = 2.0  # deviations of another channel, such as a price


def _jump(x: np.ndarray) -> np.ndarray:
    """How far each step of `[n, T]` stands out from both of its neighbours, with its sign."""
    step = np.pad(np.diff(x), ((0, 0), (1, 1)), constant_values=np.nan)
    low, high = np.fmin(step[:, :-1], -step[:, 1:]), np.fmax(step[:, :-1], -step[:, 1:])
    return np.fmax(low, 0) + np.fmin(high, 0)


def spikes(found: Estimates, judged: np.ndarray) -> list[Fault]:
    """Of the sensors that are `judged`. Where there is no estimate, the series speaks alone."""
    sensors, length = found.readings.shape
    rows, peaks, candidates = sample_rows(length - 1, 1000), np.zeros(sensors), []
    for block in blocks(sensors, length):
        x, noise = found.readings[block], found.noise[block]
        residual = x - found.expected[block]
        residual = np.where(np.isnan(residual).all(1, keepdims=True), x, residual)
        steps = np.abs(residual[:, rows + 1] - residual[:, rows])
        usual = quantiles(steps, [0.95])[0, :, None]
        usual[(np.count_nonzero(steps > 0, axis=1) < FEWEST) | (usual[:, 0] == 0)] = np.nan
        discord = np.fmax(noise / median(noise[:, rows])[:, None], 1)
        own = _jump(x)
        jump = np.sign(own) * _jump(residual)
        size = np.minimum(np.minimum(jump, np.abs(own)), np.sign(own) * residual)
        score = size / (usual * np.sqrt(discord))
        score[size < _ALONE * np.abs(residual)] = 0  # it builds or decays, as a plume does
        score[:, 1:-1][np.isnan(x[:, :-2] + x[:, 2:])] *= _BESIDE_GAP
        score[:, -1] = 0  # it may be the start of a new level
        peaks[block] = np.fmax.reduce(score, axis=1)
        for column, row in np.argwhere((score >= _LEAST_SCORE / 2) & (size >= _LEAST_JUMP)):
            candidates.append((block.start + column, row, score[column, row], size[column, row]))
    peaks = peaks[peaks > 0]
    typical = np.median(peaks) if len(peaks) >= 3 else _LEAST_SCORE
    limit = max(_OVER_USUAL * typical, _LEAST_SCORE)

    def stands_out(column: int, row: int, score: float) -> bool:
        if score >= 2 * limit or _is_unheard_of(found.readings[column], row, rows):
            return True
        return score >= limit and not _is_usual_ratio(found, column, row, rows)

    return [
        Fault(column, row, row + 1, "spike")
        for column, row, score, size in candidates
        if judged[column]
        and stands_out(column, row, score)
        and not _seen_by_others(found, column, row, size)
    ]


def has_cause(fault: Fault, found: Estimates, values: np.ndarray) -> bool:
    """Whether `fault` is a spike that two references bear out, or an input of `[T, N, C]` does."""
    if fault.kind != "spike":
        return False
    column, row, inputs = fault.column, fault.start, values[:, fault.column, 1:].T
    departure, _, deviation = centred(inputs, ~np.isnan(inputs))
    promoted = np.any(np.abs(departure[:, row]) > _RARE_INPUT * deviation[:, 0])
    return bool(promoted) or _seen_by_two(found, column, row, found.readings[column, row])


def _is_unheard_of(x: np.ndarray, row: int, rows: np.ndarray) -> bool:
    """Whether a reading is far past a bound that the sensor keeps to, however much it jumps."""
    common, rare = quantiles(np.sign(x[row]) * x[rows], [1 - TAIL, 1 - _RARE])
    return bool(rare < _BOUNDED * common and abs(x[row]) > _BOUNDED * rare)


def _is_usual_ratio(found: Estimates, column: int, row: int, rows: np.ndarray) -> bool:
    """Whether errors that multiply, as those of concentrations and sales do, account for it."""
    cells = column, np.r_[row, rows]
    pair = np.array([found.readings[cells], found.expected[cells]]) - found.zero[column]
    own, theirs = np.log(np.where(pair > 0, pair, np.nan))
    ratio = np.abs(own - theirs)
    return bool(ratio[0] < _USUAL_RATIO * MAD_TO_DEVIATION * median(ratio))


def _seen_by_others(found: Estimates, column: int, row: int, size: float) -> bool:
    """Whether the estimate jumps as well, or two of the references do within a step."""
    around = np.s_[column : column + 1, max(row - 1, 0) : row + 2]
    own, theirs = (_jump(x[around])[0, min(row, 1)] for x in (found.readings, found.expected))
    if abs(theirs) > _SHARED_JUMP and theirs / own > _WITNESS_SHARE / 2:
        # A small share proves nothing if the estimate often jumps as far.
        common = quantiles(np.abs(_jump(found.expected[column, None])), [1 - TAIL])[0, 0]
        if theirs / own > _WITNESS_SHARE or abs(theirs) > common:
            return True
    return _seen_by_two(found, column, row, np.sign(own) * size)


def _seen_by_two(found: Estimates, column: int, row: int, jump: float) -> bool:
    near = np.ix_(found.references[column], range(max(row - 1, 0), row + 2))
    residual = np.sign(jump) * (found.readings[near] - found.expected[near])
    raised = (residual > _WITNESS_SHARE * abs(jump)) & (residual > 4 * found.noise[near])
    return bool(np.count_nonzero(raised.any(axis=1)) >= 2)
