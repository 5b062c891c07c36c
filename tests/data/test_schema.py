import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.data.calendars import holiday_inputs
from stgraph.data.schema import Schema, known_ahead

DAYS = pd.date_range("2024-12-15", periods=14)


def sales(read=10, **columns):
    table = pd.DataFrame(
        {"time": DAYS.repeat(2), "sensor": ["a", "b"] * 14, "sales": np.arange(28.0) % 5}
    )
    table.loc[2 * read :, "sales"] = np.nan
    return table.assign(**columns)


def test_rows_that_await_their_target_are_the_steps_to_forecast():
    visits = np.where(np.arange(28) < 22, np.arange(28) % 3, np.nan)
    data = sg.read(sales(price=np.arange(28.0), visits=visits))
    assert known_ahead(data, 4) == ["price"]
    found = Schema.of(data, ["sales"], past=["visits"], known=["price"], horizon=4).conform(data)
    assert found.channels == ("sales", "visits") and len(found.times) == 10
    np.testing.assert_array_equal(found.inputs.at("price", DAYS[-1:], ["b", "a"]), [[27, 26]])


def test_cutting_the_readings_makes_no_input_known():
    weather = pd.DataFrame({"time": DAYS, "rain": np.arange(14.0)})
    assert known_ahead(sg.read(sales(14), inputs=weather).slice(0, 8), 4) == []
    assert known_ahead(sg.read(sales(14)[:16], inputs=weather), 4) == ["rain"]


def test_categories_keep_the_meaning_that_they_had_in_the_fit():
    def read(words):
        return sg.read(sales(14), inputs=pd.DataFrame({"time": DAYS, "deal": words * 7}))

    schema = Schema.of(read(["none", "tv"]), ["sales"], known=["deal"])
    columns = schema.conform(read(["tv", "flyer"])).inputs.columns
    assert {name: list(x[:2]) for name, x in columns.items()} == {
        "deal=none": [0, 0],
        "deal=tv": [1, 0],
    }
    with pytest.raises(sg.InputError, match="'deal' held text in the fit"):
        schema.conform(read([1.0, 2.0]))
    with pytest.raises(sg.InputError, match="fitted on the channel 'deal'"):
        schema.conform(sg.read(sales(14)))


@pytest.mark.parametrize(
    ("freq", "start", "expected"),
    [
        ("D", "2024-12-23", [0, 0, 1, 1, 0]),
        ("12h", "2024-12-24", [0, 0, 1, 1, 1]),
        ("W-MON", "2024-12-16", [0, 2, 1, 0, 0]),
        ("W-SUN", "2024-12-22", [0, 2, 1, 0, 0]),
        ("MS", "2024-10-01", [1, 0, 2, 1, 0]),
        ("ME", "2024-10-31", [1, 0, 2, 1, 0]),
    ],
)
def test_holidays_are_counted_in_each_step(freq, start, expected):
    found = holiday_inputs("de", pd.date_range(start, periods=5, freq=freq), freq)
    assert list(found["holiday"]) == expected
    if freq != "12h":
        assert list(found["before holiday"][:-1]) == expected[1:]
        assert list(found["after holiday"][1:]) == expected[:-1]


def test_an_unknown_country_is_refused():
    with pytest.raises(sg.InputError, match="holidays must be a country"):
        holiday_inputs("Atlantis", DAYS, "D")
