"""The example in CONTRIBUTING.md: one file and one table entry make a method."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

import stgraph as sg
from stgraph.jobs.kriging.methods import METHODS
from tests.jobs.jobs import DATA, PLACES


def test_the_example_is_validated_saved_scored_and_reported(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    (tmp_path / "median.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "median", "median:Median")

    model = sg.Kriger(method="median", verbose=False).fit(DATA)
    model.save(tmp_path / "m.stg")
    table = sg.load(tmp_path / "m.stg").predict(DATA, at=PLACES, level=90)
    pd.testing.assert_frame_equal(table, model.predict(DATA, at=PLACES, level=90))
    moved = table["estimate"][::2] - np.nanmedian(DATA.values[..., 0], 1)
    assert np.ptp(moved) < 1e-9

    evaluation = sg.evaluate(sg.Kriger(steps=2, verbose=False), DATA)
    assert evaluation.scores.loc["median", "MAE"] > 0
    sg.write_report(tmp_path / "r.html", evaluation.model, DATA, evaluation=evaluation)
    assert "moved to their usual mean" in (tmp_path / "r.html").read_text()
