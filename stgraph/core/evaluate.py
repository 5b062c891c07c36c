"""Honest scores on data that a fit has not seen."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stgraph.core.blend import mix
from stgraph.core.cleaning import clean
from stgraph.core.estimator import Estimator, check_count
from stgraph.core.model import DEFAULT
from stgraph.core.outputs import check_level
from stgraph.core.rivals import ask, check_rivals, fit_rivals
from stgraph.core.tally import Tally, naive_errors
from stgraph.core.trial import Case, Plan, Trial, split_row
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option
from stgraph.training.devices import device_guard

Points = dict[str, tuple[np.ndarray, np.ndarray]]
"""By method, the mean and the median of each cell."""


class Scored(NamedTuple):
    """The scored cells of one case, flat. `bounds` are those of the model's own row."""

    truth: np.ndarray
    keys: dict[str, np.ndarray]
    points: Points
    bounds: tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True)
class Backtest:
    """A fitted estimator and its trial. Other models' answers are kept, as they may not repeat.

    Attributes:
        wild: `[T, N]`, readings that are too plainly wrong to be scored against.
    """

    model: Estimator
    trial: Trial
    rivals: Mapping[str, Any] = field(default_factory=dict)
    answers: dict[int, Points] = field(default_factory=dict)
    wild: np.ndarray | None = None

    def run(self, level: float, only: Sequence[str] | None) -> Iterator[Scored]:
        """The cases' cells, by `only` these methods if they are given, and by the model's own."""
        for number, case in enumerate(self.trial.cases(self.model)):
            if self.wild is not None:
                wild = self.wild[case.keys["time"], case.keys["sensor"]]
                case = dataclasses.replace(case, truth=np.where(wild, np.nan, case.truth))
            if not np.isnan(case.truth).all():
                yield self._score(number, case, level, only)

    def _score(self, number: int, case: Case, level: float, only: Sequence[str] | None) -> Scored:
        model, scored = self.model.model_, ~np.isnan(case.truth)

        def flat(values: Any) -> np.ndarray:
            return np.broadcast_to(values, scored.shape)[scored]

        def pick(values: np.ndarray) -> np.ndarray:
            return flat(case.first_channel(values) if case.first_channel else values)

        needed = [*model.weights, *(model.methods if only is None else only)]
        methods = {name: method for name, method in model.methods.items() if name in needed}
        estimates, cells = model.task.answer(methods, case.query)
        cells = cells.map(pick, next(iter(estimates.values())).mean.shape)
        estimates = {name: estimate.map(pick) for name, estimate in estimates.items()}
        found = model.distribution(mix(estimates, model.weights), cells)
        points: Points = {}
        if self.model.method == DEFAULT:
            points[DEFAULT] = found.mean, found.median
        # A single method is scored as it stands, so its row is the same in every evaluation.
        for name in sorted(estimates, key=lambda name: name != self.model.method):
            mean, median = estimates[name].mean, estimates[name].centre
            points[name] = mean.clip(*found.ends), median.clip(*found.ends)
        if number not in self.answers:
            self.answers[number] = {
                name: (flat(mean), flat(median))
                for name, (mean, median) in map(partial(ask, case), self.rivals.items())
            }
        upper, bounds = 0.5 + level / 200, None
        if found.calibration.supports(upper):
            bounds = found.quantile(1 - upper), found.quantile(upper)
        keys = {name: flat(key).astype(np.intp) for name, key in case.keys.items()}
        return Scored(flat(case.truth), keys, points | self.answers[number], bounds)


def _run(
    backtests: Sequence[Backtest], level: float, only: Sequence[str] | None = None
) -> Iterator[Scored]:
    return (scored for backtest in backtests for scored in backtest.run(level, only))


def _check_among(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise bad_option(name, f"must be among {', '.join(choices)}; not {value!r}")


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        model: The copy that was fitted last.
        protocol: One sentence on what was held out.
        scores: One row per method, the model's own first, under the name of its `method`.
            `difference` is a row's MAE less the model's, give or take `margin` (95%).
        coverage: The percentage of held-out readings inside the model's `level`% intervals.
        details: Further tables by name, such as scores per horizon.
    """

    model: Estimator
    protocol: str
    scores: pd.DataFrame
    level: float
    coverage: float
    details: dict[str, pd.DataFrame]
    _data: SensorData
    _tally: Tally
    _backtests: Sequence[Backtest]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """`method, time, sensor, truth, estimate, median, lower, upper` for every scored cell.

        The job's own keys, such as `horizon`, follow. Only the model's own rows have bounds.
        """
        return self.predictions_of(list(self.scores.index))

    @device_guard()
    def predictions_of(self, methods: Sequence[str], level: float | None = None) -> pd.DataFrame:
        """As `predictions`, for some methods or at another level. They are worked out anew."""
        check_level(level)
        methods = [methods] if isinstance(methods, str) else methods
        for name in methods:
            _check_among("methods", name, list(self.scores.index))
        times, parts = self._data.times, []
        for cells in _run(self._backtests, level or self.level, methods):
            keys = {n: times[x] if n in ("time", "origin") else x for n, x in cells.keys.items()}
            sensor = pd.Categorical.from_codes(keys.pop("sensor"), pd.Index(self._data.ids))
            head = {"time": keys.pop("time"), "sensor": sensor, "truth": cells.truth}
            for code, name in enumerate(methods):
                lower, upper = (
                    cells.bounds if cells.bounds and name == self.model.method else (np.nan, np.nan)
                )
                mean, median = cells.points[name]
                numbers = {"estimate": mean, "median": median, "lower": lower, "upper": upper}
                method = pd.Categorical.from_codes(np.full(len(mean), code), pd.Index(methods))
                parts.append((code, pd.DataFrame({"method": method, **head, **numbers, **keys})))
        parts.sort(key=lambda part: part[0])
        table = pd.concat([part for _, part in parts], ignore_index=True)
        return table.astype({"method": str, "sensor": str})

    def by(self, key: str) -> pd.DataFrame:
        """Scores indexed by method and by "sensor", or by a key of the job such as "horizon"."""
        _check_among("key", key, self._tally.by)
        tables = {n: self._named(self._tally.scores(n, key), key) for n in self.scores.index}
        return pd.concat(tables, names=["method", key])

    def coverage_by(self, key: str) -> pd.DataFrame:
        """`key, coverage`, for "sensor" or a key of the job such as "horizon"."""
        _check_among("key", key, self._tally.by)
        table = self._tally.coverage(key).to_frame("coverage")
        return self._named(table, key).rename_axis(key).reset_index()

    def _named(self, table: pd.DataFrame, key: str) -> pd.DataFrame:
        if key != "sensor":
            return table
        return table.rename(index=dict(enumerate(self._data.ids))).sort_index()

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with None for a score that is undefined."""

        def records(table: pd.DataFrame) -> Any:
            named = table.reset_index() if any(table.index.names) else table
            return json.loads(named.to_json(orient="records", date_format="iso"))

        return {
            "job": self.model.job,
            "method": self.model.method,
            "chosen": self.model.chosen_,
            "weights": self.model.weights_,
            "protocol": self.protocol,
            "scores": records(self.scores),
            "level": self.level,
            "coverage": None if pd.isna(self.coverage) else self.coverage,
            "details": {name: records(table) for name, table in self.details.items()},
        }

    def _coverage_line(self) -> list[str]:
        line = f"{self.level:g}% intervals cover {self.coverage:.1f}% of these readings."
        return [line] if pd.notna(self.coverage) else []

    def __repr__(self) -> str:
        scores = self.scores.to_string(float_format="{:#.4g}".format, na_rep="")
        return "\n".join([self.protocol, scores, *self._coverage_line()])

    def _repr_html_(self) -> str:
        from html import escape

        scores = self.scores.to_html(float_format="{:#.4g}".format, na_rep="")
        return f"<p>{escape(self.protocol)}</p>{scores}<p>{''.join(self._coverage_line())}</p>"


@device_guard()
def score_backtests(backtests: Sequence[Backtest], data: SensorData, level: float) -> Evaluation:
    """Pool the cases of fitted `backtests` on `data`."""
    check_level(level, needed=True)
    model, trial = backtests[-1].model, backtests[-1].trial
    faults = "keep" if model.faults == "keep" else "warn"
    sound, suspect, _ = clean(data, faults, one_unit=model.one_unit, quiet=True)
    wild = None if suspect is None else suspect[..., 0]
    backtests = [dataclasses.replace(backtest, wild=wild) for backtest in backtests]
    tally, counts = Tally(trial.by), dict[str, int]()
    naive = naive_errors(sound, len(backtests[0].trial.data.times))

    for truth, keys, points, bounds in _run(backtests, level):
        inside = bounds and (bounds[0] <= truth) & (truth <= bounds[1])
        tally.add(truth, keys, naive, points, inside)
        counts |= {name: counts.get(name, 0) + len(truth) for name in points}
    if not counts:
        raise InputError("the test rows hold no reading to score", "test")
    # A method that did not apply in every fit has no score on the same cells as the others.
    names = [name for name, count in counts.items() if count == counts[model.method]]
    scores = pd.concat([tally.scores(name) for name in names]).set_axis(
        pd.Index(names, name="method")
    )
    scores["difference"] = scores["MAE"] - scores["MAE"].iloc[0]
    scores["margin"] = [tally.margin(n, names[0], new_sensors=trial.new_sensors) for n in names]
    protocol = trial.protocol
    if len(backtests) > 1:
        protocol = (
            f"{len(backtests)} fits, each scored on the rows that follow. The last: {protocol}"
        )
    if wild is not None and wild.any():
        protocol += f" Readings that are plainly wrong ({wild.sum():,} in all) are not scored."
    coverage = float(tally.coverage().iloc[0])
    evaluation = Evaluation(model, protocol, scores, level, coverage, {}, data, tally, backtests)
    trial.finish(evaluation)
    return evaluation


def evaluate(
    model: Estimator,
    data: SensorData,
    *,
    level: float = 90,
    test: Any = 0.2,
    folds: int = 1,
    against: Mapping[str, Any] | None = None,
    split_seed: int = 0,
    **protocol: Any,
) -> Evaluation:
    """Fit a copy of `model` on part of `data`, and score it and the classical methods on the rest.

    Only the options of `model` are used: what it has learned may include the held-out readings.

    Args:
        test: The last share of the rows, or the time from which they are held out.
        folds: Cuts the test rows into so many parts, with a new fit before each.
        against: By name, other models with the job's `fit` and `predict`. Copies of them are
            fitted on the same data and scored on the same cells.
        split_seed: Of the sensors or gaps that are hidden at random.
        protocol: The job's own options; see its page.
    """
    check_level(level, needed=True)
    check_count("folds", folds)
    check_count("split_seed", split_seed, 0)
    model.check_options()
    model._check_data(data)
    check_rivals(model, against)
    if np.ndim(test) == 0 and len(data.times) > 1:  # a survey can be split by sensor alone
        split_row(data, test)
    trials = list(model._trials(data, Plan(test, folds, split_seed, bool(against)), **protocol))
    backtests = [
        Backtest(fitted, trial, fit_rivals(against or {}, trial, data))
        for trial, fitted in _fit_each(model, trials, model._known(data))
    ]
    return score_backtests(backtests, data, level)


def _fit_each(
    model: Estimator, trials: Sequence[Trial], known: Sequence[str]
) -> list[tuple[Trial, Estimator]]:
    """A fitted copy for each trial, in their order, until one is interrupted."""
    fitted: dict[int, Estimator] = {}
    waiting, refused = list(range(len(trials))), 0
    while waiting and not any(each.interrupted_ for each in fitted.values()):
        number = waiting.pop(0)
        try:
            copy = dataclasses.replace(model, resume=model.resume and not fitted)
            fitted[number] = copy._fit(trials[number].data, known, keep_all=True)
        except InputError as error:
            # The checkpoint is of one of the fits. That one goes first, or others would replace it.
            refused += 1
            if error.option != "resume" or refused == len(trials):
                raise
            waiting.append(number)
    # The last speaks for the evaluation, so an interrupted one must be last.
    order = sorted(fitted, key=lambda number: (fitted[number].interrupted_, number))
    return [(trials[number], fitted[number]) for number in order]
