"""Tables of inputs, put on the steps and the clock of the readings."""

from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from stgraph.data.angles import is_angle
from stgraph.data.inputs import Inputs
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import DAY
from stgraph.errors import InputError, option
from stgraph.io.readers import limits, names
from stgraph.io.readers.axis import (
    count_steps,
    extended,
    infer_freq,
    regular_times,
    step_edges,
    to_month_starts,
)
from stgraph.io.readers.bins import combine, commonest
from stgraph.io.readers.cells import categories, identifiers, number_share, numbers, possible
from stgraph.io.readers.columns import readings_role
from stgraph.io.readers.dates import Stamps, date_steps, parse_stamps
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.sources import Source, items, load
from stgraph.io.readers.table import Role, Table, as_text
from stgraph.io.readers.time_layout import prepare, time_columns, without_margins
from stgraph.io.readers.zones import localize

_FEWEST_PERIODS = 6
_SWITCH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
NONE = "none"  # the category of the days that a column of holidays or events leaves blank


class _Rows(NamedTuple):
    """Row `r` of each of the `cells` is about `ids[series[r]]` at `times[stamp[r]]`."""

    name: str
    times: pd.Index
    stamp: np.ndarray
    series: np.ndarray
    ids: list[str]
    cells: dict[str, tuple[np.ndarray, tuple[str, ...]]]


def input_cells(table: Table, name: str, options: Options) -> tuple[np.ndarray, tuple[str, ...]]:
    """A column as numbers, or as positions among its categories, which come second."""
    share = number_share(table.frame[name])
    if share >= 0.5 or (share and number_share(table.frame[name], loosely=True) == 1):
        # `missing=0` is about the target: an input's 0 is no promotion, or no rain.
        missing = [word for word in options.missing if word.strip("0.")]
        return possible(numbers(table, [name], options.decimal, missing), name, options)[:, 0], ()
    codes, labels = categories(table.frame[name], options.missing)
    mostly_blank = np.isnan(codes).mean() > 0.5
    if labels and all(label.casefold() in _SWITCH for label in labels):
        states = [_SWITCH[label.casefold()] for label in labels]
        return np.array([*states, 0 if mostly_blank else np.nan])[
            np.nan_to_num(codes, nan=-1).astype(np.intp)
        ], ()
    if mostly_blank:
        return np.nan_to_num(codes, nan=len(labels)), (*labels, NONE)
    return codes, labels


def place(cells: np.ndarray, values: np.ndarray, size: int, name: str, text: bool) -> np.ndarray:
    """`values` at `cells` of a vector. Those that meet give their mean, or commonest category."""
    if np.bincount(cells, minlength=1).max() > 1:
        if text:
            cells, values = commonest(cells, values)
        else:
            cells, values = combine(
                cells, values[:, None], "mean", np.array(is_angle(values, name))
            )
    column = np.full(size, np.nan)
    column[cells] = values.ravel()
    return column


def _id_columns(table: Table, free: list[str], ids: pd.Index, named: list[str]) -> list[str]:
    """The readings' own id columns, or else one that holds their ids."""
    given = [name for name in map(table.lookup, named) if name is not None]
    if given and len(given) == len(named):
        return given
    for name in free:
        likely = names.is_id_like(name) or number_share(table.frame[name]) < 0.5
        if likely and ids.isin(as_text(table.frame[name]).categories).any():
            return [name]
    return [name for name in [table.find(names.ID[:-1])] if name in free and name]


def _stamps(
    table: Table, time: list[str], series: np.ndarray, data: SensorData, options: Options
) -> Stamps:
    """The table's times on the readings' clock."""
    try:
        stamps = parse_stamps(table, time, options)
    except InputError:  # the format is that of the readings, which another file need not share
        stamps = parse_stamps(table, time, replace(options, date_format=None))
    dated = isinstance(stamps.index, pd.DatetimeIndex)
    if options.start is not None and not dated:
        stamps, dated = date_steps(stamps, options), True
    if dated != isinstance(data.times, pd.DatetimeIndex):
        raise InputError(
            f"{table.name} has times like {stamps.index[0]}, and the readings like "
            f"{data.times[0]}; give both dates, or both steps"
        )
    if not dated:
        return stamps
    zone = data.times.tz
    stamps = localize(stamps, series, table, time[0], options, zone)
    if zone is None and stamps.index.tz is not None and not options.timezone:
        raise InputError(
            f"{table.name} has UTC offsets and the readings have none; give the readings' zone, "
            f"such as {option('timezone', 'UTC')}",
            "timezone",
        )
    index = stamps.index.tz_convert(zone) if zone else stamps.index.tz_localize(None)
    return Stamps(stamps.codes, index)


def _own_step(stamps: pd.Index, data: SensorData, events: bool) -> tuple[str | int, bool]:
    """How long a row holds, and whether the table only lists the times of some events."""
    freq = infer_freq(stamps)
    # A few holidays may be a week or a year apart by chance.
    if len(stamps) >= (_FEWEST_PERIODS if events else 2) and len(stamps) > 0.5 * count_steps(
        stamps, freq
    ):
        return freq, False
    days = isinstance(freq, str) and (stamps == stamps.normalize()).all()
    short = days and count_steps(pd.Index([stamps[0], stamps[0] + DAY]), data.freq) > 2
    freq = "D" if short else data.freq
    return freq, len(stamps) <= 0.5 * count_steps(stamps, freq)


def _spread(
    stamps: pd.Index, freq: str | int, times: pd.Index, edges: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """For rows that last longer than a step: each one's first step, and the step after its last."""
    own = regular_times(stamps[0], stamps[-1], freq)
    bounds = step_edges(own, freq)
    middles = edges[:-1] + (edges[1:] - edges[:-1]) // 2
    rows = own.searchsorted(stamps)
    return middles.searchsorted(bounds[rows]), middles.searchsorted(bounds[rows + 1])


def _refuse_clashes(table: Table, keys: np.ndarray, name: str, values: np.ndarray) -> None:
    first = pd.Series(values).groupby(keys).transform("first").to_numpy()
    if (clash := (values != first) & ~np.isnan(values)).any():
        raise table.fault(
            name,
            clash,
            "differs from an earlier row at that time; add a column with the readings' ids, or "
            f"take the mean with {option('duplicates', 'mean')}",
        )


def _on_steps(given: _Rows, data: SensorData, last: int, options: Options) -> Inputs:
    _, distinct, stamp, series, ids, cells = given
    events = all(labels or (values == 1).all() for values, labels in cells.values())
    freq, is_list = _own_step(distinct, data, events)
    span = step_edges(distinct[:1], freq)[:1].append(step_edges(distinct[-1:], freq)[1:])
    steps = count_steps(span, data.freq) + len(data.times)
    limits.check_size(steps, limits.MAX_STEPS, given.name, "steps")
    limits.check_size(steps * max(len(ids), 1) * len(cells), limits.MAX_CELLS, given.name, "cells")
    times = extended(data.times, data.freq, span[0], span[-1])
    edges = step_edges(times, data.freq, binned=options.resample is not None)
    if count_steps(span, data.freq) - 1 > 1.2 * (count_steps(span, freq) - 1):
        first, stop = _spread(distinct, freq, times, edges)
    else:
        first = edges.searchsorted(distinct, side="right") - 1
        closed = data.freq == "B" and options.resample is None
        stop = first + (distinct.day_of_week < 5 if closed else 1)
    lengths = (stop - first)[stamp]
    rows = np.repeat(np.arange(len(stamp)), lengths)
    step = np.arange(len(rows)) - (np.cumsum(lengths) - lengths - first[stamp])[rows]
    start = times.get_loc(data.times[0])
    later = first[stamp] > start + last
    width, columns, kinds = max(len(ids), 1), {}, {}
    ahead = tuple(name for name, (values, _) in cells.items() if not np.isnan(values[later]).all())
    used = slice(min(start, first[0]), max(start + len(data.times), stop[-1]))
    for name, (values, labels) in cells.items():
        cell = step * width + series[rows]
        column = place(cell, values[rows], len(times) * width, name, bool(labels))
        if is_list and (labels or (values == 1).all()):
            labels = labels and tuple(dict.fromkeys((*labels, NONE)))
            column = np.nan_to_num(column, nan=labels.index(NONE) if labels else 0)
            blank = NONE if labels else 0
            options.notes.append(f"{quoted(name)} is {blank!r} where {given.name} has no row")
        columns[name] = (column.reshape(-1, width) if ids else column)[used]
        if labels:
            kinds[name] = labels
    if first[0] >= start + len(data.times) and not set(cells) & set(data.channels):
        options.notes.append(f"{given.name} starts after the readings, so its effect is unknown")
    elif stop[-1] <= start:
        raise InputError(f"{given.name} ends at {distinct[-1]}, before the readings start")
    return Inputs(times[used], columns, tuple(ids), kinds, ahead)


def _one_table(
    source: Source, data: SensorData, id_columns: list[str], last: int, options: Options
) -> Inputs:
    role = readings_role(options)
    table = load(source, Role("inputs", role.header_keys, role.keeps_text), options)
    own_time = options.time_column == ("row",) or all(map(table.lookup, options.time_column))
    options = replace(options, time_column=options.time_column if own_time else ())
    table = prepare(table, options if len(table.files) > 1 else replace(options, id_column=()))
    if not (time := time_columns(table, options)):
        raise table.lacks("time column", f"what never changes belongs in {option('sensors')}")
    table = without_margins(table, time, options)
    free = [name for name in table.columns if name not in (*time, *names.INDEX)]
    known, stem = pd.Index(data.ids), PurePath(table.files[0]).name.partition(".")[0]
    stem = "input" if stem == "the inputs table" else stem
    keyed = _id_columns(table, free, known, id_columns)
    free = [name for name in free if name not in keyed]
    series, ids = identifiers(table, keyed) if keyed else (np.zeros(len(table.frame), int), [])
    if keyed and not known.isin(ids).any():
        raise InputError(
            f"{table.name} names no sensor of the readings: its ids are like {listing(ids, 2)}, "
            f"the readings' like {listing(known, 2)}"
        )
    stamps = _stamps(table, time, series, data, options)
    rank, distinct = pd.factorize(stamps.index, sort=True)
    distinct, stamp = to_month_starts(distinct), rank[stamps.codes]
    cells = {name: input_cells(table, name, options) for name in free}
    keys = stamp * np.int64(max(len(ids), 1)) + series
    if options.duplicates == "error" and pd.Index(keys).has_duplicates:
        for name, (values, labels) in cells.items():
            if not labels:  # two holidays may fall on one day
                _refuse_clashes(table, keys, name, values)
    if not keyed and len(known) > 1 and 2 * known.isin(free).sum() > len(free):
        # One input, with a column for each sensor.
        ids, series = free, np.repeat(np.arange(len(free)), len(stamp))
        stamp, cells = np.tile(stamp, len(free)), {stem: _stacked(list(cells.values()))}
    cells = cells or {stem: (np.ones(len(stamp)), ())}

    return _on_steps(_Rows(table.name, distinct, stamp, series, ids, cells), data, last, options)


def _stacked(parts: list[tuple[np.ndarray, tuple[str, ...]]]) -> tuple[np.ndarray, tuple[str, ...]]:
    labels = tuple(dict.fromkeys(label for _, own in parts for label in own))
    return np.concatenate([_recoded(values, own, labels) for values, own in parts]), labels


def _recoded(codes: np.ndarray, own: tuple[str, ...], labels: tuple[str, ...]) -> np.ndarray:
    if not own:
        return codes
    positions = np.append(pd.Index(labels).get_indexer(pd.Index(own)), np.nan)
    return positions[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _merged(parts: list[Inputs]) -> Inputs:
    """One time axis for all. Where two give an input at one time, the later one counts."""
    if len(parts) == 1:
        return parts[0]
    times = parts[0].times.append([part.times for part in parts[1:]]).unique().sort_values()
    ids = tuple(dict.fromkeys(name for part in parts for name in part.ids))
    columns, kinds = {}, {}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        having = [part for part in parts if name in part.columns]
        if len({name in part.categories for part in having}) > 1:
            raise InputError(f"the input {quoted(name)} is text in one table, numbers in another")
        labels = tuple(dict.fromkeys(x for part in having for x in part.categories.get(name, ())))
        column = np.array(np.nan)
        for part in having:
            given = _recoded(part.at(name, times, ids), part.categories.get(name, ()), labels)
            column = np.where(np.isnan(given), column, given)
        columns[name] = column if any(p.columns[name].ndim > 1 for p in having) else column[:, 0]
        if labels:
            kinds[name] = labels
    ahead = tuple(dict.fromkeys(name for part in parts for name in part.ahead))
    return Inputs(times, columns, ids, kinds, ahead)


def with_inputs(
    data: SensorData, sources: Source, id_columns: list[str], last: int, options: Options
) -> SensorData:
    """Add tables of inputs. `last` is the step of the target's last reading.

    A channel that a table gives too, such as next month's prices, becomes one input with it.
    """
    parts = [_one_table(source, data, id_columns, last, options) for source in items(sources)]
    given = {name for part in parts for name in part.columns}
    if data.channels[0] in given:
        raise InputError(
            f"the inputs have a column {quoted(data.channels[0])}, which is the target; rename it"
        )
    kept = [number for number, name in enumerate(data.channels) if name not in given]
    moved = {name: data.values[..., n] for n, name in enumerate(data.channels) if name in given}
    if moved:
        ahead = tuple(name for name in moved if not np.isnan(moved[name][last + 1 :]).all())
        parts.insert(0, Inputs(data.times, moved, data.ids, ahead=ahead))
        channels = tuple(data.channels[number] for number in kept)
        data = replace(data, values=data.values[..., kept], channels=channels)
    parts = [data.inputs, *parts] if data.inputs else parts
    return replace(data, inputs=_merged(parts)) if parts else data
