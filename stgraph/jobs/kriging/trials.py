"""Scoring kriging on sensors and times that the fit has not seen."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stgraph.core.outputs import Outputs
from stgraph.core.trial import Case, Plan, Predict, Trial, estimates_in
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.jobs.kriging.clusters import clusters
from stgraph.jobs.kriging.readings import without_unsupported
from stgraph.jobs.kriging.series import Series
from stgraph.jobs.kriging.sites import Covariates, Sensors, sensor_table

if TYPE_CHECKING:
    from stgraph.core.evaluate import Evaluation
    from stgraph.jobs.kriging.estimator import Kriger


def _drawn(data: SensorData, count: int, seed: int) -> list[str]:
    """About `count` sensors in whole clusters, or a neighbour would give their readings away."""
    ids = np.array(sorted(data.ids), object)
    series = Series(data.values[..., 0], pd.Index(data.ids).get_indexer(pd.Index(ids)))
    heads = clusters(series[series.sample_rows], Sensors.of(data, ids, Covariates()).layout())
    sizes, taken, left = np.bincount(heads), [], count
    order = pd.unique(heads[np.random.default_rng(seed).permutation(len(ids))])
    for head in order:
        if sizes[head] <= left:
            taken.append(head)
            left -= sizes[head]
    return ids[np.isin(heads, taken or min(order, key=sizes.__getitem__))].tolist()


def _hidden_ids(data: SensorData, hidden: float | Sequence[str], seed: int) -> list[str]:
    if isinstance(hidden, Real):
        if not 0 < float(hidden) < 1:
            raise bad_option("hidden", f"must be sensor ids or a share between 0 and 1: {hidden}")
        hidden = _drawn(data, max(1, round(float(hidden) * len(data.ids))), seed)
    ids = sorted({hidden} if isinstance(hidden, str) else set(hidden))  # type: ignore[arg-type]
    if not 0 < len(ids) < len(data.ids):
        raise bad_option("hidden", f"must name 1 to {len(data.ids) - 1} sensors, not {len(ids)}")
    return ids


def _without(data: SensorData, hidden: list[str], known: Sequence[str]) -> SensorData:
    """`data` less what the sensors `hidden` read. They keep the channels that are `known`."""
    unknown = [name not in known for name in data.channels]
    if all(unknown):
        return data.select(sorted(set(data.ids) - set(hidden)))
    gone = pd.Index(data.ids).isin(hidden)[:, None] & unknown
    return data.with_values(np.where(gone, np.nan, data.values))


def _add_sensors(evaluation: "Evaluation") -> None:
    evaluation.details["sensors"] = evaluation.by("sensor").loc[evaluation.model.method]


def trials(
    model: "Kriger", data: SensorData, plan: Plan, hidden: float | Sequence[str] = 0.2
) -> list[Trial]:
    """Fit on the other sensors before each span of test rows, and score `hidden` in it.

    A survey's one row serves for both.
    """
    data = without_unsupported(data)
    ids = _hidden_ids(data, hidden, plan.seed)
    spans = [range(1)] if len(data.times) == plan.folds == 1 else plan.spans(data)
    truth = data.select(ids).values[..., 0]
    if np.isnan(truth[spans[0].start :]).all():
        raise InputError("the hidden sensors have no readings in the test rows", "hidden")
    visible, shown = _without(data, ids, model._known(data)), len(data.ids) - len(ids)
    places = model.check_places(visible.slice(spans[0].start), sensor_table(data, ids))
    columns = pd.Index(data.ids).get_indexer(pd.Index(ids))

    def trial(rows: range) -> Trial:
        late = visible.slice(rows.start, rows.stop)

        def ask(predict: Predict) -> np.ndarray:
            return estimates_in(predict(late, at=places), late.times, ids)

        def cases(fitted: "Kriger") -> Iterator[Case]:
            query = fitted._queries(late, slice(None), Outputs(), quiet=True)(places)
            keys = {"time": np.array(rows)[:, None], "sensor": columns}
            yield Case(query, truth[rows], keys, ask)

        protocol = (
            f"Fitted on {shown} sensors over the first {rows.start:,} steps; scored at "
            f"{len(ids)} other sensors over the {'next' if plan.folds > 1 else 'last'} "
            f"{len(rows):,}."
        )
        if not rows.start:
            protocol = f"Fitted on {shown} sensors; scored at {len(ids)} others in the same step."
        early = visible.slice(0, rows.start or 1)
        return Trial(early, cases, protocol, new_sensors=True, finish=_add_sensors)

    return [trial(rows) for rows in spans]
