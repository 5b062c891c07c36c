"""Training the default network on real labels: sensors that are hidden at random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stgraph.baselines import spatial
from stgraph.baselines.kriging import leave_one_out
from stgraph.baselines.layout import SiteLayout
from stgraph.core.method import Estimate, NotApplicable, Split, Trained
from stgraph.data.metrics import mae
from stgraph.jobs.kriging.folds import pooled_mae
from stgraph.jobs.kriging.methods.base import KrigingMethod
from stgraph.jobs.kriging.methods.kriging import Kriging
from stgraph.jobs.kriging.methods.means import FittedEdgeMean
from stgraph.jobs.kriging.methods.network.features import EdgeUnits
from stgraph.jobs.kriging.methods.network.fitted import Correction, build_members, candidates
from stgraph.jobs.kriging.query import Query, Sample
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
        layout: SiteLayout,
        run: Run,
    ) -> None:
        usable = np.flatnonzero(np.count_nonzero(~np.isnan(values), axis=1) > 1)
        rows = np.sort(run.rng(1).permutation(usable)[: max(64, _TRAINING_CELLS // len(ids))])
        now = values[rows]
        mean, dispersion = _without_each(now)
        kriged = leave_one_out(now, layout.sensors, model.kriging.variogram)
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


@dataclass(frozen=True)
class Network(KrigingMethod):
    steps: int = SCHEDULE.steps
    learning_rate: float = SCHEDULE.learning_rate
    batch_size: int | None = None

    summary: ClassVar[str] = "A network that corrects kriging, or the mean along the edges"
    baseline: ClassVar[bool] = False
    biased: ClassVar[bool] = True
    uses_covariates: ClassVar[bool] = True
    uses_edges: ClassVar[bool] = True

    def fit(self, split: Split[Sample, Query], run: Run) -> Trained:
        """Train one network for each fold, on the labels of the other sensors.

        The networks stop together, at the step that is best over all folds: one fold alone is too
        noisy a judge.
        """
        sample, folds = split.data, split.folds
        ids, values, layout = sample.ids, sample.values, sample.layout
        if len(ids) < MIN_SENSORS or not folds:
            raise NotApplicable(f"the network needs {MIN_SENSORS} sensors that read at one time")
        kriged = [Kriging(fold.data.universal).predict(fold.query).mean for fold in folds]
        linked = [FittedEdgeMean(sample.width).predict(fold.query).mean for fold in folds]
        model = Correction(
            kriging=Kriging(sample.universal),
            units=EdgeUnits.fit(layout),
            follows_edges=layout.edges is not None
            and pooled_mae(folds, linked) < pooled_mae(folds, kriged),
            centre=float(np.nanmean(values)),
            deviation=float(np.nanstd(values)) or 1.0,
            low=float(np.nanmin(values)),
            high=float(np.nanmax(values)),
        )
        examples = _Examples(model, ids, values, layout, run)
        model.members = build_members(len(folds), model.units.count).to(run.device)
        shown = [~np.isin(np.arange(len(ids)), fold.sensor) for fold in folds]
        trained = [torch.from_numpy(each[:, None]).to(run.device) for each in shown]
        size = self.batch_size or min(max(_BATCH_CELLS // len(ids), 2), 128)

        held_out = []
        for fold, start in zip(folds, kriged, strict=True):
            steps, around = fold.query.steps, fold.query.layout
            features = model.features(steps.ids, steps.values, steps.rows)
            inputs = model.inputs(steps.now, features, start, around, run.device)
            described = model.units.edges(around, run.device).described()
            held_out.append((inputs, described, len(steps.ids)))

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
            replace(SCHEDULE, steps=self.steps, learning_rate=self.learning_rate),
            run,
        )
        with full_precision():
            return Trained([Estimate(each) for each in estimates(model.members)], lambda: model)
