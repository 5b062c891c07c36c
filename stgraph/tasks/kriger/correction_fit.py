"""Training the default network on real labels: sensors that are hidden at random."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.baselines import spatial
from stgraph.baselines.kriging import leave_one_out
from stgraph.baselines.layout import Layout
from stgraph.data.metrics import mae
from stgraph.tasks.kriger.classical import Classical
from stgraph.tasks.kriger.correction import Correction, candidates
from stgraph.tasks.kriger.features import EdgeUnits
from stgraph.tasks.kriger.holdout import Fold, pooled_mae
from stgraph.training.loop import train
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

MIN_SENSORS = 8
SCHEDULE = Schedule(
    steps=400, learning_rate=5e-3, warmup=0.03, weight_decay=0.1, clip=5.0, rounds=8, patience=3
)
_TRAINING_CELLS = 1 << 20
_BATCH_CELLS = 6144
_HIDDEN = 0.2  # of the sensors, at each step
_DROPPED = 0.15  # of the edges
_UNLINKED = 0.05  # of the nodes lose the user's edges, as a place may have none
_JITTER = 0.1  # of the edge features


class _Batch(NamedTuple):
    rows: Tensor
    hidden: Tensor
    linked: Tensor


class _Examples:
    """Training rows, with each reading's start estimate from the other sensors."""

    def __init__(
        self,
        model: Correction,
        ids: Sequence[str],
        values: np.ndarray,
        layout: Layout,
        classical: Classical,
        run: Run,
    ) -> None:
        usable = np.flatnonzero(np.count_nonzero(~np.isnan(values), axis=1) > 1)
        rows = np.sort(run.rng(1).permutation(usable)[: max(64, _TRAINING_CELLS // len(ids))])
        now = values[rows]
        mean, dispersion = _without_each(now)
        kriged = leave_one_out(now, layout.sensors, classical.universal)
        kriged = np.where(np.isnan(kriged), mean, kriged)
        start = model.start(now, kriged, layout, slice(None))
        model.error = 2 * mae(now, start) or model.deviation
        above = np.ma.median(np.ma.masked_invalid(now - mean), axis=0).filled(0.0)
        model.offsets = dict(zip(ids, above.tolist(), strict=True))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array[:, None]).to(run.device)

        self.known = tensor(~np.isnan(now)[..., None])
        self.truth = tensor(model.scaled(now)[..., None])
        self.features = tensor(model.features(ids, values, rows))
        # The start estimate, then its context: with the user's edges, and without them.
        self.linked, self.unlinked = (
            tensor(np.dstack([model.scaled(x), model.context(x, kriged, mean, dispersion)]))
            for x in (start, kriged)
        )
        self.edges = model.units.edges(layout, run.device)
        self.picks = candidates(len(ids), len(ids), run.device)

    def draw(self, rng: np.random.Generator, size: int) -> _Batch:
        steps, _, sensors, _ = self.known.shape
        arrays = (
            rng.integers(steps, size=size),
            rng.random((size, 1, sensors, 1), np.float32) < _HIDDEN,
            rng.random(sensors) >= _UNLINKED,
        )
        return _Batch._make(map(torch.from_numpy, arrays))

    def loss(self, member: Any, batch: _Batch, trained: Tensor) -> Tensor:
        rows, hidden, linked = batch
        graph, described = self.edges.described(linked)
        kept = graph.with_weight(graph.weight * (torch.rand_like(graph.weight) >= _DROPPED))
        graphs = member.edge_sets(kept, described + _JITTER * torch.randn_like(described))
        known, truth = self.known[rows], self.truth[rows]
        start = torch.where(linked[:, None], self.linked[rows], self.unlinked[rows])
        mask = known & ~hidden
        x = torch.where(mask, truth, start[..., :1])
        estimate = member(x, mask, graphs, self.features[rows], start[..., 1:], self.picks)
        scored = known & hidden & trained
        return ((estimate - truth).abs() * scored).sum() / scored.sum().clamp(min=1)


def _without_each(now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[R, N]` mean and deviation of the other sensors, so that no label leaks into them."""
    known, mean = ~np.isnan(now), spatial.network_mean(now)
    own = np.nan_to_num(now - mean)
    others = known.sum(1, keepdims=True) - known
    squares = np.square(own).sum(1, keepdims=True) - np.square(own)
    shift = -own / others
    return mean + shift, np.sqrt(np.maximum(squares / others - np.square(shift), 0))


def fit_correction(
    ids: Sequence[str],
    values: np.ndarray,
    layout: Layout,
    classical: Classical,
    folds: Sequence[Fold],
    *,
    follows_edges: bool,
    schedule: Schedule,
    batch_size: int | None,
    run: Run,
) -> tuple[Correction, list[np.ndarray]]:
    """Train one network for each fold, on the labels of the other sensors.

    Returns the model, and each fold's estimates by the network that never scored it. The networks
    stop together, at the step that is best over all folds: one fold alone is too noisy a judge.
    """
    model = Correction(
        EdgeUnits.fit(layout),
        follows_edges,
        centre=float(np.nanmean(values)),
        deviation=float(np.nanstd(values)) or 1.0,
        low=float(np.nanmin(values)),
        high=float(np.nanmax(values)),
    )
    examples = _Examples(model, ids, values, layout, classical, run)
    model.add_members(len(folds), run.device)
    trained = [torch.from_numpy(~fold.hidden[:, None]).to(run.device) for fold in folds]
    size = batch_size or min(max(_BATCH_CELLS // len(ids), 2), 128)

    held_out = []
    for fold in folds:
        now = fold.values[fold.rows]
        features = model.features(np.compress(~fold.hidden, ids), fold.values, fold.rows)  # type: ignore[arg-type]
        kriged = classical.estimate("universal-kriging", now, fold.layout)
        inputs = model.inputs(now, features, kriged, fold.layout, run.device)
        held_out.append(
            (inputs, model.units.edges(fold.layout, run.device).described(), now.shape[1])
        )

    def estimates(members: Any) -> list[np.ndarray]:
        return [
            model.correct(member, inputs, member.edge_sets(*described), sensors)
            for member, (inputs, described, sensors) in zip(members, held_out, strict=True)
        ]

    def loss(members: nn.ModuleList, batches: list[_Batch]) -> Tensor:
        return torch.stack(list(map(examples.loss, members, batches, trained))).sum()

    train(
        model.members,
        lambda step, rng: [examples.draw(rng, size) for _ in folds],
        loss,
        lambda members: pooled_mae(folds, estimates(members)),
        schedule,
        run,
    )
    with full_precision():
        return model, estimates(model.members)
