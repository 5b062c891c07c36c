"""What a forecast may use beside the readings: known inputs, and facts about the sensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.core.records import record
from stgraph.data.geometry import coordinate_columns
from stgraph.data.past import Past
from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData

RECENT_INPUTS = 12
"""Rows over which a known input's recent level is taken."""

_MOST_DEVIATIONS = 8.0
_MOST_NUMBERS, _MOST_CATEGORIES = 32, 4  # attributes


def fill_input(column: np.ndarray) -> np.ndarray:
    """`column [T, N]`, with the mean of the few rows up to the last given value in each gap."""
    if not np.isnan(column).any():
        return column
    recent = pd.DataFrame(column).rolling(RECENT_INPUTS, min_periods=1).mean()
    return np.where(np.isnan(column), recent.where(column == column).ffill().to_numpy(), column)


@record("forecasting.known")
@dataclass(frozen=True)
class KnownInputs:
    """The known inputs that vary, as departures from each series' mean, on one scale an input."""

    scalers: Mapping[str, Scaler]

    @classmethod
    def fit(cls, past: Past) -> "KnownInputs":
        scalers = {}
        for name, column in past.known.items():
            column = column[: len(past)]
            if (np.fmax.reduce(column) > np.fmin.reduce(column)).any():
                mean = Scaler.fit(column, 0).mean[0]
                mean[np.isnan(column).all(0)] = np.nanmean(column)
                scalers[name] = Scaler(mean, Scaler.fit(column - mean).scale[0])
        return cls(scalers)

    def __len__(self) -> int:
        return len(self.scalers)

    def only(self, columns: np.ndarray | slice) -> "KnownInputs":
        """Of these sensors."""
        own = {name: x for name, x in self.scalers.items() if len(x.mean) > 1}
        return KnownInputs(
            {**self.scalers, **{n: Scaler(x.mean[columns], x.scale) for n, x in own.items()}}
        )

    def of(self, past: Past, name: str, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N or 1]`; 0 where the input was never given."""
        column = past.known[name]
        scores = self.scalers[name].transform(column[rows.clip(0, len(column) - 1)])
        return np.nan_to_num(scores, copy=False).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

    def at(self, past: Past, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N or 1, input]`."""
        columns = [self.of(past, name, rows) for name in self.scalers]
        if not columns:
            return np.zeros((*rows.shape, 1, 0), np.float32)
        return np.stack(np.broadcast_arrays(*columns), -1)


@dataclass(frozen=True)
class SensorFacts:
    """Attributes, coordinates and edges, by the number of the sensor.

    Attributes:
        numbers: `[N, attribute]`, ranks from -1 to 1; 0 where not given.
        categories: `[N, attribute]`, codes from 0 for the commonest; -1 where not given.
        edges: `[2, E]`, sources and targets, the heaviest first.
    """

    numbers: np.ndarray
    categories: np.ndarray
    edges: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    geographic: bool = True

    @classmethod
    def of(cls, data: SensorData, ids: Sequence[str], others: np.ndarray) -> "SensorFacts":
        """`others [N, any]` are further numbers."""
        index = pd.Index(ids)
        table = pd.DataFrame(index=index) if data.sensors is None else data.sensors.reindex(index)
        numeric = table.select_dtypes(["number", "bool"])
        numbers = pd.DataFrame(np.hstack([numeric.to_numpy(np.float64, na_value=np.nan), others]))
        ranks = numbers.loc[:, numbers.nunique() > 1].iloc[:, :_MOST_NUMBERS].rank(pct=True)
        codes = [np.zeros((len(ids), 0), np.int64)]
        for name in table.columns.difference(numeric.columns):
            counts = table[name].value_counts()
            if 1 < len(counts) <= len(ids) // 2 and len(codes) <= _MOST_CATEGORIES:
                codes.append(counts.index.get_indexer(table[name])[:, None])

        edges = points = None
        if data.edges is not None:
            given = data.edges.sort_values("weight", ascending=False, kind="stable")
            edges = np.stack([index.get_indexer(given[end]) for end in ("source", "target")])
            edges = edges[:, (edges >= 0).all(0) & (edges[0] != edges[1])]
        place = list(coordinate_columns(table))
        if place and table[place].notna().all(axis=None):
            points = table[place].to_numpy(np.float64)
        scores = (2 * ranks - 1).fillna(0).to_numpy(np.float32)
        return cls(scores, np.hstack(codes), edges, points, "lat" in place)
