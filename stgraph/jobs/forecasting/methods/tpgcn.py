"""TPGCN as a method: the default network, and the paper's."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stgraph.core.method import NotApplicable, Split, Trained
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile, periods_of
from stgraph.data.timeline import calendar
from stgraph.errors import InputError, option
from stgraph.jobs.forecasting import recipes
from stgraph.jobs.forecasting.inputs import SensorFacts
from stgraph.jobs.forecasting.methods.base import Timed
from stgraph.jobs.forecasting.network import NetworkForecasts
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.split import fold_error
from stgraph.jobs.forecasting.windows import Encoding
from stgraph.models.tpgcn import TPGCN
from stgraph.training import memory
from stgraph.training.run import Run

_LEAST_WINDOWS = 16
_MOST_CODES = 16  # of a category, that get a column each
_BYTES_PER_READING = 16  # its scores and its profile, on the device
_LEAST_SEEN = 0.72  # of the rows; with less, the final network starts afresh
_LATEST_SHARE = 0.35  # at least, of the windows on which training ends


def _cycles_covered(past: Past) -> tuple[int, int]:
    """The slots of a day and the days of a week; 1 for a cycle that `past` does not cover."""
    clock = calendar(past.times[: len(past)], past.freq)
    cycles = (clock.time_of_day, clock.slots_per_day), (clock.day_of_week, clock.days_per_week)
    day, week = (size if len(np.unique(seen)) == size else 1 for seen, size in cycles)
    return day, week


def _window_variance(data: TrainingData) -> float:
    """The mean variance of the forecast channel's z-scores within a window."""
    rows, sensors, _ = data.past.values.shape
    origins = evenly_spread(np.arange(rows), max(8, min(200, 100_000 // sensors)))
    values = data.past.at(origins[:, None] - np.arange(max(data.window, 2)))
    scores = data.profile.target.transform(values)
    return float(np.ma.filled(np.ma.masked_invalid(scores).var(1).mean(), 1.0))


def _attributes(facts: SensorFacts) -> np.ndarray | None:
    columns = [x[:, None] == np.arange(min(x.max() + 1, _MOST_CODES)) for x in facts.categories.T]
    found = np.hstack([facts.numbers, *columns], dtype=np.float32)
    return found if found.size else None


def _origins(data: TrainingData) -> np.ndarray:
    return np.arange(data.window - 1, len(data.past) - data.leads[0])


@dataclass(frozen=True)
class Network(Timed):
    steps: int | None = None
    without: Sequence[str] = ()
    single_step: bool = False

    summary = "TPGCN, which learns a graph between the sensors"
    baseline = False
    always_kept = True
    prior = 0.3

    def setup(self, data: TrainingData) -> recipes.Setup:
        nodes, variance = data.past.values.shape[1], _window_variance(data.scaled)
        return recipes.default(nodes, len(_origins(data)), variance, self.steps)

    def encoding(self, data: TrainingData) -> Encoding:
        profile, attributes = data.scaled.profile, _attributes(data.facts)
        return Encoding(data.window, data.leads, profile, data.scale, data.known, attributes)

    def fit(self, split: Split[TrainingData, Query], run: Run) -> Trained:
        data = split.folds[0].data if split.folds else split.data
        past, leads, window, origins = data.past, data.leads, data.window, _origins(data)
        if not split.folds or len(origins) < _LEAST_WINDOWS or len(past) < window + leads[-1]:
            raise NotApplicable(
                f"{len(split.data.past)} rows are too few to train and validate the network with a "
                f"window of {window} and a horizon of {leads[-1]}: shorten them or use the default"
            )
        self.require_time(run, 1.0)
        (fold,), setup = split.folds, self.setup(data).without(self.without)
        network = self._build(data, setup, data, run)
        checks = network.source(fold.query.past, fold.query.origins), fold.query.origins

        def validate(model: TPGCN) -> float:
            return fold_error(fold, replace(network, model=model).predict_from(*checks).centre)

        history = network.fit(past, origins, setup, validate, run, time_share=setup.time_share)
        epochs = history.steps * setup.batch / len(origins)
        network = replace(network, history=vars(history), epochs=epochs)

        def finish() -> NetworkForecasts:
            whole, steps = split.data, round(setup.further * history.best_step)
            if not steps or run.out_of_time(0.1):
                return network
            if run.max_time is not None or not _changes_much(data, whole):
                return _catch_up(network, whole, len(past), setup.continued(steps), run)
            again = self.setup(whole).without(self.without).repeated(history.best_step + steps)
            fresh = self._build(whole, again, data, run)
            fresh.fit(whole.past, _origins(whole), again, None, run, stage="all rows")
            return replace(fresh, history=network.history, epochs=epochs)

        return Trained([network.predict_from(*checks)], finish)

    def _build(
        self, data: TrainingData, setup: recipes.Setup, searched: TrainingData, run: Run
    ) -> NetworkForecasts:
        """An untrained network for `data`, whose graph starts from the candidates of `searched`."""
        encoding, values = self.encoding(data), data.past.values
        nodes, window = values.shape[1], data.window
        step = setup.training_bytes(nodes, window, len(data.leads), encoding.known_width)
        memory.require(
            step + _BYTES_PER_READING * values.size,
            run.device,
            f"training on {nodes:,} sensors with a window of {window:,}",
            f"fit them in groups, shorten {option('window')}, or pass {option('method', 'trees')}",
        )
        cycles = _cycles_covered(data.past)
        network = NetworkForecasts.build(setup.config, encoding, cycles, run.device)
        if network.model.edge_prior is not None:
            network.start_graph(*searched.candidates(run))
        return network


def _changes_much(early: TrainingData, whole: TrainingData) -> bool:
    """Whether the held-out rows are many, or bring a season or an input that the network lacks."""
    return (
        len(early.past) < _LEAST_SEEN * len(whole.past)
        or periods_of(early.past) != periods_of(whole.past)
        or len(early.known) < len(whole.known)
    )


def _catch_up(
    network: NetworkForecasts, data: TrainingData, seen: int, setup: recipes.Setup, run: Run
) -> NetworkForecasts:
    """Train on for a while, now also on the rows from `seen` on, which validation held out."""
    encoding, origins = network.encoding, _origins(data)
    profile = Profile.fit(encoding.scale.past(data.past), encoding.profile.scaler)
    if profile.periods == encoding.profile.periods:
        encoding = replace(encoding, profile=profile)
    latest = origins >= seen - data.leads[-1]
    repeats = round(_LATEST_SHARE / (1 - _LATEST_SHARE) * (~latest).sum() / latest.sum())
    origins = origins.repeat(np.where(latest, max(repeats, 1), 1))
    network = replace(network, model=copy.deepcopy(network.model), encoding=encoding)
    network.fit(data.past, origins, setup, None, run, stage="latest rows")
    return network


@dataclass(frozen=True)
class NetworkAlone(Network):
    in_default = False


@dataclass(frozen=True)
class Paper(Network):
    summary = "TPGCN as published"
    in_default = False
    biased = True

    @staticmethod
    def usual_window(horizon: int, single_step: bool) -> int:
        return 168 if single_step else max(12, min(horizon, 168))

    def setup(self, data: TrainingData) -> recipes.Setup:
        nodes = data.past.values.shape[1]
        if nodes > recipes.MOST_DENSE:
            raise InputError(
                f"the paper's network takes up to {recipes.MOST_DENSE:,} sensors, not {nodes:,}: "
                "fit them in groups, or use the default",
                "method",
            )
        return recipes.paper(nodes, len(_origins(data)), self.single_step, self.steps)

    def encoding(self, data: TrainingData) -> Encoding:
        return Encoding(data.window, data.leads, data.profile)
