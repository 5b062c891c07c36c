import pandas as pd
import pytest

from stgraph import InputError
from stgraph.data.rows import row_at, rows_between

HOURS = pd.date_range("2024-01-02", periods=48, freq="h", tz="CET")


def test_both_ends_are_included_and_zoneless_times_are_local():
    assert rows_between(HOURS) == slice(0, 48)
    assert rows_between(HOURS, "2024-01-02 00:30", "2024-01-02 03:00") == slice(1, 4)
    assert row_at(HOURS, "2024-01-02 03:30Z", "origin") == 4
    assert rows_between(pd.Index([0, 2, 4]), "1", 4) == slice(1, 3)


@pytest.mark.parametrize("time", ["01/02/2024", "2023-01-01", "2024-13-01", "soon", ""])
def test_a_time_that_is_unclear_or_outside_the_data_is_refused(time):
    with pytest.raises(InputError, match="origin must be a time from 2024-01-02"):
        row_at(HOURS, time, "origin")


def test_an_empty_span_is_refused():
    with pytest.raises(InputError, match="no step"):
        rows_between(HOURS, "2024-01-03", "2024-01-02")


def test_a_span_takes_whole_days_and_months():
    assert rows_between(HOURS, "2024-01-03", "2024-01-03") == slice(24, 48)
    assert rows_between(HOURS[1:], "2024-01-02", "2024-01-02") == slice(0, 23)
    assert rows_between(HOURS, last="2024-01") == slice(0, 48)
    assert row_at(HOURS, "2024-01-03", "origin") == 24
