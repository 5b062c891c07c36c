"""tadg_edges against the same scores, MLP and sampler in torch, eager and compiled.

The eager rival runs the MLP as matrix products. The compiled one has it as broadcasts and a sum,
which torch.compile can fuse.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bench.gumbel_sigmoid import check_frequencies, plain_sample, plain_transition
from bench.harness import Case, Variant
from stgraph.ops import tadg_edges

RANKS = (11, 11, 44)  # those of TADG's defaults


def _scores(query: Tensor, key: Tensor) -> list[Tensor]:
    return [q @ k.mT for q, k in zip(query.split(RANKS, -1), key.split(RANKS, -1), strict=True)]


def _by_products(query: Tensor, key: Tensor, units: Tensor) -> Tensor:
    scores = _scores(query, key)
    edges = torch.stack([*scores, torch.ones_like(scores[0])], 1).flatten(2)
    return (units[..., 4:].mT @ (units[..., :4] @ edges).relu_()).view_as(scores[0])


def _by_broadcasts(query: Tensor, key: Tensor, units: Tensor) -> Tensor:
    *weights, hidden, output = units[..., None, None].unbind(2)
    for weight, score in zip(weights, _scores(query, key), strict=True):
        hidden = hidden + weight * score[:, None]
    return (output * hidden.relu()).sum(1)


def _case(
    batch: int, nodes: int, hidden: int, sample: str, device: torch.device, compiled: bool = True
) -> Case:
    def plain(logits: Callable[..., Tensor]) -> Callable[..., Tensor]:
        adjacency = plain_sample if sample == "hard" else torch.sigmoid
        return lambda *inputs: plain_transition(adjacency(logits(*inputs)))

    def check(result: Tensor) -> None:
        check_frequencies(result, _by_products(*inputs).sigmoid(), transition=True)

    shapes = [(batch, nodes, sum(RANKS))] * 2 + [(batch, hidden, 5)]
    # Eighths multiply exactly, so that every variant puts each ReLU on the same side.
    inputs = tuple((3 * torch.randn(shape, device=device)).round() / 8 for shape in shapes)
    rivals = {"eager": Variant(plain(_by_products), inputs)}
    if compiled:
        torch.compiler.reset()
        rivals["compiled"] = Variant(torch.compile(plain(_by_broadcasts), dynamic=False), inputs)
    edges = batch * nodes**2
    flops = 2 * edges * (sum(RANKS) + 4 * hidden)
    return Case(
        name=f"{batch} × {nodes}², {hidden} hidden, {sample}",
        ours=Variant(lambda q, k, u: tadg_edges(q, k, u, RANKS, sample=sample), inputs),
        rivals=rivals,
        bytes_moved=(4 * edges, 8 * edges),
        flops=(flops, 3 * flops),
        check=check if sample == "hard" else None,
    )


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case(1, 8, 32, "hard", device, compiled=False)
    if quick:
        yield _case(2, 50, 8, "expected", device, compiled=False)
        return
    yield _case(64, 170, 32, "hard", device)
    yield _case(64, 207, 8, "expected", device)
    yield _case(64 if device.type == "cuda" else 2, 883, 32, "hard", device)


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    yield _case(16, 207, 8, "expected", device).in_dtype(dtype, atol=2e-3)
