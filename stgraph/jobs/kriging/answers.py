"""From a query to its result, in blocks that fit a cache wherever the outputs allow."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stgraph.core.model import Model
from stgraph.core.outputs import Layers, Outputs, Sheet
from stgraph.data.spans import spans
from stgraph.errors import InputError, option
from stgraph.jobs.kriging.query import Query
from stgraph.jobs.kriging.task import KrigingTask

MAX_CELLS = 100_000_000  # steps times places in one call
MAX_JOINT_CELLS = 50_000_000  # with both `per` and `by`, which take them in one block
_BLOCK_CELLS = 1 << 18
_MOST_BLOCK_CELLS = 1 << 21
_MOST_BLOCK_READINGS = 1 << 25
_FEWEST_PLACES = 1024  # or the work on the sensors' side, which each block repeats, would lead
_DEVIATION_IN_SCALES = 1.25  # of a normal error, whose scale is its mean size


def check_size(steps: int, places: int, asked: Outputs) -> None:
    """Refuse a result that would take more than about 7 GB."""
    cells, joint = steps * places, asked.per is not None and asked.by is not None
    size = f"{steps:,} steps at {places:,} places are {cells:,} estimates"
    if joint and cells > MAX_JOINT_CELLS:
        raise InputError(
            f"{size}, and {option('per')} with {option('by')} adds up {MAX_JOINT_CELLS:,} at most: "
            "ask for fewer periods or groups at a time"
        )
    if not 0 < cells <= MAX_CELLS:
        raise InputError(
            f"{size}, and a table holds 1 to {MAX_CELLS:,}: ask in parts, or for a grid"
        )


def _block(
    model: Model,
    query: Query,
    times: pd.Index,
    freq: str | int,
    places: pd.DataFrame,
    asked: Outputs,
) -> Layers:
    task = model.task
    assert isinstance(task, KrigingTask)
    found = model.distribution(*model.answer(query))

    def together(group: np.ndarray) -> float:
        own = task.together(query.layout, group)
        if query.steps.noise is None:
            return own
        # What the readings themselves miss, all places around them miss alike.
        carried = np.square(found.cells.noise[:, group]).mean()
        share = carried / (carried + np.square(_DEVIATION_IN_SCALES * found.scale[:, group]).mean())
        return float(share + (1 - share) * own)

    return asked.layers(Sheet(times, places.index, freq, found, places, together))


def answer(
    model: Model,
    query: Query,
    times: pd.Index,
    freq: str | int,
    places: pd.DataFrame,
    asked: Outputs,
    *,
    joint: bool,
) -> Layers:
    """`joint` says that an estimate depends on the other places."""
    steps, count = len(times), len(places)
    width = count
    if not (joint or asked.by is not None):
        fewest = _FEWEST_PLACES if asked.per is None else _MOST_BLOCK_CELLS // steps
        width = min(max(_BLOCK_CELLS // steps, min(fewest, _FEWEST_PLACES), 1), count)
    height = max(min(_MOST_BLOCK_CELLS // width, _MOST_BLOCK_READINGS // len(query.steps.ids)), 1)
    height = height if asked.per is None else steps
    if width == count and height >= steps:
        return _block(model, query, times, freq, places, asked)

    numbers: dict[str, np.ndarray] = {}
    flags: dict[str, np.ndarray] = {}
    for rows in spans(steps, height):
        band = query.only(rows, slice(None))
        for columns in spans(count, width):
            part = band.only(slice(None), columns)
            found = _block(model, part, times[rows], freq, places.iloc[columns], asked)
            whole = replace(
                found,
                times=times if asked.per is None else found.times,
                ids=places.index.rename(None) if asked.by is None else found.ids,
            )
            # Along an axis that is added up there is one block, which is the whole result.
            where = slice(None) if asked.per else rows, slice(None) if asked.by else columns
            for joined, arrays in ((numbers, found.numbers), (flags, found.flags)):
                for name, array in arrays.items():
                    if name not in joined:
                        joined[name] = np.empty((len(whole.times), len(whole.ids)), array.dtype)
                    joined[name][where] = array
    return replace(whole, numbers=numbers, flags=flags)
