"""Coordinate reference systems. Latitude and longitude are WGS 84; all others need pyproj."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinates
from stgraph.errors import InputError, bad_option
from stgraph.io.readers.extras import require

WGS84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)


def parse(crs: Any) -> Any:
    """The pyproj CRS that `crs` names, or None if it names none."""
    pyproj = require("pyproj", "geotiff", "a coordinate reference system")
    try:
        return pyproj.CRS.from_user_input(int(crs) if str(crs).isdigit() else crs)
    except pyproj.exceptions.CRSError:
        return None


def system(crs: str | None, geographic: bool) -> str | None:
    """The system of a table's coordinates as WKT; None for x,y where `crs` does not name theirs."""
    if crs is None:
        return WGS84 if geographic else None
    if geographic:
        raise bad_option("crs", "is for x,y coordinates; lat,lon are always taken as WGS 84")
    if (parsed := parse(crs)) is None:
        raise bad_option("crs", f"{crs!r} is not known: give a code such as EPSG:32631")
    if not parsed.is_projected:
        raise bad_option("crs", f"{crs} is not planar: if x,y are degrees, name them lon,lat")
    return parsed.to_wkt()


def metres_per_unit(wkt: str) -> float:
    return parse(wkt).axis_info[0].unit_conversion_factor


def needs_crs(purpose: str) -> InputError:
    return bad_option("crs", f"is needed for {purpose}: the system of x,y, such as EPSG:32631")


@lru_cache(16)
def projector(source: str, target: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function between points `[N, 2]`, east first. It gives infinity where there is no image."""
    if source == target:
        return lambda points: points
    pyproj = require("pyproj", "geotiff", "a coordinate reference system")
    try:
        transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        names = " to ".join(repr(parse(each).name) for each in (source, target))
        raise InputError(f"coordinates cannot be converted from {names}") from None
    return lambda points: np.column_stack(transformer.transform(*points.T.tolist()))


def wrap(lon: Any, near: float) -> Any:
    """Longitudes within half a turn of `near`."""
    return lon - 360 * np.round((lon - near) / 360)


def east_north(table: pd.DataFrame | None, near: float | None = None) -> tuple[np.ndarray, bool]:
    """`[N, 2]` as a map draws them, and whether they are degrees.

    Longitudes are taken within half a turn of `near`, by default their own middle, so that a
    network across the date line stays in one piece.
    """
    points, geographic = coordinates(table)
    if not geographic:
        return points, False
    lat, lon = points.T
    if near is None:
        near = float(np.angle(np.exp(1j * np.radians(lon)).sum(), deg=True))
    return np.column_stack([wrap(lon, near), lat]), True


def lon_lat(table: pd.DataFrame, crs: str | None = None) -> np.ndarray:
    """`[N, 2]` longitude, from -180 to 180, and latitude."""
    points, geographic = east_north(table, 0)
    if (source := system(crs, geographic)) is None:
        raise needs_crs("GeoJSON, which is in degrees")
    return projector(source, WGS84)(points)
