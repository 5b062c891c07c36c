import json

import numpy as np
import pandas as pd
import pytest
import shapely

import stgraph as sg

SITES = pd.DataFrame({"lon": [10.2, 11.5, 14.0], "lat": [50.5, 50.5, 50.5]}, ["A", "B", "C"])
PLANE = pd.DataFrame({"x": [500_000.0, 510_000.0], "y": [0.0, 9000.0]}, ["A", "B"])


def collection(*shapes, names="ab", **more):
    features = [
        {"type": "Feature", "properties": {"Name": name}, "geometry": shape.__geo_interface__}
        for shape, name in zip(shapes, names, strict=False)
    ]
    return {"type": "FeatureCollection", "features": features, **more}


TWO = collection(shapely.box(10, 50, 11, 51), shapely.box(11, 50, 12, 51))


def inside(grid):
    mask = np.zeros(grid.height * grid.width, int)
    mask[grid.usable(slice(None), slice(None))[1]] = 1
    return mask.reshape(grid.height, grid.width).tolist()


def test_a_region_sets_the_extent_and_its_holes_are_left_out():
    ring = shapely.box(10, 50, 13, 53) - shapely.box(11, 51, 12, 52)
    grid = sg.Grid.around(SITES, "1deg", region=ring)
    assert (grid.west, grid.north) == (10, 53)
    assert inside(grid) == [[1, 1, 1], [1, 0, 1], [1, 1, 1]]


def test_a_region_that_is_cut_at_the_date_line_stays_in_one_piece():
    fiji = shapely.box(179, 0, 180, 1) | shapely.box(-180, 0, -179, 1)
    sensors = pd.DataFrame({"lon": [179.5, -179.7], "lat": [0.5, 0.5]})
    assert inside(sg.Grid.around(sensors, "1deg", region=fiji)) == [[1, 1]]


def test_regions_are_brought_into_the_sensors_system():
    pytest.importorskip("pyproj")
    grid = sg.Grid.around(PLANE, "100m", crs="32631", region=shapely.box(3, 0, 3.1, 0.1))
    assert grid.west == pytest.approx(500_000, abs=100) and grid.width == 112
    named = {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}}}
    metres = collection(shapely.box(500_000, 0, 511_000, 11_000), **named)
    near = pd.DataFrame({"lon": [3.0], "lat": [0.0]})
    bounds = sg.read_region(metres).beside(near).bounds
    np.testing.assert_allclose(bounds, [[3, 0], [3.1, 0.1]], atol=2e-3)
    assert sg.Grid.around(PLANE, 1000, region=metres).width == 11


def test_places_are_clipped_and_get_their_district():
    clipped = sg.read_region(TWO).clip(SITES, by="name")
    assert clipped["Name"].to_dict() == {"A": "a", "B": "b"}
    assert sg.read_region(TWO).clip(SITES.assign(name="own"), by="name")["name"].iloc[0] == "own"


def test_features_of_one_name_are_one_district_and_crossed_outlines_are_mended():
    bow = shapely.Polygon([(10, 50), (11, 51), (11, 50), (10, 51)])
    shapes = (bow, shapely.Point(0, 0), shapely.box(12, 50, 13, 51))
    (district,) = sg.read_region(collection(*shapes, names="aba")).districts("Name")
    assert district.area == pytest.approx(1.5)


def test_a_sample_in_degrees_is_even_by_area():
    tall = shapely.box(0, 0, 20, 80)
    y = sg.Grid.around(SITES, "0.5deg", region=tall).sample(tall, 1000)[:, 1]
    assert (y < 30).mean() == pytest.approx(0.5 / np.sin(np.radians(80)), abs=0.01)


@pytest.mark.parametrize(
    ("sites", "region", "words"),
    [
        (SITES, shapely.box(-50, -11, -49, -10), "swapped"),
        (SITES, shapely.box(5e5, 5e6, 6e5, 6e6), "names no other system"),
        (PLANE, shapely.box(3, 0, 3.1, 0.1), "crs is needed"),
        (SITES, shapely.Point(10, 50), "no polygon"),
        (SITES, {"type": "Polygon", "coordinates": "here"}, "not valid GeoJSON"),
        (SITES, [1, 2], "not valid GeoJSON"),
        (SITES, "border.shp", "must be GeoJSON"),
        (SITES, "absent.geojson", "cannot read"),
    ],
)
def test_a_region_that_cannot_be_meant_is_refused(sites, region, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Grid.around(sites, region=region)


def test_rows_by_district_get_their_polygons_in_geojson(tmp_path, monkeypatch):
    table = pd.DataFrame({"time": 0, "Name": ["b", "a"], "estimate": [2.0, 1.0], "flag": ""})
    (tmp_path / "in.geojson").write_text(json.dumps(TWO), encoding="utf-8-sig")
    sg.write(table, tmp_path / "a.geojson", region=tmp_path / "in.geojson")
    first, _ = json.loads((tmp_path / "a.geojson").read_text())["features"]
    polygon = shapely.geometry.shape(first["geometry"])
    assert polygon.equals(shapely.box(11, 50, 12, 51)) and polygon.exterior.is_ccw
    assert first["properties"]["estimate"] == 2
    with pytest.raises(sg.InputError, match="no point.*region"):
        sg.write(table, tmp_path / "b.geojson", places=SITES)
    monkeypatch.setattr("stgraph.io.write.MOST_POLYGON_BYTES", 10)
    with pytest.raises(sg.InputError, match="repeats the polygons"):
        sg.write(table, tmp_path / "b.geojson", region=TWO)
