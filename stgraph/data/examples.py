"""The simulated files that `stgraph demo` writes, by name."""

import json
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import shapely

from stgraph.data.simulate import dust, simulate_network, terrain
from stgraph.io.crs import WGS84, projector, system
from stgraph.io.readers.extras import require

_DISTRICTS = {
    "Highmoor": (2.40, 46.48),
    "Southvale": (2.45, 46.14),
    "Midplain": (2.82, 46.40),
    "Stonefell": (3.15, 46.20),
    "Northridge": (3.22, 46.55),
}
_UTM, _PIXEL = "EPSG:32631", 500
_WEEKS, _PLANNED, _PRODUCTS = 156, 4, 30


def _csv(table: pd.DataFrame) -> bytes:
    return table.to_csv().encode()


def thermometers() -> dict[str, bytes]:
    data, places = simulate_network()
    readings = pd.DataFrame(data.values[..., 0], data.times, list(data.ids))
    tables = {"readings.csv": readings, "sensors.csv": data.sensors, "places.csv": places}
    return {name: _csv(table) for name, table in tables.items()}


@cache
def network() -> dict[str, bytes]:
    """A year of daily PM10, with a code for gaps and two faulty monitors; terrain; districts."""
    rng, sensors = np.random.default_rng(1), simulate_network(48, 1, seed=1)[0].sensors
    assert sensors is not None
    values = dust(sensors)
    values *= rng.lognormal(0, 0.06, values.shape)
    values[200:246, 6] = values[200, 6]
    values[290:, 22] *= 3
    values[rng.random(values.shape) < 0.03] = -999
    days = pd.date_range("2025-01-01", periods=len(values), name="date")
    readings = pd.DataFrame(values.round(1), days, sensors.index).stack().rename("PM10")
    return {
        "pm10.csv": _csv(readings),
        "monitors.csv": _csv(sensors[["lat", "lon"]]),
        "dem.tif": _terrain_model(),
        "districts.geojson": _districts(),
    }


def _terrain_model() -> bytes:
    rasterio = require("rasterio", "geotiff", "the guide's terrain model")
    west, north, width, height = 415_000, 5_182_000, 272, 184
    columns, rows = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    centres = np.column_stack([west + _PIXEL * columns.ravel(), north - _PIXEL * rows.ravel()])
    places = pd.DataFrame(projector(system(_UTM, False), WGS84)(centres), columns=["lon", "lat"])
    transform = rasterio.Affine(_PIXEL, 0, west, 0, -_PIXEL, north)
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", width, height, 1, _UTM, transform, "int16") as raster:
            raster.write(terrain(places).round().reshape(1, height, width))
        return file.read()


def _districts() -> bytes:
    turn = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    radius = 1 + 0.07 * np.sin(3 * turn) + 0.05 * np.cos(5 * turn) + 0.02 * np.sin(13 * turn)
    outline = np.column_stack([np.cos(turn), np.sin(turn)]) * radius[:, None]
    border = shapely.Polygon((2.78, 46.36) + outline * (0.7, 0.31))
    towns = shapely.MultiPoint(list(_DISTRICTS.values()))
    areas = shapely.get_parts(shapely.voronoi_polygons(towns, extend_to=border))
    features = []
    for name, town in _DISTRICTS.items():
        (area,) = areas[shapely.intersects_xy(areas, *town)]
        geometry = shapely.set_precision(area & border, 1e-4).__geo_interface__
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": geometry})
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def shop() -> dict[str, bytes]:
    """Three years of weekly sales, and the prices and displays up to four weeks beyond them."""
    rng, shape = np.random.default_rng(0), (_WEEKS + _PLANNED, _PRODUCTS)
    promoted = rng.random(shape) < 0.15
    discount = promoted * rng.choice([0.1, 0.2, 0.3], shape)
    display = promoted & (rng.random(shape) < 0.5)
    year = 2 * np.pi * np.arange(shape[0])[:, None] / 52
    season = 0.25 * np.cos(year - rng.uniform(0, 2 * np.pi, _PRODUCTS))
    usual = rng.lognormal(3.5, 0.8, _PRODUCTS) * np.exp(season + rng.normal(0, 0.1, shape))
    lift = (1 - discount) ** -rng.uniform(2, 3, _PRODUCTS) * (1 + 0.4 * display)
    columns = {
        "sales": rng.poisson(usual * lift),
        "price": (rng.uniform(1, 6, _PRODUCTS).round(1) * (1 - discount)).round(2),
        "display": display.astype(int),
    }
    weeks = pd.date_range("2023-01-02", periods=shape[0], freq="W-MON")
    products = [f"P{number:02}" for number in range(1, _PRODUCTS + 1)]
    index = pd.MultiIndex.from_product([weeks, products], names=["date", "product"])
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    sold = table[: _WEEKS * _PRODUCTS]
    return {"sales.csv": _csv(sold[["sales"]]), "plan.csv": _csv(table[["price", "display"]])}


GUIDES: dict[str, Callable[[], dict[str, bytes]]] = {"network": network, "shop": shop}
