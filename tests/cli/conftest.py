import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from stgraph.cli import main
from stgraph.data.simulate import simulate_network


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with r.csv, s.csv (whose S13 has no readings) and p.csv."""
    data, places = simulate_network(sensors=13, steps=120, places=3)
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(data.values[:, :12, 0], data.times, list(data.ids[:12])).to_csv("r.csv")
    data.sensors.to_csv("s.csv")
    places.to_csv("p.csv")
    return tmp_path


@pytest.fixture
def stgraph(folder, capsys):
    """Run a command line in this process, and check its exit status."""

    def run(line, status=0):
        ran = Ran(main(shlex.split(line)), *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture
def refused(stgraph, monkeypatch):
    """Check that a command line fails in one line with `words`, untrained and with no output."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def check(line, *words, status=1):
        before = files()
        with monkeypatch.context() as patch:
            patch.setattr(
                "stgraph.core.estimator.Estimator._fit", lambda *_, **__: pytest.fail("it trained")
            )
            ran = stgraph(line, status)
        assert ran.out == "" and ran.err.startswith("Error: ") and ran.err.count("\n") == 1, ran.err
        assert [word for word in words if word not in ran.err] == [], ran.err
        assert files() == before

    return check
