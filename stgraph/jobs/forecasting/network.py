"""TPGCN on readings: training it, and forecasting with it in the data's units."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Estimate
from stgraph.core.records import architecture, record
from stgraph.data.past import Past
from stgraph.jobs.forecasting.losses import ForecastLoss
from stgraph.jobs.forecasting.query import Query
from stgraph.jobs.forecasting.recipes import Setup, affordable_batch, window_bytes
from stgraph.jobs.forecasting.windows import Encoding, WindowSource
from stgraph.models.tpgcn import TPGCN, TPGCNConfig, Windows
from stgraph.training import memory
from stgraph.training.loop import History, train
from stgraph.training.ranks import rank
from stgraph.training.run import Run, full_precision

_NODES_PER_PASS = 4096
_CELLS_PER_PASS = 2**17  # of forecasts, on a CPU
_GOLDEN = (5**0.5 - 1) / 2

record("forecasting.tpgcn-config")(TPGCNConfig)
_build_tpgcn = architecture("forecasting.tpgcn", TPGCN)


@record("forecasting.network")
@dataclass(frozen=True)
class NetworkForecasts:
    """A TPGCN with the encoding of its training rows.

    Attributes:
        history, epochs: What training did, where that was recorded.
    """

    model: TPGCN
    encoding: Encoding
    history: Mapping[str, Any] | None = None
    epochs: float = 0.0

    @classmethod
    def build(
        cls, config: TPGCNConfig, encoding: Encoding, cycles: tuple[int, int], device: torch.device
    ) -> "NetworkForecasts":
        _, nodes, channels = encoding.profile.scaler.mean.shape
        model = _build_tpgcn(
            nodes,
            encoding.window,
            len(encoding.leads),
            in_channels=channels,
            slots_per_day=cycles[0],
            days_per_week=cycles[1],
            context=encoding.context_width if config.fold_time else 0,
            known=encoding.known_width,
            config=config,
        )
        return cls(model.to(device).eval(), encoding)

    def start_graph(self, candidates: np.ndarray, logits: np.ndarray) -> None:
        """From each sensor's likeliest sources `[N, K]`, which for a dense graph are all others."""
        index, start = (torch.from_numpy(x).to(self._device) for x in (candidates, logits))
        if self.model.config.candidates:
            self.model.start_graph_from(start, index)
        else:
            dense = start.new_zeros(len(index), len(index))
            self.model.start_graph_from(dense.scatter_(1, index, start))

    def fit(
        self,
        past: Past,
        origins: np.ndarray,
        setup: Setup,
        validate: Callable[[TPGCN], float] | None,
        run: Run,
        **stage: Any,
    ) -> History:
        """Train on forecasts from `origins`, of which some may come more than once."""
        encoding, folded = self.encoding, self.model.config.fold_time
        held_out = None
        if folded and encoding.profile.effects:
            held_out = encoding.profile.held_out(encoding.scale.past(past))
        source = WindowSource(
            encoding, past, origins, run.device, context=folded, held_out=held_out
        )
        compare = ForecastLoss(encoding, self.model.config.outputs, run.device)
        start = run.rng(rank()).random()

        def batches(step: int, _: np.random.Generator) -> tuple[Tensor, bool]:
            # Neighbouring windows nearly repeat each other: golden-ratio steps keep them far apart.
            draws = step * setup.batch + np.arange(setup.batch)
            chosen = origins[((start + draws * _GOLDEN) % 1 * len(origins)).astype(np.int64)]
            return torch.from_numpy(chosen), step % setup.sample_every == 0

        def loss(model: TPGCN, batch: tuple[Tensor, bool]) -> Tensor:
            chosen, sampled = batch
            if model.graph is not None:
                model.graph.train(sampled)
            forecast = model(*source.inputs(chosen), learn_graph=sampled or setup.learns_expected)
            return compare(forecast, source.targets(chosen))

        return train(self.model, batches, loss, validate, setup.schedule, run, **stage)

    def predict(self, query: Query) -> Estimate:
        return self.predict_from(self.source(query.past, query.origins), query.origins)

    def predict_from(self, source: WindowSource, origins: np.ndarray) -> Estimate:
        with full_precision():
            scores = torch.cat([self.model(*each) for each in self._windows(source, origins)])
        median, *others = self.encoding.readings(scores.movedim(-1, 0).cpu().numpy())
        if not others:
            return Estimate(median)
        mean, low, high = others
        return Estimate(mean, median, np.minimum(low, median), np.maximum(high, median))

    def inspect(self, read: Callable[[Windows], Tensor], past: Past, origin: int) -> np.ndarray:
        """What a method of the model, such as `edge_probabilities`, gives for one window."""
        origins = np.array([origin])
        with full_precision():
            windows = next(self._windows(self.source(past, origins), origins))
            return read(windows)[0].cpu().double().numpy()

    def source(self, past: Past, origins: np.ndarray) -> WindowSource:
        folded = self.model.config.fold_time
        return WindowSource(self.encoding, past, origins, self._device, context=folded)

    @property
    def _device(self) -> torch.device:
        return self.model.output.weight.device

    def _windows(self, source: WindowSource, origins: np.ndarray) -> Iterator[Windows]:
        (window, nodes, _), config = self.model.shape, self.model.config
        leads = len(self.encoding.leads)
        on_cpu = max(1, min(256, min(_NODES_PER_PASS, _CELLS_PER_PASS // leads) // nodes))
        each = window_bytes(config, nodes, window, leads, self.encoding.known_width)
        batch = memory.piece_size(on_cpu, each, self._device)
        batch = batch if config.candidates else affordable_batch(batch, nodes)
        for piece in torch.from_numpy(origins).to(self._device).split(batch):
            yield source.inputs(piece)
