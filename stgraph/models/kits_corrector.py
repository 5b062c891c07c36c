"""KITS's layers as a correction to a classical estimate, for places that only listen."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.graph import Graph
from stgraph.nn.linear import linear
from stgraph.ops.aggregate import aggregate
from stgraph.ops.cosine_align import cosine_fuse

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

    def channels_first(self, x: Tensor, members: slice) -> Tensor:
        """`[M, ..., inputs]` to `[M, outputs, ...]`."""
        assert self.bias is not None
        y = torch.baddbmm(self.bias[members, :, None], self.weight[members], x.flatten(1, -2).mT)
        return y.unflatten(2, x.shape[1:-1])


class KITSCorrector(nn.Module):
    """Learns several edge sets, and from the neighbour means on them a correction that starts at 0.

    It has one STGC without temporal context and, with `rff`, a residual RFF. Unobserved nodes send
    nothing in either, so each one's estimate is independent of the others.

    Args:
        node_features: Channels that describe a reading, such as its recent course.
        context_features: Channels that describe the start estimate of an unobserved node.
        edge_features: Channels that describe an edge.
        messages: Learned channels that a sensor sends, beside its reading and a 1.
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
        messages: int = 6,
        rff: bool = True,
        members: int = 1,
        distribution: bool = False,
    ) -> None:
        super().__init__()
        self.members, self.distribution = members, distribution
        self.edge_hidden = _Linears(members, edge_features, _NARROW)
        self.edge_output = _Linears(members, _NARROW, edge_sets)
        self.message_hidden = _Linears(members, node_features, _NARROW)
        self.message_output = _Linears(members, _NARROW, messages)
        self.mix = _Linears(members, edge_sets * (messages + 2), width)
        self.own = _Linears(members, messages * rff + context_features, width, bias=False)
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
        start: Tensor | None = None,
    ) -> Tensor:
        """The corrected `x`, which is meaningful where `mask` is false.

        Args:
            x: `[M or 1, T, N, 1]`: the reading where `mask` is true, the start estimate elsewhere.
            graphs: From `edge_sets`.
            features: `[M or 1, T, S, F]`, finite, of the first S nodes. No other is observed.
            context: `[M or 1, T, N, G]`, finite, read where `mask` is false.
            candidates: `[N]`, the sensors that RFF may pick; all by default.
            start: `[M or 1, T, R, 1]`, the start estimates of the last R nodes, to correct in place
                of `x`; `context` is then of those nodes too. Without RFF no node hears itself, so
                an observed one is estimated from the others. With RFF, R must be N.
        """
        message = self.message_output(self.message_hidden(features, members).relu_(), members)
        given = x, mask, context, x if start is None else start
        x, mask, context, start = (each.expand(len(message), -1, -1, -1) for each in given)
        senders, observed = message.shape[2], mask[..., 0]
        others = (0, 0, 0, x.shape[2] - senders)
        readings = x[:, :, :senders]
        sent = F.pad(torch.cat([readings, torch.ones_like(readings), message], -1), others)
        first = x.shape[2] - start.shape[2]
        means = torch.cat([aggregate(sent, g, mask=observed)[:, :, first:] for g in graphs], -1)
        # Differences, not levels: they carry over to readings outside the range of training.
        pull = means[..., :: sent.shape[-1]]
        pull -= means[..., 1 :: sent.shape[-1]].detach().clone() * start
        if self.fuse is not None:
            own = F.pad(message * mask[:, :, :senders], others)
            context = torch.cat([own, context * ~mask], -1)
        z = self.mix(means, members).add_(self.own(context, members)).relu_()
        if self.fuse is not None:
            picks = observed if candidates is None else observed & candidates
            match = cosine_fuse(z, observed, candidates=picks)
            z = z + self.fuse(torch.cat([z, match], -1), members).relu_()
        # With the few channels first, what follows runs along the many cells.
        output = self.output.channels_first(self.hidden(z, members).relu_(), members)
        count = 1 + self.distribution
        heads, tails = output.tensor_split([count * (1 + len(graphs))], 1)
        shifts, gains = heads.unflatten(1, (count, -1)).tensor_split([1], 2)
        corrections = shifts[:, :, 0] + (gains * pull.movedim(-1, 1).contiguous()[:, None]).sum(2)
        parts = [start.movedim(-1, 1) + corrections[:, :1], corrections[:, 1:], F.softplus(tails)]
        return torch.cat(parts, 1).movedim(1, -1)
