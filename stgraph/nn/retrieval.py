"""ReTime's relational retrieval: choose references from a graph, not from the readings."""

import torch
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.ops.rwr import rwr_attached_topk, rwr_topk


class RelationalRetrieval(nn.Module):
    """The `k` nodes that a random walk with restart from the target visits most.

    Both forms return `(score, index)`, each `[Q, k]` and best first. Slots beyond what can be
    reached hold `(0, -1)`. Only nodes in `allowed [N]` are returned; the walk passes all.
    With `first_order` the scores are the target's own edge weights, and there is no walk.
    """

    def __init__(self, k: int = 10, restart: float = 0.1, *, first_order: bool = False) -> None:
        super().__init__()
        self.k, self.restart, self.first_order = k, restart, first_order

    def forward(
        self, graph: Graph, nodes: Tensor, allowed: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """References for the graph's own `nodes [Q]`, each from among the others."""
        if not self.first_order:
            return rwr_topk(graph, nodes, self.k, restart=self.restart, allowed=allowed)
        ptr, node, edge = graph.outgoing
        first, degree = ptr[nodes, None], (ptr[nodes + 1] - ptr[nodes])[:, None]
        slots = torch.arange(int(degree.max()) if len(nodes) else 0, device=nodes.device)
        entries = (first + slots).where(slots < degree, 0)
        others = (slots < degree) & (node[entries] != nodes[:, None])
        return self._heaviest(graph.weight[edge[entries]] * others, node[entries].long(), allowed)

    def attach(
        self,
        graph: Graph,
        relations: Tensor,
        nodes: Tensor | None = None,
        allowed: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """References for new series with `relations [Q, N]`, or `[Q, M]` to `nodes [Q, M]`."""
        if not self.first_order:
            return rwr_attached_topk(
                graph, relations, self.k, nodes=nodes, restart=self.restart, allowed=allowed
            )
        if nodes is None:
            nodes = torch.arange(graph.num_nodes, device=graph.device).expand_as(relations)
        return self._heaviest(relations * (nodes >= 0), nodes, allowed)

    def _heaviest(
        self, weights: Tensor, nodes: Tensor, allowed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if allowed is not None:
            weights = weights * allowed[nodes]
        weights, nodes = (nn.functional.pad(part, (0, self.k)) for part in (weights, nodes))
        score, order = (part[:, : self.k] for part in weights.sort(descending=True, stable=True))
        return score, nodes.gather(1, order).where(score > 0, -1)
