"""Validation on held-out sensors."""

from collections.abc import Sequence

import numpy as np

from stgraph.core.method import Fold
from stgraph.data.metrics import mae
from stgraph.jobs.kriging.query import Query, Sample, Steps

_FOLDS = 5
_CELLS = 120_000  # readings that a validation scores, about
_RUN = 8  # consecutive rows, which share their temporal context

SensorFold = Fold[Sample, Query]


def make_folds(sample: Sample, rng: np.random.Generator) -> list[SensorFold]:
    """Deal the sensors into folds, to play the places. One with nothing to score is left out."""
    values = sample.values
    steps, sensors = values.shape
    runs = max(4, _CELLS // (sensors * _RUN))
    starts = np.arange(0, steps, _RUN)
    starts = np.sort(rng.choice(starts, runs, replace=False)) if runs < len(starts) else starts
    rows = (starts[:, None] + np.arange(_RUN)).ravel()
    rows = rows[rows < steps]
    known = ~np.isnan(values[rows])
    number = rng.permutation(sensors) % _FOLDS
    folds = []
    for hidden in number == np.arange(_FOLDS)[:, None]:
        scored = rows[known[:, hidden].any(1) & known[:, ~hidden].any(1)]
        if len(scored):
            layout, held = sample.layout.hide(hidden), np.flatnonzero(hidden)
            shown = Sample(sample.ids[~hidden], values.compress(~hidden, 1), layout.only(slice(0)))
            query = Query(Steps(shown.ids, shown.values, scored), layout)
            truth = values[scored][:, hidden]
            folds.append(Fold(shown, query, truth, unit=held, step=scored[:, None], sensor=held))
    return folds


def pooled_mae(folds: Sequence[SensorFold], estimates: Sequence[np.ndarray]) -> float:
    def pooled(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([array.ravel() for array in arrays])

    return mae(pooled([fold.truth for fold in folds]), pooled(estimates))
