"""Readings and results over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stgraph.core.labels import quantity
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.plot.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    RED,
    blank,
    clock,
    heading,
    label,
    legend_below,
    panels,
    styled,
    time_axis,
)

PANELS = 6
_FEW_POINTS = 16
STEPS_SHOWN = 168
_POINTS_ACROSS = 700


@styled()
def readings(data: SensorData) -> Figure:
    """The median and spread of all sensors over time, above the share that is reporting."""
    # A long record is drawn in bins of several steps, each pooled over its readings.
    starts = np.arange(0, len(data.times), -(-len(data.times) // _POINTS_ACROSS))
    bands, shares = np.full((len(starts), 3), np.nan), np.zeros(len(starts))
    for index, block in enumerate(np.split(data.values[..., 0], starts[1:])):
        seen = block[~np.isnan(block)]
        shares[index] = 100 * seen.size / block.size
        if seen.size:
            bands[index] = np.percentile(seen, [10, 50, 90])
    times = clock(data.times[starts])
    figure = blank(3.6)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    top.fill_between(times, bands[:, 0], bands[:, 2], color=BLUE, alpha=0.18, linewidth=0)
    top.plot(times, bands[:, 1], color=BLUE, linewidth=1)
    subject = heading(str(quantity(data)) or "Readings")
    top.set_title(f"{subject}: median, and 10th to 90th percentile")
    bottom.fill_between(times, shares, color=GREY, alpha=0.4, linewidth=0, step="mid")
    bottom.set(title="Sensors reporting (%)", ylim=(0, 100))
    for axes in (top, bottom):
        time_axis(axes, data.times)
    return figure


@styled()
def estimates(
    result: pd.DataFrame,
    ids: Sequence[str] | None = None,
    *,
    above: float | None = None,
    name: str = "",
    steps: int = STEPS_SHOWN,
) -> Figure:
    """The last `steps` estimates at each of `ids`, by default up to six places or districts.

    `above` draws a limit value, and `name` labels the vertical axes.
    """
    parts = _parts(result, ids)
    figure, axes_list = panels(len(parts), 2, 1.9)
    for axes, (key, part) in zip(axes_list, parts.items(), strict=True):
        shown = part.tail(steps)
        _draw_estimate(axes, shown, "Estimate", BLUE)
        _finish(axes, key, shown)
    return _complete(figure, name, above)


@styled()
def forecasts(
    data: SensorData,
    result: pd.DataFrame,
    ids: Sequence[str] | None = None,
    *,
    above: float | None = None,
) -> Figure:
    """The forecast of each of `ids`, by default up to six series, after its last readings."""
    parts = _parts(result, ids)
    figure, axes_list = panels(len(parts), 2, 1.9)
    for axes, (name, part) in zip(axes_list, parts.items(), strict=True):
        if name in data.ids:
            first, stop = data.times.searchsorted(part["time"].iloc[[0, -1]])
            rows = slice(max(0, first - max(3 * len(part), 48)), stop + 1)
            draw_readings(axes, data, name, rows)
        _draw_estimate(axes, part, "Forecast", BLUE)
        _finish(axes, name, part)
    return _complete(figure, str(quantity(data)), above)


@styled()
def gaps(
    data: SensorData,
    result: pd.DataFrame,
    ids: Sequence[str] | None = None,
    *,
    above: float | None = None,
) -> Figure:
    """The longest filled gap of each of `ids`, by default the six sensors that miss the most."""
    missing = np.isnan(data.values[..., 0])
    if ids is None:
        counts = missing.sum(axis=0)
        worst = np.argsort(-counts, kind="stable")[: np.clip(np.count_nonzero(counts), 1, PANELS)]
        ids = [data.ids[column] for column in worst]
    parts = _parts(result, ids)
    figure, axes_list = panels(len(parts), 2, 1.9)
    for axes, (name, part) in zip(axes_list, parts.items(), strict=True):
        rows = _around_longest_gap(missing[:, data.ids.index(name)])
        draw_readings(axes, data, name, rows)
        shown = part.iloc[rows].copy()
        filled = shown["flag"] != ""
        # The readings on either side join each gap's line to the series.
        joined = filled | filled.shift(1, fill_value=False) | filled.shift(-1, fill_value=False)
        shown.loc[~joined, shown.select_dtypes(float).columns] = np.nan
        _draw_estimate(axes, shown, "Filled", ORANGE)
        _finish(axes, name, shown)
    return _complete(figure, str(quantity(data)), above)


def draw_readings(axes: Axes, data: SensorData, name: str, rows: slice) -> None:
    values = data.values[rows, data.ids.index(name), 0]
    # Dots, since a reading between two gaps has no line.
    axes.plot(clock(data.times[rows]), values, ".-", color=INK, lw=1, ms=2.5, label="Readings")


def _around_longest_gap(missing: np.ndarray) -> slice:
    ends = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
    start, stop = ends[np.argmax(ends[:, 1] - ends[:, 0])] if len(ends) else [len(missing)] * 2
    margin = max(24, min(stop - start, STEPS_SHOWN))
    return slice(max(0, start - margin), min(stop, start + 4 * STEPS_SHOWN) + margin)


def id_column(result: pd.DataFrame) -> str:
    """The column of a result that names its sensors, places or groups."""
    return "sensor" if "sensor" in result else result.columns[1]


def _parts(result: pd.DataFrame, ids: Sequence[str] | None) -> dict[str, pd.DataFrame]:
    if result.empty:
        raise InputError("the result has no rows to draw")
    key = id_column(result)
    if ids is None:
        names = result[key].unique()
        ids = names[np.linspace(0, len(names) - 1, min(len(names), PANELS)).astype(int)]
    chosen = result[result[key].isin(ids)]
    if "channel" in result:
        chosen = chosen[chosen["channel"] == result["channel"].iloc[0]]
    parts = {name: chosen[chosen[key] == name] for name in ids}
    for name, part in parts.items():
        if part.empty:
            raise InputError(f"{name!r} is not in the result")
    return parts


def _draw_estimate(axes: Axes, part: pd.DataFrame, name: str, colour: str) -> None:
    times, single = clock(part["time"]), len(part) == 1
    line = "o" if single else ".-" if len(part) <= _FEW_POINTS else "-"
    axes.plot(times, part["estimate"], line, color=colour, label=name)
    if "lower" in part:
        draw = axes.vlines if single else axes.fill_between
        band = draw(times, part["lower"], part["upper"], color=colour, alpha=0.2, label="Interval")
        band.set_linewidth(6 if single else 0)
    quantiles = [column for column in part.columns if str(column).startswith("q0.")]
    for column in quantiles:
        look: Any = {"color": colour, "lw": 0.8, "ms": 10}
        legend = f"Quantile {', '.join(each[1:] for each in quantiles)}"
        axes.plot(times, part[column], "_" if single else ":", label=legend, **look)


def _complete(figure: Figure, name: str, above: float | None) -> Figure:
    for axes in figure.axes if above is not None else ():
        axes.axhline(above or 0, color=RED, lw=0.9, ls="--", label=f"Limit: {above:g}")
    if name:
        figure.supylabel(heading(name), size=9, color=GREY)
    legend_below(figure)
    return figure


def _finish(axes: Axes, name: str, part: pd.DataFrame) -> None:
    flags = sorted(set(part["flag"].unique()) - {"", "estimated"})
    axes.set_title(label(name) + (f"  (flagged: {', '.join(flags)})" if flags else ""))
    time_axis(axes, part["time"])
