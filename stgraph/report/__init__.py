"""One self-contained HTML page on a job: what was found, how good it is, and from what data."""

import warnings
from datetime import date
from typing import Any

import jinja2
import pandas as pd

import stgraph
from stgraph.core.estimator import Estimator
from stgraph.core.evaluate import Evaluation
from stgraph.core.labels import quantity
from stgraph.data.sensor_data import SensorData
from stgraph.errors import DataWarning
from stgraph.io import summarize
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.plot.style import span
from stgraph.report import findings, pictures, scores
from stgraph.report.request import Request

_TITLES = {
    "krige": "Estimates between the sensors",
    "forecast": "Forecast",
    "coldstart": "Forecast for new series",
    "impute": "Filled gaps",
}


def write_report(
    path: PathLike,
    model: Estimator,
    data: SensorData,
    *,
    evaluation: Evaluation | None = None,
    result: pd.DataFrame | None = None,
    level: float = 90,
    title: str | None = None,
    source: str | None = None,
    **asked: Any,
) -> None:
    """Write the page on a fitted `model`, atomically. Nothing is trained.

    Args:
        evaluation: From `stgraph.evaluate`. Without it the page has no test scores or coverage.
        result: From `model.predict` with the same `asked`, if it is at hand.
        level: Of the intervals in the figures.
        source: Where the data came from, such as a file's name.
        asked: The keywords of `predict`, such as `at`, `ids`, `per` and `above`. Kriging also
            takes `first`, `last`, and a `grid` with its covariates and region.
    """
    request = Request.of(model, data, result=result, level=level, **asked)
    subject = f": {quantity(data)}" if quantity(data).text else ""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the page lists the suspect readings
        drawn = pictures.of_job(request)
        page = environment.get_template("page.html").render(
            title=title or _TITLES[model.job] + subject,
            source=source,
            period=span(data.times),
            unit=data.unit,
            today=date.today(),
            version=stgraph.__version__,
            model=model,
            method=scores.method_in_use(model),
            evaluation=evaluation,
            cards=scores.cards(data, evaluation),
            facts=request.facts() if drawn else {},
            pictures=drawn,
            flags=findings.flags(request, bool(drawn)),
            totals=findings.totals(request) if drawn else None,
            tested=evaluation and scores.tested(evaluation),
            details=evaluation and scores.details(evaluation),
            validated=scores.validated(model),
            summary=summarize(data, expected=request.expected),
            faults=findings.faults(request),
            overview=pictures.of_data(data),
            options=scores.options(model),
        )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
