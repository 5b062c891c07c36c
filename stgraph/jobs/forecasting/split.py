"""The rows that validation holds out: the last ones, and enough of them to show the seasons."""

from dataclasses import replace

import numpy as np

from stgraph.core.method import Fold
from stgraph.data.past import Past, evenly_spread
from stgraph.data.timeline import seasonal_periods, steps_per_year
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.scales import importance
from stgraph.jobs.forecasting.spread import typical

_MOST_CELLS = 300_000
_LEAST_ORIGINS = 8
_HORIZONS = 4  # that are held out, up to a third of the rows
_UNITS = 16


def first_held_out(past: Past, horizon: int, share: float) -> int:
    """The first row that validation keeps from the methods."""
    rows = int(past.latest_row[-1, :, 0].max()) + 1
    seasons = [period for period in seasonal_periods(past.freq) if 3 * period <= rows]
    if 2 * (year := steps_per_year(past.freq)) <= rows:
        seasons.append(int(year))
    return rows - max(round(share * rows), min(_HORIZONS * horizon, rows // 3), *seasons)


def last_fold(
    data: TrainingData, first: int, sizes: np.ndarray, scored: np.ndarray
) -> list[Fold[TrainingData, Query]]:
    """Forecasts of the rows from `first` on, unless there are none to check.

    Args:
        sizes: `[N]`, about each sensor's error.
        scored: `[N]`, the sensors that count.
    """
    past, leads, sensors = data.past, data.leads, len(sizes)
    origins = np.arange(first - 1, past.latest_row[-1, :, 0].max() + 1 - leads[0])
    most = max(_MOST_CELLS // (sensors * max(len(leads), 4)), _LEAST_ORIGINS)
    query = Query(past, evenly_spread(origins, most), leads)
    truth = past.at(query.rows)
    # Only some sensors of a large network are scored, as its cells are too many.
    few = evenly_spread(np.flatnonzero(scored), _MOST_CELLS // max(query.rows.size, 1) + 1)
    truth[..., np.setdiff1d(np.arange(sensors), few)] = np.nan
    truth = np.where(np.isinf(past.age(query.origins))[:, None], np.nan, truth)
    if np.isnan(truth).all():
        return []
    case = query.origins[:, None, None]
    unit = (query.rows[..., None] - first) * min(_UNITS, len(origins)) // (len(past) - first)
    weight = importance(sizes, typical(sizes), sensors) * typical(sizes) / sizes
    early = replace(data, past=past.head(first))
    return [Fold(early, query, truth, unit, leads[:, None], np.arange(sensors), case, 0, weight)]


def fold_error(fold: Fold, median: np.ndarray) -> float:
    """The mean absolute error, with the fold's weights."""
    return float(np.mean((fold.weight * np.abs(median - fold.truth))[~np.isnan(fold.truth)]))
