"""Runs of one value that are too long for chance, for the network and for a limit."""

import numpy as np
import pandas as pd

from stgraph.faults.ranges import blocks
from stgraph.faults.table import Fault

_SHORTEST = 8  # readings
_CHANCE = 1e-6  # that a sensor has such a run, if its repeats were independent
_NEAR_LIMIT = 0.05  # of the range of the readings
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


def stuck_spans(series: np.ndarray) -> list[Fault]:
    """From `[N, T]` readings. Runs of zeros pass, unless the readings go below zero."""
    parts = [_runs(series[block], block.start) for block in blocks(*series.shape)]
    runs = pd.concat([part for part, _ in parts], ignore_index=True)
    readings = np.concatenate([count for _, count in parts])
    lowest, highest = np.fmin.reduce(series, axis=1), np.fmax.reduce(series, axis=1)
    resting = (runs["value"] == 0) & (lowest[runs["column"]] == 0)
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
    suspect[extreme] &= ~limits.to_numpy()
    margin = _NEAR_LIMIT * (highest - lowest)[column]
    for near in (value <= lowest[column] + margin, value >= highest[column] - margin):
        suspect &= ~near | (np.bincount(column, suspect & near)[column] < 3)
    spans = runs.loc[suspect, ["column", "start", "stop"]].to_numpy().tolist()
    return [Fault(column, start, stop, "stuck") for column, start, stop in spans]
