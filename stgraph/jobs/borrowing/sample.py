"""A part of a large network to fit on. Nothing that is learned belongs to one series."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from stgraph.data.geometry import coordinate_columns
from stgraph.data.sensor_data import SensorData
from stgraph.training.run import Run

_MOST_CELLS = 4_000_000
_MOST_SERIES = 4000
_CELLS_A_SECOND = 50_000  # of max_time, which leaves most of it for training
_SERIES_A_SECOND = 50
_LEAST_SERIES, _LEAST_ROWS = 200, 1000


def affordable(data: SensorData, run: Run, *, cut_rows: bool) -> SensorData:
    """`data`, or if they are large for the time that the fit has, a group of related series.

    With `cut_rows`, only the latest rows of very long series are kept.
    """
    seconds = np.inf if run.max_time is None else run.max_time
    cells = min(_MOST_CELLS, seconds * _CELLS_A_SECOND) / len(data.channels)
    most = min(_MOST_SERIES, seconds * _SERIES_A_SECOND, cells / len(data.times))
    if len(data.ids) > (count := int(max(most, _LEAST_SERIES))):
        ids = pd.Index(sorted(data.ids))
        data = _unless_empty(data.select(ids[np.sort(_order(data, ids, run)[:count])]), data)
    rows = int(max(cells / len(data.ids), _LEAST_ROWS))
    return _unless_empty(data.slice(-rows), data) if cut_rows else data


def _unless_empty(part: SensorData, whole: SensorData) -> SensorData:
    return part if part.mask.any((0, 1)).all() else whole


def _order(data: SensorData, ids: pd.Index, run: Run) -> np.ndarray:
    """Positions in `ids`, such that the first ones keep their neighbours."""
    order = run.rng(6).permutation(len(ids))
    if data.edges is not None:
        ends = np.stack([ids.get_indexer(data.edges[end]) for end in ("source", "target")])
        ends = ends[:, (ends >= 0).all(0)]
        if ends.size:
            links = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (len(ids),) * 2)
            return np.asarray(csgraph.reverse_cuthill_mckee(links, symmetric_mode=False))
    if data.sensors is not None and (columns := list(coordinate_columns(data.sensors))):
        points = data.sensors.reindex(ids)[columns].to_numpy(float)
        centre = points[order[np.isfinite(points[order]).all(1).argmax()]]
        return np.argsort(np.square(points - centre).sum(1), kind="stable")
    return order
