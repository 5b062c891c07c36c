"""Scoring kriging on sensors and times that the fit has not seen."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stgraph.core.trial import Case, Plan, Predict, Trial, estimates_in
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.jobs.kriging.sites import sensor_table

if TYPE_CHECKING:
    from stgraph.core.evaluate import Evaluation
    from stgraph.jobs.kriging.estimator import Kriger


def _hidden_ids(data: SensorData, hidden: float | Sequence[str], seed: int) -> list[str]:
    if isinstance(hidden, Real):
        if not 0 < float(hidden) < 1:
            raise bad_option("hidden", f"must be sensor ids or a share between 0 and 1: {hidden}")
        count = max(1, round(float(hidden) * len(data.ids)))
        hidden = np.random.default_rng(seed).permutation(sorted(data.ids))[:count].tolist()
    ids = sorted({hidden} if isinstance(hidden, str) else set(hidden))  # type: ignore[arg-type]
    if not 0 < len(ids) < len(data.ids):
        raise bad_option("hidden", f"must name 1 to {len(data.ids) - 1} sensors, not {len(ids)}")
    return ids


def _add_sensors(evaluation: "Evaluation") -> None:
    evaluation.details["sensors"] = evaluation.by("sensor").loc[evaluation.model.method]


def trials(
    model: "Kriger", data: SensorData, plan: Plan, hidden: float | Sequence[str] = 0.2
) -> list[Trial]:
    """Fit on the other sensors before each span of test rows, and score `hidden` in it."""
    ids, spans = _hidden_ids(data, hidden, plan.seed), plan.spans(data)
    truth = data.select(ids).values[..., 0]
    if np.isnan(truth[spans[0].start :]).all():
        raise InputError("the hidden sensors have no readings in the test rows", "hidden")
    visible = data.select(sorted(set(data.ids) - set(ids)))
    places = model.check_places(visible.slice(spans[0].start), sensor_table(data, ids))
    columns = pd.Index(data.ids).get_indexer(pd.Index(ids))

    def trial(rows: range) -> Trial:
        late = visible.slice(rows.start, rows.stop)

        def ask(predict: Predict) -> np.ndarray:
            return estimates_in(predict(late, at=places), late.times, ids)

        def cases(fitted: "Kriger") -> Iterator[Case]:
            query = fitted._queries(late, slice(None), quiet=True)(places)
            keys = {"time": np.array(rows)[:, None], "sensor": columns}
            yield Case(query, truth[rows], keys, ask)

        protocol = (
            f"Fitted on {len(visible.ids)} sensors over the first {rows.start:,} steps; scored at "
            f"{len(ids)} other sensors over the {'next' if plan.folds > 1 else 'last'} "
            f"{len(rows):,}."
        )
        early = visible.slice(0, rows.start)
        return Trial(early, cases, protocol, new_sensors=True, finish=_add_sensors)

    return [trial(rows) for rows in spans]
