"""rwr against power iteration on sparse products, and a dense solve, at equal error.

The rivals get their matrices and restart weights ahead of time, in the layout that suits each, and
are told the least number of iterations that reaches our bound on the error. None of that is timed.
On an undirected graph they use Chebyshev acceleration as well. Their backward pass is the adjoint
solve, which is several times quicker than autograd through the iterations.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from bench.harness import Case, Variant, graphs
from stgraph.graph import Graph
from stgraph.ops import rwr, rwr_topk
from stgraph.reference.rwr import step_limit

RESTART, TOL = 0.1, 1e-6
ONWARD = 1 - RESTART

Step = Callable[[Tensor, Tensor], Tensor]  # (x, source) -> source + (1 - restart) * matrix @ x


def _iterates(step: Step, x: Tensor, source: Tensor, chebyshev: bool) -> Iterator[Tensor]:
    previous, momentum = x, 1.0
    for number in itertools.count(1):
        following = step(x, source)
        if chebyshev and number > 1:
            momentum = 1 / (1 - ONWARD**2 * momentum / (2 if number == 2 else 4))
            following.lerp_(previous, 1 - momentum)
        previous, x = x, following
        yield x


def _after(steps: int, *problem: Any) -> Tensor:
    return next(itertools.islice(_iterates(*problem), steps - 1, None))


def _sparse(matrix: scipy.sparse.csr_array, device: torch.device, dtype: torch.dtype) -> Tensor:
    # With 64-bit indices, torch converts them at each product and takes twice as long.
    parts = matrix.indptr.astype("i4"), matrix.indices.astype("i4"), matrix.data
    return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), matrix.shape).to(device, dtype)


def _torch_step(matrix: scipy.sparse.csr_array, device: torch.device, dtype: torch.dtype) -> Step:
    sparse = _sparse(matrix, device, dtype)

    def step(x: Tensor, source: Tensor) -> Tensor:
        if x.shape[1] == 1:
            return torch.addmv(source[:, 0], sparse, x[:, 0])[:, None]
        return torch.addmm(source, sparse, x)

    return step


def _one_thread_step(
    matrix: scipy.sparse.csr_array, device: torch.device, dtype: torch.dtype
) -> Step:
    """Small products can be quicker so: between threads, each iterate changes caches."""
    step, threads = _torch_step(matrix, device, dtype), torch.get_num_threads()

    def alone(x: Tensor, source: Tensor) -> Tensor:
        torch.set_num_threads(1)
        result = step(x, source)
        torch.set_num_threads(threads)
        return result

    return alone


def _reduce_step(matrix: scipy.sparse.csr_array, device: torch.device, dtype: torch.dtype) -> Step:
    sparse = _sparse(matrix, device, dtype)
    return lambda x, source: torch.sparse.mm(sparse, x, "sum").add_(source)


def _scipy_step(matrix: scipy.sparse.csr_array, device: torch.device, dtype: torch.dtype) -> Step:
    single = matrix.astype("f")
    return lambda x, source: torch.from_numpy(single @ x.numpy() + source.numpy())


class _Problem:
    """A graph and its queries, as the rivals want them."""

    def __init__(self, graph: Graph, start: Tensor) -> None:
        n = graph.num_nodes
        ends = tuple(graph.edge_index.int().numpy())
        adjacency = scipy.sparse.csr_array((graph.weight.double().numpy(), ends), (n, n))
        scale = ONWARD / np.maximum(adjacency.sum(1), 1e-300)
        self.backward = scipy.sparse.csr_array(adjacency * scale[:, None])
        self.forward = self.backward.T.tocsr()
        self.chebyshev = (adjacency != adjacency.T).nnz == 0
        self.start = start  # [N, Q]
        self.steps = self._least_steps(self.forward, start, RESTART, self._row_error)

    @staticmethod
    def _row_error(x: Tensor, exact: Tensor) -> float:
        return (x / x.sum(0) - exact / exact.sum(0)).abs().sum(0).max().item()

    def _least_steps(self, matrix: Any, start: Tensor, share: float, error: Callable) -> int:
        """Judged on a few queries, which can only favour the rival."""
        start = start[:, :4].detach().cpu().double().contiguous()
        step = _torch_step(matrix, start.device, start.dtype)
        limit = step_limit(RESTART, TOL / 100) // (3 if self.chebyshev else 1)
        problem = (step, start, share * start, self.chebyshev)
        exact = _after(limit, *problem)
        return next(i for i, x in enumerate(_iterates(*problem), 1) if error(x, exact) <= TOL)

    def iterative(self, make_step: Callable, differentiable: bool) -> Callable[[Tensor], Tensor]:
        forward, backward = (
            make_step(matrix, self.start.device, torch.float32)
            for matrix in (self.forward, self.backward)
        )
        adjoint_steps = differentiable and self._least_steps(
            self.backward,
            torch.randn(self.start.shape),
            1,
            lambda x, exact: (x - exact).abs().max() / exact.abs().max(),
        )

        class Solve(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, start: Tensor) -> Tensor:
                start = start.detach()
                return _after(self.steps, forward, start, RESTART * start, self.chebyshev)

            @staticmethod
            def backward(ctx: Any, grad: Tensor) -> Tensor:
                return RESTART * _after(adjoint_steps, backward, grad, grad, self.chebyshev)

        return Solve.apply

    def rivals(self, differentiable: bool) -> dict[str, Callable[[Tensor], Tensor]]:
        """Each gives the visits `[N, Q]`. Normalising them returns dead ends' mass to the seeds."""
        (nodes, queries), device = self.start.shape, self.start.device
        suffix = ", Chebyshev" * self.chebyshev
        rivals = {f"sparse product{suffix}": self.iterative(_torch_step, differentiable)}
        if device.type == "cpu":
            rivals[f"one thread{suffix}"] = self.iterative(_one_thread_step, differentiable)
            rivals[f"sparse.mm sum{suffix}"] = self.iterative(_reduce_step, differentiable)
        if device.type == "cpu" and queries == 1:
            rivals[f"scipy{suffix}"] = self.iterative(_scipy_step, differentiable)
        if nodes <= 2000 and (queries >= 256 or nodes <= 500 or device.type == "cuda"):
            system = torch.tensor(np.eye(nodes) - self.forward.toarray(), device=device).float()
            rivals["dense solve"] = lambda start: torch.linalg.solve_ex(system, start)[0]
        return rivals


def _case(
    label: str,
    graph: Graph,
    queries: int,
    device: torch.device,
    *,
    weighted: bool = False,
    top: int = 0,
) -> Case:
    """From one node each, or `weighted` from all nodes and with gradients; maybe only the `top`."""
    n, moved = graph.num_nodes, graph.to(device)
    nodes = torch.randint(n, (queries,), device=device)
    if weighted:
        start = torch.rand(n, queries, device=device) ** 8
        ours = Variant(lambda seeds: rwr(moved, seeds), (start.T.contiguous(),))
    else:
        start = torch.zeros(n, queries, device=device).scatter_(0, nodes[None], 1)
        ours = Variant(lambda: rwr_topk(moved, nodes, top) if top else rwr(moved, nodes))

    def rival(name: str, visits: Callable[[Tensor], Tensor]) -> Variant:
        def function(start: Tensor) -> Tensor:
            x = visits(start)
            p = x / x.sum(0)
            return p.scatter_(0, nodes[None], 0).topk(top, dim=0).values if top else p

        # The dense solve may go through MAGMA, which a CUDA graph cannot capture.
        return Variant(function, (start,), torch.t, capturable=name != "dense solve")

    problem = _Problem(graph, start)
    notes = [label] + ["restart weights"] * weighted + [f"top {top}"] * bool(top)
    traffic = 8 * graph.capacity + 4 * queries * (top or n) * (1 + weighted)
    return Case(
        name=f"{queries:,} × {n:,} nodes, {', '.join(notes)}",
        ours=ours,
        rivals={name: rival(name, visits) for name, visits in problem.rivals(weighted).items()},
        bytes_moved=(traffic, 2 * traffic),
        tolerance=1e-3 if weighted else 1e-4,  # the gradient of |p|² is a small difference
    )


def _undirected(graph: Graph) -> Graph:
    edge_index = graph.edge_index
    return Graph.from_edges(torch.cat([edge_index, edge_index.flip(0)], 1).unique(dim=1))


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case("tiny", graphs.knn(36, 4), 1, device)
    if quick:
        yield _case("degree 8", graphs.knn(100, 8), 20, device, weighted=True)
        yield _case("undirected", _undirected(graphs.knn(100, 8)), 4, device, top=10)
        return
    graph = graphs.knn(2000, 8)
    yield _case("degree 8", graphs.knn(207, 8), 207, device)
    yield _case("degree 8", graph, 64, device)
    yield _case("degree 8", graph, 64, device, weighted=True)
    yield _case("undirected", _undirected(graph), 64, device)
    yield _case("degree 8", graph, 2000, device)
    yield _case("degree 8", graph, 1, device)
    rng = np.random.default_rng(1)  # the kernel was tuned on the draws of seed 0
    for _ in range(7):
        nodes, degree = int(10 ** rng.uniform(2.5, 4.3)), int(rng.integers(3, 24))
        queries = int(2 ** rng.uniform(2, 7))
        yield _case(f"degree {degree}, drawn", graphs.knn(nodes, degree), queries, device)
    yield _case("skewed", graphs.skewed(10_000, 8), 64, device)
    large = (256, 1_000_000) if device.type == "cuda" else (32, 100_000)
    yield _case("degree 8", graphs.knn(100_000, 8), large[0], device)
    yield _case("degree 8", graphs.knn(large[1], 8), 1, device)
    if pems := graphs.real("pems-11k"):
        yield _case("pems-11k", pems, 64, device)
    if roads := graphs.real("ny-roads"):
        yield _case("ny-roads", roads, 1, device)
        yield _case("ny-roads", roads, 32, device, top=10)
        yield _many_queries(roads, device)


def _many_queries(graph: Graph, device: torch.device) -> Case:
    """Too long for the rivals, so a few of its rows are checked against whole rows of scores."""
    graph, nodes = graph.to(device), torch.randint(graph.num_nodes, (1000,), device=device)
    expected = rwr(graph, nodes[:4]).scatter_(1, nodes[:4, None], 0).topk(10).values
    return Case(
        name=f"1,000 × {graph.num_nodes:,} nodes, ny-roads, top 10",
        ours=Variant(lambda: rwr_topk(graph, nodes, 10)),
        rivals={},
        check=lambda score: torch.testing.assert_close(score[:4], expected),
    )


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    if dtype != torch.float32:  # rwr iterates in nothing coarser
        return
    graph = graphs.knn(2000, 8)
    yield _case("degree 8", graphs.knn(207, 8), 207, device)
    yield _case("degree 8", graph, 64, device, weighted=True)
    yield _case("undirected", _undirected(graph), 64, device)
    yield _case("degree 8", graph, 1, device)
    yield _case("degree 13", graphs.knn(4431, 13), 4, device)
