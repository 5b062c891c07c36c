"""What a fit holds out, and its folds. No held-out cell is a label, or shapes a scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.baselines.regression import LEAST_ROWS
from stgraph.core.method import Fold, Split
from stgraph.data.relations import attribute_table
from stgraph.data.sensor_data import SensorData
from stgraph.jobs.borrowing.database import Database, TargetWindows
from stgraph.jobs.borrowing.effects import Effects
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.gaps import GapDatabase
from stgraph.jobs.borrowing.launches import LEAST_LAUNCHES, Launches, LaunchModel
from stgraph.jobs.borrowing.outages import Outages
from stgraph.jobs.borrowing.queries import GapQuery, WindowQuery
from stgraph.jobs.borrowing.sample import affordable
from stgraph.jobs.borrowing.samplers import ForecastSampler, GapSampler, LaunchSampler, Sampler
from stgraph.jobs.borrowing.task import ColdStartTask, Examples, GapExamples, GapTask
from stgraph.jobs.borrowing.units import Units
from stgraph.training.run import Run

_HELD_SHARE = 0.15
_LEAST_SERIES_TO_HOLD_OUT = 20
_LEAST_WINDOWS, _MOST_WINDOWS = 64, 1536
_ENOUGH_LAUNCHES = 15  # to validate on alone
_WINDOWS_PER_CELL = 2  # where cells are few, each is forecast from several histories and leads
_AGES = 6
_DATE_UNITS = 16
_LEAST_STRETCHES, _MOST_STRETCHES = 3, 8
_LEAST_LATE_CELLS = 50
_LEAST_NEW_SHARE, _MOST_NEW_SHARE = 0.05, 0.9
_GAP_CELLS = 40_000
_LEAST_GAP_CELLS, _GAP_CELLS_A_SECOND = 2000, 400  # under max_time
_GAP_FOLDS = 3  # at most; small data need several for enough cells
_LARGEST = 10.0  # times the median, where a series' swings stop making it count for more
_MOST_LINES = 1024


def influence(scale: np.ndarray) -> np.ndarray:
    """Weights for errors in the user's units, so that no series in other units rules the rest."""
    return np.minimum(1, _LARGEST * np.median(scale) / scale)


def _hold_out(database: Database, rows: Tensor, rng: np.random.Generator) -> Tensor:
    """Cells `[N, T]` to validate new series on: whole series, or if few, `rows [T]`."""
    held = torch.zeros_like(database.observed)
    lenders = database.lends.nonzero()[:, 0].numpy()
    if len(lenders) >= _LEAST_SERIES_TO_HOLD_OUT:
        held[rng.choice(lenders, round(_HELD_SHARE * len(lenders)), replace=False)] = True
    else:
        held[:, rows] = True
    return held


def _hidden(database: Database, cells: np.ndarray) -> SensorData:
    """The database's data without `cells`, which broadcast to `[series, channel, row]`."""
    data = database.data
    cells = cells[database.ids.get_indexer(data.ids)].transpose(2, 0, 1)
    return data.with_values(np.where(cells, np.nan, data.values))


def _units(database: Database, held: Tensor) -> tuple[Units, Units]:
    """Those of the fit, which have not seen the cells `held`, and those to keep."""
    data, seen = database.data, _hidden(database, held[:, None].numpy()).values
    table = attribute_table(data, data.ids, database.attributes)
    units = Units.fit(data.values if np.isnan(seen).all((0, 1)).any() else seen, table)
    return units, units.with_sizes_of(data.values, table)


def _window_fold(examples: Examples, windows: TargetWindows, unit: Tensor) -> Fold:
    database = examples.database
    query, truth = WindowQuery(database, windows), database.truth(windows).numpy()
    series, start = (x.numpy()[:, None, None] for x in (windows.series, windows.start))
    step = np.arange(database.length)
    # One window is one case: two of a series from the same start would share their cells.
    case = np.unique(start * len(windows) + _repeats(series, start), return_inverse=True)[1]
    size = np.maximum(np.nan_to_num(np.abs(truth)).max((1, 2), keepdims=True), 1e-30)
    weights = influence(np.maximum(size, np.quantile(size, 0.9)))
    return Fold(
        examples,
        query,
        truth,
        unit.numpy().reshape(len(windows), 1, -1),
        step,
        series,
        case.reshape(start.shape),
        query.channel,
        weights,
    )


def _repeats(*keys: np.ndarray) -> np.ndarray:
    """How many earlier entries have the same keys."""
    table = pd.DataFrame({number: key.ravel() for number, key in enumerate(keys)})
    return table.groupby(list(table)).cumcount().to_numpy().reshape(keys[0].shape)


def for_cold_start(
    data: SensorData, make: Callable[..., ColdStartTask], run: Run
) -> tuple[ColdStartTask, Split]:
    """`make` takes what is learned, and gives the task."""
    data = affordable(data, run, cut_rows=False)
    database = make(units=None).database(data)
    late = _held_rows(database.rows, database.horizon, run.rng(4))
    held, launched = _hold_out(database, late, run.rng(0)), database.launched()
    if len(launched) < LEAST_LAUNCHES:
        launched = launched[:0]
    # The first launches had no others to learn from, so their errors overstate those to come.
    learned, replayed = launched.tensor_split([len(launched) // 2])
    unseen = held.index_fill(0, replayed, True)
    database.fitted_units, units = _units(database, unseen)
    task = make(units=units, effects=Effects.fit(data, multiplies=units.proportional))
    if task.effects:
        seen = _hidden(database, unseen[:, None].numpy())
        database.effects = Effects.fit(seen, multiplies=units.proportional)
    # A network can learn dates by heart, so held-out series are scored on other ones.
    others, validation = (ForecastSampler(database, x) for x in (~unseen & ~late, held & late))
    if min(len(others), len(validation)) < _LEAST_LATE_CELLS:
        others, validation = (ForecastSampler(database, x) for x in (~unseen, held))
    sampler: Sampler = others
    learned = learned[~held[learned].all(1)]
    if len(learned) >= LEAST_LAUNCHES:
        launches = Launches(LaunchModel.fit(database, learned, task.search), database)
        if launches.differ(learned):
            database.launches = launches
            task = replace(task, launches=LaunchModel.fit(database, launched, task.search))
            sampler = LaunchSampler(database, learned, others)

    examples, folds = Examples(database, task.search, sampler, sampler), []
    if len(replayed):
        windows = _replays(database, replayed)
        folds.append(_window_fold(examples, windows, windows.series))
    if len(validation) and not (task.launches and len(replayed) >= _ENOUGH_LAUNCHES):
        most = len(replayed) * _AGES if task.launches else _MOST_WINDOWS
        count = int(np.clip(_WINDOWS_PER_CELL * len(validation), _LEAST_WINDOWS, most))
        windows = validation.draw(count, run.rng(1))
        folds.append(
            _window_fold(examples, windows, len(database.ids) + _evidence(database, windows))
        )
    return task, Split(examples, folds)


def _evidence(database: Database, windows: TargetWindows) -> Tensor:
    """Runs of the scored dates, or the series if those are fewer: each has errors of its own."""
    steps = database.steps(windows.start)
    rows = steps[windows.scored.any(1)].unique()
    if len(windows.series.unique()) < min(len(rows), _DATE_UNITS):
        return windows.series
    return torch.searchsorted(rows, steps) * _DATE_UNITS // max(len(rows), 1)


def _held_rows(rows: int, horizon: int, rng: np.random.Generator) -> Tensor:
    """`[T]`: stretches spread over the later half, the last at its end.

    All series share the errors of one spell of weather, so one stretch is too little to go by.
    """
    count = int(np.clip(_HELD_SHARE * rows // horizon, _LEAST_STRETCHES, _MOST_STRETCHES))
    length, spacing = -int(-_HELD_SHARE * rows // count), rows // 2 // count
    back = np.arange(count) * spacing + rng.integers(max(spacing - length, 0) + 1, size=count)
    back[0] = 0
    held = torch.zeros(rows, dtype=torch.bool)
    held[(rows - 1 - back[:, None] - np.arange(length)).clip(0)] = True
    return held


def _replays(database: ForecastDatabase, series: Tensor) -> TargetWindows:
    """The latest of these launches, each at a few ages. The young ones count most."""
    ages = (torch.linspace(0, 1, _AGES) ** 2 * database.context).round().long()
    series, age = torch.cartesian_prod(series[-_MOST_WINDOWS // _AGES :], ages.unique()).T
    return database.windows(series, database.first[series] + age, age, age)


def for_gaps(data: SensorData, make: Callable[..., GapTask], run: Run) -> tuple[GapTask, Split]:
    """Gaps like the real ones are hidden in all series, and some series also play new ones."""
    rng, database = run.rng(0), make(units=None).database(affordable(data, run, cut_rows=True))
    cells = int(min(_GAP_CELLS, (run.max_time or np.inf) * _GAP_CELLS_A_SECOND + _LEAST_GAP_CELLS))
    late = torch.arange(database.rows) >= int((1 - _HELD_SHARE) * database.rows)
    held, missing = _hold_out(database, late, rng), database.values.isnan().numpy()
    outages = Outages(missing, database.length)
    masks: list[np.ndarray] = []
    while len(masks) < _GAP_FOLDS and sum(map(np.count_nonzero, masks)) < cells / 4:
        mask = outages.draw(rng) & ~missing
        masks.append(mask & (~(mask | missing)).any(2, keepdims=True))  # no line is hidden whole
    in_gaps = np.logical_or.reduce(masks)
    database.fitted_units, final = _units(database, held | torch.from_numpy(in_gaps.any(1)))
    task = make(units=final)

    def hide(mask: np.ndarray, keys: np.ndarray) -> GapQuery:
        masked = task.database(database.data, list(database.ids[database.lends.numpy()]))
        masked.hide(mask)
        masked.relate_like(database)
        return GapQuery(masked, keys)

    share = _new_share(database)
    keys = [some_gaps(mask, cells, rng, _MOST_LINES) for mask in masks]
    newcomers, windows = GapSampler(database, held, held, 1.0), None
    labels = ~(missing | in_gaps)
    # Among unlike series a new one's size is a guess, whose errors would swamp all others.
    if len(newcomers) and not (database.units.unlike and share == _LEAST_NEW_SHARE):
        # Enough for their own intervals, but not so many that they set those of the gaps.
        as_many = sum(map(len, keys)) / database.length
        count = max(as_many * share / (1 - share), min(as_many / 4, 2 * _LEAST_WINDOWS))
        least = _LEAST_WINDOWS if share > _LEAST_NEW_SHARE or not as_many else 1
        windows = newcomers.draw(int(np.clip(count, least, _MOST_WINDOWS)), rng)
        window, channel, step = (~database.truth(windows).isnan()).nonzero().T
        labels[windows.series[window], channel, windows.start[window] + step] = False
    free = torch.from_numpy((labels | missing).all(1))
    mixed, new_only = (GapSampler(database, free, free & ~held, each) for each in (share, 1.0))
    examples = GapExamples(database, task.search, mixed, new_only, outages, hide, labels, share)
    pairs = zip(masks, keys, strict=True)
    folds = [_gap_fold(examples, hide(mask, some)) for mask, some in pairs if len(some)]
    if windows is not None:
        fold = _window_fold(examples, windows, database.rows + windows.series)
        # New series have larger errors, and must not outweigh the gaps that there are to fill.
        *gaps, new = (
            np.sum((x.weight * task.cells(x.query).spread), where=x.truth == x.truth)
            for x in (*folds, fold)
        )
        factor = min(1, 2 * share / (1 - share) * sum(gaps) / new) if gaps and new else 1
        folds.append(replace(fold, weight=fold.weight * factor))
    return task, Split(examples, folds)


def _new_share(database: GapDatabase) -> float:
    missing = database.worth_filling.numpy().sum(1)
    short = database.observed.numpy().sum(1) < LEAST_ROWS
    share = 1.0 if short.all() else missing[short].sum() / max(missing.sum(), 1)
    return float(np.clip(share, _LEAST_NEW_SHARE, _MOST_NEW_SHARE))


def some_gaps(
    mask: np.ndarray, most: int, rng: np.random.Generator, most_lines: float = np.inf
) -> np.ndarray:
    """The keys of about `most` cells of `mask`, in whole gaps of about `most_lines` lines."""
    keys = np.flatnonzero(mask)
    lines = len(mask.reshape(-1, mask.shape[-1]))
    chosen = rng.random(lines) < most_lines / lines
    keys = keys[chosen[keys // mask.shape[-1]]]
    gap = np.cumsum(np.diff(keys, prepend=-2) > 1)
    return keys[rng.random(len(keys) + 1)[gap] * len(keys) < most]


def _gap_fold(examples: GapExamples, query: GapQuery) -> Fold:
    database = examples.database
    truth = database.values.numpy()[query.series, query.channel, query.row]
    stretches = np.clip(database.rows // (2 * database.length), 12, 96)
    unit = query.row * min(stretches, database.rows) // database.rows
    weight = influence(query.database.history.swing(query.line))
    return Fold(examples, query, truth, unit, query.row, query.series, 0, query.channel, weight)
