"""TPGCN as a method: the default network, and the paper's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stgraph.core.method import Method, NotApplicable, Split, Trained
from stgraph.data.metrics import mae
from stgraph.errors import InputError, option
from stgraph.jobs.forecasting import recipes
from stgraph.jobs.forecasting.network import NetworkForecasts, cycles_covered, window_variance
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.models.tpgcn import TPGCN
from stgraph.training import memory
from stgraph.training.run import Run

MOST_SENSORS = 10_000  # the graph has an entry for every pair
_LEAST_WINDOWS = 16


@dataclass(frozen=True)
class Network(Method[TrainingData, Query]):
    steps: int | None = None
    without: Sequence[str] = ()
    single_step: bool = False

    summary = "TPGCN, which learns a graph between the sensors"
    baseline = False
    always_kept = True
    prior = 1.0

    def setup(self, data: TrainingData, examples: int) -> recipes.Setup:
        variance = window_variance(data.past, data.window, data.profile)
        return recipes.default(data.past.values.shape[1], examples, variance, self.steps)

    def fit(self, split: Split[TrainingData, Query], run: Run) -> Trained:
        data = split.folds[0].data if split.folds else split.data
        past, leads, window, nodes = data.past, data.leads, data.window, data.past.values.shape[1]
        way_out = f"fit the sensors in groups, or pass {option('method', 'autoregression')}"
        if nodes > MOST_SENSORS:
            raise InputError(
                f"the network takes up to {MOST_SENSORS:,} sensors, not {nodes:,}: {way_out}"
            )
        origins = np.arange(window - 1, len(past) - leads[0])
        if not split.folds or len(origins) < _LEAST_WINDOWS or len(past) < window + leads[-1]:
            raise NotApplicable(
                f"{len(split.data.past)} rows are too few to train and validate the network with a "
                f"window of {window} and a horizon of {leads[-1]}: shorten these, or use "
                "the default"
            )
        setup = self.setup(data, len(origins)).without(self.without)
        memory.require(
            setup.training_bytes(nodes, window),
            run.device,
            f"training on {nodes:,} sensors with a window of {window:,}",
            f"shorten {option('window')}, {way_out}",
        )
        network = NetworkForecasts.build(
            setup.config, window, leads, data.profile, cycles_covered(past), run.device
        )
        (fold,) = split.folds

        def validate(model: TPGCN) -> float:
            return mae(fold.truth, replace(network, model=model).predict(fold.query).mean)

        history = network.fit(past, origins, data.held_out_profile, setup, validate, run)
        epochs = history.steps * setup.batch / len(origins)
        network = replace(network, history=vars(history), epochs=epochs)
        return Trained([network.predict(fold.query)], lambda: network)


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

    def setup(self, data: TrainingData, examples: int) -> recipes.Setup:
        return recipes.paper(data.past.values.shape[1], examples, self.single_step, self.steps)
