"""Text files as people save and type them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stgraph import read

NAN = np.nan
CLEAN = "time,A,B / 2024-01-13,1.5,2000 / 2024-01-14,,-4 / 2024-01-15,5,6.25 / "
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CR LF": CLEAN.replace(" / ", "\r\n"),
    "CR CR LF": CLEAN.replace(" / ", "\r\r\n"),
    "CR": CLEAN.replace(" / ", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "thousands spaces": CLEAN.replace("2000", "2\u202f000"),
    "trailing minus": CLEAN.replace(",-4", ",4-"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "minus sign": CLEAN.replace(",-4", ",\u22124"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Air quality, by site / Date:,2024-02-01, /  / " + CLEAN,
    "padded title": "Air quality,, / ,, / " + CLEAN,
    "separator line": "sep=; / " + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace(" / ", " /  / ,, /    / "),
    "comment": CLEAN.replace("2024-01-14", "# recalibrated / 2024-01-14"),
    "trailing separator": CLEAN.replace(" / ", ", / "),
    "trailing separator below header": CLEAN.replace(" / ", ", / ").replace("B,", "B"),
    "case and unit": CLEAN.replace("time", "DATE (local)"),
    "other word for time": CLEAN.replace("time", "Zeitpunkt"),
    "unnamed time": CLEAN.replace("time", ""),
    "word for missing": CLEAN.replace(",,", ",n/a,"),
    "units": CLEAN.replace("B / ", "B / ,µg/m3,m s-1 / "),
    "total": CLEAN + "Total,6.5,2002.25",
    "header again": CLEAN.replace("2024-01-15", "time,A,B / 2024-01-15"),
    "calendar column": CLEAN.replace("time", "Year,time").replace("2024-", "2024,2024-"),
    "aligned by spaces": "time         A     B / 2024-01-13  1.5  2000  / 2024-01-14   NA    -4 / "
    "2024-01-15    5  6.25",
    "header in a comment": "# about, this; file / " * 150 + "# " + CLEAN.replace(",", ";"),
    "legend below": CLEAN + " / A: ozone at 2 m / Agency (c) the State, 2001-2024",
    "padded source line": CLEAN + "Source: survey of 2024,,",
    "field widths": CLEAN.replace("B / ", "B / 10d,8n,8n / "),
    "logger": '"TOA5","mast","CR300","7" / "TIMESTAMP","RECORD","A","B" / "TS","RN","mm","mm" / '
    '"","","Tot","Tot" / 2024-01-13,70,1.5,2000 / 2024-01-14,71,"NAN",-4 / 2024-01-15,72,5,6.25',
    "short rows": "time,A,B,note / 2024-01-13,1.5,2000,ok / 2024-01-14,,-4 / 2024-01-15,5,6.25,",
    "repeated name of text": "time,A,Status,B,Status / 2024-01-13,1.5,V,2000,V / "
    "2024-01-14,,V,-4,V / 2024-01-15,5,V,6.25,V",
    "newest first": "time,A,B / 2024-01-15,5,6.25 / 2024-01-14,,-4 / 2024-01-13,1.5,2000",
    "index": ",time,A,B / 0,2024-01-13,1.5,2000 / 1,2024-01-14,,-4 / 2,2024-01-15,5,6.25",
    "row ids": "id,time,A,B / 1,2024-01-13,1.5,2000 / 2,2024-01-14,,-4 / 3,2024-01-15,5,6.25",
    "remarks": 'A,B,note,time / 1.5,2000,"a\nb",2024-01-13 / ,-4,,2024-01-14 / 5,6.25,,2024-01-15',
    "dates across": "site,2024-01-13,2024-01-14,2024-01-15 / A,1.5,,5 / B,2000,-4,6.25",
    "long": "Station ID,Date,PM / A,2024-01-13,1.5 / A,2024-01-15,5 / B,2024-01-13,2000 / "
    "B,2024-01-14,-4 / B,2024-01-15,6.25",
}


@pytest.mark.parametrize("text", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_gives_the_clean_result(file, text):
    data = read(file(text))
    assert (data.ids, data.freq) == (("A", "B"), "D")
    assert list(data.times) == list(pd.date_range("2024-01-13", periods=3))
    assert_array_equal(data.values[..., 0], [[1.5, 2000], [NAN, -4], [5, 6.25]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("-4", "4 mph"), ["readings.csv, row 3, column 'B'", "'4 mph'"]),
        ("Title /  / " + CLEAN.replace(" / 2024-01-15,5", " /  / # / 2024-01-15,x"), ["row 8"]),
        (CLEAN.replace("-4", "04.05.2024"), ["row 3, column 'B'"]),
        (CLEAN.replace("-4", "inf"), ["row 3, column 'B'", "infinite"]),
        (CLEAN.replace("-4", "1e999").replace(",", ";"), ["row 3, column 'B'", "infinite"]),
        (CLEAN.replace("-4", '"4,5"'), ["row 3", "decimal mark"]),
        (CLEAN.replace("-4", "4,5"), ["row 3", "4 cells"]),
        (CLEAN + "2024-01-1", ["row 5", "1 cells"]),
        (CLEAN + "soon,6.5,2002", ["row 5", "'soon'"]),
        ('step,A,note / 1,1, / 2,2,"oops / 3,3, / 4,4, / ', ["row 3", "quote"]),
        ("id,step,value / Main St,1,1 / main\u00a0st,2,1", ["'Main St'", "spelled two ways"]),
        (CLEAN + ",6.5,2002", ["row 5", "time is needed"]),
        (CLEAN.replace("B", "A"), ["'A' more than once"]),
        (CLEAN.replace("A", ""), ["column 2", "no name"]),
        (CLEAN.replace("time,A,B / ", ""), ["no header"]),
        ("0;2024.05.14 08:45;4;4;3.1 / 1;2024.05.14 09:00;4;4;3.4", ["no header"]),
        ("time A B / 2024-01-13 1 2 / 2024-01-14 3 / 2024-01-15 4 5", ["row 3", "2 cells"]),
        ("0.78,1.61 / 0.79,1.62", ["no header"]),
        ("time,A / 23:00,1 / 00:00,2", ["'23:00' has no date"]),
        ("step;A / 1;1.234 / 2;987", ["'1.234'", "decimal="]),
        ('step,A / 1,"1,234" / 2,987', ["'1,234'", "decimal="]),
        ("A,B / 1,2 / 3,4", ["no time column", "time_column="]),
        ("time,A / 1, / 2,", ["every reading is missing"]),
        ("time,A,B", ["no rows"]),
        ("time,A,B /  / ", ["no rows"]),
        ("", ["empty"]),
    ],
)
def test_names_the_fault(file, refused, text, words):
    refused(file(text), *words)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_one_column_shows_the_decimal_mark_of_another(file, separator):
    text = "step;A;B / 1;1.234;0,5 / 2;987;1,5".replace(";", separator)
    assert read(file(text)).values[0].ravel().tolist() == [1234, 0.5]


def test_decimal_settles_what_the_file_leaves_open(file):
    path = file("step;A / 1;1.234 / 2;987")
    assert read(path, decimal=",").values.ravel().tolist() == [1234, 987]
    assert read(path, decimal=".").values.ravel().tolist() == [1.234, 987]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(file, refused, encoding):
    path = file(CLEAN.replace("A", "Köln"), encoding=encoding)
    refused(path, "encoding=")
    assert read(path, encoding=encoding).ids == ("Köln", "B")


def test_a_fault_far_down_is_found(file, refused):
    rows = [f"{step},{step}.5" for step in range(3000)]
    refused(file(" / ".join(["step,A", *rows, "3000,oops"])), "row 3002", "'oops'")


def test_ids_stay_as_spelled(file):
    ids = ("007", "07", "7", "NA", "1E5")
    long = file("sensor,time,value / " + " / ".join(f"{name},1,2" for name in ids))
    wide = file(f"time,{','.join(ids)} / 1,2,2,2,2,2", "wide.csv")
    sensors = file("sensor,x,y / " + " / ".join(f"{name},1,2" for name in ids), "sensors.csv")
    for path in (long, wide):
        data = read(path, sensors=sensors)
        assert data.ids == tuple(data.sensors.index) == ids


def test_formula_guard_is_stripped(file):
    ids = ("=1+1", "'=2", "'s-Hertogenbosch", "<script>")
    cells = ["'=1+1", "''=2", "'s-Hertogenbosch", "<script>"]
    assert read(file(f"time,{','.join(cells)} / 1,1,2,3,4")).ids == ids
    assert read(file("time,sensor,estimate / " + " / ".join(f"1,{c},2" for c in cells))).ids == ids


def test_zero_is_a_reading_unless_declared(file):
    path = file("step,A / 0,0 / 1,-999.0 / 2,ERR / 3,7")
    assert_array_equal(read(path, missing=["err", -999]).values.ravel(), [0, NAN, NAN, 7])
    assert_array_equal(read(path, missing=["ERR", "0"]).values.ravel(), [NAN, -999, NAN, 7])


def test_sentinel_matches_in_float32():
    frame = pd.DataFrame({"A": np.float32([1, -999.9])})
    assert_array_equal(read(frame, missing=-999.9).values.ravel(), [1, NAN])


@pytest.mark.parametrize(
    "options",
    [
        {"duplicates": "max"},
        {"decimal": ";"},
        {"separator": "::"},
        {"skip_rows": -1},
        {"encoding": "klingon"},
        {"timezone": "Mars/Olympus"},
        {"resample": "often"},
        {"freq": "0h"},
        {"where": "a=b"},
        {"start": "2024-01-01"},
        {"date_format": "%Q"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_are_named(file, refused, options):
    refused(file(CLEAN), *options, **options)


def test_reading_loads_no_torch(file):
    code = "import sys, stgraph; stgraph.read(sys.argv[1]); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, file(CLEAN)]).returncode == 0


def test_options_for_odd_layouts(file):
    path = file("time:x:y / 1:2:3 / when:a:b / 0:1.5:2 / 1:2.5:3")
    data = read(
        path,
        separator=":",
        skip_rows=3,
        column_names=["step", "A", "B"],
        sensors=file("id,x,y / A,1,2 / B,2,1", "s.csv"),
    )
    assert data.values[..., 0].tolist() == [[1.5, 2], [2.5, 3]]
    assert read(path, separator=":", skip_rows=2, time_column="when").ids == ("a", "b")


def test_the_target_is_no_counter_flag_or_unit(file):
    rows = " / ".join(f"{n},mast,{900 + n},{n % 2},{n * 7 % 5}.5" for n in range(6))
    data = read(file("step,site,RECORD,QC,AirT / " + rows))
    assert (data.channels, list(data.inputs.columns)) == (("AirT",), ["QC"])
    sold = read(file("step,item,units,price / 0,a,9,2.5 / 1,a,4,2.9"))
    assert (sold.channels, sold.unit) == (("units", "price"), None)


def test_headers_that_are_not_the_fullest_row(file):
    assert read(file(",A / 2024-01-01,1.5 / 2024-01-02,2.5")).ids == ("A",)
    assert read(file(",A,B,C,D / date,mm,mm,mm,mm / 2024-01-01,1,2,3,4")).ids == tuple("ABCD")
    path = file("DESIGN,1,2,3,4,5,6,7.5 / " + "2024-01-01,1.5,x / " * 3)
    assert read(path, column_names=["date", "A"]).values.tolist() == [[[1.5]]]
