"""Maps of kriged estimates and of their uncertainty."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
import shapely.affinity
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from stgraph.core.labels import labels, quantity
from stgraph.core.outputs import Outputs
from stgraph.data.rows import row_at, rows_between
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.io import read_places
from stgraph.io.crs import east_north
from stgraph.io.grid import Grid, sites, stretch
from stgraph.io.raster import Label
from stgraph.io.region import district_name
from stgraph.jobs.kriging.raster import RasterJob, Surface, shown_rows, why_no_raster
from stgraph.plot.series import id_column
from stgraph.plot.style import (
    INK,
    RED,
    heading,
    label,
    legend_below,
    map_axes,
    panels,
    span,
    stamp,
    styled,
)

if TYPE_CHECKING:
    from stgraph.jobs.kriging.estimator import Kriger

_MOST_NAMES = 12
_MOST_ESTIMATES = 4_000_000  # for one figure; a long period gets coarser cells
_FEWEST_CELLS, _MOST_CELLS = 1_500, 40_000
_OUTLINE_DETAIL = 1000  # an outline is simplified to one part in so many
_COMPLETE = 0.75  # the share of a period that a sensor must report, to be coloured
_UNCERTAINTY = "uncertainty"


def maps(
    model: "Kriger",
    data: SensorData,
    *,
    at: Any = None,
    grid: Grid | None = None,
    time: Any = None,
    first: Any = None,
    last: Any = None,
    level: float | None = 90,
    **outputs: Any,
) -> Figure:
    """The estimate at one time and, unless `level` is None, half the width of its interval.

    Args:
        at: Places to mark, coloured by their own estimate.
        grid: The surface to draw, with its region. By default it covers the sensors, unless the
            model needs more than coordinates; then only sensors and places are drawn.
        time: By default the last one from `first` to `last` at which most sensors report.
        outputs: As for `predict`. With `per`, the map is of the period that holds `time`, by
            default the last whole one. `above` and `quantiles` each add maps.
    """
    if grid is not None and (reason := why_no_raster(model, data, grid)):
        raise InputError(reason)
    if outputs.get("by") is not None:
        raise bad_option("by", "gives a table: draw that with stgraph.plot.districts")
    rows = shown_rows(data, rows_between(data.times, first, last), outputs.get("per"), time)[1]
    places = None if at is None else read_places(at)
    return map_figure(model, data, rows, places, grid, {"level": level, **outputs})


@styled()
def map_figure(
    model: "Kriger",
    data: SensorData,
    rows: slice,
    places: pd.DataFrame | None,
    grid: Grid | None,
    outputs: Mapping[str, Any],
    ready: Surface | None = None,
    suspects: Sequence[str] = (),
) -> Figure:
    """The maps of one step or period. What is `ready` of them is not estimated again."""
    outputs = {**outputs, "per": outputs.get("per") and "all"}
    asked, sensors = Outputs(**outputs), sites(data)
    points, geographic = east_north(sensors)
    grid = grid or Grid.around(sensors if places is None else pd.concat([sensors, places]))
    surfaces = _surfaces(model, data, rows, grid, outputs, ready)
    marked = {}
    if places is not None:
        found = model.layers(data, places, rows=rows, **outputs)
        out = found.flags["unsupported"]
        marked = _drawn({name: np.where(out, np.nan, x)[0] for name, x in found.numbers.items()})
    known = _measured(model._read(data, quiet=True).data.values[rows, :, 0], asked)
    titles = _titles(labels(data, asked), asked)
    if not surfaces and not marked:
        titles = {"estimate": f"Measured {quantity(data)}"}
    shift = 360 * np.round((points[:, 0].mean() - grid.x.mean()) / 360) * geographic

    images: dict[str, Any] = {name: [x for _, x in surfaces.get(name, ())] for name in titles}
    values = {name: [*images[name], marked.get(name, ()), known.get(name, ())] for name in titles}
    corners = points if grid.region is None else grid.region.bounds + (shift, 0)
    figure, panel = _panels(titles, values, corners, geographic, span(data.times[rows]))
    for name, (axes, colours) in panel.items():
        for cells, image in surfaces.get(name, ()):
            limit = asked.above if name == "estimate" and asked.per is None else None
            _draw_surface(axes, cells, image, shift, colours, limit)
        if grid.region is not None:
            outline = _patches([shapely.affinity.translate(x, shift) for x in grid.region.shapes])
            outline.set(facecolor="none", edgecolor=INK, linewidth=0.7)
            axes.add_collection(outline)
        _draw_points(axes, points, known.get(name), "o", "Sensor", colours)
        if (odd := pd.Index(data.ids).isin(suspects)).any():
            look: Any = {"facecolors": "none", "edgecolors": INK, "linewidths": 1}
            axes.scatter(
                points[odd, 0], points[odd, 1], 130, marker="s", label="Suspect sensor", **look
            )
        if places is not None:
            spots = east_north(places, points[:, 0].mean())[0]
            _draw_points(axes, spots, marked[name], "D", "Place", colours)
            if name == "estimate":
                _name_points(axes, spots, places.index)
        if grid.region is not None:
            _frame(axes, corners)
    legend_below(figure)
    return figure


@styled()
def districts(
    data: SensorData, result: pd.DataFrame, grid: Grid, *, time: Any = None, **outputs: Any
) -> Figure:
    """The table from `krige_districts` on the polygons of `grid`, at one time.

    Args:
        time: By default the last one that is not flagged "partial".
        outputs: Those that the table was made with, for the titles.
    """
    if grid.region is None:
        raise bad_option("grid", "has no region, whose polygons are the districts")
    key, table = id_column(result), shown_time(result, time)
    asked = Outputs(**{"by": "all" if key == "sensor" else key, **outputs})
    shapes = grid.region.districts(str(asked.by)).reindex(table[key].map(district_name))
    if shapes.isna().all():
        raise InputError(f"no {key} of the result is a district of {grid.region.name}")
    table, shapes = table[shapes.notna().to_numpy()], shapes.dropna()
    out = table["flag"] == "unsupported"
    numbers = _drawn({name: table[name].mask(out).to_numpy() for name in asked.columns})
    when = ("period from " if asked.per else "") + stamp(table["time"].iloc[0])
    values = {name: [array] for name, array in numbers.items()}
    titles, corners = _titles(labels(data, asked), asked), grid.region.bounds
    figure, panel = _panels(titles, values, corners, grid.geographic, when)
    for name, (axes, colours) in panel.items():
        patches = _patches(shapes.tolist())
        patches.set(array=np.ma.masked_invalid(numbers[name]), edgecolor=INK, lw=0.5, **colours)
        axes.add_collection(patches)
        middles = shapely.get_coordinates(shapely.point_on_surface(shapes.to_numpy()))
        _name_points(axes, middles, shapes.index, centred=True)
        _frame(axes, corners)
    return figure


def shown_time(result: pd.DataFrame, time: Any = None) -> pd.DataFrame:
    """The rows of `result` at `time`, by default the last one that is not partial."""
    partial = (result["flag"] == "partial").groupby(result["time"]).all()
    times = partial.index if time is not None else partial.index[~partial | partial.all()]
    return result[result["time"] == times[-1 if time is None else row_at(times, time, "time")]]


def _drawn(numbers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By panel: the two bounds make one."""
    found = {name: x for name, x in numbers.items() if name not in ("lower", "upper")}
    if "lower" in numbers:
        found[_UNCERTAINTY] = (numbers["upper"] - numbers["lower"]) / 2
    return found


def _titles(names: Mapping[str, Label], asked: Outputs) -> dict[str, str]:
    titles = {"estimate": str(names["estimate"])}
    if asked.level is not None:
        text = f"Uncertainty: ± for a {asked.level:g}% interval"
        titles[_UNCERTAINTY] = str(names["estimate"]._replace(text=text))
    others = [name for name in names if name not in ("estimate", "lower", "upper")]
    return titles | {name: str(names[name]) for name in others}


def _surfaces(
    model: "Kriger",
    data: SensorData,
    rows: slice,
    grid: Grid,
    outputs: Mapping[str, Any],
    ready: Surface | None,
) -> dict[str, list[tuple[Grid, np.ndarray]]]:
    found = [] if ready is None else [ready]
    lacking = set(Outputs(**outputs).columns).difference(ready.numbers if ready else ())
    if lacking and not why_no_raster(model, data, grid):
        cells = np.clip(_MOST_ESTIMATES / (rows.stop - rows.start), _FEWEST_CELLS, _MOST_CELLS)
        found.insert(0, RasterJob(model, data, grid.thinned(cells)[0], rows, **outputs).surface())
    return {name: [(x.grid, image)] for x in found for name, image in _drawn(x.numbers).items()}


def _measured(readings: np.ndarray, asked: Outputs) -> dict[str, np.ndarray]:
    """The sensors' own values, on the scale of the maps that have a counterpart in them."""
    count = np.isfinite(readings).sum(0)
    count = np.where(count >= _COMPLETE * len(readings), count, np.nan)
    steps = len(readings) if asked.stat == "sum" else 1
    found = {"estimate": np.nansum(readings, 0) / count * steps}
    if asked.above is not None:
        found["n_above"] = (readings > asked.above).sum(0) / count * len(readings)
    return found


def _panels(
    titles: Mapping[str, str],
    values: Mapping[str, Sequence[Any]],
    corners: np.ndarray,
    geographic: bool,
    when: str,
) -> tuple[Figure, dict[str, tuple[Axes, dict[str, Any]]]]:
    """A figure, and for each map its axes and colours. Estimate and quantiles share theirs."""
    extent = np.ptp(corners, axis=0)
    shape = np.clip(stretch(corners, geographic) * extent[1] / (extent[0] or 1), 0.4, 1.2)
    figure, axes_list = panels(len(titles), 2, 1 + 4.0 * shape)
    palettes = {_UNCERTAINTY: "Purples", "p_above": "OrRd", "n_above": "OrRd"}
    found = {}
    for axes, (name, title) in zip(axes_list, titles.items(), strict=True):
        alike = [name] if name in palettes else [each for each in titles if each not in palettes]
        drawn = np.concatenate([np.ravel(array) for each in alike for array in values[each]])
        norm = Normalize(0 if name in palettes else None, 1 if name == "p_above" else None)
        norm.autoscale_None(np.ma.masked_invalid(drawn))
        if name == "n_above":
            norm.vmax = max(norm.vmax or 0, 1)
        colours: dict[str, Any] = {"cmap": palettes.get(name, "RdYlBu_r"), "norm": norm}
        scale = ScalarMappable(**colours)
        figure.colorbar(scale, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
        axes.set_title(f"{heading(title)}\n{when}")
        map_axes(axes, corners, geographic)
        found[name] = axes, colours
    return figure, found


def _frame(axes: Axes, corners: np.ndarray) -> None:
    margin = 0.04 * np.ptp(corners, axis=0)
    (west, south), (east, north) = corners[0] - margin, corners[1] + margin
    axes.set(xlim=(west, east), ylim=(south, north))


def _patches(shapes: Sequence[Any]) -> PatchCollection:
    """A patch for each polygon, with its holes."""
    size = np.ptp(shapely.total_bounds(shapes).reshape(2, 2), axis=0).max()
    patches = []
    for shape in shapely.normalize(shapely.simplify(shapes, size / _OUTLINE_DETAIL)):
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(shape)))
        patches.append(PathPatch(Path.make_compound_path(*(Path(x, closed=True) for x in rings))))
    return PatchCollection(patches)


def _draw_surface(
    axes: Axes, grid: Grid, image: np.ndarray, shift: float, colours: Any, limit: float | None
) -> None:
    west, south = grid.west + shift, grid.north - grid.height * grid.dy
    extent = (west, west + grid.width * grid.dx, south, grid.north)
    axes.imshow(image, extent=extent, aspect=axes.get_aspect(), interpolation="nearest", **colours)
    if limit is not None and min(image.shape) > 1 and (image > limit).any() & (image < limit).any():
        axes.contour(grid.x + shift, grid.y, image, [limit], colors=RED, linewidths=1.2)
        axes.plot([], [], color=RED, label=f"Limit: {limit:g}")


def _name_points(axes: Axes, points: np.ndarray, names: pd.Index, centred: bool = False) -> None:
    look: Any = {"size": 7, "bbox": {"fc": "white", "alpha": 0.7, "lw": 0, "pad": 1}}
    look |= {"xytext": (0, 0), "ha": "center"} if centred else {"xytext": (5, 4)}
    for name, (x, y) in zip(names, points, strict=True) if len(names) <= _MOST_NAMES else ():
        axes.annotate(label(name), (x, y), textcoords="offset points", **look)


def _draw_points(
    axes: Axes, points: np.ndarray, values: np.ndarray | None, marker: str, name: str, colours: Any
) -> None:
    """Points in the colour of their value, and hollow where they have none."""
    x, y = points.T
    size = float(np.clip(3000 / len(points), 3, 30))
    look: Any = {"s": size, "marker": marker, "edgecolors": INK, "linewidths": size / 50}
    look["rasterized"] = len(points) > 1000
    axes.scatter(x, y, facecolors="none", label=name, **look)
    if values is not None:
        axes.scatter(x, y, c=values, **look, **colours)
