"""The cells of a raster."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import shapely

from stgraph.data.sensor_data import SensorData
from stgraph.errors import bad_option, option
from stgraph.io.covariates import Covariates, Sampler, samplers
from stgraph.io.crs import WGS84, east_north, metres_per_unit, system, wrap
from stgraph.io.region import Region, read_region

MOST_CELLS = 25_000_000
_FIGURE_CELLS = 100  # along the longer side
_MOST_TRIES = 2_000_000  # points that are tested against one polygon
_GOLDEN = (math.sqrt(5) - 1) / 2
_METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}
_METRES_PER_DEGREE = 111_195.0


def sites(data: SensorData) -> pd.DataFrame | None:
    """The rows of the sensors' table that have readings, in the order of `data.ids`."""
    return None if data.sensors is None else data.sensors.reindex(list(data.ids))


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
        region: In the grid's coordinates. Cells whose centre is outside it are not estimated.
    """

    west: float
    north: float
    dx: float
    dy: float
    width: int
    height: int
    geographic: bool = True
    wkt: str | None = WGS84
    covariates: Mapping[str, Sampler] = field(default_factory=dict)
    region: Region | None = None

    @classmethod
    def around(
        cls,
        sensors: SensorData | pd.DataFrame,
        cell: str | float | None = None,
        *,
        crs: str | None = None,
        covariates: Covariates | None = None,
        region: Any = None,
    ) -> "Grid":
        """The grid that covers the sensors of the data, or a table of places, or `region`.

        Args:
            cell: A size such as "2km", "500m" or "0.1deg", or a number in the units of planar
                coordinates. None gives about a hundred cells along the longer side, for a figure.
            crs: The system of planar coordinates, such as "EPSG:32631".
            covariates: By name, a raster file or a function of a table of cells.
            region: Polygons, as `read_region` takes them, to which the raster is clipped.
        """
        table = sites(sensors) if isinstance(sensors, SensorData) else sensors
        points, geographic = east_north(table)
        wkt = system(crs, geographic)
        if region is not None:
            region = read_region(region).beside(table, crs)
            points = region.bounds
        low, high = points.min(axis=0), points.max(axis=0)
        square = np.array([stretch(points, geographic), 1])
        if cell is None:
            size = square * (float(((high - low) / square).max()) / _FIGURE_CELLS or 1e-3)
        else:
            metres = metres_per_unit(wkt) if wkt and not geographic else None
            size = _cell_size(cell, geographic, metres, square)
        margin = 0 if region else 11 if cell is None else 1  # in cells, of both sides together
        width, height = np.maximum(np.ceil((high - low) / size - 1e-9) + margin, 1)
        if width * height > MOST_CELLS:
            raise bad_option(
                "grid",
                f"{cell} gives {width:,.0f} x {height:,.0f} cells, and the limit is "
                f"{MOST_CELLS:,}: choose larger cells",
            )
        west, north = ((low + high + size * (-width, height)) / 2).tolist()
        if geographic:
            north = min(north, 90.0)
            height = min(height, max((north + 90) / size[1] + 1e-9, 1))
        dx, dy = size.tolist()
        functions = samplers(covariates, crs)
        return cls(west, north, dx, dy, int(width), int(height), geographic, wkt, functions, region)

    @property
    def x(self) -> np.ndarray:
        """The centres of the columns, west to east."""
        return self.west + (np.arange(self.width) + 0.5) * self.dx

    @property
    def y(self) -> np.ndarray:
        """The centres of the rows, north to south."""
        return self.north - (np.arange(self.height) + 0.5) * self.dy

    def thinned(self, most: float) -> tuple["Grid", int]:
        """A grid of about `most` cells at most, centred on every n-th cell of this one; and n."""
        every = math.ceil(math.sqrt(self.width * self.height / most))
        outwards = (every - 1) / 2
        corner = {"west": self.west - outwards * self.dx, "north": self.north + outwards * self.dy}
        sizes = {"dx": self.dx * every, "dy": self.dy * every}
        shape = {"width": -(-self.width // every), "height": -(-self.height // every)}
        changes: dict[str, Any] = corner | sizes | shape
        return replace(self, **changes), every

    def places(self, rows: slice = slice(None), columns: slice = slice(None)) -> pd.DataFrame:
        """The centres of a block of cells, as a table of places."""
        return self.table(self._centres(rows, columns))

    def usable(self, rows: slice, columns: slice) -> tuple[pd.DataFrame, np.ndarray]:
        """Those `places` that are in the region and have all covariates, and their positions."""
        points = self._centres(rows, columns)
        inside = self.region.covers(points) if self.region else np.ones(len(points), bool)
        places = self.table(points[inside])
        complete = places.notna().all(axis=1).to_numpy()
        return places[complete], np.flatnonzero(inside)[complete]

    def _centres(self, rows: slice, columns: slice) -> np.ndarray:
        return np.stack(np.meshgrid(self.x[columns], self.y[rows]), axis=-1).reshape(-1, 2)

    def table(self, points: np.ndarray) -> pd.DataFrame:
        """Points in the grid's coordinates as a table of places, with their covariates."""
        x, y = points.T
        located = {"lat": y, "lon": wrap(x, 0)} if self.geographic else {"x": x, "y": y}
        ids = pd.Index([f"cell {number}" for number in range(len(points))], name="sensor")
        table = pd.DataFrame(located, index=ids)
        return table.assign(**self.covariates) if len(table) else table

    def sample(self, shape: Any, count: int) -> np.ndarray:
        """`[about count, 2]`: points that are spread evenly, by area, over the polygon `shape`."""
        flat = shapely.transform(shape, self._equal_area)
        low, high = np.reshape(flat.bounds, (2, 2))
        tries = min(math.ceil(count * np.prod(high - low) / flat.area), _MOST_TRIES)
        # A Fibonacci lattice: no row of it runs along a straight border.
        steps = np.arange(tries) + 0.5
        x, y = (low + (high - low) * np.column_stack([steps * _GOLDEN % 1, steps / tries])).T
        points = np.column_stack([x, np.degrees(np.arcsin(y)) if self.geographic else y])
        inside = points[shapely.intersects_xy(shape, *points.T)]
        return inside if len(inside) else shapely.get_coordinates(shape.point_on_surface())

    def cells_in(self, shape: Any) -> float:
        """The area of the polygon `shape`, in cells of the size that the middle one has."""
        x, y = self.x[0], self.north - self.height * self.dy / 2
        cell = shapely.box(x, y - self.dy / 2, x + self.dx, y + self.dy / 2)
        return float(np.divide(*shapely.area(shapely.transform([shape, cell], self._equal_area))))

    def _equal_area(self, points: np.ndarray) -> np.ndarray:
        x, y = points.T
        return np.column_stack([x, np.sin(np.radians(y))]) if self.geographic else points


def _cell_size(
    cell: str | float, geographic: bool, metres: float | None, square: np.ndarray
) -> np.ndarray:
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*(m|km|ft|mi|deg|)\s*", str(cell).lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise bad_option("grid", f"must be a cell size such as 2km, 500m or 0.1deg, not {cell!r}")
    number, unit = float(match[1]), match[2]
    if unit == ("deg" if geographic else ""):
        return np.array([number, number])
    if unit not in _METRES:
        wanted = "km, m or deg, since the sensors have lat,lon" if geographic else "a length"
        raise bad_option("grid", f"{cell} must be in {wanted}")
    if geographic:
        return square * number * _METRES[unit] / _METRES_PER_DEGREE
    if metres is None:
        raise bad_option(
            "grid",
            f"{cell} needs the units of x,y: add {option('crs', 'EPSG:32631')} or the like, "
            "or give the cell size in those units, as a bare number",
        )
    return square * number * _METRES[unit] / metres
