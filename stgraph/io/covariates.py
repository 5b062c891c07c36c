"""Covariates from rasters, such as elevation from a terrain model."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import DataWarning, InputError, bad_option
from stgraph.io.atomic import PathLike
from stgraph.io.crs import east_north, needs_crs, projector, system, wrap
from stgraph.io.readers.extras import require
from stgraph.io.readers.options import listing

GDAL_CACHE_BYTES = 64 << 20
_TILE = 1024  # pixels along a side of the largest window that is read
_DISAGREEMENT = 0.5  # of a column's deviation: beyond it, a raster measures something else

Sampler = Callable[[pd.DataFrame], np.ndarray]
Covariates = Mapping[str, PathLike | Sampler]
"""By name, a raster file, or a function from a table of places to their values."""

Located = TypeVar("Located", SensorData, pd.DataFrame)


@dataclass(frozen=True)
class RasterFile:
    """A function from places to the pixels under them: NaN on nodata, and outside the raster.

    Attributes:
        source: A file that GDAL reads. `#2` at its end picks a band, and `#name` a variable.
        crs: The system of the places' x,y.
    """

    source: str
    crs: str | None = None

    def __str__(self) -> str:
        return self.source

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, int]]:
        rasterio = require("rasterio", "geotiff", f"reading {self}")
        file, mark, part = self.source.rpartition("#")
        if not mark or Path(self.source).exists():
            file, part = self.source, ""
        path = Path(file).expanduser()
        if not path.exists():
            raise InputError(f"{file}: no such file", "covariates")
        try:
            with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), warnings.catch_warnings():
                warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
                with rasterio.open(path.resolve()) as raster:
                    variables = {name.rpartition(":")[2]: name for name in raster.subdatasets}
                    colours = enumerate(raster.colorinterp, 1)
                    bands = [str(band) for band, colour in colours if colour.name != "alpha"]
                    choices = bands or list(variables)
                    if part not in choices and (part or len(choices) != 1):
                        raise InputError(
                            f"{file} holds the layers {listing(choices)}: "
                            f"choose one, as in {file}#{''.join(choices[:1])}",
                            "covariates",
                        )
                    if bands:
                        yield raster, int(part or bands[0])
                        return
                with rasterio.open(variables[part or choices[0]]) as raster:
                    yield raster, 1
        except rasterio.errors.RasterioError as error:
            raise InputError(f"{file} cannot be read as a raster: {error}", "covariates") from error

    def _pixels(self, raster: Any, places: pd.DataFrame) -> np.ndarray:
        """`[N, 2]`: the column and the row under each place."""
        if raster.transform.is_identity:
            raise InputError(f"{self} does not say where it lies: it has no georeference")
        points, geographic = east_north(places)
        own = system(self.crs, geographic)
        if raster.crs:
            if own is None:
                raise needs_crs(f"sampling {self}")
            points = projector(own, raster.crs.to_wkt())(points)
            geographic = raster.crs.is_geographic
        x, y = np.where(np.isfinite(points), points, np.nan).T
        if geographic:
            x = wrap(x, (raster.bounds.left + raster.bounds.right) / 2)
        return np.floor(np.reshape(~raster.transform, (3, 3))[:2] @ [x, y, np.ones_like(x)]).T

    def __call__(self, places: pd.DataFrame) -> np.ndarray:
        values = np.full(len(places), np.nan)
        with self._open() as (raster, band):
            pixels = self._pixels(raster, places)
            inside = np.flatnonzero(((pixels >= 0) & (pixels < raster.shape[::-1])).all(1))
            column, row = pixels[inside].astype(np.int64).T
            tiles = row // _TILE * raster.width + column // _TILE
            for chosen in pd.Series(tiles).groupby(tiles).indices.values():
                down, across = row[chosen], column[chosen]
                window = (down.min(), down.max() + 1), (across.min(), across.max() + 1)
                read = raster.read(band, window=window, masked=True)
                found = read[down - down.min(), across - across.min()]
                values[inside[chosen]] = found.astype(float).filled(np.nan)
            values = values * raster.scales[band - 1] + raster.offsets[band - 1]
        return np.where(np.isfinite(values), values, np.nan)


def samplers(covariates: Covariates | None, crs: str | None) -> dict[str, Sampler]:
    if not isinstance(covariates, Mapping | None):
        raise bad_option("covariates", "must map names to rasters: {'elevation': 'dem.tif'}")
    pairs = (covariates or {}).items()
    return {name: x if callable(x) else RasterFile(str(x), crs) for name, x in pairs}


def add_covariates(target: Located, covariates: Covariates, *, crs: str | None = None) -> Located:
    """The data, or a table of places, with a column for each of `covariates`.

    A number that the table already holds wins. A place on nodata gets NaN; a sensor is refused.

    Args:
        covariates: Such as `{"elevation": "dem.tif"}`. A raster may be in any system.
        crs: The system of x,y coordinates, such as "EPSG:32631".
    """
    table: Any = target.sensors if isinstance(target, SensorData) else target
    if not isinstance(table, pd.DataFrame) or not coordinate_columns(table):
        raise InputError("a raster is sampled at a table with the columns lat,lon or x,y")
    table = table.copy()
    placed = table[list(coordinate_columns(table))].notna().all(axis=1).to_numpy()
    for name, sample in samplers(covariates, crs).items():
        sampled = pd.Series(np.nan, table.index)
        sampled[placed] = np.asarray(sample(table[placed]), float)
        spelled = {str(column).lower(): column for column in table.columns}
        column = name if name in table else spelled.get(name.lower(), name)
        if column in table:
            sampled = _completed(table[column], sampled, sample)
        table[column] = sampled
        if isinstance(target, SensorData):
            lacking = table.index[sampled.isna() & placed & table.index.isin(target.ids)]
            if len(lacking):
                raise InputError(
                    f"{sample} has no value at the sensors {listing(lacking)}, which lie outside "
                    f"it or on nodata: give theirs in a column {name!r} of the sensors' table",
                    "covariates",
                )
    return replace(target, sensors=table) if isinstance(target, SensorData) else table


def _completed(column: pd.Series, sampled: pd.Series, source: Sampler) -> pd.Series:
    """`column`, with `sampled` in its gaps."""
    own = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if (text := own.isna() & column.notna()).any():
        raise InputError(
            f"the column {column.name!r} holds the text {column[text].iloc[0]!r}, and {source} "
            "holds numbers: correct the cell, or leave it empty",
            "covariates",
        )
    # A slope that was fitted on feet and is applied to metres gives a map that looks right.
    apart = (own - sampled).abs().dropna()
    if len(apart) >= 3 and apart.median() > _DISAGREEMENT * own.std() > 0:
        warnings.warn(
            f"the column {own.name!r} and {source} differ by {apart.median():.3g} at the median "
            "place: are they the same quantity, in the same unit?",
            DataWarning,
            stacklevel=3,
        )
    return own.fillna(sampled).astype("category" if column.dtype == "category" else float)
