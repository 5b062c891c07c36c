"""aggregate against sparse and dense products, and PyG's two paths if it is installed.

The rivals get their matrices normalised and transposed ahead of time, and x in the layout that
suits each. Neither is timed.
"""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from bench.harness import Case, Variant, graphs
from stgraph import space
from stgraph.graph import Graph
from stgraph.ops import aggregate

HAS_PYG = importlib.util.find_spec("torch_geometric") is not None


def _pyg_sum() -> Callable[..., Tensor]:
    """Given an edge list and weights it gathers and scatters; given a sparse matrix, multiplies."""
    from torch_geometric.nn import SimpleConv

    return SimpleConv(aggr="sum")


class _Product(torch.autograd.Function):
    """A sparse product with its transpose at hand, which beats torch's own backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, multiply: Callable, matrix: Any, transposed: Any) -> Tensor:
        ctx.multiply, ctx.transposed = multiply, transposed
        return multiply(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        return ctx.multiply(ctx.transposed, grad), None, None, None


def _matrix(graph: Graph, direction: str, normalize: bool) -> scipy.sparse.csr_array:
    """One row per node and direction, in the order of our result."""
    source, target = graph.edge_index.numpy()
    weight = graph.weight.numpy() * (source != target)
    ends = {"in": [(target, source)], "out": [(source, target)]}
    ways = ends.get(direction, ends["in"] + ends["out"])
    rows = np.concatenate([row * len(ways) + side for side, (row, _) in enumerate(ways)])
    columns, weight = np.concatenate([column for _, column in ways]), np.tile(weight, len(ways))
    if normalize:
        weight = (weight / np.maximum(np.bincount(rows, weight)[rows], 1e-38)).astype("f")
    shape = (graph.num_nodes * len(ways), graph.num_nodes)
    matrix = scipy.sparse.csr_array((weight, (rows.astype("i"), columns.astype("i"))), shape)
    matrix.eliminate_zeros()
    return matrix


def _to_torch(matrix: scipy.sparse.csr_array, like: Tensor) -> Tensor:
    parts = (torch.from_numpy(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, matrix.shape).to(like.device, like.dtype)


def _rivals(x: Tensor, graph: Graph, direction: str, mask: Tensor | None) -> dict[str, Variant]:
    batch, nodes, channels = x.shape
    matrix = _matrix(graph, direction, normalize=mask is None)
    in_scipy = (matrix, matrix.T.tocsr())
    in_torch = tuple(_to_torch(part, x) for part in in_scipy)
    by_node = x.transpose(0, 1).contiguous()

    def restore(result: Tensor) -> Tensor:
        cells = result.reshape(nodes, -1, batch, channels)
        return cells.permute(2, 0, 1, 3).reshape(batch, nodes, -1)

    def masked(product: Callable, present: Tensor | None) -> Callable:
        if present is None:
            return product
        counted = present.to(x.dtype)

        def mean(values: Tensor) -> Tensor:
            scale = product(counted).clamp_(min=1e-30).reciprocal_()
            return product(torch.where(present, values, 0)) * scale

        return mean

    def node_first(multiply: Callable[[Tensor], Tensor]) -> Variant:
        def product(values: Tensor) -> Tensor:
            return multiply(values.view(nodes, -1)).view(-1, *values.shape[1:])

        present = None if mask is None else mask.T.contiguous()[..., None]
        return Variant(masked(product, present), (by_node,), restore)

    def sparse(multiply: Callable, matrices: tuple) -> Variant:
        return node_first(lambda values: _Product.apply(values, multiply, *matrices))

    rivals, has_matmul = {}, x.dtype == torch.float32 or x.is_cuda
    if has_matmul:
        rivals["sparse product"] = sparse(torch.matmul, in_torch)
    if x.is_cpu:
        rivals["sparse.mm sum"] = sparse(lambda a, b: torch.sparse.mm(a, b, "sum"), in_torch)
        if x.numel() < 1e6 and x.dtype == torch.float32:  # one thread wins only on small inputs
            rivals["scipy"] = sparse(
                lambda a, b: torch.from_numpy(a @ b.detach().numpy()), in_scipy
            )
    if HAS_PYG:
        pyg, entries = _pyg_sum(), in_torch[0].to_sparse_coo()
        ends, weight, size = entries.indices().flip(0), entries.values(), matrix.shape[::-1]
        rivals["PyG scatter"] = node_first(lambda values: pyg((values, None), ends, weight, size))
    if HAS_PYG and has_matmul:
        rivals["PyG sparse"] = node_first(lambda values: pyg((values, None), in_torch[0]))
        rivals["PyG sparse"].capturable = False
    if nodes <= (250 if x.is_cpu else 2000):
        dense = in_torch[0].to_dense()
        product = masked(lambda values: dense @ values, None if mask is None else mask[..., None])
        rivals["dense"] = Variant(product, (x,), lambda result: result.reshape(batch, nodes, -1))
    return rivals


def _case(
    label: str,
    graph: Graph,
    batch: int,
    channels: int,
    device: torch.device,
    direction: str = "in",
    masked: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Case:
    x = torch.randn(batch, graph.num_nodes, channels, device=device, dtype=dtype)
    mask = torch.rand(x.shape[:2], device=device) < 0.8 if masked else None
    moved = graph.to(device)
    traffic = x.nbytes * (3 if direction == "both" else 2) + 8 * graph.capacity
    notes = [label] + [direction] * (direction != "in") + ["masked"] * masked
    notes += ["bfloat16"] * (dtype == torch.bfloat16)
    return Case(
        name=f"{batch} × {graph.num_nodes:,} × {channels}, {', '.join(notes)}",
        ours=Variant(lambda x: aggregate(x, moved, direction=direction, mask=mask), (x,)),
        rivals=_rivals(x, graph, direction, mask),
        bytes_moved=(traffic, 2 * traffic),
        tolerance=max(1e-4, 8 * torch.finfo(dtype).eps),
    )


def _learned_weights(graph: Graph, batch: int, channels: int, device: torch.device) -> Case:
    """The gradient of the weights too, against torch's own through a sparse matrix."""
    nodes = graph.num_nodes
    source, target = graph.edge_index.to(device)
    graph = graph.to(device)
    x = torch.randn(batch, nodes, channels, device=device)
    by_node = x.transpose(0, 1).reshape(nodes, -1)
    order = torch.argsort(target * nodes + source)
    rows, columns = graph.incoming.ptr.long(), source[order]

    def sparse(x: Tensor, weight: Tensor) -> Tensor:
        divisor = weight.new_zeros(nodes).index_add(0, target, weight)
        values = (weight / divisor[target])[order]
        matrix = torch.sparse_csr_tensor(rows, columns, values, (nodes, nodes))
        return torch.sparse.mm(matrix, x, "sum") if x.is_cpu else torch.sparse.mm(matrix, x)

    def restore(t: Tensor) -> Tensor:
        return t if t.dim() == 1 else t.view(nodes, batch, channels).transpose(0, 1)

    return Case(
        name=f"{batch} × {nodes:,} × {channels}, learned weights",
        ours=Variant(lambda x, weight: aggregate(x, graph.with_weight(weight)), (x, graph.weight)),
        rivals={"sparse.mm": Variant(sparse, (by_node, graph.weight), restore, capturable=False)},
        bytes_moved=(2 * x.nbytes, 5 * x.nbytes),
    )


def _per_sample(graph: Graph, batch: int, channels: int, device: torch.device) -> Case:
    """Learned weights for each sample. The sparse rivals join the samples into one graph."""
    nodes, graph = graph.num_nodes, graph.to(device)
    source, target = graph.edge_index
    order = torch.argsort(target * nodes + source)
    graph = Graph.from_edges(graph.edge_index[:, order], num_nodes=nodes)
    offsets = nodes * torch.arange(batch, device=device)[:, None]
    ends = (graph.edge_index[:, None] + offsets).flatten(1)
    rows = torch.searchsorted(ends[1], torch.arange(batch * nodes + 1, device=device))
    x = torch.randn(batch, nodes, channels, device=device)
    inputs = x, torch.rand(batch, graph.capacity, device=device) / 32

    def sparse(x: Tensor, weight: Tensor) -> Tensor:
        matrix = torch.sparse_csr_tensor(rows, ends[0], weight.flatten(), (batch * nodes,) * 2)
        return torch.sparse.mm(matrix, x.flatten(0, 1), *["sum"] * x.is_cpu).view_as(x)

    def dense(x: Tensor, weight: Tensor) -> Tensor:
        matrices = x.new_zeros(batch, nodes * nodes).index_copy_(1, cells, weight)
        return matrices.view(batch, nodes, nodes) @ x

    def scatter(x: Tensor, weight: Tensor) -> Tensor:
        return pyg(x.flatten(0, 1), ends, weight.flatten()).view_as(x)

    rivals = {"sparse.mm": Variant(sparse, inputs, capturable=False)}
    if nodes <= 1000:
        cells = (target * nodes + source)[order]
        rivals["dense"] = Variant(dense, inputs)
    if HAS_PYG:
        pyg = _pyg_sum()
        rivals["PyG scatter"] = Variant(scatter, inputs)
    traffic = 2 * x.nbytes + inputs[1].nbytes
    return Case(
        name=f"{batch} × {nodes:,} × {channels}, degree {graph.capacity // nodes}, per sample",
        ours=Variant(lambda x, w: aggregate(x, graph.with_weight(w), normalize=False), inputs),
        rivals=rivals,
        bytes_moved=(traffic, 3 * traffic),
    )


def _places(sensors: int, places: int, degree: int) -> Graph:
    """Many places that each receive from their nearest sensors."""
    points = np.random.default_rng(0).random((sensors + places, 2))
    distance, source = space.nearest(points[:sensors], points[sensors:], degree, geographic=False)
    target = np.repeat(np.arange(sensors, sensors + places), degree)
    return Graph.from_edges(
        np.stack([source.ravel(), target]), np.exp(-distance.ravel(), dtype="f")
    )


def _drawn(count: int, dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    rng = np.random.default_rng(1)  # the kernels were tuned on the draws of seed 0
    for _ in range(count):
        nodes, channels = int(10 ** rng.uniform(2, 4)), int(2 ** rng.uniform(1, 7))
        batch, degree = max(2_000_000 // (nodes * channels), 1), int(rng.integers(3, 24))
        graph = graphs.knn(nodes, degree)
        yield _case(f"degree {degree}, drawn", graph, batch, channels, device, dtype=dtype)


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case("tiny", graphs.knn(36, 4), 1, 8, device)
    if quick:
        yield _case("degree 8", graphs.knn(100, 8), 4, 64, device, "both", masked=True)
        yield _case("skewed", graphs.skewed(300, 8), 40, 1, device, "out")
        yield _learned_weights(graphs.knn(100, 8), 4, 20, device)
        yield _per_sample(graphs.knn(100, 8), 4, 20, device)
        yield _case("degree 8", graphs.knn(100, 8), 4, 64, device, dtype=torch.bfloat16)
        return
    shapes = [(768, 207, 8), (96, 883, 8), (8, 8600, 16)]
    if device.type == "cuda":
        shapes = [(768, 207, 8), (768, 883, 8), (96, 8600, 16), (8, 100_000, 16)]
    for batch, nodes, degree in shapes:
        yield _case(f"degree {degree}", graphs.knn(nodes, degree), batch, 64, device)
    yield _case("degree 8", graphs.knn(883, 8), 96, 64, device, "both")
    yield _case("degree 8", graphs.knn(207, 8), 96, 64, device, "both", masked=True)
    yield _case("degree 8", graphs.knn(207, 8), 768, 1, device)
    yield _case("degree 8", graphs.knn(207, 8), 768, 1, device, "both", masked=True)
    yield _learned_weights(graphs.knn(883, 8), 32, 64, device)
    yield _per_sample(graphs.knn(207, 32), 16, 96, device)
    yield _per_sample(graphs.knn(10_000, 32), 2, 96, device)
    for batch, nodes, degree in shapes[1:3] if device.type == "cuda" else ():
        graph = graphs.knn(nodes, degree)
        yield _case(f"degree {degree}", graph, batch, 64, device, dtype=torch.bfloat16)
    yield from _drawn(10, torch.float32, device)
    yield _case("skewed", graphs.skewed(10_000, 8), 8, 32, device)
    yield _case("200 sensors", _places(200, 200_000, 8), 24, 1, device)
    for name, batch, channels in [("pems-11k", 8, 64), ("ny-roads", 1, 16)]:
        if graph := graphs.real(name):
            yield _case(name, graph, batch, channels, device)


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    yield _case("degree 8", graphs.knn(883, 8), 96, 64, device, dtype=dtype)
    yield _case("degree 16", graphs.knn(8600, 16), 8, 64, device, dtype=dtype)
    yield _case("degree 8", graphs.knn(207, 8), 96, 64, device, "both", masked=True, dtype=dtype)
    if dtype == torch.float32:
        yield _per_sample(graphs.knn(207, 32), 16, 96, device)
    yield from _drawn(5, dtype, device)
