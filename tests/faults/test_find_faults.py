"""`find_faults` names planted faults with their spans, and nothing in sound data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.cli import main
from stgraph.data.shop import simulate_shop
from stgraph.faults import describe, mask_of
from stgraph.faults.table import Fault, tabulate
from tests.faults.test_screen import network, readings

DATA = sg.simulate_network(24, 1500, seed=2)[0]
SPAN, ALL = np.s_[600:900], np.s_[0:1500]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPOIL = {  # name: kind, and the readings that a faulty sensor gives in `span`
    "stuck": ("stuck", lambda x, span: x[span] * 0 + 14.2),
    "stuck at zero": ("stuck", lambda x, span: x[span] * 0),
    "drift": ("drift", lambda x, span: x[span] + np.linspace(0, 10, len(x[span]))),
    "offset": ("drift", lambda x, span: x[span] - 6),
    "gain": ("gain", lambda x, span: 3 * x[span]),
    "low gain": ("gain", lambda x, span: x[span] / 3),
    "fahrenheit": ("units", lambda x, span: 1.8 * x[span] + 32),
    "kelvin": ("units", lambda x, span: x[span] + 273.15),
    "thousandfold": ("units", lambda x, span: 1000 * x[span]),
    "clock": ("clock", lambda x, span: np.roll(x, 72)[span]),
    "spike": ("spike", lambda x, span: x[span] + 20),
    "sentinel": ("spike", lambda x, span: 6553.5),
}


def spoilt(*faults):
    values = DATA.values.copy()
    for column, name, span in faults:
        values[span, column, 0] = SPOIL[name][1](DATA.values[:, column, 0], span)
    return DATA.with_values(values)


def overlap(table, column, span):
    found, true = mask_of(DATA, table)[:, column], np.zeros(1500, bool)
    true[span] = True
    return (found & true).sum() / (found | true).sum()


@pytest.mark.parametrize(
    ("name", "span"),
    [
        *[(name, SPAN) for name in list(SPOIL)[:-2]],
        *[(name, ALL) for name in ("stuck", "drift", "gain", "fahrenheit", "kelvin", "clock")],
        *[(name, np.s_[400:1500]) for name in ("gain", "fahrenheit", "thousandfold")],
        *[(name, np.s_[700:701]) for name in ("spike", "sentinel")],
    ],
    ids=str,
)
def test_a_fault_is_named_with_its_span(name, span):
    table = sg.find_faults(spoilt((5, name, span)))
    assert table[["sensor", "kind"]].to_numpy().tolist() == [["S06", SPOIL[name][0]]]
    assert overlap(table, 5, span) > 0.8


FIVE = [
    (1, "stuck", np.s_[200:1304]),
    (6, "drift", np.s_[900:1500]),
    (11, "gain", SPAN),
    (14, "spike", np.s_[650:651]),
    (21, "clock", ALL),
]


@pytest.mark.parametrize("placed", [True, False])
def test_five_faults_at_once_blame_no_other_sensor(placed):
    data = spoilt(*FIVE)
    table = sg.find_faults(data if placed else replace(data, sensors=None))
    assert table["sensor"].tolist() == [DATA.ids[column] for column, *_ in FIVE]
    assert table["kind"].tolist() == [name for _, name, _ in FIVE]
    assert all(overlap(table, column, span) > 0.8 for column, _, span in FIVE)


def test_a_gain_in_noisy_counts_shows_in_their_means():
    rng = np.random.default_rng(0)
    demand = np.repeat(rng.lognormal(0, 0.6, (365, 1)), 24, axis=0)
    values = rng.poisson(demand, (8760, 12))
    values[3000:5000, 4] *= 3
    ((sensor, start, end, kind),) = sg.find_faults(network(values)).to_numpy()
    assert (sensor, kind) == ("s4", "gain") and abs(start - 3000) < 100 > abs(end - 5000)


def test_among_unrelated_series_only_a_gross_factor_is_a_fault():
    values = readings("counts")
    values[200:300, 1:3] *= [3, 1000]
    assert sg.find_faults(network(values)).to_numpy().tolist() == [["s2", 200, 299, "units"]]


def test_faults_show_among_skewed_readings_of_unlike_sites():
    values = readings("dust") * np.random.default_rng(0).lognormal(0, 0.15, 30)
    values[100:146, 1] = 18.2
    values[300:, 2] += np.linspace(0, 60, 300)
    values[330:, 3] *= 3
    values[77, 4] = 300
    values[:, 5] = np.roll(values[:, 5], 3)
    table = sg.find_faults(network(values))
    assert table["kind"].tolist() == ["stuck", "drift", "gain", "spike", "clock"]
    assert table["sensor"].tolist() == ["s1", "s2", "s3", "s4", "s5"]


def test_two_faults_of_one_sensor_are_both_named():
    table = sg.find_faults(spoilt((5, "gain", np.s_[100:300]), (5, "offset", np.s_[1000:1200])))
    assert table["kind"].tolist() == ["gain", "drift"]


def test_references_are_found_among_more_sensors_than_are_compared_at_once():
    data = sg.simulate_network(1500, 200, seed=1)[0]
    data.values[80:130, 1400] *= 3
    assert sg.find_faults(data)[["sensor", "kind"]].to_numpy().tolist() == [["S1401", "gain"]]


def sound(name):
    rng, weather, hours = np.random.default_rng(3), DATA.values[:500, :, 0], np.arange(500)[:, None]
    return {
        "night": lambda: np.maximum(np.sin(hours * np.pi / 12), 0) * 30 * weather,
        "saturation": lambda: np.minimum(40 + 4 * weather, 100).round(),
        "two limits": lambda: np.clip((weather - 10) / 8, 0, 1),
        "coarse": lambda: (weather / 3).round(),
        "season": lambda: rng.poisson(30 * (hours % 52 < 13), (500, 20)),
        "sold out": lambda: rng.poisson(20, (500, 20)) * ((hours - 25 * np.arange(20)) % 500 > 40),
        "walks": lambda: (rng.normal(0, 0.3, (500, 20)) + rng.normal(size=(500, 1))).cumsum(0),
        "phases": lambda: (
            np.sin(hours * np.pi / 12 + rng.uniform(0, 6, 12)) + rng.normal(0, 0.07, (500, 12))
        ),
        "constant": lambda: np.ones((100, 8)),
        "empty": lambda: np.full((100, 8), np.nan),
    }.get(name, lambda: readings(name))()


@pytest.mark.parametrize(
    "name",
    [
        *("dust", "counts", "rare", "rain", "night", "saturation", "two limits", "coarse"),
        *("season", "sold out", "walks", "phases", "constant", "empty"),
    ],
)
def test_sound_readings_have_no_faults(name):
    assert sg.find_faults(network(sound(name))).empty


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (1, 200), (3, 100), (10, 150), (40, 336)])
@pytest.mark.parametrize("seed", range(3))
def test_simulated_data_have_no_faults(shape, seed):
    table = sg.find_faults(sg.simulate_network(*shape, seed=seed)[0])
    assert table.empty and list(table) == ["sensor", "start", "end", "kind"]
    assert not describe(table) and sg.find_faults(simulate_shop(seed=seed)).empty


@pytest.mark.parametrize(
    ("cells", "added"),
    [(np.s_[700:705, 5], [5, 30, 80, 25, 6]), (np.s_[700], 25), (np.s_[-1, 5], 25)],
    ids=["plume", "everywhere", "last row"],
)
def test_a_real_event_is_no_fault(cells, added):
    values = DATA.values.copy()
    values[..., 0][cells] += added
    assert sg.find_faults(DATA.with_values(values)).empty


def test_a_release_that_two_neighbours_see_is_no_fault():
    values = DATA.values.copy()
    position = DATA.sensors[["lat", "lon"]].to_numpy()
    values[700, np.linalg.norm(position - position[5], axis=1).argsort()[:3], 0] += [60, 30, 20]
    assert sg.find_faults(DATA.with_values(values)).empty


def test_an_item_that_is_sold_out_for_weeks_is_no_fault():
    shop = simulate_shop()
    shop.values[80:120, ::10] = 0
    assert sg.find_faults(shop).empty


def test_one_sensor_alone_shows_spikes_and_stuck_spans():
    data = spoilt((5, "stuck", SPAN), (5, "spike", np.s_[100:101])).select(["S06"])
    assert sg.find_faults(data)["kind"].tolist() == ["spike", "stuck"]


def test_the_table_as_cells_and_as_words():
    rows = [("s1", 2, 4, "stuck"), ("s0", 9, 9, "spike"), ("gone", 0, 20, "stuck")]
    table = pd.DataFrame(rows, columns=["sensor", "start", "end", "kind"])
    mask = mask_of(network(np.zeros((10, 2))).slice(3), table)
    assert np.argwhere(mask).tolist() == [[0, 1], [1, 1], [6, 0]]
    assert describe(table, most=1) == [
        "2 sensors stuck: 'gone' from 0 to 20, and 1 more",
        "1 sensor with a spike: 's0' at 9",
    ]


def test_check_names_each_fault_with_its_span(tmp_path, capsys):
    data = spoilt(*FIVE)
    pd.DataFrame(data.values[..., 0], data.times, list(data.ids)).to_csv(tmp_path / "r.csv")
    assert main(["check", str(tmp_path / "r.csv")]) == 0
    out = capsys.readouterr().out
    assert "5 sensors look faulty" in out and "Nothing looks suspect" not in out
    assert f"S15 {data.times[650]} {data.times[650]} spike" in out


def test_other_input_is_refused():
    with pytest.raises(sg.InputError, match="DataFrame"):
        sg.find_faults(pd.DataFrame())


def found(values):
    return sg.find_faults(network(values)).to_numpy().tolist()


def is_about(rows, sensor, start, stop, kind, slack):
    ((name, first, last, word),) = rows
    return (name, word) == (sensor, kind) and max(abs(first - start), abs(last + 1 - stop)) <= slack


def prices(steps=2000):
    rng = np.random.default_rng(0)
    changes = 0.004 * (rng.normal(size=(steps, 8)) + rng.normal(size=(steps, 1)))
    return np.exp(changes.cumsum(0) + rng.normal(size=8))


def patients():
    """Short, noisy counts of unlike sizes, with a common season."""
    rng = np.random.default_rng(0)
    season = np.exp(0.12 * np.sin(np.arange(72)[:, None] * np.pi / 6))
    return rng.poisson(season * rng.lognormal(4, 0.8, 150)).astype(float)


def showers():
    """Rain that falls on all gauges or on none."""
    rng = np.random.default_rng(0)
    days = rng.gamma(0.7, 9, (1000, 1)) * (rng.random((1000, 1)) < 0.3)
    return (days * rng.lognormal(0, 0.3, (1000, 16))).round(1)


@pytest.mark.parametrize(("factor", "kind"), [(1e-3, "units"), (1 / 3, "gain"), (3, "gain")])
def test_a_factor_shows_in_a_walk_by_its_jumps(factor, kind):
    values = prices()
    values[703:1190, 2] *= factor
    assert is_about(found(values), "s2", 703, 1190, kind, slack=0)


def test_a_drift_shows_in_a_walk_when_it_ends():
    values = prices()
    values[700:1190, 2] += np.linspace(0, 4 * values[:, 2].std(), 490)
    ((sensor, start, end, kind),) = found(values)
    assert (sensor, end, kind) == ("s2", 1189, "drift") and 600 < start < 1050


@pytest.mark.parametrize("span", [(700, 1200), (0, 2000)])
def test_a_clock_shows_in_the_changes_of_a_walk(span):
    values = prices()
    values[slice(*span), 2] = np.r_[[np.nan] * 5, values[:-5, 2]][slice(*span)]
    assert is_about(found(values), "s2", *span, "clock", slack=30)


def test_a_devaluation_and_a_peg_are_no_faults():
    values = prices()
    values[1500:, 1] *= 0.7
    values[:, 2] = 1 + np.repeat(np.arange(40), 50) / 1000
    assert not found(values)


@pytest.mark.parametrize(
    ("kind", "start", "stop", "spoil"),
    [
        ("gain", 30, 46, lambda x: x / 3),
        ("drift", 30, 50, lambda x: x + np.linspace(0, 5 * x.std(), 20)),
        ("spike", 30, 31, lambda x: x + 10 * np.sqrt(x)),
        ("units", 0, 72, lambda x: x * 1000),
    ],
)
def test_faults_show_in_short_counts_that_are_rounded_again(kind, start, stop, spoil):
    values = patients()
    values[start:stop, 7] = spoil(values[start:stop, 7]).round()
    assert is_about(found(values), "s7", start, stop, kind, slack=5)


def test_a_promotion_is_no_fault():
    values, mailer = patients(), np.zeros((72, 150))
    values[30, 7] += 10 * np.sqrt(values[30, 7]).round()
    mailer[30, 7] = 1
    values[40:45, 8] *= 3
    assert not found(np.dstack([values, mailer]))


def test_a_launch_and_a_withdrawal_are_no_faults():
    values = patients()
    values[:30, 1], values[50:, 2] = 0, 0
    values[:, 3] = np.where(np.arange(72) < 40, np.arange(72) % 5 == 0, 10 * values[:, 3])
    assert not found(values)


def test_counts_in_thousands_are_named():
    values = readings("rare")
    values[:, 1] /= 1000
    values[200:400, 2] /= 1000
    assert [(row[0], row[3]) for row in found(values)] == [("s1", "units"), ("s2", "units")]


def test_a_gross_change_of_many_sensors_or_of_many_times_is_no_fault():
    values = readings("dust")
    values[300:400] /= 1000  # a lockdown
    assert not found(values)
    values = prices()
    values[np.arange(2000) % 200 < 50, 1] *= 1000  # a machine that is switched on
    assert "units" not in [row[3] for row in found(values)]


def test_a_gauge_that_stays_dry_in_the_rain_is_stuck():
    values = showers()
    values[400:600, 3] = 0
    assert is_about(found(values), "s3", 400, 600, "stuck", slack=20)


def test_a_counter_that_is_silent_for_long_is_stuck():
    values = readings("counts")
    values[200:400, 3] = 0
    assert found(values) == [["s3", 200, 399, "stuck"]]


@pytest.mark.parametrize("unit", [1, 25.4, 1000])
def test_a_downpour_that_no_other_gauge_sees_is_a_spike(unit):
    values = showers()
    row = 1 + np.flatnonzero(np.convolve(values.sum(1), np.ones(3), "valid") == 0)[20]
    values[row, 3] = 45
    assert found(values / unit) == [["s3", row, row, "spike"]]
    values[row, 4:] = 8
    assert not found(values / unit)


def test_a_run_at_a_limit_is_stuck_if_it_dwarfs_the_others():
    values = sound("saturation")
    values[100:400, 3] = 100
    assert is_about(found(values), "s3", 100, 400, "stuck", slack=20)


def test_a_span_that_is_found_twice_is_listed_once():
    assert len(tabulate(DATA, [Fault(3, 0, 858, "drift"), Fault(3, np.intp(0), 858, "drift")])) == 1
