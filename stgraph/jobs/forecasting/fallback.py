"""Forecasts for sensors that the fit did not have, from their own readings alone."""

from dataclasses import replace

import numpy as np

from stgraph.core.method import Cells, Estimate
from stgraph.data.past import Past
from stgraph.data.sensor_data import SensorData
from stgraph.jobs.forecasting.methods.smoothing import fit_smoother
from stgraph.jobs.forecasting.query import Query
from stgraph.jobs.forecasting.spread import known_mean, usual_steps
from stgraph.jobs.forecasting.task import ForecastTask

_NOISE_GROWTH = 0.25  # with the lead: between that of noise and that of a random walk


def with_new_sensors(
    task: ForecastTask, data: SensorData, estimate: Estimate, cells: Cells
) -> tuple[Estimate, Cells]:
    """One forecast of the task's sensors, with a column added for each sensor of `data`.

    A sensor without a reading gets the median of the others. `cells` have their full shape.
    """
    past = Past.of(data, int(task.leads[-1]))
    past = replace(past, values=past.values[..., :1])
    query = Query(past, np.array([len(past) - 1]), task.leads)
    own, unread = fit_smoother(past, task.leads).predict(query), np.isinf(past.age(query.origins))
    mean, median = (
        np.where(unread, np.median(theirs, 2, keepdims=True), mine)
        for mine, theirs in ((own.mean, estimate.mean), (own.centre, estimate.centre))
    )
    # A few readings say little of how a series varies, so the others' variation counts too.
    size = np.abs(known_mean(mean, (0, 1)))
    others = np.median(task.usual_step / (np.abs(estimate.mean).mean((0, 1)) + task.usual_step))
    count = np.count_nonzero(~np.isnan(past.values[..., 0]), 0)
    guess = np.where(size > 0, others * size, np.median(task.usual_step))
    step = ((count - 1).clip(0) * usual_steps(past, len(past)) + 2 * guess) / (count.clip(1) + 1)
    growth = np.median(task.growth, 1, keepdims=True)
    new = replace(task, ids=data.ids, usual_step=step, growth=growth).cells(query)
    flags = {word: np.zeros((), bool) for word in cells.flags} | {"fallback": np.ones((), bool)}
    # The calibration is of other sensors and better forecasts, so an error of its own is added.
    noise = step * task.leads[:, None] ** _NOISE_GROWTH
    new = replace(new, groups={"sensor": np.array(-1)}, flags={**flags, **new.flags}, noise=noise)

    def like_the_others(width: np.ndarray) -> np.ndarray:
        return np.median(width / cells.spread, 2, keepdims=True) * new.spread

    parts = {"mean": mean, "median": median}
    for name in ("low", "high"):
        if (tail := getattr(estimate, name)) is not None:
            parts[name] = median + like_the_others(tail - estimate.centre)
    if estimate.disagreement is not None:
        parts["disagreement"] = like_the_others(estimate.disagreement)
    cells = replace(cells, flags={"fallback": np.zeros(cells.spread.shape, bool), **cells.flags})
    return (
        Estimate.join([estimate, Estimate(**parts)], 2),
        Cells.join([cells, new.map(np.asarray, mean.shape)], 2),
    )
