"""Cold start where levels move: outbreaks, and spells of weather that all series share."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import stgraph as sg


def towns(values):
    ids = [f"T{i:02}" for i in range(values.shape[1])]
    table = pd.DataFrame({"region": np.resize(list("abc"), len(ids))}, ids)
    return sg.SensorData(values[..., None] * 1.0, pd.RangeIndex(len(values)), ids, sensors=table)


def spells(rng, rows, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=rows))[:, None]


def evaluate(data, **options):
    options = {"horizon": 4, "period": 20, "steps": 60, "faults": "keep", **options}
    return sg.evaluate(sg.ColdStart(**options, verbose=False), data)


def interval_score(lower, upper, truth):
    return np.mean(upper - lower + 20 * np.maximum(np.maximum(lower - truth, truth - upper), 0))


@pytest.mark.parametrize("seed", [0, 1])
def test_intervals_of_rare_cases_beat_one_interval_for_all(seed):
    rng, steps = np.random.default_rng(seed), np.arange(600)[:, None]
    peaks = 20 * (steps // 20) + 10 + rng.normal(0, 2, 30).repeat(20)[:, None]
    rate = np.exp(rng.normal(1, 0.7, 45) - np.square(steps - peaks) / 4) + 0.002
    result = evaluate(towns(rng.negative_binomial(2, 2 / (2 + rate))))
    cells = result.predictions_of("default")
    truth = cells["truth"]
    plain = interval_score(0, truth.quantile(0.95), truth)
    assert interval_score(cells["lower"], cells["upper"], truth) < plain
    assert result.coverage > 86


def test_a_spell_that_the_references_are_in_reaches_a_series_with_no_readings():
    rng = np.random.default_rng(0)
    values = 10 + 3 * spells(rng, 400, 0.97) + rng.normal(0, 0.3, (400, 24))
    errors = evaluate(towns(values), steps=3).details["RMSE by history"].loc[0]
    assert errors["regression"] < 0.5 * errors["reference-mean"]
    assert errors["default"] < 0.6 * errors["reference-mean"]


@pytest.mark.parametrize(("own", "others"), [(5, 5), (0.2, 0.2), (1, 0.02), (1, 0)])
def test_an_odd_week_of_the_references_is_not_taken_for_the_size_of_a_series(own, others):
    rng = np.random.default_rng(0)
    values = rng.gamma(20, np.geomspace(0.1, 1, 24), (200, 24))
    values[-3:] *= np.where(np.arange(24) == 12, own, others)
    values[:-3, 12] = np.nan
    data = towns(values)
    model = sg.ColdStart(horizon=4, period=20, method="reference-mean", verbose=False)
    forecast = model.fit(data.slice(0, 190)).predict(data, ["T12"])
    assert forecast["estimate"].mean() == pytest.approx(20 * 10 ** (12 / 23 - 1), rel=0.35)
