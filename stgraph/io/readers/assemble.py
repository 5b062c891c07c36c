"""Rows of readings to a `[time, sensor, channel]` array."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from stgraph.data.angles import is_angle
from stgraph.data.inputs import Inputs
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers import limits, names
from stgraph.io.readers.axis import make_axis
from stgraph.io.readers.bins import combine, drop_partial_bins
from stgraph.io.readers.cells import identifiers, number_share, numbers, possible
from stgraph.io.readers.columns import Columns
from stgraph.io.readers.dates import date_steps, parse_stamps
from stgraph.io.readers.inputs import input_cells, place
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.table import Table, as_text, blocks, spell
from stgraph.io.readers.time_layout import holds_clock
from stgraph.io.readers.zones import localize

Describe = Callable[[int, int], str]
_STRAY_REPEATS = 0.1
_ROWS_A_DAY = (24, 48, 96, 144, 288, 1440)  # so many rows on one date are told apart by a clock


def _without_duplicates(
    keys: np.ndarray,
    values: np.ndarray,
    table: Table,
    columns: Columns,
    describe: Describe,
    angles: np.ndarray,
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
            advice, mends = _tell_apart(table, columns, keys, rows[again == again[row]])
            raise InputError(
                f"{table.place(rows[row])}: {describe(rows[row], column)} has two readings, "
                f"{first[row, column]:.15g} and {cells[row, column]:.15g}; {advice}",
                mends,
            )
        advice = f"if each is an event of its own, give {option('duplicates', 'sum')}"
        if options.resample is not None and options.aggregate == "sum":
            raise InputError(
                f"{table.place(rows[-1])} repeats an earlier row; {advice}, or else "
                + option("duplicates", "first"),
                "duplicates",
            )
        options.notes.append(f"{len(rows):,} rows repeat one another, and count once; {advice}")
    elif how == "mean":  # a row that two overlapping files share must not count twice
        distinct = ~pd.DataFrame(cells).assign(key=again).duplicated().to_numpy()
        again, cells = again[distinct], cells[distinct]
    marked = angles[again % len(angles)]
    again, cells = combine(again, cells, "first" if how == "error" else how, marked, columns.summed)
    if how != "error":
        options.notes.append(f"{len(rows):,} rows that share a time were combined ({how})")
    return np.concatenate([keys[~repeated], again]), np.concatenate([values[~repeated], cells])


def _tell_apart(
    table: Table, columns: Columns, keys: np.ndarray, rows: np.ndarray
) -> tuple[str, str]:
    """What to do about `rows` that have one sensor and time, and the option that does it."""
    merge = f"combine them with {option('duplicates', 'mean')} or {option('duplicates', 'sum')}"
    if len(set(table.file_of_row[rows])) > 1 and len(columns.ids) < 2:
        return (
            f"if each file is one sensor, give {option('id_column', 'file')}; else {merge}",
            "id_column",
        )
    used = (*columns.time, *columns.id_columns, *names.INDEX, *columns.values[: bool(columns.ids)])
    common = pd.Index(keys).duplicated().mean() > _STRAY_REPEATS  # else any column may differ
    for name in [name for name in table.columns if name not in used][: 20 * int(common)]:
        cells = table.frame[name]
        codes, labels = pd.factorize(cells)
        few = 2 * len(labels) <= len(keys) and codes.min() >= 0
        follows = table.columns.index(name) == table.columns.index(columns.time[-1]) + 1
        counts = follows and bool(
            pd.Index(labels).astype(str).str.fullmatch(r"[012]?\d{1,3}(\.0)?").all()
        )
        clock = holds_clock(cells) or (counts and len(rows) in _ROWS_A_DAY)
        if not (few or clock) or pd.MultiIndex.from_arrays([keys, codes]).has_duplicates:
            continue
        if clock:
            return (
                f"give the clock too: {option('time_column', [*columns.time, name])}",
                "time_column",
            )
        advice = (
            f"{quoted(name)} tells them apart: keep one with "
            f"{option('where', {name: spell(labels[0])})}, read each as a sensor with "
            f"{option('id_column', [*columns.id_columns, name])}"
        )
        channels = f", or as a channel with {option('channel_column', name)}"
        advice += channels * (len(columns.values) == 1 and bool(columns.ids))
        # Numbers may count instruments or sales, which are alike; words name other quantities.
        return advice + f"; or {merge}" * (number_share(cells) == 1), "where"
    if names.key(columns.time[-1]) in names.WITHIN_YEAR.keys() | {"year", "month"}:
        return (
            f"list all the columns of the time with {option('time_column', 'NAMES')}, or {merge}",
            "time_column",
        )
    return (
        f"{merge}, name the sensors' column with {option('id_column', 'NAME')}, or, if clocks went "
        f"back then, give {option('timezone', 'ZONE')}"
    ), "duplicates"


def _channels(table: Table, columns: Columns, options: Options) -> tuple[np.ndarray, list[str]]:
    """Each row's channel by `channel_column`, in the order that `where` lists them."""
    column = table.column(options.channel_column or "")
    if len(columns.values) > 1:
        raise bad_option(
            "channel_column",
            f"needs one column of readings, as in {option('value_column', columns.values[0])}",
        )
    codes, labels = identifiers(table, [column])
    asked = [
        v.casefold() for k, vs in options.where.items() if table.lookup(k) == column for v in vs
    ]
    rank = [asked.index(x.casefold()) if x.casefold() in asked else len(asked) for x in labels]
    order = np.argsort(rank, kind="stable")
    return np.argsort(order)[codes], [labels[n] for n in order]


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


def _refuse_respelled_ids(
    grid: np.ndarray, ids: list[str], table: Table, columns: list[str]
) -> None:
    """Ids that look alike and never report at the same time are one sensor, typed two ways."""
    seen: dict[str, int] = {}
    for column, name in enumerate(ids):
        twin = seen.setdefault(names.look(name), column)
        if twin != column and np.isnan(grid[:, twin] + grid[:, column]).all():
            raise InputError(
                f"{table.name}: {ids[twin]!a} and {name!a} look like one sensor spelled two ways; "
                f"correct one, or, to keep them apart, give {option('id_column', columns)}",
                "id_column",
            )


def _unit(table: Table, columns: Columns, target_rows: np.ndarray | slice) -> str | None:
    """What the format, a column of units or the header says of the target."""
    header = columns.values[:1] if columns.ids else columns.values
    stated = {table.units.get(name) or names.unit(name) for name in header}
    column = table.find(names.UNIT)
    if column and column not in columns.id_columns and number_share(table.frame[column]) < 0.5:
        cells = as_text(table.frame[column][target_rows].dropna()).remove_unused_categories()
        stated = set(cells.categories) or stated
    return stated.pop() if len(stated) == 1 else None


def _by_channel(keys: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> list[pd.DataFrame]:
    """Each channel's `stamp`, `sensor` and `value`, by sensor and then time."""
    stamp, series = np.divmod(keys, shape[1] * shape[2] // values.shape[1])
    order = np.lexsort((stamp, series))
    slot = (series[order] * values.shape[1] + np.arange(values.shape[1])[:, None]).ravel()
    sensor, channel = np.divmod(slot, shape[2])
    stamp = np.tile(stamp[order], values.shape[1])
    cells = pd.DataFrame({"stamp": stamp, "sensor": sensor, "value": values[order].T.ravel()})
    return [cells[channel == number] for number in range(shape[2])]


def _angles(
    readings: list[pd.DataFrame],
    channels: list[str],
    unit: str | None,
    values: np.ndarray,
    columns: Columns,
) -> np.ndarray:
    """`[sensor, channel]`: which series are directions. A wide table may mix quantities."""
    units = [unit] + [None] * (len(channels) - 1)
    found = list(map(is_angle, (rows["value"].to_numpy() for rows in readings), channels, units))
    if columns.ids or found[0]:
        return np.tile(found, (len(columns.ids or columns.values), 1))
    return np.array([[is_angle(values[:, n], name, unit)] for n, name in enumerate(columns.values)])


def _own_inputs(
    table: Table, columns: Columns, steps: np.ndarray, data: SensorData, last: int, options: Options
) -> Inputs:
    """The columns of long readings that are inputs. Row `r` is at step `steps[r]`."""
    shape = data.values.shape[:2]
    limits.check_size(
        shape[0] * shape[1] * len(columns.inputs), limits.MAX_CELLS, table.name, "cells"
    )
    cells, found, kinds = steps * shape[1] + columns.sensor_of_row, {}, {}
    for name in columns.inputs:
        values, labels = input_cells(table, name, options)
        found[name] = place(cells, values, shape[0] * shape[1], name, bool(labels)).reshape(shape)
        if labels:
            kinds[name] = labels
    ahead = tuple(name for name in found if table.frame[name][steps > last].count())
    ahead = tuple(name for name in ahead if not np.isnan(found[name][last + 1 :]).all())
    return Inputs(data.times, found, data.ids, kinds, ahead)


def assemble(table: Table, columns: Columns, options: Options) -> tuple[SensorData, int]:
    """The readings, and the step of the target's last one."""
    series, width = columns.sensor_of_row, max(len(columns.ids), 1)
    ids, channels = (columns.ids, columns.values) if columns.ids else (columns.values, ["value"])
    target_rows: np.ndarray | slice = slice(None)
    if options.channel_column:
        channel_of_row, channels = _channels(table, columns, options)
        series, width = series * np.int64(len(channels)) + channel_of_row, width * len(channels)
        target_rows = channel_of_row == 0
    unit = options.unit or _unit(table, columns, target_rows)

    stamps = parse_stamps(table, columns.time, options)
    values = numbers(table, columns.values, options.decimal, options.missing)
    values = possible(values, table.name, options)
    if options.start is not None:
        stamps = date_steps(stamps, options)
    stamps = localize(stamps, series, table, columns.time[0], options)
    rank, distinct = pd.factorize(stamps.index, sort=True)
    in_order = np.array_equal(rank, np.arange(len(rank)))
    stamp_of_row = stamps.codes if in_order else rank[stamps.codes]
    axis = make_axis(distinct, stamp_of_row, series, table.name, options)
    shape = (len(axis.times), len(ids), len(channels))
    what = "{}, as {:,} steps of {:,} sensors".format(table.name, *shape)
    limits.check_size(shape[0] * shape[1] * shape[2], limits.MAX_CELLS, what, "cells")

    def describe(row: int, column: int) -> str:
        sensor = ids[columns.sensor_of_row[row] if columns.ids else column]
        return f"sensor {quoted(sensor)} at {distinct[stamp_of_row[row]]}"

    starts, size = axis.positions * width, shape[0] * width
    binned = options.resample is not None
    grid = None if binned else _scatter(starts, stamp_of_row, series, values, size)
    if grid is None:
        keys = stamp_of_row * np.int64(width) + series
        angles, count = np.zeros((width, 1), bool), len(keys)
        if binned or options.duplicates != "error":
            readings = _by_channel(keys, values, shape)
            angles = _angles(readings, channels, unit, values, columns).reshape(width, -1)
        if columns.summed and "sum" in (options.duplicates, binned and options.aggregate):
            options.notes.append(
                f"the target is summed, and {listing(channels[1:])} averaged; channels that "
                f"{option('value_column')} names are summed too"
            )
        keys, values = _without_duplicates(keys, values, table, columns, describe, angles, options)
        cells = starts[keys // width] + keys % width
        if binned:
            readings = readings if len(keys) == count else _by_channel(keys, values, shape)
            order = np.argsort(keys)  # `first` and `last` go by time
            marked = angles[keys[order] % width]
            cells, values = combine(
                cells[order], values[order], options.aggregate, marked, columns.summed
            )
            if angles.any() and options.aggregate == "mean":
                options.notes.append("directions in degrees are averaged as angles")
        grid = np.full((size, values.shape[1]), np.nan)
        grid[cells] = values
    grid = grid.reshape(shape)
    if columns.ids and not options.id_column:
        _refuse_respelled_ids(grid, ids, table, columns.id_columns)
    target, last = grid[..., 0], len(grid) - 1
    if np.isnan(target[-1]).all():
        if np.isnan(target).all():
            raise InputError(f"{table.name}: every reading is missing in {listing(columns.values)}")
        last = int(np.flatnonzero(~np.isnan(target).all(axis=1))[-1])
    if options.fill is not None:
        gaps = np.isnan(target[: last + 1])
        target[: last + 1][gaps & ~np.logical_and.accumulate(gaps)] = options.fill
    if binned:
        drop_partial_bins(grid, readings, distinct, axis, ids, columns.summed, options)
        if np.isnan(target).all():
            raise bad_option(
                "resample", f"is too long a step, and leaves no reading: {options.notes[-1]}"
            )
    times = axis.times
    if isinstance(times, pd.DatetimeIndex) and not times.nanosecond.any():
        times = times.as_unit("us")  # the same for every format
    data = SensorData(grid, times.rename("time"), tuple(ids), tuple(channels), axis.freq, unit=unit)
    if columns.inputs:
        steps = axis.positions[stamp_of_row]
        data = replace(data, inputs=_own_inputs(table, columns, steps, data, last, options))
    return data, last
