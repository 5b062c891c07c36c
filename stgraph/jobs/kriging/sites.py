"""From tables with ids to the arrays that the kriging methods work on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from stgraph.baselines.layout import SiteLayout, Sites
from stgraph.data.geometry import coordinate_columns, coordinates
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError


def _sites(table: pd.DataFrame, covariates: Sequence[str], kind: str) -> Sites:
    points, geographic = coordinates(table)
    numbers = np.empty((len(table), len(covariates)))
    by_lower_case = {str(name).lower(): name for name in table.columns}
    for column, name in enumerate(covariates):
        found = name if name in table else by_lower_case.get(name.lower())
        if found is None:
            raise InputError(f"the {kind}s have no column {name!r}, which is a covariate")
        numbers[:, column] = pd.to_numeric(table[found], errors="coerce").astype(float)
        if (bad := ~np.isfinite(numbers[:, column])).any():
            raise InputError(f"{kind} {table.index[bad.argmax()]!r} has no number for {name!r}")
    return Sites(points, numbers, geographic)


def sensor_table(data: SensorData, ids: Sequence[str]) -> pd.DataFrame:
    """The rows of `data.sensors` for `ids`."""
    if data.sensors is None or not coordinate_columns(data.sensors):
        raise InputError("sensors with the columns lat,lon or x,y are needed for kriging")
    absent = data.sensors.index.get_indexer(pd.Index(ids)) < 0
    if absent.any():
        raise InputError(f"sensor {ids[absent.argmax()]!r} has readings but no row in the sensors")
    return data.sensors.loc[list(ids)]


def _edge_matrix(data: SensorData, ids: Sequence[str], places: pd.DataFrame) -> sparse.csr_array:
    assert data.edges is not None and data.sensors is not None
    # A place that only shares an id with a sensor elsewhere, as numbered ones may, gets no edges.
    columns = list(coordinate_columns(places))
    listed = data.sensors[columns].reindex(places.index).to_numpy(float)
    namesake = (np.abs(listed - places[columns].to_numpy(float)) > 1e-3).any(1)
    ends = []
    for end in (data.edges["target"], data.edges["source"]):
        sensor, place = pd.Index(ids).get_indexer(end), places.index.get_indexer(end)
        ends.append((sensor, np.where(np.append(namesake, True)[place], -1, len(ids) + place)))
    pairs = np.hstack([np.stack([target, source]) for target in ends[0] for source in ends[1]])
    weight = data.edges["weight"].to_numpy(float) * (data.edges["source"] != data.edges["target"])
    weight = np.tile(weight.to_numpy(), 4)
    keep = (pairs >= 0).all(0) & (weight > 0)
    size = len(ids) + len(places)
    return sparse.csr_array((weight[keep], tuple(pairs[:, keep])), shape=(size, size))


def site_layout(
    data: SensorData, ids: Sequence[str], places: pd.DataFrame | None, covariates: Sequence[str]
) -> SiteLayout:
    """Of the sensors `ids`, and of `places`."""
    table = sensor_table(data, ids)
    places = table.iloc[:0] if places is None else places
    if coordinate_columns(places) != coordinate_columns(table):
        columns = ",".join(coordinate_columns(table))
        raise InputError(f"the places need the columns {columns}, as the sensors have")
    sensors, asked = _sites(table, covariates, "sensor"), _sites(places, covariates, "place")
    edges = None if data.edges is None else _edge_matrix(data, ids, places)
    return SiteLayout(sensors, asked, edges)


def sorted_readings(data: SensorData) -> tuple[np.ndarray, np.ndarray]:
    """Sensor ids, sorted so that column order cannot matter, and their readings `[T, N]`."""
    order = sorted(range(len(data.ids)), key=data.ids.__getitem__)
    return np.array(data.ids, object)[order], data.values[:, :, 0].take(order, axis=1)
