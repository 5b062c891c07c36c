"""Each target's candidates for references, from the graph of related series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from stgraph.core.records import record
from stgraph.errors import InputError
from stgraph.graph import Graph
from stgraph.nn.retrieval import RelationalRetrieval


class Candidates(NamedTuple):
    """`[N, M]`, best first."""

    scores: Tensor
    series: Tensor  # -1 for none
    links: Tensor  # the weight of a direct edge, against the heaviest of all


@record("borrowing.search")
@dataclass(frozen=True)
class Search:
    """How references are found, and in how many views they are read."""

    references: int
    restart: float
    views: int = 1
    first_order: bool = False

    def run(
        self, links: sparse.csr_array, nodes: np.ndarray, lends: Tensor, targets: np.ndarray
    ) -> Candidates:
        """Walk among `nodes` from each of `targets`, to those that `lends` marks."""
        # Twice as many as needed, since some have no readings where a window looks.
        walk = RelationalRetrieval(2 * self.references, self.restart, first_order=self.first_order)
        inner, outer = np.flatnonzero(nodes), np.flatnonzero(targets & ~nodes)
        within = links[inner][:, inner]
        graph = Graph.from_scipy(within.maximum(within.T).astype(np.float32))
        scores = torch.zeros(len(nodes), walk.k)
        index = torch.full(scores.shape, -1)
        seeds = np.flatnonzero(targets[inner])
        scores[inner[seeds]], index[inner[seeds]] = walk(graph, torch.tensor(seeds), lends[inner])
        relations = links[outer][:, inner].tocoo()
        if relations.nnz:
            slot = pd.Series(relations.row).groupby(relations.row).cumcount().to_numpy()
            weight = np.zeros((len(outer), slot.max() + 1), np.float32)
            node = np.full(weight.shape, -1)
            weight[relations.row, slot], node[relations.row, slot] = relations.data, relations.col
            scores[outer], index[outer] = walk.attach(
                graph, torch.from_numpy(weight), torch.from_numpy(node), lends[inner]
            )
        if scores.isnan().any():
            raise InputError("edge weights must be finite and not negative")
        series = torch.from_numpy(inner)[index].where(index >= 0, -1)
        return Candidates(scores.double(), series, _direct_weights(links, nodes, series))


def _direct_weights(links: sparse.csr_array, nodes: np.ndarray, candidates: Tensor) -> Tensor:
    rows = np.arange(len(nodes)).repeat(candidates.shape[1])
    weights = links.maximum(links.T)[rows, candidates.numpy().flatten()]
    relative = torch.tensor(weights / (links[nodes].max() or 1.0)).clamp(max=1).float()
    return relative.view(candidates.shape) * (candidates >= 0)
