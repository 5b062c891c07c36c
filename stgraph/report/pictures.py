"""The figures of each job, with their captions."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from stgraph import plot
from stgraph.core.model import DEFAULT
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.jobs.kriging.raster import shown_rows
from stgraph.plot.series import PANELS, STEPS_SHOWN, id_column
from stgraph.plot.space import map_figure
from stgraph.report.request import Request

_Figures = Iterator[tuple[Figure, str]]
_MOST_GRAPH_NODES = 1000
_MOST_STEPS = 1000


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


def of_job(request: Request) -> list[Picture]:
    draw = {"krige": _krige, "forecast": _forecast, "coldstart": _coldstart, "impute": _impute}
    return [_picture(figure, caption) for figure, caption in draw[request.model.job](request)]


def _band(request: Request) -> str:
    level = request.asked.level
    return "" if level is None else f" Each band is meant to hold the truth {level:g}% of the time."


def _some(table: pd.DataFrame) -> str:
    count = table[id_column(table)].nunique()
    return f", for {PANELS} of {count:,}" if count > PANELS else ""


def _steps_shown(count: int) -> int:
    return count if count <= _MOST_STEPS else STEPS_SHOWN


def _series(request: Request) -> _Figures:
    """The result over time, for places and for totals."""
    asked, where = request.asked, request.where
    if asked.totals or "at" not in where:
        table = request.result
        count = 0 if table is None else table["time"].nunique()
    else:  # only the steps that are drawn are estimated
        rows = range(len(request.data.times))[where["rows"]]
        count = len(rows)
        shown = slice(rows[-_steps_shown(count)], rows.stop)
        table = request.model.predict(request.data, where["at"], rows=shown, **request.outputs)
    if table is None or count < 2:
        return
    steps = _steps_shown(count)
    # With periods, the limit is for single steps, and says nothing of their mean.
    above = asked.above if asked.per is None else None
    figure = plot.estimates(table, above=above, name=str(request.labels["estimate"]), steps=steps)
    subject = "The estimates" if steps == count else f"The last {steps} of {count:,} estimates"
    yield figure, f"{subject}{_some(table)}.{_band(request)}"


def _krige(request: Request) -> _Figures:
    data, grid, asked, at = request.data, request.grid, request.asked, request.where.get("at")
    if asked.by is not None and grid is not None and grid.region is not None:
        assert request.result is not None
        caption = "Each district as a whole." if at is None else "The places of each district."
        with suppress(InputError):  # the places' own groups need not be the region's
            yield plot.districts(data, request.result, grid, **request.outputs), caption
    outputs = dict(request.outputs)
    if asked.by is not None:  # a limit or a sum for a group is none for a cell
        outputs = {name: outputs.get(name) for name in ("level", "per")}
    rows = shown_rows(data, request.where["rows"], asked.per)[1]
    faults, times = request.faults, data.times[rows]
    suspects = faults["sensor"][(faults["start"] <= times[-1]) & (faults["end"] >= times[0])]
    ready = request.raster and request.raster.preview
    figure = map_figure(request.model, data, rows, at, grid, outputs, ready, suspects.tolist())
    caption = "Sensors are coloured by their own readings, where they have enough. What is blank "
    caption += "is outside the region, or out of the sensors' reach."
    yield figure, caption
    yield from _series(request)


def _limit(request: Request) -> float | None:
    """The limit value, if it is one for single sensors."""
    return request.asked.above if request.asked.by is None else None


def _forecasts(request: Request) -> _Figures:
    if request.asked.totals:
        yield from _series(request)
    assert request.steps is not None
    figure = plot.forecasts(request.data, request.steps, above=_limit(request))
    yield figure, f"The forecast of each step{_some(request.steps)}.{_band(request)}"


def _forecast(request: Request) -> _Figures:
    model, data = request.model, request.data
    yield from _forecasts(request)
    used = model.method != DEFAULT or "network" in model.weights_
    if used and model.has_graph and 1 < len(data.ids) <= _MOST_GRAPH_NODES:
        caption = "The graph that the network learned, for the latest readings: a link means that "
        caption += "one sensor helps to forecast another, not that it is a cause."
        yield plot.graph(data, model.graph(data)), caption


def _coldstart(request: Request) -> _Figures:
    model, data, ids = request.model, request.data, request.where.get("ids")
    try:
        model.check_ids(data, ids)
    except InputError:
        if ids is None:  # a report on scores alone: the data hold no new series
            return
        raise
    yield from _forecasts(request)
    yield from _references(data, model.references(data, **request.where))


def _impute(request: Request) -> _Figures:
    data = request.data
    if request.asked.totals:
        yield from _series(request)
    if data.mask[..., 0].all():
        return
    assert request.steps is not None
    caption = f"The longest gap of the sensors that miss the most.{_band(request)}"
    yield plot.gaps(data, request.steps, above=_limit(request)), caption
    table, worst = request.model.references(data), data.ids[data.mask[..., 0].sum(axis=0).argmin()]
    yield from _references(data, table[table["sensor"] == worst])


def _references(data: SensorData, table: pd.DataFrame) -> _Figures:
    for sensor in table["sensor"].unique()[:2]:
        caption = f"The series that {sensor} borrowed from. A higher score is a closer relation."
        yield plot.references(data, table, sensor), caption
