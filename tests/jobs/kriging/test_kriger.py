from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import stgraph as sg
from stgraph.native import record_kernels

PAPER = {"method": "kits-paper", "steps": 4, "window": 6, "batch_size": 2}


def kriger(**options):
    return sg.Kriger(**{"steps": 8, "verbose": False, **options})


def close(a, b, data):
    np.testing.assert_allclose(a, b, rtol=0, atol=1e-4 * np.nanstd(data.values))


@pytest.fixture(scope="module")
def weather():
    return sg.simulate_network(sensors=16, steps=96)


@pytest.fixture(scope="module")
def road():
    """Nodes joined by heavy edges read alike; light edges and distance only mislead."""
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(150, 14))
    ids = [f"{lane}{part}" for lane in range(14) for part in "abc"]
    values = (60 + 9 * waves.repeat(3, axis=1) + rng.normal(size=(150, 42)))[..., None]
    sensors = pd.DataFrame(rng.uniform(0, 9, (42, 2)), pd.Index(ids), ["x", "y"])
    pairs = [(a, b, 1.0) for a in ids for b in ids if a[:-1] == b[:-1]]
    pairs += [(a, ids[(i + 7) % 42], 0.6) for i, a in enumerate(ids)]
    edges = pd.DataFrame(pairs, columns=["source", "target", "weight"])
    data = sg.SensorData(values, pd.RangeIndex(150), ids, sensors=sensors, edges=edges)
    asked = ["0a", "3b", "7c"]
    visible = data.select([name for name in ids if name not in asked])
    model = kriger(steps=50, batch_size=24).fit(visible)
    return model, visible, sensors.loc[asked], data.select(asked).values[..., 0]


def test_the_network_learns_which_edges_to_trust(road):
    model, data, places, truth = road
    with record_kernels() as ran:
        estimate = model.estimate(data, places).estimate
    assert model.chosen_ == "network"
    assert "aggregate" in {kernel for kernel, _ in ran}
    classical = kriger(method="edge-mean").fit(data).estimate(data, places).estimate
    assert np.abs(estimate - truth).mean() < 0.7 * np.abs(classical - truth).mean()


def test_a_place_alone_or_among_ten_thousand(road):
    model, data, places, _ = road
    grid = pd.DataFrame(np.random.default_rng(0).uniform(0, 9, (10_000, 2)), columns=["x", "y"])
    crowd = pd.concat([grid.rename(index=str), places])
    alone, among = (model.estimate(data, at, level=90, rows=slice(3)) for at in (places[:1], crowd))
    close(alone.estimate[:, 0], among.estimate[:, -3], data)
    close(alone.upper[:, 0], among.upper[:, -3], data)


def test_a_place_with_no_edge_is_flagged_and_still_estimated(road):
    model, data, places, _ = road
    moved = places[1:2] + 1  # the id of a node with edges, somewhere else
    field = model.estimate(
        data, pd.concat([places[:1].rename(index={"0a": "new"}), moved, places[2:]])
    )
    assert np.isfinite(field.estimate).all()
    assert field.unsupported.all(0).tolist() == [True, True, False]


def test_a_saved_network_serves_new_readings_sensors_and_places(road, tmp_path):
    model, data, places, _ = road
    model.save(tmp_path / "m.stg")
    new = replace(data, sensors=data.sensors.rename(index={"1a": "z"}))
    new = replace(new, ids=["z" if name == "1a" else name for name in data.ids]).slice(100)
    expected = model.predict(new, places, level=80)
    pd.testing.assert_frame_equal(
        sg.load(tmp_path / "m.stg").predict(new, places, level=80), expected
    )


def test_some_rows_equal_the_whole_result_cropped(road):
    default, data, places, _ = road
    for model in (default, kriger(**PAPER).fit(data)):
        whole = model.estimate(data, places).estimate
        close(model.estimate(data, places, rows=slice(40, 47)).estimate, whole[40:47], data)


def test_column_order_does_not_matter(road):
    model, data, places, _ = road
    shuffled = data.select(np.random.default_rng(0).permutation(data.ids))
    pd.testing.assert_frame_equal(model.predict(shuffled, places), model.predict(data, places))
    assert kriger().fit(shuffled).validation_ == kriger().fit(data).validation_


@pytest.mark.parametrize("options", [{}, PAPER])
def test_held_out_readings_reach_nothing_but_the_score(weather, options, tmp_path):
    data, _ = weather
    hidden, fits = data.ids[:4], []
    for spoil in (None, 1e6, np.nan):
        values = data.values.copy()
        if spoil is not None:
            values[:-1, :4] = spoil  # the last row leaves something to score
            values[76:] *= 1000
        result = sg.evaluate(kriger(**options), data.with_values(values), hidden=hidden)
        result.model.save(tmp_path / "m.stg")
        with safe_open(tmp_path / "m.stg", "pt") as file:
            fits.append(file.metadata())  # its checksum covers every weight
    assert fits[0] == fits[1] == fits[2]


def test_evaluate_scores_every_method_on_the_same_cells(weather):
    data, _ = weather
    result = sg.evaluate(kriger(), data, hidden=data.ids[:4])
    assert set(result.scores.index) == {"default", *sg.Kriger.methods} - {
        "kits-paper",
        "root-kriging",
        "trimmed-kriging",
    }
    assert set(result.scores["cells"]) == {data.mask[76:, :4].sum()}
    others = np.nanmean(data.values[76:, 4:], axis=1, keepdims=True)
    expected = np.nanmean(np.abs(data.values[76:, :4] - others))
    assert result.scores.loc["mean", "MAE"] == pytest.approx(expected)


def test_the_default_is_the_blend_that_it_prints(weather, capsys):
    data, places = weather
    model = kriger(steps=0, verbose=True).fit(data)
    assert "network" not in model.weights_
    printed = capsys.readouterr().err
    assert all(name in printed for name in model.validation_)
    expected = sum(
        weight * kriger(method=name).fit(data).estimate(data, places).estimate
        for name, weight in model.weights_.items()
    )
    np.testing.assert_allclose(model.estimate(data, places).estimate, expected)


def test_elevation_helps(weather):
    plain, told = (kriger(steps=0, covariates=c).fit(weather[0]) for c in ((), ["Elevation"]))
    assert told.validation_[told.chosen_] < 0.7 * plain.validation_[plain.chosen_]


def test_intervals_cover_and_widen_with_distance():
    data, places = sg.simulate_network(sensors=120, steps=100)
    result = sg.evaluate(kriger(method="kriging"), data, hidden=0.5, level=90)
    assert 84 < result.coverage < 96
    field = result.model.estimate(data, pd.concat([places[:1], places[1:2] + 3]), level=90)
    near, far = (field.upper - field.lower).T
    assert (far > 1.5 * near).all()
    assert field.unsupported.all(0).tolist() == [False, True]


@pytest.mark.parametrize("method", ["default", *sg.Kriger.methods])
def test_gaps_a_dead_step_a_constant_sensor_and_a_far_place(weather, method):
    data, places = weather[0].slice(0, 50), weather[1].copy()
    values = data.values.copy()
    values[:, 0], values[[0, -1], 3:9], values[20], values[:, 5] = 12.0, np.nan, np.nan, np.nan
    data, places.loc["P08", "lat"] = data.with_values(values), -40.0
    model = kriger(**({**PAPER, "window": 24} if method == "kits-paper" else {"method": method}))
    table = model.fit(data).predict(data, places, level=80)
    assert list(table.columns) == ["time", "sensor", "estimate", "lower", "upper", "flag"]
    assert len(table) == 50 * 8 and table["estimate"].between(0, 40).all()
    out_of_reach = (table["sensor"] == "P08") | (table["time"] == data.times[20])
    assert (table["flag"][out_of_reach] == "unsupported").all()
    assert (table["flag"][~out_of_reach] == "").mean() > 0.7


@pytest.mark.parametrize(("sensors", "steps"), [(1, 5), (2, 1), (3, 2), (9, 1)])
@pytest.mark.parametrize("constant", [False, True])
def test_hardly_any_data(sensors, steps, constant):
    data, places = sg.simulate_network(sensors=sensors, steps=steps, gaps=False)
    data = data.with_values(np.full_like(data.values, 7.0)) if constant else data
    estimate = kriger().fit(data).estimate(data, places).estimate
    assert np.abs(estimate - data.values.mean()).max() <= 2 * np.ptp(data.values) + 1e-6


@pytest.mark.parametrize("switch", ["increment", "stgc", "rff", "ncr"])
def test_each_paper_switch_changes_the_fit(weather, switch):
    data = weather[0].slice(0, 5)  # fewer rows than the window
    on, off = (kriger(**PAPER, **{switch: x}, learning_rate=0.01).fit(data) for x in (True, False))
    assert on.validation_["kits-paper"] != off.validation_["kits-paper"]


def test_counts_stay_non_negative_and_temperatures_need_not(weather):
    data, places = weather
    counts = data.with_values(np.maximum(data.values - 17, 0) ** 2)
    model = kriger(method="kriging").fit(counts)
    assert model.predict(counts, places, level=95)[["estimate", "lower"]].min().min() == 0
    winter = data.with_values(data.values - 40)
    assert (kriger().fit(data).predict(winter, places)["estimate"] < 0).all()


def test_units_and_offsets_do_not_matter(road):
    _, data, places, _ = road
    shifted = data.with_values(data.values * 1e-3 + 1e5)
    plain, other = (kriger().fit(x).estimate(x, places).estimate for x in (data, shifted))
    np.testing.assert_allclose((other - 1e5) * 1e3, plain, atol=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "krige"}, "method must be one of"),
        ({"covariates": ["depth"]}, "sensors have no column 'depth'"),
        ({"covariates": ["elevation"], "method": "idw"}, "covariates are used by"),
        ({"ncr": False}, "ncr is an option of the method kits-paper"),
        ({"max_time": 0}, "max_time"),
        ({"steps": 1.5}, "steps must be a whole number"),
    ],
)
def test_a_bad_option_is_named(weather, options, words):
    with pytest.raises(sg.InputError, match=words):
        kriger(**options).fit(weather[0])


def test_bad_sensors_and_places_are_named_before_a_fit(weather):
    data, places = weather
    model = kriger(covariates=["elevation"])
    for given, at, words in [
        (replace(data, sensors=data.sensors.drop("S03")), places, "'S03' has readings but no row"),
        (replace(data, sensors=None), places, "lat,lon or x,y"),
        (data, places.drop(columns="elevation"), "places have no column 'elevation'"),
        (data, places.assign(elevation=[1, None, *range(6)]), "'P02' has no number"),
        (data, places.rename(columns={"lat": "y", "lon": "x"}), "need the columns lat,lon"),
    ]:
        with pytest.raises(sg.InputError, match=words):
            model.check_places(given, at)
    with pytest.raises(sg.InputError, match="not fitted"):
        model.predict(data, places)


def test_a_covariate_far_outside_the_sensors_is_flagged_and_widens(weather):
    data, places = weather
    model = kriger(method="universal-kriging", covariates=pd.Index(["elevation"])).fit(data)
    at = places.iloc[[0, 0]].assign(elevation=[300, -9999]).reset_index(drop=True)
    field = model.estimate(data, at, level=90)
    assert field.unsupported.all(0).tolist() == [False, True]
    usual, odd = (field.upper - field.lower).T
    assert (odd > 5 * usual).all()


def test_a_model_finds_its_channel_by_name(weather):
    data, places = weather
    model = kriger(method="idw").fit(data)
    values = np.dstack([data.values + 50, data.values])
    both = replace(data, values=values, channels=("humidity", *data.channels))
    pd.testing.assert_frame_equal(model.predict(both, places), model.predict(data, places))
    with pytest.raises(sg.InputError, match="fitted on the channel 'temperature'"):
        model.predict(replace(both, channels=("a", "b")), places)


def test_forgotten_edges_are_an_error(road):
    model, data, places, _ = road
    with pytest.raises(sg.InputError, match="edges are needed"):
        model.predict(replace(data, edges=None), places)
