"""Following a message's advice, as typed, gives the right data."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import stgraph
from stgraph.cli import main

NAN = np.nan
FLAG = re.compile(r"--[a-z-]+ (?:'[^']*'|,|\S*[^\s,;])")


def rows(header, *columns):
    return " / ".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


SPRING = pd.date_range("2022-03-27", periods=4, freq="h")
KINDS = "date,kind,station,value / 2024-01-01,max,X,21 / 2024-01-01,min,X,6 / "
KINDS += "2024-01-02,max,X,22 / 2024-01-02,min,X,7"
# The file, flags given at first, which of the flags in the advice is taken, and the readings.
CASES = {
    "word for missing": ("time A / 2024-01-01 3.5 / 2024-01-02 MM", "", 0, [3.5, NAN]),
    "two quantities: one": (KINDS, "", 0, [21, 22]),
    "two quantities: sensors": (KINDS, "", 1, [21, 6, 22, 7]),
    "two quantities: channels": (KINDS, "", 2, [21, 6, 22, 7]),
    "named quantities": (KINDS.replace("kind", "datatype"), "", 0, [21, 22]),
    "repeats": ("step,A / 0,1 / 0,3 / 1,5", "", 0, [2, 5]),
    "day first": ("date,A / 01/02/2023,1 / 01/01/2023,2 / 01/03/2023,3", "", 0, [2, 1, 3]),
    "months": ("date,A / Feb-19,2 / Jan-19,1", "", 0, [1, 2]),
    "day numbers": ("date,A / 45292,1 / 45294,2 / 45293,3", "", 0, [1, 3, 2]),
    "thousands": ("step;A / 1;1.234 / 2;987", "", 1, [1234, 987]),
    "two dates": ("made,sold,A / 2024-01-01,2024-03-09,1 / 2024-01-02,2024-03-01,2", "", 0, [1, 2]),
    "no time": ("sensor,value / A,1 / A,2 / B,3 / B,4", "", 1, [1, 3, 2, 4]),
    "clock far from its date": (
        "date,site,value,at / 2024-01-01,A,1,10:00 / 2024-01-01,A,2,11:00 / "
        "2024-01-01,B,3,10:00 / 2024-01-01,B,4,11:00",
        "",
        0,
        [1, 3, 2, 4],
    ),
    "no year": ("Month,Day,A / 1,1,5 / 1,2,6 / Totals,,11", "", 0, [5, 6]),
    "clock as numbers": (
        rows("Year,DOY,MST,A", [2024] * 24, [9] * 24, range(0, 2400, 100), range(24)),
        "",
        0,
        range(24),
    ),
    "standard time": (rows("time,A", SPRING, range(4)), "--timezone Europe/Berlin", 0, range(4)),
    "price before sales": ("step,sku,price,sales / 0,a,2.5,7 / 1,a,3.5,4", "", 0, [7, 2.5, 4, 3.5]),
    "a code before the target": (
        rows("step,site,mode,flow", range(30), "a" * 30, [0, 1] * 15, np.arange(30) / 2),
        "",
        0,
        np.arange(30) / 2,
    ),
    "survey of two metals": ("lat,lon,zinc,lead / 50,4,1,7 / 50.1,4,2,8", "", 0, [1, 2]),
    "stand-in": (
        rows("step,A", range(9), [1, 2, 3, 2, 1, 2, -200, -200, -200]),
        "",
        0,
        [1, 2, 3, 2, 1, 2, NAN, NAN, NAN],
    ),
}


@pytest.fixture
def check(capsys, monkeypatch):
    """Run `stgraph check`, and return what it said and the data that it read."""

    def run(path, flags):
        found = [None]
        with monkeypatch.context() as patch:
            read = stgraph.read
            patch.setattr(stgraph, "read", lambda **given: found.append(read(**given)) or found[-1])
            main(["check", str(path), *shlex.split(flags)])
        return "".join(capsys.readouterr()), found[-1]

    return run


@pytest.mark.parametrize(("text", "flags", "choice", "right"), CASES.values(), ids=CASES)
def test_advice_leads_to_the_right_data(file, check, text, flags, choice, right):
    advice, _ = check(file(text), flags)
    said, data = check(file(text), f"{flags} {FLAG.findall(advice)[choice]}")
    assert data is not None, advice + said
    assert_array_equal(data.values.ravel(), right)


def test_a_file_without_a_header(file, check):
    path = file("2024.05.14 08:45;4;4 / 2024.05.14 09:00;5;3.4")
    advice, _ = check(path, "")
    assert "no header" in advice and "3 columns" in advice
    _, data = check(path, FLAG.findall(advice)[0].replace("NAMES", "time,A,B"))
    assert data.values[..., 0].tolist() == [[4, 4], [5, 3.4]]


def test_different_quantities_are_never_to_be_averaged(file, check):
    assert "--duplicates" not in check(file(KINDS), "")[0]


def test_inputs_and_a_unit_on_the_command_line(file, check):
    plan = file("step,price / 0,2 / 1,3 / 2,4", "plan.csv")
    said, _ = check(file("step,A / 0,1 / 1,5"), f"--inputs {plan} --unit kg")
    assert "Known ahead  'price'" in said and "1 to 5 kg" in said
