"""Result tables to CSV, Parquet and GeoJSON."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import shapely

from stgraph.errors import InputError, option
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.io.crs import WGS84, lon_lat, needs_crs
from stgraph.io.region import district_name, read_region

TABLE_SUFFIXES = (".csv", ".csv.gz", ".parquet")
PLACE_SUFFIXES = (*TABLE_SUFFIXES, ".geojson")

# What a spreadsheet would run as a formula. A signed number is harmless, and is left alone.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_FEATURES_AT_ONCE = 100_000
MOST_POLYGON_BYTES = 2_000_000_000


def suffix_of(path: PathLike, known: tuple[str, ...]) -> str:
    """Which of the `known` suffixes `path` ends in."""
    for suffix in known:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    raise InputError(f"cannot write {path}: its name must end in one of {', '.join(known)}")


def write(
    table: pd.DataFrame,
    path: PathLike,
    *,
    places: pd.DataFrame | None = None,
    region: Any = None,
    crs: str | None = None,
) -> None:
    """Write the columns of `table` atomically, in the format that the suffix of `path` names.

    GeoJSON has one point per row, at the row of `places` that its `sensor` names. A result
    of `by=` has the polygons of `region` instead. Planar coordinates need their `crs`, since
    GeoJSON holds longitude and latitude.
    """
    suffix = suffix_of(path, PLACE_SUFFIXES)
    with atomic_path(path) as scratch:
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pa.Table.from_pandas(table, preserve_index=False), scratch)
        elif suffix == ".geojson":
            key = "sensor" if "sensor" in table else str(table.columns[1])
            whole = key == "sensor" and region is not None and (table[key] == "all").all()
            by = "all" if whole else None if key == "sensor" else key
            _write_geojson(table, scratch, table[key], geometries(places, region, by, crs))
        else:
            _write_csv(table, scratch, "gzip" if suffix == ".csv.gz" else None)


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _write_csv(table: pd.DataFrame, path: Path, compression: str | None) -> None:
    columns, quoted = [], False
    for _, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append(pa.array(column, from_pandas=True))
            continue
        # Times and ids repeat on many rows, so each is formatted once.
        codes, distinct = pd.factorize(column)
        texts = [_as_text(text) for text in distinct.astype(str)]
        quoted = quoted or any(map(_NEEDS_QUOTES.search, texts))
        indices = pa.array(codes, mask=codes < 0)
        columns.append(pa.DictionaryArray.from_arrays(indices, pa.array(texts, pa.string())))
    names = [_as_text(str(name)) for name in table.columns]
    # Arrow quotes either all text or none, and the header always.
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=16_384, quoting_style="needed" if quoted else "none"
    )
    with pa.output_stream(path, compression=compression) as stream:
        stream.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, names=names), stream, options)


def geometries(
    places: pd.DataFrame | None, region: Any, by: str | None, crs: str | None
) -> pd.Series:
    """As GeoJSON, the point of each place or, with `by`, the polygons of each district."""
    if by is None:
        if places is None:
            raise InputError("GeoJSON needs the places that the table's sensors stand at")
        points = lon_lat(places, crs).tolist()
        texts = [json.dumps({"type": "Point", "coordinates": point}) for point in points]
        return pd.Series(texts, places.index.map(district_name), object)
    if region is None:
        raise InputError(
            f"the rows of {option('by', by)} are groups, which have no point for GeoJSON: "
            f"give their polygons with {option('region')}, or write CSV",
            "by",
        )
    region = read_region(region)
    if region.planar and not (crs or region.wkt):
        raise needs_crs("GeoJSON, which is in degrees")
    districts = region.projected(WGS84, crs).districts(by)
    # GeoJSON's outer rings run anticlockwise, and web maps draw the others inside out.
    shapes = shapely.reverse(shapely.normalize(districts.to_numpy()))
    return pd.Series(shapely.to_geojson(shapes), districts.index, object)


def check_polygons(shapes: pd.Series, times: int) -> None:
    """Refuse to repeat `geometries` for so many times that no program could open the file."""
    size = sum(map(len, shapes[shapes.str.contains("Polygon")])) * times
    if size > MOST_POLYGON_BYTES:
        raise InputError(
            f"GeoJSON repeats the polygons for each of {times:,} times, which takes "
            f"{size / 1e9:,.0f} GB: write CSV, or fewer times with {option('per')}"
        )


def _write_geojson(table: pd.DataFrame, path: Path, ids: pd.Series, shapes: pd.Series) -> None:
    codes, names = ids.factorize()
    rows, texts = shapes.index.get_indexer(names.map(district_name))[codes], shapes.tolist()
    if (rows < 0).any():
        raise InputError(f"{ids.iloc[np.argmin(rows)]!r} is not among the places or districts")
    check_polygons(shapes, table["time"].nunique())
    if pd.api.types.is_datetime64_any_dtype(table["time"]):
        codes, stamps = pd.factorize(table["time"])
        table = table.assign(time=stamps.map(pd.Timestamp.isoformat).take(codes))
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for start in range(0, len(table), _FEATURES_AT_ONCE):
            part = slice(start, start + _FEATURES_AT_ONCE)
            records = table.iloc[part].to_json(orient="records", lines=True, double_precision=15)
            features = (
                f'{{"type": "Feature", "geometry": {texts[row]}, "properties": {record}}}'
                for row, record in zip(rows[part].tolist(), records.splitlines(), strict=True)
            )
            for number, feature in enumerate(features, start):
                file.write((",\n" if number else "\n") + feature)
        file.write("\n]}\n")
