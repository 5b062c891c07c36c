"""NetCDF by the CF conventions: layouts, missing values, flags, clocks and calendars."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stgraph import read

netCDF4, xarray = pytest.importorskip("netCDF4"), pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")

NAN = np.nan
HOURS = {"units": "hours since 2024-01-01"}
STATIONS = {
    "code": ("station", np.array(["a", "b"], object), {"cf_role": "timeseries_id"}),
    "north": ("station", [50.0, 51], {"units": "degrees_north"}),
    "east": ("station", [4.0, 5], {"standard_name": "longitude"}),
}
LAYOUTS = {
    "orthogonal": {
        "time": ("time", [0, 1, 2], HOURS),
        "temp": ("station time", [[1, 2, 3], [NAN, 4, 5]], {}),
    },
    "incomplete": {
        "t": ("obs station", [[0, 1], [1, 2], [2, -9]], HOURS | {"_FillValue": -9}),
        "temp": ("obs station", [[1, 4], [2, 5], [3, NAN]], {"coordinates": "t north east code"}),
    },
    "contiguous": {
        "count": ("station", [3, 2], {"sample_dimension": "obs"}),
        "time": ("obs", [0, 1, 2, 1, 2, 0], HOURS),
        "temp": ("obs", [1.0, 2, 3, 4, 5, 99], {}),
    },
    "indexed": {
        "index": ("obs", [0, 1, 0, 1, 0, -1], {"instance_dimension": "station", "_FillValue": -1}),
        "time": ("obs", [0, 1, 1, 2, 2, 0], HOURS),
        "temp": ("obs", [1.0, 4, 2, 5, 3, 99], {}),
    },
    "flat": {
        "station_id": ("row", np.array(list("aaabb"), object), {}),
        "latitude": ("row", [50.0, 50, 50, 51, 51], {}),
        "longitude": ("row", [4.0, 4, 4, 5, 5], {}),
        "time": ("row", [0, 1, 2, 1, 2], HOURS),
        "temp": ("row", [1.0, 2, 3, 4, 5], {}),
    },
}


@pytest.fixture
def netcdf(tmp_path):
    """Write variables, given as dims, values and attributes, exactly as they are."""

    def write(name="a.nc", /, **variables):
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            for label, (dims, values, attributes) in variables.items():
                values, attributes = np.asarray(values), dict(attributes)
                for dim, size in zip(dims.split(), values.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, size)
                kind, fill = values.dtype, attributes.pop("_FillValue", None)
                kind = str if values.dtype == object else kind
                variable = file.createVariable(label, kind, dims.split(), fill_value=fill)
                variable.set_auto_maskandscale(False)
                variable.setncatts(attributes)
                variable[...] = values
        return tmp_path / name

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
def test_station_layouts(netcdf, layout):
    path = netcdf(**(STATIONS if layout != "flat" else {}), **LAYOUTS[layout])
    for source in (path, xarray.load_dataset(path), xarray.load_dataset(path, decode_cf=False)):
        data = read(source)
        assert (data.ids, data.channels, data.inputs) == (("a", "b"), ("temp",), None)
        assert list(data.times) == list(pd.date_range("2024-01-01", periods=3, freq="h"))
        assert_array_equal(data.values[..., 0], [[1, NAN], [2, 4], [3, 5]])
        assert data.sensors.to_dict("list") == {"lat": [50, 51], "lon": [4, 5]}


def test_a_file_for_each_station_in_a_folder_or_a_zip(netcdf, tmp_path, refused):
    def station(name, lat, unit="K"):
        return netcdf(
            f"{name}.nc",
            name=("", np.array(name, object), {"cf_role": "timeseries_id"}),
            lat=("", lat, {}),
            lon=("", 4.0, {}),
            time=("time", [0, 1], HOURS | {"bounds": "edges"}),
            edges=("time two", [[0, 1], [1, 2]], {}),
            temp=("time", [lat, 2], {"units": unit}),
        )

    paths = [station("a", 50.0), station("b", 51.0)]
    data = read(tmp_path)
    assert (data.ids, data.unit, data.sensors["lat"].tolist()) == (("a", "b"), "K", [50, 51])
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    assert_array_equal(read(tmp_path / "all.zip").values, data.values)
    refused([*paths, station("c", 52.0, "degC")], "'degC'", "'K'")


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (np.float32([1, 9.969209968386869e36, 3]), {}),
        (np.int16([1, -32767, 3]), {}),
        (
            np.int16([1, -32767, 3]),
            {"scale_factor": np.float32(0.1), "add_offset": np.float32(273)},
        ),
        (np.float32([1, -9, -8]), {"_FillValue": -9, "missing_value": np.float32(-8)}),
        (np.float32([1, -9, -8]), {"missing_value": np.float32([-9, -8])}),
        (np.float32([0.1, 0, 7]), {"valid_range": np.float32([0.1, 5])}),
        (np.float64([1, -1, 3]), {"valid_min": 0.0}),
        (np.int16([100, 101, 3]), {"valid_max": np.int16(100), "scale_factor": 0.1}),
        (np.int8([1, -56, -2]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}),
    ],
)
def test_missing_values_are_those_of_the_netcdf_library(netcdf, values, attributes):
    path = netcdf(time=("time", [0, 1, 2], HOURS), temp=("time", values, attributes))
    with netCDF4.Dataset(path) as file:
        right = file["temp"][:].astype(float).filled(NAN)
    data = read(path)
    assert np.isnan(right).any() and data.notes == ()
    assert_allclose(data.values.ravel(), right, rtol=1e-6)


@pytest.mark.parametrize(
    ("flags", "right"),
    [
        (
            {"flag_values": [0, 1, 2, 3], "flag_meanings": "good suspect bad_data no_fail"},
            [1, 1, 0, 1],
        ),
        ({"flag_masks": [1, 2], "flag_meanings": "sensor_failed low_battery"}, [1, 0, 1, 0]),
        ({"flag_values": [0, 1, 2, 3]}, [1, 1, 1, 1]),
    ],
)
def test_quality_flags(netcdf, flags, right):
    path = netcdf(
        time=("time", range(4), HOURS),
        check=("time", range(4), flags),
        temp=("time", [5.0, 6, 7, 8], {"ancillary_variables": "check"}),
    )
    data = read(path)
    assert (data.channels, data.mask.ravel().tolist()) == (("temp",), right)
    assert len(data.notes) == (0 in right)


@pytest.mark.parametrize(
    ("units", "counts"),
    [
        ("hours since 2000-06-01", [0, 1]),
        ("hours since 2000-5-31 18:00:00 -6:00", [0, 1]),
        ("minutes since 2000-06-01 02:00:00 +2", [0, 60]),
        ("seconds since 1970-01-01T00:00:00Z", [959817600, 959821200]),
        ("days since 2000-01-01", [152, 152.0416667]),
        ("hours since 1-1-1 00:00:0.0", [17526552.0, 17526553]),
    ],
)
def test_times_are_utc(netcdf, units, counts):
    path = netcdf(time=("time", counts, {"units": units}), temp=("time", [1, 2], {}))
    times = read(path, timezone="America/New_York").times
    assert list(map(str, times)) == ["2000-05-31 20:00:00-04:00", "2000-05-31 21:00:00-04:00"]


def test_calendars(netcdf):
    def times(calendar, counts, units="days since 2020-01-01"):
        time = ("time", counts, {"units": units, "calendar": calendar})
        return netcdf(time=time, temp=("time", np.arange(len(counts)), {}))

    for source in (path := times("360_day", range(70)), xarray.load_dataset(path)):
        data = read(source)
        assert data.values.ravel().tolist() == list(range(70)) and "360_day" in data.notes[0]
    assert str(read(times("360_day", [15, 45, 75])).times[2].date()) == "2020-03-01"
    assert_array_equal(read(times("noleap", [57, 58, 59])).values.ravel(), [0, 1, NAN, 2])
    assert read(times("julian", [0, 1])).times[0].day == 14
    assert read(times("standard", [0.5, 1.5, 2.5], "months since 1960-01-01")).freq == "MS"


def test_a_further_dimension_of_a_grid(netcdf, refused):
    grid = {
        "time": ("time", [0, 1], HOURS),
        "lat": ("lat", [1.0, 2], {}),
        "lon": ("lon", [3.0], {}),
    }
    cells = np.arange(8.0).reshape(2, 2, 2, 1)
    path = netcdf(**grid, level=("level", [850, 500], {}), temp=("time level lat lon", cells, {}))
    refused(path, "where={'level': '850'}")
    assert_array_equal(read(path, where={"level": 850}).values, cells[:, 0])
    cells[0, 1] = cells[1, 0] = NAN  # final data, then preliminary data
    data = read(
        netcdf(**grid, expver=("expver", [1, 5], {}), temp=("time expver lat lon", cells, {}))
    )
    assert data.values[..., 0].tolist() == [[0, 1], [6, 7]]
