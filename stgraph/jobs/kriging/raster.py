"""Kriging of a raster that need not fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stgraph.core.labels import labels
from stgraph.core.outputs import Layers, Outputs
from stgraph.core.periods import periods
from stgraph.data.rows import row_at, rows_between
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import future_times
from stgraph.errors import InputError, bad_option, option
from stgraph.io.atomic import PathLike
from stgraph.io.grid import Grid
from stgraph.io.raster import Block, Contents, check_raster, write_raster
from stgraph.training.progress import showing_progress

if TYPE_CHECKING:
    from stgraph.jobs.kriging.estimator import Kriger

VALUES_PER_BLOCK = 2_000_000
CELLS_PER_BLOCK = 50_000
MOST_ESTIMATES = 20_000_000_000
_PREVIEW_CELLS = 100_000
_WELL_REPORTED = 0.8  # of the most sensors that report at one step


@dataclass(frozen=True)
class Surface:
    """One step or period of a raster, to draw: `[row, column]` by layer, NaN if unsupported."""

    grid: Grid
    numbers: dict[str, np.ndarray]


@dataclass(frozen=True)
class Written:
    """A raster's values per layer: all that were estimated, and those with each flag."""

    values: int
    flags: dict[str, int]
    preview: Surface


def why_no_raster(model: "Kriger", data: SensorData, grid: Grid) -> str | None:
    """What keeps `model` from estimating the cells of `grid`, if anything."""
    instead = f"or list the places with {option('at')}"
    if any(kind.joint for kind in model.kinds):
        method = option("method", model.method)
        return f"{method} cannot fill a raster: its estimates depend on the other places"
    if data.edges is not None and any(kind.uses_edges for kind in model.kinds):
        return f"a raster's cells have no edges: leave the edges out, {instead}"
    if model.known:
        return f"a raster's cells have no inputs: leave {option('known')} out, {instead}"
    for name in model.site_covariates(data):
        if name not in grid.covariates:
            given = option("covariates", {name: "FILE.tif"})
            return f"a raster's cells have no {name!r}: give the grid {given}, {instead}"
    return None


class GridJob:
    """The `rows` of `data` on `grid`. Making it checks the request, and needs no fit."""

    def __init__(
        self, model: "Kriger", data: SensorData, grid: Grid, rows: slice, **outputs: Any
    ) -> None:
        self.model, self.data, self.grid, self.rows = model, data, grid, rows
        self._outputs, self._asked = outputs, Outputs(**outputs)
        self._steps = data.times[rows]
        self._periods = periods(self._steps, data.freq, self._asked.per)
        self._check_outputs()
        self._check_cells()

    def _check_outputs(self) -> None:
        raise NotImplementedError

    def _check_cells(self) -> None:
        grid = self.grid
        if reason := why_no_raster(self.model, self.data, grid):
            raise InputError(reason)
        for tile in _tiles(grid, 1):
            if len(places := grid.usable(*tile)[0]):
                self.model.check_places(self.data, places[:1], rows=self.rows)
                return
        lacks = [f"its centre in {grid.region.name}"] if grid.region else []
        lacks += [f"a value in {source}" for source in grid.covariates.values()]
        raise InputError(f"no cell of the raster has {' and '.join(lacks)}", "grid")


def shown_rows(data: SensorData, rows: slice, per: Any, time: Any = None) -> tuple[int, slice]:
    """The step or period among `rows` that a map shows: its number, and its own rows.

    It holds `time`. By default it is the last step at which most sensors report, or the last
    whole period.
    """
    offset, times = rows.indices(len(data.times))[0], data.times[rows]
    _, starts, partial = periods(times, data.freq, per)
    if time is not None:
        number = int(np.searchsorted(starts, row_at(times, time, "time"), side="right")) - 1
    elif per is None:
        reporting = np.isfinite(data.values[rows, :, 0]).sum(axis=1)
        number = int(np.flatnonzero(reporting >= _WELL_REPORTED * reporting.max())[-1])
    else:
        number = int(np.flatnonzero(~partial | partial.all())[-1])
    start, stop = np.append(starts, len(times))[number : number + 2].tolist()
    return number, slice(offset + start, offset + stop)


def spread_out(found: Layers, positions: np.ndarray, ids: pd.Index) -> Layers:
    """`found`, of the places at `positions` among `ids`, with NaN and "nodata" for the others."""

    def widened(values: Any, fill: Any) -> np.ndarray:
        wide = np.full((len(found.times), len(ids)), fill)
        wide[:, positions] = values
        return wide

    numbers = {name: widened(values, np.nan) for name, values in found.numbers.items()}
    flags = {word: widened(marked, False) for word, marked in found.flags.items()}
    return Layers(found.times, ids, numbers, {**flags, "nodata": widened(False, True)})


def _tiles(grid: Grid, steps: int) -> Iterator[tuple[slice, slice]]:
    """Whole rows of cells where a block holds one, and else parts of a row."""
    cells = min(max(VALUES_PER_BLOCK // steps, 1), CELLS_PER_BLOCK)
    height = max(cells // grid.width, 1)
    for top in range(0, grid.height, height):
        for left in range(0, grid.width, cells):
            bottom, right = min(top + height, grid.height), min(left + cells, grid.width)
            yield slice(top, bottom), slice(left, right)


class RasterJob(GridJob):
    """Every cell of the grid."""

    def _check_outputs(self) -> None:
        if self._asked.by is not None:
            raise bad_option("by", "gives a table, not a raster: see stgraph.krige_districts")

    @cached_property
    def contents(self) -> Contents:
        layers = labels(self.data, self._asked)
        if self._asked.per is None:
            return Contents(self._steps, layers)
        names, _, partial = self._periods
        end = future_times(self.data.slice(0, self.rows.stop), 1)
        return Contents(names, layers, names[1:].append(end), partial)

    def check(self, path: PathLike) -> None:
        """Raise now what `write` would raise about the file and its size."""
        check_raster(path, self.grid, len(self.contents.times), len(self.contents.layers))
        estimates = self.grid.width * self.grid.height * len(self._steps)
        if estimates > MOST_ESTIMATES:
            raise InputError(
                f"{path} takes {estimates:,} estimates, one per cell and step, and the limit is "
                f"{MOST_ESTIMATES:,}: choose larger cells, or {option('resample')}"
            )

    def blocks(self) -> Iterator[Block]:
        layers = self.model.layers_for(self.data, rows=self.rows, **self._outputs)
        steps, names = len(self.contents.times), list(self.contents.layers)
        for down, across in _tiles(self.grid, len(self._steps)):
            shape = (steps, down.stop - down.start, across.stop - across.start)
            values = np.full((len(names), *shape), np.nan, np.float32)
            flags = {"unsupported": np.zeros(shape, bool)}
            places, positions = self.grid.usable(down, across)
            if len(places):
                found = layers(places)
                for layer, name in zip(values, names, strict=True):
                    layer.reshape(steps, -1)[:, positions] = found.numbers[name]
                for word in (word for word in found.flags if word != "partial"):
                    flags[word] = np.zeros(shape, bool)
                    flags[word].reshape(steps, -1)[:, positions] = found.flags[word]
            yield Block(down, across, values, flags)

    def _preview(self) -> "_Preview":
        number = shown_rows(self.data, self.rows, self._asked.per)[0]
        return _Preview(self.grid, list(self.contents.layers), number)

    def surface(self) -> Surface:
        """Estimate the raster, and keep only what a figure shows of it."""
        preview = self._preview()
        for block in self.blocks():
            preview.add(block)
        return preview.surface

    def write(self, path: PathLike) -> Written:
        self.check(path)
        preview, values, flags = self._preview(), 0, dict[str, int]()

        def watched(block: Block) -> Block:
            nonlocal values
            preview.add(block)
            values += int(np.isfinite(block.values[0]).sum())
            for word, marked in block.flags.items():
                flags[word] = flags.get(word, 0) + int(marked.sum())
            if self.contents.partial is not None:
                partial = int(np.isfinite(block.values[0, self.contents.partial]).sum())
                flags["partial"] = flags.get("partial", 0) + partial
            report(block.rows.stop / self.grid.height, "")
            return block

        with showing_progress("mapping", 0.0, visible=self.model.verbose) as report:
            write_raster(path, self.grid, self.contents, map(watched, self.blocks()))
        return Written(values, flags, preview.surface)


class _Preview:
    """Gathers the time `number` of a raster's blocks, on every few cells of a large one."""

    def __init__(self, grid: Grid, names: list[str], number: int) -> None:
        coarse, self._every = grid.thinned(_PREVIEW_CELLS)
        self._number, self._values = number, np.empty((len(names), coarse.height, coarse.width))
        self.surface = Surface(coarse, dict(zip(names, self._values, strict=True)))

    def add(self, block: Block) -> None:
        every, spans = self._every, (block.rows, block.columns)
        kept = [slice(-span.start % every, None, every) for span in spans]
        within = [slice(-(-span.start // every), -(-span.stop // every)) for span in spans]
        self._values[:, *within] = block.supported[:, self._number][:, *kept]


def krige_raster(
    model: "Kriger",
    data: SensorData,
    grid: Grid,
    path: PathLike,
    *,
    first: Any = None,
    last: Any = None,
    **outputs: Any,
) -> float:
    """Estimate the cells of `grid` from `first` to `last`, and write them to GeoTIFF or NetCDF.

    Args:
        outputs: As for `predict`: `level`, `point`, `quantiles`, `above`, `per` and `stat`.

    Returns:
        The share of the estimates that are unsupported: out of the sensors' reach.
    """
    rows = rows_between(data.times, first, last)
    written = RasterJob(model, data, grid, rows, **outputs).write(path)
    return written.flags["unsupported"] / written.values
