"""Means and totals over the polygons of a region."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.core.outputs import Layers
from stgraph.data.rows import rows_between
from stgraph.data.sensor_data import SensorData
from stgraph.errors import bad_option, option
from stgraph.io.grid import Grid
from stgraph.jobs.kriging.answers import check_size
from stgraph.jobs.kriging.raster import VALUES_PER_BLOCK, GridJob
from stgraph.training.progress import Report, showing_progress

if TYPE_CHECKING:
    from stgraph.jobs.kriging.estimator import Kriger

# A district has a point for each cell, within these bounds. With fewer, the error of sampling its
# terrain rivals the interval of a long mean.
_FEWEST_POINTS, _MOST_POINTS = 400, 5_000
_COVERED = 0.9  # with covariates on less of a district, its row is flagged "partial"


class DistrictJob(GridJob):
    """The districts of the grid's region."""

    def _check_outputs(self) -> None:
        if self.grid.region is None or self._asked.by is None:
            raise bad_option("by", f"on a grid needs {option('region')}: the districts' polygons")
        self.districts = self.grid.region.districts(self._asked.by)
        check_size(len(self._steps), _FEWEST_POINTS, self._asked)

    def table(self) -> pd.DataFrame:
        with showing_progress("districts", 0.0, visible=self.model.verbose) as report:
            return self._layers(report).table()

    def _layers(self, report: Report) -> Layers:
        asked, steps, times = self._asked, len(self._steps), self._periods.names
        most = min(max(VALUES_PER_BLOCK // steps, _FEWEST_POINTS), _MOST_POINTS)

        @lru_cache(1)
        def estimator(above: float | None) -> Callable[[pd.DataFrame], Layers]:
            outputs = self._outputs | {"by": "all", "above": above}
            return self.model.layers_for(self.data, rows=self.rows, **outputs)

        shape = (len(times), len(self.districts))
        numbers = {name: np.full(shape, np.nan) for name in asked.columns}
        flags: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape, bool))
        areas = np.zeros(shape[1])
        for column, polygon in enumerate(self.districts):
            report(column / shape[1], "")
            cells = self.grid.cells_in(polygon)
            points = self.grid.sample(polygon, int(np.clip(cells, _FEWEST_POINTS, most)))
            places = self.grid.table(points).dropna()
            areas[column] = cells * len(places) / len(points)
            if not len(places):
                continue
            # Each point of a sum stands for its share of the district's cells.
            scale = cells / len(points) if asked.stat == "sum" else 1.0
            found = estimator(asked.above and asked.above / scale)(places)
            for name, values in found.numbers.items():
                numbers[name][:, [column]] = values * (1 if name.endswith("_above") else scale)
            for word, marked in found.flags.items():
                flags[word][:, [column]] = marked
            flags["partial"][:, column] |= len(places) < _COVERED * len(points)
        if asked.stat == "sum":
            numbers["cells"] = np.broadcast_to(areas, shape)
        flags["nodata"][:] = areas == 0
        return Layers(times, self.districts.index, numbers, flags)


def krige_districts(
    model: "Kriger",
    data: SensorData,
    grid: Grid,
    *,
    by: str,
    first: Any = None,
    last: Any = None,
    **outputs: Any,
) -> pd.DataFrame:
    """The mean over each district of the grid's region or, with `stat="sum"`, its cells' total.

    Args:
        by: The property of the polygons that names the districts, or "all".
        outputs: As for `predict`: `level`, `point`, `quantiles`, `above`, `per` and `stat`.
    """
    rows = rows_between(data.times, first, last)
    return DistrictJob(model, data, grid, rows, by=by, **outputs).table()
