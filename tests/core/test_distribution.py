"""Intervals, totals and chances, on readings whose true distribution is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import stgraph as sg
from stgraph.core.calibrate import calibrate
from stgraph.core.distribution import Calibrated
from stgraph.core.held_out import HeldOut
from stgraph.core.limits import Limits
from stgraph.core.method import Cells, Estimate
from tests.core.toy import Toy, network

ROWS, SENSORS = 1400, 40
SEASON = np.sin(np.arange(ROWS) / 20)[:, None] + np.zeros(SENSORS)
DISTRICTS = pd.DataFrame({"district": list("abcd") * 10}, [f"S{i:02}" for i in range(SENSORS)])


def lasting(rng, memory, columns):
    noise = rng.normal(size=(ROWS, columns))
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)


def simulate(kind):
    rng = np.random.default_rng(1)
    mean, noise = 20 + 5 * SEASON, rng.normal(size=SEASON.shape)
    if kind == "independent":
        return mean + noise, mean
    if kind == "correlated":
        return mean + 0.7 * lasting(rng, 0.8, SENSORS) + 0.5 * lasting(rng, 0.8, 1), mean
    if kind == "skewed":
        mean = np.exp(SEASON + 2 * rng.normal(size=SENSORS) + 3)
        return mean * np.exp(0.6 * noise - 0.18), mean
    if kind == "capped":
        draws = [np.minimum(95 + 10 * SEASON + 5 * z, 100) for z in np.sort(noise[:, 0])[10::20]]
        return np.minimum(95 + 10 * SEASON + 5 * noise, 100), np.mean(draws, 0)
    mean = np.exp(2.5 * SEASON + rng.normal(size=SENSORS) - 1.5)
    return rng.negative_binomial(1, 1 / (1 + mean)), mean


@pytest.fixture(scope="module", params=["independent", "correlated", "skewed", "capped", "rare"])
def fitted(request):
    data = network(*simulate(request.param), sensors=DISTRICTS)
    late = data.slice(ROWS // 2)
    return Toy().fit(data.slice(0, ROWS // 2)), late, late.values[..., 0]


def test_each_tail_holds_its_share_also_at_high_values(fitted):
    model, data, truth = fitted
    table = model.predict(data, level=90).assign(truth=truth.ravel())
    below, above = table["truth"] < table["lower"], table["truth"] > table["upper"]
    assert below.mean() < 0.065 and above.mean() < 0.065
    assert 0.04 < (below | above).mean() < 0.12
    assert (below | above)[table["estimate"].rank(pct=True) > 0.9].mean() < 0.14
    assert table["estimate"].sum() == pytest.approx(truth.sum(), rel=0.05)


def test_intervals_nest_hold_the_mean_and_never_collapse(fitted):
    model, data, _ = fitted
    narrow, wide = (model.predict(data, level=level) for level in (80, 99))
    assert (narrow["lower"] < narrow["upper"]).all()
    assert narrow["estimate"].between(narrow["lower"], narrow["upper"]).all()
    assert (wide["lower"] <= narrow["lower"]).all() and (wide["upper"] >= narrow["upper"]).all()
    assert (wide["upper"] - wide["lower"] > narrow["upper"] - narrow["lower"]).all()


def test_quantiles_bounds_and_chances_come_from_one_distribution(fitted):
    model, data, truth = fitted
    limit = np.quantile(truth, 0.6)
    table = model.predict(data, point="median", level=80, quantiles=[0.1, 0.5, 0.9], above=limit)
    np.testing.assert_allclose(table[["lower", "estimate", "upper"]], table.filter(like="q0"))
    assert table["p_above"].mean() == pytest.approx((truth > limit).mean(), abs=0.02)
    assert (table.loc[table["lower"] > limit, "p_above"] > 0.89).all()
    days = model.predict(data, above=limit, per="all")["n_above"]
    assert days.sum() == pytest.approx(table["p_above"].sum())


@pytest.mark.parametrize(
    ("per", "by"), [(7, None), (35, None), (None, "district"), (7, "district")]
)
def test_totals_add_up_and_their_intervals_hold(fitted, per, by):
    model, data, truth = fitted

    def total(cells):
        return cells.reshape(-1, per or 1, *((10, 4) if by else (1, SENSORS))).sum((1, 2)).ravel()

    table = model.predict(data, per=per, by=by, stat="sum", level=90)
    np.testing.assert_allclose(table["estimate"], total(model.predict(data)["estimate"].to_numpy()))
    assert (
        0.83 < ((table["lower"] <= total(truth)) & (total(truth) <= table["upper"])).mean() < 0.98
    )
    means = model.predict(data, per=per, by=by, level=90)
    np.testing.assert_allclose(means["upper"] * (per or 1) * (10 if by else 1), table["upper"])


def test_the_median_of_skewed_readings_lies_below_the_mean_and_errs_as_the_true_one():
    data = network(*simulate("rare"))
    model, truth = Toy().fit(data), data.values[..., 0].ravel()
    mean, median = (model.predict(data, point=point)["estimate"] for point in ("mean", "median"))
    assert median.sum() < 0.8 * mean.sum()
    exact = stats.nbinom.median(1, 1 / (1 + data.values[..., 1].ravel()))
    assert (median - truth).abs().mean() < 1.02 * np.abs(exact - truth).mean()


def test_nothing_passes_a_pile_or_a_given_limit():
    data = network(*simulate("capped"))
    assert Toy().fit(data).predict(data, level=99)["upper"].max() == 100
    table = Toy(limits=(90, None)).fit(data).predict(data, level=99, per="MS")
    assert table["lower"].min() >= 90 and table["upper"].max() <= 100


def test_an_inferred_limit_yields_to_readings_beyond_it():
    readings, mean = simulate("independent")
    model = Toy().fit(network(readings, mean))
    assert model.predict(network(readings - 30, mean - 30))["estimate"].max() < 0


def test_a_trend_a_wave_and_a_constant_sensor_set_no_ceiling():
    steps, noise = np.arange(500.0)[:, None], np.random.default_rng(0).normal(size=(500, 3))
    stuck = np.column_stack([np.full(500, 99.0), 20 + noise])
    for values in (steps / 499, steps % 24, stuck, (20 + 3 * noise).round()):
        assert Limits.fit(values).high == np.inf


@pytest.mark.parametrize(
    ("per", "first", "count"),
    [("W", "2019-12-30", 15), ("ME", "2020-01-01", 4), ("YS", "2020-01-01", 1), ("10D", None, 10)],
)
def test_a_period_is_named_by_its_start_and_flagged_if_partial(per, first, count):
    data = network(*simulate("independent")).slice(0, 100)
    table = Toy().fit(data).predict(data, per=per, by="all")
    assert len(table) == count and table["time"][0] == pd.Timestamp(first or "2020-01-01")
    partial = {"W": [0, 14], "ME": [3], "YS": [0], "10D": []}[per]
    assert list(table.index[table["flag"] == "partial"]) == partial


@pytest.mark.parametrize(("freq", "per"), [("W-MON", "2W"), ("MS", "2MS"), ("ME", "2ME")])
def test_a_period_of_several_weeks_or_months_starts_with_the_first_row(freq, per):
    data = network(*(x[:40] for x in simulate("independent")), freq=freq)
    table = Toy().fit(data).predict(data, per=per, by="all")
    assert len(table) == 20 and set(table["flag"]) == {""}


def test_days_follow_the_local_clock_across_its_change():
    data = network(*simulate("independent"), freq="h").slice(0, 72)
    times = pd.date_range("2021-10-30", periods=73, freq="h", tz="Europe/Berlin")[:72]
    data = sg.SensorData(data.values, times, data.ids, data.channels, "h")
    model = Toy().fit(data)
    sums, means = (model.predict(data, per="D", by="all", stat=s) for s in ("sum", "mean"))
    np.testing.assert_allclose(sums["estimate"] / means["estimate"] / SENSORS, [24, 25, 23])
    assert list(sums["flag"]) == ["", "", "partial"] and (sums["time"].dt.hour == 0).all()


@pytest.mark.parametrize(
    "outputs",
    [
        {"point": "mode"},
        {"quantiles": [10, 90]},
        {"above": "high"},
        {"per": "fortnight"},
        {"per": "ms"},
        {"by": "county"},
        {"stat": "sum"},
        {"level": 0.9},
    ],
    ids=str,
)
def test_a_bad_output_is_refused_by_its_name(outputs):
    data = network(*simulate("independent"), sensors=DISTRICTS).slice(0, 20)
    with pytest.raises(sg.InputError) as caught:
        Toy().fit(data).predict(data, **outputs)
    assert [caught.value.option] == list(outputs) and str(caught.value).startswith(*outputs)


def test_a_total_holds_where_large_series_go_together_more_than_small_ones():
    rng = np.random.default_rng(0)
    mean = np.exp(np.linspace(0, 8, 200)) + np.zeros((600, 1))
    readings = rng.poisson(mean * (1 + 0.03 * rng.normal(size=(600, 1))))
    data = network(readings, mean)
    table = Toy().fit(data.slice(0, 300)).predict(data.slice(300), by="all", stat="sum", level=90)
    assert (
        0.83
        < pd.Series(readings[300:].sum(1)).between(table["lower"], table["upper"]).mean()
        < 0.97
    )


def test_a_bias_of_the_held_out_rows_is_not_expected_of_the_rows_ahead():
    rng = np.random.default_rng(0)
    cold_spell = np.concatenate([np.zeros(160), np.linspace(0, -12, 40), np.linspace(-12, 0, 40)])
    values = cold_spell[:, None, None] + rng.normal(0, 0.3, (240, 30, 1))
    data = sg.SensorData(values, pd.RangeIndex(240), list(DISTRICTS.index[:30]))
    model = sg.Forecaster(horizon=3, method="last-value", faults="keep", verbose=False)
    table = model.fit(data.slice(0, 200)).predict(data.slice(0, 220), level=90)
    truth = data.values[220:223, :, 0].ravel()
    assert (table["upper"] >= truth).mean() > 0.8


def test_rare_readings_take_their_upper_bound_from_a_learned_tail():
    rng, cell = np.random.default_rng(0), np.arange(2000)
    size = np.where(cell % 2, 10.0, 1.0)
    truth = (rng.random(2000) < 0.08) * rng.exponential(size)
    estimate = Estimate(0.08 * size, 0 * size, 0 * size, size)
    # The task's spread is the same everywhere, and too few readings are above 0 to correct it.
    held = HeldOut(truth, {}, Cells().map(np.ravel, size.shape), cell // 200, *[0 * cell] * 5)
    calibration = calibrate(held, estimate, Limits(0.0), debias=False)
    upper = Calibrated(calibration, estimate, held.cells).quantile(0.98)
    assert 5 < upper[1] / upper[0] < 20
