"""Known inputs, past inputs and facts about the sensors."""

import dataclasses
from functools import partial

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.data.inputs import Inputs
from stgraph.jobs.forecasting import recipes
from tests.jobs.forecasting.helpers import forecaster, noise, table

USERS = ["autoregression", "smoothing", "trees", "tpgcn"]


def shop(weeks=120, items=10, ahead=3):
    """Sales that triple at half price. The last rows have prices and no sales."""
    rng = np.random.default_rng(0)
    cut = rng.random((weeks, items)) < 0.2
    cut[-ahead:] = False
    sales = rng.poisson(np.linspace(20, 200, items) * (1 + 2 * cut)).astype(float)
    sales[weeks - ahead :] = np.nan
    return table(np.dstack([sales, 2.0 - cut]), "W-MON", channels=("sales", "price"))


def with_price(data, rows, price):
    values = data.values.copy()
    values[rows, :, 1] = price
    return data.with_values(values)


@pytest.mark.parametrize("method", [*USERS, "default"])
def test_a_lower_price_raises_that_week_alone(method, tmp_path):
    data = shop()
    forecaster(method=method, steps=80).fit(data).save(tmp_path / "m.stg")
    model = sg.load(tmp_path / "m.stg")
    plain, cut = (model.predict(each) for each in (data, with_price(data, -2, 1.0)))
    assert list(plain.time.unique()) == list(data.times[-3:])
    ratio = cut.groupby("time").estimate.sum() / plain.groupby("time").estimate.sum()
    assert list(ratio) == pytest.approx([1, 3, 1], rel=0.25)


def test_a_missing_future_input_is_flagged_or_refused():
    data = shop()
    model = forecaster(method="smoothing").fit(data)
    holed = data.with_values(data.values.copy())
    holed.values[-2, 4, 1] = np.nan
    result = model.predict(holed, level=80)
    assert list(np.flatnonzero(result.flag == "no-input")) == [14]
    assert result.estimate[14] == pytest.approx(model.predict(data).estimate[14], rel=0.4)
    with pytest.raises(sg.InputError, match="needs the known input 'price' from 2026-03-30"):
        model.predict(data.slice(stop=-3))


def test_holidays_lower_the_forecast():
    days = pd.date_range("2019-01-01", "2023-04-29")
    closed = (days.strftime("%m-%d").isin(["01-01", "05-01", "10-03", "12-25", "12-26"]))[:, None]
    data = table(100 - 60 * closed + noise(len(days), 3), "D", "2019-01-01")
    result = forecaster(method="smoothing", holidays="DE").fit(data).predict(data)
    before, first_of_may, after = result.groupby("time").estimate.mean()
    assert first_of_may < 80 and min(before, after) > 92


class Spy:
    """A rival that fails if it is shown anything after the origin but the price."""

    def fit(self, data):
        return self

    def predict(self, data):
        read = int(np.flatnonzero(~np.isnan(data.values[:, 0, 0]))[-1]) + 1
        assert not np.isnan(data.values[read:, :, 1]).any() and len(data.times) == read + 3
        assert np.isnan(data.inputs.at("weather", data.times[read:], data.ids)).all()
        cells = pd.MultiIndex.from_product([data.times[read:], data.ids], names=["time", "sensor"])
        return cells.to_frame(index=False).assign(estimate=1.0)


def test_a_backtest_reads_no_past_input_after_its_origin():
    data = shop().slice(stop=-3)

    def backtest(weather):
        given = dataclasses.replace(data, inputs=Inputs(data.times, {"weather": weather}))
        model = forecaster(known=["price"], steps=3)
        return sg.evaluate(model, given, origins=4, against={"spy": Spy()}).predictions

    weather = noise(117)
    first, second = backtest(weather), backtest(np.where(np.arange(117) > 99, -weather, weather))
    assert list(first.origin.unique()) == list(data.times[[92, 99, 106, 113]])
    early = first.origin <= data.times[99]
    pd.testing.assert_frame_equal(first[early], second[early])
    assert not first[~early].equals(second[~early])


@pytest.mark.parametrize("method", ["trees", "tpgcn"])
def test_an_attribute_tells_how_a_short_series_reacts(method):
    sign, event = (
        np.resize([-1, 1], 40),
        np.append(np.random.default_rng(0).random(57) < 0.25, [0, 0, 0, 1.0]),
    )
    values = event[:60, None] * sign + 0.3 * noise(60, 40)
    values[:57, :10] = np.nan  # these begin too late to show their own reaction
    data = table(values)
    kinds = pd.DataFrame({"kind": np.where(sign > 0, "up", "down")}, index=data.ids)
    data = dataclasses.replace(
        data, inputs=Inputs(pd.RangeIndex(61), {"event": event}), sensors=kinds
    )
    model = forecaster(method=method, horizon=1, window=2, known=["event"], steps=40, faults="keep")
    assert (model.fit(data).predict(data).estimate * sign)[:10].mean() > 0.3


def test_a_sparse_graph_lists_candidates_and_finds_the_leaders(monkeypatch):
    monkeypatch.setattr(recipes, "SPARSE_FROM", 10)
    monkeypatch.setattr(recipes, "CANDIDATES", 4)
    values = noise(400, 12)
    values[3:, 6:] = values[:-3, :6] + 0.3 * values[3:, 6:]
    data = table(values)
    data = dataclasses.replace(
        data, edges=pd.DataFrame({"source": ["n01"], "target": ["n00"], "weight": [1.0]})
    )
    edges = forecaster(method="tpgcn", window=6).fit(data).graph(data)
    best = edges.drop_duplicates("target").set_index("target").source
    assert len(edges) == 48 and list(best[list(data.ids[6:])]) == list(data.ids[:6])
    assert "n01" in set(edges.source[edges.target == "n00"])


def test_dropping_faults_does_not_change_which_cells_are_scored():
    data, _ = sg.simulate_network(sensors=10, steps=600)
    data.values[500:, 2] = 17.0
    make = partial(sg.Forecaster, horizon=3, method="last-value", verbose=False)
    with pytest.warns(sg.DataWarning, match="left out as faulty"):
        dropped = sg.evaluate(make(faults="drop"), data, test=0.1)
    assert dropped.scores["cells"].equals(sg.evaluate(make(), data, test=0.1).scores["cells"])


def test_promoted_sales_add_up_and_pass_their_upper_bound_as_often_as_meant():
    rng = np.random.default_rng(0)
    deal = rng.random((150, 60)) < 0.15
    level = np.exp(rng.normal(4, 1, 60) + 1.3 * deal)
    sales = level * np.exp((0.2 + 0.4 * deal) * rng.normal(size=deal.shape))
    weeks, ids = pd.date_range("2022-01-03", periods=150, freq="W-MON"), list(map(str, range(60)))
    data = sg.SensorData(np.dstack([sales, deal]), weeks, ids, ("sales", "deal"), "W-MON")
    model = sg.Forecaster(horizon=2, known=["deal"], steps=0, verbose=False)
    cells = sg.evaluate(model, data).predictions_of(["default"])
    promoted = cells[deal[weeks.get_indexer(cells["time"]), cells["sensor"].astype(int)]]
    assert promoted["estimate"].sum() == pytest.approx(promoted["truth"].sum(), rel=0.1)
    assert 0.01 < (promoted["truth"] > promoted["upper"]).mean() < 0.1
