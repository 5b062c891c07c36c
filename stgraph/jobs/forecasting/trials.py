"""The rolling backtest: forecasts from the rows of the test period."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.core.trial import Case, Plan, Predict, Trial, estimates_in
from stgraph.data.metrics import corr, rse
from stgraph.data.past import evenly_spread
from stgraph.data.schema import input_names
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, option
from stgraph.jobs.forecasting.query import Query

if TYPE_CHECKING:
    from stgraph.core.evaluate import Evaluation

_CELLS_PER_CASE = 500_000
_MOST_RIVAL_ORIGINS = 500  # a rival answers each through a call of its own


def trials(
    data: SensorData, plan: Plan, leads: np.ndarray, known: Sequence[str], count: int | None
) -> list[Trial]:
    """One for each span of test rows. `count` origins are spread over them all."""
    spans, horizon = plan.spans(data), int(leads[-1])
    first, end = spans[0].start, spans[-1].stop
    origins = np.arange(first - 1, end - horizon)
    if not len(origins):
        raise InputError(
            f"{option('horizon', horizon)} is longer than the {end - first} test rows: "
            f"shorten it, or hold more out with {option('test')}",
            "horizon",
        )
    where = "one from each row that precedes a test row"
    if plan.rivals and input_names(data):
        # With inputs, `predict` goes on from the last reading, and not from an empty row.
        origins = origins[~np.isnan(data.values[origins, :, 0]).all(1)]
    if len(origins) > (count or (_MOST_RIVAL_ORIGINS if plan.rivals else np.inf)):
        where = "spread over the test rows"
        if count:
            origins = np.unique(np.linspace(first, end - horizon, count).round()).astype(int) - 1
        else:
            origins = evenly_spread(origins, _MOST_RIVAL_ORIGINS)
    steps = f"step {horizon}" if len(leads) < horizon else f"{horizon} step{'s' * (horizon > 1)}"
    found = []
    for span in spans:
        own = origins[(span.start <= origins + 1) & (origins + 1 < span.stop)]
        made = f"{len(own):,} forecast{'s' * (len(own) > 1)} of {steps}"
        protocol = f"Fitted on the first {span.start:,} rows; {made}, {where}."
        if len(own):
            cases = partial(_cases, data, own, known)
            finish = partial(_finish, one_lead=len(leads) == 1)
            found.append(
                Trial(data.slice(stop=span.start), cases, protocol, by=("horizon",), finish=finish)
            )
    return found


def _cases(
    data: SensorData, origins: np.ndarray, known: Sequence[str], model: Any
) -> Iterator[Case]:
    task = model.model_.task
    past = task.past(model._read(data, quiet=True).data)
    columns = pd.Index(data.ids).get_indexer(pd.Index(task.ids))
    size = max(1, _CELLS_PER_CASE // (max(len(task.leads), 12) * len(columns)))
    for chunk in np.split(origins, range(size, len(origins), size)):
        query = Query(past, chunk, task.leads)
        keys = {
            "time": query.rows[..., None],
            "sensor": columns,
            "horizon": task.leads[:, None],
            "origin": chunk[:, None, None],
        }
        # From the file itself, or readings that were dropped as faults would go unscored.
        truth = data.values[query.rows[..., None], columns, 0]
        yield Case(query, truth, keys, partial(_ask, data, known, query, task.ids))


def _ask(
    data: SensorData, known: Sequence[str], query: Query, ids: Sequence[str], predict: Predict
) -> np.ndarray:
    horizon = int(query.leads[-1])
    tables = (predict(_as_of(data, origin, known, horizon)) for origin in query.origins)
    pairs = zip(tables, query.rows, strict=True)
    return np.stack([estimates_in(table, data.times[rows], ids) for table, rows in pairs])


def _as_of(data: SensorData, origin: int, known: Sequence[str], horizon: int) -> SensorData:
    """What could be known at the row `origin`: nothing later but the `known` inputs."""
    ahead = np.isin(data.channels, known)
    found = data.slice(stop=origin + 1 + horizon * bool(ahead.any()))
    if ahead.any():
        found = found.with_values(found.values.copy())
        found.values[origin + 1 :, :, ~ahead] = np.nan
    if data.inputs is None:
        return found
    columns, later = dict(data.inputs.columns), data.inputs.times > data.times[origin]
    for name in columns.keys() - set(known):
        columns[name] = np.where(later, np.nan, columns[name].T).T
    return replace(found, inputs=replace(data.inputs, columns=columns))


def _finish(evaluation: "Evaluation", one_lead: bool) -> None:
    evaluation.details["horizons"] = evaluation.by("horizon")
    if pd.notna(evaluation.coverage):
        evaluation.details["coverage"] = evaluation.coverage_by("horizon")
    if one_lead:
        for name, cells in evaluation.predictions.groupby("method"):
            table = cells.pivot(index="time", columns="sensor", values=["truth", "estimate"])
            pair = table["truth"].to_numpy(), table["estimate"].to_numpy()
            evaluation.scores.loc[name, ["RSE", "CORR"]] = rse(*pair), corr(*pair)
