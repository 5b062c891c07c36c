from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.data.shop import simulate_shop
from stgraph.native import record_kernels

NEW = ["P04", "P05", "P06"]
TODAY = 133


def hide(data, ids, keep=0):
    """`data` in which `ids` have only their last `keep` readings."""
    values = data.values.copy()
    values[: len(values) - keep, pd.Index(data.ids).get_indexer(ids)] = np.nan
    return data.with_values(values)


def wide(table, column="estimate"):
    return table.pivot(index="time", columns="sensor", values=column)


def wape(table, truth):
    estimate = wide(table)
    actual = truth.select(estimate.columns).values[TODAY:, :, 0]
    return np.abs(estimate.to_numpy() - actual).sum(0) / actual.sum(0)


@pytest.fixture(scope="module")
def shop():
    return simulate_shop()


@pytest.fixture(scope="module")
def past(shop):
    return shop.slice(0, TODAY).select(name for name in shop.ids if name not in NEW)


@pytest.fixture(scope="module")
def model(past):
    return sg.ColdStart(horizon=7, steps=100, verbose=False).fit(past)


def quick(**options):
    return sg.ColdStart(**{"horizon": 7, "steps": 3, "verbose": False, **options})


def test_a_new_product_is_forecast_from_its_attributes_alone(shop, past, model):
    with record_kernels() as ran:
        forecast = model.predict(past, NEW)
    assert any("rwr" in kernel for kernel, _ in ran)
    assert model.period_ == 7
    assert list(forecast["time"].unique()) == list(shop.times[TODAY:])
    assert (forecast["flag"] == "").all()
    assert wape(forecast, shop).mean() < 0.25
    sold = pd.DataFrame(shop.select(NEW).values[TODAY:, :, 0], shop.times[TODAY:], NEW)
    assert wide(forecast).corrwith(sold).mean() > 0.9
    best = model.references(past, NEW).groupby("sensor").first()["reference"]
    assert list(shop.sensors["style"][best]) == list(shop.sensors["style"][NEW])


@pytest.mark.parametrize("readings", [0, 1, 3])
def test_few_readings_give_a_full_forecast_with_references(shop, model, readings):
    data = hide(shop.slice(0, TODAY), NEW, readings)
    forecast, references = model.predict(data, level=90), model.references(data)
    assert wide(forecast).shape == (7, 3)
    assert wape(forecast, shop).mean() < 0.25
    assert (forecast["lower"] >= 0).all()
    assert (forecast["lower"] <= forecast["estimate"]).all()
    assert (forecast["estimate"] < forecast["upper"]).all()
    assert list(references) == ["sensor", "reference", "score", "start", "end"]
    np.testing.assert_allclose(references.groupby("sensor")["score"].sum(), 1)
    assert not references["reference"].isin(NEW).any()
    assert set(references["start"]) == {data.times[-7]}
    assert set(references["end"]) == {data.times[-1]}


@pytest.mark.parametrize("others_differ_by", ["factor", "offset"])
def test_a_small_shop_borrows_its_shape_from_large_ones(others_differ_by):
    rng = np.random.default_rng(0)
    week = np.tile([0.6, 0.7, 0.8, 0.9, 1.2, 1.7, 1.1], 11)[:, None]
    size = np.geomspace(600, 1800, 9)
    sales = week * size if others_differ_by == "factor" else week * 1000 + (size - 1100) / 6
    sales = np.hstack([sales + rng.normal(0, 10, sales.shape), 10 * week])
    ids = [*"ABCDEFGHI", "small"]
    table = pd.DataFrame({"kind": "bakery"}, index=ids)
    data = sg.SensorData(sales[:70, :, None], pd.RangeIndex(70), ids, sensors=table)
    fitted = quick(steps=20).fit(data.select(ids[:-1]))
    assert fitted.model_.task.units.proportional == (others_differ_by == "factor")
    forecast = fitted.predict(hide(data, ["small"], 3))
    assert list(forecast["time"]) == list(range(70, 77))
    np.testing.assert_allclose(forecast["estimate"], sales[70:, -1], rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"horizon": 17}, {"method": "retime-paper"}])
def test_nothing_after_the_origin_is_read(shop, options):
    fitted = quick(**options).fit(shop.slice(0, 60))
    later = (np.arange(len(shop.times)) > 100)[:, None, None]
    origin = str(shop.times[100].date())
    for filler in (-1e6, np.nan):
        changed = shop.with_values(np.where(later, filler, shop.values))
        for ask in (fitted.predict, fitted.references):
            pd.testing.assert_frame_equal(
                ask(changed, NEW, origin=origin), ask(shop.slice(0, 101), NEW)
            )


def test_training_and_backtest_windows_read_nothing_after_their_origin(shop):
    fitted = quick(horizon=17, method="default", steps=0).fit(shop)
    changed = shop.with_values(shop.values * np.where(np.arange(140) < 100, 1, 9)[:, None, None])
    episodes = []
    for data in (shop, changed):
        database = fitted.model_.task.database(data, data.ids)
        windows = database.windows(database.positions(NEW), torch.full((3,), 100), 5)
        episodes.append(database.batch(windows, fitted.model_.task.search).episode[:3])
    torch.testing.assert_close(*episodes, rtol=0, atol=0, equal_nan=True)


def test_a_forecast_depends_on_neither_column_order_nor_other_requests(past, model):
    together = wide(model.predict(past, NEW))
    shuffled = replace(past.select(past.ids[::-1]), sensors=past.sensors[::-1])
    alone = wide(model.predict(shuffled, ["P05"]))
    np.testing.assert_allclose(alone["P05"], together["P05"], rtol=1e-5)


def test_a_series_with_no_reachable_reference_gets_a_flagged_fallback(shop, model):
    data = hide(shop.slice(0, TODAY), ["P04"], 2)
    edges = pd.DataFrame({"source": ["P01", "P02"], "target": ["P02", "P03"], "weight": 1.0})
    data = replace(data, sensors=pd.DataFrame(index=["unread"]), edges=edges)
    forecast = model.predict(data, ["P04", "unread", "P01"], level=80)
    assert dict(wide(forecast, "flag").iloc[0]) == {
        "P01": "",
        "P04": "fallback",
        "unread": "fallback",
    }
    assert np.isfinite(forecast[["estimate", "lower", "upper"]]).all(axis=None)
    known = np.nanmean(data.select(["P04"]).values)
    np.testing.assert_allclose(wide(forecast)["P04"], known, rtol=1e-5)
    assert model.references(data, ["P04"]).empty


def test_walks_pass_through_ids_that_only_the_edges_name(shop, model):
    edges = pd.DataFrame({"source": shop.ids, "target": shop.sensors["style"].array, "weight": 1.0})
    data = replace(hide(shop, NEW), sensors=None, edges=edges)
    references = model.references(data, ["P04"])
    assert set(shop.sensors["style"][references["reference"]]) == {"office"}


def test_discontinued_series_are_not_borrowed_from(past, model):
    first = model.references(past, ["P04"])["reference"]
    values = past.values.copy()
    values[30:, past.ids.index(first[0])] = np.nan
    second = model.references(past.with_values(values), ["P04"])["reference"]
    assert len(second) == len(first) and first[0] not in set(second)


def test_the_default_is_as_good_as_its_best_method(model):
    assert {"network", "known-mean", "reference-mean", "shifted-mean"} <= set(model.validation_)
    used = model.validation_.get("blend", model.validation_[model.chosen_])
    assert used <= 1.05 * min(model.validation_.values())


def test_a_methods_score_is_its_own(shop):
    first, *others = (
        sg.evaluate(quick(method=method, steps=1), shop, new=NEW, history=[0], stride=7).scores
        for method in ("default", "known-mean", "retime-paper")
    )
    rows = ["known-mean", "reference-mean", "shifted-mean"]
    for scores in others:
        pd.testing.assert_frame_equal(scores.loc[rows, :"bias"], first.loc[rows, :"bias"])


def test_another_model_is_scored_on_the_same_cells(shop):
    rival = {"again": quick(method="shifted-mean")}
    options = {"new": NEW, "history": [0, 3], "stride": 9}
    scores = sg.evaluate(quick(method="shifted-mean"), shop, against=rival, **options).scores
    assert scores.loc["again", "MAE"] == pytest.approx(scores.loc["shifted-mean", "MAE"], rel=1e-4)


def test_a_saved_model_holds_no_readings_and_forecasts_the_same(past, model, tmp_path):
    model.save(tmp_path / "model.stg")
    loaded = sg.load(tmp_path / "model.stg")
    pd.testing.assert_frame_equal(*(m.predict(past, NEW, level=90) for m in (model, loaded)))
    assert b"P01" not in (tmp_path / "model.stg").read_bytes()


def test_the_backtest_reports_error_against_history_and_sees_no_test_data(shop):
    result = sg.evaluate(quick(steps=10), shop, new=NEW, history=[0, 3])
    by_history = result.details["RMSE by history"]
    assert by_history.loc[3, "default"] < by_history.loc[0, "default"]
    assert result.scores.loc["default", "cells"] == 2 * 3 * 19 * 7
    values = shop.values.copy()
    values[112:] *= 1000
    values[:, 3:6] = 1e6
    other = sg.evaluate(quick(steps=10), shop.with_values(values), new=NEW, history=[0])
    assert other.model.validation_ == result.model.validation_


@pytest.mark.parametrize(
    "ablation", ["temporal-only", "content-only", "first-order", "mean-of-references"]
)
def test_ablations_change_the_paper_method(past, ablation):
    small = past.slice(-30)
    whole, part = (
        quick(method="retime-paper", horizon=2, context=2, steps=1, ablation=name).fit(small)
        for name in (None, ablation)
    )
    estimates = [fitted.predict(small, NEW)["estimate"] for fitted in (whole, part)]
    assert np.isfinite(estimates).all() and not np.allclose(*estimates)


def test_several_variables_are_forecast_together(past):
    values = np.concatenate([past.values, -past.values / 10], 2)[-40:]
    data = replace(past.slice(-40), values=values, channels=("sales", "stock change"))
    forecast = quick().fit(data).predict(data, ["P04"])
    means = forecast.groupby("channel")["estimate"].mean()
    assert means["sales"] > 0 > means["stock change"]


def test_data_too_short_to_train_on_still_give_an_answer(past):
    short = past.slice(-1)
    forecast = quick().fit(short).predict(short, ["P04"])
    assert len(forecast) == 7 and (forecast["estimate"] > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10_000}, "336"),
        ({"restart": 0}, "restart"),
        ({"period": 500}, "period=500"),
        ({"attributes": ["colour"]}, "'colour'"),
        ({"ablation": "first-order"}, "retime-paper"),
    ],
)
def test_bad_options_are_named(past, options, message):
    with pytest.raises(sg.InputError, match=message):
        quick(**options).fit(past)


def test_bad_requests_are_named(past, model):
    with pytest.raises(sg.InputError, match="'P99'"):
        model.predict(past, ["P99"])
    with pytest.raises(sg.InputError, match="origin"):
        model.predict(past, NEW, origin="2031-01-01")
    with pytest.raises(sg.InputError, match="steps of D"):
        model.predict(replace(past, freq="h"), NEW)
    with pytest.raises(sg.InputError, match="related"):
        quick().fit(replace(past, sensors=None))


def test_readings_older_than_the_context_still_set_the_level(shop, model):
    data = hide(shop.slice(0, TODAY), ["P04"], 17)
    data.values[-10:, 3] = np.nan
    data.values[:, 3] *= 40
    forecast = model.predict(data, ["P04"])
    assert set(forecast["flag"]) == {"stale"}
    assert wape(forecast.assign(estimate=forecast["estimate"] / 40), shop) < 0.3


def test_a_small_series_borrows_from_large_ones_that_go_below_zero():
    rng = np.random.default_rng(0)
    shape = 200 + 350 * np.sin(np.arange(84) * 2 * np.pi / 7)[:, None]
    values = np.hstack([shape + rng.normal(0, 10, (84, 6)), shape / 50])[..., None]
    ids = [*"ABCDEF", "small"]
    data = sg.SensorData(values, pd.RangeIndex(84), ids, sensors=pd.DataFrame({"kind": "u"}, ids))
    past = hide(data.slice(0, 77), ["small"], 6)
    forecast = quick().fit(past).predict(past)
    np.testing.assert_allclose(forecast["estimate"], values[77:, -1, 0], atol=1)


def test_the_known_mean_of_a_series_without_readings_is_borrowed(past):
    plain = quick(method="known-mean").fit(past)
    forecast = wide(plain.predict(past, ["P01", "P04"]))
    assert forecast["P01"].std() < 1e-9 < forecast["P04"].std()
    assert set(plain.references(past, ["P01", "P04"])["sensor"]) == {"P04"}
