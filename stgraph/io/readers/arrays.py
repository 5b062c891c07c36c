"""Arrays as tables: NumPy's, and pandas' HDF5 files."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stgraph.errors import InputError, option
from stgraph.io.readers import limits
from stgraph.io.readers.extras import require
from stgraph.io.readers.options import Options, listing
from stgraph.io.readers.table import spell

CHANNELS, UNITS = "stgraph.channels", "stgraph.units"


def _counted(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def from_array(values: np.ndarray, what: str) -> pd.DataFrame:
    """`[time]`, `[time, sensor]` or `[time, sensor, channel]`. Steps and names count from 0."""
    if values.dtype.names:
        return pd.DataFrame(values)
    if values.ndim not in (1, 2, 3) or values.dtype.kind not in "fiub":
        raise InputError(
            f"{what} must hold numbers as [time, sensor] or [time, sensor, channel], "
            f"got {values.dtype} {list(values.shape)}"
        )
    limits.check_size(values.size, limits.MAX_CELLS, what, "cells")
    values = np.ma.filled(values.astype(np.float64), np.nan)
    if values.ndim < 3:
        return pd.DataFrame(values).rename_axis("step")
    steps, sensors, channels = values.shape
    ids = pd.Categorical.from_codes(np.tile(np.arange(sensors), steps), _counted(sensors))
    frame = pd.DataFrame(values.reshape(steps * sensors, channels), columns=_counted(channels))
    frame = frame.assign(step=np.arange(steps).repeat(sensors), sensor=ids)
    frame.attrs[CHANNELS] = tuple(_counted(channels))
    return frame


def _decoded(array: Any, kind: str, path: Path, options: Options) -> Any:
    """A stored array. Times are stored as integers, with their `kind` in that attribute."""
    values, about = array[()], array.attrs
    kind = spell(about.get(kind, ""))
    if kind.startswith("timedelta") or spell(about.get("index_class", "")) == "period":
        raise InputError(
            f"{path}: its index or a column holds periods or durations, whose unit is pickled; "
            "save the frame as Parquet, or with dates (`to_timestamp()`)"
        )
    if not kind.startswith("datetime64"):
        return values
    unit = re.match(r"datetime64(?:\[(\w+))?", kind)
    times = pd.DatetimeIndex(values.ravel().view(f"M8[{(unit and unit[1]) or 'ns'}]"))
    zone = about.get("tz", "N.")
    zone = zone.decode("latin-1") if isinstance(zone, bytes) else str(zone)
    if zone == "N.":  # a pickled None; any other pickle is a zone that cannot be read
        return times.to_numpy().reshape(values.shape)
    pickled = zone.endswith(".")
    if pickled and not options.timezone:
        options.notes.append(
            f"{path}: its time zone is a pickle, which is not read, so times are in UTC; "
            f"{option('timezone')} sets the local one"
        )
    return times.tz_localize("UTC").tz_convert("UTC" if pickled else zone)


def read_hdf5(path: Path, part: str, options: Options) -> pd.DataFrame:
    """A frame in pandas' fixed format. h5py reads the plain arrays; PyTables would unpickle."""
    h5py = require("h5py", "hdf5", f"reading {path}")
    with h5py.File(path, "r") as store:
        frames = [
            k for k, item in store.items() if isinstance(item, h5py.Group) and "axis1" in item
        ]
        if not frames:
            raise InputError(
                f"{path} holds no DataFrame in pandas' fixed format; save it as Parquet"
            )
        if part not in frames and (part or len(frames) > 1):
            raise InputError(f"{path} holds {listing(frames)}; name one, as in {path}#{frames[0]}")
        group = store[part or frames[0]]
        if any(item.dtype.kind == "O" for item in group.values()):
            raise InputError(
                f"{path} holds pickled columns, which are not read; save it as Parquet"
            )
        limits.check_size(sum(a.size for a in group.values()), limits.MAX_CELLS, str(path), "cells")
        blocks = [
            pd.DataFrame(
                _decoded(group[name], "value_type", path, options),
                columns=group[name.replace("values", "items")][()],
            )
            for name in group
            if name.endswith("_values")
        ]
        frame = pd.concat(blocks, axis=1)[list(group["axis0"][()])]
        return frame.set_axis(_decoded(group["axis1"], "kind", path, options))


def read_npz(path: Path, part: str) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_size(size, limits.MAX_BYTES, str(path), "bytes unpacked")
    with np.load(path, allow_pickle=False) as store:
        name = part or (store.files[0] if len(store.files) == 1 else "data")
        if name not in store.files:
            raise InputError(f"{path} holds {listing(store.files)}; name one, as in {path}#NAME")
        values = store[name]
    return from_array(np.atleast_3d(values) if values.ndim == 2 else values, f"{path}: {name!r}")
