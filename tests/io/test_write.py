import csv
import json
import sys

import numpy as np
import pandas as pd
import pytest

from stgraph import InputError, read
from stgraph.io.write import write
from tests.io.results import long_table

HOURS = pd.date_range("2024-03-01", periods=3, freq="h")


def result(ids, times=HOURS):
    values = np.random.default_rng(0).normal(size=(len(times), len(ids)))
    return long_table(times, ids, values, flags={"unsupported": values > 0.5})


def test_a_plain_table_is_plain_csv(tmp_path):
    table = long_table(HOURS[:1], ["A", "007"], np.array([[1.5, np.nan]]))
    write(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == (
        "time,sensor,estimate,flag\n2024-03-01,A,1.5,\n2024-03-01,007,,\n"
    )


@pytest.mark.parametrize("name", ["out.csv", "OUT.CSV", "out.csv.gz", "out.parquet"])
@pytest.mark.parametrize(
    "times",
    [HOURS, pd.date_range("2022-10-30 01:00", periods=4, freq="h", tz="CET"), pd.Index([-2, 0, 2])],
)
def test_ids_times_and_values_are_read_back_exactly(tmp_path, name, times):
    ids = ["=1+1", "'=x", "@a", "-b", "-5", "007", "NA", "1E5", 'a,"b"', "<script>", "北京"]
    table = result(ids, times)
    write(table, tmp_path / name)
    data = read(tmp_path / name, value_column="estimate").select(ids)
    np.testing.assert_array_equal(data.values.ravel(), table["estimate"])
    assert list(data.times) == list(times)


def test_a_spreadsheet_finds_no_formula(tmp_path):
    table = result(["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", "-5"]).rename(columns={"flag": "=h"})
    write(table, tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header[-1] == "'=h"
    assert [row[1] for row in rows[:6]] == ["'=1+1", "'+x", "'-2+3", "'@SUM(A1)", "'\t=1", "-5"]
    assert any(float(row[2]) < 0 for row in rows)


def test_an_empty_table_keeps_its_header(tmp_path):
    write(result(["A"]).iloc[:0], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "time,sensor,estimate,flag\n"


def test_geojson_has_a_point_per_row_in_lon_lat_order(tmp_path, monkeypatch):
    monkeypatch.setattr("stgraph.io.write._FEATURES_AT_ONCE", 4)
    places = pd.DataFrame({"lat": [10.0, 20.0], "lon": [350.0, 5.0]}, index=["B", '"\u2028'])
    table = result(['"\u2028', "B"], HOURS.tz_localize("CET"))
    write(table, tmp_path / "out.geojson", places=places)
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert [f["geometry"]["coordinates"] for f in features] == [[5, 20], [-10, 10]] * 3
    assert [f["properties"]["sensor"] for f in features] == list(table["sensor"])
    assert features[0]["properties"]["time"] == "2024-03-01T00:00:00+01:00"
    np.testing.assert_allclose([f["properties"]["estimate"] for f in features], table["estimate"])


def test_planar_places_need_a_crs_for_geojson(tmp_path, monkeypatch):
    pytest.importorskip("pyproj")
    places = pd.DataFrame({"x": [500_000.0], "y": [0.0]}, index=["A"])
    path = tmp_path / "out.geojson"
    with pytest.raises(InputError, match="crs is needed"):
        write(result(["A"]), path, places=places)
    assert list(tmp_path.iterdir()) == []
    write(result(["A"]), path, places=places, crs="EPSG:32631")
    point = json.loads(path.read_text())["features"][0]["geometry"]["coordinates"]
    np.testing.assert_allclose(point, [3, 0], atol=1e-9)
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(InputError, match=r"stgraph\[geotiff\]"):
        write(result(["A"]), path, places=places, crs="EPSG:32631")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match="out.xlsx.*.csv"):
        write(result(["A"]), tmp_path / "out.xlsx")
