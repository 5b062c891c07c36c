"""Coordinate reference systems. Latitude and longitude are WGS 84; planar ones need rasterio."""

from typing import Any

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinates
from stgraph.errors import InputError
from stgraph.io.readers.extras import require

WGS84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)


def projection(crs: str | None, geographic: bool) -> Any:
    """The rasterio CRS that `crs` names, checked against the kind of coordinates, or None."""
    if crs is None:
        return None
    if geographic:
        raise InputError("crs is for x,y coordinates; lat,lon are always taken as WGS 84")
    rasterio = require("rasterio", "geotiff", "a CRS for x,y coordinates")
    try:
        with rasterio.Env():  # or GDAL prints an error of its own
            parsed = rasterio.crs.CRS.from_user_input(f"EPSG:{crs}" if str(crs).isdigit() else crs)
    except ValueError as error:
        raise InputError(f"crs {crs!r} is not known: give a code such as EPSG:32631") from error
    if not parsed.is_projected:
        raise InputError(f"crs {crs} is not planar: if x,y are degrees, name them lon,lat")
    return parsed


def lon_lat(table: pd.DataFrame, crs: str | None = None) -> np.ndarray:
    """`[N, 2]` longitude, from -180 to 180, and latitude."""
    points, geographic = coordinates(table)
    source = projection(crs, geographic)
    if geographic:
        lat, lon = points.T
        return np.column_stack([np.where(lon > 180, lon - 360, lon), lat])
    if source is None:
        raise InputError("crs is needed to turn x,y into longitude and latitude, as EPSG:32631")
    from rasterio.warp import transform

    return np.column_stack(transform(source, WGS84, *points.T))
