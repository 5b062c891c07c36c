"""Rows of readings to a `[time, sensor, channel]` array."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.readers import limits, names
from stgraph.io.readers.axis import make_axis, parse_freq
from stgraph.io.readers.cells import identifiers, numbers
from stgraph.io.readers.dates import Stamps, parse_stamps
from stgraph.io.readers.layout import Layout
from stgraph.io.readers.options import Options, option, quoted
from stgraph.io.readers.table import Table, blocks
from stgraph.io.readers.zones import localize

Describe = Callable[[int, int], str]


def _combine(keys: np.ndarray, values: np.ndarray, how: str) -> tuple[np.ndarray, np.ndarray]:
    """One row for each key. Missing readings take no part."""
    groups = pd.DataFrame(values).groupby(keys, sort=False)
    merged = groups.sum(min_count=1) if how == "sum" else groups.agg(how)
    return merged.index.to_numpy(), merged.to_numpy()


def _without_duplicates(
    keys: np.ndarray,
    values: np.ndarray,
    table: Table,
    layout: Layout,
    describe: Describe,
    options: Options,
) -> tuple[np.ndarray, np.ndarray]:
    repeated = pd.Index(keys).duplicated(keep=False)
    if not repeated.any():
        return keys, values
    rows = np.flatnonzero(repeated)
    again, cells, how = keys[rows], values[rows], options.duplicates
    if how == "error":
        first = pd.DataFrame(cells).groupby(again).transform("first").to_numpy()
        clashes = np.argwhere((cells != first) & ~np.isnan(cells))
        if len(clashes):
            row, column = clashes[0]
            causes = _other_causes(table, layout, keys, rows[again == again[row]])
            raise InputError(
                f"{table.place(rows[row])}: {describe(rows[row], column)} has two readings, "
                f"{first[row, column]:.15g} and {cells[row, column]:.15g}; combine them with "
                f"{option('duplicates', 'mean')} or 'sum'{causes}"
            )
        advice = f"if each is an event of its own, give {option('duplicates', 'sum')}"
        if options.resample is not None and options.aggregate == "sum":
            raise InputError(
                f"{table.place(rows[-1])} repeats an earlier row; {advice}, or else 'first'"
            )
        options.notes.append(f"{len(rows):,} rows repeat one another, and count once; {advice}")
    elif how == "mean":  # a row that two overlapping files share must not count twice
        distinct = ~pd.DataFrame(cells).assign(key=again).duplicated().to_numpy()
        again, cells = again[distinct], cells[distinct]
    again, cells = _combine(again, cells, "first" if how == "error" else how)
    if how != "error":
        options.notes.append(f"{len(rows):,} rows that share a time were combined ({how})")
    return np.concatenate([keys[~repeated], again]), np.concatenate([values[~repeated], cells])


def _other_causes(table: Table, layout: Layout, keys: np.ndarray, rows: np.ndarray) -> str:
    if len(set(table.file_of_row[rows])) > 1:
        return f", or, if each file is one sensor, give {option('id_column', 'file')}"
    if names.key(layout.time[-1]) in names.WITHIN_YEAR.keys() | {"year", "month"}:
        return (
            f", list all the columns of the time with {option('time_column')}, "
            f"or those of the id with {option('id_column')}"
        )
    for name in [name for name in table.columns if name not in layout.time][:20]:
        codes, labels = pd.factorize(table.frame[name])
        few = 2 * len(labels) <= len(keys) and codes.min() >= 0
        if few and not pd.MultiIndex.from_arrays([keys, codes]).has_duplicates:
            ids = option("id_column", [*layout.id_columns, name])
            return f", or, if {quoted(name)} tells sensors apart, give {ids}"
    return (
        f", tell the rows apart with {option('id_column')}, or, if clocks went back then, "
        f"give {option('timezone')}"
    )


def _channels(table: Table, layout: Layout, options: Options) -> tuple[np.ndarray, list[str]]:
    """Each row's channel by `channel_column`, in the order that `where` lists them."""
    column = table.column(options.channel_column or "")
    if len(layout.values) > 1:
        raise InputError(
            f"channel_column needs one column of readings: give {option('value_column')}"
        )
    codes, labels = identifiers(table, [column])
    asked = [
        v.casefold() for k, vs in options.where.items() if table.lookup(k) == column for v in vs
    ]
    rank = [asked.index(x.casefold()) if x.casefold() in asked else len(asked) for x in labels]
    order = np.argsort(rank, kind="stable")
    return np.argsort(order)[codes], [labels[n] for n in order]


def _date_steps(stamps: Stamps, options: Options) -> Stamps:
    """Integer steps as dates, counted from `start`."""
    steps = stamps.index
    if isinstance(steps, pd.DatetimeIndex):
        raise InputError("start is for readings without dates, and these have dates")
    freq = parse_freq(options.freq or "", "freq", dated=True)
    count = int(steps.max()) - int(steps.min()) + 1
    limits.check_size(count, limits.MAX_STEPS, "the readings", "steps")
    try:
        dates = pd.date_range(options.start, periods=count, freq=freq)
    except (ValueError, TypeError):
        raise InputError(
            f"start must be a date such as 2018-01-31, got {options.start!r}"
        ) from None
    return Stamps(stamps.codes, dates[steps - steps.min()])


def _scatter(
    starts: np.ndarray, stamps: np.ndarray, series: np.ndarray, values: np.ndarray, size: int
) -> np.ndarray | None:
    """Row `r` of `values` at `starts[stamps[r]] + series[r]`, or None if two rows meet."""
    grid, seen = np.empty((size, values.shape[1])), np.zeros(size, bool)
    # numpy indexes a vector several times faster than a matrix of one column.
    target, source = (grid[:, 0], values[:, 0]) if values.shape[1] == 1 else (grid, values)
    for rows in blocks(*values.shape):
        cells = starts.take(stamps[rows]) + series[rows]
        target[cells], seen[cells] = source[rows], True
    if np.count_nonzero(seen) < len(values):
        return None
    target[~seen] = np.nan
    return grid


def _refuse_respelled_ids(grid: np.ndarray, ids: list[str], table: Table) -> None:
    """Ids that look alike and never report at the same time are one sensor, typed two ways."""
    seen: dict[str, int] = {}
    for column, name in enumerate(ids):
        twin = seen.setdefault(names.look(name), column)
        if twin != column and np.isnan(grid[:, twin] + grid[:, column]).all():
            raise InputError(
                f"{table.name}: {ids[twin]!a} and {name!a} look like one sensor spelled two ways; "
                f"correct one, or, to keep them apart, name the column with {option('id_column')}"
            )


def assemble(table: Table, layout: Layout, options: Options) -> SensorData:
    series, width = layout.sensor_of_row, max(len(layout.ids), 1)
    ids, channels = (layout.ids, layout.values) if layout.ids else (layout.values, ["value"])
    if options.channel_column:
        channel_of_row, channels = _channels(table, layout, options)
        series, width = series * np.int64(len(channels)) + channel_of_row, width * len(channels)

    stamps = parse_stamps(table, layout.time, options)
    values = numbers(table, layout.values, options.decimal, options.missing)
    if options.start is not None:
        stamps = _date_steps(stamps, options)
    stamps = localize(stamps, series, table, layout.time[0], options)
    rank, distinct = pd.factorize(stamps.index, sort=True)
    in_order = np.array_equal(rank, np.arange(len(rank)))
    stamp_of_row = stamps.codes if in_order else rank[stamps.codes]
    axis = make_axis(distinct, stamp_of_row, series, table.name, options)
    shape = (len(axis.times), len(ids), len(channels))
    what = "{}, as {:,} steps of {:,} sensors".format(table.name, *shape)
    limits.check_size(shape[0] * shape[1] * shape[2], limits.MAX_CELLS, what, "cells")

    def describe(row: int, column: int) -> str:
        sensor = ids[layout.sensor_of_row[row] if layout.ids else column]
        return f"sensor {quoted(sensor)} at {distinct[stamp_of_row[row]]}"

    starts, size = axis.positions * width, shape[0] * width
    grid = _scatter(starts, stamp_of_row, series, values, size)
    if grid is None:
        keys = stamp_of_row * np.int64(width) + series
        keys, values = _without_duplicates(keys, values, table, layout, describe, options)
        cells = starts[keys // width] + keys % width
        if options.resample is not None:
            order = np.argsort(keys)  # `first` and `last` go by time
            cells, values = _combine(cells[order], values[order], options.aggregate)
        grid = np.full((size, values.shape[1]), np.nan)
        grid[cells] = values
    grid = grid.reshape(shape)
    if layout.ids and not options.id_column:
        _refuse_respelled_ids(grid, ids, table)
    if np.isnan(grid[-1]).all() and np.isnan(grid).all():
        raise InputError(f"{table.name}: every reading is missing")
    if options.fill is not None:
        gaps = np.isnan(grid)
        grid[gaps & ~np.logical_and.accumulate(gaps)] = options.fill
    times = axis.times
    if isinstance(times, pd.DatetimeIndex) and not times.nanosecond.any():
        times = times.as_unit("us")  # the same for every format
    return SensorData(grid, times.rename("time"), tuple(ids), tuple(channels), axis.freq)
