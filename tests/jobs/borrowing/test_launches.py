"""Cold start with launches, known inputs and awkward readings."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.baselines import growth
from stgraph.data.calendars import holiday_inputs
from stgraph.data.shop import simulate_shop
from stgraph.data.sizes import SizeModel
from stgraph.jobs.borrowing import splits
from stgraph.jobs.borrowing.methods.network import Network

CURVE = np.array([0.2, 0.9, 2.0, 1.5, 1.0, 0.7])


def quick(**options):
    return sg.ColdStart(**{"horizon": 6, "steps": 5, "verbose": False, **options})


def shop_of(values, channels=("sales",), freq="W-MON"):
    values = np.atleast_3d(values)
    ids = [f"P{number:03d}" for number in range(values.shape[1])]
    table = pd.DataFrame({"kind": np.resize(["a", "b"], len(ids) + 1)}, index=[*ids, "new"])
    times = pd.date_range("2022-01-03", periods=len(values), freq=freq)
    return sg.SensorData(values, times, ids, channels, freq, table)


@pytest.fixture(scope="module")
def launches():
    """Twenty products that were always sold, and sixty that rise and fade after their launch."""
    rng = np.random.default_rng(0)
    age = np.arange(70)[:, None] - np.append(np.full(20, -99), np.arange(3, 63))
    demand = np.where(age < 6, CURVE[age.clip(0, 5)], 0.5) * np.resize([40, 160], 80)
    return shop_of(np.where(age < 0, np.nan, rng.poisson(demand)))


def test_a_launch_follows_the_earlier_ones_by_age(launches):
    model = quick().fit(launches)
    assert model.chosen_ == "launch-curve"
    forecast = model.predict(launches, ["new"])["estimate"]
    np.testing.assert_allclose(forecast, 40 * CURVE, rtol=0.3)
    # The last launch is two weeks old at this origin.
    young = model.predict(launches, ["P079"], origin=launches.times[63])["estimate"]
    np.testing.assert_allclose(young[:4], 160 * CURVE[2:], rtol=0.25)
    later = launches.with_values(
        launches.values * np.where(np.arange(70) > 63, 9, 1)[:, None, None]
    )
    assert model.predict(later, ["P079"], origin=launches.times[63])["estimate"].equals(young)


def test_evaluation_replays_real_launches_and_reads_nothing_after_their_origins(launches):
    rival = {"again": quick(method="launch-curve")}
    result = sg.evaluate(rival["again"], launches, test=0.3, history=[0], against=rival)
    assert "14 of them were real launches" in result.protocol
    scores = result.scores["RMSE"]
    assert scores["launch-curve"] < scores["reference-mean"] / 3
    assert scores["again"] == pytest.approx(scores["launch-curve"], rel=0.1)


def test_the_later_launches_are_replayed_and_their_intervals_hold(launches):
    result = sg.evaluate(quick(steps=0), launches, test=0.3, history=[0, 2])
    assert 80 < result.coverage < 98


def test_a_first_week_that_is_only_a_part_of_one_says_little():
    rng, ages = np.random.default_rng(0), np.arange(8)
    sales = rng.normal(size=(100, 1)) * (ages > 0) + 0.3 * rng.normal(size=(100, 8))
    rows = np.dstack([np.ones_like(sales), sales])
    assert growth.fit_variances(rows, ages, growth.Widths(1, 0, 0, 0)).opening < 0.3


def test_one_sale_or_none_moves_the_level_of_a_slow_seller_only_a_little():
    data = shop_of(np.random.default_rng(0).poisson(0.1, (200, 30)), freq="D")
    model, levels = quick(method="network", steps=0).fit(data), []
    for sold in (0, 1):
        data.values[:, 0], data.values[-1, 0] = np.nan, sold
        query = model._query(data, ["P000"], None)[0]
        levels.append(float(query.database.batch(query.windows, model._task.search).offset))
    assert levels[0] <= levels[1] < 2.5 * levels[0]


def test_validation_rows_are_spread_over_the_later_half():
    held = splits._held_rows(1000, 12, np.random.default_rng(0)).numpy()
    assert held[-1] and not held[:490].any() and held.mean() == pytest.approx(0.15, abs=0.01)
    assert np.count_nonzero(np.diff(held * 1) == 1) >= 6


def test_launches_that_sell_like_any_product_need_no_curve():
    assert "launch-curve" not in quick(steps=0).fit(simulate_shop()).validation_


def test_held_out_series_teach_neither_the_sizes_nor_the_network(monkeypatch):
    made, sized, real = [], [], SizeModel.fit
    monkeypatch.setattr(Network, "fit", lambda _, split, run: made.append(split) or 1 / 0)
    monkeypatch.setattr(
        SizeModel, "fit", lambda *x: sized.append((x[0].index, real(*x))) or sized[-1][1]
    )
    with pytest.raises(ZeroDivisionError):
        quick().fit(simulate_shop())
    examples, folds = made[0].data, made[0].folds
    held = {series for fold in folds for series in fold.query.windows.series.tolist()}
    taught = examples.sampler.draw(2000, np.random.default_rng(0)).series.tolist()
    assert len(held) >= 9 and not held.intersection(taught)
    ids = next(ids for ids, model in sized if model is examples.database.units.sizes)
    assert len(ids) > 30 and not set(ids) & set(examples.database.ids[sorted(held)])


def test_planned_promotions_and_prices_apply_to_a_new_product():
    rng = np.random.default_rng(0)
    deal = 1.0 * (rng.random((66, 25)) < 0.2)
    price = rng.uniform(2, 20, 25) * rng.lognormal(0, 0.1, (66, 25))
    sales = rng.poisson(rng.uniform(50, 150, 25) * 2**deal * (price / price.mean(0)) ** -2) * 1.0
    sales[60:] = sales[:, 24] = np.nan
    deal[:, 24], price[:, 24] = np.arange(66) == 61, np.where(np.arange(66) == 63, 8, 10)
    data = shop_of(np.dstack([sales, deal, price]), ("sales", "deal", "price"))
    model = quick(period=1).fit(data)
    forecast = model.predict(data, ["P024"])
    assert list(forecast["time"]) == list(data.times[60:]) and "channel" not in forecast
    lift = forecast["estimate"] / forecast["estimate"][0]
    np.testing.assert_allclose(lift, [1, 2, 1, 0.8**-2, 1, 1], rtol=0.12)
    data.values[64, 24, 2] = np.nan
    assert list(model.predict(data, ["P024"])["flag"]) == ["", "", "", "", "no-input", ""]
    early = model.predict(data, ["P000"], origin=data.times[40])
    assert list(early["time"]) == list(data.times[41:47]) and (early["flag"] == "").all()


def test_a_holiday_lowers_the_forecast_of_a_new_shop():
    rng = np.random.default_rng(0)
    data = shop_of(np.zeros((355, 8)), freq="D")
    closed = holiday_inputs("DE", data.times, "D")["holiday"][:, None]
    data = data.with_values(rng.poisson(rng.uniform(50, 300, 8) * 0.2**closed)[..., None])
    forecast = quick(holidays="DE").fit(data).predict(data, ["new"]).set_index("time")["estimate"]
    assert forecast["2022-12-26"] < 0.4 * forecast["2022-12-29"]


def test_the_offset_of_a_temperature_does_not_matter():
    data = sg.simulate_network(24, 200, gaps=False)[0]
    forecasts = []
    for offset in (20.0, -20.0, 293.0):
        moved = data.with_values(data.values - data.values.mean() + offset)
        fitted = quick(method="network").fit(moved)
        forecasts.append(fitted.predict(moved, ["S03"], point="median")["estimate"] - offset)
    np.testing.assert_allclose(forecasts[1:], [forecasts[0]] * 2, atol=0.02)


def test_a_sentinel_in_one_lender_spoils_no_forecast():
    clean = simulate_shop(30)
    dirty = clean.with_values(clean.values.copy())
    dirty.values[[20, 75, 137], 0] = -888
    clean.values[[20, 75, 137], 0] = np.nan
    expected = quick().fit(clean).predict(clean, ["P04", "P01"], level=90)
    with pytest.warns(sg.DataWarning):
        found = quick().fit(dirty).predict(dirty, ["P04", "P01"], level=90)
    other, numbers = found["sensor"] == "P04", ["estimate", "lower", "upper"]
    np.testing.assert_allclose(found[numbers], expected[numbers], rtol=1e-6)
    assert set(found["flag"][~other]) == {"suspect"} and set(found["flag"][other]) == {""}


def test_intermittent_sales_add_up():
    rng = np.random.default_rng(0)
    data = shop_of(rng.poisson(rng.uniform(0.1, 0.6, 80), (300, 80)), freq="D")
    # Half of them play new ones, as a few may sell more or less than the rest by chance.
    options = {"new": data.ids[::2], "history": [7], "stride": 4}
    result = sg.evaluate(quick(horizon=7, steps=60), data, **options)
    cells = result.predictions_of(["default"])
    assert cells["estimate"].sum() == pytest.approx(cells["truth"].sum(), rel=0.1)
    assert (cells["upper"] > cells["lower"]).all() and result.coverage > 86
