"""Result tables to CSV, Parquet and GeoJSON."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from stgraph.errors import InputError
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.io.crs import lon_lat

TABLE_SUFFIXES = (".csv", ".csv.gz", ".parquet")
PLACE_SUFFIXES = (*TABLE_SUFFIXES, ".geojson")

# What a spreadsheet would run as a formula. A signed number is harmless, and is left alone.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_FEATURES_AT_ONCE = 100_000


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
    crs: str | None = None,
) -> None:
    """Write the columns of `table` atomically, in the format that the suffix of `path` names.

    GeoJSON has one point per row, at the row of `places` that its `sensor` names. Planar
    coordinates need their `crs`, since GeoJSON holds longitude and latitude.
    """
    suffix = suffix_of(path, PLACE_SUFFIXES)
    with atomic_path(path) as scratch:
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pa.Table.from_pandas(table, preserve_index=False), scratch)
        elif suffix == ".geojson":
            _write_geojson(table, scratch, places, crs)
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


def _write_geojson(
    table: pd.DataFrame, path: Path, places: pd.DataFrame | None, crs: str | None
) -> None:
    if places is None:
        raise InputError("GeoJSON needs the places that the table's sensors stand at")
    rows = places.index.get_indexer(table["sensor"])
    if (rows < 0).any():
        raise InputError(f"{table['sensor'].iloc[np.argmin(rows)]!r} is not among the places")
    points = [
        json.dumps({"type": "Point", "coordinates": p}) for p in lon_lat(places, crs).tolist()
    ]
    if pd.api.types.is_datetime64_any_dtype(table["time"]):
        codes, stamps = pd.factorize(table["time"])
        table = table.assign(time=stamps.map(pd.Timestamp.isoformat).take(codes))
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for start in range(0, len(table), _FEATURES_AT_ONCE):
            part = slice(start, start + _FEATURES_AT_ONCE)
            records = table.iloc[part].to_json(orient="records", lines=True, double_precision=15)
            features = (
                f'{{"type": "Feature", "geometry": {points[row]}, "properties": {record}}}'
                for row, record in zip(rows[part].tolist(), records.splitlines(), strict=True)
            )
            file.write((",\n" if start else "\n") + ",\n".join(features))
        file.write("\n]}\n")
