"""Rasters to GeoTIFF and NetCDF, block by block."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.io.grid import Grid
from stgraph.io.readers.extras import require
from stgraph.io.write import suffix_of

RASTER_SUFFIXES = (".tif", ".tiff", ".nc")
MOST_VALUES = 2_000_000_000
MOST_BANDS = 10_000
_GDAL_CACHE_BYTES = 64 << 20


@dataclass(frozen=True)
class Block:
    """A rectangle of cells at all times."""

    rows: slice
    columns: slice
    values: np.ndarray  # [layer, time, row, column]
    unsupported: np.ndarray  # boolean [time, row, column]


def check_raster(path: PathLike, grid: Grid, steps: int, layers: int = 1) -> None:
    """Raise now if `write_raster` could not write this: its suffix, its extra or its size."""
    if suffix_of(path, RASTER_SUFFIXES) == ".nc":
        require("netCDF4", "netcdf", f"writing {path}")
    else:
        require("rasterio", "geotiff", f"writing {path}")
        if steps * layers > MOST_BANDS:
            raise InputError(
                f"{path} would have {steps * layers:,} bands, and the limit is {MOST_BANDS:,}: "
                "write NetCDF (.nc), or choose times with first= and last="
            )
    values = grid.width * grid.height * steps * layers
    if values > MOST_VALUES:
        raise InputError(
            f"{path} would take {values * 4 / 1e9:,.0f} GB, and the limit is "
            f"{MOST_VALUES * 4 / 1e9:.0f}: choose larger cells, or times with first= and last="
        )


def write_raster(
    path: PathLike,
    grid: Grid,
    times: pd.Index,
    blocks: Iterable[Block],
    layers: Sequence[str] = ("estimate",),
) -> None:
    """Write `blocks` atomically as float32, holding one in memory at a time.

    GeoTIFF gets one band per layer and time, and nodata in unsupported cells. NetCDF gets one
    variable per layer, and the variable `unsupported`.
    """
    check_raster(path, grid, len(times), len(layers))
    writer = _write_netcdf if suffix_of(path, RASTER_SUFFIXES) == ".nc" else _write_geotiff
    with atomic_path(path) as scratch:
        writer(scratch, grid, times, blocks, layers)


def _write_geotiff(
    path: Path, grid: Grid, times: pd.Index, blocks: Iterable[Block], layers: Sequence[str]
) -> None:
    import rasterio

    profile = {
        "driver": "GTiff",
        "width": grid.width,
        "height": grid.height,
        "count": len(layers) * len(times),
        "dtype": "float32",
        "nodata": np.nan,
        "crs": grid.wkt,
        "transform": rasterio.Affine(grid.dx, 0, grid.west, 0, -grid.dy, grid.north),
        "interleave": "band",
        "photometric": "minisblack",
        "blockysize": 1,  # blocks arrive as a few rows each, and no strip should be written twice
    }
    with (
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        rasterio.open(path, "w", **profile) as raster,
    ):
        raster.descriptions = [f"{layer} {time}" for layer in layers for time in times.astype(str)]
        for block in blocks:
            bands = np.where(block.unsupported, np.nan, block.values).astype(np.float32, copy=False)
            window = rasterio.windows.Window.from_slices(
                block.rows, block.columns, grid.height, grid.width
            )
            raster.write(bands.reshape(-1, *bands.shape[2:]), window=window)


def _write_netcdf(
    path: Path, grid: Grid, times: pd.Index, blocks: Iterable[Block], layers: Sequence[str]
) -> None:
    import netCDF4

    if grid.geographic:
        axes = {
            "lat": (grid.y, {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"}),
            "lon": (grid.x, {"standard_name": "longitude", "units": "degrees_east", "axis": "X"}),
        }
    else:
        axes = {
            "y": (grid.y, {"standard_name": "projection_y_coordinate", "axis": "Y"}),
            "x": (grid.x, {"standard_name": "projection_x_coordinate", "axis": "X"}),
        }
    axes = {"time": _time_axis(times), **axes}
    with netCDF4.Dataset(path, "w") as file:
        file.set_fill_off()
        file.Conventions = "CF-1.9"
        for name, (values, attributes) in axes.items():
            file.createDimension(name, len(values))
            axis = file.createVariable(name, values.dtype, (name,))
            axis.setncatts(attributes)
            axis[:] = values
        # Chunks that are whole rows over many times make each block a few large writes.
        chunks = (min(len(times), max(1, 65_536 // grid.width)), 1, grid.width)
        variables = [
            file.createVariable(name, "f4", tuple(axes), fill_value=np.nan, chunksizes=chunks)
            for name in layers
        ]
        flags = file.createVariable("unsupported", "i1", tuple(axes), chunksizes=chunks)
        flags.setncatts({"flag_values": np.int8(1), "flag_meanings": "unsupported"})
        if grid.wkt:
            mapping = {"grid_mapping_name": "latitude_longitude"} if grid.geographic else {}
            file.createVariable("crs", "i4").setncatts({"crs_wkt": grid.wkt, **mapping})
            for variable in (*variables, flags):
                variable.grid_mapping = "crs"
        for block in blocks:
            for variable, values in zip(variables, block.values, strict=True):
                variable[:, block.rows, block.columns] = values
            flags[:, block.rows, block.columns] = block.unsupported


def _time_axis(times: pd.Index) -> tuple[np.ndarray, dict[str, Any]]:
    if not isinstance(times, pd.DatetimeIndex):
        return times.to_numpy(np.int64), {"axis": "T"}
    whole = (times.microsecond == 0).all()
    unit, name = ("s", "seconds") if whole else ("us", "microseconds")
    attributes = {"units": f"{name} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return times.as_unit(unit).asi8, {**attributes, "standard_name": "time", "axis": "T"}
