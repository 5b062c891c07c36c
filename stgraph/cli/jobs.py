"""`stgraph krige`, `forecast`, `coldstart` and `impute`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from typing import Annotated as A

import stgraph as sg
from stgraph.cli import options as o
from stgraph.cli.flags import flag, given, split
from stgraph.cli.messages import leads, say, warn
from stgraph.cli.options import File, Text, Texts, data, output
from stgraph.cli.reading import Files, Layout
from stgraph.errors import InputError

if TYPE_CHECKING:
    from stgraph.cli.job import Job


def _needs(partner: str, present: object, **flags: object) -> None:
    """Refuse flags that would be ignored without `partner`."""
    for name, value in flags.items():
        if value is not None and not present:
            raise InputError(f"{flag(name)} needs {partner}")


def krige(
    files: Files,
    *,
    at: A[Text, data("FILE", "The places to estimate, with the columns of --sensors.")] = None,
    grid: A[Text, data("SIZE", "Estimate a raster with such cells: 2km, 500m, 0.1deg.")] = None,
    crs: A[Text, data("CODE", "The system of x,y coordinates, such as EPSG:32631.")] = None,
    out: A[File, output("FILE", ".csv, .parquet or .geojson; with --grid, .tif or .nc.")] = None,
    first: A[Text, output("TIME", "The first time to estimate. The fit uses all.")] = None,
    last: A[Text, output("TIME", "The last time to estimate.")] = None,
    level: o.Level = None,
    report: o.Report = None,
    settings: o.Kriging,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Estimate readings at places that have no sensor, or on a raster."""
    if at is not None and grid is not None:
        raise InputError("give --at or --grid, not both")
    _needs("--at PLACES or --grid SIZE", at or grid, out=out)
    _needs("--out", out, grid=grid, first=first, last=last)
    _needs("--out or --report", out or report, at=at, level=level)
    geojson = out is not None and out.suffix.lower() == ".geojson"
    _needs("--grid or a .geojson output", grid or geojson, crs=crs)

    from stgraph.cli.job import Job
    from stgraph.data.rows import rows_between
    from stgraph.io.crs import lon_lat
    from stgraph.io.raster import RASTER_SUFFIXES
    from stgraph.io.write import PLACE_SUFFIXES

    outputs, formats = {"out": out, "report": report}, RASTER_SUFFIXES if grid else PLACE_SUFFIXES
    job = Job(files, layout, settings, fitting, outputs, level=level, formats=formats, inputs=[at])
    _check_placed(job.data.sensors, files.sensors)
    if grid and out:
        _krige_grid(job, out, grid, crs, level=level, first=first, last=last)
        return
    rows, places = rows_between(job.data.times, first, last), None
    if at:
        text = {k: v for k, v in given(layout).items() if k in ("decimal", "encoding")}
        places = sg.read_places(at, **text)
        _check_placed(places, at)
        job.model.check_places(job.data, places, rows=rows)
        if geojson:
            lon_lat(places, crs)
    job.fit(() if places is None else places.index)
    result = None
    if out:
        result = job.model.predict(job.data, at=places, level=level, rows=rows)
        job.write({out: result}, places=places, crs=crs)
    job.finish(result=result, at=places)


def _check_placed(table: Any, file: str | None) -> None:
    from stgraph.data.geometry import coordinate_columns
    from stgraph.io.readers.options import listing

    if coordinate_columns(table):
        return
    if file is None:
        raise InputError(
            "kriging needs the sensors' positions: give --sensors, with lat,lon or x,y"
        )
    columns = listing(table.columns) or "only ids"
    raise InputError(f"{file}: kriging needs columns named lat,lon or x,y; it has {columns}")


def _krige_grid(job: "Job", out: Path, cell: str, crs: str | None, **options: Any) -> None:
    from stgraph.tasks.raster import plan_raster

    grid = sg.Grid.around(job.data, cell, crs=crs)
    rows = plan_raster(job.model, job.data, grid, out, **options)
    job.fit()
    if leads():
        share = sg.krige_raster(job.model, job.data, grid, out, **options)
        cells, steps = f"{grid.width:,} x {grid.height:,} cells", rows.stop - rows.start
        say(f"Wrote {out}: {cells}, {steps:,} time{'s' * (steps > 1)}")
        if share:
            warn(f"{100 * share:.3g}% of its values are unsupported: out of the sensors' reach")
    job.finish()


def forecast(
    files: Files,
    *,
    out: o.Out = None,
    level: o.Level = None,
    report: o.Report = None,
    graph_out: A[File, output("FILE", "The learned graph: source,target,probability.")] = None,
    restart_out: A[File, output("FILE", "Each sensor's learned restart weight.")] = None,
    at: A[Text, output("TIME", "Of the graph and the weights (default: the last row).")] = None,
    settings: o.Forecasting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Forecast every sensor past the end of the readings."""
    _needs("--out or --report", out or report, level=level)
    _needs("--graph-out or --restart-out", graph_out or restart_out, at=at)

    from stgraph.cli.job import Job
    from stgraph.data.rows import row_at

    outputs = {"out": out, "graph_out": graph_out, "restart_out": restart_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, level=level)
    network = job.model.method == "default" or job.model.method.startswith("tpgcn")
    parts = set(job.model.parts).difference(job.model.without) if network else set()
    _needs("a network that learns a graph", "graph" in parts, graph_out=graph_out)
    restarts = {"restart", "identification"} <= parts
    _needs("a network that learns restart weights", restarts, restart_out=restart_out)
    time = None if at is None else job.data.times[row_at(job.data.times, at, "at")]
    job.fit()
    if (graph_out or restart_out) and not job.model.has_graph and "graph" in parts:
        raise InputError("the rows were too few to train a network: there is no graph to write")
    if (graph_out or restart_out) and job.model.chosen_ not in (job.model.method, "network"):
        warn(f"the forecast does not use the network, since {job.model.chosen_} validated better")
    tables = {out: job.model.predict(job.data, level=level)} if out else {}
    if graph_out:
        tables[graph_out] = job.model.graph(job.data, at=time)
    if restart_out:
        tables[restart_out] = job.model.restart_weights(job.data, at=time)
    job.write(tables)
    job.finish(result=tables[out] if out else None)


def coldstart(
    files: Files,
    *,
    ids: A[Texts, data("A,B", "The new series (default: all short ones).", callback=split)] = None,
    origin: A[Text, data("TIME", "The last time to read (default: the last row).")] = None,
    out: o.Out = None,
    level: o.Level = None,
    report: o.Report = None,
    references_out: o.ReferencesOut = None,
    settings: o.ColdStarting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Forecast series that have few readings or none, from related ones."""
    ids = ids or None
    _needs("--out or --report", out or report, level=level)
    _needs("--out or --report", out or report or references_out, ids=ids)

    from stgraph.cli.job import Job
    from stgraph.data.rows import row_at

    outputs = {"out": out, "references_out": references_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, level=level)
    if origin is not None:
        # Cutting the data keeps what came after the origin out of the fit as well.
        job.data = job.data.slice(0, row_at(job.data.times, origin, "origin") + 1)
    if any(outputs.values()):
        ids = job.model.check_ids(job.data, ids)
    job.fit(ids or ())
    tables = {out: job.model.predict(job.data, ids, level=level)} if out else {}
    if references_out:
        tables[references_out] = job.model.references(job.data, ids)
    job.write(tables)
    job.finish(result=tables[out] if out else None, ids=ids)


def impute(
    files: Files,
    *,
    out: o.Out = None,
    level: o.Level = None,
    report: o.Report = None,
    references_out: o.ReferencesOut = None,
    settings: o.Imputing,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Fill the gaps in the readings. Observed values come back unchanged."""
    _needs("--out or --report", out or report, level=level)

    from stgraph.cli.job import Job

    outputs = {"out": out, "references_out": references_out, "report": report}
    job = Job(files, layout, settings, fitting, outputs, level=level)
    if out and job.data.mask.all():
        warn("there are no gaps to fill; if a value such as 0 means no reading, give missing=0")
    job.fit()
    tables = {out: job.model.predict(job.data, level=level)} if out else {}
    if references_out:
        tables[references_out] = job.model.references(job.data)
    job.write(tables)
    job.finish(result=tables[out] if out else None)
