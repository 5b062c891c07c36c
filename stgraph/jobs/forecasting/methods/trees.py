"""Boosted trees: one model for all sensors and leads, which corrects a linear forecast."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stgraph.baselines.smoothing import robust_slopes
from stgraph.core.method import TAIL, Estimate, NotApplicable, Split, Trained
from stgraph.core.model import DEFAULT
from stgraph.core.records import record
from stgraph.core.trees import Trees
from stgraph.data.past import evenly_spread
from stgraph.jobs.forecasting.features import Features, Table
from stgraph.jobs.forecasting.methods.base import Timed
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.scales import importance
from stgraph.jobs.forecasting.split import fold_error
from stgraph.jobs.forecasting.spread import typical
from stgraph.training.run import Run

_MOST_EXAMPLES, _LEAST_EXAMPLES = 150_000, 300
_SPREAD_EXAMPLES = 60_000  # for the mean and the tails
_LEAST_ORIGINS = 200  # a large network gives up sensors before it gives up more of these
_LEADS_PER_ORIGIN = 3  # more would mostly repeat the same readings
_CELLS_PER_PASS = 100_000
_LEAD_BANDS = 12  # each with a linear forecast of its own
_PENALTY = 20.0  # examples' worth of belief in the last reading
_ROUNDS, _SPREAD_ROUNDS = 150, 35
_SHARED: dict[str, Any] = {
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "feature_fraction": 0.5,
    "cat_smooth": 50,
    "min_data_per_group": 200,
}
_TRUST = (1.0, 0.6, 0.3, 0.0)
# On a long record of many sensors the network wins alone, and trees would double the cost.
_LONG_ROWS, _LONG_CELLS = 10_000, 2_000_000


@record("forecasting.trees")
@dataclass(frozen=True)
class TreeForecasts:
    """A linear forecast, trees for what its median lacks, and trees for what lies about that.

    Attributes:
        slopes: `[lead, term]` of the linear forecast.
        spread: For the mean and the two tails.
        trust: How much of the median's correction is used.
    """

    features: Features
    slopes: np.ndarray
    median: Trees
    spread: list[Trees]
    trust: float = 1.0

    def predict(self, query: Query) -> Estimate:
        return self.predict_each(query, np.arange(query.past.values.shape[1]), (self.trust,))[0]

    def predict_each(
        self, query: Query, sensors: np.ndarray, trusts: tuple[float, ...]
    ) -> list[Estimate]:
        """Of some `sensors`, for each of `trusts`."""
        past, origins, leads = query
        width = max(1, _CELLS_PER_PASS // max(len(leads) * len(origins), 16))
        parts = []
        for columns in np.split(sensors, range(width, len(sensors), width)):
            table = self.features.table(past, origins, leads[None], int(leads[-1]), columns)
            base = table.levels[0] + (table.linear() @ self.slopes[:, :, None])[..., 0]
            matrix = _matrix(self.features, table, base, columns)
            correction = self.median.predict(matrix)
            _set_level(matrix, self.features, base + correction, columns)
            excess, below, above = (trees.predict(matrix) for trees in self.spread)
            scale, scaler = self.features.target(columns)
            each = []
            for trust in trusts:
                offsets = 0, np.minimum(below, 0), np.maximum(above, 0)
                scores = (base + trust * correction + offset for offset in offsets)
                median, low, high = (scale.inverse(scaler.inverse(x)) for x in scores)
                mean = median + excess * scaler.scale * scale.slope(median)
                each.append(Estimate(mean, median, low, high))
            parts.append(each)
        return [Estimate.join(each, 2) for each in zip(*parts, strict=True)]


def _matrix(features: Features, table: Table, base: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`[origin, lead, sensor, feature]`, with the categories last."""
    scores = table.levels + table.readings
    matrix = np.empty((1 + len(scores + table.shifts + table.others), *base.shape), np.float32)
    for k, part in enumerate([*scores, *table.shifts, *table.others], 1):
        matrix[k] = part - base if k <= len(scores) else part
    matrix = np.ascontiguousarray(np.moveaxis(matrix, 0, -1))
    _set_level(matrix, features, base, columns)
    return matrix


def _set_level(
    matrix: np.ndarray, features: Features, scores: np.ndarray, columns: np.ndarray
) -> None:
    """The first feature is the forecast so far in the data's units, in which limits show."""
    scale, scaler = features.target(columns)
    matrix[..., 0] = scale.inverse(scaler.inverse(scores))


def _examples(data: TrainingData, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Origins, the positions `[origin, few]` of some leads for each, and sensors."""
    rows, sensors, _ = data.past.values.shape
    origins = np.arange(min(rows // 8, 24), rows - data.leads[0])
    most = _MOST_EXAMPLES // max(min(len(origins), _LEAST_ORIGINS), 1)
    columns = evenly_spread(np.arange(sensors), most)
    origins = evenly_spread(origins, _MOST_EXAMPLES // len(columns))
    count = min(
        len(data.leads),
        _LEADS_PER_ORIGIN,
        round(_MOST_EXAMPLES / max(len(origins) * len(columns), 1)),
    )
    place = (run.rng(0).random((len(origins), 1)) + np.arange(count)) / count
    return origins, (place * len(data.leads)).astype(np.int64), columns


def _learn(data: TrainingData, candidates: np.ndarray, run: Run, share: float) -> TreeForecasts:
    """`share` is of the time that is left."""
    origins, place, columns = _examples(data, run)
    past, leads, features = data.past, data.leads[place], Features.of(data, candidates)
    rows = (origins[:, None] + leads)[..., None]
    truth = past.values[rows.clip(max=len(past) - 1), columns, 0]
    used = (rows < len(past)) & ~np.isnan(truth)
    used &= (past.latest_row[origins[:, None], columns, 0] >= 0)[:, None]
    if used.sum() < _LEAST_EXAMPLES:
        raise NotApplicable(f"{used.sum()} readings are too few to grow trees on", "method")
    table = features.table(past, origins, leads, int(data.leads[-1]), columns)
    scale, scaler = features.target(columns)

    def unit(scores: np.ndarray) -> np.ndarray:
        return scaler.scale * scale.slope(scale.inverse(scaler.inverse(scores)))

    sizes = np.broadcast_to(unit(table.levels[-1]), used.shape)
    weight = importance(sizes, typical(sizes[used]), len(columns))
    scores = features.scores(truth, columns)
    terms, change = table.linear(), scores - table.levels[0]
    band = (_LEAD_BANDS * np.log(data.leads) / np.log(data.leads[-1] + 1)).astype(np.int64)
    slopes = np.zeros((len(band), terms.shape[-1]), np.float32)
    for k in np.unique(band):
        own = used & (band[place] == k)[..., None]
        slopes[band == k] = robust_slopes(terms[own], change[own], weight[own], _PENALTY)
    base = table.levels[0] + (terms @ slopes[place][..., None])[..., 0]

    matrix, count = _matrix(features, table, base, columns), int(used.sum())
    categories = range(matrix.shape[-1])[matrix.shape[-1] - features.categories.shape[1] :]
    grow: Any = partial(Trees.fit, run=run, categories=categories, **_SHARED)
    size = min(1.0, (count / _MOST_EXAMPLES) ** 0.3)
    median = grow(
        matrix[used],
        (scores - base)[used],
        weight=weight[used],
        objective="l1",
        rounds=round(_ROUNDS * size),
        learning_rate=0.08,
        num_leaves=max(4, round(40 * size)),
        min_data_in_leaf=max(20, round(100 * size)),
        time_share=0.6 * share,
    )

    used &= run.rng(1).random(used.shape) < _SPREAD_EXAMPLES / count
    base[used] += median.predict(matrix[used])
    _set_level(matrix, features, base, columns)
    excess = (truth - scale.inverse(scaler.inverse(base))) / unit(base)
    grow = partial(
        grow,
        matrix[used],
        weight=weight[used],
        rounds=_SPREAD_ROUNDS,
        num_leaves=max(4, round(16 * size)),
        min_data_in_leaf=150,
        time_share=0.1 * share,
    )
    spread = [grow(excess[used], objective="l2", learning_rate=0.08)]
    for alpha in (TAIL, 1 - TAIL):
        error = (scores - base)[used]
        spread.append(grow(error, objective="quantile", alpha=alpha, learning_rate=0.15))
    return TreeForecasts(features, slopes, median, spread)


class BoostedTrees(Timed):
    summary = "boosted trees on recent readings, seasons and inputs"
    baseline = False
    prior = 0.4

    def fit(self, split: Split[TrainingData, Query], run: Run) -> Trained:
        past, blended = split.data.past, self.method == DEFAULT
        long = len(past) >= _LONG_ROWS and past.values[..., 0].size >= _LONG_CELLS
        self.require_time(run, 2.0)
        if blended and long and not past.known:
            raise NotApplicable("trees would cost more than they add")
        if not split.folds:
            raise NotApplicable(f"{len(past)} rows are too few to validate trees on", "method")
        (fold,) = split.folds
        candidates = fold.data.candidates(run)[0]
        early = _learn(fold.data, candidates, run, 0.15 if blended else 0.4)
        # Only the scored sensors are forecast; each of the others repeats one of them.
        scored = ~np.isnan(fold.truth).all((0, 1))
        estimates = early.predict_each(fold.query, np.flatnonzero(scored), _TRUST)
        column = np.cumsum(scored) - 1
        best = int(np.argmin([fold_error(fold, each.centre[..., column]) for each in estimates]))

        def finish() -> TreeForecasts:
            late = early if run.short_of_time(0.2) else _learn(split.data, candidates, run, 0.5)
            return replace(late, trust=_TRUST[best])

        return Trained([estimates[best].map(lambda x: x[..., column])], finish)
