"""Which columns of the readings hold the times, the ids and the values."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import names
from stgraph.io.readers.cells import identifiers, number_share
from stgraph.io.readers.options import Options, listing, option, quoted
from stgraph.io.readers.places import find_coordinates
from stgraph.io.readers.table import Role, Table, as_text

_DATE = re.compile(
    r"(1[89]|20)\d\d([-/]\d\d?\b|\.\d\d?\.\d)|\b\d\d?[-/.]\d\d?[-/.]\d\d"
    r"|\b\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_INDEX_COLUMNS = ("", "Unnamed: 0")  # as pandas writes its index, and reads it back


@dataclass(frozen=True)
class Layout:
    """A table's columns by job. In a wide one, `values` are the sensors and `ids` is empty."""

    time: list[str]
    values: list[str]
    sensor_of_row: np.ndarray
    ids: list[str]
    id_columns: list[str]
    attributes: list[str]


def readings_role(options: Options) -> Role:
    named = names.keys(options.id_column, options.where, [options.channel_column or "variable"])
    if options.date_format:
        named |= names.keys(names.TIME, options.time_column)
    return Role(
        "readings",
        names.keys(names.TIME, options.time_column),
        lambda column: names.is_id_like(column) or names.key(column) in named,
    )


def _holds_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or any(_DATE.search(str(cell)) for cell in column.iloc[:3])


def _times_in_header(table: Table) -> tuple[list[str], str]:
    """The columns that are named by a date, a year or a month, and what to call those names."""
    months = [name for name in table.columns if name[:3].lower() in names.MONTHS]
    if table.find(["year"]) and tuple(name[:3].lower() for name in months) == names.MONTHS:
        return months, "month"
    if table.find((*names.TIME, "value")):
        return [], ""
    dates = [name for name in table.columns if _DATE.match(name)]
    years = [name for name in table.columns if re.fullmatch(r"(1[89]|20)\d\d", name)]
    if len(years) > 1 and not number_share(table.frame.iloc[:, 0], loosely=True):
        undated = not any(_holds_dates(table.frame[name]) for name in table.columns[:20])
        dates = dates or years * undated
    return dates, "time"


def prepare(table: Table, options: Options) -> Table:
    """Add the columns `file` and `row` if asked for, and turn dates in the header into rows."""
    frame = table.frame
    if "file" in options.id_column and table.lookup("file") is None:
        stems = [PurePath(file.split("#")[-1]).name for file in table.files]
        stems = [re.sub(r"(?i)(\.[a-z]\w*)(\.gz|\.bz2|\.zst)?$", "", stem) for stem in stems]
        frame = frame.assign(file=as_text(pd.Series(np.array(stems, object)[table.file_of_row])))
    if "row" in options.time_column and table.lookup("row") is None:
        frame = frame.assign(row=np.arange(len(frame)))
    if _DATE.match(first := table.columns[0]):
        raise InputError(f"{table.name} has no header: its first row starts with {quoted(first)}")
    times, kind = _times_in_header(table)
    if len(times) > 1 and not options.time_column:
        others = frame.columns.difference(times, sort=False).tolist()
        frame = frame.melt(others, times, kind, "value", ignore_index=False)
        frame[kind] = as_text(frame[kind])
        if frame["value"].dtype.kind not in "fiub":
            frame["value"] = as_text(frame["value"])
    return table if frame is table.frame else replace(table, frame=frame)


def time_columns(table: Table, options: Options) -> list[str]:
    if options.time_column:
        if len(options.time_column) > len(names.DATE_PARTS):
            raise InputError("time_column takes at most year, month, day, hour, minute and second")
        return [table.column(name) for name in options.time_column]
    if stamp := table.find(names.STAMP):
        return [stamp]
    for date_key, clock_key in names.DATE_AND_CLOCK:
        date, clock = table.find([date_key]), table.find([clock_key])
        if date and clock:
            if _holds_dates(table.frame[clock]):
                return [clock]
            if not re.search(r"(?!00:00)\d\d:\d\d", str(table.frame[date].iloc[:3].tolist())):
                return [date, clock]
    single = table.find(names.TIME)
    parts = [table.find([part]) for part in names.DATE_PARTS] + [None]
    if parts.index(None) > 1 and single in parts and not _holds_dates(table.frame[single]):
        return [part for part in parts[: parts.index(None)] if part]
    dated = [name for name in table.columns[:20] if _holds_dates(table.frame[name])]
    within = table.find(names.WITHIN_YEAR)
    if within and single in (within, parts[0]) and not dated:
        counts = as_text(table.frame[within][:20]).categories.str.fullmatch(r"\D*\d{1,3}").all()
        if counts and parts[0]:
            return [parts[0], within]
        if counts and parts[1] and within == parts[2]:
            raise table.lacks("year", f"add one, or give {option('time_column', within)}")
    if single and (single in dated or len(dated) != 1 or names.key(single) in ("time", "step")):
        return [single]
    if len(dated) == 1:
        return dated
    if not dated and table.columns[0] in _INDEX_COLUMNS:
        return table.columns[:1]
    advice = f"name it with {option('time_column')}, or give 'row' to count rows"
    raise table.lacks("time column", advice)


def without_margins(table: Table, time: list[str], options: Options) -> Table:
    """Drop the rows without a time that hold units, a total, or the header once more."""
    when = table.frame[time[0]]
    is_text = isinstance(when.dtype, pd.CategoricalDtype)
    wordy = ~when.cat.categories.str.contains(r"\d") if is_text else np.zeros(0, bool)
    if not when.hasnans and not wordy.any():
        return table
    timed = when.notna().groupby(table.file_of_row).any()
    if timed.any() and not timed.all():
        raise InputError(
            f"{table.files[timed.idxmin()]} has no times in a column {quoted(time[0])}, as "
            f"{table.files[timed.idxmax()]} has; name only files of readings, with like headers"
        )
    timeless = np.append(wordy, True)[when.array.codes] if is_text else when.isna().to_numpy()
    if timeless.sum() > 10 * len(table.files):  # not margins, but a column of something else
        return table
    kept = np.ones(len(when), bool)
    for row in np.flatnonzero(timeless).tolist():
        cells = [str(cell) for cell in table.frame.iloc[row].dropna()]
        if str(when.iloc[row]) == time[0]:
            kind = "a second header"
        elif any(names.key(cell) in names.TOTAL for cell in cells):
            kind = "a total"
        elif not any(re.search(r"(?<![\w^-])-?\d", cell) for cell in cells):
            kind = "only units or remarks"
        else:
            continue
        kept[row] = False
        options.notes.append(f"{table.place(row)} is left out: it holds {kind}")
    return table.keep(kept) if kept.any() else table


def _holds_readings(table: Table, name: str, time: list[str], options: Options) -> bool:
    """Whether a column that is named like an id, as `Boise ID` is, is a wide table's sensor."""
    column = table.frame[name]
    if name in map(table.lookup, options.value_column):
        return True
    if table.find(names.VALUE) or table.channels or options.value_column or options.resample:
        return False
    if number_share(column) < 1 or table.frame.duplicated(time).any():
        return False
    text = as_text(column)
    if len(text.categories) > 1 and text.categories.str.contains("[.,]").any():
        return True
    # An id may number the rows, or sensors that took turns. Readings come back to a value.
    if np.count_nonzero(np.diff(text.codes)) >= 2 * len(text.categories):
        raise InputError(
            f"{table.name}: column {quoted(name)} could name the sensors or hold one's readings; "
            f"give {option('id_column', name)}, or list the sensors with {option('value_column')}"
        )
    return False


def _id_columns(table: Table, time: list[str], free: list[str], options: Options) -> list[str]:
    if options.id_column:
        return [table.column(name) for name in options.id_column]
    likely = [name for name in free if names.is_id_like(name)]
    keys = [names.key(name) for name in likely]
    # `Sensor (A)` and `Sensor (B)` are two columns of readings.
    likely = [name for name, key in zip(likely, keys, strict=True) if keys.count(key) == 1]
    likely = [name for name in likely if not _holds_readings(table, name, time, options)]
    usual = [name for key in names.ID for name in likely if names.key(name) == key]
    if len(likely) > 1 and not usual:
        raise InputError(
            f"{table.name}: {listing(likely)} could each name the sensors; "
            f"give one or several with {option('id_column')}"
        )
    if likely:
        return (usual or likely)[:1]
    if "lat" in (position := find_coordinates(table)):
        return list(position.values())
    if not table.frame.duplicated(time).any():
        return []
    # Times repeat, so a lone column of words beside them names the sensors.
    words = [name for name in free if number_share(table.frame[name], loosely=True) < 0.5]
    words = ["variable"] if "variable" in free else words  # as pandas' `melt` names them
    return words if len(words) == 1 and not table.frame[words[0]].hasnans else []


def _is_fixed(column: pd.Series, sensor_of_row: np.ndarray, sensors: int) -> bool:
    """Whether each sensor has one value in this column, blanks aside."""
    is_text = isinstance(column.dtype, pd.CategoricalDtype)
    cells = column.array.codes if is_text else column.to_numpy()
    if column.hasnans:
        filled = column.notna().to_numpy()
        cells, sensor_of_row = cells[filled], sensor_of_row[filled]
    one = np.empty(sensors, cells.dtype)
    one[sensor_of_row] = cells
    return bool((one[sensor_of_row] == cells).all())


def _wide(table: Table, time: list[str], free: list[str], options: Options) -> Layout:
    values = [table.column(name) for name in options.value_column]
    if not values:
        dtypes = table.frame.dtypes.to_dict()
        text = {
            name
            for name in free
            if dtypes[name].kind not in "fiub" and not number_share(table.frame[name], loosely=True)
        }
        values = [name for name in free if name not in text]
        kinds = [name for name in free if name in text and table.frame[name].nunique() > 1]
        if kinds and len(values) == 1 and options.resample is not None:
            raise InputError(
                f"{table.name}: if {quoted(kinds[0])} names the sensors, give "
                f"{option('id_column', kinds[0])}; to bin all rows as one series, give "
                f"{option('value_column', values[0])}"
            )
        if text and values:
            options.notes.append(f"columns without numbers are left out: {listing(sorted(text))}")
    if not values:
        raise table.lacks("column of readings")
    return Layout(time, values, np.zeros(len(table.frame), np.int8), [], [], [])


def _long_values(table: Table, free: list[str], fixed: list[str], options: Options) -> list[str]:
    if options.value_column:
        return [table.column(name) for name in options.value_column]
    if table.channels or len(free) == 1:
        return list(table.channels) or free
    numeric = [name for name in free if number_share(table.frame[name], loosely=True) >= 0.5]
    varying = [
        name for name in numeric if name not in fixed and not _holds_dates(table.frame[name])
    ]
    usual = [name for key in names.VALUE for name in free if names.key(name) == key]
    values = usual[:1] or varying or numeric
    if not values:
        raise table.lacks("column of readings", f"name it with {option('value_column')}")
    unused = [name for name in varying if name not in values]
    if len(values) > 1 or unused:
        role = f"not read: {listing(unused)}" if unused else f"also read: {listing(values[1:])}"
        options.notes.append(
            f"the target is {quoted(values[0])} ({role}); {option('value_column')} chooses"
        )
    return values


def _refuse_mixed_quantities(table: Table, varying: list[str], options: Options) -> None:
    chosen = set(map(table.lookup, options.where))
    for name in varying:
        if names.key(name) in names.QUANTITY and name not in chosen:
            kinds = as_text(table.frame[name]).categories
            raise InputError(
                f"{table.name}: column {quoted(name)} mixes {listing(kinds)}; keep one with "
                f"{option('where', {name: kinds[0]})}, or read each as a channel with "
                f"{option('channel_column', name)}"
            )


def find_layout(table: Table, time: list[str], options: Options) -> Layout:
    taken = {*time, *_INDEX_COLUMNS}
    if options.channel_column:
        taken.add(table.column(options.channel_column))
    free = [name for name in table.columns if name not in taken]
    if calendar := [name for name in free if names.key(name) in names.CALENDAR]:
        free = [name for name in free if name not in calendar]
        options.notes.append(f"the time is {listing(time)}; not read: {listing(calendar)}")
    while id_columns := _id_columns(table, time, free, options):
        sensor_of_row, ids = identifiers(table, id_columns)
        position = find_coordinates(table)
        free = [name for name in free if name not in id_columns or name in position.values()]
        named = options.id_column or names.key(id_columns[0]) in set(names.ID) - {"id"}
        each_once = len(ids) == len(table.frame) > 2 and len(id_columns) == 1
        if named or not each_once or len(table.frame[time].drop_duplicates()) == 1:
            break
        options.notes.append(f"column {quoted(id_columns[0])} only numbers the rows")
    else:
        if options.channel_column:
            raise table.lacks("id column", f"name it with {option('id_column')}")
        return _wide(table, time, free, options)

    fixed = free
    if len(free) > 1:
        fixed = [name for name in free if _is_fixed(table.frame[name], sensor_of_row, len(ids))]
    if not options.channel_column:
        _refuse_mixed_quantities(table, [name for name in free if name not in fixed], options)
    if "x" in position and (len(free) < 3 or position["y"] not in fixed):
        position = {}  # this `y` is the reading
    inline = list(position.values())
    values = _long_values(table, [name for name in free if name not in inline], fixed, options)
    described = [
        n for n in fixed if n not in values and table.frame[n].count() > len(table.frame) / 2
    ]
    attributes = [name for name in free if name in (*inline, *described)]
    if moving := [name for name in inline if name not in fixed]:
        options.notes.append(f"{listing(moving)} changes within a sensor; its first value is used")
    return Layout(time, values, sensor_of_row, ids, id_columns, attributes)
