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


def prepare(table: Table, options: Options) -> Table:
    """Add the columns `file` and `row` if asked for, and turn dates in the header into rows."""
    frame = table.frame
    if "file" in options.id_column and table.lookup("file") is None:
        stems = [PurePath(file.split("#")[-1]).name for file in table.files]
        stems = [re.sub(r"(?i)(\.[a-z]\w*)(\.gz|\.bz2|\.zst)?$", "", stem) for stem in stems]
        frame = frame.assign(file=as_text(pd.Series(np.array(stems, object)[table.file_of_row])))
    if "row" in options.time_column and table.lookup("row") is None:
        frame = frame.assign(row=np.arange(len(frame)))
    dates = [name for name in table.columns if _DATE.match(name)]
    if dates and dates[0] == table.columns[0]:
        raise InputError(
            f"{table.name} has no header: its first row starts with {quoted(dates[0])}"
        )
    if len(dates) > 1 and not options.time_column and table.find(names.TIME) is None:
        others = [name for name in frame.columns if name not in set(dates)]
        frame = frame.melt(others, dates, "time", "value", ignore_index=False)
        value = frame["value"]
        frame = frame.assign(time=as_text(frame["time"]), value=value)
        if value.dtype.kind not in "fiub":
            frame["value"] = as_text(value)
    return table if frame is table.frame else replace(table, frame=frame)


def _time_columns(table: Table, options: Options) -> list[str]:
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
    if single and (single in dated or len(dated) != 1 or single not in parts):
        return [single]
    if len(dated) == 1:
        return dated
    if not dated and table.columns[0] in _INDEX_COLUMNS:
        return table.columns[:1]
    advice = f"name it with {option('time_column')}, or give 'row' to count rows"
    raise table.lacks("time column", advice)


def _id_columns(table: Table, time: list[str], options: Options) -> list[str]:
    if options.id_column:
        return [table.column(name) for name in options.id_column]
    free = [name for name in table.columns if name not in time]
    found = table.find(names.ID)
    if found in free:
        return [found]
    likely = [name for name in free if names.is_id_like(name)]
    if len(likely) > 1:
        raise InputError(
            f"{table.name}: {listing(likely)} could each name the sensors; "
            f"give one or several with {option('id_column')}"
        )
    if likely or not table.frame.duplicated(time).any():
        return likely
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
        if text and values:
            options.notes.append(f"columns without numbers are left out: {listing(sorted(text))}")
    if not values:
        raise table.lacks("column of readings")
    return Layout(time, values, np.zeros(len(table.frame), np.int8), [], [])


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


def find_layout(table: Table, options: Options) -> Layout:
    time = _time_columns(table, options)
    id_columns = _id_columns(table, time, options)
    taken = {*time, *id_columns, *_INDEX_COLUMNS}
    if options.channel_column:
        taken.add(table.column(options.channel_column))
    free = [name for name in table.columns if name not in taken]
    if not id_columns:
        if options.channel_column:
            raise table.lacks("id column", f"name it with {option('id_column')}")
        return _wide(table, time, free, options)
    sensor_of_row, ids = identifiers(table, id_columns)
    counts_rows = len(ids) == len(table.frame) > 2 and not table.frame.duplicated(time).any()
    if counts_rows and not options.id_column:
        options.notes.append(
            f"column {quoted(id_columns[0])} only numbers the rows and is left out"
        )
        return _wide(table, time, free, options)

    fixed = [
        n for n in free if len(free) > 1 and _is_fixed(table.frame[n], sensor_of_row, len(ids))
    ]
    for name in free:
        if names.key(name) in names.QUANTITY and name not in fixed and len(free) > 1:
            kinds = as_text(table.frame[name]).categories
            if options.channel_column is None and name not in map(table.lookup, options.where):
                raise InputError(
                    f"{table.name}: column {quoted(name)} mixes {listing(kinds)}; keep one with "
                    f"where={{{name!r}: {kinds[0]!r}}} (--where {name}={kinds[0]}), or read each "
                    f"as a channel with {option('channel_column', name)}"
                )
    position = list(find_coordinates(table).items())
    if position and position[0][0] == "x" and (len(free) < 3 or position[1][1] not in fixed):
        position = []  # this `y` is the reading
    inline = [name for _, name in position]
    values = _long_values(table, [name for name in free if name not in inline], fixed, options)
    attributes = [name for name in free if name in (*inline, *fixed) and name not in values]
    if moving := [name for name in inline if name not in fixed]:
        options.notes.append(f"{listing(moving)} changes within a sensor; its first value is used")
    return Layout(time, values, sensor_of_row, ids, attributes)
