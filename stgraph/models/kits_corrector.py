"""KITS's layers as a correction to a classical estimate, for places that only listen."""

import torch
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.linear import Linear
from stgraph.nn.rff import RFF
from stgraph.nn.stgc import STGC

_SENT = 6  # with the reading and a 1, a message fills one 8-lane vector


class KITSCorrector(nn.Module):
    """Learns several edge sets, and from the neighbour means on them a correction that starts at 0.

    Unobserved nodes send nothing, in STGC or in RFF, so each one's estimate is independent of
    the others.

    Args:
        node_features: Channels that describe a reading, such as its recent course.
        context_features: Channels that describe the start estimate of an unobserved node.
        edge_features: Channels that describe an edge.
    """

    def __init__(
        self,
        node_features: int,
        context_features: int,
        edge_features: int,
        *,
        width: int = 32,
        edge_sets: int = 4,
        rff: bool = True,
    ) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            nn.Linear(edge_features, 16), nn.ReLU(), nn.Linear(16, edge_sets)
        )
        self.message = nn.Sequential(Linear(node_features, 16), nn.ReLU(), Linear(16, _SENT))
        self.stgc = STGC(_SENT + 2, width, reach=0, direction="in", edge_sets=edge_sets)
        self.own = Linear(_SENT + context_features, width, bias=False)
        self.fusion = RFF(width) if rff else None
        self.hidden = Linear(width, width)
        self.output = Linear(width, 1 + edge_sets)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def edge_sets(self, graph: Graph, features: Tensor) -> list[Graph]:
        """`graph` with its weights rescaled by learned functions of the `features` `[E, F]`."""
        factors = (2 * self.weigh(features)).clamp(-12, 12).exp()
        return [graph.with_weight(weight) for weight in (factors.T * graph.weight).contiguous()]

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        graphs: list[Graph],
        features: Tensor,
        context: Tensor,
        candidates: Tensor | None = None,
    ) -> Tensor:
        """The corrected `x`, which is meaningful where `mask` is false.

        Args:
            x: `[B, T, N, 1]`: the reading where `mask` is true, the start estimate elsewhere.
            graphs: From `edge_sets`.
            features: `[B, T, N, F]`, finite, read where `mask` is true.
            context: `[B, T, N, G]`, finite, read where `mask` is false.
            candidates: `[N]`, the sensors that RFF may pick; all by default.
        """
        observed = mask[..., 0]
        message = self.message(features)
        sent = torch.cat([x, torch.ones_like(x), message], -1)
        means = self.stgc.gather(sent, graphs, observed).unflatten(-1, (len(graphs), -1))
        reading, reached, rest = means.split([1, 1, _SENT], -1)
        # Differences, not levels: they carry over to readings outside the range of training.
        pull = reading - reached * x.unsqueeze(-1)
        gathered = torch.cat([pull, reached, rest], -1).flatten(-2)
        own = torch.cat([message * mask, context * ~mask], -1)
        z = (self.stgc.mix(gathered) + self.own(own)).relu_()
        if self.fusion is not None:
            z = z + self.fusion(
                z, observed, observed if candidates is None else observed & candidates
            )
        shift, gains = self.output(self.hidden(z).relu_()).split([1, len(graphs)], -1)
        return x + shift + (gains * pull[..., 0]).sum(-1, keepdim=True)
