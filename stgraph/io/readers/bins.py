"""Readings into longer steps: what fills a bin, and whether enough of it is there."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.data.angles import from_vectors, to_vectors
from stgraph.data.timeline import DAY, step_length
from stgraph.errors import option
from stgraph.io.readers.axis import Axis, count_steps, extended, infer_freq, step_edges
from stgraph.io.readers.options import Options, quoted

_LEAST_SHARE = 0.5  # of a bin's readings
_LEAST_SHARE_OF_SUM = 0.9
_STEADY = 0.6  # of the gaps between readings are the usual one, in a series that is not a list
_JITTER = 0.25
_FEWEST_GAPS = 5


def combine(
    keys: np.ndarray, values: np.ndarray, how: str, angles: np.ndarray, summed: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """One row for each key. Missing readings take no part.

    `angles` marks the cells in degrees. Of a sum, the columns from `summed` on give their mean.
    """
    groups = pd.DataFrame(values).groupby(keys, sort=False)
    merged = groups.sum(min_count=1) if how == "sum" else groups.agg(how)
    combined = merged.to_numpy(copy=True)
    first = {"mean": 0, "sum": summed}.get(how)
    if first is not None and first < values.shape[1]:
        means = groups.mean().to_numpy() if first else combined
        if angles.any():
            parts = (*to_vectors(values), np.broadcast_to(angles, values.shape))
            east, north, marked = (
                pd.DataFrame(part).groupby(keys, sort=False).mean().to_numpy() for part in parts
            )
            means = np.where(marked, from_vectors(east, north), means)
        combined[:, first:] = means[:, first:]
    return merged.index.to_numpy(), combined


def commonest(keys: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's most frequent category."""
    pairs = pd.DataFrame({"key": keys, "code": codes}).dropna()
    counts = pairs.groupby(["key", "code"], sort=False).size()
    best = counts.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
    best = best.drop_duplicates("key")
    return best["key"].to_numpy(), best["code"].to_numpy()


@dataclass(frozen=True)
class _Clock:
    """The stamps and the bins' edges, counted in the file's own steps if `exact`, else in days."""

    stamps: np.ndarray
    edges: np.ndarray
    exact: bool


def _clock(stamps: pd.Index, axis: Axis) -> _Clock:
    edges, freq = step_edges(axis.times, axis.freq, binned=True), infer_freq(stamps)
    if count_steps(stamps, freq) > 10 * len(stamps) or count_steps(edges, freq) > 10**7:
        unit = DAY if isinstance(freq, str) else 1
        at, between = (np.asarray((times - edges[0]) / unit) for times in (stamps, edges))
        return _Clock(at, between, exact=False)
    steps = extended(stamps[:1], freq, edges[0], edges[-1])
    step = step_length(freq)
    if step and not DAY % step:
        # Nights and weekends on which the file never has a row are not absent.
        for cycle in (7 * DAY, DAY):
            if stamps[-1] - stamps[0] >= 2 * cycle - step:
                origin = stamps[0].tz_localize(None)
                slots, used = ((t.tz_localize(None) - origin) % cycle for t in (steps, stamps))
                steps = steps[slots.isin(used)]
                break
    return _Clock(_count_before(steps, stamps), _count_before(steps, edges), exact=True)


def _count_before(steps: pd.Index, times: pd.Index) -> np.ndarray:
    return steps.searchsorted(times).astype(np.float64)


def _share_in_file(clock: _Clock, bins: np.ndarray, first: int, last: int) -> np.ndarray:
    """For a list of events: how much of each bin lies between the stamps `first` and `last`."""
    if clock.exact:
        inside = np.diff(np.clip(clock.edges, clock.stamps[first], clock.stamps[last] + 1))
        return inside / np.maximum(np.diff(clock.edges), 1)
    phase = (clock.stamps - clock.edges[bins]) / np.diff(clock.edges)[bins]
    share, chance = np.ones(len(clock.edges) - 1), 2 * (len(clock.edges) - 1) / len(bins)
    share[bins[first]] = np.mean(phase >= phase[first]) + chance
    share[bins[last]] = np.mean(phase <= phase[last]) + chance
    return np.where(share < _LEAST_SHARE_OF_SUM, share, 1)


def _share(
    clock: _Clock, bins: np.ndarray, readings: pd.DataFrame, sensors: int, listed: bool, sums: bool
) -> np.ndarray:
    """`[bin, sensor]`: the share that is there of the readings that one channel should have."""
    absent = readings["value"].hasnans or (readings["value"] == 0).any()
    readings = readings.dropna()
    stamp, sensor, value = (readings[name].to_numpy() for name in ("stamp", "sensor", "value"))
    share = np.ones((len(clock.edges) - 1, sensors))
    if not len(stamp):
        return share
    same = np.diff(sensor) == 0
    gaps, owner = pd.Series(np.diff(clock.stamps[stamp])[same]), sensor[1:][same]
    usual = gaps.groupby(owner).median().reindex(range(sensors)).to_numpy()
    fits = (gaps / usual[owner] - 1).abs() <= _JITTER
    # Sales and events have no row, rather than a zero or a blank, where there were none.
    counted = value.min() == 1 < value.max() and not (value % 1).any()
    uneven = not fits.mean() >= _STEADY
    if listed or (uneven and not clock.exact) or (sums and not absent and (counted or uneven)):
        return share * _share_in_file(clock, bins, stamp.min(), stamp.max())[:, None] ** sums
    steady = np.bincount(owner, fits, sensors) >= np.maximum(
        _STEADY * np.bincount(owner, minlength=sensors), _FEWEST_GAPS
    )
    usual = np.where(steady, usual, 1 if clock.exact and sums else gaps.median())
    due = np.floor(np.diff(clock.edges)[:, None] / usual * (1 if clock.exact else 0.98))
    count = np.bincount(bins[stamp] * sensors + sensor, minlength=share.size).reshape(share.shape)
    return np.minimum(count / np.fmax(due, 1), 1)


def drop_partial_bins(
    grid: np.ndarray,
    readings: list[pd.DataFrame],
    stamps: pd.Index,
    axis: Axis,
    ids: list[str],
    summed: int | None,
    options: Options,
) -> None:
    """Empty the bins of `grid` that are mostly absent, and make up sums that lack a little.

    `readings` has each channel's `stamp` (a position), `sensor` and `value`, by sensor and time.
    """
    if len(stamps) < 2:
        return
    clock = _clock(stamps, axis)
    listed = options.fill is not None or options.duplicates == "sum"
    dropped, scaled = np.zeros((2, *grid.shape[:2]), bool)
    for number, rows in enumerate(readings):
        sums = options.aggregate == "sum" and (summed is None or number < summed)
        least = _LEAST_SHARE_OF_SUM if sums else _LEAST_SHARE
        share = _share(clock, axis.positions, rows, len(ids), listed, sums)
        channel = grid[..., number]
        share[np.isnan(channel)] = 1
        dropped |= share < least
        channel[share < least] = np.nan
        if sums and (short := (share >= least) & (share < 1)).any():
            whole = channel[short] / share[short]
            channel[short] = whole if (rows["value"] % 1).any() else np.round(whole)
            scaled |= short
    sums = options.aggregate == "sum"
    least = _LEAST_SHARE_OF_SUM if sums else _LEAST_SHARE
    advice = f"; if an absent reading means none, give {option('fill', 0)}"
    for bins, fate in (
        (dropped, f"bins with under {least:.0%} of their readings are missing"),
        (scaled, "sums that lack a few readings are scaled up to the whole bin"),
    ):
        if bins.any():
            step, sensor = np.argwhere(bins)[-1]
            options.notes.append(
                f"{fate}: {bins.sum():,}, such as {quoted(ids[sensor])} at {axis.times[step]}"
                + advice * (sums and options.fill is None and bool(bins[1:-1].any()))
            )
