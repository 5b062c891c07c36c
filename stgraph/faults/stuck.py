"""Runs of one value that are too long for chance, for the network and for a limit."""

import numpy as np
import pandas as pd

from stgraph.faults.ranges import blocks, median
from stgraph.faults.table import Fault

_SHORTEST = 8  # readings
_CHANCE = 1e-6  # that a sensor has such a run, if its repeats were independent
_NEAR_LIMIT = 0.05  # of the range of the readings
_RESUMES = 0.05  # deviations
_HABIT = 3  # runs
_OVER_USUAL = 4  # times the longest run of the median sensor


def _runs(series: np.ndarray, offset: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The runs of two or more equal readings, across gaps, and each sensor's number of readings."""
    cells = np.flatnonzero(~np.isnan(series))
    readings, length = series.ravel()[cells], series.shape[1]
    bounds = np.searchsorted(cells, np.arange(len(series) + 1) * length)
    same = np.zeros(len(cells) + 1, bool)
    same[1:-1] = readings[1:] == readings[:-1]
    same[bounds] = False
    first, last = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
    columns = {
        "column": cells[first] // length + offset,
        "start": cells[first] % length,
        "stop": cells[last] % length + 1,
        "count": last - first + 1,
        "value": readings[first],
    }
    return pd.DataFrame(columns), np.diff(bounds)


def _are_held(series: np.ndarray, runs: pd.DataFrame) -> np.ndarray:
    """`[N]`: who has many `runs` and goes on from where each stopped, as a peg or a set point does.

    A sensor that was frozen jumps to catch up.
    """
    held = np.zeros(len(series), bool)
    for column, own in runs[runs["stop"] < series.shape[1]].groupby("column"):
        if len(own) >= _HABIT:
            x = series[column]
            held[column] = median(
                np.abs(x[own["stop"]] - own["value"].to_numpy())
            ) < _RESUMES * np.nanstd(x)
    return held


def stuck_spans(series: np.ndarray) -> list[Fault]:
    """From `[N, T]` readings. Runs of zeros pass, unless the readings go below zero."""
    parts = [_runs(series[block], block.start) for block in blocks(*series.shape)]
    runs = pd.concat([part for part, _ in parts], ignore_index=True)
    readings = np.concatenate([count for _, count in parts])
    lowest, highest = np.fmin.reduce(series, axis=1), np.fmax.reduce(series, axis=1)
    zeros = runs["value"] == 0
    rests = lowest == 0
    if np.mean(rests) > 0.5:  # a drift may take one of such sensors below zero
        rests |= np.bincount(runs["column"], zeros, len(series)) >= _HABIT
    resting = zeros & rests[runs["column"]]
    moving = readings - np.bincount(runs["column"], runs["count"] * resting, len(series))
    runs = runs[~resting]
    if not (runs["count"] >= _SHORTEST).any():
        return []

    # The sensor's other readings tell how often it repeats itself.
    column, count = runs["column"].to_numpy(), runs["count"].to_numpy()
    suspect = count >= _SHORTEST
    longest = np.ones(len(series))
    np.maximum.at(longest, column, count)
    repeats = np.bincount(column, count - 1)[column] - (count - 1)
    rate = (repeats + 2) / (moving[column] - count + 4)
    rate = np.where(moving[column] - count < _SHORTEST, (count - 1).sum() / moving.sum(), rate)
    suspect &= (count - 1) * np.log(rate) < np.log(_CHANCE / moving[column])
    if np.count_nonzero(moving) >= 3:
        suspect &= count >= _OVER_USUAL * np.median(longest[moving > 0])

    # A sensor returns to a limit again and again, and others may rest at it too.
    value = runs["value"].to_numpy()
    extreme = (value == lowest[column]) | (value == highest[column])
    limits = runs[extreme].groupby(["column", "value"])["count"].transform("size") >= 3
    limits |= runs[extreme].groupby("value")["count"].transform("size") >= 3
    excused = np.zeros(len(runs), bool)
    excused[extreme] = limits.to_numpy()
    margin = _NEAR_LIMIT * (highest - lowest)[column]
    for near in (value <= lowest[column] + margin, value >= highest[column] - margin):
        excused |= near & (np.bincount(column, suspect & near & ~excused)[column] >= _HABIT)
    excused |= _are_held(series, runs[suspect])[column]
    # None of this excuses a run that dwarfs all the sensor's others.
    second = np.ones(len(series))
    np.maximum.at(second, column, count * (count < longest[column]))
    once = np.bincount(column, count == longest[column])[column] == 1
    suspect &= ~excused | (once & (count >= _OVER_USUAL * second[column]))
    spans = runs.loc[suspect, ["column", "start", "stop"]].to_numpy().tolist()
    return [Fault(column, start, stop, "stuck") for column, start, stop in spans]
