"""What a model learned about how series relate."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.crs import east_north
from stgraph.io.grid import sites
from stgraph.plot.series import draw_readings
from stgraph.plot.style import (
    BLUE,
    GREY,
    INK,
    blank,
    clock,
    label,
    legend_below,
    map_axes,
    panels,
    styled,
    time_axis,
)

_MOST_LABELS = 40
_MOST_ARROWS = 300
_MOST_BARS = 10


@styled()
def graph(data: SensorData, edges: pd.DataFrame) -> Figure:
    """The table from `Forecaster.graph` as a matrix, and on a map if the sensors have one."""
    ids = pd.Index(data.ids)
    source, target = (ids.get_indexer(edges[end]) for end in ("source", "target"))
    known = (source >= 0) & (target >= 0)
    matrix = np.full((len(ids), len(ids)), np.nan)
    matrix[target[known], source[known]] = edges["probability"].to_numpy()[known]
    table = sites(data)
    columns = list(coordinate_columns(table))
    located = bool(columns) and table is not None and table[columns].notna().all(axis=None)

    figure, (axes, *beside) = panels(1 + located, 2, 4.6)
    image = axes.imshow(matrix, cmap="Blues", vmin=0, interpolation="nearest")
    axes.set(title="Probability of each link", xlabel="from", ylabel="to")
    ticks = range(0, len(ids), -(-len(ids) // _MOST_LABELS))
    names = [label(ids[tick]) for tick in ticks]
    size = 6 if len(names) > 20 else 9
    axes.set_xticks(ticks, names, rotation=90, fontsize=size)
    axes.set_yticks(ticks, names, fontsize=size)
    figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.035, 1)))
    if beside:
        _draw_arrows(beside[0], np.nan_to_num(matrix), *east_north(table))
    return figure


def _draw_arrows(axes: Axes, matrix: np.ndarray, points: np.ndarray, geographic: bool) -> None:
    count = min(2 * len(matrix), _MOST_ARROWS, np.count_nonzero(matrix))
    target, source = np.unravel_index(np.argsort(-matrix, axis=None)[:count], matrix.shape)
    arrows = (*points[source].T, *(points[target] - points[source]).T)
    look: Any = {"color": BLUE, "alpha": 0.55, "width": 0.003, "headwidth": 5, "headlength": 7}
    axes.quiver(*arrows, angles="xy", scale_units="xy", scale=1, **look)
    axes.scatter(points[:, 0], points[:, 1], s=12, color=INK, linewidths=0, zorder=3)
    axes.set_title(f"The {count} most probable links")
    map_axes(axes, points, geographic)


@styled()
def references(data: SensorData, table: pd.DataFrame, sensor: str | None = None) -> Figure:
    """What `sensor`, by default the first in the table from `references`, borrowed from."""
    rows = table if sensor is None else table[table["sensor"] == sensor]
    if rows.empty:
        raise InputError(f"there are no references to draw{f' for {sensor!r}' if sensor else ''}")
    sensor = rows["sensor"].iloc[0]
    rows = rows[rows["sensor"] == sensor].sort_values("score", ascending=False, kind="stable")
    rows = rows.drop_duplicates("reference").head(_MOST_BARS)

    figure = blank(3.2)
    bars, lines = figure.subplots(1, 2, width_ratios=[1, 2.4])
    bars.barh(range(len(rows)), rows["score"], color=[BLUE] + [GREY] * (len(rows) - 1), height=0.6)
    bars.set_yticks(range(len(rows)), [label(name) for name in rows["reference"]])
    bars.set(title=f"References of {label(sensor)}", xlabel="score")
    bars.invert_yaxis()
    start, end = data.times.searchsorted([rows["start"].iloc[0], rows["end"].iloc[0]])
    span = slice(start, min(end + 1, start + 500))
    for rank, name in enumerate(rows["reference"]):
        look = {"color": GREY, "alpha": 0.4, "lw": 0.8, "label": "Other references"}
        if rank == 0:
            look = {"color": BLUE, "zorder": 3, "label": "Best reference"}
        lines.plot(clock(data.times[span]), data.values[span, data.ids.index(name), 0], **look)
    if sensor in data.ids and data.mask[span, data.ids.index(sensor), 0].any():
        draw_readings(lines, data, sensor, span)
    lines.set_title("The stretch that was borrowed")
    time_axis(lines, data.times)
    legend_below(figure)
    return figure
