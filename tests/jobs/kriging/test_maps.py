"""Rasters and districts hold what `predict` gives at the same places."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import shapely

import stgraph as sg
from stgraph.data.simulate import terrain
from stgraph.jobs.kriging import raster as module

rasterio = pytest.importorskip("rasterio")
xarray = pytest.importorskip("xarray")

WEST, EAST = shapely.box(2.2, 46.1, 2.8, 46.6), shapely.box(2.8, 46.1, 3.3, 46.4)
TINY = shapely.box(3.0, 46.5, 3.001, 46.501)
REGION = {
    "features": [
        {"properties": {"name": name}, "geometry": shape.__geo_interface__}
        for name, shape in {"west": WEST, "east": EAST, "tiny": TINY}.items()
    ]
}
ASKED = {"per": "D", "level": 80, "quantiles": [0.95], "above": 14, "point": "median"}


@pytest.fixture(scope="module")
def data():
    return dataclasses.replace(sg.simulate_network(sensors=25, steps=60)[0], unit="°C")


@pytest.fixture(scope="module")
def model(data):
    return sg.Kriger(method="universal-kriging", covariates="elevation", verbose=False).fit(data)


def grid_of(data, cell="10km", elevation=terrain):
    return sg.Grid.around(data, cell, covariates={"elevation": elevation}, region=REGION)


def dry_land(places):
    return np.where(places["lon"] > 2.5, terrain(places), np.nan)


@pytest.mark.parametrize("block", [2_000_000, 200])
def test_each_layer_is_that_of_predict_and_the_rest_is_nodata(
    data, model, tmp_path, monkeypatch, block
):
    monkeypatch.setattr(module, "VALUES_PER_BLOCK", block)
    grid = grid_of(data, elevation=dry_land)
    cells = grid.places()
    kept = shapely.intersects_xy(WEST | EAST, cells["lon"], cells["lat"]) & (cells["lon"] > 2.5)
    table = model.predict(data, cells[kept], **ASKED)
    assert sg.krige_raster(model, data, grid, tmp_path / "a.tif", **ASKED) == 0
    with rasterio.open(tmp_path / "a.tif") as file:
        bands, names = file.read().reshape(5, 3, -1), file.descriptions
        assert file.units[0] == "°C"
    assert names[2] == "estimate 2024-06-03 (partial)" and names[12] == "n_above 2024-06-01"
    assert np.isnan(bands[..., ~kept]).all() and 0 < kept.mean() < 1
    expected = table[["estimate", "lower", "upper", "q0.95", "n_above"]].to_numpy().T
    np.testing.assert_allclose(bands[..., kept].reshape(5, -1), expected, atol=1e-3)


def test_netcdf_has_the_periods_bounds_and_reads_back(data, model, tmp_path):
    grid = grid_of(data)
    sg.krige_raster(model, data, grid, tmp_path / "a.nc", **ASKED)
    with xarray.open_dataset(tmp_path / "a.nc") as file:
        spans = file["time_bounds"].values
        assert (np.diff(spans)[:, 0] / np.timedelta64(1, "h")).tolist() == [24, 24, 12]
        assert file["partial"].values.tolist() == [0, 0, 1]
        assert (file["q0_95"].units, file["estimate"].cell_methods) == ("°C", "time: mean")
        assert file["n_above"].long_name == "expected hours above 14 °C"
    back = sg.read(tmp_path / "a.nc")
    assert (back.channels[0], back.unit, list(back.times)) == ("estimate", "°C", list(spans[:, 0]))
    back = back.select(np.compress(back.mask[0, :, 0], back.ids))
    places = back.sensors.loc[list(back.ids)]
    assert len(places) == len(grid.usable(slice(None), slice(None))[0])
    again = model.predict(data, places.assign(elevation=terrain), **ASKED)
    np.testing.assert_allclose(back.values[..., 0].ravel(), again["estimate"], atol=1e-3)


def test_the_preview_is_every_few_cells_of_the_last_whole_period(
    data, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(module, "VALUES_PER_BLOCK", 7 * 60)
    monkeypatch.setattr(module, "_PREVIEW_CELLS", 30)
    grid = grid_of(data, "5km")
    preview = (
        module.RasterJob(model, data, grid, slice(0, 60), per="D").write(tmp_path / "a.tif").preview
    )
    with rasterio.open(tmp_path / "a.tif") as file:
        np.testing.assert_array_equal(preview.numbers["estimate"], file.read(2)[::3, ::3])
    np.testing.assert_allclose(preview.grid.x, grid.x[::3])


def test_a_district_is_the_mean_of_its_area_however_small(data, model):
    table = sg.krige_districts(model, data, grid_of(data), by="name", per="all", level=90)
    assert table["name"].tolist() == ["east", "tiny", "west"]
    for row, shape in zip(table.itertuples(), (EAST, TINY, WEST), strict=True):
        west, south, east, north = shape.bounds
        x, y = (each.ravel() for each in np.meshgrid(*2 * [(np.arange(30) + 0.5) / 30]))
        points = pd.DataFrame({"lon": west + x * (east - west), "lat": south + y * (north - south)})
        fine = model.predict(data, points.assign(elevation=terrain), per="all")
        assert row.estimate == pytest.approx(fine["estimate"].mean(), abs=0.03)
        assert row.lower < row.estimate < row.upper


def test_a_total_is_the_mean_times_the_area_in_cells(data, model):
    grid, asked = grid_of(data), {"by": "name", "last": "2024-06-01 00:00", "level": 90}
    mean = sg.krige_districts(model, data, grid, **asked)
    limit = 15.7 * mean["estimate"][0]
    total = sg.krige_districts(model, data, grid, stat="sum", above=limit, **asked)
    east_km2 = 0.5 * 0.3 * 111.195**2 * np.cos(np.radians(46.25))
    assert total["cells"][0] == pytest.approx(east_km2 / 100, rel=0.01)
    for name in ("estimate", "lower", "upper"):
        np.testing.assert_allclose(total[name], mean[name] * total["cells"], rtol=1e-6)
    assert total["p_above"].round(2).tolist() == [0, 0, 1]


def test_districts_on_a_covariates_nodata_are_flagged(data, model):
    def north(places):
        return np.where(places["lat"] > 46.45, terrain(places), np.nan)

    table = sg.krige_districts(model, data, grid_of(data, elevation=north), by="name", per="all")
    assert table["flag"].tolist() == ["nodata", "", "partial"]
    assert table["estimate"].isna().tolist() == [True, False, False]


def test_a_raster_without_a_cell_is_refused(data, model, tmp_path):
    grid = grid_of(data, elevation=lambda places: np.full(len(places), np.nan))
    with pytest.raises(sg.InputError, match="no cell"):
        sg.krige_raster(model, data, grid, tmp_path / "a.tif")


def test_cells_take_a_channel_as_a_covariate_but_have_no_known_inputs(data, tmp_path):
    values = np.concatenate([data.values, np.roll(data.values, 1, axis=0)], axis=2)
    both = dataclasses.replace(data, values=values, channels=("temperature", "before"))
    options, grid = {"method": "universal-kriging", "verbose": False}, sg.Grid.around(data, "30km")
    model = sg.Kriger(covariates="before", **options).fit(both)
    sg.krige_raster(model, both, grid, tmp_path / "a.tif", per="all")
    with rasterio.open(tmp_path / "a.tif") as file:
        expected = model.predict(both, grid.places(), per="all")["estimate"]
        np.testing.assert_allclose(file.read(1).ravel(), expected, atol=1e-3)
    with pytest.raises(sg.InputError, match="no inputs"):
        sg.krige_raster(sg.Kriger(known=["before"], **options), both, grid, tmp_path / "a.tif")


def test_local_days_read_back_in_their_zone(data, model, tmp_path):
    zoned = dataclasses.replace(data, times=data.times.tz_localize("Asia/Tokyo"))
    grid = sg.Grid.around(zoned, "40km", covariates={"elevation": terrain})
    sg.krige_raster(model, zoned, grid, tmp_path / "a.nc", per="D")
    assert list(sg.read(tmp_path / "a.nc").times) == list(zoned.times.normalize().unique())
