"""Scoring kriging on sensors and times that the fit has not seen."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stgraph.data import metrics
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.tasks.evaluation import Evaluation, split_row
from stgraph.tasks.kriger import classical
from stgraph.tasks.kriger.inputs import sensor_table

if TYPE_CHECKING:
    from stgraph.tasks.kriger.estimator import Kriger


def _hidden_ids(data: SensorData, hidden: float | Sequence[str], seed: int) -> list[str]:
    if isinstance(hidden, Real):
        if not 0 < float(hidden) < 1:
            raise InputError(f"hidden must be sensor ids or a share between 0 and 1, not {hidden}")
        count = max(1, round(float(hidden) * len(data.ids)))
        hidden = np.random.default_rng(seed).permutation(sorted(data.ids))[:count].tolist()
    ids = sorted({hidden} if isinstance(hidden, str) else set(hidden))  # type: ignore[arg-type]
    if not 0 < len(ids) < len(data.ids):
        raise InputError(f"hidden must name 1 to {len(data.ids) - 1} sensors, not {len(ids)}")
    return ids


def backtest(
    model: "Kriger",
    data: SensorData,
    *,
    level: float,
    hidden: float | Sequence[str] = 0.2,
    test: float = 0.2,
) -> Evaluation:
    """Fit on the other sensors before the last share `test` of time; score `hidden` after it."""
    ids, row = _hidden_ids(data, hidden, model.seed), split_row(data, test)
    truth = data.select(ids).values[row:, :, 0]
    if np.isnan(truth).all():
        raise InputError(f"the hidden sensors have no readings in the last {test:.0%} of the rows")
    visible = data.select(sorted(set(data.ids) - set(ids)))
    late = visible.slice(row)
    places = model.check_places(late, sensor_table(data, ids))
    model.fit(visible.slice(0, row))

    bounded = model.calibration_.supports(level)
    field = model.estimate(late, places, level=level if bounded else None)
    estimates = {model.method: field.estimate}
    for name in ("network", *classical.METHODS):
        if name in model.validation_ and name not in estimates:
            same = field if name == model.chosen_ else None
            estimates[name] = (same or model._field(name, late, places, None, slice(None))).estimate
    scores = {name: metrics.score(truth, estimate) for name, estimate in estimates.items()}
    by_sensor = [metrics.score(*pair) for pair in zip(truth.T, field.estimate.T, strict=True)]
    coverage = np.nan
    if field.lower is not None and field.upper is not None:
        coverage = metrics.coverage(truth, field.lower, field.upper)
    return Evaluation(
        model,
        f"Fitted on {len(visible.ids)} sensors over the first {row:,} steps; scored at "
        f"{len(ids)} other sensors over the last {len(truth):,}.",
        pd.DataFrame.from_dict(scores, orient="index"),
        level,
        coverage,
        {"sensors": pd.DataFrame(by_sensor, index=pd.Index(ids, name="sensor"))},
    )
