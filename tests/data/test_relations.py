import numpy as np
import pandas as pd
import pytest

from stgraph.data.relations import relate
from stgraph.data.seasonality import infer_period
from stgraph.data.sensor_data import SensorData
from stgraph.data.sizes import SizeModel

IDS = pd.Index(["A", "B", "C", "new"])


def links(sensors=None, edges=None, **options):
    table = None if sensors is None else pd.DataFrame(sensors, index=IDS)
    pairs = None if edges is None else pd.DataFrame(edges, columns=["source", "target", "weight"])
    data = SensorData(np.ones((2, 3, 1)), pd.RangeIndex(2), IDS[:3], sensors=table, edges=pairs)
    return pd.DataFrame(relate(data, IDS, IDS != "new", **options).toarray(), IDS, IDS)


def test_edges_relate_both_ways_and_nothing_links_to_a_new_series():
    weights = links(edges=[("A", "new", 2.0), ("A", "B", 1.0), ("B", "A", 3.0), ("C", "C", 1.0)])
    assert weights.to_numpy().tolist() == [[0, 3, 0, 0], [3, 0, 0, 0], [0] * 4, [2, 0, 0, 0]]


def test_a_series_without_edges_falls_to_coordinates_and_then_attributes():
    sensors = {"x": [0, 1, 2, np.nan], "y": 0.0, "kind": ["u", "v", "v", "u"]}
    weights = links(sensors, [("A", "B", 1.0)])
    assert weights.loc["A"].tolist() == [0, 1, 0, 0]
    assert weights.loc["C", "B"] > weights.loc["C", "A"] > 0
    assert weights.loc["new"].tolist() == [1, 0, 0, 0]
    assert links(sensors, [("A", "B", 1.0)], attributes=["kind"]).loc["B"].idxmax() == "C"


def test_categories_and_numbers_both_count_and_names_do_not():
    sensors = {"name": list("wxyz"), "kind": ["u", "u", "v", "u"], "price": [10, 90, 20, 20]}
    assert links(sensors).loc["new"].idxmax() == "A"
    assert links(sensors, attributes=["price"]).loc["new"].idxmax() == "C"
    assert not links({"name": list("wxyz")}).any(axis=None)


def test_a_place_far_from_every_sensor_has_no_relation():
    weights = links({"lat": [0, 0.1, 0.2, 40], "lon": [179.9, -179.9, 180, 0]})
    assert not weights.loc["new"].any() and weights.loc["A", "B"] > 0


@pytest.mark.parametrize(
    ("freq", "periods", "expected"),
    [(1, [11], 11), (1, [], 1), ("h", [24, 168], 168), ("D", [7], 7), ("D", [30], 30)],
)
def test_the_period_is_inferred(freq, periods, expected):
    rng, steps = np.random.default_rng(0), np.arange(700)
    values = rng.normal(0, 0.2, (700, 3, 1))
    for period in periods:
        values += np.sin(2 * np.pi * steps / period)[:, None, None]
    times = pd.Index(steps) if freq == 1 else pd.date_range("2024-01-01", periods=700, freq=freq)
    assert infer_period(SensorData(values, times, IDS[:3], freq=freq)) == expected


def test_sizes_follow_attributes_without_extrapolating_or_fitting_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.uniform(0, 1, 200), "kind": rng.choice(["u", "v"], 200)})
    levels = np.exp(-2 * table["price"] + (table["kind"] == "v")).to_numpy()[:, None]
    asked = pd.DataFrame({"price": [0.5, 0.5, 1.0, 99], "kind": ["u", "v", "u", "u"]})
    sizes = SizeModel.fit(table, levels).predict(asked)[:, 0]
    np.testing.assert_allclose(sizes - sizes[0], [0, 1, -1, -1], atol=0.02)
    assert np.abs(SizeModel.fit(table, rng.lognormal(size=(200, 1))).predict(asked)).max() < 0.2


def test_many_series_find_their_like_without_comparing_all_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    ids = pd.Index([f"P{number:03d}" for number in range(900)])
    columns = {f"c{size}": rng.integers(size, size=900).astype(str) for size in (3, 5, 8, 20)}
    table = pd.DataFrame({**columns, "price": rng.random(900)}, index=ids)
    data = SensorData(np.ones((2, 900, 1)), pd.RangeIndex(2), ids, sensors=table)
    exact = relate(data, ids, ids < "P800").toarray()
    monkeypatch.setattr("stgraph.data.relations._ALL_PAIRS", 100)
    found = relate(data, ids, ids < "P800").toarray()
    assert not found[:, 800:].any() and not found.diagonal().any()
    assert (exact * (found > 0)).sum() > 0.9 * exact.sum()
