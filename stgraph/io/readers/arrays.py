"""Array formats as tables: xarray and NetCDF, pandas HDF5 files, and NumPy archives."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import limits, names
from stgraph.io.readers.extras import require
from stgraph.io.readers.options import Options, listing, option
from stgraph.io.readers.table import spell

CHANNELS, UNITS = "stgraph.channels", "stgraph.units"


def _long(times: Any, sensors: pd.DataFrame, channels: dict[str, np.ndarray]) -> pd.DataFrame:
    """`[time, sensor]` arrays as long rows, with each sensor's attributes beside them."""
    text = sensors.select_dtypes(exclude="number").columns
    rows = np.tile(np.arange(len(sensors)), len(times))
    frame = sensors.astype(dict.fromkeys(text, "category")).take(rows).reset_index(drop=True)
    frame.insert(0, "time", pd.Index(times).repeat(len(sensors)))
    frame = frame.assign(**{name: values.reshape(-1) for name, values in channels.items()})
    frame.attrs[CHANNELS] = tuple(channels)
    return frame


def from_xarray(array: Any, file: str, wanted: tuple[str, ...]) -> pd.DataFrame:
    """Station series, or a grid whose cells become sensors. Without time, a table of places."""
    data = array if hasattr(array, "data_vars") else array.to_dataset(name=array.name or "value")
    dated = [dim for dim in data.dims if data[dim].dtype.kind == "M"]
    time = next(iter(dated or [d for d in data.dims if names.key(str(d)) in names.TIME]), None)
    if time is None:
        limits.check_size(math.prod(data.sizes.values()), limits.MAX_CELLS, file, "cells")
        return data.to_dataframe()
    series = {
        str(name): variable
        for name, variable in data.data_vars.items()
        if time in variable.dims and variable.dtype.kind in "fiub"
    }
    if not series:
        raise InputError(f"{file}: no numeric variable runs along {time!r}")
    chosen = [name for name in series if names.key(name) in names.keys(wanted)] or list(series)
    lead = max((series[name] for name in chosen), key=lambda variable: variable.size)
    space = [dim for dim in lead.dims if dim != time]
    chosen = [name for name in chosen if set(series[name].dims) == set(lead.dims)]
    limits.check_size(lead.size * len(chosen), limits.MAX_CELLS, file, "cells")
    fixed = [name for name, v in data.variables.items() if v.dims and set(v.dims) <= set(space)]
    sensors = pd.DataFrame(index=pd.RangeIndex(1))
    if space:
        layout = data[fixed].assign_coords({dim: lead[dim] for dim in space})
        sensors = layout.to_dataframe(dim_order=space).reset_index()
    marked = [name for name in fixed if data[name].attrs.get("cf_role") == "timeseries_id"]
    labels = [name for name in fixed if names.is_id_like(str(name))] if len(space) == 1 else []
    parts = marked or [dim for dim in space if dim in data.coords] or labels[:1] or space
    ids = ["_".join(map(spell, row)) or "0" for row in sensors[parts].to_numpy(object)]
    places = names.keys(names.LAT, names.LON, names.X, names.Y)
    used = [name for name in {*parts, *space} if names.key(str(name)) not in places]
    sensors = sensors.drop(columns=used).assign(unique_id=ids)
    channels = {name: series[name].transpose(time, *space).to_numpy() for name in chosen}
    frame = _long(data[time].to_numpy(), sensors, channels)
    frame.attrs[UNITS] = {name: series[name].attrs.get("units") for name in chosen}
    return frame


def read_netcdf(path: Path, wanted: tuple[str, ...]) -> pd.DataFrame:
    xarray = require("xarray", "netcdf", f"reading {path}")
    require("netCDF4", "netcdf", f"reading {path}")
    with xarray.open_dataset(path, engine="netcdf4", decode_timedelta=False) as data:
        return from_xarray(data, str(path), wanted)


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
            pd.DataFrame(group[name][()], columns=group[name.replace("values", "items")][()])
            for name in group
            if name.endswith("_values")
        ]
        frame = pd.concat(blocks, axis=1)[list(group["axis0"][()])]
        index, about = group["axis1"][()], group["axis1"].attrs
        kind = spell(about.get("kind", ""))
        if kind.startswith("datetime64"):
            index = pd.DatetimeIndex(index.view(kind if "[" in kind else "datetime64[ns]"))
            zone = about.get("tz", "N.")
            zone = zone.decode("latin-1") if isinstance(zone, bytes) else str(zone)
            if zone != "N.":  # a pickled None; any other pickle is a zone that cannot be read
                pickled = zone.endswith(".")
                index = index.tz_localize("UTC").tz_convert("UTC" if pickled else zone)
                if pickled and not options.timezone:
                    options.notes.append(
                        f"{path}: its time zone is a pickle, which is not read, so times are in "
                        f"UTC; {option('timezone')} sets the local one"
                    )
    return frame.set_axis(index)


def read_npz(path: Path, part: str) -> pd.DataFrame:
    """`[time, node]` or `[time, node, channel]`. Steps, ids and channels count from 0."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_size(size, limits.MAX_BYTES, str(path), "bytes unpacked")
    with np.load(path, allow_pickle=False) as store:
        name = part or (store.files[0] if len(store.files) == 1 else "data")
        if name not in store.files:
            raise InputError(f"{path} holds {listing(store.files)}; name one, as in {path}#NAME")
        values = store[name]
    if values.ndim not in (2, 3) or values.dtype.kind not in "fiub":
        raise InputError(
            f"{path}: {name!r} must hold numbers as [time, node] or [time, node, channel], "
            f"got {values.dtype} {list(values.shape)}"
        )
    values = np.atleast_3d(values)
    sensors = pd.DataFrame({"sensor": [str(node) for node in range(values.shape[1])]})
    channels = {str(channel): values[..., channel] for channel in range(values.shape[2])}
    return _long(np.arange(len(values)), sensors, channels)
