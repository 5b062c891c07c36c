import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stgraph.data.examples import network

rasterio = pytest.importorskip("rasterio")

KRIGE = "krige r.csv --sensors s.csv --method universal-kriging --covariates elevation=dem.tif"


@pytest.fixture(autouse=True)
def terrain(folder):
    """dem.tif and districts.geojson, and tables without their elevation. Returns the places'."""
    for name in ("dem.tif", "districts.geojson"):
        Path(name).write_bytes(network()[name])
    places = pd.read_csv("p.csv")
    for name in ("s.csv", "p.csv"):
        pd.read_csv(name).drop(columns="elevation").to_csv(name, index=False)
    return places


def test_terrain_from_a_raster_cuts_the_error(stgraph):
    scores = json.loads(stgraph(f"evaluate {KRIGE} --json --hidden S01,S02,S03").out)["scores"]
    errors = {row["method"]: row["MAE"] for row in scores}
    assert errors["universal-kriging"] < 0.7 * errors["kriging"]


def test_places_get_the_raster_too_and_one_on_nodata_stays_empty(stgraph, terrain):
    terrain.to_csv("known.csv", index=False)
    with open("p.csv", "a") as file:
        file.write("sea,46.3,1.0\n")
    stgraph(f"{KRIGE} --at known.csv --per all --out a.csv --save m.stg")
    stgraph(f"{KRIGE} --at p.csv --per all --out b.csv --model m.stg")
    known, sampled = pd.read_csv("a.csv"), pd.read_csv("b.csv")
    np.testing.assert_allclose(sampled["estimate"], [*known["estimate"], np.nan], atol=0.1)
    assert sampled["flag"].iloc[-1] == "nodata"


def test_an_annual_map_and_a_table_of_districts_agree(stgraph):
    command = f"{KRIGE} --region districts.geojson --per all --level 90"
    stgraph(f"{command} --grid 3km --out a.tif")
    stgraph(f"{command} --by all --out a.geojson")
    (whole,) = json.loads(Path("a.geojson").read_text())["features"]
    with rasterio.open("a.tif") as file:
        cells = file.read(1)
    assert np.isnan(cells[0, 0]) and whole["geometry"]["type"] == "Polygon"
    assert whole["properties"]["estimate"] == pytest.approx(np.nanmean(cells), abs=0.05)


def test_places_are_grouped_by_the_polygon_that_holds_them(stgraph):
    Path("p.csv").write_text("id,lat,lon\na,46.48,2.4\nb,46.5,2.4\nc,46.2,3.15\nd,46,2\n")
    command = f"{KRIGE} --at p.csv --region districts.geojson --per all"
    assert "1 places outside" in stgraph(f"{command} --out a.csv").err
    stgraph(f"{command} --by name --out b.csv")
    (a, b, c), grouped = pd.read_csv("a.csv")["estimate"], pd.read_csv("b.csv", index_col="name")
    assert grouped["estimate"].to_dict() == pytest.approx({"Highmoor": (a + b) / 2, "Stonefell": c})


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--grid 5km --out dem.tif", "would replace the input"),
        ("--region districts.geojson --by name --out districts.geojson", "would replace the input"),
        ("--region districts.geojson --by town --out a.csv", "'name'"),
        ("--region districts.geojson --by name --stat sum --out a.csv", "--grid"),
        ("--region districts.geojson --by name --grid 5km --out a.tif", ".csv"),
        ("--grid 5km --by name --out a.csv", "--region"),
        ("--at p.csv --by all --out a.geojson", "--region"),
        ("--at p.csv --out a.csv --covariates dem.tif", "elevation=dem.tif"),
        ("--at p.csv --out a.csv --covariates slope=none.tif", "none.tif"),
    ],
)
def test_mistakes_are_refused_before_the_fit(refused, more, words):
    refused(f"{KRIGE} {more}", words)


def test_districts_with_numbers_for_names_keep_their_polygons(stgraph):
    document = json.loads(Path("districts.geojson").read_text())
    for number, feature in enumerate(document["features"]):
        feature["properties"]["code"] = number
    Path("districts.geojson").write_text(json.dumps(document))
    Path("p.csv").write_text("id,lat,lon\na,46.2,3.15\n")
    stgraph(f"{KRIGE} --at p.csv --region districts.geojson --by code --per all --out a.geojson")
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    assert (feature["properties"]["code"], feature["geometry"]["type"]) == (3, "Polygon")


def test_the_map_of_a_forecast_is_as_uncertain_as_the_forecast(stgraph):
    stgraph("forecast r.csv --horizon 1 --method seasonal --level 90 --out f.csv")
    stgraph(f"{KRIGE.replace('r.csv', 'f.csv')} --grid 20km --level 90 --out a.tif")
    forecast = pd.read_csv("f.csv")
    with rasterio.open("a.tif") as file:
        _, lower, upper = file.read()
    assert np.nanmin(upper - lower) > 0.8 * (forecast["upper"] - forecast["lower"]).min()
