import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.baselines.history.regression import History
from stgraph.data.simulate import simulate_network
from stgraph.jobs.borrowing.methods.gap_network import GapNetwork
from stgraph.jobs.borrowing.sample import affordable
from stgraph.jobs.borrowing.samplers import GapSampler
from stgraph.training.run import Run


def grid(table, data, column="estimate"):
    return table.pivot(index="time", columns="sensor", values=column)[list(data.ids)].to_numpy()


def punch(data, *cells):
    values = data.values.copy()
    for cell in cells:
        values[cell] = np.nan
    return data.with_values(values)


def quick(**options):
    return sg.Imputer(**{"steps": 3, "verbose": False, **options})


@pytest.fixture(scope="module")
def whole():
    return simulate_network(20, 240, gaps=False)[0]


@pytest.fixture(scope="module")
def gappy(whole):
    return punch(whole, np.s_[50:53, 0], np.s_[100:170, 1], np.s_[::9, 2], np.s_[200])


@pytest.fixture(scope="module")
def model(gappy):
    return quick(steps=80).fit(gappy)


def test_short_and_long_gaps_are_filled_better_than_by_lines(whole, gappy, model):
    filled = model.predict(gappy, level=90)
    errors = np.abs(grid(filled, gappy) - whole.values[..., 0])
    lines = grid(quick(method="linear").fit(gappy).predict(gappy), gappy)
    line_errors = np.abs(lines - whole.values[..., 0])
    assert errors[100:170, 1].mean() < line_errors[100:170, 1].mean() / 3
    assert errors[::9, 2].mean() < 1.2 * line_errors[::9, 2].mean()
    assert errors[200].mean() < 1
    width = grid(filled, gappy, "upper") - grid(filled, gappy, "lower")
    assert np.array_equal(width > 0, ~gappy.mask[..., 0])
    used = model.validation_.get("blend", model.validation_[model.chosen_])
    assert used <= 1.05 * min(model.validation_.values())


def test_linear_interpolation_spans_gaps_longer_than_the_window(gappy):
    filled = quick(method="linear", window=8).fit(gappy).predict(gappy)
    expected = pd.DataFrame(gappy.values[..., 0]).interpolate(limit_direction="both")
    np.testing.assert_allclose(grid(filled, gappy), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["default", *sg.Imputer.methods])
def test_observed_cells_come_back_unchanged_and_estimates_are_flagged(whole, method):
    values = whole.values[:50, :5] + 1000
    values[:, 4] = 1234.5
    data = punch(
        whole.slice(0, 50).select(whole.ids[:5]).with_values(values), (0, 0), (49, 1), (9, 4)
    )
    filled = quick(method=method).fit(data).predict(data)
    estimate, observed = grid(filled, data), data.mask[..., 0]
    assert estimate.shape == (50, 5)
    assert np.array_equal(estimate[observed], values[..., 0][observed])
    assert np.array_equal(grid(filled, data, "flag") == "", observed)
    assert ((estimate > 800) & (estimate < 1400)).all()
    if method == "default":
        np.testing.assert_allclose(estimate, values[..., 0], atol=3)


@pytest.mark.parametrize(("rows", "sensors"), [(1, 3), (5, 3), (60, 1)])
def test_tiny_data_get_an_answer(whole, rows, sensors):
    data = punch(whole.slice(0, rows).select(whole.ids[:sensors]), (rows // 2, 0))
    filled = quick().fit(data).predict(data)
    assert len(filled) == rows * sensors and np.isfinite(filled["estimate"]).all()
    assert (filled["flag"] != "").sum() == 1


def test_a_long_outage_of_every_sensor_is_a_flagged_fallback(whole, model):
    data = punch(whole, np.s_[60:160])
    filled = model.predict(data)
    assert set(grid(filled, data, "flag")[100]) == {"fallback"}
    assert set(grid(filled, data, "flag")[60]) == {"estimated"}
    line = pd.DataFrame(data.values[..., 0]).interpolate().to_numpy()
    errors = [np.abs(x - whole.values[..., 0])[60:160].mean() for x in (grid(filled, data), line)]
    assert errors[0] < 0.7 * errors[1]  # as it follows each sensor's usual day


def test_references_name_the_series_and_dates(whole, model):
    references = model.references(punch(whole, np.s_[50:53, 0]))
    assert set(references["sensor"]) == {"S01"} and "S01" not in set(references["reference"])
    assert references["score"].sum() == pytest.approx(1)
    assert (references["start"] == whole.times[50]).all()
    assert (references["end"] == whole.times[52]).all()
    assert model.references(whole).empty and (model.predict(whole)["flag"] == "").all()


def test_without_a_graph_series_are_related_by_their_readings(whole, gappy, model):
    filled = model.predict(replace(gappy, sensors=None))
    assert np.abs(grid(filled, gappy) - whole.values[..., 0])[100:170, 1].mean() < 1


def test_column_order_and_saving_change_nothing(gappy, model, tmp_path):
    model.save(tmp_path / "model.stg")
    again = sg.load(tmp_path / "model.stg").predict(gappy.select(gappy.ids[::-1]), level=90)
    first = model.predict(gappy, level=90)
    for column in ("estimate", "upper"):
        np.testing.assert_allclose(
            grid(again, gappy, column), grid(first, gappy, column), atol=1e-4
        )


def test_counts_stay_non_negative_but_a_summer_model_can_freeze(whole):
    rng = np.random.default_rng(0)
    counts = punch(whole.with_values(rng.poisson(0.2, whole.values.shape)), np.s_[20:40, :3])
    assert quick().fit(counts).predict(counts, level=90)[["estimate", "lower"]].min(axis=None) == 0
    summer, winter = (whole.with_values(whole.values + shift) for shift in (20, -40))
    filled = quick().fit(summer).predict(punch(winter, np.s_[20:40, 0]))
    np.testing.assert_allclose(grid(filled, winter), winter.values[..., 0], atol=2)


def test_several_variables_each_keep_their_own_gaps(whole):
    values = np.concatenate([whole.values, 500 - 10 * whole.values], 2)
    both = replace(whole, values=values, channels=("temperature", "load"))
    data = punch(both, np.s_[30:40, 0, 0], np.s_[70:80, 1, 1])
    filled = quick().fit(data).predict(data)
    for index, (name, tolerance) in enumerate([("temperature", 2), ("load", 20)]):
        part = filled[filled["channel"] == name]
        assert (part["flag"] == "estimated").sum() == 10
        np.testing.assert_allclose(grid(part, data), values[..., index], atol=tolerance)


def test_hidden_readings_reach_neither_the_fit_nor_the_estimates(whole):
    hide = np.zeros(whole.values.shape[:2], bool)
    hide[200:220, :5] = hide[10:20, 7] = True
    shifted = whole.with_values(whole.values + 1e6 * hide[..., None])
    first, second = (sg.evaluate(quick(), data, hide=hide) for data in (whole, shifted))
    assert first.scores.loc["default", "cells"] == 100
    assert first.model.validation_ == second.model.validation_
    assert (abs(second.scores["MAE"] - 1e6) <= first.scores["MAE"] + 1e-6).all()


def test_training_windows_hold_no_trace_of_the_cells_they_score(gappy, model):
    database = model.model_.task.database(gappy)
    windows = GapSampler(database, database.observed, database.observed, 0.3).draw(
        200, np.random.default_rng(0)
    )
    batch = database.batch(windows, model.model_.task.search)
    scored = ~database.truth(windows).isnan()
    assert scored.any(-1).float().mean() > 0.9
    assert batch.episode.target[scored].isnan().all()
    assert batch.episode.regression[windows.new].isnan().all()
    before, after = batch.episode.outside[..., 0].nan_to_num(torch.inf).unbind(-1)
    assert ((before < 0) | before.isinf()).all() and (after >= 24).all()
    assert not (
        database.choose(windows, model.model_.task.search)[1] == windows.series[:, None]
    ).any()


def test_evaluation_scores_gaps_or_new_series(whole):
    gaps = sg.evaluate(quick(steps=20), whole)
    assert gaps.scores.loc["default", "MAE"] < gaps.scores.loc["linear", "MAE"]
    assert 75 < gaps.coverage <= 100
    new = sg.evaluate(quick(), whole, new=["S03", "S09"], stride=24)
    assert new.scores.loc["default", "cells"] == 2 * 2 * 19
    with pytest.raises(sg.InputError, match="hide"):
        sg.evaluate(quick(), whole, hide=np.zeros(3, bool))


def test_references_carry_the_weight_of_their_direct_edge(whole, model):
    edges = pd.DataFrame({"source": ["S02", "S02"], "target": ["S01", "S03"], "weight": [2.0, 8.0]})
    database = model.model_.task.database(
        replace(whole.select(whole.ids[:3]), sensors=None, edges=edges)
    )
    windows = database.windows(database.positions(["S01"]), torch.tensor([0]))
    assert database.choose(windows, model.model_.task.search)[1][0, :3].tolist() == [1, 2, -1]
    assert database.batch(windows, model.model_.task.search).episode.links[0, :3].tolist() == [
        0.25,
        0,
        0,
    ]


def test_series_of_unlike_size_and_files_in_other_units_keep_their_own_scale(whole, model):
    few = whole.select(whole.ids[:6])
    sizes = np.array([0.01, 0.1, 1, 1, 100, 1000])[:, None]
    mixed, small = few.with_values((few.values - 12) * sizes), few.with_values(few.values / 1000)

    def relative_error_and_width(truth, fitted):
        data = punch(truth, np.s_[50:60, 0], np.s_[90:100, 5])
        filled = fitted.predict(data, level=90)
        error = np.abs(grid(filled, data) - truth.values[..., 0])
        width = grid(filled, data, "upper") - grid(filled, data, "lower")
        return np.stack([error, width]).sum(1) / truth.values[..., 0].std(0)

    for truth, fitted, plain in (
        (mixed, quick().fit(mixed), quick().fit(few)),
        (small, model, model),
    ):
        expected = relative_error_and_width(few, plain)
        np.testing.assert_allclose(relative_error_and_width(truth, fitted), expected, rtol=0.3)


def network_of(values, **fields):
    values = np.atleast_3d(values)
    ids = [f"S{number:03d}" for number in range(values.shape[1])]
    return sg.SensorData(values, pd.RangeIndex(len(values)), ids, **fields)


def gap_error(truth, cells, **options):
    data = punch(truth, cells)
    filled = quick(**options).fit(data).predict(data)
    filled = filled[filled["channel"] == data.channels[0]] if "channel" in filled else filled
    return np.abs(grid(filled, data) - truth.values[..., 0])[cells[:2]].mean()


@pytest.mark.parametrize(("sensors", "lag"), [(10, 5), (70, -3), (70, 9)])
def test_a_sensor_borrows_from_one_that_is_no_neighbour_and_runs_at_a_lag(sensors, lag):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, sensors))
    values[:, 0] = 5 - 2 * np.roll(values[:, 7], lag) + rng.normal(0, 0.1, 600)
    edges = pd.DataFrame({"source": ["S000"], "target": ["S001"], "weight": 1.0})
    truth = network_of(values, edges=edges)
    assert gap_error(truth, np.s_[300:340, 0]) < 0.25
    data = punch(truth, np.s_[300:340, 0])
    assert quick().fit(data).references(data)["reference"][0] == "S007"


@pytest.mark.parametrize("known", [(), ("wind",)])
def test_a_gap_is_filled_from_another_channel_or_a_known_input(known):
    rng = np.random.default_rng(0)
    wind = rng.normal(size=(400, 4))
    power = 3 * wind + rng.normal(0, 0.1, wind.shape)
    truth = network_of(np.dstack([power, wind]), channels=("power", "wind"))
    assert gap_error(truth, np.s_[100:150, 2, 0], known=known) < 0.25


def test_no_validation_cell_is_a_training_label(gappy, monkeypatch):
    splits = []
    monkeypatch.setattr(GapNetwork, "fit", lambda _, split, run: splits.append(split) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        quick().fit(gappy)
    examples, held = splits[0].data, np.zeros((20, 240), bool)

    def cells(windows):
        window, _, step = (~examples.database.truth(windows).isnan()).nonzero().T
        return windows.series[window], windows.start[window] + step

    *gaps, newcomers = (fold.query for fold in splits[0].folds)
    held[cells(newcomers.windows)] = True
    for query in gaps:
        held[query.series, query.row] = True
        assert query.database.values[query.series, 0, query.row].isnan().all()
    assert held.sum() > 500 and not examples.labels[held[:, None]].any()
    for sampler in (examples.sampler, examples.newcomers):
        assert not held[cells(sampler.draw(2000, np.random.default_rng(0)))].any()


def test_rain_gets_unbiased_means_and_intervals_that_hold_when_it_pours():
    rng = np.random.default_rng(0)
    wet = rng.normal(size=(2500, 1)) + 0.5 * rng.normal(size=(2500, 12))
    data = network_of(8 * np.maximum(wet - 0.4, 0) ** 1.7)
    hide = rng.random(wet.shape) < 0.15
    result = sg.evaluate(quick(steps=100), data, hide=hide, test=0.5)
    cells = result.predictions_of(["default"])
    assert cells["estimate"].sum() == pytest.approx(cells["truth"].sum(), rel=0.07)
    assert (cells["median"] == 0).mean() > 0.4 and cells["lower"].min() == 0
    top = cells.nlargest(len(cells) // 10, "estimate")
    assert 0.84 < top["truth"].between(top["lower"], top["upper"]).mean() < 0.98
    assert 0 < (top["truth"] > top["upper"]).mean() < 0.1


@pytest.mark.parametrize("faults", ["warn", "drop"])
def test_a_wild_reading_never_lends(whole, gappy, model, faults):
    dirty = gappy.with_values(gappy.values.copy())
    dirty.values[120, 3] = 6553.5
    fitted = copy.copy(model)
    fitted.faults = faults
    with pytest.warns(sg.DataWarning):
        filled = fitted.predict(dirty)
    estimate, flag = grid(filled, dirty), grid(filled, dirty, "flag")
    assert np.abs(estimate - whole.values[..., 0])[100:170, 1].max() < 3
    if faults == "warn":
        assert (estimate[120, 3], flag[120, 3]) == (6553.5, "suspect")
    else:
        assert abs(estimate[120, 3] - whole.values[120, 3, 0]) < 2 and flag[120, 3] == "estimated"


def test_totals_add_readings_and_estimates(gappy, model):
    cells = grid(model.predict(gappy), gappy)
    totals = model.predict(gappy, per="all", stat="sum", level=90).set_index("sensor")
    np.testing.assert_allclose(totals["estimate"][list(gappy.ids)], cells.sum(0))
    width = totals["upper"] - totals["lower"]
    assert width["S02"] > 5 * width["S10"] > 0
    above = grid(model.predict(gappy, above=15), gappy, "p_above")
    assert np.array_equal(above[gappy.mask[..., 0]], gappy.values[gappy.mask] > 15)


@pytest.mark.parametrize("level", [0.0, -7.5])
def test_constant_readings_are_filled_with_themselves(level):
    data = punch(network_of(np.full((80, 4), level)), np.s_[10:20, 0], np.s_[40])
    np.testing.assert_allclose(quick().fit(data).predict(data)["estimate"], level, atol=1e-4)


def test_the_readings_around_a_span_are_found_across_gaps_and_ends(gappy, model):
    database = model._task.database(gappy)
    rows = torch.arange(-3, database.rows + 3)
    for series, values in enumerate(database.values[:, 0]):
        read = np.r_[-1, np.flatnonzero(~values.isnan().numpy()), database.rows]
        before, after = (
            rows.numpy().clip(-1, database.rows - 1),
            rows.numpy().clip(0, database.rows),
        )
        expected = read[read.searchsorted(before, "right") - 1], read[read.searchsorted(after)]
        found = database.readings_around(torch.full_like(rows, series), rows, rows)
        np.testing.assert_array_equal(found[:, 0].T, expected)


def test_a_regression_on_compressed_lines_follows_what_jams_would_hide():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) + 0.2 * rng.normal(size=(3, 2000))
    values -= 60 * (rng.random(values.shape) < 0.05)
    lines, none = np.arange(3), np.zeros((3, 0), int)
    history = History(values.__getitem__, 2000, [], lines >= 0, none, none, lines < 0)
    estimates = history.fit(lines)[0], history.expanded(history.fit_calm(lines), lines[:, None])
    plain, calm = (np.median(np.abs(x - history.inner[lines])) for x in estimates)
    assert calm < plain / 2


def test_a_large_network_is_fitted_on_a_group_of_neighbours():
    ids = np.random.default_rng(0).permutation([f"S{number:03d}" for number in range(900)])
    line = pd.DataFrame({"x": np.arange(900.0), "y": 0.0}, index=ids)
    chain = pd.DataFrame({"source": ids[1:], "target": ids[:-1], "weight": 1.0})
    for relations in ({"sensors": line}, {"edges": chain}):
        data = network_of(np.ones((1500, 900)), **relations)
        assert affordable(data, Run(), cut_rows=True).values.shape == data.values.shape
        part = affordable(data, Run(max_time=2), cut_rows=True)
        assert part.values.shape == (1000, 200, 1) and np.ptp(line["x"][list(part.ids)]) == 199
