"""Faults of series that rest at zero, as rain and counts do, seen against their references."""

import numpy as np

from stgraph.faults.estimate import FEWEST_REFERENCES, Estimates
from stgraph.faults.ranges import FEWEST, SHORTEST, quantiles, sample_rows
from stgraph.faults.table import Fault

_USUAL = 0.8  # the quantile of the sensors that tells what is usual
_LEVELS = 4  # of the share of the references that are active
_LEAST_EVIDENCE = 30
_OVER_USUAL = 4
_SOLD_OUT = 100  # steps for which a count may be zero
_BESIDE = 0.5  # deviations, added to the readings around a spike
_LEAST_SPIKE = 8  # times those readings
_OVER_PEAKS = 3.5
_OVER_SHOWERS = 6
_TRACE = 1e-3  # deviations
_SAMPLE_ROWS = 1000


def silent_spans(series: np.ndarray, references: np.ndarray, counts: bool) -> list[Fault]:
    """Runs of zeros in `[N, T]` through many steps at which the references are active."""
    shortest, seen, active = _SOLD_OUT if counts else SHORTEST, ~np.isnan(series), series > 0
    resting = (np.fmin.reduce(series, axis=1) == 0) & (np.count_nonzero(active, axis=1) >= SHORTEST)
    resting &= np.count_nonzero(series == 0, axis=1) >= shortest
    largest, found = np.zeros(len(series)), []
    for column in np.flatnonzero(resting).tolist():
        others, rows = references[column], np.flatnonzero(seen[column])
        share = active[others].sum(0, np.float32) / np.maximum(seen[others].sum(0, np.int8), 1)
        level, own = np.ceil(_LEVELS * share[rows]).astype(np.intp), active[column, rows]
        rate = np.bincount(level, own) / (np.bincount(level) + 1)
        # The log odds against each run, if the sensor were as often active as at such steps.
        run = own.cumsum()
        evidence = np.bincount(run, -np.log1p(-rate)[level] * ~own)
        evidence[0] = 0  # it had not been launched
        largest[column] = evidence.max()
        for at in np.flatnonzero(evidence > _LEAST_EVIDENCE):
            if len(zeros := rows[(run == at) & ~own]) >= shortest:
                found.append((evidence[at], Fault(column, zeros[0], zeros[-1] + 1, "stuck")))
    limit = _OVER_USUAL * quantiles(largest, [_USUAL])[0]
    return [fault for evidence, fault in found if evidence > limit]


def lone_spikes(found: Estimates, witnesses: np.ndarray, resting: np.ndarray) -> list[Fault]:
    """Large readings of the sensors that are `resting`, with nothing around them.

    A shower would also show in the steps beside it, or at the sensor's `witnesses` `[N, K]`.
    """
    if np.count_nonzero(resting) <= FEWEST_REFERENCES:
        return []
    size = found.readings - found.zero[:, None].astype(np.float32)
    # One count, or one tip of a gauge, in whatever units.
    steps = np.fmin.reduce(size, 1, where=size > _TRACE, initial=np.nan) * found.unit
    step = quantiles(steps[resting], [0.5])[0]
    sample, peaks, showers, spikes = sample_rows(size.shape[1] - 2, _SAMPLE_ROWS), [], [], []
    for column in np.flatnonzero(resting).tolist():
        x, least = size[column], max(_BESIDE, step / found.unit[column])
        rows = 1 + np.union1d(np.flatnonzero(x[1:-1] > 1), sample[x[1 + sample] > _TRACE])
        theirs = size[np.unique(witnesses[column])[:, None, None], rows + np.arange(-1, 2)[:, None]]
        around = np.fmax.reduce(theirs, (0, 1), initial=0).clip(x[rows - 1]).clip(x[rows + 1])
        around[np.count_nonzero(~np.isnan(theirs[:, 1]), axis=0) < FEWEST_REFERENCES] = np.nan
        score = np.nan_to_num(x[rows] / (least + around))
        peaks.append(score.max(initial=0))
        showers.append(score[(around < _TRACE) & np.isin(rows - 1, sample)])
        spikes += [(score[at], column, rows[at]) for at in np.flatnonzero(score > _LEAST_SPIKE)]
    # It must stand out from the sensors' peaks, and from whatever else comes alone.
    limit = _OVER_PEAKS * np.quantile(peaks, _USUAL)
    if len(alone := np.concatenate(showers)) >= FEWEST:
        limit = max(limit, _OVER_SHOWERS * np.quantile(alone, _USUAL))
    return [Fault(column, row, row + 1, "spike") for score, column, row in spikes if score > limit]
