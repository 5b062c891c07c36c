import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.errors import DataWarning

rasterio = pytest.importorskip("rasterio")

PIXELS = np.arange(12).reshape(3, 4)


@pytest.fixture
def raster(tmp_path):
    """Write pixels; by default of one degree, from 10°E and 50°N."""

    def write(values=PIXELS, corner=(10, 50), size=1, crs="EPSG:4326", name="dem.tif", **more):
        values, path = np.array(values, ndmin=3), tmp_path / name
        transform = rasterio.Affine(size, 0, corner[0], 0, -size, corner[1])
        count, height, width = values.shape
        driver, scales = more.pop("driver", "GTiff"), more.pop("scales", None)
        arguments = (driver, width, height, count, crs, transform, "float32")
        with rasterio.open(path, "w", *arguments, **more) as file:
            file.write(values)
            if scales:
                file.scales, file.offsets = scales
        return path

    return write


def places(*points, **columns):
    return pd.DataFrame(points, [f"P{i}" for i in range(len(points))], ["lon", "lat"]).assign(
        **columns
    )


def sample(table, path, **options):
    return sg.add_covariates(table, {"z": path}, **options)["z"].tolist()


def test_a_place_gets_the_pixel_under_it_and_nothing_on_nodata_or_outside(raster, monkeypatch):
    monkeypatch.setattr("stgraph.io.covariates._TILE", 2)
    table = places((13.9, 47.1), (10.1, 49.9), (11.5, 48.5), (9.9, 49), (12.5, 49.5), (11, 46.9))
    np.testing.assert_array_equal(
        sample(table, raster(nodata=5)), [11, 0, np.nan, np.nan, 2, np.nan]
    )


def test_a_raster_in_another_system_is_sampled_where_it_lies(raster):
    utm = raster(corner=(498_500, 1500), size=1000, crs="EPSG:32631")
    assert sample(places((3, 0), (3.009, 0.009)), utm) == [5, 2]
    planar = pd.DataFrame({"x": [500_000.0], "y": [0.0]})
    assert sample(planar, raster(corner=(0.5, 1.5), name="b.tif"), crs="EPSG:32631") == [6]
    with pytest.raises(sg.InputError, match="crs is needed"):
        sample(planar, utm)
    assert sample(planar, raster(corner=(498_500, 1500), size=1000, crs=None)) == [5]


def test_longitudes_to_360_scales_and_other_formats(raster):
    assert sample(places((-8.5, 49.5)), raster(corner=(350, 50))) == [1]
    assert sample(places((11.5, 48.5)), raster(scales=([0.5], [100]))) == [102.5]
    assert sample(places((11.5, 48.5)), raster(name="a.asc", driver="AAIGrid", crs=None)) == [5]


def test_of_several_bands_one_must_be_chosen(raster):
    path = raster([PIXELS, -PIXELS])
    with pytest.raises(sg.InputError, match="dem.tif#1"):
        sample(places((11.5, 48.5)), path)
    assert sample(places((11.5, 48.5)), f"{path}#2") == [-5]


def test_a_netcdf_variable_is_chosen_by_name(tmp_path):
    xarray = pytest.importorskip("xarray")
    axes = {"lat": ("lat", [47.5, 48.5, 49.5], {"units": "degrees_north"})}
    axes["lon"] = ("lon", [10.5, 11.5, 12.5, 13.5], {"units": "degrees_east"})
    variables = {"a": (("lat", "lon"), 1.0 * PIXELS), "b": (("lat", "lon"), -1.0 * PIXELS)}
    xarray.Dataset(variables, axes).to_netcdf(tmp_path / "a.nc")
    assert sample(places((11.5, 49.5)), f"{tmp_path}/a.nc#b") == [-9]


def test_the_tables_own_numbers_win_and_its_gaps_are_filled(raster):
    table = places((10.5, 49.5), (11.5, 48.5), Z=[0.25, np.nan])
    assert sg.add_covariates(table, {"z": raster()})["Z"].tolist() == [0.25, 5]
    assert np.isnan(table["Z"].iloc[1])
    with pytest.raises(sg.InputError, match="'high'"):
        sample(places((10.5, 49.5), z=["high"]), raster())


def test_a_column_in_other_units_than_the_raster_is_named(raster):
    table = places((11.5, 49.5), (11.5, 48.5), (11.5, 47.5), z=np.array([1, 5, 9]) * 3.28)
    with pytest.warns(DataWarning, match="same unit"):
        sample(table, raster())


def test_a_sensor_without_a_value_is_refused_unless_it_has_no_readings(raster):
    table = places((10.5, 49.5), (20, 20))
    data = sg.SensorData(np.ones((1, 2, 1)), pd.Index([0]), ("P0", "P1"), sensors=table)
    with pytest.raises(sg.InputError, match="'P1'.*column 'z'"):
        sg.add_covariates(data, {"z": raster()})
    assert sg.add_covariates(data.select(["P0"]), {"z": raster()}).sensors["z"].iloc[0] == 0


def test_what_is_no_raster_is_named(tmp_path, capfd):
    (tmp_path / "a.tif").write_text("no")
    for name, words in [("a.tif", "cannot be read as a raster"), ("b.tif", "no such file")]:
        with pytest.raises(sg.InputError, match=words):
            sample(places((0, 0)), tmp_path / name)
    assert capfd.readouterr().err == ""
