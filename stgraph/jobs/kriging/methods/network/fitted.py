"""The default network: a start estimate, and the mean correction of the network's members."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from stgraph.baselines import spatial
from stgraph.core.method import Estimate
from stgraph.core.records import architecture, record
from stgraph.data.spans import spans
from stgraph.graph import Graph
from stgraph.jobs.kriging.methods.base import FittedMethod
from stgraph.jobs.kriging.methods.kriging import Kriged, Kriging
from stgraph.jobs.kriging.methods.network.features import Edges, EdgeUnits, course
from stgraph.jobs.kriging.query import Query, root
from stgraph.jobs.kriging.series import Series
from stgraph.models.kits_corrector import ALL, KITSCorrector
from stgraph.training.memory import piece_size
from stgraph.training.run import full_precision

CONTEXT_FEATURES = 4
READING_FEATURES = 5
_KRIGING_WEIGHT = 0.05  # beside edge weights of up to 1: it decides only where those are absent
_CELLS = 1 << 14  # nodes times steps in one pass on a CPU: its activations then stay in the cache
_BYTES_PER_CELL = 2048
_PASSES = 16  # whose inputs are made at once
_COURSE_CELLS = 1 << 16  # each may read 25 rows
_NONE = np.zeros(0, np.intp)

build_corrector = architecture("kriging.corrector", KITSCorrector)


class Inputs(NamedTuple):
    """`KITSCorrector`'s inputs for R steps, as `[1, R, nodes, channels]`, in units of `error`."""

    x: Tensor
    mask: Tensor
    features: Tensor
    context: Tensor
    start: Tensor


class Posed(NamedTuple):
    """A query as far as it does not depend on the network's weights."""

    query: Query
    kriged: Kriged
    start: np.ndarray
    mean_start: np.ndarray
    edges: Edges
    picks: Tensor | None


@record("kriging.network")
@dataclass(frozen=True, kw_only=True)
class Correction(FittedMethod):
    """The network, with the units of its inputs. It works on the scale of `kriging`.

    Attributes:
        follows_edges: Start from the edge-weighted mean, which beat kriging, as on a road graph.
        centre, deviation, low, high: Of the readings. Levels are clipped to the range seen.
        error: The usual error of the start estimate.
        traits: For each of `ids`, how the sensor usually reads; 0 for a new one.
        candidates: The most sensors that RFF compares a node with, in the models that have it.
    """

    kriging: Kriging
    units: EdgeUnits
    network: KITSCorrector
    follows_edges: bool
    centre: float
    deviation: float
    low: float
    high: float
    error: float
    ids: Sequence[str]
    traits: np.ndarray
    candidates: int = 0

    @property
    def device(self) -> torch.device:
        return self.network.output.weight.device

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.ids)

    def starts(
        self,
        now: np.ndarray,
        centre: np.ndarray,
        mean: np.ndarray | None,
        links: sparse.csr_array | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The median and the mean to correct, on the kriging's scale, at nodes that have these
        `links`. The other arguments are as in `Kriged`."""

        def linked(kriged: np.ndarray, form: spatial.Form) -> np.ndarray:
            if not self.follows_edges or links is None:
                return kriged
            heard = np.unique(links.indices)
            readings = form(now.take(heard, 1))
            total, weight = spatial.weighted_sums(readings, links[:, heard] / self.units.weight)
            return (total + _KRIGING_WEIGHT * kriged) / (weight + _KRIGING_WEIGHT)

        start = linked(centre, self.kriging.form)
        return start, start if mean is None else root(linked(mean, np.asarray))

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return _known(((values - self.centre) / self.error).astype(np.float32))

    def _level(self, values: np.ndarray) -> np.ndarray:
        return (values.clip(self.low, self.high) - self.centre) / self.deviation

    def features(
        self, ids: np.ndarray, series: Series, rows: np.ndarray, now: np.ndarray
    ) -> np.ndarray:
        """`[R, N, F]`, for the sensors, whose readings at `rows` are `now`."""
        result = np.empty((*now.shape, READING_FEATURES + self.traits.shape[1]), np.float32)
        for span in spans(len(rows), _COURSE_CELLS // max(len(ids), 1)):
            changes = course(series, rows[span], self.kriging.form)
            result[span, :, :4] = np.moveaxis(changes / np.float32(self.error), 0, -1)
        result[..., 4] = _known(self._level(now))
        found = self._index.get_indexer(pd.Index(ids))
        result[..., READING_FEATURES:] = self.traits[found] * (found >= 0)[:, None]
        return result

    def context(
        self, start: np.ndarray, kriged: np.ndarray, mean: np.ndarray, dispersion: np.ndarray
    ) -> np.ndarray:
        """`[R, P, 4]`, from the step's mean and dispersion among the sensors."""
        result = np.empty((*start.shape, CONTEXT_FEATURES), np.float32)
        result[..., 0] = self._level(start)
        for channel, difference in enumerate((kriged - start, mean - start, dispersion), 1):
            result[..., channel] = difference / self.error
        return result

    def pose(self, query: Query) -> Posed:
        layout, kriged = query.layout, self.kriging.krige(query)
        links = None if layout.edges is None else layout.links()[len(layout.sensors) :]
        count, picks = len(layout.sensors), None
        listeners = np.arange(0, count, -(-count // self.candidates)) if self.candidates else _NONE
        edges = self.units.edges(layout, listeners, self.device)
        if self.candidates:
            padded = np.pad(np.isin(edges.sensors, listeners), (0, len(layout.places)))
            picks = torch.from_numpy(padded).to(self.device)
        if self.follows_edges:  # the map's chance of a 0 says little along them
            kriged = kriged._replace(wet=None)
        starts = self.starts(kriged.now, kriged.centre, kriged.mean, links)
        return Posed(query, kriged, *starts, edges, picks)

    def _rows_per_pass(self, edges: Edges) -> int:
        cells = piece_size(_CELLS, _BYTES_PER_CELL * self.network.members, self.device)
        return max(cells // edges.graph.num_nodes, 1)

    def inputs(self, posed: Posed) -> Iterator[Inputs]:
        """For some steps at a time: the sensors that are heard, followed by the places."""
        steps, kriged, heard = posed.query.steps, posed.kriged, posed.edges.sensors
        form, plain = self.kriging.form, not (self.kriging.roots or self.kriging.drift)
        moments = steps.moments if plain else spatial.moments(kriged.now, form)
        series, places = steps.series.only(heard), posed.start.shape[1]
        listeners = len(heard) if self.candidates else 0
        passes = _PASSES if self.device.type == "cpu" else 1
        for rows in spans(len(steps.rows), passes * self._rows_per_pass(posed.edges)):
            now, start = form(kriged.now[rows].take(heard, 1)), posed.start[rows]
            context = self.context(start, kriged.centre[rows], *(each[rows] for each in moments))
            x = self.scaled(np.hstack([now, start]))[..., None]
            arrays = (
                x,
                np.pad(~np.isnan(now), ((0, 0), (0, places)))[..., None],
                self.features(steps.ids[heard], series, steps.rows[rows], now),
                np.pad(context, ((0, 0), (listeners, 0), (0, 0))),
                x[:, len(heard) - listeners :],
            )
            yield Inputs(*(torch.from_numpy(array[None]).to(self.device) for array in arrays))

    def outputs(self, posed: Posed, inputs: Iterator[Inputs], members: slice = ALL) -> Tensor:
        """`[R, P, channels]`: the mean over `members`."""
        graphs: list[Graph] = self.network.edge_sets(*posed.edges.described(), members)
        parts, places = [], posed.start.shape[1]
        for some in inputs:
            for rows in spans(some.x.shape[1], self._rows_per_pass(posed.edges)):
                x, mask, features, context, start = (each[:, rows] for each in some)
                found = self.network(
                    x, mask, graphs, features, context, posed.picks, members, start
                )
                parts.append(found[:, :, -places:].mean(0))
        return torch.cat(parts)

    def estimate(self, posed: Posed, outputs: Tensor) -> Estimate:
        kriged = posed.kriged
        median, *rest = outputs.movedim(-1, 0).cpu().numpy().astype(np.float64, "C") * self.error
        median += self.centre
        if not rest:
            return Estimate(self.kriging.restore(median, kriged))
        shift, below, above = rest
        each = posed.mean_start + shift, median - below, median + above
        mean, low, high = (self.kriging.restore(x, kriged) for x in each)
        return Estimate(mean, self.kriging.median(median, kriged), low, high)

    @full_precision()
    def predict(self, query: Query) -> Estimate:
        posed = self.pose(query)
        return self.estimate(posed, self.outputs(posed, self.inputs(posed)))


def _known(values: np.ndarray) -> np.ndarray:
    """`values`, in place, with 0 for NaN."""
    values[np.isnan(values)] = 0
    return values
