"""Maps of kriged estimates and of their uncertainty."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from stgraph.data.rows import row_at
from stgraph.data.sensor_data import SensorData
from stgraph.io import read_places
from stgraph.io.grid import Grid, east_north, sites, stretch
from stgraph.jobs.kriging.raster import why_no_raster
from stgraph.plot.style import INK, label, legend_below, map_axes, panels, stamp, styled

if TYPE_CHECKING:
    from stgraph.jobs.kriging.estimator import Kriger


_MOST_NAMES = 12


@styled()
def maps(
    model: "Kriger",
    data: SensorData,
    *,
    at: Any = None,
    grid: Grid | None = None,
    time: Any = None,
    level: float | None = 90,
) -> Figure:
    """The estimate at one time and, unless `level` is None, half the width of its interval.

    Args:
        at: Places to mark, coloured by their own estimate.
        grid: The surface to draw. By default it covers the sensors, unless the model needs
            more than coordinates (covariates or edges); then only sensors and places are drawn.
        time: By default the last one at which most sensors report.
    """
    observed = data.mask[..., 0].sum(axis=1)
    if time is None:
        row = int(np.flatnonzero(observed >= 0.8 * observed.max())[-1])
    else:
        row = row_at(data.times, time, "time")
    sensors = sites(data)
    points, geographic = east_north(sensors)
    places = None if at is None else read_places(at)
    if grid is None:
        around = Grid.around(sensors if places is None else pd.concat([sensors, places]))
        grid = None if why_no_raster(model, data, around) else around

    def layers(table: pd.DataFrame) -> np.ndarray:
        found = model.estimate(data, at=table, level=level, rows=slice(row, row + 1))
        rows = [found.estimate]
        if found.lower is not None and found.upper is not None:
            rows.append((found.upper - found.lower) / 2)
        return np.where(found.unsupported, np.nan, rows)[:, 0]

    surface = None if grid is None else layers(grid.places())
    marked = None if places is None else layers(places)
    known = data.values[row, :, 0]
    estimated = surface is not None or marked is not None
    subject = f"{'Estimated' if estimated else 'Measured'} {label(data.channels[0])}"
    titles = [f"{subject} at {stamp(data.times[row])}"]
    if level is not None and estimated:
        titles.append(f"Uncertainty (± for a {level:g}% interval)")
    extent = np.ptp(points, axis=0)
    shape = np.clip(stretch(points, geographic) * extent[1] / (extent[0] or 1), 0.5, 1.2)
    figure, axes_list = panels(len(titles), 2, 0.8 + 4.1 * shape)
    for index, axes in enumerate(axes_list):
        drawn = [layer[index] for layer in (surface, marked) if layer is not None]
        norm = Normalize(0 if index else None)
        norm.autoscale_None(
            np.ma.masked_invalid(np.concatenate(drawn if index else [*drawn, known]))
        )
        colours: dict[str, Any] = {"cmap": "Purples" if index else "RdYlBu_r", "norm": norm}
        if grid is not None and surface is not None:
            shift = 360 * np.round((points[:, 0].mean() - grid.x.mean()) / 360) * geographic
            _draw_surface(axes, grid, surface[index], shift, colours)
        blank = np.full_like(known, np.nan)
        dots = _draw_points(axes, points, blank if index else known, "o", "Sensor", colours)
        if places is not None and marked is not None:
            spots = east_north(places, points[:, 0].mean())[0]
            _draw_points(axes, spots, marked[index], "D", "Place", colours)
            if index == 0 and len(places) <= _MOST_NAMES:
                _name_points(axes, spots, places.index)
        figure.colorbar(dots, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
        axes.set_title(titles[index])
        map_axes(axes, points, geographic)
    legend_below(figure)
    return figure


def _draw_surface(
    axes: Axes, grid: Grid, values: np.ndarray, shift: float, colours: dict[str, Any]
) -> None:
    west, south = grid.west + shift, grid.north - grid.height * grid.dy
    extent = (west, west + grid.width * grid.dx, south, grid.north)
    image = values.reshape(grid.height, grid.width)
    axes.imshow(image, extent=extent, interpolation="bilinear", **colours)


def _name_points(axes: Axes, points: np.ndarray, names: pd.Index) -> None:
    look: Any = {"size": 7, "bbox": {"fc": "white", "alpha": 0.7, "lw": 0, "pad": 1}}
    for name, (x, y) in zip(names, points, strict=True):
        axes.annotate(label(name), (x, y), (5, 4), textcoords="offset points", **look)


def _draw_points(
    axes: Axes, points: np.ndarray, values: np.ndarray, marker: str, name: str, colours: Any
) -> Any:
    """Points in the colour of their value, and hollow where they have none."""
    x, y = points.T
    size = float(np.clip(3000 / len(points), 3, 30))
    look: Any = {"s": size, "marker": marker, "edgecolors": INK, "linewidths": size / 50}
    look["rasterized"] = len(points) > 1000
    axes.scatter(x, y, facecolors="none", label=name, **look)
    return axes.scatter(x, y, c=values, **look, **colours)
