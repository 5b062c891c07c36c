"""Score every method, and the chosen one's intervals, on readings that a fit has not seen."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stgraph.data.metrics import Errors
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.tasks.retrieval.database import Database, Windows, established
from stgraph.tasks.retrieval.estimator import RetrievalEstimator


class Scoreboard:
    """Pools the errors of a fitted `model` and its rivals on the first channel."""

    def __init__(self, model: RetrievalEstimator, level: float) -> None:
        self._model, self._level = model, level
        self._errors: dict[str, Errors] = defaultdict(Errors)
        self._covered = 0

    def add(
        self, truth: np.ndarray, estimates: Mapping[str, np.ndarray], spread: np.ndarray
    ) -> None:
        chosen, uncertainty = estimates[self._model.chosen_], self._model.uncertainty_
        for name, estimate in {self._model.method: chosen, **estimates}.items():
            self._errors[name].add(truth, estimate)
        if uncertainty.calibration.supports(self._level):
            lower, upper = uncertainty.bounds(chosen, spread, self._level)
            self._covered += int(((lower <= truth) & (truth <= upper)).sum())

    @property
    def scores(self) -> pd.DataFrame:
        table = pd.DataFrame.from_dict({k: v.scores() for k, v in self._errors.items()}, "index")
        return table.rename_axis("method")

    @property
    def cells(self) -> int:
        return self._errors[self._model.method].cells

    @property
    def coverage(self) -> float:
        if not (self.cells and self._model.uncertainty_.calibration.supports(self._level)):
            return math.nan
        return 100 * self._covered / self.cells


def score_windows(
    model: RetrievalEstimator, database: Database, windows: Windows, *boards: Scoreboard
) -> None:
    """Add the scored cells of `windows` to each of `boards`."""
    for batch in database.batches(windows):
        estimates = {
            name: model._answer(name, batch, model.network_).estimate[:, 0].numpy()
            for name in model._compared
        }
        spread = model.uncertainty_.spread(batch)[:, 0].numpy()
        for board in boards:
            board.add(batch.truth[:, 0].numpy(), estimates, spread)


def pick_new(data: SensorData, new: Sequence[str] | None, row: int, seed: int) -> list[str]:
    """The ids that play new series: `new`, or a random fifth of those read from `row` on."""
    if new is None:
        pool = sorted(established(data.slice(row), 1))
        new = list(np.random.default_rng(seed).permutation(pool)[: max(1, len(pool) // 5)])
    new = list(dict.fromkeys(map(str, [new] if isinstance(new, str) else new)))
    data.select(new)
    if not 0 < len(new) < len(data.ids):
        raise InputError(f"new must name some of the {len(data.ids)} series, and leave some out")
    return new


def without(data: SensorData, ids: Sequence[str]) -> SensorData:
    """`data` with the readings of `ids` taken away."""
    gone = pd.Index(data.ids).isin(ids)[:, None]
    return data.with_values(np.where(gone, np.nan, data.values))
