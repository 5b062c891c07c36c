"""`stgraph krige`."""

import dataclasses
from collections.abc import Mapping, Sequence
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

Crs = A[Text, data("CODE", "The system of x,y coordinates, such as EPSG:32631.")]


def _covariates(settings: o.Kriging) -> dict[str, str]:
    """Each covariate's raster file, which is empty for a column."""
    found: dict[str, str] = {}
    for text in settings.covariates or ():
        name, equals, file = (part.strip() for part in text.partition("="))
        bare_file = not equals and name.lower().endswith((".tif", ".tiff", ".nc", ".asc"))
        if bare_file or (equals and not (name and file)):
            raise InputError(f"--covariates takes NAME or NAME=FILE, as elevation=dem.tif: {text}")
        if found.setdefault(name, file) != file:
            raise InputError(f"--covariates names {name!r} twice")
    return found


def _rasters(settings: o.Kriging) -> dict[str, str]:
    return {name: file for name, file in _covariates(settings).items() if file}


def kriging_job(
    files: Files,
    layout: Layout,
    settings: o.Kriging,
    *arguments: Any,
    crs: str | None = None,
    inputs: Sequence[str | None] = (),
    **options: Any,
) -> "Job":
    """A `Job` whose sensors have a column for each raster among `--covariates`."""
    from stgraph.cli.job import Job

    rasters = _rasters(settings)
    named = dataclasses.replace(settings, covariates=list(_covariates(settings)))
    job = Job(files, layout, named, *arguments, inputs=[*inputs, *rasters.values()], **options)
    _check_placed(job.data.sensors, files.sensors)
    job.data = sg.add_covariates(job.data, rasters, crs=crs)
    return job


def krige(
    files: Files,
    *,
    at: A[Text, data("FILE", "The places to estimate, with the columns of --sensors.")] = None,
    grid: A[Text, data("SIZE", "Estimate a raster with such cells: 2km, 500m, 0.1deg.")] = None,
    region: A[Text, data("FILE", "GeoJSON polygons to clip to; with --by, the districts.")] = None,
    crs: Crs = None,
    out: A[File, output("FILE", ".csv, .parquet or .geojson; for a raster, .tif or .nc.")] = None,
    first: A[Text, output("TIME", "The first time to estimate. The fit uses all.")] = None,
    last: A[Text, output("TIME", "The last time to estimate.")] = None,
    results: o.Results,
    report: o.Report = None,
    settings: o.Kriging,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Estimate readings at places that have no sensor, on a raster, or over districts."""
    if at is not None and grid is not None:
        raise InputError("give --at or --grid, not both")
    rasters, districts = _rasters(settings), results.by is not None and at is None
    needs("--at PLACES or --region POLYGONS", at or region, by=results.by)
    needs("--at PLACES or --grid SIZE", at or grid or districts, out=out)
    asked = {"at": at, "grid": grid, "region": region, "first": first, "last": last}
    needs("--out or --report", out or report, **asked, **given(results))
    if districts and results.stat == "sum" and grid is None:
        raise InputError("--stat sum over districts needs --grid SIZE: the cells that are added up")
    geojson = out is not None and out.suffix.lower() == ".geojson"
    placed = grid or geojson or region or rasters
    needs("--grid, --region, a raster covariate or a .geojson output", placed, crs=crs)

    import pandas as pd

    from stgraph.data.rows import rows_between
    from stgraph.io.grid import sites
    from stgraph.io.raster import RASTER_SUFFIXES
    from stgraph.io.write import PLACE_SUFFIXES

    job = kriging_job(
        files,
        layout,
        settings,
        fitting,
        {"out": out, "report": report},
        results=results,
        formats=RASTER_SUFFIXES if grid and not districts else PLACE_SUFFIXES,
        inputs=[at, region],
        crs=crs,
    )
    rows = rows_between(job.data.times, first, last)
    polygons = None if region is None else sg.read_region(region)
    located, places = sites(job.data), None
    if at:
        places = _read_places(at, layout, polygons, results.by, rasters, crs)
        usable = places.dropna(subset=[x for x in places if x.lower() in map(str.lower, rasters)])
        if usable.empty:
            raise InputError(f"no place of {at} has a value in {' and '.join(rasters.values())}")
        job.model.check_places(job.data, usable, rows=rows, **job.asked)
        job.check_results(places.index, places)
        located = pd.concat([located, usable])
    cells = sg.Grid.around(located, grid, crs=crs, covariates=rasters, region=polygons)
    outlines = polygons if cells.geographic else cells.region  # as given, at the date line too
    where = {"places": places, "region": outlines, "crs": crs} if geojson else {}
    shown: dict[str, Any] = {"grid": cells, "first": first, "last": last}
    if places is not None:
        _check_geojson(job, rows, **where)
        job.fit(places.index)
        result = job.write(out, lambda: _at_places(job, places, usable, rows), **where)
        shown |= {"at": usable, "result": result}
    elif districts:
        from stgraph.jobs.kriging.districts import DistrictJob

        by_district = DistrictJob(job.model, job.data, cells, rows, **job.asked)
        _check_geojson(job, rows, **where)
        job.fit()
        shown["result"] = job.write(out, by_district.table, **where)
    elif out:
        shown["raster"] = _write_raster(job, cells, rows, out)
    else:
        job.check_results(job.data.ids, None)
        job.fit()
    job.finish(**shown)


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


def _read_places(
    at: str, layout: Layout, region: Any, by: Text, rasters: Mapping[str, str], crs: Text
) -> Any:
    text = {k: v for k, v in given(layout).items() if k in ("decimal", "encoding")}
    places = sg.read_places(at, **text)
    _check_placed(places, at)
    if region is not None:
        inside = region.clip(places, by=by, crs=crs)
        if len(inside) < len(places):
            warn(f"{len(places) - len(inside):,} places outside {region.name} are left out")
        places = inside
    return sg.add_covariates(places, rasters, crs=crs)


def _check_geojson(job: "Job", rows: slice, **where: Any) -> None:
    from stgraph.core.periods import periods
    from stgraph.io.write import check_polygons, geometries

    if where:
        times = periods(job.data.times[rows], job.data.freq, job.asked.get("per")).names
        check_polygons(geometries(by=job.asked.get("by"), **where), len(times))


def _at_places(job: "Job", places: Any, usable: Any, rows: slice) -> Any:
    """The table for `places`, of which only the `usable` ones have their covariates."""
    from stgraph.jobs.kriging.raster import spread_out

    found = job.model.layers(job.data, usable, rows=rows, **job.asked)
    if len(usable) == len(places):
        return found.table()
    if "by" in job.asked:
        warn(f"{len(places) - len(usable):,} places lie on a covariate's nodata, and are left out")
        return found.table()
    return spread_out(found, places.index.get_indexer(usable.index), places.index).table()


def _write_raster(job: "Job", grid: "sg.Grid", rows: slice, out: Path) -> Any:
    from stgraph.jobs.kriging.raster import RasterJob

    raster, written = RasterJob(job.model, job.data, grid, rows, **job.asked), None
    raster.check(out)
    job.fit()
    if leads():
        with job.writing():
            written = raster.write(out)
            times, layers = len(raster.contents.times), ", ".join(raster.contents.layers)
            size = f"{grid.width:,} x {grid.height:,} cells, {times:,} time{'s' * (times > 1)}"
            say(f"Wrote {out}: {size}; {layers}")
            for word, count in written.flags.items():
                if count:
                    warn(f"{100 * count / written.values:.3g}% of its values are flagged {word}")
    return written
