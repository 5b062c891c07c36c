"""The twin of `stgraph.ops.virtual_edges`, on the same random numbers as its kernel."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from stgraph.graph import Graph

_WORD, _LOW_BITS = 2**64 - 1, 2**31 - 1
_STATE_WORDS = 312
_IN, _OUT = 0, 1  # the third direction is both


def mersenne_twister(seed: int) -> Iterator[int]:
    """The stream of C++'s `std::mt19937_64`. Python, numpy and torch have the 32-bit one only."""
    state = [seed & _WORD]
    for i in range(1, _STATE_WORDS):
        state.append((6364136223846793005 * (state[-1] ^ state[-1] >> 62) + i) & _WORD)
    while True:
        for i in range(_STATE_WORDS):
            x = state[i] & ~_LOW_BITS | state[(i + 1) % _STATE_WORDS] & _LOW_BITS
            y = state[i] = state[i - _STATE_WORDS // 2] ^ x >> 1 ^ (x & 1) * 0xB5026F5AA96619E9
            y ^= y >> 29 & 0x5555555555555555
            y ^= y << 17 & 0x71D67FFFEDA60000
            y ^= y << 37 & 0xFFF7EEE000000000
            yield y ^ y >> 43


def draw_edges(graph: Graph, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """`edge_index` and weights from U(0, 1] of `count` new nodes, on the host."""
    words, host = mersenne_twister(seed), graph.to("cpu")
    sides = [(side.ptr.numpy(), side.node.numpy()) for side in (host.incoming, host.outgoing)]
    links: dict[int, list[int]] = defaultdict(list)

    def uniform() -> float:
        return ((next(words) >> 40) + 1) * 2.0**-24

    def neighbourhood(node: int) -> list[int]:
        found = [node]
        for ptr, others in sides if node < graph.num_nodes else ():
            found += others[ptr[node] : ptr[node + 1]].tolist()
        return list(dict.fromkeys(found + links[node][::-1]))

    edges, weights = [], []
    for node in range(graph.num_nodes, graph.num_nodes + count):
        anchor, chance = next(words) % node, uniform()
        for other in neighbourhood(anchor):
            if other != anchor and uniform() > chance:
                continue
            direction, weight = next(words) % 3, uniform()
            ways = [(other, node)] * (direction != _OUT) + [(node, other)] * (direction != _IN)
            edges += ways
            weights += [weight] * len(ways)
            links[node].append(other)
            links[other].append(node)
    edge_index = torch.tensor(edges, dtype=torch.int64, device="cpu").view(-1, 2).T
    return edge_index.contiguous(), torch.tensor(weights, dtype=torch.float32, device="cpu")
