"""Validation on held-out sensors, as far from the others as places are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stgraph.core.method import Fold
from stgraph.data.metrics import mae
from stgraph.jobs.kriging.query import Query, Sample, Steps

_FOLDS = 5
_CELLS = 120_000  # readings that a validation scores, about
_RUN = 8  # consecutive rows, which share their temporal context
_FEWEST_RUNS = 4

SensorFold = Fold[Sample, Query]


def _rows(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    runs = max(_FEWEST_RUNS, _CELLS // (len(sample.ids) * _RUN))
    starts = np.unique(sample.series.working // _RUN) * _RUN
    starts = np.sort(rng.choice(starts, runs, replace=False)) if runs < len(starts) else starts
    rows = (starts[:, None] + np.arange(_RUN)).ravel()
    return rows[rows < len(sample.series)]


def _one_of_each(known: np.ndarray, cluster: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[R, N]`: one reading of each cluster in each row, so that a crowd counts as one site."""
    draws = rng.random((-(-len(known) // _RUN), len(cluster))).repeat(_RUN, 0)[: len(known)]
    draws = np.where(known, draws, -1.0)
    best = np.zeros((cluster.max() + 1, len(known)))
    np.maximum.at(best, cluster, draws.T)
    return draws == best[cluster].T


def make_folds(sample: Sample, heads: np.ndarray, rng: np.random.Generator) -> list[SensorFold]:
    """Deal the clusters, which `heads` `[N]` name, into folds that play the places in turn.

    A fold with nothing to score is left out.
    """
    cluster = np.unique(heads[sample.patch_sensors], return_inverse=True)[1]
    sample = sample.only(sample.patch_sensors)
    rows = _rows(sample, rng)
    values = sample.series[rows]
    known = ~np.isnan(values)
    number = rng.permutation(cluster.max() + 1)[cluster] % _FOLDS
    truth = np.where(_one_of_each(known, cluster, rng), values, np.nan)
    extremes = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    folds = []
    for hidden in number == np.arange(_FOLDS)[:, None]:
        scored = known[:, hidden].any(1) & known[:, ~hidden].any(1)
        if scored.any():
            ids, held = sample.ids[hidden], np.flatnonzero(hidden)
            inputs = [each.without(ids) for each in sample.inputs]
            shown = replace(sample.only(np.flatnonzero(~hidden)), inputs=inputs)
            steps = Steps(shown.ids, shown.series, rows[scored], extremes, inputs)
            query = Query(steps, sample.layout.hide(hidden), ids, shown)
            keys = {"unit": cluster[held], "step": steps.rows[:, None], "sensor": held}
            folds.append(Fold(shown, query, truth[scored][:, hidden], **keys))
    return folds


def pooled_mae(folds: Sequence[SensorFold], estimates: Sequence[np.ndarray]) -> float:
    def pooled(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([array.ravel() for array in arrays])

    return mae(pooled([fold.truth for fold in folds]), pooled(estimates))
