"""The default's ReTime, which corrects a first estimate from aligned references."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Fold, Method, NotApplicable, Split, Trained
from stgraph.core.records import architecture, record
from stgraph.jobs.borrowing.database import Batch
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.methods import learning
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.samplers import Sampler
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.task import Examples
from stgraph.models.retime import ReTime
from stgraph.nn.alignment import base_and_spread
from stgraph.nn.episode import Episode
from stgraph.training.loop import train
from stgraph.training.muon import Muon
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule, adamw

build_retime = architecture("retime", ReTime)

_LEAST_STEPS = 150
_CELLS_PER_STEP = 12  # of the data: about one pass, so that small data fit in seconds
_DRAWN_AT_ONCE = 1024
_SQUARED_REACH = 32.0  # spreads; with less, the mean of readings that come in bursts falls short
_QUANTILE_WEIGHT = 0.3
_DAMPING = (1.0, 0.5)  # the shares of the correction that validation tries
_TIME_SHARE = 0.85  # the rest is for calibration


@record("borrowing.network")
@dataclass(frozen=True, kw_only=True)
class WindowNetwork(Solver):
    """With `window_only`, it has learned from new series alone, and reads no history."""

    network: ReTime
    steps: int = 0
    window_only: bool = False

    learned: ClassVar[bool] = True

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def view(self, episode: Episode) -> Episode:
        return episode._replace(regression=None, outside=None) if self.window_only else episode

    def episode(self, batch: Batch) -> Episode:
        key = self.device, self.window_only
        if key not in batch.moved:
            batch.moved[key] = self.view(batch.episode).to(self.device)
        return batch.moved[key]

    def solve(self, episode: Episode) -> Tensor:
        with full_precision():
            return self.network.distribution(episode).cpu()


@dataclass(frozen=True)
class Network(Method[Examples, Query]):
    steps: int | None = None

    summary = "ReTime, correcting an estimate from the related series"
    baseline = False
    prior = 1.0
    always_kept = True

    def build(self, data: Examples) -> WindowNetwork:
        database, search = data.database, data.search
        options = {"inputs": database.inputs, "quantiles": True}
        network = build_retime(database.channels, search.views, **options)
        return WindowNetwork(network=network, search=search, window_only=True)

    def sampler(self, data: Examples) -> Sampler:
        return data.newcomers

    def most_steps(self, data: Examples) -> int:
        return 2000

    def penalty(self, errors: Tensor, scale: Tensor) -> Tensor:
        """Of the truth less each output. `scale` is at least 1, and more where errors will be."""
        mean = scale * learning.squared_loss(errors[0] / scale, _SQUARED_REACH)
        return mean + _QUANTILE_WEIGHT * learning.quantile_loss(errors[1:])

    def fit(self, split: Split[Examples, Query], run: Run) -> Trained:
        if not len(self.sampler(split.data)):
            raise NotApplicable(f"{split.data.database.rows} rows are too few to train a network")
        fitted = self.train(split.data, split.folds, run)
        return Trained([fitted.predict(fold.query) for fold in split.folds], lambda: fitted)

    def train(
        self, data: Examples, folds: Sequence[Fold], run: Run, share: float = 1.0
    ) -> WindowNetwork:
        """With this `share` of the usual steps, and of the time that is left."""
        fitted, sampler = self.build(data), self.sampler(data)
        network, steps = fitted.network.to(run.device).eval(), self.steps
        if steps is None:
            usual = np.clip(len(sampler) // _CELLS_PER_STEP, _LEAST_STEPS, self.most_steps(data))
            steps = int(usual * min(2 * share, 1))
        if run.out_of_time() or not (steps and len(sampler)):
            return fitted
        size = int(np.clip(1280 // data.database.length, 8, 32))
        fields: list[str] = []
        examples = _examples(data, sampler, fitted, fields, min(steps * size, _DRAWN_AT_ONCE), run)
        pool = learning.fill_pool(examples, steps * size, run)

        def loss(model: ReTime, rows: Tensor) -> Tensor:
            truth, scale, *parts = (part[rows] for part in pool)
            scored = ~truth.isnan()
            outputs = model.distribution(Episode(**dict(zip(fields, parts, strict=True))))
            errors = (truth.nan_to_num() - outputs) * scored
            return self.penalty(errors, scale).sum() / scored.sum().clamp(min=1)

        forecasts = isinstance(data.database, ForecastDatabase)
        check = learning.validator(fitted, folds, squared=forecasts)
        schedule = Schedule(
            steps=steps,
            learning_rate=4e-3,
            warmup=0.03,
            weight_decay=0.05,
            average=0.98,
            rounds=6,
            optimizer=adamw if network.alignment is None else Muon,
        )
        batches, damps = learning.draws(pool, size, run), forecasts and network.quantiles

        def best_damped(model: ReTime) -> tuple[float, float]:
            """Few dates are soon learned by heart, and then a part of the correction does best."""
            assert check is not None
            return min((check(copy.deepcopy(model).damp(part)), part) for part in _DAMPING)

        judge = (lambda model: best_damped(model)[0]) if check and damps else check
        history = train(
            network, batches, loss, judge, schedule, run, time_share=_TIME_SHARE * share
        )
        if check and damps and history.best_step:
            network.damp(best_damped(network)[1])
        return replace(fitted, steps=history.steps)


def _examples(
    data: Examples, sampler: Sampler, fitted: WindowNetwork, fields: list[str], count: int, run: Run
) -> Iterator[list[Tensor]]:
    """The truth, a scale for its errors, and the `fields` of the episode, which this fills in."""
    database, search, rng = data.database, fitted.search, run.rng(2)
    while True:
        for windows in database.chunks(sampler.draw(count, rng), search):
            batch = database.batch(windows, search)
            episode = fitted.view(batch.episode)
            truth = ((database.truth(windows) - batch.offset) / batch.unit).float()
            parts = {name: x for name, x in episode._asdict().items() if x is not None}
            fields[:] = parts
            scale = base_and_spread(episode)[1].clamp(min=1)
            yield [truth.where(episode.has_references, torch.nan), scale, *parts.values()]
