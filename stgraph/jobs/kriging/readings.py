"""From the user's data to a sample to fit on, or to steps to estimate."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from stgraph.core.cleaning import Readings
from stgraph.core.outputs import Outputs
from stgraph.data.angles import is_angle
from stgraph.data.sensor_data import SensorData
from stgraph.errors import DataWarning, InputError, option
from stgraph.jobs.kriging import clusters
from stgraph.jobs.kriging.drift import Input, inputs_of
from stgraph.jobs.kriging.query import Sample, Steps
from stgraph.jobs.kriging.series import Series
from stgraph.jobs.kriging.sites import Covariates, Sensors, sensor_table

_BOUNDS = ("lower", "upper")
_USUAL_LEVEL = 90


def refuse_angles(data: SensorData) -> None:
    if is_angle(data.values[..., 0], data.channels[0], data.unit):
        raise InputError(
            f"{data.channels[0]!r} holds directions in degrees, and kriging does not take angles: "
            "it would put 180 between 359 and 1. Krige their sine and cosine, and combine those"
        )


def without_unsupported(data: SensorData) -> SensorData:
    """If `data` are a table of estimates, the rows that it flags `unsupported` are no readings."""
    words = data.inputs.categories.get("flag", ()) if data.inputs else ()
    if data.inputs is None or "unsupported" not in words:
        return data
    flagged = data.inputs.at("flag", data.times, data.ids) == words.index("unsupported")
    return data.with_values(np.where(flagged[..., None], np.nan, data.values))


def _has_bounds(data: SensorData) -> bool:
    return data.channels[0] == "estimate" and set(_BOUNDS) <= set(data.channels)


def as_target(data: SensorData, target: str) -> SensorData:
    """Estimates with bounds stand for the `target` that a model was fitted on."""
    if _has_bounds(data) and target not in data.channels:
        return replace(data, channels=(target, *data.channels[1:]))
    return data


def own_noise(data: SensorData, asked: Outputs) -> np.ndarray | None:
    """`[T, N]`: if `data` are estimates with bounds, the deviation of their errors."""
    if not _has_bounds(data):
        return None
    level = asked.level or _USUAL_LEVEL
    if len(asked.columns) > 1:
        warnings.warn(
            f"the readings' lower and upper are taken to be {level:g}% intervals, and are carried "
            f"into the result; give as {option('level')} the one that they were made with",
            DataWarning,
            stacklevel=2,
        )
    lower, upper = (data.values[..., data.channels.index(name)] for name in _BOUNDS)
    return np.abs(upper - lower) / (2 * special.ndtri(0.5 + level / 200))


def _sites(
    ids: np.ndarray, values: np.ndarray, twins: Mapping[str, str], used: np.ndarray | None = None
) -> tuple[np.ndarray, Series]:
    """One column for each site that is `used`, sorted by id so that column order cannot matter."""
    columns = np.arange(len(ids)) if used is None else np.flatnonzero(used)
    ids = ids[columns]
    if twins:
        kept, values = clusters.merge_twins(ids, values[:, columns], twins)
        ids, columns = ids[kept], np.arange(len(kept))
    order = np.argsort(ids, kind="stable")
    return ids[order], Series(values, columns[order])


def _inputs(data: SensorData, covariates: Covariates) -> list[Input]:
    if len(data.channels) == 1 and not data.inputs:
        return []
    return inputs_of(data, covariates.sites(sensor_table(data, data.ids), "sensor"))


def sample_of(data: SensorData, covariates: Covariates) -> tuple[Sample, dict[str, str]]:
    """The sensors of conformed `data` that have readings, and the twins that are merged in them."""
    names, values = np.array(data.ids, object), data.values[..., 0]
    used, inputs = ~np.isnan(values).all(0), _inputs(data, covariates)

    def sample(twins: Mapping[str, str]) -> Sample:
        ids, series = _sites(names, values, twins, used)
        return Sample(ids, series, Sensors.of(data, ids, covariates).layout(), inputs)

    each = sample({})
    if data.edges is not None:
        return each, {}  # twins may have edges of their own
    first = each.ids[clusters.twins(each.values, each.layout.sensors)]
    twins = {name: head for name, head in zip(each.ids, first, strict=True) if name != head}
    return sample(twins) if twins else each, twins


def steps_of(
    readings: Readings,
    noise: np.ndarray | None,
    rows: slice,
    covariates: Covariates,
    twins: Mapping[str, str],
) -> Steps:
    """The nearest row with a reading stands in for one that has none."""
    data = readings.data
    names, values = np.array(data.ids, object), data.values[..., 0]
    inputs = _inputs(data, covariates)
    # An id may be there for its inputs alone.
    used = ~np.isnan(readings.original[..., 0]).all(0) if inputs else None
    ids, series = _sites(names, values, twins, used)
    asked, working = np.arange(len(values))[rows], series.working
    if not len(working):
        raise InputError(f"there are no readings of {data.channels[0]!r}")
    source = working[np.searchsorted((working[:-1] + working[1:]) / 2, asked)]
    extremes = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    steps = Steps(ids, series, source, extremes, inputs, source != asked)

    def by_site(cells: np.ndarray) -> np.ndarray:
        return _sites(names, cells, twins, used)[1][:]

    if noise is not None:
        noise = np.where(np.isnan(values[source]), np.nan, noise[source])
        steps = replace(steps, noise=by_site(noise))
    if readings.suspect is not None:
        absent = np.isnan(readings.original[rows, :, 0])
        suspect = np.where(absent, np.float32("nan"), readings.suspect[rows, :, 0])
        steps = replace(steps, suspect=by_site(suspect))
    return steps
