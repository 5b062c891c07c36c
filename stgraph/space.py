"""Distances and neighbours on the globe or in the plane, with numpy and scipy alone.

Coordinates are `[..., 2]`: latitude and longitude in degrees when `geographic`, with distances in
kilometres along great circles; otherwise x and y, with distances in their unit.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

EARTH_RADIUS_KM = 6371.0088


def embed(coordinates: ArrayLike, geographic: bool) -> np.ndarray:
    """Points whose straight-line distances (chords) rank pairs as the true distances do."""
    points = np.asarray(coordinates, dtype=np.float64)
    if not geographic:
        return points
    lat, lon = np.radians(points[..., 0]), np.radians(points[..., 1])
    unit = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return EARTH_RADIUS_KM * np.stack(unit, axis=-1)


def chord_to_distance(chord: np.ndarray, geographic: bool) -> np.ndarray:
    """The true distance between embedded points that lie `chord` apart."""
    if not geographic:
        return chord
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS_KM), 1.0))


def distances(a: ArrayLike, b: ArrayLike, geographic: bool) -> np.ndarray:
    """`[A, B]` distances between `a` `[A, 2]` and `b` `[B, 2]`."""
    return chord_to_distance(cdist(embed(a, geographic), embed(b, geographic)), geographic)


def nearest(
    points: ArrayLike, queries: ArrayLike, k: int, geographic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Distance and index `[Q, min(k, P)]` of each query's nearest points, nearest first."""
    return nearest_in(KDTree(embed(points, geographic)), queries, k, geographic)


def nearest_in(
    tree: KDTree, queries: ArrayLike, k: int, geographic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As `nearest`, in a tree of embedded points."""
    chord, index = tree.query(embed(queries, geographic), k=np.arange(1, min(k, tree.n) + 1))
    return chord_to_distance(chord, geographic), index


def nearest_others(points: ArrayLike, k: int, geographic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Distance and index `[P, min(k, P - 1)]` of each point's nearest other points."""
    distance, index = nearest(points, points, k + 1, geographic)
    others = _others(index, np.arange(len(index)))
    return np.take_along_axis(distance, others, 1), np.take_along_axis(index, others, 1)


def without_self(index: np.ndarray, own: np.ndarray) -> np.ndarray:
    """`[Q, k - 1]`: the neighbours `index` `[Q, k]` of the points `own`, less those themselves."""
    return np.take_along_axis(index, _others(index, own), 1)


def _others(index: np.ndarray, own: np.ndarray) -> np.ndarray:
    # Among points that coincide, a point need not be its own first neighbour, or be listed at all.
    return np.argsort(index == own[:, None], axis=1, kind="stable")[:, :-1]


def pairs_within(
    points: ArrayLike, radius: float, geographic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Distance `[M]` and indices `[M, 2]` of the pairs i < j that are at most `radius` apart."""
    embedded = embed(points, geographic)
    if geographic:
        radius = 2 * EARTH_RADIUS_KM * np.sin(min(radius / (2 * EARTH_RADIUS_KM), np.pi / 2))
    pairs = KDTree(embedded).query_pairs(radius, output_type="ndarray")
    chord = np.linalg.norm(embedded[pairs[:, 0]] - embedded[pairs[:, 1]], axis=1)
    return chord_to_distance(chord, geographic), pairs


def distance_deviation(points: ArrayLike, geographic: bool, limit: int = 2000) -> float:
    """The standard deviation of the whole distance matrix, or of that of `limit` random points."""
    sample = np.asarray(points, dtype=np.float64)
    if len(sample) > limit:
        sample = np.random.default_rng(0).choice(sample, limit, replace=False)
    return float(distances(sample, sample, geographic).std())
