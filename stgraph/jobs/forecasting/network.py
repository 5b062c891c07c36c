"""TPGCN on readings: training it, and forecasting with it in the data's units."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Estimate
from stgraph.core.records import architecture, record
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile
from stgraph.data.timeline import calendar
from stgraph.jobs.forecasting.query import Query
from stgraph.jobs.forecasting.recipes import Setup, affordable_batch
from stgraph.jobs.forecasting.windows import WindowSource, context_features
from stgraph.models.tpgcn import TPGCN, TPGCNConfig, Windows
from stgraph.training.loop import History, train
from stgraph.training.ranks import rank
from stgraph.training.run import Run, full_precision

_NODES_PER_PASS = 4096
_CORRELATION_PRODUCTS = 10**10
_GOLDEN = (5**0.5 - 1) / 2

record("forecasting.tpgcn-config")(TPGCNConfig)
_build_tpgcn = architecture("forecasting.tpgcn", TPGCN)


def cycles_covered(past: Past) -> tuple[int, int]:
    """The slots of a day and the days of a week; 1 for a cycle that `past` does not cover."""
    clock = calendar(past.times[: len(past)], past.freq)
    cycles = (clock.time_of_day, clock.slots_per_day), (clock.day_of_week, clock.days_per_week)
    day, week = (size if len(np.unique(seen)) == size else 1 for seen, size in cycles)
    return day, week


def window_variance(past: Past, window: int, profile: Profile) -> float:
    """The mean variance of the forecast channel's z-scores within a window."""
    origins = evenly_spread(np.arange(len(past)), 200)
    scores = profile.target.transform(past.at(origins[:, None] - np.arange(max(window, 2))))
    return float(np.ma.filled(np.ma.masked_invalid(scores).var(1).mean(), 1.0))


def correlation_logits(residual: Tensor) -> Tensor:
    """A sparse first graph from `residual` `[T, N]`, the departures from the profile.

    Each node ranks the others by their correlation with its present or next value. The fourth
    gets even odds.
    """
    rows = max(1000, _CORRELATION_PRODUCTS // residual.shape[1] ** 2)
    residual = residual[-rows:].nan_to_num()
    unit = torch.nn.functional.normalize(residual - residual.mean(0), dim=0)
    strength = torch.maximum((unit.T @ unit).abs(), (unit[1:].T @ unit[:-1]).abs())
    order = strength.fill_diagonal_(-1).argsort(dim=1, descending=True, stable=True)
    logits = -2.5 * torch.log(torch.arange(1, len(order) + 1, device=order.device) / 4)
    return torch.empty_like(strength).scatter_(1, order, logits.expand_as(order))


@record("forecasting.network")
@dataclass(frozen=True)
class NetworkForecasts:
    """A TPGCN with the scaling and the profile of its training rows.

    Attributes:
        history, epochs: What training did, where that was recorded.
    """

    model: TPGCN
    leads: np.ndarray
    profile: Profile
    history: Mapping[str, Any] | None = None
    epochs: float = 0.0

    @classmethod
    def build(
        cls,
        config: TPGCNConfig,
        window: int,
        leads: np.ndarray,
        profile: Profile,
        cycles: tuple[int, int],
        device: torch.device,
    ) -> "NetworkForecasts":
        _, nodes, channels = profile.scaler.mean.shape
        model = _build_tpgcn(
            nodes,
            window,
            len(leads),
            in_channels=channels,
            slots_per_day=cycles[0],
            days_per_week=cycles[1],
            context=context_features(window, leads, profile) if config.fold_time else 0,
            config=config,
        )
        return cls(model.to(device).eval(), leads, profile)

    def fit(
        self,
        past: Past,
        origins: np.ndarray,
        held_out: np.ndarray,
        setup: Setup,
        validate: Callable[[TPGCN], float],
        run: Run,
    ) -> History:
        """Train on forecasts from `origins`. `held_out` is the profile's, on `past`."""
        source = self._source(past, origins, held_out)
        if self.model.edge_prior is not None:
            scores = self.profile.target.transform(past.values[..., 0])
            residual = torch.from_numpy(scores - held_out[: len(past), :, 0])
            self.model.start_graph_from(correlation_logits(residual.to(run.device)))
        # Weighting by scale makes the loss the error in the data's units, which is what is scored.
        scale = self.profile.target.scale
        weight = torch.tensor(scale / scale.mean(), dtype=torch.float32, device=run.device)[:, None]
        start = run.rng(rank()).random()

        def batches(step: int, _: np.random.Generator) -> tuple[Tensor, bool]:
            # Neighbouring windows nearly repeat each other: golden-ratio steps keep them far apart.
            draws = step * setup.batch + np.arange(setup.batch)
            chosen = origins[((start + draws * _GOLDEN) % 1 * len(origins)).astype(np.int64)]
            return torch.from_numpy(chosen), step % setup.sample_every == 0

        def loss(model: TPGCN, batch: tuple[Tensor, bool]) -> Tensor:
            chosen, sampled = batch
            windows, truth = source.inputs(chosen), source.targets(chosen)
            if model.graph is not None:
                model.graph.train(sampled)
            error = (model(*windows) - truth.nan_to_num()).abs()
            return (error * (weight * ~truth.isnan())).mean()

        return train(self.model, batches, loss, validate, setup.schedule, run)

    def predict(self, query: Query) -> Estimate:
        past, origins, _ = query
        with full_precision():
            scores = [self.model(*windows)[..., 0] for windows in self._windows(past, origins)]
        return Estimate(self.profile.target.inverse(torch.cat(scores).cpu().numpy()))

    def inspect(self, read: Callable[[Windows], Tensor], past: Past, origin: int) -> np.ndarray:
        """What a method of the model, such as `edge_probabilities`, gives for one window."""
        with full_precision():
            return read(next(self._windows(past, np.array([origin]))))[0].double().cpu().numpy()

    def _source(
        self, past: Past, origins: np.ndarray, held_out: np.ndarray | None = None
    ) -> WindowSource:
        return WindowSource(
            past,
            origins,
            window=self.model.shape[0],
            leads=self.leads,
            profile=self.profile,
            device=self.model.output.weight.device,
            context=self.model.config.fold_time,
            held_out=held_out,
        )

    def _windows(self, past: Past, origins: np.ndarray) -> Iterator[Windows]:
        source, nodes = self._source(past, origins), self.model.shape[1]
        batch = affordable_batch(min(256, _NODES_PER_PASS // nodes), nodes)
        for piece in torch.from_numpy(origins).to(self.model.output.weight.device).split(batch):
            yield source.inputs(piece)
