import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import mannwhitneyu

import stgraph as sg
from stgraph.data.simulate import simulate_network
from stgraph.jobs.forecasting import network, query
from stgraph.jobs.forecasting.query import Query
from stgraph.training import memory
from tests.jobs.forecasting.helpers import forecaster, noise, table


@pytest.fixture(scope="module")
def data():
    return simulate_network(6, 240)[0]


@pytest.fixture(scope="module")
def model(data):
    return forecaster(method="tpgcn", steps=30).fit(data)


@pytest.mark.parametrize("method", ["default", *sg.Forecaster.methods])
def test_every_method_forecasts_and_survives_saving(method, data, tmp_path):
    model = forecaster(method=method, steps=2).fit(data)
    result = model.predict(data, level=80)
    assert list(result) == ["time", "sensor", "estimate", "lower", "upper", "flag"]
    assert len(result) == 18 and (result.lower < result.estimate).all()
    assert {"last-value", "seasonal", "historical-average", "autoregression"} <= {
        *model.validation_
    }
    model.save(tmp_path / "m.stg")
    pd.testing.assert_frame_equal(sg.load(tmp_path / "m.stg").predict(data, level=80), result)


@pytest.mark.parametrize(
    ("freq", "start", "tz", "expected"),
    [
        ("5min", "2024-01-01", None, ["2024-01-01 05:00", "2024-01-01 05:05"]),
        ("h", "2022-10-27 14:00", "Europe/Paris", ["2022-10-30 00:00Z", "2022-10-30 01:00Z"]),
        ("B", "2024-01-05", None, ["2024-03-29", "2024-04-01"]),
        ("W-SUN", "2023-01-01", None, ["2024-02-25", "2024-03-03"]),
        ("MS", "2019-01-01", None, ["2024-01-01", "2024-02-01"]),
        ("QS", "2009-01-01", None, ["2024-01-01", "2024-04-01"]),
        ("YS", "1964-01-01", None, ["2024-01-01", "2025-01-01"]),
        (10, None, None, [600, 610]),
    ],
)
def test_future_stamps(freq, start, tz, expected):
    data = table(noise(60, 1), freq, start, tz)
    result = forecaster(horizon=2, steps=1, method="tpgcn").fit(data).predict(data)
    assert list(result.time) == [pd.Timestamp(t) if start else t for t in expected]
    assert result.estimate.notna().all()


def test_columns_are_matched_by_id(data, model):
    shuffled = data.select(data.ids[::-1])
    refitted = forecaster(method="tpgcn", steps=30).fit(shuffled)
    expected = model.predict(data).set_index(["time", "sensor"]).sort_index()
    for fitted in (model, refitted):
        result = fitted.predict(shuffled).set_index(["time", "sensor"]).sort_index()
        pd.testing.assert_frame_equal(result, expected)


def test_a_later_file_may_lack_sensors_and_rows(data, model):
    result = model.predict(data.select(data.ids[1:3]).slice(-2), level=80)
    assert set(result.sensor) == set(data.ids[1:3]) and np.isfinite(result.upper).all()


@pytest.mark.parametrize("method", ["default", "last-value"])
def test_a_new_sensor_gets_a_flagged_fallback_and_changes_no_other(method, data):
    model = forecaster(method=method).fit(data)
    extra = np.full((240, 3, 1), np.nan)
    extra[:, 0], extra[-1, 1] = 500 + noise(240, 1), 7
    ids = ("long", "short", "unread", *data.ids)
    wider = dataclasses.replace(data, values=np.hstack([extra, data.values]), ids=ids)
    result = model.predict(wider, level=80)
    known = result[result.sensor.isin(data.ids)].reset_index(drop=True)
    pd.testing.assert_frame_equal(known, model.predict(data, level=80))
    assert list(result.flag[:3]) == ["fallback", "fallback", "unsupported"]
    assert list(result.estimate[:2]) == pytest.approx([500, 7], abs=1)
    assert (result.lower < result.upper).all() and 1 < result.upper[0] - result.lower[0] < 20


def test_another_frequency_is_refused(data, model):
    daily = pd.date_range("2024-01-01", periods=240)
    with pytest.raises(sg.InputError, match="fitted on steps of h, not of D"):
        model.predict(dataclasses.replace(data, times=daily, freq="D"))


@pytest.mark.parametrize("method", sg.Forecaster.methods)
def test_nothing_after_the_origin_is_read_at_any_batch_size(method, data, monkeypatch):
    model = forecaster(method=method, steps=3).fit(data.slice(stop=194)).model_

    def forecast(data):
        query = Query(model.task.past(data), np.arange(194, 201), model.task.leads)
        return model.answer(query)[0].mean

    changed = data.values.copy()
    changed[201:] = -1e6
    expected = forecast(data)
    np.testing.assert_array_equal(forecast(data.with_values(changed)), expected)
    monkeypatch.setattr(network, "_NODES_PER_PASS", 1)
    alone = forecast(data.slice(stop=201))
    np.testing.assert_allclose(alone, expected, atol=1e-4 * np.nanstd(data.values))


def test_the_test_period_does_not_reach_the_fit(data):
    changed = data.values.copy()
    changed[192:] *= 1000
    first, second = (sg.evaluate(forecaster(), d).model for d in (data, data.with_values(changed)))
    assert first.validation_ == second.validation_
    torch.testing.assert_close(
        *(m._network.model.state_dict() for m in (first, second)), rtol=0, atol=0
    )
    pd.testing.assert_frame_equal(first.graph(data), second.graph(data))


def test_the_default_gives_little_weight_to_a_network_that_lost(data):
    model = forecaster(steps=0).fit(data)
    assert model.validation_["network"] > model.validation_[model.chosen_]
    assert model.weights_.get("network", 0) < 0.3
    assert model.has_graph


@pytest.mark.filterwarnings("ignore:some sensors look faulty")
def test_gaps_outages_constant_and_silent_sensors():
    values = 20 + noise(120, 4)
    values[:, 1], values[:, 2], values[-40:, 3] = 7, np.nan, np.nan
    values[[0, 60, -1]] = np.nan
    data = table(values, "h")
    for method in ("default", "tpgcn", "tpgcn-paper"):
        result = forecaster(method=method, window=24, steps=3).fit(data).predict(data, level=80)
        assert np.isfinite(result[["estimate", "lower", "upper"]]).all(axis=None)
        assert list(result.flag[:4]) == ["", "", "unsupported", "unsupported"]
        assert result.estimate[1] == pytest.approx(7, abs=1e-3)


@pytest.mark.parametrize("rows", [1, 2, 5, 12])
def test_few_rows_get_an_answer_or_the_reason(rows):
    data = table(np.full((rows, 2), 4.0), "h")
    assert list(forecaster(window=24).fit(data).predict(data).estimate) == [4] * 6
    with pytest.raises(sg.InputError, match=f"{rows} rows are too few"):
        forecaster(window=24, method="tpgcn-paper").fit(data)


def test_empty_rows_at_the_start_change_nothing():
    values = noise(400, 2)
    values[:360] = np.nan
    padded = table(values)
    first, second = (forecaster(steps=2).fit(data) for data in (padded, padded.slice(360)))
    assert first.validation_ == second.validation_


def test_counts_stay_non_negative_and_winter_does_not():
    counts = table(np.random.default_rng(0).poisson(0.4, (200, 3)))
    model = forecaster().fit(counts)
    assert model.predict(counts, level=95).lower.min() == 0
    summer = table(15 + noise(200, 3).cumsum(0) / 5)
    winter = summer.with_values(summer.values - 40)
    assert (forecaster().fit(summer).predict(winter).estimate < 0).all()


def test_units_do_not_matter(data, model):
    other = data.with_values(1e9 + 1e3 * data.values)
    result = forecaster(method="tpgcn", steps=30).fit(other).predict(other).estimate
    np.testing.assert_allclose((result - 1e9) / 1e3, model.predict(data).estimate, atol=0.05)


@pytest.mark.parametrize("method", ["tpgcn", "autoregression", "trees"])
def test_a_leading_covariate_is_used(method):
    driver = noise(601, 4)
    data = table(np.stack([driver[:-1], driver[1:]], -1), channels=("load", "driver"))
    options = {"horizon": 1, "window": 2, "steps": 60, "method": method}
    informed = forecaster(**options).fit(data)
    assert informed.validation_[method] < 0.4 * informed.validation_["historical-average"]
    blind = forecaster(**options, covariates=[]).fit(data)
    assert blind.validation_[method] > 0.9 * blind.validation_["historical-average"]
    with pytest.raises(sg.InputError, match="fitted on the channel 'driver'"):
        informed.predict(table(driver, channels=("load",)))


@pytest.mark.parametrize("head_start", [True, False])
def test_planted_edges_rank_above_the_others(head_start, monkeypatch):
    if not head_start:  # all edges start alike, so only the gradient can tell them apart
        others = np.array([np.delete(np.arange(8), own) for own in range(8)])
        alike = others, np.full((8, 7), -1, np.float32)
        monkeypatch.setattr(query, "find_candidates", lambda *_, **__: alike)
    # Four sensors each repeat one of the other four, a step later.
    values, parents = noise(3000, 8), {1: 6, 2: 0, 5: 3, 7: 4}
    for child, parent in parents.items():
        values[1:, child] = values[:-1, parent] + 0.3 * values[1:, child]
    data = table(values)
    edges = forecaster(horizon=1, window=2, steps=100, method="tpgcn").fit(data).graph(data)
    planted = [(data.ids[parent], data.ids[child]) for child, parent in parents.items()]
    true = pd.MultiIndex.from_frame(edges[["source", "target"]]).isin(planted)
    wins = mannwhitneyu(edges.probability[true], edges.probability[~true]).statistic
    assert wins / (4 * 52) > 0.9


def test_graph_and_restart_weights_follow_the_window(data, model):
    edges = model.graph(data, at=str(data.times[100]))
    assert list(edges) == ["source", "target", "probability"] and len(edges) == 30
    assert edges.probability.between(0, 1).all() and (edges.source != edges.target).all()
    pd.testing.assert_frame_equal(edges, model.graph(data.slice(stop=101)))
    assert not edges.equals(model.graph(data))
    restarts = model.restart_weights(data)
    assert tuple(restarts.sensor) == data.ids and restarts.restart.between(0.1, 0.9).all()
    with pytest.raises(sg.InputError, match="at must be a time from"):
        model.graph(data, at="1999-01-01")
    with pytest.raises(sg.InputError, match="trained no network"):
        forecaster(method="last-value").fit(data).graph(data)


def test_intervals_cover_and_widen_with_the_horizon():
    data = table(noise(3000, 6).cumsum(0) * [1, 1, 1, 100, 100, 100])
    evaluation = sg.evaluate(forecaster(horizon=6, method="last-value"), data)
    assert evaluation.coverage == pytest.approx(90, abs=2)
    assert evaluation.details["coverage"].coverage.between(87, 93).all()
    result = evaluation.model.predict(data, level=90)
    width = (result.upper - result.lower).to_numpy().reshape(6, 6)
    assert (np.diff(width, axis=0) > 0).all() and width[0, 3] > 50 * width[0, 0]


def test_backtest_scores_each_horizon():
    ramp = table(np.arange(1.0, 101))
    evaluation = sg.evaluate(forecaster(method="last-value"), ramp)
    assert list(evaluation.details["horizons"].loc["last-value", "MAE"]) == [1, 2, 3]
    assert evaluation.scores.loc["last-value", ["MAE", "cells"]].tolist() == [2, 54]
    single = sg.evaluate(forecaster(single_step=True), ramp)
    expected = [3, 3 / np.arange(18).std(), 1]
    assert single.scores.loc["last-value", ["MAE", "RSE", "CORR"]].tolist() == pytest.approx(
        expected
    )
    assert single.scores.index[0] == "default" and "network" in single.scores.index
    assert list(single.model.predict(ramp).time) == [102]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**9}, "horizon must be"),
        ({"window": 2.5}, "window must be"),
        ({"validation": 20}, "validation must be"),
        ({"covariates": ["wind"]}, "no channel 'wind'"),
        ({"without": ["head"]}, "without must name"),
        ({"without": ["static", "dynamic", "fused"]}, "one score"),
        ({"method": "seasonal"}, "at least twice"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(sg.InputError, match=message):
        forecaster(**options).fit(table(noise(30, 2), "h"))


def test_a_model_fitted_in_utc_reads_any_offset():
    data = table(np.sin(np.arange(240) * np.pi / 12), "h", tz="UTC")
    model = forecaster(method="historical-average").fit(data)
    tokyo = dataclasses.replace(data, times=data.times.tz_convert("Asia/Tokyo"))
    assert list(model.predict(tokyo).estimate) == list(model.predict(data).estimate)


def test_hours_that_were_never_read_are_flagged():
    data = table(noise(24 * 5 + 17, 1), "h")
    data.values[(data.times.hour < 8) | (data.times.hour > 17)] = np.nan
    result = forecaster(method="last-value").fit(data).predict(data)
    assert list(result.flag) == ["", "unsupported", "unsupported"]


def test_too_many_sensors_are_refused_before_training(data, monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda _: 1000)
    with pytest.raises(sg.InputError, match="6 sensors with a window of 24 needs about"):
        forecaster().fit(data)
    with pytest.raises(sg.InputError, match="up to 10,000 sensors"):
        forecaster(method="tpgcn-paper", window=2).fit(table(np.zeros((40, 10_001))))


def test_the_default_skips_what_it_has_no_time_for(data):
    model = forecaster(max_time=1e-6).fit(data)
    assert not {"network", "trees"} & set(model.validation_)
    assert np.isfinite(model.predict(data, level=80).upper).all()


def test_trees_take_one_sensor_and_a_short_later_file():
    data = table(10 * np.sin(np.arange(600) * np.pi / 12) + noise(600), "h")
    model = forecaster(method="trees").fit(data)
    expected = 10 * np.sin(np.arange(600, 603) * np.pi / 12)
    for given in (data, data.slice(-48)):
        assert list(model.predict(given).estimate) == pytest.approx(expected, abs=1.5)
