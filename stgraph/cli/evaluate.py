"""`stgraph evaluate`: the scores go to standard output, and all else to standard error."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated as A
from typing import Any

import stgraph as sg
from stgraph.cli import options as o
from stgraph.cli.flags import panel, split
from stgraph.cli.krige import Crs, kriging_job
from stgraph.cli.messages import leads
from stgraph.cli.options import Count, File, Number, Text, Texts, output
from stgraph.cli.reading import Files, Layout
from stgraph.errors import InputError

_held = panel("Held-out data")


@dataclass
class Scoring:
    json: A[bool, output(None, "Print the scores as JSON.", "--json")] = False
    level: A[Number, output("PERCENT", "Of the intervals whose coverage is measured (90).")] = None
    report: o.Report = None
    out: A[File, output("FILE", "Every scored cell, with each method's estimate.")] = None
    test: A[Text, _held("SHARE|TIME", "The last share of the rows (0.2), or their start.")] = None
    folds: A[Count, _held("N", "Fit again before each of so many parts of them.")] = None
    split_seed: A[Count, _held("N", "Of what is hidden at random (default 0).")] = None


def _run(
    files: Files,
    scoring: Scoring,
    settings: o.Settings,
    fitting: o.Fitting,
    layout: Layout,
    protocol: Callable[["sg.SensorData"], dict[str, Any]],
    make: Callable[..., Any] | None = None,
) -> None:
    from stgraph.cli.job import Job

    outputs, results = {"out": scoring.out, "report": scoring.report}, o.Results(scoring.level)
    job = (make or Job)(files, layout, settings, fitting, outputs, results=results, evaluates=True)
    test: Any = scoring.test
    if test is not None and re.fullmatch(r"-?\d{0,3}\.\d+|-?\d{1,3}", test):
        test = float(test)
    options = {"test": test, "folds": scoring.folds, "split_seed": scoring.split_seed}
    options |= protocol(job.data)
    evaluation = job.evaluate(**{name: x for name, x in options.items() if x not in (None, [])})
    job.write(scoring.out, lambda: evaluation.predictions)
    if leads() and scoring.json:
        print(json.dumps(evaluation.to_dict(), indent=2))
    elif leads():
        from stgraph.report.scores import own_details

        print(evaluation)
        for name, table in own_details(evaluation).items():
            text = table.to_string(index=False, float_format="{:#.4g}".format, max_rows=30)
            print(f"\n{name}\n{text}")
    job.finish(evaluation)


def krige(
    files: Files,
    *,
    hidden: A[Texts, _held("A,B", "The sensors to hide, or their share.", callback=split)] = None,
    crs: Crs = None,
    scoring: Scoring,
    settings: o.Kriging,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Hide some sensors, and estimate their last readings from the others."""

    def protocol(data: "sg.SensorData") -> dict[str, Any]:
        typed = ",".join(hidden or ())
        is_share = re.fullmatch(r"\d*\.\d+", typed) and typed not in data.ids
        return {"hidden": float(typed) if is_share else hidden}

    _run(files, scoring, settings, fitting, layout, protocol, partial(kriging_job, crs=crs))


def forecast(
    files: Files,
    *,
    origins: A[Count, _held("N", "Score only so many forecasts, evenly spread.")] = None,
    scoring: Scoring,
    settings: o.Forecasting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Forecast from each step of the last part of the readings."""
    _run(files, scoring, settings, fitting, layout, lambda _: {"origins": origins})


def coldstart(
    files: Files,
    *,
    new: A[Texts, _held("A,B", "The series that play the new ones.", callback=split)] = None,
    history: A[Texts, _held("0,1,3", "How many readings they show.", callback=split)] = None,
    scoring: Scoring,
    settings: o.ColdStarting,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Treat some series as new, and forecast them from a few readings."""
    for length in history or ():
        if not length.isdecimal():
            raise InputError(f"--history takes whole numbers such as 0,1,3, not {length!r}")
    options = {"new": new, "history": [int(length) for length in history or ()]}
    _run(files, scoring, settings, fitting, layout, lambda _: options)


def impute(
    files: Files,
    *,
    new: A[Texts, _held("A,B", "Series that show only a few points.", callback=split)] = None,
    scoring: Scoring,
    settings: o.Imputing,
    fitting: o.Fitting,
    layout: Layout,
) -> None:
    """Hide some readings, and fill them in."""
    _run(files, scoring, settings, fitting, layout, lambda _: {"new": new})
