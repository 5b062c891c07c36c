"""The saved models of a folder, as its `manifest.json` lists them, and what they give.

The manifest has `data`, the arguments of `sg.read` by name, and `models`: for each its `data`, the
`options` of its constructor and the arguments of `predict`. A model's name starts with its job.
Only public names are used here, so that one test serves every format.
"""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

import stgraph as sg

HERE = Path(__file__).parent
LEVELS = (50, 90)
_FILES = ("readings", "sensors", "edges", "inputs", "at")
_ROWS = 48  # of each table are recorded


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def _located(folder, arguments):
    return {name: folder / value if name in _FILES else value for name, value in arguments.items()}


@cache
def _read(folder, name):
    return sg.read(**_located(folder, manifest(folder)["data"][name]))


def _sample(table):
    """Rows spread evenly over `table`, as many for each flag."""
    groups = table.groupby("flag").indices.values() if "flag" in table else [np.arange(len(table))]
    count = _ROWS // len(groups)
    picks = [rows[np.linspace(0, len(rows) - 1, count).astype(int)] for rows in groups if len(rows)]
    return table.iloc[np.unique(np.concatenate(picks))] if picks else table


def _plain(table, keys):
    """`table` in the order of its `keys`, with times as text."""
    times = {name: str for name in ("time", "start", "end") if name in table}
    return table.sort_values([key for key in keys if key in table]).astype(times)


@dataclass(frozen=True)
class Case:
    folder: Path
    name: str
    data: str
    options: dict
    predict: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.folder.name}-{self.name}"

    @property
    def path(self):
        return self.folder / f"{self.name}.stg"

    def fit(self):
        jobs = {job.job: job for job in (sg.Kriger, sg.Forecaster, sg.ColdStart, sg.Imputer)}
        model = jobs[self.name.partition("-")[0]](
            **self.options, device="cpu", precision="float32", verbose=False
        )
        return model.fit(_read(self.folder, self.data))

    def tables(self, model):
        """Yields the name and the whole of each table that `model` gives."""
        data, asked = _read(self.folder, self.data), _located(self.folder, self.predict)
        for level in LEVELS:
            table = model.predict(data, **asked, level=level)
            yield f"level {level}", _plain(table, ["channel", "time", "sensor"])
        if getattr(model, "has_graph", False):
            yield "graph", _plain(model.graph(data), ["source", "target"])
        if hasattr(model, "references"):
            yield "references", _plain(model.references(data, **asked), ["sensor", "reference"])

    def record(self):
        """Write what the saved model gives. Each table keeps its length, and rows by number."""
        model = sg.load(self.path, device="cpu")
        record = {"chosen": model.chosen_, "validation": model.validation_}
        for name, table in self.tables(model):
            rows = _sample(table.reset_index(drop=True)).reset_index(names="row")
            text = rows.to_csv(index=False, float_format="%.7g")
            record[name] = {"length": len(table), "rows": text.splitlines()}
        self.path.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")

    def recorded(self):
        return json.loads(self.path.with_suffix(".json").read_text())


def cases(folder):
    return [Case(folder, name, **entry) for name, entry in manifest(folder)["models"].items()]
