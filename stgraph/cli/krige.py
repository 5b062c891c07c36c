"""`stgraph krige`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from typing import Annotated as A

import stgraph as sg
from stgraph.cli import options as o
from stgraph.cli.flags import given, needs
from stgraph.cli.messages import leads, say, warn
from stgraph.cli.options import File, Text, data, output
from stgraph.cli.reading import Files, Layout
from stgraph.errors import InputError

if TYPE_CHECKING:
    from stgraph.cli.job import Job


def krige(
    files: Files,
    *,
    at: A[Text, data("FILE", "The places to estimate, with the columns of --sensors.")] = None,
    grid: A[Text, data("SIZE", "Estimate a raster with such cells: 2km, 500m, 0.1deg.")] = None,
    crs: A[Text, data("CODE", "The system of x,y coordinates, such as EPSG:32631.")] = None,
    out: A[File, output("FILE", ".csv, .parquet or .geojson; with --grid, .tif or .nc.")] = None,
    first: A[Text, output("TIME", "The first time to estimate. The fit uses all.")] = None,
    last: A[Text, output("TIME", "The last time to estimate.")] = None,
    results: o.Results,
    report: o.Report = None,
    settings: o.Kriging,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Estimate readings at places that have no sensor, or on a raster."""
    if at is not None and grid is not None:
        raise InputError("give --at or --grid, not both")
    needs("--at PLACES or --grid SIZE", at or grid, out=out)
    needs("--out", out, grid=grid, first=first, last=last)
    needs("--out or --report", out or report, at=at, **given(results))
    geojson = out is not None and out.suffix.lower() == ".geojson"
    needs("--grid or a .geojson output", grid or geojson, crs=crs)

    from stgraph.cli.job import Job
    from stgraph.data.rows import rows_between
    from stgraph.io.crs import lon_lat
    from stgraph.io.raster import RASTER_SUFFIXES
    from stgraph.io.write import PLACE_SUFFIXES

    outputs, formats = {"out": out, "report": report}, RASTER_SUFFIXES if grid else PLACE_SUFFIXES
    job = Job(
        files, layout, settings, fitting, outputs, results=results, formats=formats, inputs=[at]
    )
    _check_placed(job.data.sensors, files.sensors)
    if grid and out:
        _krige_grid(job, out, grid, crs, **job.asked, first=first, last=last)
        return
    rows, places = rows_between(job.data.times, first, last), None
    if at:
        text = {k: v for k, v in given(layout).items() if k in ("decimal", "encoding")}
        places = sg.read_places(at, **text)
        _check_placed(places, at)
        job.model.check_places(job.data, places, rows=rows)
        job.check_results(places.index, places)
        if geojson:
            lon_lat(places, crs)
    job.fit(() if places is None else places.index)
    result = job.write(
        out,
        lambda: job.model.predict(job.data, at=places, rows=rows, **job.asked),
        places=places,
        crs=crs,
    )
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
    from stgraph.jobs.kriging.raster import plan_raster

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
