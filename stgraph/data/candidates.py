"""The candidate edges of a sparse learned graph: for each sensor, those that move with it or ahead.

A pair's strength is its largest absolute correlation over the leads 0 to `max_lead`. A small
network compares all pairs, a block at a time. A large one hashes short sketches of the series, so
that similar ones tend to share a bucket, and scores only each sensor's best matches in its buckets.
"""

import math
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from stgraph import space
from stgraph.data.spans import spans

EXACT_SENSORS = 2000  # up to here, all pairs cost no more than hashing
_LEAST_ROWS = 1000
_MOST_READINGS = 10**7  # in the latest rows, which are those that are read
_BLOCK_CELLS = 2**20
_SKETCH = 128  # numbers that stand for a series
_ROUNDS = 64  # of hashing; each gives a sensor one match
_BUCKET_SENSORS = 64  # on average
_CROWDED = 8  # a bucket this many times the average is sampled, which keeps the time linear
_COMMON_FACTORS = 4  # at most, and at most one for every _SENSORS_PER_FACTOR
_SENSORS_PER_FACTOR = 32
_FACTOR_SAMPLE = 512  # sensors
_LEAST_VARIANCE = 1e-3  # of a component, in sensors: less is rounding
_FRIENDS = 8  # a sensor also tries this many best of each of its best
_KNOWN_BONUS = 2  # standard errors of a correlation, for an edge or a near neighbour
_EVEN_RANK, _RANK_SLOPE = 4, 2.5


def rank_logits(count: int) -> np.ndarray:
    """First logits of a sensor's `count` best sources, in order. The fourth has even odds."""
    return -_RANK_SLOPE * np.log(np.arange(1, count + 1, dtype=np.float32) / _EVEN_RANK)


def find_candidates(
    residual: ArrayLike,
    count: int = 32,
    *,
    max_lead: int = 6,
    edges: ArrayLike | None = None,
    coordinates: ArrayLike | None = None,
    geographic: bool = True,
    seed: int = 0,
    deadline: float = math.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Each sensor's likeliest sources, best first, and their first logits: both `[N, K]`.

    K is `count`, or N - 1 if that is less. A row holds no sensor twice, and never its own.

    Args:
        residual: `[T, N]`, readings less their seasonal profile. NaN is missing.
        max_lead: The most steps by which a source may be ahead.
        edges: `[2, E]` sensor numbers. They are tried either way round, and slightly favoured.
        coordinates: `[N, 2]`. So are each sensor's nearest others.
        deadline: A value of `time.monotonic()`, past which a large network keeps what it has found.
    """
    residual = np.asarray(residual)
    if residual.ndim != 2 or not residual.size:
        raise ValueError(f"residual must be [time, sensor], not empty; got {list(residual.shape)}")
    if count < 1 or max_lead < 0:
        raise ValueError(f"count must be positive and max_lead 0 or more, got {count}, {max_lead}")
    sensors = residual.shape[1]
    count = min(count, sensors - 1)
    series = _Series(residual[-max(_LEAST_ROWS, _MOST_READINGS // sensors) :], max_lead)
    rng = np.random.default_rng(seed)
    series.damp_common_factors(rng)
    known = _known_neighbours(sensors, count, edges, coordinates, geographic)
    if sensors <= max(EXACT_SENSORS, 4 * count):
        index = _compare_all(series, known, count)
    else:
        # Scoring the matches takes about half as long as finding them.
        matches = _hashed_matches(series, rng, (time.monotonic() + deadline) / 2)
        index = _best_of(series, matches, known, count, deadline)
        if time.monotonic() < deadline:
            friends = index[index[:, :_FRIENDS], :_FRIENDS].reshape(sensors, -1)
            index = _best_of(series, np.hstack([index, friends]), known, count, deadline)
    return index, np.tile(rank_logits(count), (sensors, 1))


def _blocks(count: int, cells_each: int) -> Iterator[slice]:
    return spans(count, _BLOCK_CELLS // cells_each)


class _Series:
    """Each sensor's series with mean 0 and length 1, so that products are correlations."""

    def __init__(self, residual: np.ndarray, max_lead: int) -> None:
        self.steps, self.sensors = residual.shape
        self.leads = min(max_lead, self.steps - 1) + 1
        self.values = np.empty((self.sensors, self.steps), np.float32)
        for block in _blocks(self.sensors, self.steps):
            rows = residual[:, block].T.astype(np.float64, order="C")
            seen = np.isfinite(rows)
            mean = np.sum(rows, 1, where=seen) / np.maximum(seen.sum(1), 1)
            self.values[block] = _unit(np.where(seen, rows - mean[:, None], 0))

    def damp_common_factors(self, rng: np.random.Generator) -> None:
        """Shrinks the first principal components to the size of the next.

        What the whole network shares, such as the weather, would outrank any sensor's own leader.
        """
        factors = min(_COMMON_FACTORS, self.sensors // _SENSORS_PER_FACTOR, self.steps // 8)
        if not factors:
            return
        sample = self.values[rng.permutation(self.sensors)[:_FACTOR_SAMPLE]]
        variance, loadings = np.linalg.eigh(sample @ sample.T)
        variance = np.maximum(variance, _LEAST_VARIANCE)
        axes = _unit(loadings[:, -factors:].T @ sample)
        excess = 1 - np.sqrt(variance[-factors - 1] / variance[-factors:])
        for block in _blocks(self.sensors, self.steps):
            rows = self.values[block]
            self.values[block] = _unit(rows - (rows @ axes.T * excess) @ axes)

    def ahead(self, block: slice) -> np.ndarray:
        """`[sensor, lead, step]`: the values `lead` steps later, and zeros past the end."""
        padded = np.pad(self.values[block], ((0, 0), (0, self.leads - 1)))
        return np.lib.stride_tricks.sliding_window_view(padded, self.steps, axis=1).copy()

    @property
    def bonus(self) -> float:
        return _KNOWN_BONUS / self.steps**0.5


def _unit(rows: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(length > 0, length, 1)


def _known_neighbours(
    sensors: int,
    count: int,
    edges: ArrayLike | None,
    coordinates: ArrayLike | None,
    geographic: bool,
) -> np.ndarray:
    """`[N, any]`: up to `count` by edges, sources first, and half as many by distance.

    A sensor's own number fills the spare places.
    """
    own = np.arange(sensors)[:, None]
    parts = [own]
    if edges is not None:
        ends = np.asarray(edges, np.int64)
        if ends.ndim != 2 or len(ends) != 2 or ((ends < 0) | (ends >= sensors)).any():
            raise ValueError(f"edges must be [2, E] sensor numbers below {sensors}")
        source, target = np.hstack([ends, ends[::-1]])
        first = np.unique(target * sensors + source, return_index=True)[1]
        first = first[np.lexsort((first, target[first]))]
        source, target = source[first], target[first]
        place = np.arange(len(target)) - np.searchsorted(target, target)
        fits = place < count
        parts.append(np.repeat(own, min(count, place.max(initial=0) + 1), axis=1))
        parts[-1][target[fits], place[fits]] = source[fits]
    if coordinates is not None:
        if np.shape(coordinates) != (sensors, 2):
            raise ValueError(f"coordinates must be [{sensors}, 2], got {np.shape(coordinates)}")
        parts.append(space.nearest_others(coordinates, (count + 1) // 2, geographic)[1])
    return np.hstack(parts)


def _strongest(strength: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` largest values, largest first."""
    chosen = np.sort(np.argpartition(-strength, count, axis=1)[:, :count], axis=1)
    order = np.argsort(-np.take_along_axis(strength, chosen, 1), axis=1, kind="stable")
    return np.take_along_axis(chosen, order, 1)


def _compare_all(series: _Series, known: np.ndarray, count: int) -> np.ndarray:
    index = np.empty((series.sensors, count), np.int64)
    for block in _blocks(series.sensors, series.leads * max(series.sensors, series.steps // 8)):
        products = series.ahead(block).reshape(-1, series.steps) @ series.values.T
        strength = np.abs(products).reshape(-1, series.leads, series.sensors).max(1)
        rows = np.arange(len(strength))
        strength[rows[:, None], known[block]] += series.bonus
        strength[rows, rows + block.start] = -1
        index[block] = _strongest(strength, count)
    return index


def _best_of(
    series: _Series, tried: np.ndarray, known: np.ndarray, count: int, deadline: float
) -> np.ndarray:
    """Each sensor's `count` strongest of those `tried` and `known`; then its next in number.

    Past the deadline they are not scored, and keep their order.
    """
    index = np.empty((series.sensors, count), np.int64)
    for block in _blocks(series.sensors, (tried.shape[1] + known.shape[1]) * series.steps // 4 + 1):
        own = np.arange(block.start, block.stop)[:, None]
        pool = np.hstack([tried[block], known[block]])
        if time.monotonic() < deadline:
            products = series.values[pool] @ series.ahead(block).swapaxes(1, 2)
            strength = np.abs(products.swapaxes(1, 2), order="C").max(1)
            strength[:, tried.shape[1] :] += series.bonus
        else:
            strength = np.broadcast_to(1 / np.arange(1, pool.shape[1] + 1), pool.shape)
        pool = np.hstack([pool, (own + np.arange(1, count + 1)) % series.sensors])
        strength = np.pad(strength, ((0, 0), (0, count)))
        order = np.lexsort((-strength, pool))
        pool, strength = (np.take_along_axis(values, order, 1) for values in (pool, strength))
        strength[(np.diff(pool, axis=1, prepend=-1) == 0) | (pool == own)] = -1
        index[block] = np.take_along_axis(pool, _strongest(strength, count), 1)
    return index


def _sketches(series: _Series, rng: np.random.Generator) -> np.ndarray:
    """`[sensor, lead, _SKETCH]` unit vectors: one projection of each series at each delay."""
    projection = rng.standard_normal((series.steps + series.leads, _SKETCH), np.float32)
    delayed = np.hstack([projection[lead : lead + series.steps] for lead in range(series.leads)])
    sketches = np.empty((series.sensors, series.leads, _SKETCH), np.float32)
    for block in _blocks(series.sensors, delayed.shape[1]):
        sketches[block] = _unit((series.values[block] @ delayed).reshape(-1, series.leads, _SKETCH))
    return sketches


def _buckets(vectors: np.ndarray, axes: int, rng: np.random.Generator) -> np.ndarray:
    """Cross-polytope hashing: the nearest of `axes` random lines, twice over.

    A vector and its negative share a bucket, of which there are `2 * axes²`.
    """
    lines = _unit(rng.standard_normal((2 * axes, _SKETCH), np.float32)).T
    bucket = np.empty(len(vectors), np.min_scalar_type(2 * axes**2))
    for block in _blocks(len(vectors), 8 * _SKETCH):
        along = (vectors[block] @ lines).reshape(-1, axes)
        nearest = np.abs(along).argmax(1)
        positive = along[np.arange(len(along)), nearest] > 0
        bucket[block] = 2 * (nearest[::2] * axes + nearest[1::2]) + (positive[::2] ^ positive[1::2])
    return bucket


def _hashed_matches(series: _Series, rng: np.random.Generator, deadline: float) -> np.ndarray:
    """`[N, rounds]`: in each round, the best match in a sensor's bucket, at any lead."""
    if time.monotonic() >= deadline:
        return np.empty((series.sensors, 0), np.int64)
    vectors, leads = _sketches(series, rng).reshape(-1, _SKETCH), series.leads
    axes = max(2, round((series.sensors / (2 * _BUCKET_SENSORS)) ** 0.5))
    most = _CROWDED * _BUCKET_SENSORS * leads
    matches = np.tile(np.arange(series.sensors), (_ROUNDS, 1))
    for done, match in enumerate(matches):
        if time.monotonic() >= deadline:
            return matches[:done].T
        bucket = _buckets(vectors, axes, rng)
        order = np.argsort(bucket, kind="stable").astype(np.int32)
        for members in np.split(order, np.bincount(bucket).cumsum()):
            present = members[members % leads == 0]
            if not len(present):
                continue
            if len(members) > most:
                members = np.sort(rng.choice(members, most, replace=False))
            owner, others = members // leads, vectors[members].T
            for block in _blocks(len(present), len(members)):
                sensor = present[block] // leads
                strength = np.abs(vectors[present[block]] @ others)
                strength[sensor[:, None] == owner] = -1
                match[sensor] = owner[strength.argmax(1)]
    return matches.T
