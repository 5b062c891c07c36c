"""The default's two networks for gaps: one for series with a history, and one for new series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.history.features import OWN_FEATURES, REFERENCE_FEATURES
from stgraph.baselines.history.regression import History
from stgraph.core.method import Fold, NotApplicable, Split, Trained
from stgraph.core.records import architecture, record
from stgraph.jobs.borrowing.methods import learning
from stgraph.jobs.borrowing.methods.lagged import FromHistory
from stgraph.jobs.borrowing.methods.network import Network
from stgraph.jobs.borrowing.queries import GapQuery, Query
from stgraph.jobs.borrowing.splits import influence, some_gaps
from stgraph.jobs.borrowing.task import Examples, GapExamples
from stgraph.models.retime import CellReTime
from stgraph.training.loop import train
from stgraph.training.memory import piece_size
from stgraph.training.muon import Muon
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

build_cell_retime = architecture("cell-retime", CellReTime)

_LEAST_BATCH, _MOST_BATCH = 512, 1536
_READINGS_PER_EXAMPLE = 2000  # of a batch
_LEAST_STEPS, _MOST_STEPS = 100, 2000
_READINGS_PER_STEP = 100
_MOST_MASKS = 24
_CELLS_PER_MASK = 250_000
_PASSES = 2  # over the pool, where the data can fill it
_MEAN_WEIGHT, _SQUARED_REACH = 0.015, 50.0
_GRAIN = 1 / 16  # features wait in the pool as bytes, since more examples gain more than digits
_HEAVIEST = 30.0  # times the mean weight
_CELLS_PER_PASS, _BYTES_PER_CELL = 1024, 8192
_TIME_SHARE = 0.8
_CENTRING_CELLS, _CENTRING_ROUNDS = 200_000, 5


@record("borrowing.gap-network")
@dataclass(frozen=True, kw_only=True)
class CellNetwork(FromHistory):
    network: CellReTime
    steps: int = 0

    def estimate(self, query: GapQuery) -> np.ndarray:
        features, device = query.features, next(self.network.parameters()).device
        size = piece_size(_CELLS_PER_PASS, _BYTES_PER_CELL, device)
        inputs = (torch.from_numpy(x).split(size) for x in (features.own, features.references))
        with full_precision():
            pairs = zip(*inputs, strict=True)
            parts = [self.network(own.to(device), each.to(device)) for own, each in pairs]
        outputs, (first, spread) = torch.cat(parts, 1).cpu().numpy(), query.first_estimate
        # Quantiles were not taught below a lowest reading that readings pile up at.
        lowest = np.minimum(features.ends[:, 0], features.estimate)
        z = np.maximum(features.estimate + features.spread * outputs[1:], lowest)
        quantiles = query.database.history.in_units(z, query.line[query.has_history])
        return np.vstack([first + spread * outputs[0], quantiles])


@dataclass(frozen=True)
class GapNetwork(Network):
    summary = "ReTime, correcting the regression on the series that predict it"

    def fit(self, split: Split[Examples, Query], run: Run) -> Trained:
        data = split.data
        assert isinstance(data, GapExamples)
        if not len(data.sampler):
            raise NotApplicable(f"{data.database.rows} rows are too few to train a network")
        gaps = [fold for fold in split.folds if isinstance(fold.query, GapQuery)]
        windows = [fold for fold in split.folds if not isinstance(fold.query, GapQuery)]
        network = build_cell_retime(OWN_FEATURES, REFERENCE_FEATURES).to(run.device).eval()
        newcomers = self.train(data, windows, run, data.new_share)
        fitted = self._train_cells(
            CellNetwork(network=network, newcomers=newcomers), data, gaps, run
        )
        fitted = replace(fitted, steps=max(fitted.steps, newcomers.steps))
        return Trained([fitted.predict(fold.query) for fold in split.folds], lambda: fitted)

    def _train_cells(
        self, fitted: CellNetwork, data: GapExamples, folds: Sequence[Fold], run: Run
    ) -> CellNetwork:
        steps, readings = self.steps, np.count_nonzero(data.labels)
        size = int(np.clip(readings // _READINGS_PER_EXAMPLE, _LEAST_BATCH, _MOST_BATCH))
        if steps is None:
            usual = readings // _READINGS_PER_STEP
            steps = int(np.clip(usual, _LEAST_STEPS, _MOST_STEPS * min(2 - 2 * data.new_share, 1)))
        if run.out_of_time() or not steps:
            return fitted
        wanted = steps * size // _PASSES
        pool = learning.fill_pool(_examples(data, wanted, run), wanted, run)
        if not pool:
            return fitted
        pool[-1] = (pool[-1] / pool[-1].mean()).clamp(max=_HEAVIEST)

        def loss(model: CellReTime, rows: Tensor) -> Tensor:
            own, references, truth, lowest, plain, _, weight = (
                part.index_select(0, rows) for part in pool
            )
            outputs = model(own * _GRAIN, references * _GRAIN)
            errors = truth - outputs[1:]
            # At the lowest reading, such as no rain, any quantile below it is right.
            quantiles = errors * ~((truth <= lowest + 1e-3) & (errors > 0))
            mean = learning.squared_loss(plain - outputs[0], _SQUARED_REACH)
            return ((learning.quantile_loss(quantiles) + _MEAN_WEIGHT * mean) * weight).mean()

        check = learning.validator(fitted, folds, squared=False)
        schedule = Schedule(
            steps=steps,
            learning_rate=5e-3,
            warmup=0.03,
            weight_decay=0.05,
            average=0.98,
            rounds=3,
            bfloat16=True,
            optimizer=Muon,
        )
        batches = learning.draws(pool, size, run)
        options = {"stage": "training on gaps", "time_share": _TIME_SHARE}
        history = train(fitted.network, batches, loss, check, schedule, run, **options)  # type: ignore[arg-type]
        if history.best_step:
            _centre_mean(fitted.network, pool)
        return replace(fitted, steps=history.steps)


def _centre_mean(network: CellReTime, pool: Sequence[Tensor]) -> None:
    """Shift the mean so that it adds up to the truth. Training stops on the median's error."""
    stride = -(-len(pool[0]) // _CENTRING_CELLS)
    own, references, _, _, truth, floor, weight = (part[::stride] for part in pool)
    with full_precision():
        pairs = zip(own.split(_CELLS_PER_PASS), references.split(_CELLS_PER_PASS), strict=True)
        mean = torch.cat([network(x * _GRAIN, each * _GRAIN)[0] for x, each in pairs])
        shift = torch.zeros_like(mean[0])
        for _ in range(_CENTRING_ROUNDS):
            shift += ((truth - (mean + shift).maximum(floor)) * weight).sum() / weight.sum()
        network.head.bias[0] += shift


def _examples(data: GapExamples, wanted: int, run: Run) -> Iterator[list[Tensor]]:
    """Features, and relative to them two pairs of the truth and its lower end, and a weight.

    The first pair is in z-scores, for the quantiles, and the second in the user's units.
    Each mask is filled just as `predict` would fill it, so no regression has seen its labels.
    """
    rng = run.rng(3)
    for _ in range(_MOST_MASKS):
        mask = data.outages.draw(rng)
        keys = some_gaps(mask & data.labels, min(wanted, _CELLS_PER_MASK), rng)
        yield from _examples_of(data.hide(mask, keys), data)


def _examples_of(whole: GapQuery, data: GapExamples) -> Iterator[list[Tensor]]:
    values = data.database.values.numpy()
    floor = np.where(data.database.extremes[0] < 0, -np.inf, 0.0)
    history = whole.database.history
    whole = GapQuery(whole.database, whole.keys[whole.has_history])
    if not len(whole.keys):
        return
    size = _sizes(history, *values.shape[:2])
    for query in whole.pieces():
        features, line = query.features, query.line
        truth = values[query.series, query.channel, query.row]
        z = np.stack([history.z_scores(truth, line), features.ends[:, 0]])
        first, spread = query.first_estimate
        # The mean is learned in the user's units, as that of square roots would be too low.
        targets = [
            *(z - features.estimate) / features.spread,
            (truth - first) / spread,
            (floor[query.channel] - first) / spread,
            spread * size[line],
        ]
        inputs = map(_as_bytes, (features.own, features.references))
        yield [*inputs, *(torch.from_numpy(x).float() for x in targets)]


def _as_bytes(features: np.ndarray) -> Tensor:
    return (torch.from_numpy(features) / _GRAIN).round_().clamp_(-127, 127).to(torch.int8)


def _sizes(history: History, series: int, channels: int) -> np.ndarray:
    """Weights for each line's errors in the user's units, alike for all channels."""
    known = history.known[: series * channels].reshape(series, channels)
    sizes = history.swing(np.arange(series * channels)).reshape(series, channels) * known
    for size, lines in zip(sizes.T, known.T, strict=True):
        if lines.any():
            size[lines] = influence(size[lines]) / np.median(size[lines])
    return sizes.ravel()
