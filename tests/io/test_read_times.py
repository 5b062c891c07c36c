"""Date spellings, time zones, frequencies, duplicates and resampling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stgraph import read
from stgraph.data.timeline import calendar, future_times

NAN = np.nan


@pytest.fixture
def series(file):
    """A file of one sensor that reads 0, 1, 2... at these stamps."""

    def write(stamps, header="time"):
        return file(" / ".join([f"{header}\tA", *(f"{t}\t{n}" for n, t in enumerate(stamps))]))

    return write


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.000", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d-%b-%Y %H:%M"),
        *("%A, %B %d, %Y %I %p", "%d %B %Y, %H:%M", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d %H:%M"),
        *("%Y%m%dT%H%M%S", "%Y-%m-%d %H"),
    ],
)
def test_date_spellings(series, form):
    times = pd.date_range("2024-01-30 22:00", periods=60, freq="h")
    assert list(read(series(times.strftime(form))).times) == list(times)


@pytest.mark.parametrize(
    ("header", "stamps"),
    [
        ("Date\tTime", ["13/01/2024\t23:00", "14/01/2024\t0:00"]),
        ("date\thour", ["2024-01-13\t23", "2024-01-13\t24"]),
        ("date\ttime", ["20240113\t2300", "20240114\t0"]),
        ("year\tmonth\tday\thour", ["2024\t1\t13\t23", "2024\t1\t14\t0"]),
        ("Date\tPST", ["2024-01-13\t23:00", "2024-01-13\t24:00"]),
        ("YYYYMMDD\tHH", ["20240113\t23", "20240113\t24"]),
        ("Year\tDOY\tHHMM", ["2024\t13\t2300", "2024\t14\t0"]),
        ("#YY\tMM\tDD\thh\tmm", ["24\t01\t13\t23\t00", "24\t01\t14\t00\t00"]),
        ("date\thour\tminute", ["2024-01-13\t23\t0", "2024-01-14\t0\t0"]),
        ("period", ["2024-01-13T23:00/2024-01-14T00:00", "2024-01-14T00:00/PT1H"]),
        ("MTU", ["13.01.2024 23:00 - 14.01.2024 00:00", "14.01.2024 00:00 - 14.01.2024 01:00"]),
        ("date\ttime", ["2024-01-13\t2024-01-13 23:00", "2024-01-14\t2024-01-14 00:00"]),
    ],
)
def test_split_date_and_time(series, header, stamps):
    data = read(series(stamps, header))
    assert list(data.times) == list(pd.date_range("2024-01-13 23:00", periods=2, freq="h"))
    assert data.ids == ("A",)


def test_numbers_as_times(series, refused):
    hours = list(pd.date_range("2024-01-01", periods=2, freq="h", tz="UTC"))
    assert list(read(series([1704067200, 1704070800])).times) == hours
    assert list(read(series([1704067200000, 1704070800000])).times) == hours
    refused(series([45292, 45293], "date"), "date_format='excel'")
    data = read(series([45292, 45292.0416667]), date_format="excel", timezone="UTC")
    assert list(data.times) == hours
    refused(series([0.5, 1.5]), "whole step")


def test_day_or_month_first_follows_regularity(series, refused):
    times = pd.date_range("2023-02-01", periods=8, freq="6h")
    for form in ("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"):
        assert list(read(series(times.strftime(form))).times) == list(times)
    both = series(["01/01/2023", "01/02/2023", "01/03/2023"])
    refused(both, "'01/02/2023'", "day first or month first", "date_format=")
    assert read(both, date_format="%d/%m/%Y").freq == "MS"
    assert read(both, date_format="%m/%d/%Y").freq == "D"
    refused(series(["13/01/2023", "14/01/2023", "01/15/2023"]), "row 4", "'01/15/2023'")


@pytest.mark.parametrize(
    "freq",
    [
        *("30s", "5min", "h", "3h", "36h", "D", "3D", "B", "W-MON", "2W-FRI", "MS", "ME", "2MS"),
        *("BME", "QS-JAN", "QE-MAR", "YS-JAN"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_frequency_gaps_and_future(freq, zone):
    times = pd.date_range("2021-03-24", periods=16, freq=freq, tz=zone)
    data = read(pd.DataFrame({"A": 1.0}, index=times[:14].delete(3)))
    assert data.freq == freq
    assert list(data.times) == list(times[:14])
    assert np.flatnonzero(~data.mask).tolist() == [3]
    assert list(future_times(data, 2)) == list(times[14:])


@pytest.mark.parametrize(
    ("stamps", "freq", "following"),
    [
        ([10, 15, 25], 5, 30),
        ([2019, 2020, 2021], 1, 2022),
        (["2023-11", "2023-12", "2024-01"], "MS", "2024-02-01"),
        (["Nov 2023", "Dec 2023", "Jan 2024"], "MS", "2024-02-01"),
        ([202311, 202312, 202401], "MS", "2024-02-01"),
        (["2023-11-15", "2023-12-16", "2024-01-15"], "MS", "2024-02-01"),
        (["2020-W52", "2020-W53", "2021-W01"], "W-MON", "2021-01-11"),
        (["2023-Q3", "2023-Q4", "2024-Q1"], "QS-JAN", "2024-04-01"),
    ],
)
def test_steps_and_months(series, stamps, freq, following):
    data = read(series(stamps))
    assert data.freq == freq
    assert str(future_times(data, 1)[0]).startswith(str(following))


def test_offsets_keep_local_time(series):
    clocks = ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"]
    data = read(series(f"2022-10-30T{clock}" for clock in clocks))
    assert data.values.ravel().tolist() == [0, 1, 2, 3]
    assert list(data.times) == list(pd.date_range("2022-10-29 23:00Z", periods=4, freq="h"))
    assert calendar(data.times, data.freq).time_of_day.tolist() == [1, 2, 2, 3]


def test_offsets_of_several_zones(file):
    data = read(file("time,id,y / 2024-01-01 05:30+0530,A,1 / 2024-01-01 00:00Z,B,2"))
    assert data.values.shape == (1, 2, 1)
    assert "no single time zone" in data.notes[0]


def test_timezone_converts_or_localizes(series, refused):
    paris = {"timezone": "europe/paris"}
    assert read(series(["2024-07-01T10:00Z", "2024-07-01T11:00Z"]), **paris).times[0].hour == 12
    assert read(series(["2024-07-01 10:00"], "Time (UTC)"), **paris).times[0].hour == 12
    autumn = [f"2022-10-30 0{hour}:00" for hour in (1, 2, 2, 3)]
    refused(series(autumn), "two readings", "timezone=")
    assert read(series(autumn), **paris).values.ravel().tolist() == [0, 1, 2, 3]
    assert read(series(autumn[::-1]), **paris).values.ravel().tolist() == [3, 2, 1, 0]
    refused(series(["2022-03-27 01:00", "2022-03-27 02:00"]), "row 3", "does not exist", **paris)
    refused(series(["2022-03-27 01:00Z", "2022-03-27 02:00"]), "row 3", "no UTC offset")


def test_steps_that_follow_the_local_clock(series):
    times = pd.date_range("2022-03-26", periods=12, freq="6h")
    data = read(series(times), timezone="Europe/Paris")
    assert (data.freq, list(data.times)) == ("6h", list(times))


def test_duplicates(file, refused):
    rows = "sensor,time,value / A,2024-01-01 01:00,10 / A,2024-01-01 03:00,30 / "
    clash = file(rows + "A,2024-01-01 01:00,20")
    refused(clash, "row 4", "'A'", "01:00", "10 and 20", "duplicates='mean'")
    for how, first in {"mean": 15, "sum": 30, "first": 10, "last": 20}.items():
        assert_array_equal(read(clash, duplicates=how).values.ravel(), [first, NAN, 30])
    same = file(rows + "A,2024-01-01 01:00,10 / A,2024-01-01 03:00,-999 / A,2024-01-01 03:00,")
    assert_array_equal(read(same, missing=[-999]).values.ravel(), [10, NAN, 30])


def test_irregular_times_need_binning(file, refused):
    rows = ["A,00:53,1", "A,01:53,4", "A,01:17,2", "B,01:00,5", "B,02:00,6"]
    path = file(
        " / ".join(["id,time,value", *(row.replace(",", ",2024-01-01 ", 1) for row in rows)])
    )
    refused(path, "usually", "resample='1h'")
    refused(path, "not on a step", "resample=", freq="1h")
    for how, merged in {"mean": 3, "sum": 6, "last": 4}.items():
        data = read(path, resample="1h", aggregate=how)
        assert_array_equal(data.values[..., 0], [[1, NAN], [merged, 5], [NAN, 6]])


def test_one_stray_stamp_does_not_set_the_step(series, refused):
    hours = list(pd.date_range("2024-01-01", periods=48, freq="h"))
    refused(series([*hours, "2024-01-01 07:30:00"]), "usually 1h apart", "resample='1h'")
    refused(series([*hours, "2042-01-03 00:00:00"]), "2042-01-03", "freq=")
    refused(series([*hours, "2042-01-03 00:00:00"]), "limit", freq="1s")


def test_one_stray_stamp_among_many_is_seen(refused):
    times = pd.Series(pd.date_range("2024-01-01", periods=9000, freq="h").repeat(2))
    times[15_001] += pd.Timedelta(minutes=1)
    refused(pd.DataFrame({"time": times, "id": ["a", "b"] * 9000, "y": 1.0}), "not regular")


def test_sensors_that_report_at_their_own_minute(refused):
    times = pd.date_range("2024-01-01", periods=300, freq="min")
    frame = pd.DataFrame({"time": times, "sensor": times.minute, "value": 1.0})
    refused(frame, "usually 1h apart")
    assert read(frame, resample="1h").mask.all()


def test_resampling_days_weeks_and_steps(series):
    times = pd.date_range("2022-03-26", periods=71, freq="h", tz="Europe/Paris")
    ones = pd.DataFrame({"A": 1.0}, index=times)
    assert read(ones, resample="1d", aggregate="sum").values.ravel().tolist() == [24, 23, 24]
    assert read(series(times.date[::24]), resample="2D").times.day.tolist() == [26, 28]
    assert read(series(range(4)), resample=2).values.ravel().tolist() == [0.5, 2.5]


@pytest.mark.parametrize(
    ("header", "stamps", "first", "freq"),
    [
        ("year\tweek", ["2023\t51", "2023\t52", "2024\t1"], "2023-12-18", "W-MON"),
        ("Year\tQuarter", ["2023\tQ3", "2023\tQ4", "2024\tQ1"], "2023-07-01", "QS-JAN"),
        ("year\tquarter", ["2023\t3", "2023\t4", "2024\t1"], "2023-07-01", "QS-JAN"),
        ("year\tdoy", ["2023\t364", "2023\t365", "2024\t001"], "2023-12-30", "D"),
        ("week", [202301, 202302, 202303], "2023-01-02", "W-MON"),
        ("week", [202351, 202352, 202401], "2023-12-18", "W-MON"),
        ("date", ["30-Dec-68", "31-Dec-68", "01-Jan-69"], "1968-12-30", "D"),
    ],
)
def test_rows_keep_their_order_over_a_new_year(series, header, stamps, first, freq):
    data = read(series(stamps, header))
    assert (data.times[0], data.freq, data.ids) == (pd.Timestamp(first), freq, ("A",))
    assert data.values.ravel().tolist() == [0, 1, 2]


def test_days_of_a_month_need_their_year(series, refused):
    refused(series(["1\t31", "2\t1"], "month\tday"), "no year")


@pytest.mark.parametrize(
    ("stamps", "words", "form"),
    [
        (["Jan-19", "Feb-19", "Mar-19"], "not a date", "%b-%y"),
        (["13/03/24", "14/03/24", "15/03/24"], "day first or year first", "%d/%m/%y"),
    ],
)
def test_the_format_that_a_message_suggests_works(series, refused, stamps, words, form):
    refused(series(stamps), words, f"date_format={form!r}")
    assert read(series(stamps), date_format=form).values.ravel().tolist() == [0, 1, 2]


def test_a_sum_loses_no_repeated_sale(file, refused):
    sales = file("date,sku,units / 2024-01-01,A,1 / 2024-01-01,A,1 / 2024-01-02,A,3")
    assert "count once" in read(sales).notes[0]
    refused(sales, "row 3", "duplicates='sum'", resample="1D", aggregate="sum")
    data = read(sales, resample="1D", aggregate="sum", duplicates="sum")
    assert data.values.ravel().tolist() == [2, 3]


def test_parts_of_a_date_under_other_names(series, refused):
    path = series(["2023\t11", "2023\t12", "2024\t1"], "Year\tMois")
    refused(path, "two readings", "time_column=")
    path = series(["2023\t11", "2023\t12", "2024\t1"], "Jahr\tMonat")
    assert read(path, time_column=["Jahr", "Monat"]).freq == "MS"


def test_minutes_past_midnight_as_a_packed_clock(series):
    data = read(series(["2024\t32\t0", "2024\t32\t30"], "Year\tDOY\tHHMM"))
    assert (str(data.times[1]), data.freq) == ("2024-02-01 00:30:00", "30min")


def test_a_dotted_date_may_start_with_its_year(series):
    times = pd.date_range("2019-06-08", periods=200, freq="h")
    for form in ("%y.%m.%d %H:%M", "%d.%m.%y %H:%M"):
        assert list(read(series(times.strftime(form))).times) == list(times)


def test_t_may_be_a_temperature(file, refused):
    data = read(file("STN,YYYYMMDD,HH,T / 9,20240101,1,49 / 9,20240101,2,47 / 9,20240101,3,46"))
    assert (data.channels, data.freq) == (("T",), "h")
    refused(file("T,RH / 49,80 / 47,81 / 48,83"), "no time column")
    assert read(file("t,RH / 1,80 / 2,81")).ids == ("RH",)


def test_three_or_two_rows_a_month(series):
    days = pd.date_range("2023", "2024-12-31")
    for thirds in (
        days[days.day.isin([1, 11, 21])],
        days[days.day.isin([10, 20]) | days.is_month_end],
    ):
        data = read(series(thirds))
        assert data.values.ravel().tolist() == list(data.times) == list(range(72))
    halves = days[days.day.isin([1, 16])]
    assert list(read(series(halves)).times) == list(halves)
