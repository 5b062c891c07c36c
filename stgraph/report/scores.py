"""The report's headline figures and tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.tasks.base import Estimator
from stgraph.tasks.evaluation import Evaluation

_MOST_DETAIL_ROWS = 48
_METHODS = {
    "network": "the neural network alone",
    "kits-paper": "KITS as published",
    "kriging": "ordinary kriging",
    "universal-kriging": "kriging with a trend",
    "idw": "inverse-distance weighting",
    "nearest": "the nearest sensor",
    "edge-mean": "weighted mean of the neighbours",
    "mean": "mean of all sensors",
    "tpgcn": "the neural network alone",
    "tpgcn-paper": "TPGCN as published",
    "last-value": "the last reading, repeated",
    "seasonal": "the reading one season earlier",
    "historical-average": "the usual value at that time",
    "autoregression": "linear model of recent readings",
    "retime-paper": "ReTime as published",
    "known-mean": "mean of the series' own readings",
    "reference-mean": "mean of related series",
    "shifted-mean": "related series, shifted to its level",
    "linear": "a straight line across the gap",
    "regression": "regression on the other sensors",
}


@dataclass(frozen=True)
class Card:
    value: str
    name: str
    note: str


@dataclass(frozen=True)
class Row:
    """`bar` is the first score as a percentage of the worst one."""

    name: str
    cells: list[str]
    meaning: str = ""
    bar: float = 0.0
    ours: bool = False


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]


def _number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if not np.isfinite(value):
        return "–"
    return f"{value:,.0f}" if abs(float(value)) >= 1000 else f"{value:#.3g}".rstrip(".")


def _ranked(scores: pd.DataFrame, model: Estimator, ours: str) -> Table:
    meanings = {**_METHODS, "default": f"chose {model.chosen_} on validation data"}
    scores = scores.sort_values(scores.columns[0], kind="stable")
    first = scores.iloc[:, 0]
    bars = (100 * first / first[np.isfinite(first)].max()).fillna(0).clip(0, 100)
    rows = [
        Row(name, [*map(_number, values)], meanings.get(name, ""), bars[name], name == ours)
        for name, *values in scores.itertuples()
    ]
    return Table(["Method", *scores.columns], rows)


def tested(evaluation: Evaluation) -> Table:
    return _ranked(
        evaluation.scores.drop(columns="cells", errors="ignore"),
        evaluation.model,
        evaluation.model.method,
    )


def validated(model: Estimator) -> Table:
    scores = pd.Series(model.validation_, dtype=float).dropna()
    return _ranked(scores.to_frame(model.validation_title), model, model.chosen_)


def own_details(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """The evaluation's further tables for its own method, with their keys in the first column."""
    tables = {}
    for name, table in evaluation.details.items():
        if "method" in table.index.names and table.index.nlevels > 1:
            table = table.xs(evaluation.model.method, level="method")
        table = table.reset_index() if any(table.index.names) else table
        tables[name[:1].upper() + name[1:]] = table
    return tables


def details(evaluation: Evaluation) -> dict[str, Table]:
    """`own_details`, with long ones thinned evenly."""
    tables = {}
    for name, table in own_details(evaluation).items():
        if len(table) > _MOST_DETAIL_ROWS:
            name = f"{name} ({_MOST_DETAIL_ROWS} of {len(table):,} rows)"
            table = table.iloc[np.linspace(0, len(table) - 1, _MOST_DETAIL_ROWS).astype(int)]
        rows = [
            Row(str(key), [*map(_number, rest)]) for key, *rest in table.itertuples(index=False)
        ]
        tables[name] = Table([*map(str, table.columns)], rows)
    return tables


def cards(data: SensorData, evaluation: Evaluation | None) -> list[Card]:
    """Error, the comparison with the best classical method, coverage, and the size of the data."""
    found = []
    if evaluation is not None:
        errors, method = evaluation.scores["MAE"], evaluation.model.method
        note = "on held-out readings"
        found.append(Card(_number(errors[method]), "Mean absolute error", note))
        rivals = errors.drop([method, "network"], errors="ignore").dropna()
        if len(rivals) and rivals.min() > 0 and pd.notna(errors[method]):
            change = errors[method] / rivals.min() - 1
            text = f"{abs(change):.0%} {'worse' if change > 0 else 'better'}"
            note = f"{rivals.idxmin()}: {_number(rivals.min())}"
            value = "The same" if abs(change) < 0.005 else text
            found.append(Card(value, "Against the best baseline", note))
        if pd.notna(evaluation.coverage):
            name = f"Coverage of the {evaluation.level:g}% intervals"
            found.append(Card(f"{evaluation.coverage:.1f}%", name, "on held-out readings"))
    missing = np.isnan(data.values[..., 0]).mean()
    note = f"{len(data.times):,} steps, {missing:.1%} missing"
    return [*found, Card(f"{len(data.ids):,}", "Sensors", note)]
