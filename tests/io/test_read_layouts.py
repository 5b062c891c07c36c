"""Formats and published layouts."""

import gzip
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stgraph import read
from stgraph.io import input_paths, read_edges
from stgraph.io.readers import limits

NAN = np.nan
TIMES = pd.date_range("2024-01-01", periods=3, freq="h", name="time")
WIDE = pd.DataFrame({"007": [1.0, NAN, 3.0], "B": [4.0, 5.0, 6.0]}, index=TIMES)
LONG = WIDE.reset_index().melt("time", var_name="sensor")


def assert_is_example(data):
    assert (data.ids, data.freq, list(data.times)) == (("007", "B"), "h", list(TIMES))
    assert_array_equal(data.values[..., 0], WIDE)


@pytest.mark.parametrize("frame", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("name", ["a.CSV", "a.csv.gz", "a.csv.bz2", "a.zip", "a.parquet", "a.xlsx"])
def test_formats(tmp_path, frame, name):
    path = tmp_path / name
    if name == "a.xlsx":
        pytest.importorskip("openpyxl")
    {"a.parquet": frame.to_parquet, "a.xlsx": frame.to_excel}.get(name, frame.to_csv)(path)
    assert_is_example(read(path))


@pytest.mark.parametrize(
    "frame",
    [
        WIDE,
        WIDE.rename_axis(None).astype("Float64"),
        WIDE.to_period().astype(object),
        WIDE.reset_index().melt("time"),
        LONG.set_index(["time", "sensor"])["value"],
        LONG.astype({"sensor": pd.CategoricalDtype(["unused", "B", "007"])}),
        LONG.convert_dtypes(dtype_backend="pyarrow"),
        [WIDE[["007"]], WIDE[["B"]]],
        [LONG[:4], LONG[2:].rename(columns=str.upper)],
    ],
)
def test_frames(frame):
    assert_is_example(read(frame))


def test_result_shares_no_memory_with_the_frame():
    frame = WIDE.copy()
    read(frame).values[:] = 0
    assert frame.equals(WIDE)


def test_epa_layout(tmp_path):
    rows = [
        '"State Code","County Code","Site Num","Parameter Code","POC","Latitude","Longitude",'
        '"Date Local","Time Local","Date GMT","Time GMT","Sample Measurement","MDL","County Name"'
    ]
    for site, poc, hour, value in [(2, 1, 0, 4), (2, 2, 0, 6), (2, 1, 1, 7), (16, 1, 1, 9)]:
        rows.append(
            f'"06","037","{site:04}","88101",{poc},34.{site},-118.{site},"2023-01-01","0{hour}:00",'
            f'"2023-01-01","0{hour + 8}:00",{value},2,"Los Angeles"'
        )
    with zipfile.ZipFile(tmp_path / "hourly.zip", "w") as archive:
        archive.writestr("hourly_88101.csv", "\n".join(rows))
        archive.writestr("README.txt", "Not a table")
    site = ["State Code", "County Code", "Site Num"]
    data = read(tmp_path / "hourly.zip", id_column=site, duplicates="mean")
    assert data.ids == ("06-037-0002", "06-037-0016")
    assert data.times.hour.tolist() == [0, 1]
    assert_array_equal(data.values[..., 0], [[5, NAN], [7, 9]])
    assert data.sensors.loc["06-037-0016", ["lat", "lon"]].tolist() == [34.16, -118.16]
    assert read(tmp_path / "hourly.zip", id_column=site, where={"poc": 1}).values[0, 0, 0] == 4


def test_openaq_layout(tmp_path, refused):
    for location in (11, 12):
        rows = ["location_id,sensors_id,location,datetime,lat,lon,parameter,units,value"] + [
            f"{location},{number},Town,2024-01-01T0{hour}:00:00+05:30,28.{location},77,{kind},{value}"
            for hour, pm25 in enumerate([location, -999])
            for number, kind, value in [(1, "no2,ppm", 0.5), (2, "pm25,µg/m³", pm25)]
        ]
        (tmp_path / f"{location}.csv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    pattern = str(tmp_path / "*.csv.gz")
    assert input_paths(pattern) == input_paths(tmp_path) == sorted(tmp_path.iterdir())
    refused(pattern, "'parameter' mixes 'no2', 'pm25'", "where=")
    refused(pattern, "'o3'", "'no2', 'pm25'", where={"parameter": "o3"})
    data = read(pattern, where={"parameter": "PM25"}, missing=[-999])
    assert_array_equal(data.values[..., 0], [[11, 12], [NAN, NAN]])
    assert data.times[0].isoformat() == "2024-01-01T00:00:00+05:30"
    assert data.sensors["lat"].tolist() == [28.11, 28.12]
    both = read(pattern, where={"parameter": ["pm25", "no2"]}, channel_column="parameter")
    assert (both.channels, both.values[0, 1].tolist()) == (("pm25", "no2"), [12, 0.5])


def test_nixtla_layout(file):
    data = read(file("unique_id,ds,y,x / b,2024-02-01,1,7 / a,2024-01-01,2,8 / a,2024-02-01,3,9"))
    assert (data.ids, data.freq, data.channels) == (("b", "a"), "MS", ("y",))
    assert_array_equal(data.values[..., 0], [[NAN, 2], [1, 3]])


def test_channels_and_attributes(file, refused):
    path = file("site,step,height,wind,temp / A,0,9,1,2 / A,1,9,3,4 / B,0,8,5,6")
    data = read(path)
    assert (data.channels, data.sensors["height"].tolist()) == (("wind", "temp"), [9, 8])
    assert "the target is 'wind'" in data.notes[0]
    assert read(path, value_column=["Temp", "wind"]).values[1, 0].tolist() == [4, 3]
    refused(path, "no column 'rain'", "'wind'", value_column="rain")


def test_ids_that_need_a_choice(file, refused):
    path = file("store_id,dept_id,day,sales / a-b,c,1,5 / a,b-c,1,6")
    refused(path, "'store_id', 'dept_id'", "id_column=")
    refused(path, "row 3", "same id", id_column=["store_id", "dept_id"])
    refused(file("sensor,step,value / A,1,2 / ,2,3"), "row 3", "id is needed")


def test_columns_that_only_look_like_ids(file):
    rows = "id,step,city,value / 1,0,Ely,5 / 2,0,Rye,6 / 3,1,Ely,7"
    assert read(file(rows)).ids == ("Ely", "Rye")
    assert read(file("step,Sensor (A),Sensor (B) / 0,1,2")).ids == ("Sensor (A)", "Sensor (B)")


def test_coordinates_stand_in_for_ids(file):
    data = read(file("step,lat,lon,rain / 0,48.5,2,7 / 0,48.6,2,8 / 1,48.5,2,9"))
    assert (data.channels, data.sensors["lat"].tolist()) == (("rain",), [48.5, 48.6])
    assert_array_equal(data.values[..., 0], [[7, 8], [9, NAN]])


def test_one_file_for_each_sensor(file, refused):
    paths = [file("step,value / 0,1 / 1,2", "A.csv"), file("Step,Value / 0,3 / 1,x", "B.1.csv")]
    refused(paths, "B.1.csv, row 3", "'x'")
    refused(paths, "id_column='file'", missing="x")
    assert read(paths, id_column="file", missing="x").ids == ("A", "B.1")


def test_workbook_sheets(tmp_path, refused):
    openpyxl = pytest.importorskip("openpyxl")
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["About this workbook"])
    sites, year = book.create_sheet("Sites"), book.create_sheet("2024")
    for row in (["id", "lat", "lon"], [7, 1.5, 2], ["B", 1.6, 2]):
        sites.append(row)
    sites["A2"].number_format = "000"
    for row in (["Title"], [], ["Date", "Time", "007", "B"]):
        year.append(row)
    for time, (first, second) in WIDE.iterrows():
        year.append([time.date(), time.time(), None if np.isnan(first) else first, second])
    book.save(path)
    assert_is_example(read(path, sensors=f"{path}#Sites"))
    book.copy_worksheet(year)["D5"] = "#DIV/0!"
    book.save(path)
    refused(path, "'2024', '2024 Copy'", "#2024")
    refused(f"{path}#2024 Copy", "row 5, column 'B'", "#DIV/0!")


def test_pandas_hdf5(tmp_path, refused):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "speeds.h5"
    with h5py.File(path, "w") as store:
        store["df/axis0"] = store["df/block0_items"] = np.array([b"007", b"B"])
        store["df/axis1"] = TIMES.as_unit("ns").asi8
        store["df/axis1"].attrs["kind"] = np.bytes_("datetime64")
        store["df/block0_values"] = WIDE.to_numpy()
    assert_is_example(read(path))
    with h5py.File(path, "a") as store:
        store["df/axis1"].attrs["tz"] = np.bytes_("cdatetime\ntimezone\np0\n.")
    assert "UTC" in read(path).notes[0]
    assert read(path, timezone="+02:00").times[0].hour == 2
    with h5py.File(path, "a") as store:
        store.create_dataset("df/block1_values", (1,), h5py.vlen_dtype(np.uint8))
    refused(path, "pickled")


def test_npz(tmp_path, refused):
    path, values = tmp_path / "pems.npz", np.arange(72.0).reshape(2, 12, 3)
    values[..., 0] = 1
    np.savez(path, data=values)
    data = read(path)
    assert_array_equal(data.values, values)
    assert (data.ids[:3], data.freq) == (("0", "1", "2"), 1)
    data = read(path, start="2018-01-01", freq="5min", value_column=2)
    assert (str(data.times[1]), data.values[0, 0].tolist()) == ("2018-01-01 00:05:00", [2])
    np.savez(path, data=np.array([{}], object))
    refused(path, "pems.npz", "pickle")


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_xarray_and_netcdf(tmp_path):
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("netCDF4")
    stations = xarray.Dataset(
        {
            "temp": (("station", "time"), WIDE.to_numpy().T),
            "name": ("station", [b"007", b"B"], {"cf_role": "timeseries_id"}),
            "elevation": ("station", [10, 20]),
        },
        {"time": TIMES, "latitude": ("station", [48, 49]), "longitude": ("station", [2, 3])},
    )
    stations.to_netcdf(tmp_path / "stations.nc")
    for source in (stations, tmp_path / "stations.nc"):
        data = read(source)
        assert_is_example(data)
        assert data.channels == ("temp",)
        assert data.sensors.loc["B"].to_dict() == {"lat": 49, "lon": 3, "elevation": 20}
    assert_is_example(read(xarray.DataArray(WIDE)))
    cells = np.arange(12.0).reshape(3, 2, 2)
    grid = read(xarray.DataArray(cells, {"time": TIMES, "lat": [1, 2], "lon": [3.5, 4]}))
    assert grid.values[:, grid.ids.index("2_3.5"), 0].tolist() == cells[:, 1, 0].tolist()
    assert grid.sensors.loc["2_3.5"].tolist() == [2, 3.5]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.xlsx", "openpyxl", "excel"), ("a.h5", "h5py", "hdf5"), ("a.nc", "xarray", "netcdf")],
)
def test_missing_extra_is_named(file, refused, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    refused(file("x", name), f"stgraph[{extra}]")


@pytest.mark.parametrize("suffix", ["parquet", "gz", "zip", "xlsx", "h5", "npz", "nc", "xls"])
def test_damaged_files(file, refused, suffix):
    refused(file("not what the name says", f"a.{suffix}"), f"a.{suffix}")


def test_what_is_not_a_table(tmp_path, refused):
    refused(tmp_path / "absent.csv", "absent.csv", "no such file")
    refused({1, 2}, "builtins.set")
    refused(np.zeros((2, 2, 2, 2)), "[2, 2, 2, 2]")
    refused([], "no readings")


def test_limits(tmp_path, refused, monkeypatch):
    sparse = pd.DataFrame({"step": [0, 10**7] * 50, "sensor": np.arange(100), "value": 1.0})
    refused(sparse, "cells", "limit", freq=1)
    monkeypatch.setattr(limits, "MAX_BYTES", 50)
    for name in ("a.csv", "a.csv.gz", "a.zip"):
        LONG.to_csv(tmp_path / name)
        refused(tmp_path / name, name, "over the limit of 50")


@pytest.mark.skipif("STGRAPH_DATA" not in os.environ, reason="needs the benchmark data")
def test_published_files():
    root = Path(os.environ["STGRAPH_DATA"])
    original = root / "aqi36" / "original"
    text = read(original / "pm25_ground.txt", sensors=original / "pm25_latlng.txt")
    copy = read(root / "aqi36" / "readings.parquet", sensors=root / "aqi36" / "sensors.csv")
    assert_array_equal(text.values, copy.values)
    assert text.times.equals(copy.times) and text.sensors.equals(copy.sensors)
    assert len(read_edges(root / "graphs" / "pems08-distances.csv")) == 295 - 18
    assert len(read_edges(root / "graphs" / "pems03-distances.csv")) == 547


def test_years_or_months_in_the_header(file):
    data = read(file("Country,2019,2020,2021 / A,1,2,3 / B,4,5,6"))
    assert (data.ids, list(data.times)) == (("A", "B"), [2019, 2020, 2021])
    assert data.values[..., 0].tolist() == [[1, 4], [2, 5], [3, 6]]
    assert read(file("Stand,2019,2020 / 1.6.2024,1,2")).ids == ("2019", "2020")
    assert len(read(file("Stand,Junction 10,Junction 11 / 1.6.2024,1,2")).ids) == 2
    months = pd.date_range("2019", periods=12, freq="MS").strftime("%b")
    table = pd.DataFrame(np.arange(24).reshape(2, 12), pd.Index([2019, 2020], name="Year"), months)
    data = read(table)
    assert (data.freq, data.values.ravel().tolist()) == ("MS", list(range(24)))


def test_a_sensor_that_is_named_like_an_id_column(file, refused):
    assert read(file("step,Boise ID,Reno NV / 0,1.5,2 / 1,2.5,3")).ids == ("Boise ID", "Reno NV")
    path = file(" / ".join(["step,Product,Service", *(f"{n},{n % 2},5" for n in range(8))]))
    refused(path, "'Product'", "id_column=", "value_column=")
    assert read(path, value_column=["Product", "Service"]).ids == ("Product", "Service")
    assert read(file("step,site,flow / 0,7,1 / 1,7,2 / 2,8,3 / 3,8,4")).ids == ("7", "8")


def test_a_clash_names_the_column_that_tells_rows_apart(file, refused):
    path = file("step,store,item,sales / 0,1,7,3 / 0,2,7,4 / 1,1,7,5 / 1,2,7,6")
    refused(path, "value_column='sales'")
    refused(path, "id_column=['item', 'store']", value_column="sales")


def test_binning_does_not_merge_unnamed_sensors(file, refused):
    path = file("step,city,kwh / 0,Rome,3 / 1,Oslo,40 / 2,Rome,5 / 3,Oslo,70")
    refused(path, "id_column='city'", "value_column='kwh'", resample=2)
    assert read(path, resample=2, id_column="city").values[..., 0].tolist() == [[3, 40], [5, 70]]


def test_a_folder_that_also_holds_the_sensors(file, refused, tmp_path):
    file("step,A / 0,1 / 1,2")
    file("sensor,lat,lon / A,1,2", "sites.csv")
    refused(tmp_path, "sites.csv has no times", "only files of readings")


@pytest.mark.parametrize("periods", ["Jan 2024,Feb 2024", "2024-Q1,2024-Q2", "2023,2024"])
def test_a_pivot_table_loses_its_totals(file, periods):
    data = read(file(f"SKU,{periods},Total / 7,1,2,3 / 8,4,5,9 / Grand Total,5,7,12"))
    assert (data.ids, data.sensors, len(data.notes)) == (("7", "8"), None, 2)
    assert data.values[..., 0].tolist() == [[1, 4], [2, 5]]


def test_row_numbers_are_no_readings(file):
    assert read(file("No,step,A / 1,0,5 / 2,1,4 / 3,2,7")).ids == ("A",)
    assert read(file("#,step,site,pm / 1,0,A,5 / 2,0,B,4 / 3,1,A,7")).channels == ("pm",)
    assert read(file("NO,step,NO2 / 9,0,5 / 2,1,4 / 3,2,7")).ids == ("NO", "NO2")


def test_times_that_drift_in_a_workbook(tmp_path):
    pytest.importorskip("openpyxl")
    drifted = WIDE.set_axis(TIMES - pd.to_timedelta([0, 5, 10], "ms"))
    drifted.to_excel(tmp_path / "a.xlsx")
    assert_is_example(read(tmp_path / "a.xlsx"))


def test_polars_and_numpy(tmp_path):
    np.save(tmp_path / "a.npy", WIDE)
    masked = np.ma.masked_equal(WIDE.fillna(-1).to_numpy(int), -1)
    for source in (WIDE.to_numpy(), masked, WIDE.to_numpy()[..., None], tmp_path / "a.npy"):
        data = read(source, start="2024-01-01", freq="1h")
        assert (data.ids, list(data.times)) == (("0", "1"), list(TIMES))
        assert_array_equal(data.values[..., 0], WIDE)
    polars = pytest.importorskip("polars")
    for frame in (WIDE.reset_index(), LONG):
        assert_is_example(read(polars.from_pandas(frame)))
        assert_is_example(read(polars.from_pandas(frame).lazy()))


def test_partition_folders_are_columns(tmp_path):
    LONG.to_parquet(tmp_path / "run=1", partition_cols=["sensor"])
    assert_is_example(read(tmp_path / "run=1"))


def test_formulas_without_a_value(tmp_path, refused):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in (["step", "A", "B"], [0, 1, 2], [1, 3, "=B3*2"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    refused(tmp_path / "a.xlsx", "formula in C3")


def test_hdf5_dates_in_a_column_and_periods(tmp_path, refused):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path := tmp_path / "a.h5", "w") as store:
        store["df/axis0"], store["df/axis1"] = np.array([b"when", b"007", b"B"]), np.arange(3)
        store["df/block0_items"], store["df/block1_items"] = (
            np.array([b"when"]),
            np.array([b"007", b"B"]),
        )
        store["df/block0_values"], store["df/block1_values"] = (
            TIMES.as_unit("s").asi8[:, None],
            WIDE,
        )
        store["df/block0_values"].attrs["value_type"] = np.bytes_("datetime64[s]")
    assert_is_example(read(path))
    with h5py.File(path, "a") as store:
        store["df/axis1"].attrs["index_class"] = np.bytes_("period")
    refused(path, "index", "periods")
