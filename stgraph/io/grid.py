"""The cells of a raster."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stgraph.data.geometry import coordinates
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.crs import WGS84, projection

MOST_CELLS = 25_000_000
_METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}
_METRES_PER_DEGREE = 111_195.0

Covariates = Mapping[str, Callable[[pd.DataFrame], np.ndarray]]


def sites(data: SensorData) -> pd.DataFrame | None:
    """The rows of the sensors' table that have readings, in the order of `data.ids`."""
    return None if data.sensors is None else data.sensors.reindex(list(data.ids))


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
    return np.column_stack([lon - 360 * np.round((lon - near) / 360), lat]), True


def stretch(points: np.ndarray, geographic: bool) -> float:
    """How many units east are as long as one unit north, at the middle of `points`."""
    middle = math.radians(points[:, 1].min() + points[:, 1].max()) / 2
    return 1 / max(math.cos(middle), 0.01) if geographic else 1.0


@dataclass(frozen=True)
class Grid:
    """A north-up raster. Cells are numbered row by row from the north-west corner.

    Attributes:
        west, north: The outer corner of the first cell.
        dx, dy: A cell's size, in degrees if `geographic` and else in the coordinates' units.
        wkt: The coordinate reference system, if it is known.
        covariates: For each covariate, a function from a table of cells to their values.
    """

    west: float
    north: float
    dx: float
    dy: float
    width: int
    height: int
    geographic: bool = True
    wkt: str | None = WGS84
    covariates: Covariates = field(default_factory=dict)

    @classmethod
    def around(
        cls,
        sensors: SensorData | pd.DataFrame,
        cell: str | float | None = None,
        *,
        crs: str | None = None,
        covariates: Covariates | None = None,
    ) -> "Grid":
        """The grid that covers the sensors of the data, or a table of places, with a margin.

        Args:
            cell: A size such as "2km", "500m" or "0.1deg", or a number in the units of planar
                coordinates. None gives about a hundred cells along the longer side, for a figure.
            crs: The system of planar coordinates, such as "EPSG:32631".
        """
        points, geographic = east_north(
            sites(sensors) if isinstance(sensors, SensorData) else sensors
        )
        system = projection(crs, geographic)
        low, high = points.min(axis=0), points.max(axis=0)
        square = np.array([stretch(points, geographic), 1])
        if cell is None:
            side = float(((high - low) / square).max()) / 100 or 1e-3
            size = square * side
            low, high = low - 5 * size, high + 5 * size
        else:
            metres = system.linear_units_factor[1] if system else None
            size = _cell_size(cell, geographic, metres, square)
        width, height = np.ceil((high - low) / size) + 1
        if width * height > MOST_CELLS:
            raise InputError(
                f"grid {cell} gives {width:,.0f} x {height:,.0f} cells, and the limit is "
                f"{MOST_CELLS:,}: choose larger cells"
            )
        west, north = (low + high + size * (-width, height)) / 2
        if geographic:
            north = min(north, 90.0)
            height = min(height, max((north + 90) // size[1], 1))
        wkt = WGS84 if geographic else system and system.to_wkt()
        dx, dy = size.tolist()
        shape = (int(width), int(height))
        return cls(float(west), float(north), dx, dy, *shape, geographic, wkt, covariates or {})

    @property
    def x(self) -> np.ndarray:
        """The centres of the columns, west to east."""
        return self.west + (np.arange(self.width) + 0.5) * self.dx

    @property
    def y(self) -> np.ndarray:
        """The centres of the rows, north to south."""
        return self.north - (np.arange(self.height) + 0.5) * self.dy

    def places(self, rows: slice = slice(None), columns: slice = slice(None)) -> pd.DataFrame:
        """The centres of a block of cells, as a table of places."""
        x, y = (axis.ravel() for axis in np.meshgrid(self.x[columns], self.y[rows]))
        ids = [
            f"cell {i} {j}" for i in range(self.height)[rows] for j in range(self.width)[columns]
        ]
        located = {"lat": y, "lon": (x + 180) % 360 - 180} if self.geographic else {"x": x, "y": y}
        table = pd.DataFrame(located, index=pd.Index(ids, name="sensor"))
        return table.assign(**self.covariates)


def _cell_size(
    cell: str | float, geographic: bool, metres_per_unit: float | None, square: np.ndarray
) -> np.ndarray:
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*(m|km|ft|mi|deg|)\s*", str(cell).lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise InputError(f"grid must be a cell size such as 2km, 500m or 0.1deg, not {cell!r}")
    number, unit = float(match[1]), match[2]
    if unit == ("deg" if geographic else ""):
        return np.array([number, number])
    if unit not in _METRES:
        wanted = "km, m or deg, since the sensors have lat,lon" if geographic else "a length"
        raise InputError(f"grid {cell} must be in {wanted}")
    if geographic:
        return square * number * _METRES[unit] / _METRES_PER_DEGREE
    if metres_per_unit is None:
        raise InputError(
            f"grid {cell} needs the units of x,y: add crs=EPSG:32631 or the like, "
            "or give the cell size in those units, as a bare number"
        )
    return square * number * _METRES[unit] / metres_per_unit
