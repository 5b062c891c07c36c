"""One self-contained HTML page on a job: what was found, how good it is, and from what data."""

from datetime import date
from typing import Any

import jinja2
import pandas as pd

import stgraph
from stgraph.data.sensor_data import SensorData
from stgraph.io import read_places, summarize
from stgraph.io.atomic import PathLike, atomic_path
from stgraph.plot.style import stamp
from stgraph.report import pictures, scores
from stgraph.tasks.base import Estimator
from stgraph.tasks.evaluation import Evaluation
from stgraph.tasks.intervals import check_level

_TITLES = {
    "krige": "Estimates between the sensors",
    "forecast": "Forecast",
    "coldstart": "Forecast for new series",
    "impute": "Filled gaps",
}
_FLAGS = {
    "estimated": "were missing and have been filled",
    "unsupported": "are out of the data's reach, and should not be relied on",
    "fallback": "had no related series to borrow from, and use a simpler method",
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
        result: From `model.predict`, if it is at hand; its flags are counted.
        level: Of the intervals in the figures.
        source: Where the data came from, such as a file's name.
        asked: What `predict` is asked for: `at=` for kriging, `ids=` for cold start.
    """
    check_level(level)
    model._check_fitted()
    subject = "" if data.channels[0] == "value" else f": {data.channels[0]}"
    counts = {} if result is None else result["flag"].value_counts().to_dict()
    expected = asked.get("ids") or ()
    if asked.get("at") is not None:
        asked["at"] = read_places(asked["at"])
        expected = asked["at"].index
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        title=title or _TITLES[model.job] + subject,
        source=source,
        period=f"{stamp(data.times[0])} to {stamp(data.times[-1])}",
        today=date.today(),
        version=stgraph.__version__,
        model=model,
        evaluation=evaluation,
        cards=scores.cards(data, evaluation),
        pictures=pictures.of_job(model, data, result, level, **asked),
        flags=[(word, count, _FLAGS.get(word, "")) for word, count in counts.items() if word],
        result_rows=sum(counts.values()),
        tested=evaluation and scores.tested(evaluation),
        details=evaluation and scores.details(evaluation),
        validated=scores.validated(model),
        summary=summarize(data, expected=expected),
        overview=pictures.of_data(data),
        options={k: v for k, v in model._learning_options().items() if v not in (None, ())},
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
