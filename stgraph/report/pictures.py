"""The figures of each job, with their captions."""

import base64
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from stgraph import plot
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.plot.series import STEPS_SHOWN

_Figures = Iterator[tuple[Figure, str]]
_MOST_GRAPH_NODES = 1000


@dataclass(frozen=True)
class Picture:
    url: str
    caption: str


def _picture(figure: Figure, caption: str) -> Picture:
    svg = io.BytesIO()
    # The browser draws the text, so ids in scripts that matplotlib's font lacks still show.
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", dpi=150, bbox_inches="tight")
    return Picture(
        f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", caption
    )


def of_data(data: SensorData) -> Picture:
    return _picture(plot.readings(data), "All readings over time.")


def of_job(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float, **asked: Any
) -> list[Picture]:
    draw: Any = {"krige": _krige, "forecast": _forecast, "coldstart": _coldstart, "impute": _impute}
    try:
        figures = list(draw[model.job](model, data, result, level, **asked))
    except InputError:
        # Too few readings to calibrate intervals. Any other fault comes up again here.
        figures = list(draw[model.job](model, data, result, None, **asked))
    return [_picture(figure, caption) for figure, caption in figures]


def _predicted(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float | None, **asked: Any
) -> pd.DataFrame:
    if result is not None and ("lower" in result or level is None):
        return result
    return model.predict(data, level=level, **asked)


def _band(level: float | None) -> str:
    return "" if level is None else f" Each band is meant to hold the truth {level:g}% of the time."


def _krige(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float | None, at: Any = None
) -> _Figures:
    times = data.times if result is None else pd.Index(result["time"].iloc[[0, -1]])
    stop = int(data.times.searchsorted(times[-1], side="right"))
    time = None if stop == len(data.times) else times[-1]
    caption = "Colours are on one scale for sensors and estimates. What is left blank has no "
    caption += "reading at that time, or is out of the sensors' reach."
    yield plot.maps(model, data, at=at, time=time, level=level), caption
    if at is not None:
        rows = slice(max(stop - STEPS_SHOWN, int(data.times.searchsorted(times[0]))), stop)
        table = model.predict(data, at=at, level=level, rows=rows)
        yield plot.estimates(table), f"The latest estimates{_some(len(at))}.{_band(level)}"


def _some(count: int) -> str:
    return f", for 6 of {count:,}" if count > 6 else ""


def _forecast(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float | None
) -> _Figures:
    table = _predicted(model, data, result, level)
    yield plot.forecasts(data, table), f"The forecast{_some(len(data.ids))}.{_band(level)}"
    if model.has_graph and 1 < len(data.ids) <= _MOST_GRAPH_NODES:
        caption = "The graph that the network learned, for the latest readings: a link means that "
        caption += "one sensor helps to forecast another, not that it is a cause."
        if model.chosen_ != "network" and model.method == "default":
            caption += f" The forecast does not use it, since {model.chosen_} validated better."
        yield plot.graph(data, model.graph(data)), caption


def _coldstart(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float | None, ids: Any = None
) -> _Figures:
    try:
        model.check_ids(data, ids)
    except InputError:
        if ids is None:  # a report on scores alone: the data hold no new series
            return
        raise
    table = _predicted(model, data, result, level, ids=ids)
    count = table["sensor"].nunique()
    yield plot.forecasts(data, table), f"The forecast{_some(count)}.{_band(level)}"
    yield from _references(data, model.references(data, ids))


def _impute(
    model: Any, data: SensorData, result: pd.DataFrame | None, level: float | None
) -> _Figures:
    if data.mask[..., 0].all():
        return
    caption = f"The longest gap of the sensors that miss the most.{_band(level)}"
    yield plot.gaps(data, _predicted(model, data, result, level)), caption
    table, worst = model.references(data), data.ids[data.mask[..., 0].sum(axis=0).argmin()]
    yield from _references(data, table[table["sensor"] == worst])


def _references(data: SensorData, table: pd.DataFrame) -> _Figures:
    for sensor in table["sensor"].unique()[:2]:
        caption = f"The series that {sensor} borrowed from. A higher score is a closer relation."
        yield plot.references(data, table, sensor), caption
