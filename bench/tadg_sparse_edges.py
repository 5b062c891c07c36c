"""tadg_sparse_edges against the same steps on gathered keys in torch, eager and compiled.

The rivals know that every node has K candidates.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.gumbel_sigmoid import plain_sample
from bench.harness import Case, Variant
from stgraph.graph import Graph
from stgraph.ops import tadg_sparse_edges

RANKS = (11, 11, 20)  # those of the default forecaster


def _case(
    batch: int, nodes: int, count: int, sample: str, device: torch.device, compiled: bool = True
) -> Case:
    own = torch.arange(nodes, device=device)[:, None].expand(nodes, count)
    sources = (own + torch.randint(1, nodes, own.shape, device=device)) % nodes
    graph = Graph.from_edges(torch.stack([sources, own]).flatten(1), num_nodes=nodes)

    def logits(query: Tensor, key: Tensor, units: Tensor, prior: Tensor) -> Tensor:
        keys = key.index_select(1, sources.flatten()).unflatten(1, sources.shape)
        products = (query[:, :, None] * keys).flatten(1, 2)
        scores = torch.stack([part.sum(-1) for part in products.split(RANKS, -1)], 1)
        hidden = torch.baddbmm(units[..., 3:4], units[..., :3], scores).relu_()
        return ((units[..., 4:].mT @ hidden)[:, 0] + prior).view(batch, nodes, count)

    def plain(*tensors: Tensor) -> Tensor:
        drawn = (plain_sample if sample == "hard" else torch.sigmoid)(logits(*tensors))
        return (drawn / (1 + drawn.sum(-1, keepdim=True))).flatten(1)

    def ours(query: Tensor, key: Tensor, units: Tensor, prior: Tensor) -> Tensor:
        return tadg_sparse_edges(query, key, units, RANKS, graph, prior=prior, sample=sample)[0]

    def check(weight: Tensor) -> None:
        chance = logits(*inputs).sigmoid().flatten(1)
        for side in (chance < 0.5, chance >= 0.5):
            excess = ((weight > 0).float() - chance)[side].sum().abs()
            assert excess <= 5 * (chance * (1 - chance))[side].sum().sqrt() + 1

    shapes = [(batch, nodes, sum(RANKS))] * 2 + [(batch, 9, 5), (nodes * count,)]
    # Eighths multiply exactly, so that every variant puts each ReLU on the same side.
    inputs = tuple((3 * torch.randn(shape, device=device)).round() / 8 for shape in shapes)
    rivals = {"eager": Variant(plain, inputs)}
    if compiled:
        torch.compiler.reset()
        rivals["compiled"] = Variant(torch.compile(plain, dynamic=False), inputs)
    traffic = 2 * inputs[0].nbytes + (4 * batch + 8) * nodes * count
    flops = 2 * batch * nodes * count * (sum(RANKS) + 4 * 9)
    return Case(
        name=f"{batch} × {nodes:,} × {count} candidates, {sample}",
        ours=Variant(ours, inputs),
        rivals=rivals,
        bytes_moved=(traffic, 3 * traffic),
        flops=(flops, 3 * flops),
        check=check if sample == "hard" else None,
    )


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case(1, 8, 3, "hard", device, compiled=False)
    if quick:
        yield _case(2, 50, 8, "expected", device, compiled=False)
        return
    yield _case(16, 207, 32, "expected", device)
    yield _case(2, 2000, 16, "hard", device)
    yield _case(1, 100_000, 32, "expected", device)


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    yield _case(16, 207, 32, "expected", device).in_dtype(dtype, atol=1e-2)
