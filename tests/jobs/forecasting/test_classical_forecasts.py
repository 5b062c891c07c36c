import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile, find_period
from stgraph.data.sensor_data import SensorData
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.training.run import Run


def past_of(values, freq=1, horizon=3, tz=None):
    values = np.asarray(values, float).reshape(len(values), -1, 1)
    times = pd.RangeIndex(len(values))
    if freq != 1:
        times = pd.date_range("2022-10-03", periods=len(values), freq=freq, tz=tz)
    ids = [str(column) for column in range(values.shape[1])]
    return Past.of(SensorData(values, times, ids, freq=freq), horizon)


def forecast(method, past, horizon=3):
    leads = np.arange(1, horizon + 1)
    fitted = sg.Forecaster.method_class(method)().learn(TrainingData(past, leads, 4, None), Run())
    return fitted.predict(Query(past, np.array([len(past) - 1]), leads)).mean[0, :, 0]


def test_last_value_skips_gaps():
    assert forecast("last-value", past_of([1, 7, np.nan])).tolist() == [7, 7, 7]


def test_seasonal_value_goes_back_whole_seasons_and_past_gaps():
    values = np.arange(21.0)
    values[15] = np.nan
    expected = [14, 8, 16, 17, 18, 19, 20, 14, 8]
    assert forecast("seasonal", past_of(values, "D", 9), 9).tolist() == expected


def test_historical_average_follows_local_time_over_a_clock_change():
    hours = pd.date_range("2022-10-03", periods=1008, freq="h", tz="Europe/Paris").hour
    past = past_of(hours, "h", tz="Europe/Paris")
    assert forecast("historical-average", past) == pytest.approx([23, 0, 1], abs=0.05)


def test_autoregression_recovers_a_linear_process():
    rng = np.random.default_rng(0)
    values = np.zeros((3000, 4))
    for row in range(1, 3000):
        values[row] = 0.8 * values[row - 1] + rng.normal(size=4)
    values[-1] = 5
    assert forecast("autoregression", past_of(values)) == pytest.approx([4, 3.2, 2.56], abs=0.3)


def test_periods_are_found_under_a_trend_and_not_in_a_random_walk():
    rng = np.random.default_rng(0)
    steps = np.arange(600)[:, None]
    noise = rng.normal(size=(600, 5))
    assert find_period(np.sin(steps * 2 * np.pi / 24) + steps / 50 + 0.1 * noise) == 24
    assert find_period(noise.cumsum(0)) == find_period(noise) == 1


def test_a_held_out_profile_has_not_seen_its_own_day():
    values = np.random.default_rng(0).normal(size=(24 * 28, 30))
    past = past_of(values, "h")
    profile = Profile.fit(past)
    seen, unseen = profile.at(past, np.arange(len(past))), profile.held_out(past)[: len(past)]
    assert np.corrcoef(seen[..., 0].ravel(), values.ravel())[0, 1] > 0.3
    assert abs(np.corrcoef(unseen[..., 0].ravel(), values.ravel())[0, 1]) < 0.08


def test_a_thinned_sample_meets_every_hour():
    rows = evenly_spread(np.arange(2400), 100)
    assert len(set(rows)) == 100 and len(set(rows % 24)) == 24


def test_a_held_out_profile_stays_finite_beyond_the_range_of_its_scaler():
    values = np.random.default_rng(0).normal(size=(240, 2, 1))
    values[200:, 0] += 1e7  # a sensor that comes into use late
    past = Past(values, pd.date_range("2024-01-01", periods=240, freq="h"), "h")
    profile = Profile.fit(past, Profile.fit(past.head(200)).scaler)
    assert np.isfinite(profile.held_out(past)).all()
