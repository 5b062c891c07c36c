"""What the default network learns from: real readings, each estimated from the other sensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines import spatial
from stgraph.baselines.kriging import leave_one_out
from stgraph.core.method import TAIL
from stgraph.jobs.kriging.methods.kriging import Kriging
from stgraph.jobs.kriging.methods.network.fitted import Correction
from stgraph.jobs.kriging.query import Sample, Steps
from stgraph.models.kits_corrector import KITSCorrector

_TRAINING_CELLS = 1 << 19
_FEWEST_ROWS = 64
_DROPPED = 0.18  # of the edges
_UNLINKED = 0.05  # of the nodes lose the user's edges, as a place may have none
_JITTER = 0.1  # of the edge features
_LINKED_NOISE = 2.0  # times both, with the user's edges, by which a network can tell sensors apart
_MEAN_WEIGHT = 0.1  # in the loss, beside the median's 1
_TAIL_WEIGHT = 0.3


class LeftOut(NamedTuple):
    """`[R, N]` at `rows`, on the kriging's scale: each reading, and what the others say of it.

    `readings`, and with roots `kriged_mean`, are on the scale of `Kriging.readings`.
    """

    rows: np.ndarray
    readings: np.ndarray
    now: np.ndarray
    kriged: np.ndarray
    kriged_mean: np.ndarray | None
    mean: np.ndarray
    dispersion: np.ndarray

    @classmethod
    def draw(cls, sample: Sample, kriging: Kriging, rng: np.random.Generator) -> "LeftOut":
        count = max(_FEWEST_ROWS, _TRAINING_CELLS // len(sample.ids))
        rows = np.sort(rng.permutation(sample.series.working)[:count])
        steps = Steps(sample.ids, sample.series, rows, inputs=sample.inputs)
        sensors = sample.layout.sensors
        readings = kriging.readings(steps, sensors)
        now = kriging.form(readings)
        mean, dispersion = _without_each(now)
        values = np.vstack([now, readings]) if kriging.roots else now
        kriged, *raw = np.split(
            leave_one_out(values, sensors, kriging.variogram), 1 + kriging.roots
        )
        now = np.where(np.isnan(kriged), np.nan, now)  # a lone reading teaches nothing
        kriged = np.where(np.isnan(kriged), mean, kriged)
        return cls(rows, readings, now, kriged, raw[0] if raw else None, mean, dispersion)


def _without_each(now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[R, N]` mean and deviation of the other sensors, so that no label leaks into them."""
    known, mean = ~np.isnan(now), spatial.moments(now)[0]
    own = np.nan_to_num(now - mean)
    others = np.maximum(known.sum(1, keepdims=True) - known, 1)
    squares = np.square(own).sum(1, keepdims=True) - np.square(own)
    shift = -own / others
    return mean + shift, np.sqrt(np.maximum(squares / others - np.square(shift), 0))


class Examples:
    """The training rows on the device.

    Args:
        scored: `[teacher, N]`, the sensors on which each member is scored. One further member, the
            student, learns the teachers' mean.
    """

    def __init__(
        self,
        model: Correction,
        sample: Sample,
        left: LeftOut,
        starts: tuple[np.ndarray, np.ndarray],
        scored: np.ndarray,
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(model.device)

        def described(start: np.ndarray, mean: np.ndarray) -> Tensor:
            """The start of the median, that of the mean, and their context."""
            context = model.context(start, left.kriged, left.mean, left.dispersion)
            parts = [model.scaled(start), model.scaled(mean), np.nan_to_num(context)]
            return tensor(np.dstack(parts))

        self.known = tensor(~np.isnan(left.now)[..., None])
        self.truth = tensor(model.scaled(left.now)[..., None])
        self.features = tensor(model.features(sample.ids, sample.series, left.rows, left.now))
        self.linked = described(*starts)
        self.unlinked = None
        if model.follows_edges:
            unlinked = model.starts(left.readings, left.kriged, left.kriged_mean, None)
            self.unlinked = described(*unlinked)
        self.edges = model.units.edges(sample.layout, np.arange(len(sample.ids)), model.device)
        self.scored = tensor(scored[:, None, :, None])
        self.has_student = model.network.members > len(scored)
        self.has_links = sample.layout.edges is not None
        # Where the network works on roots, a mean has to be that of their squares.
        self.origin = model.centre / model.error if model.kriging.roots else None
        misses = (self._readings(self.truth) - self._readings(self.linked[..., 1:2])) * self.known
        self.mean_error = (misses.square().sum() / self.known.sum().clamp(min=1)).sqrt() + 1e-6

    def _readings(self, x: Tensor) -> Tensor:
        return x if self.origin is None else (x + self.origin) * (x + self.origin).abs()

    def draw(self, rng: np.random.Generator, size: int) -> Tensor:
        """The rows of a batch. A student has to see what its teachers see."""
        shape = 1 if self.has_student else len(self.scored), size
        return torch.from_numpy(rng.integers(len(self.known), size=shape))

    def loss(self, network: KITSCorrector, rows: Tensor) -> Tensor:
        known, truth, start = self.known[rows], self.truth[rows], self.linked[rows]
        linked, noise = None, _LINKED_NOISE if self.has_links else 1.0
        if self.has_links:
            linked = torch.rand(len(rows), known.shape[2], device=rows.device) >= _UNLINKED
        if linked is not None and self.unlinked is not None:
            start = torch.where(linked[:, None, :, None], start, self.unlinked[rows])
        graph, described = self.edges.described(linked)
        kept = torch.rand(len(rows), graph.capacity, device=rows.device) >= noise * _DROPPED
        described = described + noise * _JITTER * torch.randn_like(described)
        graphs = network.edge_sets(graph.with_weight(graph.weight * kept), described)
        features = self.features[rows]
        found = network(truth, known, graphs, features, start[..., 2:], start=start[..., :1])

        teachers = found[: len(self.scored)]
        median, shift, below, above = teachers.split(1, -1)
        weight = (known & self.scored).float()
        weight = weight / weight.sum((1, 2, 3), keepdim=True).clamp(min=1)
        error = truth - median
        tails = _pinball(error.detach() + below, TAIL) + _pinball(error.detach() - above, 1 - TAIL)
        misses = (self._readings(start[..., 1:2] + shift) - self._readings(truth)) / self.mean_error
        each = error.abs() + _TAIL_WEIGHT * tails + _MEAN_WEIGHT * misses.square()
        total = (each * weight).sum()
        if self.has_student:
            apart = (found[-1:] - teachers.detach().mean(0)).abs()
            total = total + (apart * known).sum() / known.sum().clamp(min=1)
        return total


def _pinball(error: Tensor, p: float) -> Tensor:
    return torch.maximum(p * error, (p - 1) * error)
