"""From tables with ids to the arrays that the kriging methods work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from stgraph.baselines.layout import SiteLayout, Sites
from stgraph.core.records import record
from stgraph.data.geometry import coordinate_columns, coordinates
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option

_MOST_CATEGORIES = 32

Ids = Sequence[str] | np.ndarray


def column_named(table: pd.DataFrame | None, name: str) -> pd.Series | None:
    """In any case, unless one is spelled just so."""
    if table is None:
        return None
    found = name if name in table else {str(x).lower(): x for x in table}.get(name.lower())
    return None if found is None else table[found]


def _column(table: pd.DataFrame, name: str, kind: str) -> pd.Series:
    if (column := column_named(table, name)) is None:
        raise InputError(f"the {kind}s have no column {name!r}, which is a covariate", "covariates")
    return column


def _words(column: pd.Series, name: str, kind: str) -> tuple[np.ndarray, pd.Index]:
    """Codes and their categories, in which neither case counts nor 3 against 3.0."""
    codes, values = pd.factorize(column)
    words = pd.Index([str(x).strip().casefold().removesuffix(".0") for x in values])
    if (blank := np.append(words == "", True)[codes]).any():
        raise InputError(f"{kind} {column.index[blank.argmax()]!r} has no value for {name!r}")
    return codes, words


def _is_category(column: pd.Series) -> bool:
    """A few stray words among numbers are a fault to name, and make no category."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").count()
    return isinstance(column.dtype, pd.CategoricalDtype) or 2 * numbers < column.count()


@record("kriging.covariates")
@dataclass(frozen=True)
class Covariates:
    """Columns that sensors and places share.

    A category becomes a column of 0 and 1 for each value that the sensors have, and one more for
    any other value.
    """

    names: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, sensors: pd.DataFrame, names: Sequence[str]) -> "Covariates":
        categories = {}
        for name in names:
            if _is_category(column := _column(sensors, name, "sensor")):
                categories[name] = words = sorted(set(_words(column, name, "sensor")[1]))
                if len(words) > _MOST_CATEGORIES:
                    problem = f"{len(words):,} categories: merge them into {_MOST_CATEGORIES}"
                    raise bad_option("covariates", f"names {name!r}, which has {problem} or fewer")
        return cls(list(names), categories)

    @property
    def other_values(self) -> np.ndarray:
        """The positions of the columns that mark a category which no sensor had."""
        widths = np.array([len(self.categories.get(name, ())) + 1 for name in self.names], int)
        return (widths.cumsum() - 1)[widths > 1]

    def sites(self, table: pd.DataFrame, kind: str) -> Sites:
        points, geographic = coordinates(table)
        parts = [np.empty((len(table), 0))]
        for name in self.names:
            column = _column(table, name, kind)
            if name in self.categories:
                codes, words = _words(column, name, kind)
                known = pd.Index(self.categories[name])
                parts.append(np.eye(len(known) + 1)[known.get_indexer(words)[codes]])
                continue
            parts.append(pd.to_numeric(column, errors="coerce").astype(float).to_numpy()[:, None])
            if (bad := ~np.isfinite(parts[-1])).any():
                raise InputError(f"{kind} {table.index[bad.argmax()]!r} has no number for {name!r}")
        return Sites(points, np.hstack(parts), geographic)


def sensor_table(data: SensorData, ids: Ids) -> pd.DataFrame:
    """The rows of `data.sensors` for `ids`."""
    if data.sensors is None or not coordinate_columns(data.sensors):
        raise InputError("sensors with the columns lat,lon or x,y are needed for kriging")
    absent = data.sensors.index.get_indexer(pd.Index(ids)) < 0
    if absent.any():
        raise InputError(f"sensor {ids[absent.argmax()]!r} has readings but no row in the sensors")
    return data.sensors.loc[list(ids)]


def own_ids(data: SensorData, places: pd.DataFrame) -> np.ndarray:
    """The places' ids; None where one only shares it with a sensor elsewhere, as numbers may."""
    assert data.sensors is not None
    columns = list(coordinate_columns(places))
    listed = data.sensors[columns].reindex(places.index).to_numpy(float)
    namesake = (np.abs(listed - places[columns].to_numpy(float)) > 1e-3).any(1)
    return np.where(namesake, np.array(None), places.index.to_numpy(object))


def _edge_matrix(data: SensorData, ids: Ids, places: pd.DataFrame) -> sparse.csr_array:
    assert data.edges is not None
    namesake = pd.isna(own_ids(data, places))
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


@dataclass(frozen=True, eq=False)
class Sensors:
    """The sensors `ids` of `data`, located once for any places."""

    data: SensorData
    ids: np.ndarray
    covariates: Covariates
    sites: Sites

    @classmethod
    def of(cls, data: SensorData, ids: np.ndarray, covariates: Covariates) -> "Sensors":
        return cls(data, ids, covariates, covariates.sites(sensor_table(data, ids), "sensor"))

    def layout(self, places: pd.DataFrame | None = None) -> SiteLayout:
        data = self.data
        places = sensor_table(data, self.ids[:0]) if places is None else places
        if coordinate_columns(places) != coordinate_columns(data.sensors):
            columns = ",".join(coordinate_columns(data.sensors))
            raise InputError(f"the places need the columns {columns}, as the sensors have")
        edges = None if data.edges is None else _edge_matrix(data, self.ids, places)
        return SiteLayout(self.sites, self.covariates.sites(places, "place"), edges)
