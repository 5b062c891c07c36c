"""Which series are related, from edges, coordinates, attributes or the readings themselves."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from stgraph import space
from stgraph.data.geometry import coordinate_columns
from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError

NEIGHBOURS = 8
_CHUNK_CELLS = 1 << 22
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
            raise InputError(f"attributes: the sensors have no column {name!r}; they have {have}")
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

    def similarity(chunk: np.ndarray) -> np.ndarray:
        total = np.zeros((len(chunk), len(pool)), np.float32)
        for z in numbers:
            total += np.nan_to_num(np.exp(-np.abs(z[chunk, None] - z[pool])))
        for codes in categories:
            total += codes[chunk, None] == codes[pool]
        return total / (len(numbers) + len(categories))

    return _most_similar(similarity, rows, pool)


def _by_correlation(data: SensorData, ids: pd.Index, rows: np.ndarray, pool: np.ndarray) -> Links:
    values = data.values[:: -(-len(data.times) // _MOST_ROWS), :, 0]
    z = np.zeros((len(ids), len(values)), np.float32)
    z[ids.get_indexer(data.ids)] = np.nan_to_num(Scaler.fit(values, axis=0).transform(values)).T
    z /= np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-12)
    return _most_similar(lambda chunk: z[chunk] @ z[pool].T, rows, pool)


def _most_similar(
    similarity: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, pool: np.ndarray
) -> Links:
    """Link each row to the members of `pool` most like it, in bounded memory."""
    columns, weights, count = [], [], min(NEIGHBOURS, len(pool))
    for chunk in np.array_split(rows, -(-len(rows) * len(pool) // _CHUNK_CELLS)):
        alike = np.where(chunk[:, None] == pool, 0, similarity(chunk))
        # Far below float32's resolution, so that it only breaks ties: the first id wins.
        order = 1e-15 * np.arange(len(pool)) - alike
        best = np.argpartition(order, count - 1, axis=1)[:, :count]
        alike = np.take_along_axis(alike, best, 1)
        columns.append(pool[best])
        weights.append(np.exp(8 * (alike - alike.max(1, keepdims=True))) * (alike > 0))
    return np.repeat(rows, count), np.concatenate(columns).ravel(), np.concatenate(weights).ravel()
