"""Graphs to time on, all on the CPU."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from stgraph.graph import Graph


def knn(nodes: int, degree: int, seed: int = 0) -> Graph:
    """Random points in a square, in random order; each receives from its nearest others."""
    points = np.random.default_rng(seed).random((nodes, 2))
    return Graph.from_coordinates(points, geographic=False, k=degree)


def skewed(nodes: int, degree: int, seed: int = 0) -> Graph:
    """Both ends of each edge follow a power law, so a few hubs hold much of the graph."""
    rng = np.random.default_rng(seed)
    ends = rng.permutation(nodes)[(nodes * rng.random((2, nodes * degree)) ** 3).astype(int)]
    ends = np.unique(ends[:, ends[0] != ends[1]], axis=1)
    return Graph.from_edges(ends, rng.uniform(0.1, 1, ends.shape[1]).astype("f"), num_nodes=nodes)


def real(name: str) -> Graph | None:
    """Reads "pems-11k" (11,160 sensors) or "ny-roads" (264,346 nodes), if STGRAPH_DATA has it."""
    path = Path(os.environ.get("STGRAPH_DATA", "")) / "graphs" / f"{name}-edges.parquet"
    if not path.exists():
        return None
    edges = pd.read_parquet(path)
    ends = np.unique(edges[["source", "target"]].to_numpy().T, return_inverse=True)[1].reshape(
        2, -1
    )
    if "weight" in edges:
        return Graph.from_edges(ends, torch.tensor(edges["weight"].to_numpy("f")))
    return Graph.from_edges(np.hstack([ends, ends[::-1]]))  # undirected, each listed once
