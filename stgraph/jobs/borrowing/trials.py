"""The cases on which `evaluate` and `backtest` score the two jobs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stgraph.core.evaluate import Evaluation
from stgraph.core.trial import Case, Predict, Trial, estimates_in
from stgraph.data.sensor_data import SensorData
from stgraph.errors import bad_option
from stgraph.jobs.borrowing.database import Database, TargetWindows, established, until, without
from stgraph.jobs.borrowing.queries import GapQuery, WindowQuery

_MOST_WINDOWS = 4000
_CASE_CELLS = 1 << 18
_HIDDEN_SHARE = 0.1


def pick_new(data: SensorData, new: Sequence[str] | None, row: int, seed: int) -> list[str]:
    """The ids that play new series: `new`, or a random fifth of those read from `row` on."""
    if new is None:
        pool = sorted(established(data.slice(row), 1))
        new = list(np.random.default_rng(seed).permutation(pool)[: max(1, len(pool) // 5)])
    new = list(dict.fromkeys(map(str, [new] if isinstance(new, str) else new)))
    data.select(new)
    if not 0 < len(new) < len(data.ids):
        raise bad_option("new", f"must name some of the {len(data.ids)} series, and leave some out")
    return new


def launched_in(data: SensorData, span: range, horizon: int) -> list[str]:
    """The ids whose first reading lies in `span`, with `horizon` steps of it to go."""
    first = data.mask[..., 0].argmax(0)
    return sorted(
        np.array(data.ids, object)[(first >= span.start) & (first <= span.stop - horizon)]
    )


def _before(data: SensorData, new: Sequence[str], row: int) -> SensorData:
    return without(data.slice(0, row), new)


def _window_cases(
    data: SensorData,
    database: Database,
    windows: TargetWindows,
    keys: Callable[[np.ndarray], dict[str, Any]],
    ask: Callable[[Predict, SensorData, list[str], int], pd.DataFrame],
) -> Iterator[Case]:
    """`keys` takes the first rows `[B, 1]`. `ask` takes data that hide what the windows do."""
    for piece in windows.split(max(1, _CASE_CELLS // database.length)):
        start, columns = piece.start.numpy(), database.columns[piece.series.numpy()]
        rows = database.steps(piece.start).numpy()
        inside = rows.clip(0, database.rows - 1)
        scored = piece.scored[:, 0].numpy() & (inside == rows)
        truth = np.where(scored, data.values[inside, columns[:, None], 0], np.nan)
        yield Case(
            WindowQuery(database, piece),
            truth,
            {"time": inside, "sensor": columns[:, None], **keys(start[:, None])},
            partial(_ask_windows, data, database, piece, ask),
            lambda values: values[:, 0],
        )


def _ask_windows(
    data: SensorData,
    database: Database,
    windows: TargetWindows,
    ask: Callable[[Predict, SensorData, list[str], int], pd.DataFrame],
    predict: Predict,
) -> np.ndarray:
    found = np.full((len(windows), database.length), np.nan)
    targets = np.array([data.channels.index(name) for name in database.data.channels])
    for start in windows.start.unique().tolist():
        same = (windows.start == start).nonzero()[:, 0]
        rows = np.arange(start, start + database.length)
        inside = (rows >= 0) & (rows < database.rows)
        columns = database.columns[windows.series[same].numpy()]
        hidden = np.ix_(
            np.setdiff1d(np.arange(len(data.times)), rows[windows.shown[same[0], 0].numpy()]),
            columns,
            targets,
        )
        values = data.values.copy()
        values[hidden] = np.nan
        ids = [data.ids[column] for column in columns]
        table = ask(predict, data.with_values(values), ids, start)
        found[np.ix_(same.numpy(), inside)] = estimates_in(table, data.times[rows[inside]], ids).T
    return found


def cold_start_trial(
    data: SensorData,
    new: Sequence[str],
    span: range,
    *,
    history: Sequence[int],
    horizon: int,
    stride: int | None,
) -> Trial:
    """At every `stride`-th origin in `span`, each of `new` shows its last `history` steps.

    One that is launched within `span` is forecast from its real first steps instead.
    """
    launched = set(new) & set(launched_in(data, span, horizon))
    playing = [name for name in new if name not in launched]
    last = span.stop - horizon
    first = min(span.start + max(history), last)
    stride = stride or 1 + (last - first) * len(new) // _MOST_WINDOWS
    if np.isnan(data.select(new).values[first : span.stop, :, 0]).all() and not launched:
        raise bad_option("new", f"names series that have no readings from {data.times[first]} on")

    def cases(model: Any) -> Iterator[Case]:
        task, seen = model.model_.task, model._read(data, quiet=True).data
        lenders = established(_before(seen, new, span.start), task.context + 1)
        database = task.database(seen, lenders, replayed=playing)
        real = database.positions(sorted(launched))
        origins = torch.arange(first, last + 1, stride)
        series, origin = torch.cartesian_prod(database.positions(playing), origins).T
        ahead = np.arange(database.length) - task.context + 1

        def ask(predict: Predict, shown: SensorData, ids: list[str], start: int) -> pd.DataFrame:
            return predict(until(shown, start + task.context, model.model_.schema), ids)

        for length in history:
            fits = real[database.first[real] + length < span.stop]
            starts = torch.cat([origin, database.first[fits] + length])
            windows = database.windows(torch.cat([series, fits]), starts, length, length)
            windows = replace(windows, scored=windows.scored & torch.from_numpy(ahead <= horizon))

            def keys(start: np.ndarray, length: int = length) -> dict[str, Any]:
                origin = (start + task.context - 1).clip(0)
                return {"origin": origin, "horizon": ahead.clip(0), "history": length}

            yield from _window_cases(data, database, windows, keys, ask)

    protocol = (
        f"{len(new)} of {len(data.ids)} series played new ones from {data.times[span.start]} on: "
        f"{horizon} steps forecast from {', '.join(map(str, history))} known steps."
        + f" {len(launched)} of them were real launches."
        * bool(launched)
    )
    training = _before(data, new, span.start)
    return Trial(training, cases, protocol, True, ("history", "horizon"), _add_history_table)


def _add_history_table(evaluation: Evaluation) -> None:
    table = evaluation.by("history")["RMSE"].unstack("method")[list(evaluation.scores.index)]
    evaluation.details["RMSE by history"] = table.rename_axis(columns=None)


def new_series_trial(
    data: SensorData, new: Sequence[str], span: range, *, visible: Tensor, stride: int
) -> Trial:
    """In every `stride`-th window of `span`, each of `new` shows the steps `visible` alone."""

    def cases(model: Any) -> Iterator[Case]:
        task, seen = model.model_.task, model._read(data, quiet=True).data
        lenders = established(without(seen, new), task.window // 2 + 1)
        # Correlation would relate the new series through the very readings that are scored.
        database = task.database(seen, lenders, correlation=False)
        starts = torch.arange(span.start, span.stop - task.window + 1, stride)
        series, start = torch.cartesian_prod(database.positions(new), starts).T
        windows = database.windows(series, start, visible)
        return _window_cases(
            data, database, windows, lambda _: {}, lambda predict, shown, *_: predict(shown)
        )

    protocol = (
        f"{len(new)} of {len(data.ids)} series played new ones from {data.times[span.start]} on, "
        f"showing {int(visible.sum())} of every {len(visible)} steps."
    )
    return Trial(_before(data, new, span.start), cases, protocol, new_sensors=True)


def gap_trial(
    data: SensorData, test: np.ndarray, unseen: np.ndarray, hide: np.ndarray, known: Sequence[str]
) -> Trial:
    """Hide the cells `hide [T, N]`, fit without the rows `unseen`, and score in the rows `test`."""
    scored = hide & test[:, None] & data.mask[..., 0]
    if not scored.any():
        raise bad_option("hide", "leaves no reading to score in the test rows")
    targets = ~np.isin(data.channels, known)
    visible = data.with_values(np.where(hide[..., None] & targets, np.nan, data.values))
    early = visible.slice(0, len(test) - int(unseen[::-1].argmin()))
    early = early.with_values(
        np.where(unseen[: len(early.times), None, None], np.nan, early.values)
    )

    def cases(model: Any) -> Iterator[Case]:
        database = model.model_.task.database(model._read(visible, quiet=True).data)
        first = np.arange(database.channels) == 0
        query = GapQuery.of(database, scored[..., None] & first)
        row, column, _ = query.index

        def ask(predict: Predict) -> np.ndarray:
            return estimates_in(predict(visible), data.times, data.ids)[row, column]

        yield Case(query, data.values[row, column, 0], {"time": row, "sensor": column}, ask)

    protocol = (
        f"{scored.sum():,} readings were hidden in {test.sum():,} rows that the fit did not see."
    )
    return Trial(early, cases, protocol)


def as_mask(name: str, mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.dtype != bool or mask.shape != shape:
        problem = f"must be booleans of shape {list(shape)}, not {mask.dtype} {list(mask.shape)}"
        raise bad_option(name, problem)
    return mask


def random_gaps(data: SensorData, test: np.ndarray, window: int, seed: int) -> np.ndarray:
    """`[T, N]`: gaps from one step to two windows long, over about a tenth of the `test` rows."""
    rows, sensors, rng = int(test.sum()), len(data.ids), np.random.default_rng(seed)
    longest = max(2, min(2 * window, rows // 2))
    count = 1 + int(_HIDDEN_SHARE * rows * sensors * np.log(longest) / longest)
    gaps = np.zeros((rows, sensors), bool)
    sizes = (longest ** rng.random(count)).round().astype(int)
    for size, start, sensor in zip(
        sizes, rng.integers(rows, size=count), rng.integers(sensors, size=count), strict=True
    ):
        gaps[start : start + size, sensor] = True
    hide = np.zeros((len(test), sensors), bool)
    hide[np.ix_(test, np.argsort(data.ids))] = gaps
    return hide
