"""KITS's layers as a correction to a classical estimate, for places that only listen."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.linear import linear
from stgraph.ops.aggregate import aggregate
from stgraph.ops.cosine_align import cosine_fuse

_SENT = 6  # with the reading and a 1, a message fills one 8-lane vector
_NARROW = 16
ALL = slice(None)


class _Linears(nn.Module):
    """A linear layer for each member, along the first axis. A lone member takes any shape."""

    def __init__(self, members: int, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-bound, bound))
        offsets = torch.empty(members, outputs).uniform_(-bound, bound)
        self.bias = nn.Parameter(offsets) if bias else None

    def forward(self, x: Tensor, members: slice) -> Tensor:
        weight, bias = self.weight[members], None if self.bias is None else self.bias[members]
        if len(weight) == 1:
            return linear(x, weight[0], None if bias is None else bias[0])
        flat = x.flatten(1, -2).expand(len(weight), -1, -1)
        y = flat @ weight.mT if bias is None else torch.baddbmm(bias[:, None], flat, weight.mT)
        return y.unflatten(1, x.shape[1:-1])


class KITSCorrector(nn.Module):
    """Learns several edge sets, and from the neighbour means on them a correction that starts at 0.

    It has one STGC without temporal context, and a residual RFF. Unobserved nodes send nothing in
    either, so each one's estimate is independent of the others.

    Args:
        node_features: Channels that describe a reading, such as its recent course.
        context_features: Channels that describe the start estimate of an unobserved node.
        edge_features: Channels that describe an edge.
        members: Independent networks that run in one pass, as the first axis of every tensor.
        distribution: Whether to give four channels: the corrected `x`, a second correction for
            the mean, and the distances to a lower and to an upper quantile.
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
        members: int = 1,
        distribution: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.distribution = members, distribution
        self.edge_hidden = _Linears(members, edge_features, _NARROW)
        self.edge_output = _Linears(members, _NARROW, edge_sets)
        self.message_hidden = _Linears(members, node_features, _NARROW)
        self.message_output = _Linears(members, _NARROW, _SENT)
        self.mix = _Linears(members, edge_sets * (_SENT + 2), width)
        self.own = _Linears(members, _SENT + context_features, width, bias=False)
        self.fuse = _Linears(members, 2 * width, width) if rff else None
        self.hidden = _Linears(members, width, width)
        # For each correction a shift, and a gain on each edge set; then the two quantiles.
        self.output = _Linears(
            members, width, (1 + edge_sets) * (1 + distribution) + 2 * distribution
        )
        for weight in self.output.parameters():
            nn.init.zeros_(weight)

    def edge_sets(self, graph: Graph, features: Tensor, members: slice = ALL) -> list[Graph]:
        """`graph`, its weights rescaled by learned functions of `features` `[M or 1, E, F]`."""
        hidden = self.edge_hidden(features, members).relu_()
        factors = (2 * self.edge_output(hidden, members)).clamp(-12, 12).exp()
        weights = (factors.movedim(-1, 0) * graph.weight).contiguous()
        return [graph.with_weight(x.flatten() if len(x) == 1 else x[..., None, :]) for x in weights]

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        graphs: list[Graph],
        features: Tensor,
        context: Tensor,
        candidates: Tensor | None = None,
        members: slice = ALL,
    ) -> Tensor:
        """The corrected `x`, which is meaningful where `mask` is false.

        Args:
            x: `[M or 1, T, N, 1]`: the reading where `mask` is true, the start estimate elsewhere.
            graphs: From `edge_sets`.
            features: `[M or 1, T, S, F]`, finite, of the first S nodes. No other is observed.
            context: `[M or 1, T, N, G]`, finite, read where `mask` is false.
            candidates: `[N]`, the sensors that RFF may pick; all by default.
        """
        message = self.message_output(self.message_hidden(features, members).relu_(), members)
        x, mask, context = (each.expand(len(message), -1, -1, -1) for each in (x, mask, context))
        senders, observed = message.shape[2], mask[..., 0]
        others = (0, 0, 0, x.shape[2] - senders)
        readings = x[:, :, :senders]
        sent = F.pad(torch.cat([readings, torch.ones_like(readings), message], -1), others)
        means = torch.cat([aggregate(sent, graph, mask=observed) for graph in graphs], -1)
        # Differences, not levels: they carry over to readings outside the range of training.
        pull = means[..., :: _SENT + 2]
        pull -= means[..., 1 :: _SENT + 2].detach().clone() * x
        own = torch.cat([F.pad(message * mask[:, :, :senders], others), context * ~mask], -1)
        z = self.mix(means, members).add_(self.own(own, members)).relu_()
        if self.fuse is not None:
            picks = observed if candidates is None else observed & candidates
            match = cosine_fuse(z, observed, candidates=picks)
            z = z + self.fuse(torch.cat([z, match], -1), members).relu_()
        output = self.output(self.hidden(z, members).relu_(), members)
        count = 1 + self.distribution
        heads = output[..., : count * (1 + len(graphs))].unflatten(-1, (count, -1))
        corrections = heads[..., 0] + (heads[..., 1:] * pull[..., None, :]).sum(-1)
        parts = [x + corrections[..., :1], corrections[..., 1:]]
        if self.distribution:
            parts.append(F.softplus(output[..., -2:].contiguous()))
        return torch.cat(parts, -1)
