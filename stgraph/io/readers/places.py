"""Tables of sensors and places: ids, coordinates and attributes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinate_columns, outlying
from stgraph.errors import InputError
from stgraph.io.readers import names
from stgraph.io.readers.cells import NO_VALUE, categories, identifiers, number_share, numbers
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.sources import Source, load
from stgraph.io.readers.table import Role, Table, as_text

_HEMISPHERES = (("south", "north"), ("west", "east"))
_COORDINATES = names.keys(names.LAT, names.LON, names.X, names.Y)


def find_coordinates(table: Table) -> dict[str, str]:
    """The columns for `lat` and `lon`, else for `x` and `y`, else none."""

    def find(usual: tuple[str, ...]) -> str | None:
        within = [name for name in table.columns if set(names.words(name)) & set(usual[:3])]
        return table.find(usual) or (within[0] if len(within) == 1 else None)

    lat, lon, x, y = find(names.LAT), find(names.LON), table.find(names.X), table.find(names.Y)
    if lat and lon and lat != lon:
        return {"lat": lat, "lon": lon}
    return {"x": x, "y": y} if x and y else {}


def _degrees(table: Table, columns: list[str]) -> np.ndarray:
    points = numbers(table, columns, "any").copy()
    lat, lon = points.T
    for name, bad in zip(columns, (np.abs(lat) > 90, (lon < -180) | (lon > 360)), strict=True):
        if bad.any():
            row = points[bad.argmax()]
            if np.nanmax(np.abs(row)) > 360:
                hint = "if these are projected coordinates, name the columns x and y"
            else:
                swapped = abs(row[1]) <= 90
                hint = "are latitude and longitude swapped?" if swapped else "check the row"
            span = "latitude (-90 to 90)" if name == columns[0] else "longitude (-180 to 360)"
            raise table.fault(name, bad, f"is not a {span}; {hint}")
    # A header such as `Longitude (°W)` stands for the minus sign.
    for name, degrees, (minus, plus) in zip(columns, (lat, lon), _HEMISPHERES, strict=True):
        words = set(names.words(name))
        if words & {minus, minus[0]} and not words & {plus, plus[0]} and not (degrees < 0).any():
            degrees *= -1
    return np.column_stack([lat, lon - 360 * np.sign(lon) * (np.abs(lon) > 180)])


def _attribute(table: Table, name: str, options: Options) -> np.ndarray | pd.Series:
    """Numbers where every cell is one. Codes such as `007` stay text."""
    column = table.frame[name]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    share = number_share(column)
    if share == 1 and not column.cat.categories.str.match(r"0\d").any():
        return numbers(table, [name], options.decimal)[:, 0]
    if 0.5 < share < 1:
        options.notes.append(
            f"{table.name}: column {quoted(name)} mixes numbers and text, and is read as text"
        )
    codes, labels = categories(column)
    return np.array([*labels, np.nan], object)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def to_places(table: Table, ids: pd.Index, columns: list[str], options: Options) -> pd.DataFrame:
    """These columns by id, with coordinates under their standard names."""
    found = {k: name for k, name in find_coordinates(table).items() if name in columns}
    cells = {}
    if len(found) == 2:
        pair = list(found.values())
        points = _degrees(table, pair) if "lat" in found else numbers(table, pair, options.decimal)
        cells = dict(zip(found, points.T, strict=True))
        if "lat" in found and not options.decimal:  # degrees show the file's decimal mark
            marks = as_text(table.frame[pair[0]][:20]).categories.str.extract("([.,])")[0].dropna()
            options = replace(options, decimal=next(iter(marks), None))
        columns = [name for name in columns if name not in (*pair, *found)]
    cells |= {name: _attribute(table, name, options) for name in columns}
    return pd.DataFrame(cells, index=ids.rename("sensor"))


def inline_sensors(
    table: Table, sensor_of_row: np.ndarray, ids: list[str], columns: list[str], options: Options
) -> pd.DataFrame:
    """The sensors' table from columns of long readings: each sensor's first filled cells."""
    firsts = table.frame[columns].groupby(sensor_of_row).first()
    rows = table.frame.index[np.unique(sensor_of_row, return_index=True)[1]]
    compact = replace(table, frame=firsts.set_axis(rows)).keep(slice(None))
    return to_places(compact, pd.Index(ids), columns, options)


def _id_columns(table: Table, wanted: Sequence[str], options: Options) -> list[str]:
    """The best-named column, or another where only that one holds the `wanted` ids."""
    given = [name for name in map(table.lookup, options.id_column) if name is not None]
    if given and len(given) == len(options.id_column):
        return given
    measures = {*find_coordinates(table).values(), table.find(names.HEIGHT)}
    free = [name for name in table.columns if name not in measures]
    labels = [name for name in free[:2] if number_share(table.frame[name]) < 0.5]
    ranked = [
        table.find(names.ID[:-1]),
        *(name for name in free if names.words(name)[-1:] in (["id"], ["code"])),
        *(name for name in labels if table.frame[name].is_unique),
        table.find(["name"]),
        *(name for name in table.columns[:1] if name in free),
    ]
    likely = [name for name in ranked if name is not None]
    # Names may be left blank where there are codes.
    likely.sort(key=lambda name: "name" in names.key(name) and table.frame[name].hasnans)
    # An index without a name may match by chance, so it is never the second choice.
    for name in [*likely[:1], *filter(None, free)] if wanted else []:
        if pd.Index(wanted).isin(as_text(table.frame[name]).categories).all():
            if [name] != likely[:1]:
                options.notes.append(f"{table.name}: the ids are taken from {quoted(name)}")
            return [name]
    return likely[:1]


def without_total(table: Table, options: Options, ids: Sequence[str] = ()) -> Table:
    """Drop a last row whose first cell calls it a total, unless it is a series of that name."""
    label = str(table.frame.iloc[-1].dropna().iloc[0])
    if len(table.frame) > 1 and names.key(label) in names.TOTAL and label not in ids:
        options.notes.append(f"{table.place(-1)} is left out: it holds a total")
        return table.keep(slice(-1))
    return table


def open_places(source: Source, name: str, options: Options) -> Table:
    table = load(
        source, Role(name, _COORDINATES | names.keys(names.ID, options.id_column)), options
    )
    if not find_coordinates(table):
        for one, other in ((names.LAT, names.LON), (names.LON, names.LAT)):
            if half := table.find(one):
                raise table.lacks(f"{other[1]} to go with {quoted(half)}")
    if number_share(pd.Series(table.columns[-2:], dtype="category")) == 1:
        raise InputError(f"{table.name} has no header: its first row is {listing(table.columns)}")
    first = table.frame.iloc[0].dropna().astype(str)
    if find_coordinates(table) and len(table.frame) > 1 and not first.str.contains(r"\d").any():
        named = first.index.intersection(list(find_coordinates(table).values()))
        if pd.isna(table.frame.iloc[0, 0]) or not first[named].isin(NO_VALUE).all():
            options.notes.append(f"{table.place(0)} is left out: it holds only units or remarks")
            return table.keep(slice(1, None))
    return table


def places_by_id(table: Table, options: Options, wanted: Sequence[str] = ()) -> pd.DataFrame:
    table = without_total(table, options, wanted)
    id_columns = _id_columns(table, wanted, options)
    if id_columns:
        codes, labels = identifiers(table, id_columns)
        ids = pd.Index(labels)[codes]
    else:
        ids = pd.RangeIndex(len(table.frame)).astype(str)
    columns = [column for column in table.columns if column and column not in id_columns]
    places = to_places(table, ids, columns, options)
    if ids.is_unique:
        return places
    repeats = places.reset_index(allow_duplicates=True).set_axis(range(places.shape[1] + 1), axis=1)
    clashes = ids.duplicated() & ~repeats.duplicated().to_numpy()
    if clashes.any():
        raise table.fault(id_columns[0], clashes, "is listed before, with other values")
    return places[~ids.duplicated()]


def check_positions(sensors: pd.DataFrame, options: Options) -> None:
    """Refuse a far-off sensor whose coordinates are plainly a slip, and note any other."""
    columns = list(coordinate_columns(sensors))
    if not columns:
        return
    placed = sensors[columns].dropna()
    points, geographic = placed.to_numpy(), columns[0] == "lat"
    far = outlying(points, geographic)
    for row in np.flatnonzero(far)[:20]:
        swapped = points.copy()
        swapped[row] = points[row, ::-1]
        if not points[row].any():
            cause = "a stand-in for an unknown position? Correct it or leave it empty"
        elif not outlying(swapped, geographic)[row]:
            cause = f"{' and '.join(columns)} swapped? Correct them"
        else:
            continue
        raise InputError(
            f"sensor {quoted(placed.index[row])} at ({points[row, 0]:g}, {points[row, 1]:g}) lies "
            f"far from all others: {cause}"
        )
    if far.any():
        options.notes.append(f"far from the other sensors: {listing(placed.index[far])}")
