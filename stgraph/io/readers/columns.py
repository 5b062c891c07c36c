"""Which columns of the readings hold the ids and the values."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.errors import InputError, option
from stgraph.io.readers import names
from stgraph.io.readers.cells import identifiers, number_share, numbers
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.places import find_coordinates
from stgraph.io.readers.table import Role, Table, as_text
from stgraph.io.readers.time_layout import holds_clock, holds_dates

_MOST_CODES, _FEWEST_ROWS = 3, 20  # so few values in so many rows are a code or a switch
_MOST_FLAGS = 12
_MOST_CATEGORIES = 100  # more are remarks or serial numbers


@dataclass(frozen=True)
class Columns:
    """A table's columns by job. In a wide one, `values` are the sensors and `ids` is empty."""

    time: list[str]
    values: list[str]
    sensor_of_row: np.ndarray
    ids: list[str]
    id_columns: list[str]
    attributes: list[str]
    inputs: list[str]
    summed: int | None = None  # how many of `values` add up, if not all: a price is no amount


def readings_role(options: Options) -> Role:
    named = names.keys(options.id_column, options.where, [options.channel_column or "variable"])
    if options.date_format:
        named |= names.keys(names.TIME, options.time_column)
    return Role(
        "readings",
        names.keys(names.TIME, options.time_column),
        lambda column: names.is_id_like(column) or names.key(column) in named,
        options.separator,
        options.skip_rows,
        options.column_names,
    )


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
    if len(text.categories) > 1 and _has_fractions(column):
        return True
    # An id may number the rows, or sensors that took turns. Readings come back to a value.
    if np.count_nonzero(np.diff(text.codes)) >= 2 * len(text.categories):
        raise InputError(
            f"{table.name}: column {quoted(name)} could name the sensors or hold one's readings; "
            f"give {option('id_column', name)}, or list the sensors with "
            + option("value_column", "NAMES"),
            "id_column",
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
            f"give one, as in {option('id_column', likely[0])}, or several",
            "id_column",
        )
    if likely:
        return (usual or likely)[:1]
    position = find_coordinates(table)
    if "lat" in position or (position and len(free) > 2 and table.frame[time[0]].nunique() == 1):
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


def _wide(table: Table, time: list[str], free: list[str], options: Options) -> Columns:
    values = [table.column(name) for name in options.value_column]
    if not values:
        dtypes = table.frame.dtypes.to_dict()
        text = {
            name
            for name in free
            if dtypes[name].kind not in "fiub"
            and (
                not number_share(table.frame[name], loosely=True) or _holds_times(table.frame[name])
            )
        }
        values = [name for name in free if name not in text]
        kinds = [name for name in free if name in text and table.frame[name].nunique() > 1]
        if kinds and len(values) == 1 and options.resample is not None:
            raise InputError(
                f"{table.name}: if {quoted(kinds[0])} names the sensors, give "
                f"{option('id_column', kinds[0])}; to bin all rows as one series, give "
                f"{option('value_column', values[0])}",
                "id_column",
            )
        if text and values:
            options.notes.append(f"columns without numbers are left out: {listing(sorted(text))}")
    if not values:
        advice = f"name the separator with {option('separator', 'MARK')}" * (
            len(table.columns) == 1
        )
        raise table.lacks("column of readings", advice)
    return Columns(time, values, np.zeros(len(table.frame), np.int8), [], [], [], [])


def _long_values(table: Table, free: list[str], fixed: list[str], options: Options) -> list[str]:
    if options.value_column:
        target, *others = map(table.column, options.value_column)
        return [target, *(n for n in others if number_share(table.frame[n], loosely=True) >= 0.5)]
    if table.channels or len(free) == 1:
        return list(table.channels) or free
    if usual := [name for key in names.VALUE for name in free if names.key(name) == key]:
        bounds = ["lower", "upper"]  # of an estimate that stgraph wrote
        return usual[:1] + (bounds if usual[0] == "estimate" and set(bounds) <= set(free) else [])
    numeric = [name for name in free if number_share(table.frame[name], loosely=True) >= 0.5]
    numeric = [n for n in numeric if not _holds_times(table.frame[n])]
    flags = [
        n for n in numeric if _has_word(n, names.FLAG) and table.frame[n].nunique() <= _MOST_FLAGS
    ]
    measured = [n for n in numeric if n not in flags and table.frame[n].count()] or numeric
    varying = [name for name in measured if name not in fixed]
    values = varying or [n for n in measured if names.key(n) not in names.HEIGHT] or measured
    if not values:
        advice = f"name it with {option('value_column', 'NAME')}"
        raise table.lacks("column of readings", advice, "value_column")
    # The first column is the target, unless it looks like a code or another looks like sales.
    sales = [name for name in values if _has_word(name, names.SALES)]
    first = table.frame[values[0]]
    code = len(first) > _FEWEST_ROWS and first.nunique() <= _MOST_CODES
    if values[1:] and values[0] not in sales and (sales or code or not varying):
        likely = (
            sales
            or [name for name in values if table.frame[name].nunique() > _MOST_CODES]
            or values
        )[0]
        # Whole numbers before it may be ids, such as a store's.
        whole = [n for n in values[: values.index(likely)] if not _has_fractions(table.frame[n])]
        order = [likely, *(name for name in varying[:6] if name not in (likely, *whole))]
        raise InputError(
            f"{table.name}: {listing(values)} could each be the target; name it first, as in "
            + option("value_column", order if order[1:] else likely),
            "value_column",
        )
    return values


def _has_fractions(column: pd.Series) -> bool:
    return bool(as_text(column).categories.str.contains("[.,]").any())


def _holds_times(column: pd.Series) -> bool:
    spoiled = isinstance(column.dtype, pd.CategoricalDtype) and 0.5 <= number_share(column) < 1
    return not spoiled and (holds_dates(column) or holds_clock(column))


def _has_word(name: str, words: tuple[str, ...]) -> bool:
    return not set(names.words(name)).isdisjoint(words)


def _input_columns(table: Table, varying: list[str], options: Options) -> list[str]:
    """Of the columns that change in time and are no channels, those that are kept as inputs."""
    if options.value_column:
        return []
    kept = []
    for name in varying:
        column = table.frame[name]
        share = number_share(column)
        if holds_dates(column) or names.is_id_like(name) or names.key(name) in names.QUANTITY:
            continue
        if share < 0.5:
            if not holds_clock(column) and len(column.cat.categories) <= _MOST_CATEGORIES:
                kept.append(name)
        elif not options.channel_column:
            # Nobody asked for this column, so a fault in it must not stop the reading.
            with suppress(InputError):
                numbers(table, [name], options.decimal, options.missing)
                kept.append(name)
    return kept


def _refuse_mixed_quantities(table: Table, varying: list[str], options: Options) -> None:
    chosen = set(map(table.lookup, options.where))
    for name in varying:
        sold = names.key(name) in names.UNIT and number_share(table.frame[name]) >= 0.5
        if names.key(name) in names.QUANTITY and name not in chosen and not sold:
            kinds = as_text(table.frame[name]).categories
            raise InputError(
                f"{table.name}: column {quoted(name)} mixes {listing(kinds)}; keep one with "
                f"{option('where', {name: kinds[0]})}, or read each as a channel with "
                f"{option('channel_column', name)}",
                "where",
            )


def _numbers_rows(table: Table, name: str) -> bool:
    if names.key(name) not in names.ROW_NUMBER:
        return False
    column = table.frame[name]
    steps = pd.to_numeric(column.astype(object), errors="coerce").diff()
    return len(column) > 2 and (steps == 1).mean() > 0.6


def find_columns(table: Table, time: list[str], options: Options) -> Columns:
    taken = {*time, *names.INDEX}
    if options.channel_column:
        taken.add(table.column(options.channel_column))
    free = [name for name in table.columns if name not in taken]
    if calendar := [name for name in free if names.key(name) in names.CALENDAR]:
        free = [name for name in free if name not in calendar]
        options.notes.append(f"the time is {listing(time)}; not read: {listing(calendar)}")
    for name in [name for name in free[:20] if len(free) > 1 and _numbers_rows(table, name)]:
        if name not in map(table.lookup, (*options.value_column, *options.id_column)):
            options.notes.append(f"column {quoted(name)} only numbers the rows")
            free.remove(name)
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
            raise table.lacks(
                "id column", f"name it with {option('id_column', 'NAME')}", "id_column"
            )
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
    described = [name for name in described if names.key(name) != "flag"]
    others = [name for name in free if name not in (*values, *inline, *described)]
    others = [name for name in others if table.frame[name].count()]
    asked = [name for name in map(table.column, options.value_column) if name not in values]
    inputs = asked or _input_columns(table, others, options)
    attributes = [name for name in free if name in (*inline, *described) and name not in inputs]
    if not options.value_column and (values[1:] or (others and not table.channels)):
        roles = {
            "also read": values[1:],
            "inputs": inputs,
            "not read": [name for name in others if name not in inputs],
        }
        rest = "; ".join(f"{role}: {listing(found)}" for role, found in roles.items() if found)
        options.notes.append(
            f"the target is {quoted(values[0])} ({rest}); {option('value_column')} chooses"
        )
    if moving := [name for name in inline if name not in fixed]:
        options.notes.append(f"{listing(moving)} changes within a sensor; its first value is used")
    summed = 1 if values[1:] and not options.value_column else None
    return Columns(time, values, sensor_of_row, ids, id_columns, attributes, inputs, summed)
