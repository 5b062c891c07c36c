"""`read`, `read_places` and `read_edges`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.io.readers.assemble import assemble
from stgraph.io.readers.cells import filter_rows
from stgraph.io.readers.columns import Columns, find_columns, readings_role
from stgraph.io.readers.edges import load_edges
from stgraph.io.readers.inputs import with_inputs
from stgraph.io.readers.names import loose_id
from stgraph.io.readers.options import Options, as_texts, listing, quoted
from stgraph.io.readers.places import (
    check_positions,
    inline_sensors,
    open_places,
    places_by_id,
    without_total,
)
from stgraph.io.readers.sources import Source, load
from stgraph.io.readers.table import Table
from stgraph.io.readers.time_layout import prepare, time_columns, without_margins

Names = str | Sequence[str] | None
_SEPARATORS: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}


def read(
    readings: Source,
    *,
    sensors: Source = None,
    edges: Source = None,
    inputs: Source = None,
    missing: Any = (),
    fill: float | None = None,
    unit: str | None = None,
    time_column: Names = None,
    id_column: Names = None,
    value_column: Names = None,
    channel_column: str | None = None,
    where: Mapping[str, Any] | None = None,
    duplicates: str = "error",
    freq: str | int | None = None,
    resample: str | int | None = None,
    aggregate: str = "mean",
    timezone: str | None = None,
    date_format: str | None = None,
    start: Any = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    skip_rows: int | None = None,
    column_names: Names = None,
    edge_weight: str | None = None,
    edge_distance: str | None = None,
    undirected: bool = False,
) -> SensorData:
    """Read a sensor network, wide or long, onto a regular time axis. See docs/formats.md.

    Args:
        readings: a path, folder or pattern, a frame, an array, an xarray object, or a list.
        sensors: a table of ids with `lat, lon` or `x, y` and any attributes.
        edges: a table `source, target`, with a weight or a distance, or a square matrix.
        inputs: a table, or a list of tables, with a time, perhaps an id, and inputs such as
            prices or holidays. It may run past the readings.
        missing: numbers or words that stand for no reading. Zero is a reading unless listed.
        fill: what a gap in the target's past stands for, such as 0 for sales.
        unit: the target's, for reports and rasters, in place of the file's. Nothing is converted.
        time_column: one column, date and clock, or year, month, day and on. "row" counts rows.
        id_column: one or several columns, joined by `-`. "file" is the file's name.
        value_column: the channels of a long table, target first, or the sensors of a wide one.
        channel_column: a column of a long table whose cells name the channel.
        where: keeps rows by column: `{"parameter": "pm25"}`, or a list of values.
        duplicates: for different readings at one time: "error", "mean", "sum", "first" or "last".
        freq: the step, such as "1h", in place of the inferred one. Every time must lie on it.
        resample: a step into which the readings are binned.
        aggregate: how a bin is filled: "mean", "sum", "min", "max", "first" or "last".
        timezone: the local zone. Times with an offset are converted; others are taken to be in it.
        date_format: a `strptime` format, "excel" for day numbers, or "steps" for plain integers.
        start: with `freq`, the date of the first step of readings that have no dates.
        decimal: "." or ",", for a file whose numbers could be read either way.
        encoding: of text files.
        separator: of the readings' cells, in place of the inferred one; "space" is any run of them.
        skip_rows: how many lines of the readings come before their header.
        column_names: for readings that have no header.
        edge_weight: the edges' column of weights, where its name is not a usual one.
        edge_distance: likewise for distances.
        undirected: whether each edge also runs backward.

    Raises:
        InputError: one line that names the file, row, column or id at fault.
    """
    if where is not None and not isinstance(where, Mapping):
        raise bad_option(
            "where", f"must map columns to values, as {{'unit': 'ppm'}}, got {where!r}"
        )
    options = Options(
        missing=as_texts(missing),
        fill=fill,
        unit=unit,
        time_column=as_texts(time_column),
        id_column=as_texts(id_column),
        value_column=tuple(dict.fromkeys(as_texts(value_column))),
        channel_column=channel_column,
        where={str(column): as_texts(kept) for column, kept in (where or {}).items()},
        duplicates=duplicates,
        freq=freq,
        resample=resample,
        aggregate=aggregate,
        timezone=timezone,
        date_format=date_format,
        start=start,
        decimal=decimal,
        encoding=encoding,
        separator=_SEPARATORS.get(separator, separator),
        skip_rows=skip_rows,
        column_names=as_texts(column_names),
        edge_weight=edge_weight,
        edge_distance=edge_distance,
        undirected=undirected,
    )
    # The sensors come first, so that a fault in them shows before a long read.
    listed = None if sensors is None else open_places(sensors, "sensors", options)
    table, columns = _open_readings(readings, options)
    data, last = assemble(table, columns, options)
    if inputs is not None:
        data = with_inputs(data, inputs, columns.id_columns, last, options)

    places = None
    if listed is not None:
        places = places_by_id(listed, options, data.ids)
        absent = [name for name in data.ids if name not in places.index]
        if absent:
            raise InputError(
                f"{table.name}: no row in {listed.name} for {listing(absent)}"
                + _near_miss(absent, places.index)
            )
    if columns.attributes and not coordinate_columns(places):
        inline = inline_sensors(
            table, columns.sensor_of_row, columns.ids, columns.attributes, options
        )
        new = inline.columns if places is None else inline.columns.difference(places.columns)
        places = inline if places is None else places.join(inline[new])
    if places is not None:
        check_positions(places, options)
    links = None
    if edges is not None:
        orders = [data.ids] if places is None else [data.ids, places.index]
        links = load_edges(edges, options, orders)
        ends = pd.concat([links["source"], links["target"]]).unique()
        if len(ends) and not pd.Index(data.ids).isin(ends).any():
            raise InputError(
                f"no edge touches a sensor of {table.name}: the edges' ids are like "
                f"{listing(ends, 2)}, the readings' like {listing(data.ids, 2)}"
            )
    return replace(data, sensors=places, edges=links, notes=tuple(dict.fromkeys(options.notes)))


def _open_readings(source: Source, options: Options) -> tuple[Table, Columns]:
    table = load(source, readings_role(options), options)
    counted = options.time_column == ("row",) and table.lookup("row") is None
    table = filter_rows(
        prepare(without_total(table, options) if counted else table, options), options
    )
    time = time_columns(table, options)
    if not time:
        options.notes.append(f"{table.name} has no time column, and is read as one survey")
        table, time = replace(table, frame=table.frame.assign(step=0)), ["step"]
    table = without_margins(table, time, options)
    columns = find_columns(table, time, options)
    if counted and columns.ids:
        steps = table.frame.groupby(columns.sensor_of_row).cumcount()
        table = replace(table, frame=table.frame.assign(row=steps))
    return table, columns


def read_places(
    source: Source,
    *,
    id_column: Names = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """A table like `SensorData.sensors`. Places without ids are numbered from 0."""
    options = Options(id_column=as_texts(id_column), decimal=decimal, encoding=encoding)
    return places_by_id(open_places(source, "places", options), options)


def read_edges(
    source: Source,
    *,
    edge_weight: str | None = None,
    edge_distance: str | None = None,
    undirected: bool = False,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """A table `source, target, weight` like `SensorData.edges`. The options are those of `read`."""
    options = Options(
        edge_weight=edge_weight,
        edge_distance=edge_distance,
        undirected=undirected,
        decimal=decimal,
        encoding=encoding,
    )
    return load_edges(source, options)


def _near_miss(absent: list[str], known: Iterable[str]) -> str:
    similar = {loose_id(name): name for name in known}
    for name in absent:
        if match := similar.get(loose_id(name)):
            return f"; it has {quoted(match)}, but ids must be spelled alike"
    return ""
