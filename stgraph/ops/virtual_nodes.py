"""Random virtual nodes, which make a training graph resemble one with places to estimate."""

import torch
from torch import Tensor

from stgraph.graph import MAX_SIZE, Graph
from stgraph.native import Kernel, runs_twin
from stgraph.reference.virtual_nodes import draw_edges as twin

_kernel = Kernel("virtual_edges", host=True)


def add_virtual_nodes(
    graph: Graph,
    count: int,
    *,
    seed: int,
    num_nodes: int | None = None,
    capacity: int | None = None,
) -> Graph:
    """Returns `graph` with `count` more nodes, joined to it by `virtual_edges`.

    Args:
        num_nodes: pads the result to this many nodes, with nodes that have no edges.
        capacity: pads its edge storage, as in `Graph.from_edges`.
    """
    edge_index, weight = virtual_edges(graph, count, seed=seed)
    needed = graph.num_nodes + count
    if num_nodes is not None and num_nodes < needed:
        raise ValueError(f"num_nodes must be at least {needed}, got {num_nodes}")
    return Graph.from_edges(
        torch.cat([graph.edge_index, edge_index], dim=1),
        torch.cat([graph.weight[: graph.num_edges], weight]),
        num_nodes=needed if num_nodes is None else num_nodes,
        capacity=capacity,
    )


def virtual_edges(graph: Graph, count: int, *, seed: int) -> tuple[Tensor, Tensor]:
    """Draws the edges of `count` new nodes, numbered after the graph's own.

    Each picks an anchor among all nodes before it. It links to the anchor, and to each of the
    anchor's neighbours with one probability drawn from U[0, 1]. A link points in, out or both ways
    with equal chance. Its weight is drawn from U(0, 1], or is 1 if all of the graph's weights are.

    Returns:
        `edge_index` `[2, E]` and `weight` `[E]` of the new edges: a pure function of the arguments.
    """
    nodes, edges = graph.num_nodes, graph.num_edges
    if not 0 <= count <= MAX_SIZE - nodes:
        raise ValueError(f"count must be between 0 and {MAX_SIZE - nodes}, got {count}")
    if count and not nodes:
        raise ValueError("graph must have a node for virtual nodes to attach to")
    if not -(2**63) <= seed < 2**63:
        raise ValueError(f"seed must fit a signed 64-bit integer, got {seed}")

    draw = twin if runs_twin("virtual_edges", torch.device("cpu")) else _draw_edges
    edge_index, weight = draw(graph, count, seed)
    if (graph.weight[:edges] == 1).all():
        weight.fill_(1)
    return edge_index.to(graph.device), weight.to(graph.weight)


def _draw_edges(graph: Graph, count: int, seed: int) -> tuple[Tensor, Tensor]:
    likely_enough = count * (8 + 2 * graph.num_edges // max(graph.num_nodes, 1))
    edge_index, weight, drawn = _draw(graph, count, seed, likely_enough)
    if drawn > likely_enough:
        edge_index, weight, drawn = _draw(graph, count, seed, drawn)
    return edge_index[:, :drawn], weight[:drawn]


def _draw(graph: Graph, count: int, seed: int, room: int) -> tuple[Tensor, Tensor, int]:
    structure = graph.structure.cpu().contiguous()
    edge_index = structure.new_empty(2, room, dtype=torch.int64)
    weight = structure.new_empty(room, dtype=torch.float32)
    drawn = edge_index.new_empty(())
    _kernel(
        structure.device,
        structure=structure,
        edge_index=edge_index,
        weight=weight,
        drawn=drawn,
        nodes=graph.num_nodes,
        capacity=graph.capacity,
        count=count,
        room=room,
        seed=seed,
    )
    return edge_index, weight, int(drawn)
