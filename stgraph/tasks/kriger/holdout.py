"""Validation on held-out sensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stgraph.baselines.layout import Layout
from stgraph.data.metrics import mae

FOLDS = 5
_CELLS = 120_000  # readings that a validation scores, about
_RUN = 8  # consecutive rows, which share their temporal context


@dataclass(frozen=True)
class Fold:
    """The sensors marked `hidden` play the places, at `rows`. `values` are the others' readings."""

    hidden: np.ndarray
    layout: Layout
    values: np.ndarray
    rows: np.ndarray
    truth: np.ndarray


def make_folds(values: np.ndarray, layout: Layout, rng: np.random.Generator) -> list[Fold]:
    """Deal the sensors into folds. A fold with nothing to score is left out."""
    steps, sensors = values.shape
    runs = max(4, _CELLS // (sensors * _RUN))
    starts = np.arange(0, steps, _RUN)
    starts = np.sort(rng.choice(starts, runs, replace=False)) if runs < len(starts) else starts
    rows = (starts[:, None] + np.arange(_RUN)).ravel()
    rows = rows[rows < steps]
    known = ~np.isnan(values[rows])
    number = rng.permutation(sensors) % FOLDS
    folds = []
    for hidden in number == np.arange(FOLDS)[:, None]:
        scored = rows[known[:, hidden].any(1) & known[:, ~hidden].any(1)]
        if len(scored):
            truth = values[scored][:, hidden]
            others = values.compress(~hidden, axis=1)
            folds.append(Fold(hidden, layout.hide(hidden), others, scored, truth))
    return folds


def pooled(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])


def pooled_mae(folds: Sequence[Fold], estimates: Sequence[np.ndarray]) -> float:
    return mae(pooled([fold.truth for fold in folds]), pooled(estimates))
