"""The paper's TPGCN as a researcher would write it: dense scores, separate convolutions.

Tensors are `[batch, channel, node, time]`. `copy_weights` gives it those of `stgraph.models.TPGCN`,
so that the two can be checked against each other.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.models.tpgcn import TPGCN

WIDTHS = (2, 3, 6, 7)


class Graph(nn.Module):
    def __init__(self, nodes: int, window: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(nodes, 10))
        self.summary = nn.Sequential(nn.Linear(window, 10), nn.LayerNorm(10))
        self.from_embedding, self.from_summary = nn.Linear(10, 30), nn.Linear(10, 20)
        self.summary_gain = nn.Parameter(torch.zeros(10))
        self.value_gain = nn.Parameter(torch.zeros(nodes, 10))
        self.fused_norm = nn.LayerNorm(10)
        self.query, self.key = nn.Linear(10, 32), nn.Linear(10, 32)
        self.norms = nn.ModuleList(nn.LayerNorm(nodes) for _ in range(4))
        self.excite = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 3), nn.Sigmoid())
        self.hidden, self.output = nn.Linear(3, 32), nn.Linear(32, 1)

    def forward(self, x: Tensor) -> Tensor:
        e, s = self.embedding.expand(len(x), -1, -1), self.summary(x)
        e_z, e_r, e_h = self.from_embedding(e).chunk(3, -1)
        s_r, s_h = self.from_summary(s).chunk(2, -1)
        z = torch.sigmoid(e_z + e + s + self.summary_gain * s)
        h = torch.tanh(s_h + torch.sigmoid(s_r + e_r) * e_h)
        f = self.fused_norm(z * e + (1 - z) * h + e)
        q, k = (
            F.leaky_relu(project(f)).unflatten(-1, (4, 8)).transpose(1, 2)
            for project in (self.query, self.key)
        )
        v = f + self.value_gain * f.sum(-1, keepdim=True)
        raw = e @ e.mT, s @ s.mT, (q @ k.mT).sum(1) / 8**0.5, v @ v.mT
        static, dynamic, heads, values = (n(r) for n, r in zip(self.norms, raw, strict=True))
        scores = torch.stack([static, dynamic, heads + values], -1)
        scores = scores + scores * self.excite(scores.mean((1, 2)))[:, None, None]
        logits = self.output(self.hidden(scores).relu()).squeeze(-1)
        if self.training:
            soft = torch.sigmoid((logits + torch.logit(torch.rand_like(logits), 1e-7)) / 0.5)
            edges = (soft > 0.5).float() + soft - soft.detach()
        else:
            edges = logits.sigmoid()
        eye = torch.eye(x.shape[1], device=x.device)
        edges = edges * (1 - eye) + eye
        return edges / edges.sum(-1, keepdim=True)


class Key(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix, self.reduce = nn.Conv2d(32, 32, 1, bias=False), nn.Conv2d(32, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.reduce(x + self.mix(x)).mean(-1, keepdim=True)


class Layer(nn.Module):
    def __init__(self, nodes: int, steps: int, window: int) -> None:
        super().__init__()
        self.steps = steps
        self.filters = nn.ModuleList(nn.Conv2d(32, 8, (1, width)) for width in WIDTHS)
        self.gates = nn.ModuleList(nn.Conv2d(32, 8, (1, width)) for width in WIDTHS)
        self.query = nn.Linear(3 * window, 1)
        self.neighbour_keys = nn.ModuleList(Key() for _ in range(2))
        self.own_keys = nn.ModuleList(Key() for _ in range(2))
        self.output = nn.Conv2d(96, 32, 1)
        self.norm = nn.LayerNorm((32, nodes, steps))

    def forward(self, x: Tensor, p: Tensor, own: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        signal, gate = (
            torch.cat([conv(x)[..., -self.steps :] for conv in convs], 1)
            for convs in (self.filters, self.gates)
        )
        states, query = [signal.tanh() * gate.sigmoid()], self.query(raw)[:, None]
        for onward, home in zip(self.neighbour_keys, self.own_keys, strict=True):
            u = torch.einsum("bij,bcjt->bcit", p, states[-1])
            a, b = torch.stack([query + onward(u), query + home(own)]).tanh().softmax(0)
            states.append(a * u + b * own)
        out = F.dropout(self.output(torch.cat(states, 1)), 0.3, self.training)
        return self.norm(out + x[..., -self.steps :]), states[0]


class PlainTPGCN(nn.Module):
    """12 steps in and 12 out, with five-minute slots."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
        self.graph = Graph(nodes, 12)
        self.embed = nn.Linear(36, 32)
        self.tables = nn.ModuleList(nn.Embedding(rows, 32) for rows in (nodes, 288, 7))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.15), nn.Linear(128, 128))
            for _ in range(3)
        )
        self.project = nn.Linear(128, 32)
        self.start = nn.Conv2d(1, 32, 1)
        self.layers = nn.ModuleList(Layer(nodes, steps, 12) for steps in (7, 1))
        shapes = (1, 13), (32, 7), (32, 1), (32, 1)
        self.skips = nn.ModuleList(nn.Conv2d(c, 256, (1, steps)) for c, steps in shapes)
        self.hidden, self.output = nn.Conv2d(256, 512, 1), nn.Conv2d(512, 12, 1)

    def forward(self, x: Tensor, mask: None, time_of_day: Tensor, day_of_week: Tensor) -> Tensor:
        x = x.transpose(1, 3)
        batch, _, nodes, _ = x.shape
        clock = [t[:, None].expand(-1, nodes, -1) for t in (time_of_day / 288, day_of_week / 7)]
        raw = torch.cat([x[:, 0], *clock], -1)
        rows = torch.arange(nodes, device=x.device), time_of_day[:, -1:], day_of_week[:, -1:]
        embedded = [t(r).expand(batch, nodes, -1) for t, r in zip(self.tables, rows, strict=True)]
        own = torch.cat([self.embed(raw), *embedded], -1)
        for block in self.blocks:
            own = own + block(own)
        own, p = self.project(own).mT[..., None], self.graph(x[:, 0])

        mean, spread = x.mean(-1, True), (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        x = F.pad((x - mean) / spread * self.gain + self.shift, (1, 0))
        skip, x = self.skips[0](x), self.start(x)
        for layer, to_skip in zip(self.layers, self.skips[1:3], strict=True):
            x, gated = layer(x, p, own, raw)
            skip = skip + to_skip(gated)
        y = self.output(self.hidden((skip + self.skips[3](x)).relu()).relu())
        return (y - self.shift) / self.gain * spread + mean

    @torch.no_grad()
    def copy_weights(self, ours: TPGCN) -> None:
        graph, pattern = ours.graph, ours.identification
        row_norms = graph.static, graph.dynamic, graph.fused.attention_norm, graph.fused.value_norm
        alike = [
            (self.gain, ours.revin.gain),
            (self.shift, ours.revin.shift),
            (self.graph.embedding, graph.embedding),
            (self.graph.summary_gain, graph.gate.summary_gain),
            (self.graph.value_gain, graph.fused.value_gain),
            (self.graph.fused_norm, graph.gate.norm),
            *zip(self.graph.norms, row_norms, strict=True),
            *zip(
                self.tables, (pattern.node, pattern.time_of_day, pattern.day_of_week), strict=True
            ),
            *_named(self.graph, graph, "summary excite hidden output"),
            *_named(self.graph, graph.gate, "from_embedding from_summary"),
            *_named(self.graph, graph.fused, "query key"),
            *_named(self, pattern, "embed blocks project"),
            *_named(self, ours, "start hidden output"),
        ]
        for index, layer in enumerate(self.layers):
            alike += _named(layer, ours.spatial[index], "neighbour_keys own_keys output")
            layer.query.weight.copy_(ours.queries.weight[index])
            layer.query.bias.copy_(ours.queries.bias[index])
            for mine, theirs in _weights(layer.norm, ours.norms[index]):
                mine.copy_(theirs.permute(2, 0, 1))
            for k, branch in enumerate(ours.temporal[index].branches):
                for half, conv in enumerate((layer.filters[k], layer.gates[k])):
                    _set_convolution(conv, branch.weight.chunk(2)[half], branch.bias.chunk(2)[half])
        parts = ours.skip.weight.split([conv.weight[0].numel() for conv in self.skips], 1)
        for conv, weight in zip(self.skips, parts, strict=True):
            _set_convolution(conv, weight, ours.skip.bias / len(parts))
        for pair in alike:
            for mine, theirs in _weights(*pair):
                mine.copy_(theirs.view_as(mine))


def _named(mine: nn.Module, theirs: nn.Module, names: str) -> list[tuple[nn.Module, nn.Module]]:
    return [(getattr(mine, name), getattr(theirs, name)) for name in names.split()]


def _weights(mine: nn.Module | Tensor, theirs: nn.Module | Tensor) -> list[tuple[Tensor, Tensor]]:
    if isinstance(mine, Tensor):
        return [(mine, theirs)]
    return list(zip(mine.parameters(), theirs.parameters(), strict=True))


def _set_convolution(conv: nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
    """From a matrix whose columns are laid out [step, channel]."""
    conv.weight.copy_(weight.reshape(len(weight), 1, -1, conv.in_channels).permute(0, 3, 1, 2))
    conv.bias.copy_(bias)
