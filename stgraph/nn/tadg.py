"""TADG, the layer of TPGCN that learns one discrete graph per window.

Every edge score is a product of two thin matrices, and stays one under the row norm. So this file
works on `[B, N, rank]` factors only, and one op alone touches the edges: `tadg_edges` all `N * N`,
or `tadg_sparse_edges` a few candidates for each node.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stgraph.graph import Graph
from stgraph.native import check_shape
from stgraph.nn.transition import SparseTransition, Transition
from stgraph.ops.tadg_edges import tadg_edges
from stgraph.ops.tadg_sparse_edges import tadg_sparse_edges

SCORES = ("static", "dynamic", "fused")


class LowRank(NamedTuple):
    """The `[B, N, N]` matrix `Σ queries[k] @ keys[k]ᵀ`. Each factor is `[B or 1, N, rank]`."""

    queries: list[Tensor]
    keys: list[Tensor]

    @property
    def rank(self) -> int:
        return sum(query.shape[-1] for query in self.queries)

    def mean(self) -> Tensor:
        """The mean over all edges, `[B or 1]`."""
        pairs = zip(self.queries, self.keys, strict=True)
        means = [(query.mean(1) * key.mean(1)).sum(-1) for query, key in pairs]
        return torch.stack(torch.broadcast_tensors(*means)).sum(0)

    def plus(self, other: "LowRank") -> "LowRank":
        return LowRank(self.queries + other.queries, self.keys + other.keys)


class RowNorm(nn.Module):
    """`LayerNorm(scale * query @ keyᵀ)` along each row, without forming the product.

    A row's mean is `query · mean(key)` and its variance `queryᵀ cov(key) query`.
    """

    def __init__(self, num_nodes: int, scale: float = 1.0, eps: float = 1e-5) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(num_nodes))
        self.bias = nn.Parameter(torch.zeros(num_nodes))
        self.eps = eps / scale**2  # the norm cancels the scale everywhere else

    def forward(self, query: Tensor, key: Tensor) -> LowRank:
        centred = key - key.mean(1, keepdim=True)
        covariance = centred.mT @ centred / key.shape[1]
        variance = ((query @ covariance) * query).sum(-1, keepdim=True).clamp_min(0)
        bias = self.bias[None, :, None]
        return LowRank(
            [query * torch.rsqrt(variance + self.eps), torch.ones_like(bias)],
            [centred * self.weight[:, None], bias],
        )


class GatedFusion(nn.Module):
    """A GRU-style gate that mixes the node embedding `E` with the window's summary `S`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_embedding = nn.Linear(width, 3 * width)  # W, U_r, W_u
        self.from_summary = nn.Linear(width, 2 * width)  # W_r, W_h
        self.summary_gain = nn.Parameter(torch.zeros(width))  # t
        self.norm = nn.LayerNorm(width)

    def forward(self, embedding: Tensor, summary: Tensor) -> Tensor:
        e_update, e_reset, e_state = self.from_embedding(embedding).chunk(3, -1)
        s_reset, s_state = self.from_summary(summary).chunk(2, -1)
        update = torch.sigmoid(e_update + embedding + (1 + self.summary_gain) * summary)
        state = torch.tanh(s_state + torch.sigmoid(s_reset + e_reset) * e_state)
        return self.norm(torch.lerp(state, embedding, update) + embedding)


class AttentionScore(nn.Module):
    """`LN(Σ_heads Q Kᵀ / √head_width) + LN(V Vᵀ)` of node features `[B, N, width]`."""

    def __init__(self, num_nodes: int, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, heads * head_width)
        self.key = nn.Linear(width, heads * head_width)
        self.value_gain = nn.Parameter(torch.zeros(num_nodes, width))  # w
        self.attention_norm = RowNorm(num_nodes, scale=head_width**-0.5)
        self.value_norm = RowNorm(num_nodes)

    def forward(self, features: Tensor) -> LowRank:
        # The sum of the heads' products is the product of the concatenated heads.
        query, key = F.leaky_relu(self.query(features)), F.leaky_relu(self.key(features))
        value = features + self.value_gain * features.sum(-1, keepdim=True)
        return self.attention_norm(query, key).plus(self.value_norm(value, value))


class TADG(nn.Module):
    """Learns a directed graph over `num_nodes` series from each window of `window` steps.

    Args:
        embedding: Width of the node embedding and of the window's summary.
        heads, head_width: Shape of the attention in the fused score.
        hidden: Width of the per-edge MLP.
        tau: Temperature of the straight-through gradient.
        scores: Which of "static" (the embedding), "dynamic" (the window) and "fused" to use.
        gate: Fuse embedding and summary by the gate; otherwise add them.
        channel_attention: Reweight the scores by squeeze-and-excitation.
        sample: The graph in training: "hard", "soft", or "expected" for no noise.
        candidates: K, to learn only K edges into each node, which `set_candidates` names. With 0,
            every pair of nodes can have an edge.
    """

    candidates: Tensor | None  # [N, K] the sources of each node's edges
    structure: Tensor  # of the `Graph` of those edges, row by row

    def __init__(
        self,
        num_nodes: int,
        window: int,
        *,
        embedding: int = 10,
        heads: int = 4,
        head_width: int = 8,
        hidden: int = 32,
        tau: float = 0.5,
        scores: Sequence[str] = SCORES,
        gate: bool = True,
        channel_attention: bool = True,
        sample: str = "hard",
        candidates: int = 0,
    ) -> None:
        super().__init__()
        if not scores or not set(scores) <= set(SCORES):
            raise ValueError(f"scores must name one or more of {SCORES}, got {scores!r}")
        self.num_nodes, self.window, self.tau, self.sample = num_nodes, window, tau, sample
        static, dynamic, fused = (name in scores for name in SCORES)
        # A part that is switched off has no parameters, since DDP refuses unused ones.
        self.embedding = (
            nn.Parameter(torch.randn(num_nodes, embedding)) if static or fused else None
        )
        self.summary = (
            nn.Sequential(nn.Linear(window, embedding), nn.LayerNorm(embedding))
            if dynamic or fused
            else None
        )
        self.static = RowNorm(num_nodes) if static else None
        self.dynamic = RowNorm(num_nodes) if dynamic else None
        self.gate = GatedFusion(embedding) if fused and gate else None
        self.fused = AttentionScore(num_nodes, embedding, heads, head_width) if fused else None
        count = static + dynamic + fused
        self.excite = (
            nn.Sequential(
                nn.Linear(count, 4 * count), nn.ReLU(), nn.Linear(4 * count, count), nn.Sigmoid()
            )
            if channel_attention
            else None
        )
        self.hidden = nn.Linear(count, hidden)
        self.output = nn.Linear(hidden, 1)
        if not 0 <= candidates < max(num_nodes, 1):
            raise ValueError(f"candidates must be from 0 to {num_nodes - 1}, got {candidates}")
        following = (torch.arange(num_nodes)[:, None] + 1 + torch.arange(candidates)) % num_nodes
        self.register_buffer("candidates", following.int() if candidates else None)
        if candidates:
            self.register_buffer("structure", _structure_of(following), persistent=False)
            self.register_load_state_dict_post_hook(_rebuild_structure)

    def set_candidates(self, sources: Tensor) -> None:
        """Node i may receive from the nodes `sources[i]`, `[N, K]`. `state_dict` holds them."""
        if self.candidates is None:
            raise ValueError("this TADG is dense: build it with candidates=K")
        check_shape("sources", sources, self.candidates.shape)
        self.structure.copy_(_structure_of(sources))
        self.candidates.copy_(sources)

    def forward(self, x: Tensor, prior: Tensor | None = None) -> Transition:
        """Windows `[B, T, N]` to transition matrices `[B, N, N]`; row i is what i receives.

        The graph is a sample in training and the expected graph in evaluation. `prior`, which is
        `[N, N]` and may be learned, is added to the logits. With candidates, `prior` is `[N, K]`
        and the result a `SparseTransition`.
        """
        return self._transition(x, prior, self.sample if self.training else "expected")

    def probabilities(self, x: Tensor, prior: Tensor | None = None) -> Tensor:
        """`[B, N, N]`: at `[b, i, j]`, the probability that i receives from j; 0 where i = j.

        With candidates `[B, N, K]`: at `[b, i, k]`, that i receives from `candidates[i, k]`.
        """
        transition = self._transition(x, prior, "expected")
        # The diagonal of D⁻¹(A + I) is D⁻¹.
        if isinstance(transition, SparseTransition):
            weight = transition.graph.weight.unflatten(-1, (self.num_nodes, -1))
            return weight / transition.own.unsqueeze(-1)
        looped = transition / transition.diagonal(dim1=1, dim2=2).unsqueeze(-1)
        return looped - torch.eye(self.num_nodes, dtype=looped.dtype, device=looped.device)

    def _transition(self, x: Tensor, prior: Tensor | None, sample: str) -> Transition:
        if x.shape[1:] != (self.window, self.num_nodes):
            expected = f"[batch, {self.window}, {self.num_nodes}]"
            raise ValueError(f"x must be {expected} (time, node), got {list(x.shape)}")
        # A variance taken from moments does not survive half precision, and the factors are small.
        with torch.autocast(x.device.type, enabled=False):
            scores = self._scores(x.to(self.output.weight.dtype))
            units = self._units(scores, len(x))
            query = torch.cat([q.expand(len(x), -1, -1) for s in scores for q in s.queries], -1)
            key = torch.cat([k.expand(len(x), -1, -1) for s in scores for k in s.keys], -1)
        ranks = [score.rank for score in scores] + [0] * (len(SCORES) - len(scores))
        if self.candidates is None:
            return tadg_edges(query, key, units, ranks, self.tau, prior=prior, sample=sample)
        if prior is not None:
            check_shape("prior", prior, self.candidates.shape)
            prior = prior.flatten()
        unweighted = units.new_empty(()).expand(self.candidates.numel())
        graph = Graph(self.structure, unweighted, self.num_nodes)
        weight, own = tadg_sparse_edges(
            query, key, units, ranks, graph, self.tau, prior=prior, sample=sample
        )
        return SparseTransition(graph.with_weight(weight), own)

    def _scores(self, x: Tensor) -> list[LowRank]:
        scores = []
        if self.embedding is not None:
            embedding = self.embedding[None]
        if self.summary is not None:
            summary = self.summary(x.mT)
        if self.static is not None:
            scores.append(self.static(embedding, embedding))
        if self.dynamic is not None:
            scores.append(self.dynamic(summary, summary))
        if self.fused is not None:
            features = embedding + summary if self.gate is None else self.gate(embedding, summary)
            scores.append(self.fused(features))
        return scores

    def _units(self, scores: list[LowRank], batch: int) -> Tensor:
        """The per-edge MLP as `tadg_edges` takes it, with channel attention folded in."""
        weight = self.hidden.weight.expand(batch, -1, -1)
        if self.excite is not None:
            means = torch.stack([score.mean().expand(batch) for score in scores], -1)
            weight = weight * (1 + self.excite(means)[:, None])
        weight = F.pad(weight, (0, len(SCORES) - len(scores)))
        rest = torch.stack([self.hidden.bias, self.output.weight[0]], -1)
        units = torch.cat([weight, rest.expand(batch, -1, -1)], -1)
        # The output's bias is one more unit, whose activation is always 1.
        constant = F.pad(F.pad(self.output.bias, (1, 0), value=1.0), (3, 0))
        return torch.cat([units, constant.expand(batch, 1, -1)], 1)


def _structure_of(sources: Tensor) -> Tensor:
    targets = torch.arange(len(sources), device=sources.device)[:, None].expand_as(sources)
    edge_index = torch.stack([sources.flatten(), targets.flatten()])
    return Graph.from_edges(edge_index, num_nodes=len(sources)).structure


def _rebuild_structure(layer: TADG, _: Any) -> None:
    assert layer.candidates is not None
    layer.set_candidates(layer.candidates)
