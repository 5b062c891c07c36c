import dataclasses
import inspect
import os
import subprocess
import sys

import pytest

import stgraph as sg
from stgraph.cli import options, reading
from stgraph.errors import option, options_as_flags


def imported_by(*arguments):
    code = (
        "import sys; from stgraph.cli import main; status = main(sys.argv[1:]); "
        "print(*{'torch', 'pandas', 'numpy', 'matplotlib'} & set(sys.modules), file=sys.stderr)"
        "; sys.exit(status)"
    )
    ran = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True)
    return set(ran.stderr.decode().split())


def test_help_loads_no_heavy_library():
    assert imported_by("--help") == imported_by("evaluate", "krige", "--help") == set()


def test_check_loads_no_torch(tmp_path):
    (tmp_path / "r.csv").write_text("time,A\n1,1\n2,5\n3,2\n")
    assert imported_by("check", tmp_path / "r.csv") == {"pandas", "numpy"}


def test_an_id_that_the_locale_lacks_is_escaped(tmp_path):
    (tmp_path / "r.csv").write_text("time,Zürich\n1,1\n2,5\n3,2\n", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "stgraph", "check", tmp_path / "r.csv", "--per-sensor"]
    assert b"Z\\xfcrich" in subprocess.check_output(command, env=ascii_only)


def test_version_info_and_a_bare_call(stgraph):
    assert stgraph("--version").out == f"stgraph {sg.__version__}\n"
    assert "instruction set" in stgraph("info").out
    assert "coldstart" in stgraph("").out


def test_every_reader_keyword_is_a_flag():
    flags = {f.name for group in (reading.Files, reading.Layout) for f in dataclasses.fields(group)}
    assert flags == set(inspect.signature(sg.read).parameters)


@pytest.mark.parametrize("group", options.Settings.__subclasses__())
def test_every_estimator_option_is_a_flag_and_every_method_is_listed(group):
    estimator = getattr(sg, group.estimator)
    flags = {f.name for each in (group, options.Fitting) for f in dataclasses.fields(each)}
    assert flags - {"model", "save"} == {f.name for f in dataclasses.fields(estimator)} - {
        "verbose"
    }
    listed = group.__annotations__["method"].__metadata__[0].help.rstrip(".").split(", ")
    assert set(listed) == {"default", *estimator.methods}


@pytest.mark.parametrize(
    ("name", "value", "python", "shell"),
    [
        ("max_time", None, "max_time", "--max-time"),
        ("duplicates", "mean", "duplicates='mean'", "--duplicates mean"),
        ("missing", -999.9, "missing=-999.9", "--missing -999.9"),
        ("where", {"unit": "ppm"}, "where={'unit': 'ppm'}", "--where unit=ppm"),
        ("id_column", ["a b", "c"], "id_column=['a b', 'c']", "--id-column 'a b,c'"),
        ("undirected", True, "undirected=True", "--undirected"),
        ("rff", False, "rff=False", "--no-rff"),
    ],
)
def test_a_message_spells_an_option_for_its_interface(name, value, python, shell):
    with options_as_flags():
        assert option(name, value) == shell
    assert option(name, value) == python


def test_layout_flags_reach_the_reader(stgraph, folder):
    rows = [f"1,{s},2024-01-01,0{h}:00,{p},{v}" for s in "ab" for h in range(4) for p, v in
            [("no2", -999 if h == 1 else h), ("o3", 50)]]  # fmt: skip
    (folder / "l.csv").write_text("\n".join(["St,Site,Day,Clock,What,Level", *rows]))
    shown = stgraph(
        "check l.csv --id-column St,Site --time-column Day --time-column Clock "
        "--where What=no2 --value-column Level --missing -999,-99 --per-sensor"
    ).out
    assert "'1-a'" in shown and "0 to 3" in shown and "25.0%" in shown


def test_check_suggests_a_flag_for_what_is_suspect(stgraph, folder):
    (folder / "l.csv").write_text(
        "time,A\n" + "".join(f"{t},{t % 7 * 1.5 or -999}\n" for t in range(60))
    )
    assert "--missing -999" in stgraph("check l.csv").out
    assert "Nothing looks suspect" in stgraph("check l.csv --missing -999").out
