"""Inputs that change in time, such as a model's field or another channel, as a linear drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stgraph.baselines import spatial
from stgraph.baselines.kriging import krige, leave_one_out
from stgraph.baselines.layout import SiteLayout, Sites
from stgraph.baselines.variogram import Variogram
from stgraph.core.records import record
from stgraph.data.inputs import pick
from stgraph.data.sensor_data import SensorData

_RIDGE = 0.1  # sensors' worth of belief that an input has no effect


@dataclass(frozen=True, eq=False)
class Input:
    """`values` `[T, ids]`, which places have too if it is `known`. Elsewhere it is kriged from
    the `sources`, which are ids, and stand at `sites`."""

    values: np.ndarray
    ids: pd.Index
    known: bool
    sources: np.ndarray
    sites: Sites

    def given(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return pick(self.values, rows, self.ids.get_indexer(pd.Index(ids)))

    def at(self, rows: np.ndarray, ids: np.ndarray, sites: Sites, by: Variogram) -> np.ndarray:
        """`[R, n]`, less the step's mean; 0 at a step when no source has it."""
        sources, found = self.given(rows, self.sources), self.given(rows, ids)
        gaps = np.isnan(found)
        if (lacking := gaps.any(0)).any():
            kriged = krige(sources, SiteLayout(self.sites, sites[lacking]), by)
            found[gaps] = kriged[gaps[:, lacking]]
        return np.nan_to_num(found - spatial.moments(sources)[0])

    def without(self, hidden: np.ndarray) -> "Input":
        """As if the sensors `hidden` were places."""
        kept = ~pd.Index(self.sources).isin(hidden)
        shown = replace(self, sources=self.sources[kept], sites=self.sites[kept])
        if self.known:
            return shown
        own = ~self.ids.isin(hidden)
        return replace(shown, values=self.values[:, own], ids=self.ids[own])


def inputs_of(data: SensorData, sites: Sites) -> list[Input]:
    """Of conformed `data`, whose sensors are at `sites`."""
    order = np.argsort(ids := np.array(data.ids, object), kind="stable")
    sources = ids[order], sites[order]
    found = [
        Input(data.values[..., channel], pd.Index(ids), False, *sources)
        for channel in range(1, len(data.channels))
    ]
    if data.inputs:
        for column in data.inputs.columns.values():
            # What all series share tells no place from another.
            values = column[:, None] if column.ndim == 1 else column
            values = np.broadcast_to(values, (len(column), len(data.inputs.ids)))
            found.append(Input(values, pd.Index(data.inputs.ids), True, *sources))
    return found


@record("kriging.drift")
@dataclass(frozen=True)
class Drift:
    """What the inputs add to a reading.

    Attributes:
        variogram: With which an input is kriged where it is not given.
        doubt: For each input, the deviation of the error that this adds.
    """

    slopes: np.ndarray
    variogram: Variogram
    doubt: np.ndarray

    @classmethod
    def fit(
        cls, values: np.ndarray, inputs: np.ndarray, sensors: Sites, variogram: Variogram
    ) -> "Drift":
        """Regress what the other sensors miss of `values` `[R, N]` on what they miss of `inputs`
        `[K, R, N]`."""
        each = np.concatenate([values[None], np.where(np.isnan(values), np.nan, inputs)])
        flat = each.reshape(-1, values.shape[1])
        missed = np.nan_to_num(flat - leave_one_out(flat, sensors, variogram))
        missed = missed.reshape(len(each), -1)
        size = np.linalg.norm(missed[1:], axis=1)
        varies = size > 1e-9 * np.linalg.norm(missed[0])
        x = missed[1:] / np.where(varies, size, np.inf)[:, None]
        effects = np.linalg.solve(x @ x.T + _RIDGE / len(sensors) * np.eye(len(x)), x @ missed[0])
        doubt = np.abs(effects) / np.sqrt(int(np.count_nonzero(missed[0])) or 1)
        return cls(effects / np.where(varies, size, np.inf), variogram, doubt)

    def at(
        self, inputs: Sequence[Input], rows: np.ndarray, ids: np.ndarray, sites: Sites
    ) -> np.ndarray:
        """`[R, n]`."""
        total = np.zeros((len(rows), len(sites)))
        for slope, each in zip(self.slopes, inputs, strict=True):
            total += slope * each.at(rows, ids, sites, self.variogram)
        return total
