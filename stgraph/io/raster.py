"""Rasters to GeoTIFF and NetCDF, block by block."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stgraph import __version__
from stgraph.errors import InputError, option
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.io.covariates import GDAL_CACHE_BYTES
from stgraph.io.crs import metres_per_unit, parse
from stgraph.io.grid import Grid
from stgraph.io.readers.extras import require
from stgraph.io.write import suffix_of

RASTER_SUFFIXES = (".tif", ".tiff", ".nc")
MOST_VALUES = 2_000_000_000
MOST_BANDS = 10_000
_CHUNK_VALUES = 65_536
_LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
_LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}


class Label(NamedTuple):
    """What a number is. `method` is how it was taken over a period: "mean", "sum" or None."""

    text: str
    unit: str | None = None
    method: str | None = None

    def __str__(self) -> str:
        return self.text if self.unit in (None, "", "1") else f"{self.text} ({self.unit})".strip()


@dataclass(frozen=True)
class Contents:
    """What a raster holds.

    Attributes:
        ends: Where `times` start periods, the end of each.
        partial: Where they do, which periods the readings cover only in part.
    """

    times: pd.Index
    layers: Mapping[str, Label]
    ends: pd.Index | None = None
    partial: np.ndarray | None = None


@dataclass(frozen=True)
class Block:
    """A rectangle of cells at all times."""

    rows: slice
    columns: slice
    values: np.ndarray  # [layer, time, row, column]
    flags: Mapping[str, np.ndarray]  # boolean [time, row, column]; "unsupported" is always there

    @property
    def supported(self) -> np.ndarray:
        """`values`, with NaN where they are unsupported."""
        return np.where(self.flags["unsupported"], np.float32("nan"), self.values)


def check_raster(path: PathLike, grid: Grid, steps: int, layers: int = 1) -> None:
    """Raise now if `write_raster` could not write this: its suffix, its extra or its size."""
    fewer = f"fewer times with {option('per')}, {option('first')} or {option('last')}"
    if suffix_of(path, RASTER_SUFFIXES) == ".nc":
        for module in ("netCDF4", "pyproj"):
            require(module, "netcdf", f"writing {path}")
    else:
        require("rasterio", "geotiff", f"writing {path}")
        if steps * layers > MOST_BANDS:
            raise InputError(
                f"{path} would have {steps * layers:,} bands, and the limit is {MOST_BANDS:,}: "
                f"write NetCDF (.nc), or {fewer}"
            )
    values = grid.width * grid.height * steps * layers
    if values > MOST_VALUES:
        raise InputError(
            f"{path} would take {values * 4 / 1e9:,.0f} GB, and the limit is "
            f"{MOST_VALUES * 4 / 1e9:.0f}: choose larger cells, or {fewer}"
        )


def write_raster(path: PathLike, grid: Grid, contents: Contents, blocks: Iterable[Block]) -> None:
    """Write `blocks` atomically as float32, holding one in memory at a time.

    GeoTIFF gets one band per layer and time, and nodata in unsupported cells. NetCDF gets one
    variable per layer and one per flag.
    """
    check_raster(path, grid, len(contents.times), len(contents.layers))
    writer = _write_netcdf if suffix_of(path, RASTER_SUFFIXES) == ".nc" else _write_geotiff
    with atomic_path(path) as scratch:
        writer(scratch, grid, contents, blocks)


def _write_geotiff(path: Path, grid: Grid, contents: Contents, blocks: Iterable[Block]) -> None:
    import rasterio

    times = list(contents.times.astype(str))
    if contents.partial is not None:
        times = np.where(contents.partial, np.char.add(times, " (partial)"), times).tolist()
    bands = [(name, label, time) for name, label in contents.layers.items() for time in times]
    profile = {
        "driver": "GTiff",
        "width": grid.width,
        "height": grid.height,
        "count": len(bands),
        "dtype": "float32",
        "nodata": np.nan,
        "crs": grid.wkt,
        "transform": rasterio.Affine(grid.dx, 0, grid.west, 0, -grid.dy, grid.north),
        "interleave": "band",
        "photometric": "minisblack",
        "blockysize": 1,  # blocks arrive as a few rows each, and no strip should be written twice
    }
    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        rasterio.open(path, "w", **profile) as raster,
    ):
        raster.descriptions = [f"{name} {time}" for name, _, time in bands]
        raster.units = [label.unit or "" for _, label, _ in bands]
        raster.update_tags(**{name: label.text for name, label in contents.layers.items()})
        for block in blocks:
            values = block.supported.astype(np.float32, copy=False)
            window = rasterio.windows.Window.from_slices(
                block.rows, block.columns, grid.height, grid.width
            )
            raster.write(values.reshape(-1, *values.shape[2:]), window=window)


def _write_netcdf(path: Path, grid: Grid, contents: Contents, blocks: Iterable[Block]) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.Conventions = "CF-1.9"
        file.title = contents.layers["estimate"].text
        file.history = f"kriged with stgraph {__version__}"
        _add_time(file, contents)
        axes, placed = _add_space(file, grid)
        # Chunks that are whole rows over many times make each block a few large writes.
        chunks = (min(len(contents.times), max(1, _CHUNK_VALUES // grid.width)), 1, grid.width)

        def add(name: str, kind: str, attributes: dict[str, Any], **options: Any) -> Any:
            # CF's names hold only letters, digits and underscores.
            name = name.replace(".", "_").replace("-", "_")
            variable = file.createVariable(
                name, kind, ("time", *axes), chunksizes=chunks, **options
            )
            variable.setncatts({k: v for k, v in (attributes | placed).items() if v is not None})
            variable.set_var_chunk_cache(4 * _CHUNK_VALUES * 4)
            return variable

        layers, flags = [], {}
        for name, (text, unit, method) in contents.layers.items():
            about = {"long_name": text, "units": unit, "cell_methods": method and f"time: {method}"}
            layers.append(add(name, "f4", about, fill_value=np.nan))
        for block in blocks:
            for variable, values in zip(layers, block.values, strict=True):
                variable[:, block.rows, block.columns] = values
            for word, marked in block.flags.items():
                if word not in flags:
                    flags[word] = add(word, "i1", _flag(word), fill_value=False)
                    for row in range(block.rows.indices(grid.height)[0] + 1):
                        flags[word][:, row] = 0
                flags[word][:, block.rows, block.columns] = marked
            for word in flags.keys() - block.flags.keys():
                flags[word][:, block.rows, block.columns] = 0
        layers[0].ancillary_variables = " ".join(x.name for x in (*layers[1:], *flags.values()))


def _flag(word: str) -> dict[str, Any]:
    return {
        "long_name": word,
        "flag_values": np.arange(2, dtype="i1"),
        "flag_meanings": f"good {word}",
    }


def _add_axis(file: Any, name: str, values: np.ndarray, attributes: dict[str, Any]) -> Any:
    file.createDimension(name, len(values))
    axis = file.createVariable(name, values.dtype, (name,))
    axis.setncatts(attributes)
    axis[:] = values
    return axis


def _add_time(file: Any, contents: Contents) -> None:
    times = contents.times if contents.ends is None else contents.times.append(contents.ends)
    if isinstance(times, pd.DatetimeIndex):
        unit, name = ("s", "seconds") if (times.microsecond == 0).all() else ("us", "microseconds")
        about = {"standard_name": "time", "axis": "T", "calendar": "proleptic_gregorian"}
        about["units"] = f"{name} since 1970-01-01"
        if zone := getattr(times.tz, "key", None):
            about["local_time_zone"] = zone
        numbers = times.as_unit(unit).asi8
    else:
        numbers, about = times.to_numpy(np.int64), {"long_name": "step", "units": "1"}
    spans = numbers.reshape(-1, len(contents.times))
    axis = _add_axis(file, "time", spans[0], about)
    if contents.ends is not None:
        axis.bounds = "time_bounds"
        file.createDimension("bound", 2)
        file.createVariable("time_bounds", "i8", ("time", "bound"))[:] = spans.T
    if contents.partial is not None:
        partial = file.createVariable("partial", "i1", ("time",))
        partial.setncatts(_flag("partial"))
        partial[:] = contents.partial


def _add_space(file: Any, grid: Grid) -> tuple[tuple[str, str], dict[str, str]]:
    """Returns the axes' names, and the attributes that tie a variable to the system."""
    names = ("lat", "lon") if grid.geographic else ("y", "x")
    for name, axis, values in zip(names, "YX", (grid.y, grid.x), strict=True):
        about = {"standard_name": f"projection_{name}_coordinate"}
        if grid.geographic:
            about = _LATITUDE if axis == "Y" else _LONGITUDE
        elif grid.wkt:
            metres = metres_per_unit(grid.wkt)
            about["units"] = "m" if metres == 1 else f"{metres!r} m"
        _add_axis(file, name, values, {**about, "axis": axis})
    if not grid.wkt:
        return names, {}
    file.createVariable("crs", "i4").setncatts(parse(grid.wkt).to_cf())
    return names, {"grid_mapping": "crs"}
