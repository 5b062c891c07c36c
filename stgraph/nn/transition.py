"""The learned transition matrices that TADG gives and DPGC follows, dense or sparse."""

from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.graph import Graph
from stgraph.ops.aggregate import aggregate


class SparseTransition(NamedTuple):
    """One matrix `D⁻¹(A + I)` per window, by its edges and its diagonal."""

    graph: Graph  # with weights [B, E]
    own: Tensor  # [B, N]

    def to_dense(self) -> Tensor:
        """`[B, N, N]`; row i is what i receives."""
        return self.graph.to_dense().mT + self.own.diag_embed()


Transition = Tensor | SparseTransition


def propagate(transition: Transition, state: Tensor) -> Tensor:
    """The product of the transition matrices and `state`, `[B, N, C]`."""
    if isinstance(transition, Tensor):
        return torch.bmm(transition, state)
    received = aggregate(state, transition.graph, normalize=False)
    return torch.addcmul(received, transition.own.unsqueeze(-1).to(state.dtype), state)
