"""The default's ReTime, which corrects a first estimate from aligned references."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stgraph.core.method import Method, NotApplicable, Split, Trained
from stgraph.core.records import architecture, record
from stgraph.data.metrics import Errors
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.search import Search
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.task import Examples
from stgraph.models.retime import ReTime
from stgraph.nn.episode import Episode
from stgraph.training.loop import train
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

build_retime = architecture("retime", ReTime)


@record("borrowing.network")
@dataclass(frozen=True, kw_only=True)
class WindowNetwork(Solver):
    network: ReTime
    steps: int = 0

    learned: ClassVar[bool] = True

    def solve(self, episode: Episode) -> Tensor:
        device = next(self.network.parameters()).device
        with full_precision():
            return self.network(episode.to(device)).cpu()[None]


@dataclass(frozen=True)
class Network(Method[Examples, Query]):
    steps: int | None = None

    summary = "ReTime, correcting an estimate from the related series"
    baseline = False
    prior = 1.0
    always_kept = True

    def search(self, data: Examples) -> Search:
        return data.search

    def build(self, data: Examples) -> ReTime:
        return build_retime(data.database.channels, data.search.views)

    def most_steps(self, data: Examples) -> int:
        return 2000

    def penalty(self, error: Tensor, episode: Episode) -> Tensor:
        squared = 2 * F.huber_loss(error, torch.zeros_like(error), reduction="none", delta=4.0)
        if episode.outside is None:
            return squared
        known_series = ~episode.outside.isnan().flatten(2).all(-1, keepdim=True)
        return error.abs().where(known_series, squared)

    def fit(self, split: Split[Examples, Query], run: Run) -> Trained:
        data, search = split.data, self.search(split.data)
        database = data.database
        if not len(data.sampler):
            raise NotApplicable(f"{database.rows} rows are too few to train a network on")
        network = self.build(data).to(run.device)
        # About one pass over the readings, so that small data fit in seconds.
        steps = int(np.clip(len(data.sampler) // 12, 150, self.most_steps(data)))
        schedule = Schedule(
            steps=steps if self.steps is None else self.steps,
            learning_rate=4e-3,
            warmup=0.03,
            weight_decay=0.05,
            average=0.98,
            rounds=6,
            replay=network.alignment is None,
        )
        size = int(np.clip(1280 // database.length, 8, 32))
        metric = "RMSE" if isinstance(database, ForecastDatabase) else "MAE"

        def batches(step: int, rng: np.random.Generator) -> tuple[Episode, Tensor]:
            windows = data.sampler.draw(size, rng)
            batch = database.batch(windows, search)
            return batch.episode, ((database.truth(windows) - batch.offset) / batch.unit).float()

        def loss(model: ReTime, batch: tuple[Episode, Tensor]) -> Tensor:
            episode, truth = batch
            scored = ~truth.isnan() & episode.has_references
            error = (model(episode) - truth.nan_to_num()) * scored
            return self.penalty(error, episode).sum() / scored.sum().clamp(min=1)

        def validate(model: ReTime) -> float:
            errors = Errors()
            for fold in split.folds:
                estimate = WindowNetwork(network=model, search=search).predict(fold.query)
                errors.add(np.where(fold.channel == 0, fold.truth, np.nan), estimate.mean)
            return errors.scores()[metric]

        history = train(network, batches, loss, validate if split.folds else None, schedule, run)
        fitted = WindowNetwork(network=network, search=search, steps=history.steps)
        return Trained([fitted.predict(fold.query) for fold in split.folds], lambda: fitted)
