"""The batches of the published KITS recipe: increment or decrement training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.data.spans import spans
from stgraph.errors import option
from stgraph.graph import Graph
from stgraph.models.kits import KITS, kits_loss
from stgraph.ops.virtual_nodes import add_virtual_nodes
from stgraph.training import memory
from stgraph.training.batch import Pieces
from stgraph.training.schedule import Schedule

_FINAL_RATE = 1e-4
_SHARE_NOISE = 0.05
_BYTES_PER_CELL = 8192  # the activations of both passes and their gradients, in float32
_CPU_CELLS = 6144  # in one piece, whose activations then stay in the cache


@dataclass(frozen=True)
class PaperSettings:
    """The published settings; `Kriger` describes them."""

    window: int = 24
    batch_size: int = 32
    steps: int = 48_000
    learning_rate: float = 2e-4
    unobserved: float = 0.5
    increment: bool = True
    ncr: bool = True
    early_stopping: bool = True

    @property
    def schedule(self) -> Schedule:
        return Schedule(
            steps=self.steps,
            learning_rate=self.learning_rate,
            final_rate=min(_FINAL_RATE / self.learning_rate, 1),
            rounds=20,
            patience=10,
            bfloat16=True,
        )


class Piece(NamedTuple):
    """Some windows of a batch, as drawn on the host.

    Attributes:
        rows: `[B, window]`.
        shown: `[N]`, false for the sensors that decrement training hides.
        graph, real, totals: As for `kits_loss`.
    """

    rows: Tensor
    shown: Tensor | None
    graph: Graph
    real: Tensor | None
    totals: Tensor


def pad_nodes(x: Tensor, graph: Graph) -> Tensor:
    """`x` `[B, T, N, 1]` with NaN for the graph's further nodes."""
    return torch.nn.functional.pad(x, (0, 0, 0, graph.num_nodes - x.shape[2]), value=torch.nan)


class PaperBatches:
    """Random windows of `series` `[T, N, 1]`, on a new graph at each step.

    With `fixed_size`, the default on a GPU, graphs are padded so that steps can be replayed.
    """

    def __init__(
        self, series: Tensor, graph: Graph, settings: PaperSettings, fixed_size: bool | None = None
    ) -> None:
        self._series, self._graph, self._settings = series, graph, settings
        self._fixed_size = series.is_cuda if fixed_size is None else fixed_size
        self._offsets = np.arange(min(settings.window, len(series)))
        virtual = self._unobserved(_SHARE_NOISE) if settings.increment else 0
        self._most_nodes = graph.num_nodes + virtual
        cells = len(self._offsets) * self._most_nodes
        what = f"one window of {len(self._offsets)} steps at {self._most_nodes:,} nodes"
        way_out = f"shorten {option('window')}, lower {option('unobserved')}, or use the default"
        memory.require(cells * _BYTES_PER_CELL, series.device, what, way_out)
        room = (
            memory.total_bytes(series.device) / 3 / memory.planned(_BYTES_PER_CELL, series.device)
        )
        self._readings_per_row = (~series.isnan()).sum((1, 2)).cpu().numpy()
        self._windows = (int(room) if series.is_cuda else _CPU_CELLS) // cells

    def _unobserved(self, noise: float) -> int:
        """How many nodes to add, or how many sensors to hide."""
        share = min(max(self._settings.unobserved + noise, 0.01), 0.95)
        odds = share / (1 - share) if self._settings.increment else share
        return max(1, round(odds * self._graph.num_nodes))

    def _grow(self, count: int, rng: np.random.Generator) -> tuple[Graph, Tensor | None]:
        grown = add_virtual_nodes(self._graph, count, seed=int(rng.integers(2**62)))
        if not self._fixed_size:
            return grown, None
        padded = Graph.from_edges(
            grown.edge_index,
            grown.weight,
            num_nodes=self._most_nodes,
            capacity=1 << grown.capacity.bit_length(),
        )
        return padded, torch.arange(self._most_nodes) < grown.num_nodes

    def draw(self, step: int, rng: np.random.Generator) -> Pieces:
        count = self._unobserved(rng.uniform(-_SHARE_NOISE, _SHARE_NOISE))
        graph, real, nodes = self._graph, None, self._graph.num_nodes
        # The graph comes first: the host builds it while a GPU still runs the step before.
        if self._settings.increment:
            (graph, real), nodes = self._grow(count, rng), nodes + count
        starts = len(self._series) - len(self._offsets) + 1
        rows = rng.integers(starts, size=(self._settings.batch_size, 1)) + self._offsets
        totals = torch.from_numpy(np.array([self._readings_per_row[rows].sum(), rows.size * nodes]))
        shown = None
        if not self._settings.increment:
            shown = torch.from_numpy(rng.permutation(nodes) >= count)
        return Pieces(
            Piece(torch.from_numpy(rows[s]), shown, graph, real, totals)
            for s in spans(len(rows), self._windows)
        )

    def loss(self, network: KITS, piece: Piece) -> Tensor:
        rows, shown, graph, real, totals = piece
        x = pad_nodes(self._series[rows], graph)
        labelled, cycle = ~x.isnan(), float(self._settings.ncr)
        mask = labelled if shown is None else labelled & shown[:, None]
        return kits_loss(network, x, mask, graph, real, totals, labelled=labelled, cycle=cycle)
