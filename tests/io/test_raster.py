import sys

import numpy as np
import pandas as pd
import pytest

from stgraph import InputError, read_places
from stgraph.io.grid import Grid
from stgraph.io.raster import Block, Contents, Label, check_raster, write_raster
from stgraph.space import distances

rasterio = pytest.importorskip("rasterio")
xarray = pytest.importorskip("xarray")

GRID = Grid(west=10.0, north=50.0, dx=1.0, dy=0.5, width=3, height=2)
TIMES = pd.date_range("2024-03-01 12:00", periods=1, freq="h", tz="CET")
CONTENTS = Contents(TIMES, {"estimate": Label("height", "m")})
GLOBE = pd.DataFrame({"lat": [59.8, 60.2], "lon": [10.0, 11.0]})
PLANE = pd.DataFrame({"x": [500_000.0, 510_000.0], "y": [5_000_000.0, 5_004_000.0]})


def latitudes(unsupported=()):
    for row in range(2):
        values = GRID.places(slice(row, row + 1))["lat"].to_numpy().reshape(1, 1, 1, 3)
        flags = np.array([[[(row, column) in unsupported for column in range(3)]]])
        yield Block(slice(row, row + 1), slice(0, 3), values, {"unsupported": flags})


@pytest.mark.parametrize("name", ["map.tif", "map.nc"])
def test_gdal_finds_north_up_cell_centres_crs_and_nodata(tmp_path, name):
    write_raster(tmp_path / name, GRID, CONTENTS, latitudes())
    source = tmp_path / name if name == "map.tif" else f"netcdf:{tmp_path / name}:estimate"
    with rasterio.open(source) as raster:
        np.testing.assert_array_equal(raster.read(1), [[49.75] * 3, [49.25] * 3])
        assert (raster.xy(0, 0), raster.xy(1, 2)) == ((10.5, 49.75), (12.5, 49.25))
        assert raster.crs.to_epsg() == 4326
        assert np.isnan(raster.nodata)


def test_unsupported_cells_are_nodata_in_geotiff_and_flagged_in_netcdf(tmp_path):
    for name in ("map.tif", "map.nc"):
        write_raster(tmp_path / name, GRID, CONTENTS, latitudes([(1, 2)]))
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert np.argwhere(np.isnan(raster.read(1))).tolist() == [[1, 2]]
        assert raster.descriptions == ("estimate 2024-03-01 12:00:00+01:00",)
    with xarray.open_dataset(tmp_path / "map.nc") as file:
        assert np.argwhere(file["unsupported"].values[0]).tolist() == [[1, 2]]
        assert file["estimate"].sel(lat=49.25, lon=12.5).item() == 49.25
        assert file["time"].values[0] == np.datetime64("2024-03-01T11:00")


@pytest.mark.parametrize("name", ["map.tif", "map.nc"])
def test_a_failure_midway_leaves_the_old_file(tmp_path, name):
    def blocks():
        yield next(latitudes())
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_raster(tmp_path / name, GRID, CONTENTS, blocks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_cells_have_the_size_asked_for_and_cover_the_sensors():
    grid = Grid.around(GLOBE, "2km")
    middle = grid.places(slice(grid.height // 2, grid.height // 2 + 2), slice(2)).to_numpy()
    np.testing.assert_allclose(distances(middle[:1], middle[1:3], True), 2, rtol=2e-3)
    assert grid.x[0] <= 10 and grid.x[-1] >= 11 and grid.y[0] >= 60.2 and grid.y[-1] <= 59.8


def test_a_network_across_the_date_line_gets_a_small_grid():
    grid = Grid.around(pd.DataFrame({"lat": [0.0, 0.0], "lon": [179.5, -179.5]}), "0.25deg")
    assert (grid.width, grid.height) == (5, 1)
    assert np.abs(read_places(grid.places())["lon"]).min() == pytest.approx(179.5)


@pytest.mark.parametrize("name", ["map.tif", "map.nc"])
def test_a_planar_raster_keeps_its_crs_and_position(tmp_path, name):
    grid = Grid.around(PLANE, "2km", crs="32631")
    shape = (1, grid.height, grid.width)
    block = Block(
        slice(None), slice(None), np.ones((1, *shape)), {"unsupported": np.zeros(shape, bool)}
    )
    write_raster(tmp_path / name, grid, Contents(pd.Index([7]), CONTENTS.layers), [block])
    source = tmp_path / name if name == "map.tif" else f"netcdf:{tmp_path / name}:estimate"
    with rasterio.open(source) as raster:
        assert raster.crs.to_epsg() == 32631
        assert raster.xy(0, 0) == (500_000, 5_004_000)


def test_planar_cells_follow_the_units_of_the_crs():
    assert Grid.around(PLANE, "2km", crs="EPSG:32631").dx == 2000
    assert Grid.around(PLANE, "2km", crs="EPSG:2263").dx == pytest.approx(6561.67, abs=0.01)  # feet
    assert (Grid.around(PLANE, 500).dx, Grid.around(PLANE, 500).wkt) == (500, None)


@pytest.mark.parametrize(
    ("table", "cell", "crs", "words"),
    [
        (GLOBE, "2", None, "km, m or deg"),
        (GLOBE, "0km", None, "cell size"),
        (GLOBE, "fine", None, "cell size"),
        (GLOBE, "1m", None, "limit"),
        (GLOBE, "2km", "EPSG:32631", "WGS 84"),
        (PLANE, "2km", None, "units of x,y"),
        (PLANE, "2km", "EPSG:4326", "not planar"),
        (PLANE, "2km", "EPSG:0", "not known"),
    ],
)
def test_a_grid_that_makes_no_sense_is_refused(table, cell, crs, words, capfd):
    with pytest.raises(InputError, match=words):
        Grid.around(table, cell, crs=crs)
    assert capfd.readouterr().err == ""


def test_size_limits_and_missing_extras_are_named_in_advance(monkeypatch):
    with pytest.raises(InputError, match="bands"):
        check_raster("map.tif", GRID, steps=5000, layers=3)
    with pytest.raises(InputError, match="GB"):
        check_raster("map.nc", Grid.around(GLOBE, "50m"), steps=10_000)
    for module, name, extra in [("rasterio", "a.tif", "geotiff"), ("netCDF4", "a.nc", "netcdf")]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(InputError, match=rf"stgraph\[{extra}\]"):
            check_raster(name, GRID, steps=1)


def test_a_planar_netcdf_file_names_its_projection_and_units(tmp_path):
    grid = Grid.around(PLANE, "2km", crs="32631")
    shape = (1, grid.height, grid.width)
    flags = {"unsupported": np.zeros(shape, bool)}
    write_raster(
        tmp_path / "a.nc",
        grid,
        CONTENTS,
        [Block(slice(None), slice(None), np.ones((1, *shape)), flags)],
    )
    with xarray.open_dataset(tmp_path / "a.nc") as file:
        mapping = file[file["estimate"].grid_mapping]
        assert mapping.grid_mapping_name == "transverse_mercator"
        assert mapping.longitude_of_central_meridian == 3
        assert (file["x"].units, file["y"].units, file["estimate"].units) == ("m", "m", "m")


def test_a_flag_that_only_a_later_block_has_is_false_elsewhere(tmp_path):
    first, second = latitudes()
    second.flags["suspect"] = np.array([[[False, True, False]]])
    write_raster(tmp_path / "a.nc", GRID, CONTENTS, [first, second])
    with xarray.open_dataset(tmp_path / "a.nc") as file:
        assert file["suspect"].values[0].tolist() == [[0, 0, 0], [0, 1, 0]]
