"""Which series are related, from edges, coordinates, attributes or the readings themselves."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from stgraph import space
from stgraph.data.candidates import find_candidates
from stgraph.data.geometry import coordinate_columns
from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData
from stgraph.errors import bad_option

NEIGHBOURS = 8
_CHUNK_CELLS = 1 << 20
_ALL_PAIRS = 2000  # series; among more, each is compared with a few hundred likely ones
_SORTINGS, _SORTED_REACH = 24, 6
_MOST_ROWS = 4096

Links = tuple[np.ndarray, np.ndarray, np.ndarray]  # from, to, weight
_NO_LINKS: Links = (np.zeros(0, int), np.zeros(0, int), np.zeros(0))


def relate(
    data: SensorData,
    ids: pd.Index,
    linkable: np.ndarray,
    *,
    attributes: Sequence[str] | None = None,
    correlation: bool = False,
) -> sparse.csr_array:
    """Weights `[len(ids), len(ids)]` from each id to the ids that are `linkable`.

    An id takes its links from the first source that gives it any: edges (in either direction),
    coordinates, the other columns of the sensor table, then `correlation` of the readings.
    `attributes` names the columns to use, and puts them first.
    """
    described = attribute_table(data, ids, attributes)
    places = attribute_table(data, ids, coordinate_columns(data.sensors))
    pool = np.flatnonzero(linkable)
    sources: list[Callable[[np.ndarray], Links]] = [
        lambda rows: _by_edges(data.edges, ids, rows, pool),
        lambda rows: _by_distance(places, rows, pool),
    ]
    sources.insert(0 if attributes else 2, lambda rows: _by_attributes(described, rows, pool))
    if correlation:
        sources.append(lambda rows: _by_correlation(data, ids, rows, pool))

    found, lonely = [_NO_LINKS], np.arange(len(ids))
    for source in sources:
        if lonely.size and pool.size:
            row, column, weight = source(lonely)
            real = (weight > 0) & (row != column)
            found.append((row[real], column[real], weight[real]))
            lonely = np.setdiff1d(lonely, row[real])
    row, column, weight = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((weight, (row, column)), shape=(len(ids), len(ids)))


def attribute_table(
    data: SensorData, ids: Sequence[str] | pd.Index, columns: Sequence[str] | None
) -> pd.DataFrame:
    """The sensor table's `columns` for `ids`; by default, all but the coordinates."""
    table = pd.DataFrame(index=ids) if data.sensors is None else data.sensors.reindex(ids)
    if columns is None:
        return table.drop(columns=list(coordinate_columns(table)))
    spelled = {str(name).casefold(): name for name in table}
    columns = [
        name if name in table else spelled.get(str(name).casefold(), name) for name in columns
    ]
    for name in columns:
        if name not in table:
            have = ", ".join(map(str, table)) or "none"
            raise bad_option("attributes", f"names {name!r}, but the sensors' columns are: {have}")
    return table[list(dict.fromkeys(columns))]


def is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def _by_edges(
    edges: pd.DataFrame | None, ids: pd.Index, rows: np.ndarray, pool: np.ndarray
) -> Links:
    if edges is None:
        return _NO_LINKS
    source, target = ids.get_indexer(edges["source"]), ids.get_indexer(edges["target"])
    ends = [np.concatenate([source, target]), np.concatenate([target, source])]
    weight = pd.Series(np.tile(edges["weight"].to_numpy(float), 2)).groupby(ends).max()
    row, column = (weight.index.get_level_values(end).to_numpy() for end in (0, 1))
    wanted = np.isin(row, rows) & np.isin(column, pool)
    return row[wanted], column[wanted], weight.to_numpy()[wanted]


def _by_distance(table: pd.DataFrame, rows: np.ndarray, pool: np.ndarray) -> Links:
    points, geographic = table.to_numpy(float), "lat" in table
    placed = np.isfinite(points).all(1)
    rows, pool = rows[placed[rows]], pool[placed[pool]]
    if not (points.size and rows.size and pool.size):
        return _NO_LINKS
    spacing = space.nearest(points[pool], points[pool], NEIGHBOURS + 1, geographic)[0].max()
    distance, index = space.nearest(points[pool], points[rows], NEIGHBOURS + 1, geographic)
    width = np.maximum(distance.mean(1, keepdims=True), 1e-12)
    weight = np.exp(-np.square(distance / width)) * (distance <= (5 * spacing or np.inf))
    return np.repeat(rows, index.shape[1]), pool[index].ravel(), weight.ravel()


def _by_attributes(table: pd.DataFrame, rows: np.ndarray, pool: np.ndarray) -> Links:
    """Gower's similarity: the mean over columns of "same category" or "how close a number"."""
    numbers, categories = [], []
    for _, column in table.items():
        if is_number(column):
            values = column.to_numpy(float, na_value=np.nan)
            numbers.append(Scaler.fit(values[pool]).transform(values))
        # A column in which no value repeats, such as a name, relates nothing.
        elif column.dropna().duplicated().any():
            codes = column.factorize()[0]
            categories.append(np.where(codes < 0, np.nan, codes))
    if not numbers and not categories:
        return _NO_LINKS

    def similarity(chunk: np.ndarray, others: np.ndarray) -> np.ndarray:
        total = np.zeros((len(chunk), others.shape[-1]), np.float32)
        for z in numbers:
            total += np.nan_to_num(np.exp(-np.abs(z[chunk, None] - z[others])))
        for codes in categories:
            total += codes[chunk, None] == codes[others]
        return total / (len(numbers) + len(categories))

    if len(pool) <= _ALL_PAIRS:
        return _most_similar(similarity, rows, pool)
    return _most_similar(similarity, rows, pool, _sorted_near(numbers, categories, rows, pool))


def _sorted_near(
    numbers: list[np.ndarray], categories: list[np.ndarray], rows: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    """`[row, any]`: those of `pool` next to each row, in many sortings by the columns."""
    rng, found = np.random.default_rng(0), []
    around = np.arange(-_SORTED_REACH, _SORTED_REACH)
    for _ in range(_SORTINGS):
        columns = [np.floor(z + rng.random()) for z in numbers] + categories
        key, size = np.zeros(len(columns[0]), np.int64), 1
        for column in [columns[i] for i in rng.permutation(len(columns))] + numbers[:1]:
            codes, values = pd.factorize(column, sort=True)
            if (size := size * (len(values) + 1)) >= 2**62:
                break
            key = key * (len(values) + 1) + codes + 1
        # Ties fall in a random order, or all alike would link to the same few.
        shuffle = rng.permutation(len(key))
        rank = np.lexsort((shuffle, key)).argsort()
        order = pool[rank[pool].argsort()]
        place = np.searchsorted(rank[order], rank[rows])[:, None]
        found.append(order.take(place + around, mode="clip").astype(np.int32))
    return np.hstack(found)


def _by_correlation(data: SensorData, ids: pd.Index, rows: np.ndarray, pool: np.ndarray) -> Links:
    values = data.values[:: -(-len(data.times) // _MOST_ROWS), :, 0]
    z = np.zeros((len(ids), len(values)), np.float32)
    z[ids.get_indexer(data.ids)] = np.nan_to_num(Scaler.fit(values, axis=0).transform(values)).T
    z /= np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-12)
    if len(pool) <= _ALL_PAIRS:
        return _most_similar(lambda chunk, others: z[chunk] @ z[others].T, rows, pool)
    members = np.union1d(rows, pool)
    near = members[find_candidates(z[members].T, 2 * NEIGHBOURS, max_lead=0)[0]]
    near = np.where(np.isin(near, pool), near, members[:, None])[np.searchsorted(members, rows)]
    return _most_similar(
        lambda own, others: np.einsum("rt,rkt->rk", z[own], z[others]), rows, pool, near
    )


def _most_similar(
    similarity: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rows: np.ndarray,
    pool: np.ndarray,
    near: np.ndarray | None = None,
) -> Links:
    """Link each row to those most like it: of all `pool`, or of its own `near [row, any]`."""
    columns, weights, count = [], [], min(NEIGHBOURS, len(pool))
    size = max(1, _CHUNK_CELLS // min(len(pool), _ALL_PAIRS))
    for first in range(0, len(rows), size):
        chunk = rows[first : first + size]
        others = pool if near is None else np.sort(near[first : first + size])
        spare = (chunk[:, None] == others) | (np.diff(others, prepend=-1) == 0)
        alike = np.where(spare, 0, similarity(chunk, others))
        # Far below float32's resolution, so that it only breaks ties: the first id wins.
        order = 1e-15 * np.arange(others.shape[-1]) - alike
        best = np.argpartition(order, count - 1, axis=1)[:, :count]
        columns.append(np.take_along_axis(np.broadcast_to(others, alike.shape), best, 1))
        alike = np.take_along_axis(alike, best, 1)
        weights.append(np.exp(8 * (alike - alike.max(1, keepdims=True))) * (alike > 0))
    return np.repeat(rows, count), np.concatenate(columns).ravel(), np.concatenate(weights).ravel()
