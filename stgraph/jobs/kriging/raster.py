"""Kriging of a raster that need not fit in memory."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from stgraph.core.outputs import check_level
from stgraph.data.rows import rows_between
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.atomic import PathLike
from stgraph.io.grid import Grid
from stgraph.io.raster import Block, check_raster, write_raster

if TYPE_CHECKING:
    from stgraph.jobs.kriging.estimator import Kriger

_VALUES_PER_BLOCK = 4_000_000
_CELLS_PER_BLOCK = 50_000


def _layers(level: float | None) -> tuple[str, ...]:
    return ("estimate",) if level is None else ("estimate", "lower", "upper")


def why_no_raster(model: "Kriger", data: SensorData, grid: Grid) -> str | None:
    """What keeps `model` from estimating the cells of `grid`, if anything."""
    if model.method == "kits-paper":
        return "method kits-paper cannot fill a raster: its estimates depend on the other places"
    if data.edges is not None and model.method in ("default", "edge-mean"):
        return "a raster's cells have no edges: leave the edges out, or list the places"
    for name in model.covariate_names:
        if name not in grid.covariates:
            return f"a raster's cells have no {name!r}: leave the covariate out, or list the places"
    return None


def plan_raster(
    model: "Kriger",
    data: SensorData,
    grid: Grid,
    path: PathLike,
    *,
    level: float | None = None,
    first: Any = None,
    last: Any = None,
) -> slice:
    """Check the arguments of `krige_raster`, even before the fit; return the rows it will write."""
    check_level(level)
    if reason := why_no_raster(model, data, grid):
        raise InputError(reason)
    rows = rows_between(data.times, first, last)
    check_raster(path, grid, rows.stop - rows.start, len(_layers(level)))
    model.check_places(data, grid.places(slice(1), slice(1)), rows=rows)
    return rows


def _tiles(grid: Grid, steps: int) -> Iterator[tuple[slice, slice]]:
    """Whole rows of cells where a block holds one, and else parts of a row."""
    cells = min(max(_VALUES_PER_BLOCK // steps, 1), _CELLS_PER_BLOCK)
    height = max(cells // grid.width, 1)
    for top in range(0, grid.height, height):
        for left in range(0, grid.width, cells):
            bottom, right = min(top + height, grid.height), min(left + cells, grid.width)
            yield slice(top, bottom), slice(left, right)


def krige_raster(
    model: "Kriger",
    data: SensorData,
    grid: Grid,
    path: PathLike,
    *,
    level: float | None = None,
    first: Any = None,
    last: Any = None,
) -> float:
    """Estimate the cells of `grid` from `first` to `last`, and write them to GeoTIFF or NetCDF.

    Returns:
        The share of the values that are unsupported: out of the sensors' reach.
    """
    rows = plan_raster(model, data, grid, path, level=level, first=first, last=last)
    times, layers = data.times[rows], _layers(level)
    unsupported = 0

    def blocks() -> Iterator[Block]:
        nonlocal unsupported
        for down, across in _tiles(grid, len(times)):
            found = model.estimate(data, at=grid.places(down, across), level=level, rows=rows)
            shape = (len(times), down.stop - down.start, across.stop - across.start)
            values = np.array([getattr(found, layer) for layer in layers], np.float32)
            unsupported += int(found.unsupported.sum())
            yield Block(down, across, values.reshape(-1, *shape), found.unsupported.reshape(shape))

    write_raster(path, grid, times, blocks(), layers)
    return unsupported / (len(times) * grid.width * grid.height)
