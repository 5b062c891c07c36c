"""TPGCN on readings: training it, and forecasting with it in the data's units."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile
from stgraph.data.timeline import calendar
from stgraph.io.model_file import Tree
from stgraph.models.tpgcn import TPGCN, TPGCNConfig, Windows
from stgraph.tasks.forecaster.recipes import Recipe, affordable_batch
from stgraph.tasks.forecaster.windows import WindowSource, context_features
from stgraph.training.loop import History, train
from stgraph.training.ranks import rank
from stgraph.training.run import Run, full_precision

_NODES_PER_PASS = 4096
_CORRELATION_PRODUCTS = 10**10
_GOLDEN = (5**0.5 - 1) / 2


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


@dataclass(frozen=True)
class NetworkForecasts:
    """A TPGCN with the scaling and the profile of its training rows."""

    model: TPGCN
    leads: np.ndarray
    profile: Profile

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
        model = TPGCN(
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
        recipe: Recipe,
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

        def batches(step: int, _: np.random.Generator) -> tuple[Windows, Tensor, bool]:
            # Neighbouring windows nearly repeat each other: golden-ratio steps keep them far apart.
            draws = step * recipe.batch + np.arange(recipe.batch)
            chosen = origins[((start + draws * _GOLDEN) % 1 * len(origins)).astype(np.int64)]
            return source.inputs(chosen), source.targets(chosen), step % recipe.sample_every == 0

        def loss(model: TPGCN, batch: tuple[Windows, Tensor, bool]) -> Tensor:
            windows, truth, sampled = batch
            if model.graph is not None:
                model.graph.train(sampled)
            error = (model(*windows) - truth.nan_to_num()).abs()
            return (error * (weight * ~truth.isnan())).mean()

        return train(self.model, batches, loss, validate, recipe.schedule, run)

    def forecast(self, past: Past, origins: np.ndarray) -> np.ndarray:
        """`[origin, lead, sensor]`."""
        with full_precision():
            scores = [self.model(*windows)[..., 0] for windows in self._windows(past, origins)]
        return self.profile.target.inverse(torch.cat(scores).cpu().numpy())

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
        for start in range(0, len(origins), batch):
            yield source.inputs(origins[start : start + batch])

    def state(self) -> Tree:
        return {
            "config": dataclasses.asdict(self.model.config),
            "window": self.model.shape[0],
            "cycles": self.model.cycles,
            "leads": self.leads,
            "profile": dataclasses.asdict(self.profile),
            "weights": self.model.state_dict(),
        }

    @classmethod
    def restore(cls, state: Tree, device: torch.device) -> "NetworkForecasts":
        options: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in state["config"].items()
        }
        profile = Profile.restore(state["profile"])
        network = cls.build(
            TPGCNConfig(**options),
            state["window"],
            state["leads"],
            profile,
            state["cycles"],
            device,
        )
        network.model.load_state_dict(state["weights"])
        return network
