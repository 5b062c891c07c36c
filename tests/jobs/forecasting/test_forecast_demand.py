"""Totals and intervals on counts, seasons and short series, and what dirty readings do to them."""

import numpy as np
import pytest

import stgraph as sg
from stgraph.errors import DataWarning
from tests.jobs.forecasting.helpers import forecaster, noise, table


@pytest.mark.parametrize("method", ["default", "smoothing"])
def test_intermittent_demand_adds_up(method):
    rates = np.linspace(0.1, 0.6, 20)
    data = table(np.random.default_rng(0).poisson(rates, (730, 20)), "D")
    model = forecaster(method=method, horizon=14, steps=5).fit(data)
    total = model.predict(data, per="all", by="all", stat="sum", level=90).iloc[0]
    assert total.estimate == pytest.approx(14 * rates.sum(), rel=0.05)
    assert total.lower < 14 * rates.sum() < total.upper < 1.4 * total.estimate
    assert (model.predict(data, point="median").estimate < 0.5).mean() > 0.9


def test_rain_adds_up():
    rng = np.random.default_rng(0)
    wet = rng.random((1500, 1)) + 0.2 * rng.normal(size=(1500, 8)) > 0.7
    data = table(wet * rng.gamma(0.8, 10, (1500, 8)), "D")
    result = sg.evaluate(forecaster(steps=20), data)
    assert abs(result.scores.loc["default", "bias"]) < 0.1 * data.values.mean()
    assert 88 < result.coverage < 98


@pytest.mark.parametrize("years", [2, 4])
def test_intervals_cover_in_a_season_that_has_just_begun(years):
    data = table(np.zeros((52 * years + 3, 20)), "W-SUN", f"{2023 - years}-11-26")
    assert data.times[-1].month == 12
    rng = np.random.default_rng(0)
    data.values[:] = rng.poisson(
        30 * data.times.month.isin([12, 1, 2])[:, None], (len(data.times), 20)
    )[..., None]
    result = forecaster(horizon=4).fit(data).predict(data, level=90)
    truth = rng.poisson(30, len(result))
    assert ((result.lower <= truth) & (truth <= result.upper)).mean() > 0.8
    assert result.estimate.mean() == pytest.approx(30, rel=0.25)


def test_short_series_share_their_season():
    rng = np.random.default_rng(0)
    season = 1 + 0.2 * rng.normal(size=12)
    expected = np.tile(season, 4)[:, None] * np.geomspace(20, 2000, 60)
    data = table(expected[:36] * np.exp(0.2 * noise(36, 60)), "MS")
    result = forecaster(method="smoothing", horizon=12).fit(data).predict(data)
    # A series' own three years would miss its season by about 0.09.
    assert np.abs(np.log(result.estimate / expected[36:].ravel())).mean() < 0.06


def test_smoothing_follows_a_clear_trend():
    data = table(np.arange(80.0)[:, None] - 20 + 0.3 * noise(80, 5))
    result = forecaster(method="smoothing", horizon=4).fit(data).predict(data)
    assert list(result.groupby("time").estimate.mean()) == pytest.approx([60, 61, 62, 63], abs=0.6)


def test_smoothing_does_not_run_away_with_a_pattern_of_a_short_record():
    # A slow wave that all series share looks like a rule, to weights that are free to fit it.
    wave = 3 * np.sin(np.arange(60) / 7)[:, None] + 0.05 * noise(60, 50)
    data = table(wave[:38], "MS")
    result = forecaster(method="smoothing", horizon=12).fit(data).predict(data)
    steepest = np.abs(np.diff(wave.mean(1))).max()
    assert np.abs(result.estimate - wave[37].mean()).max() < 12 * steepest


def test_seasonal_is_calibrated_on_its_own_errors_on_fifty_rows():
    data = table(10 * np.sin(np.arange(50) * np.pi / 12)[:, None] + 0.1 * noise(50, 4), "h")
    model = forecaster(method="seasonal").fit(data)
    result = model.predict(data, level=80)
    assert model.validation_["seasonal"] < 0.2 and (result.upper - result.lower).max() < 1


@pytest.mark.parametrize("method", ["tpgcn", "trees"])
def test_the_final_model_has_learned_from_the_rows_held_out(method):
    driver = noise(601, 4)
    effect = np.where(np.arange(601) < 400, 1, 3)[:, None]
    data = table(np.dstack([effect * driver, driver]), channels=("load", "driver"))
    data.values[-1, :, 0], data.values[-1, :, 1] = np.nan, 1.0
    model = forecaster(method=method, horizon=1, window=8, steps=120, validation=1 / 3).fit(data)
    assert model.predict(data).estimate.mean() > 1.3


def test_a_wild_cell_changes_nothing_else_and_is_flagged():
    data = sg.simulate_network(6, 240)[0]
    clean, dirty = data.with_values(data.values.copy()), data.with_values(data.values.copy())
    clean.values[-5, 2], dirty.values[-5, 2] = np.nan, 6553.5
    expected = forecaster().fit(clean).predict(clean, level=80)
    with pytest.warns(DataWarning):
        result = forecaster().fit(dirty).predict(dirty, level=80)
    assert result.drop(columns="flag").equals(expected.drop(columns="flag"))
    assert set(result.sensor[result.flag == "suspect"]) == {data.ids[2]}


def test_a_sensor_in_other_units_does_not_spoil_the_rest():
    data = sg.simulate_network(8, 300)[0]
    scaled = data.with_values(data.values * np.where(np.arange(8), 1, 1000)[:, None])
    errors = [
        sg.evaluate(forecaster(faults="keep"), each)
        .by("sensor")
        .loc["default", "MAE"]
        .iloc[1:]
        .mean()
        for each in (data, scaled)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.05)


@pytest.mark.parametrize("values", [np.zeros((90, 3)), np.eye(90)[:, -3:], -np.eye(90)[:, :3]])
def test_hardly_any_signal_still_gives_finite_bounds(values):
    result = forecaster(faults="keep").fit(table(values, "D")).predict(table(values, "D"), level=80)
    assert np.isfinite(result[["estimate", "lower", "upper"]]).all(axis=None)
    assert result.estimate.abs().max() <= 1
