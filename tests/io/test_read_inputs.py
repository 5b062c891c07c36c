"""Inputs, and what resampling and `fill` do to readings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stgraph import read
from stgraph.data.angles import is_angle
from stgraph.io import summarize

NAN = np.nan
SALES = "date,sku,sales / 2024-01-01,A,3 / 2024-01-02,A,4 / 2024-01-01,B,5 / 2024-01-02,B,6"


def ones(start, periods, freq, zone=None):
    return pd.DataFrame({"A": 1.0}, pd.date_range(start, periods=periods, freq=freq, tz=zone))


def words(inputs, name):
    labels = [*inputs.categories[name], None]
    return [labels[int(code)] for code in np.nan_to_num(inputs.columns[name], nan=-1).ravel()]


def test_inputs_by_series_and_shared(file):
    prices = "date,sku,price / 2023-12-31,B,1 / 2024-01-01,A,2 / 2024-01-02,A,3 / 2024-01-03,C,4"
    sky = "date,sky,rain / 2024-01-01,Sun,0 / 2024-01-02,sun,0"
    data = read(file(SALES), inputs=[file(prices, "p.csv"), file(sky, "w.csv")], missing=0)
    inputs = data.inputs
    assert list(inputs.times) == list(pd.date_range("2023-12-31", periods=4))
    assert_array_equal(inputs.at("price", data.times, data.ids), [[2, NAN], [3, NAN]])
    assert inputs.at("price", inputs.times[-1:], ["C"]) == 4
    assert words(inputs, "sky") == [None, "Sun", "Sun", None]
    assert_array_equal(inputs.columns["rain"], [NAN, 0, 0, NAN])
    assert inputs.ahead == ("price",)
    assert "price" in summarize(data).facts["Known ahead"]


def test_an_input_with_a_column_for_each_sensor(file):
    data = read(file(SALES), inputs=file("date,B,A / 2024-01-01,1,2 / 2024-01-02,3,4", "price.csv"))
    assert data.inputs.at("price", data.times, data.ids).tolist() == [[2, 1], [4, 3]]


def test_planned_prices_continue_the_channel(file):
    sales = file("date,sku,sales,price / 2024-01-01,A,3,7 / 2024-01-02,A,4,8")
    data = read(sales, inputs=file("date,sku,price / 2024-01-03,A,9", "plan.csv"))
    assert (data.channels, data.inputs.ahead) == (("sales",), ("price",))
    assert data.inputs.columns["price"].ravel().tolist() == [7, 8, 9]


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_a_daily_table_holds_over_its_hours(zone):
    days = pd.DataFrame({"open": [1.0, 2, 3]}, pd.date_range("2022-03-26", periods=3))
    data = read(ones("2022-03-26", 60, "h", zone), inputs=days)
    assert_array_equal(data.inputs.columns["open"], data.inputs.times.day - 25)
    assert data.inputs.times[-1].hour == 23
    assert data.inputs.ahead == ()  # the rest of the last day was not given in advance


@pytest.mark.parametrize("freq", ["MS", "ME"])
def test_a_monthly_table_holds_over_its_days(freq):
    months = pd.DataFrame({"cpi": [1.0, 2, 3]}, pd.date_range("2024-01", periods=3, freq=freq))
    inputs = read(ones("2024-01-10", 40, "D"), inputs=months).inputs
    assert_array_equal(inputs.columns["cpi"], inputs.times.month)
    assert (len(inputs.times), inputs.ahead) == (91, ("cpi",))


def test_a_list_of_holidays(file):
    holidays = file("date,name / 2024-01-01,New Year / 2024-01-06,Epiphany / 2024-01-19,Fair")
    inputs = read(ones("2024-01-01", 14, "D"), inputs=holidays).inputs
    assert words(inputs, "name")[:6] == ["New Year", *["none"] * 4, "Epiphany"]
    dates = file("date / 2024-01-01 / 2024-01-06 / 2024-01-19", "closed.csv")
    assert read(ones("2024-01-01", 48, "h"), inputs=dates).inputs.columns["closed"].sum() == 72


def test_finer_inputs_are_binned_with_the_readings():
    days = ones("2024-01-01", 21, "D").assign(A=np.arange(21.0), sky=list("aabbbbc") * 3)
    data = read(ones("2024-01-01", 14, "D"), inputs=days, resample="W", aggregate="sum")
    assert data.values.ravel().tolist() == [7, 7]
    assert data.inputs.columns["A"].tolist() == [3, 10, 17]
    assert words(data.inputs, "sky") == ["b"] * 3


def test_inputs_move_to_the_clock_of_the_readings(refused):
    weather = ones("2024-07-01", 3, "h", "UTC").assign(A=[1, 2, 3]).add_prefix("t")
    readings = ones("2024-07-01 02:00", 3, "h")
    refused(readings, "timezone=", inputs=weather)
    data = read(readings, inputs=weather, timezone="Europe/Paris")
    assert data.inputs.at("tA", data.times, ["A"]).ravel().tolist() == [1, 2, 3]


def test_inputs_by_step(file):
    readings, inputs = file("step,A / 5,1 / 6,2"), file("step,p / 4,7 / 5,8 / 6,9 / 7,0", "p.csv")
    for options in ({}, {"start": "2024-01-01", "freq": "1D"}):
        data = read(readings, inputs=inputs, **options)
        assert data.inputs.at("p", data.times, data.ids).ravel().tolist() == [8, 9]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("date,sku,price / 2024-01-01,a1,2", "names no sensor"),
        ("date,price / 2024-01-01,2 / 2024-01-01,3", "row 3"),
        ("step,price / 0,2 / 1,3", "both dates"),
        ("date,price / 2014-01-01,2", "before the readings"),
        ("date,sales / 2024-01-01,2", "target"),
    ],
)
def test_inputs_that_do_not_fit(file, refused, text, said):
    refused(file(SALES), said, inputs=file(text, "inputs.csv"))


def test_rows_to_forecast_survive_and_are_not_filled(file):
    path = file(
        "step,sku,sales,price,promo / 0,A,3,2,mail / 1,A,,,tv / 2,A,4,2,mail / 3,A,,5,tv "
        "/ 0,B,1,1,tv"
    )
    data = read(path, fill=0)
    assert_array_equal(data.values[:, 0], [[3, 2], [0, NAN], [4, 2], [NAN, 5]])
    assert_array_equal(data.values[:, 1, 0], [1, 0, 0, NAN])
    assert (words(data.inputs, "promo")[::2], data.inputs.ahead) == (["mail", "tv"] * 2, ("promo",))
    assert not [warning for warning in summarize(data).warnings if "empty" in warning]
    assert read(path, value_column=["sales", "promo"]).inputs.categories.keys() == {"promo"}
    assert read(path, value_column="sales").inputs is None


def test_columns_beside_a_named_target_are_inputs(file):
    data = read(file("unique_id,ds,y,price / a,0,1,7 / a,1,2,8 / a,2,,9"))
    assert (data.channels, data.inputs.ahead) == (("y",), ("price",))


def test_a_bin_that_is_mostly_absent_is_missing():
    days = ones("2024-01-01", 366, "D").assign(B=2.0)
    days.loc["2024-02":, "B"] = NAN
    data = read(days, resample="YS")
    assert_array_equal(data.values.ravel(), [1, NAN])
    assert "'B'" in data.notes[0]
    weeks = read(days[["A"]][:15], resample="W", aggregate="sum")
    assert_array_equal(weeks.values.ravel(), [7, 7, NAN])


def test_a_partial_sum_is_missing_or_made_up():
    hours = ones("2024-01-01", 96, "h") * 10
    hours.iloc[26:48] = hours.iloc[50] = NAN
    for frame in (hours, hours.dropna()):
        data = read(frame, resample="1D", aggregate="sum")
        assert_array_equal(data.values.ravel(), [240, NAN, 240, 240])
        assert len(data.notes) == 2 and "fill=0" in data.notes[0]
    filled = read(hours, resample="1D", aggregate="sum", fill=0)
    assert filled.values.ravel().tolist() == [240, 20, 230, 240]


def test_closed_hours_slow_sensors_and_lists_are_not_absent():
    hours = ones("2024-01-01", 24 * 28, "h")
    shop = hours[(hours.index.day_of_week < 6) & hours.index.hour.isin(range(9, 17))]
    assert read(shop, resample="W", aggregate="sum").values.ravel().tolist() == [48] * 4
    assert read(hours.assign(B=hours["A"][::6]), resample="1D").mask.all()
    random = np.random.default_rng(0)
    sales = ones("2024-01-01", 70, "D").assign(A=random.poisson(1.5, 70))
    sales.iloc[[0, -1]] = 1
    data = read(sales[sales["A"] > 0], resample="W", aggregate="sum")
    assert_array_equal(data.values.ravel(), sales["A"].resample("W").sum())
    seconds = np.sort(random.choice(int(86400 * 5.3), 3000, replace=False))
    events = pd.DataFrame({"A": 2.5}, pd.Timestamp("2024") + pd.to_timedelta(seconds, "s"))
    assert read(events, resample="1D", aggregate="sum").mask.ravel().tolist() == [1] * 5 + [0]


@pytest.mark.parametrize("huge", ["9.97e36", "1e20", "-3.4e38"])
def test_impossible_magnitudes_are_missing(file, huge):
    data = read(file(f"step,A / 0,1 / 1,{huge} / 2,3"))
    assert_array_equal(data.values.ravel(), [1, NAN, 3])
    assert "too large" in data.notes[0]
    assert read(file("step,A / 0,8e18 / 1,2e19 / 2,3e22")).mask.all()


def test_directions_are_averaged_as_angles():
    random = np.random.default_rng(0)
    hours = ones("2024-01-01", 96, "h").assign(A=random.uniform(-30, 30, 96) % 360)
    long = hours.rename(columns={"A": "speed"}).assign(id="s", speed=200, wind_dir=[350, 10] * 48)
    assert (np.cos(np.deg2rad(read(hours, resample="1D").values)) > 0.9).all()
    data = read(long, resample="1D", value_column=["speed", "wind_dir"])
    assert_allclose(data.values[:, 0], [[200, 0]] * 4, atol=1e-6)


def test_other_data_are_not_taken_for_angles():
    random = np.random.default_rng(0)
    assert is_angle(np.cumsum(random.normal(0, 25, (500, 3)), axis=0) % 360)
    assert is_angle(np.array([170.0, 200]), "WindDir")
    for name, values in {
        "value": random.uniform(0, 360, 2000),
        "pm25": np.minimum(random.lognormal(4, 1, 2000), 360),
        "power": random.choice([2, 358], 2000) + random.uniform(-2, 2, 2000),
        "counter": np.arange(2000.0) % 360,
        "direction": random.integers(0, 2, 2000).astype(float),
        "wind_dir_std": random.uniform(0, 90, 2000),
        "dir_radiation": random.uniform(0, 300, 2000),
    }.items():
        assert not is_angle(values, name), name


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("step,site,Temp (°C) / 0,A,1 / 1,A,2", "°C"),
        ("step,site,value,unit / 0,A,1,ppm / 1,A,2,ppm", "ppm"),
        ("time,A,B / ,mm,mm / 0,1,2 / 1,3,4", "mm"),
        ("step,Flux (vent) [W/m^2] / 0,1", "W/m^2"),
        ("step,Sensor (A),Sensor (B) / 0,1,2", None),
    ],
)
def test_the_unit_of_the_target(file, text, unit):
    assert read(file(text)).unit == unit
    assert read(file(text), unit="K").unit == "K"


def test_yes_and_no_are_numbers_and_spoiled_numbers_no_categories(file, refused):
    inputs = file("date,open / 2024-01-01,No / 2024-01-02,YES", "open.csv")
    assert read(file(SALES), inputs=inputs).inputs.columns["open"].tolist() == [0, 1]
    inputs = file("date,t / 2024-01-01,(1) / 2024-01-02,(2) / 2024-01-03,3", "t.csv")
    refused(file(SALES), "row 2", "minus sign", inputs=inputs)


def test_estimates_keep_their_bounds_and_flags(file):
    data = read(file("time,sensor,estimate,lower,upper,flag / 0,A,2,1,3,unsupported / 0,B,5,4,6,"))
    assert data.channels == ("estimate", "lower", "upper")
    assert words(data.inputs, "flag") == ["unsupported", None]


def test_a_sum_of_sales_does_not_sum_their_prices(file):
    path = file("step,sku,sales,price / 0,A,3,2 / 0,A,1,4 / 1,A,5,3 / 2,A,1,5 / 3,A,2,7")
    sums = {"duplicates": "sum", "resample": 2, "aggregate": "sum"}
    assert read(path, **sums).values[:, 0].tolist() == [[9, 3], [3, 6]]
    assert read(path, value_column=["sales", "price"], **sums).values[1, 0].tolist() == [3, 12]


@pytest.mark.parametrize("freq", ["15min", "D", "B", "W-MON", "W-SUN", "MS", "ME", "QS", "SMS"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_inputs_on_the_step_of_the_readings_stay_as_they_are(freq, zone):
    table = ones("2024-03-20", 12, freq, zone).cumsum()
    inputs = read(table[:9], inputs=table.add_prefix("p")).inputs
    assert list(inputs.times) == list(table.index) and inputs.ahead == ("pA",)
    assert_array_equal(inputs.columns["pA"], table["A"])


@pytest.mark.parametrize(("start", "freq"), [("2024-01-04 12:00", "D"), ("2024-01-04", "B")])
def test_a_day_takes_the_input_of_its_date(start, freq):
    data = read(ones(start, 5, freq), inputs=ones("2024-01-01", 20, "D").cumsum().add_prefix("p"))
    assert_array_equal(data.inputs.at("pA", data.times, ["A"]).ravel(), data.times.day)


def test_two_holidays_a_week_apart_are_no_weekly_table(file):
    days = ones("2023-12-25", 14, "D")
    feasts = read(days, inputs=file("date,feast / 2023-12-25,Christmas / 2024-01-01,New Year"))
    assert words(feasts.inputs, "feast").count("none") == 12
    prices = read(days, inputs=file("date,price / 2023-12-25,2 / 2024-01-01,3"))
    assert prices.inputs.columns["price"].tolist() == [2] * 7 + [3] * 7
