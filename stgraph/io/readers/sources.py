"""The one path from paths, patterns, archives and objects to a `Table`."""

import csv
import glob
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from stgraph.errors import InputError
from stgraph.io.readers import arrays, limits, names
from stgraph.io.readers.delimited import read_delimited
from stgraph.io.readers.geojson import from_geojson
from stgraph.io.readers.netcdf import from_xarray, read_netcdf
from stgraph.io.readers.options import Options
from stgraph.io.readers.table import Role, Table, make_table, stack
from stgraph.io.readers.workbook import read_workbook

Source = Any  # a path or pattern, a frame, an array, an xarray object, or a list of these

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm")
_NETCDF = (".nc", ".nc4", ".cdf")
_TABLES = (".csv", ".tsv", ".txt", ".dat", *_PARQUET, *_EXCEL, *_NETCDF, *_CODECS)
_NOT_READ = (".xls", ".ods", ".pkl", ".pickle", ".shp", ".tar", ".7z")
# What the libraries raise on a damaged or foreign file.
_DAMAGE = (
    *(OSError, ValueError, KeyError, EOFError, RuntimeError, SyntaxError, OverflowError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, pa.ArrowException),
)


def _is_table(name: PurePath, *others: str) -> bool:
    aside = name.name.lower().startswith((".", "_", "~$", "readme", "licen"))
    return name.suffix.lower() in (*_TABLES, *others) and not aside


def _locate(source: str | os.PathLike[str]) -> tuple[list[Path], str]:
    """The files that a path, folder or pattern stands for, and the part named after `#`."""
    text = os.path.expanduser(source)
    for pattern, part in ((text, ""), text.rpartition("#")[::2]):
        if os.path.isdir(pattern):
            found = [path for path in Path(pattern).rglob("*") if _is_table(path, ".zip")]
        elif os.path.exists(pattern):
            return [Path(pattern)], part
        else:
            found = [Path(name) for name in glob.glob(pattern, recursive=True)]
        if files := sorted(path for path in found if path.is_file()):
            return files, part
    raise InputError(
        f"{text}: {'no tables in this folder' if os.path.isdir(text) else 'no such file'}"
    )


def items(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def input_paths(source: Source) -> list[Path]:
    """Every file that reading `source` opens."""
    paths = [item for item in items(source) if isinstance(item, str | os.PathLike)]
    return [path for item in paths for path in _locate(item)[0]]


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    """The index becomes columns. One that has no name becomes the column without a name."""
    if frame.columns.nlevels > 1:
        raise InputError(f"{name} has {frame.columns.nlevels} levels of column names; keep one")
    labels = [label or "" for label in frame.index.names]
    levels = frame.index.to_frame(index=False).set_axis(labels, axis=1)
    levels = levels.loc[:, [label not in frame.columns for label in labels]]
    table = make_table(pd.concat([levels, frame.reset_index(drop=True)], axis=1), name)
    table = table.keep(slice(None))  # a categorical may list labels that no row has
    return replace(
        table,
        channels=frame.attrs.get(arrays.CHANNELS, ()),
        units=frame.attrs.get(arrays.UNITS, {}),
    )


def _unpack(content: pa.Buffer, codec: str, file: str) -> pa.Buffer:
    stream = pa.CompressedInputStream(pa.BufferReader(content), codec)
    unpacked = bytearray()
    while chunk := stream.read(2**22):
        unpacked += chunk
        limits.check_size(len(unpacked), limits.MAX_BYTES, file, "bytes unpacked")
    return pa.py_buffer(unpacked)


def _read_parquet(content: pa.Buffer, file: str) -> Table:
    from pyarrow import parquet  # slow to import

    reader = parquet.ParquetFile(pa.BufferReader(content))
    cells = reader.metadata.num_rows * reader.metadata.num_columns
    limits.check_size(cells, limits.MAX_CELLS, file, "cells")
    columns = reader.read()
    flat = [field.name for field in columns.schema if not pa.types.is_nested(field.type)]
    frame = columns.select(flat).to_pandas(strings_to_categorical=True, date_as_object=False)
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return make_table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), file)
    return _from_frame(frame, file)


def _read_bytes(
    content: pa.Buffer, file: str, part: str, role: Role, options: Options
) -> Iterator[Table]:
    name = PurePath(file.lower())
    if name.suffix in _CODECS:
        content, name = _unpack(content, _CODECS[name.suffix], file), PurePath(name.stem)
    if name.suffix in _NOT_READ:
        raise InputError(f"{file}: {name.suffix} is not read; save it as CSV, Parquet or .xlsx")
    if name.suffix == ".zip":
        archive = zipfile.ZipFile(pa.BufferReader(content))
        members = [
            member
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
            if _is_table(PurePath(member.filename), "")
            and not member.is_dir()
            and (not part or fnmatch(member.filename, part) or member.filename.endswith("/" + part))
        ]
        if not members:
            raise InputError(f"{file} holds no {part or 'CSV, Parquet or Excel file'}")
        size = sum(member.file_size for member in members)
        limits.check_size(size, limits.MAX_BYTES, file, "bytes unpacked")
        for member in members:
            inner = pa.py_buffer(archive.read(member))
            yield from _read_bytes(inner, f"{file}#{member.filename}", "", role, options)
    elif name.suffix in _PARQUET:
        yield _read_parquet(content, file)
    elif name.suffix in _EXCEL:
        yield read_workbook(io.BytesIO(content), file, part, role)
    elif name.suffix in _NETCDF:
        yield _from_frame(read_netcdf(file, content.to_pybytes(), options), file)
    elif name.suffix in (".geojson", ".json"):
        limits.check_size(content.size, limits.MAX_EXCEL_BYTES, file, "bytes")
        yield make_table(from_geojson(json.loads(content.to_pybytes()), file), file)
    else:
        limits.check_size(content.size, limits.MAX_BYTES, file, "bytes")
        yield read_delimited(content, file, role, options)


def _read_file(path: Path, part: str, role: Role, options: Options) -> list[Table]:
    suffix, file = path.suffix.lower(), str(path)
    try:
        if suffix in _NETCDF:
            return [_from_frame(read_netcdf(file, None, options), file)]
        if suffix == ".npy":
            return [_from_frame(arrays.from_array(np.load(path, mmap_mode="r"), file), file)]
        if suffix in (".h5", ".hdf5", ".hdf"):
            return [_from_frame(arrays.read_hdf5(path, part, options), file)]
        if suffix == ".npz":
            return [_from_frame(arrays.read_npz(path, part), file)]
        if not path.is_file():  # a pipe cannot be mapped
            return list(_read_bytes(pa.py_buffer(path.read_bytes()), file, part, role, options))
        with pa.memory_map(file) as mapped:
            return list(_read_bytes(mapped.read_buffer(), file, part, role, options))
    except InputError:
        raise
    except _DAMAGE as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{file} cannot be read as {suffix or 'text'}: {reason}") from error


def _with_partitions(table: Table, folder: PurePath) -> Table:
    """Folders such as `sensor=A` hold a column that was taken out of their files."""
    pairs = [part.split("=", 1) for part in folder.parts if re.match(r"\w+=", part)]
    cells = {name: unquote(cell) for name, cell in pairs if table.lookup(name) is None}
    codes = np.zeros(len(table.frame), np.int8)
    columns = {name: pd.Categorical.from_codes(codes, [cell]) for name, cell in cells.items()}
    return replace(table, frame=table.frame.assign(**columns)) if columns else table


def _tables(item: Any, role: Role, options: Options) -> list[Table]:
    name, library = f"the {role.name} table", type(item).__module__.partition(".")[0]
    if isinstance(item, str | os.PathLike):
        paths, part = _locate(item)
        root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])
        return [
            _with_partitions(table, PurePath(os.path.relpath(path.parent, root)))
            for path in paths
            for table in _read_file(path, part, role, options)
        ]
    if library == "polars":
        item = item.to_frame() if hasattr(item, "to_frame") else item
        item = item.lazy().collect().to_arrow()
    if library == "xarray":
        item = from_xarray(item, name, options)
    elif hasattr(item, "__geo_interface__") or (isinstance(item, dict) and "type" in item):
        planar = getattr(getattr(item, "crs", None), "is_projected", False)
        document = getattr(item, "__geo_interface__", item)
        return [make_table(from_geojson(document, name, planar), name)]
    elif isinstance(item, pd.Series):
        item = item.to_frame("value" if item.name is None else item.name)
    elif isinstance(item, pa.Table):
        item = item.to_pandas(date_as_object=False)
    elif isinstance(item, np.ndarray) and (role.name in ("readings", "edges") or item.dtype.names):
        item = arrays.from_array(item, f"the {role.name}")
    if not isinstance(item, pd.DataFrame):
        raise InputError(
            f"the {role.name} must be a path, or a pandas or polars frame with named columns, "
            f"got {library}.{type(item).__name__}"
        )
    return [_from_frame(item, name)]


def load(source: Source, role: Role, options: Options) -> Table:
    """Everything in `source` as one table with at least one row."""
    tables = [table for item in items(source) for table in _tables(item, role, options)]
    filled = [table for table in tables if not table.frame.empty]
    if not filled:
        raise InputError(f"{tables[0].name} has no rows" if tables else f"no {role.name} given")
    cells = sum(len(t.frame) for t in filled) * len({name for t in filled for name in t.columns})
    limits.check_size(cells, limits.MAX_CELLS, filled[0].name, "cells")
    usual = role.header_keys | names.keys(names.ID, names.VALUE, names.LAT, names.LON)
    return stack(filled, usual)
