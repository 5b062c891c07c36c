"""Sensors, places and edges, and the summary of what was read."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from stgraph import read, read_places
from stgraph.data.geometry import coordinates
from stgraph.io import read_edges, summarize
from stgraph.space import distances

READINGS = pd.DataFrame(np.arange(8.0).reshape(2, 4), columns=list("BACD"))
SENSORS = "sensor,lat,lon / A,34.1,-118.3 / B,34.2,-118.2 / C,34.0,-118.1 / "


@pytest.mark.parametrize(
    "text",
    [
        "sensor,lat,lon / 01,48.855,-3.003 / 02,48.403,2.146",
        "Site list /  / Longitude (°);Latitude (°);Station ID / -3,003;48,855;01 / 2,146;48,403;02",
        "sensor,lat,lon / ,deg,deg / 01,48.855,-3.003 / 02,48.403,2.146",
        "code;site_lat;site_lng / 01;48.855;-3.003 / 02;48.403;2.146",
        "id,lat,long / 01,48.855,356.997 / 02,48.403,2.146 / 02,48.403,2.146",
    ],
)
def test_places(file, text):
    places = read_places(file(text))
    assert (list(places.index), list(places.columns)) == (["01", "02"], ["lat", "lon"])
    np.testing.assert_allclose(places, [[48.855, -3.003], [48.403, 2.146]])
    assert read_places(places).equals(places)


def test_attributes_and_unnamed_places(file):
    shop = read_places(file("article,style,price,zip / p1,mug,3.5,01234 / p2,,NA,20000"))
    assert shop.loc["p1"].tolist() == ["mug", 3.5, "01234"]
    assert shop.loc["p2"].isna().tolist() == [True, True, False]
    sites = read_places(file("id;lat;lon;height;kind / a;1,5;2;1.281;Urban / b;1,6;2;30;urban"))
    assert (sites["height"].tolist(), set(sites["kind"])) == ([1281, 30], {"Urban"})
    planar = read_places(file("elevation,Easting,Northing / 5,500000,4000000"))
    assert planar.loc["0"].to_dict() == {"x": 500000, "y": 4000000, "elevation": 5}
    assert list(read_places(pd.DataFrame({"lat": [1, 2], "lon": [3, 4]})).index) == ["0", "1"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,lat,lon / A,-118.3,34.1", ["row 2, column 'lat'", "swapped"]),
        ("id,lat,lon / A,45,8084396", ["column 'lon'", "projected", "x and y"]),
        ("id,lat,lon / A,34°N,5", ["'34°N'", "not a number"]),
        ("id,lat,height / A,34,5", ["no longitude"]),
        ("id,lat,lon / A,1,2 / A,1,3", ["row 3", "'A'", "listed before"]),
        ("A,1.5,2 / B,1.5,3", ["no header"]),
    ],
)
def test_faults_in_places(file, refused, text, words):
    refused(file(text), *words, reader=read_places)


@pytest.mark.parametrize("west", [-179.5, 180.5])
def test_across_the_date_line(file, west):
    points, geographic = coordinates(read_places(file(f"lat,lon / 0,179.5 / 0,{west}")))
    assert distances(points, points, geographic)[0, 1] == pytest.approx(111.2, abs=0.05)


def test_join_is_by_id(file, refused):
    data = read(READINGS, sensors=file(SENSORS + "D,, / E,34,-118"))
    assert (data.ids, list(data.sensors.index)) == (tuple("BACD"), list("ABCDE"))
    refused(READINGS, "sensors.csv", "'D'", sensors=file(SENSORS, "sensors.csv"))
    refused(READINGS, "'D'", "it has 'd'", sensors=file(SENSORS + "d,34,-118"))


def test_join_finds_the_column_that_holds_the_ids(file):
    rows = [f"{number},Site {number},{name},1,{number}" for number, name in enumerate("ABCD")]
    sensors = file(" / ".join(["id,name,tag,x,y", *rows]))
    assert read(READINGS, sensors=sensors).sensors.loc["C", "y"] == 2


def test_a_misplaced_sensor_is_named(file, refused):
    refused(READINGS, "'D'", "(0, 0)", sensors=file(SENSORS + "D,0,0"))
    paris = SENSORS.replace("-118.", "2.")
    refused(READINGS, "'D'", "swapped", sensors=file(paris + "D,2.2,34.1"))
    assert "'D'" in read(READINGS, sensors=file(SENSORS + "D,34.1,118.2")).notes[0]
    assert read(READINGS, sensors=file(SENSORS + "D,34.9,-118.2")).notes == ()


def test_distances_become_weights_and_repeats_count_once(file):
    text = "from,to,cost / 1,2,10 / 1,2,10 / 2,3,30 / 3,3,5 / 3,01,0 / "
    edges = read_edges(file(text.replace(" / ", "\r\r\n")))
    assert (edges["source"] + ">" + edges["target"]).tolist() == ["1>2", "2>3", "3>3", "3>01"]
    assert edges["weight"].tolist() == pytest.approx(
        np.exp(-((np.array([10, 30, 5, 0]) / 15) ** 2))
    )


def test_edge_weights(file, refused):
    path = file("Source,Target,flow / A,B,2 / B,A,3 / B,C,1")
    refused(path, "'flow'", "edge_weight=", "edge_distance=", reader=read_edges)
    assert read_edges(path, edge_weight="flow")["weight"].tolist() == [2, 3, 1]
    assert read_edges(path, edge_weight="flow", undirected=True)["weight"].tolist() == [3, 3, 1, 1]
    assert read_edges(file("source,target / A,B"))["weight"].tolist() == [1]
    refused(file("source,target,weight / A,B,-1"), "row 2", "zero or more", reader=read_edges)
    refused(file("a,b / A,B / B,C / C,D"), "source,target", reader=read_edges)
    refused(READINGS, "no edge touches", edges=file("source,target / 0,1"))


def test_summary_names_what_is_suspect(file):
    frame = pd.DataFrame(np.random.default_rng(0).normal(60, 5, (200, 4)), columns=list("ABCD"))
    assert summarize(read(frame)).warnings == ()
    frame = frame.assign(B=55.0, C=np.nan)
    frame.loc[5, "A"], frame.loc[20:30, "D"], frame.loc[100:149] = -999, 0, np.nan
    edges = file("source,target / A,B / C,Z", "edges.csv")
    summary = summarize(read(frame, sensors=file(SENSORS + "D,34.1,-118.3"), edges=edges))
    assert summary.facts["Steps"] == "200, every 1"
    assert summary.per_sensor["readings"].tolist() == [150, 150, 0, 150]
    for words in (
        *("no readings: 'C'", "constant value: 'B'", "missing=-999", "missing=0"),
        *("from 100 to 149", "share a position: 'A', 'D'", "without an edge: 'D'", "'Z'"),
    ):
        assert words in str(summary)


def test_expected_ids_are_not_suspect(file):
    edges = file("source,target / A,B / C,place / D,new", "edges.csv")
    sensors = file(SENSORS + "D,34,-118 / new,34.1,-118")
    data = read(READINGS.assign(D=np.nan), sensors=sensors, edges=edges)
    assert len(summarize(data).warnings) == 3
    assert summarize(data, expected=["D", "place", "new"]).warnings == ()


@pytest.mark.parametrize("kind", ["counts", "rain", "winter"])
def test_honest_zeros_are_not_suspect(kind):
    rng = np.random.default_rng(0)
    values = {
        "counts": rng.poisson(8, 5000),
        "rain": rng.exponential(3, 5000) * (rng.random(5000) < 0.3),
        "winter": rng.normal(6, 3, 5000).round(),
    }
    assert summarize(read(pd.DataFrame({"A": values[kind]}))).warnings == ()


def test_prices_and_shares_are_numbers(file):
    table = read_places(file('id,price,cut,mixed / a,"$1,200.50",5 %,$1 / b,-$3,NA,€1'))
    assert table["price"].tolist() == [1200.5, -3] and table["cut"].iloc[0] == 5
    assert table["mixed"].tolist() == ["$1", "€1"]
    assert read(file("step;A / 0;1,5 € / 1;2 €")).values.ravel().tolist() == [1.5, 2]


def test_a_hemisphere_in_the_header(file):
    for lon in ("70.6", "-70.6"):
        place = read_places(file(f"Latitude (°S),Longitude (W) / 33.4,{lon}"))
        assert place.to_numpy().tolist() == [[-33.4, -70.6]]
    assert read_places(file("lat (N/S),lon (E/W) / 1,2")).to_numpy().tolist() == [[1, 2]]


def test_days_without_a_sale(refused):
    sold = np.random.default_rng(0).poisson(2, (100, 3))
    sold[:10, 0], sold[10, 0], sold[0, 1:], sold[-1] = 0, 1, 1, 1
    frame = pd.DataFrame(sold, columns=list("ABC")).replace(0, np.nan)
    assert "fill=0" in str(summarize(read(frame)))
    data = read(frame, fill=0)
    assert np.isnan(data.values[:10, 0]).all() and (data.values[10:, :, 0] == sold[10:]).all()
    assert summarize(data).warnings == ()
    refused(frame, "fill must be a number", fill="zero")


def test_empty_last_rows_are_suspect():
    frame = pd.DataFrame({"A": [*np.linspace(1, 2, 99), np.nan]}).rename_axis("step")
    assert "after 98 are empty" in str(summarize(read(frame)))


MATRIX = np.array([[0, 0.5, 0, 0], [0, 0, 0.25, 0], [0, 0, 0, 0], [1, 0, 0, 0]])


def pairs(edges):
    return {(source, target): weight for source, target, weight in edges.to_numpy()}


@pytest.mark.parametrize("form", ["array", "sparse", "frame", "bare", "header", "labels", "spaces"])
def test_an_adjacency_matrix(file, form):
    frame = pd.DataFrame(MATRIX, READINGS.columns, READINGS.columns)
    matrix = {
        "array": MATRIX,
        "sparse": csr_array(MATRIX),
        "frame": frame.iloc[::-1],
        "bare": frame.to_csv(header=False, index=False),
        "header": frame.to_csv(index=False),
        "labels": frame.to_csv(),
        "spaces": frame.to_csv(header=False, index=False, sep=" "),
    }[form]
    edges = read(READINGS, edges=file(matrix) if isinstance(matrix, str) else matrix).edges
    assert pairs(edges) == {("B", "A"): 0.5, ("A", "C"): 0.25, ("D", "B"): 1}


def test_a_matrix_in_doubt(file, refused):
    assert pairs(read_edges(file("0,1 / 0,0"))) == {("0", "1"): 1}
    refused(READINGS, "3 rows for 4 sensors", edges=np.eye(3))
    refused(READINGS, "differ in order", edges=MATRIX, sensors=file(SENSORS + "D,34,-118"))
    distances = file(",A,B,C / A,0,3,9 / B,3,0,7 / C,9,7,0")
    refused(distances, "edge_distance='matrix'", reader=read_edges)
    weights = pairs(read_edges(distances, edge_distance="matrix"))
    assert weights["A", "B"] > weights["B", "C"] > weights["A", "C"]


def test_geojson_points(file, refused):
    def feature(name, point, kind="Point"):
        geometry = point and {"type": kind, "coordinates": point}
        return {"type": "Feature", "id": name, "properties": {"height": 5}, "geometry": geometry}

    points = {
        "type": "FeatureCollection",
        "features": [feature("07", [2, 48, 9]), feature(8, None)],
    }
    for source in (points, file(json.dumps(points), "sites.geojson")):
        places = read_places(source)
        assert list(places.index) == ["07", "8"]
        assert places.loc["07"].to_dict() == {"lat": 48, "lon": 2, "height": 5}
    planar = points | {"crs": {"type": "name", "properties": {"name": "EPSG:2154"}}}
    assert read_places(planar).loc["07", ["x", "y"]].tolist() == [2, 48]
    refused(feature("a", [[0, 0], [1, 1]], "LineString"), "feature 1", reader=read_places)
    refused(file("[1, 2]", "a.json"), "not GeoJSON", reader=read_places)


def test_places_with_blank_names_and_a_total(file):
    places = read_places(file("WMO,Station name,lat,lon / 01,Hill,1,2 / 02,,1,3 / Total,,2,5"))
    assert list(places.index) == ["01", "02"]


@pytest.mark.parametrize("header", ["sensor,lat,lon,zinc", "depth,x,y,value", "id,x,y,value"])
def test_a_survey_is_one_step(file, header):
    path = file(f"{header} / 7,50,4,1.5 / 8,50.1,4.2,2.5 / 9,50.2,4.1,3.5")
    assert read(path).values.tolist() == [[[1.5], [2.5], [3.5]]]
    if header.startswith("sensor"):
        assert read(path, time_column="row").values.shape == (1, 3, 1)


def test_rows_are_counted_within_each_sensor(file):
    data = read(file("sensor,value / A,1 / A,2 / B,3 / B,4"), time_column="row")
    assert data.values[..., 0].tolist() == [[1, 3], [2, 4]]


def test_stand_ins_among_sensors_of_other_scales():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (50, 3)) * [2, 30, 900])
    frame.iloc[[3, 9, 20]] = -300
    assert "missing=-300" in str(summarize(read(frame)))


def test_dry_hours_are_not_suspect():
    random = np.random.default_rng(0)
    rain = random.uniform(2, 6, 300) * (random.random(300) < 0.15)
    assert summarize(read(rain)).warnings == ()


def test_an_id_with_a_stray_mark(file):
    path = file("step,site,value / 0,Quay.,1 / 1,Quay,2 / 2,Quay,3")
    assert "stray mark: 'Quay.', 'Quay'" in str(summarize(read(path)))
