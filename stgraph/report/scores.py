"""What the report says of the model: its blend, its scores and its options."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stgraph.core.estimator import Estimator
from stgraph.core.evaluate import Evaluation
from stgraph.core.model import BLEND, DEFAULT
from stgraph.data.sensor_data import SensorData
from stgraph.report.tables import Row, Table, number, plain


@dataclass(frozen=True)
class Card:
    value: str
    name: str
    note: str


def _shares(weights: Mapping[str, float]) -> str:
    if len(weights) == 1:
        return f"{next(iter(weights))} alone"
    return ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())


def method_in_use(model: Estimator) -> str:
    """Under the name of its row among the scores."""
    return f"{DEFAULT} ({_shares(model.weights_)})" if model.method == DEFAULT else model.method


def _ranked(scores: pd.DataFrame, model: Estimator, ours: str) -> Table:
    def meaning(name: str) -> str:
        if name in model.methods:
            summary = model.method_class(name).summary
            return summary[:1].upper() + summary[1:]
        return {DEFAULT: "The blend", BLEND: "The methods, by their weights"}.get(name, "")

    scores = scores.sort_values(scores.columns[0], kind="stable")
    first = scores.iloc[:, 0]
    bars = (100 * first / first[np.isfinite(first)].max()).fillna(0).clip(0, 100)
    rows = [
        Row(name, [*map(number, values)], meaning(name), bars[name], name == ours)
        for name, *values in scores.itertuples()
    ]
    return Table(["Method", *scores.columns], rows)


def tested(evaluation: Evaluation) -> Table:
    model, scores = evaluation.model, evaluation.scores
    shown = scores.drop(columns=["cells", "difference", "margin"]).dropna(axis=1, how="all")
    table = _ranked(shown, model, model.method)
    if model.method != DEFAULT:
        return table
    caption = f"Without the test readings, the blend came out as {_shares(model.weights_)}."
    return dataclasses.replace(table, caption=caption)


def validated(model: Estimator) -> Table:
    """Each method's score during the fit, and its share of the estimates."""
    scores = pd.Series(model.validation_, dtype=float).dropna().to_frame(model.validation_title)
    weights = {name: f"{weight:.0%}" for name, weight in model.weights_.items()}
    scores["Weight"] = [weights.get(name, "") for name in scores.index]
    return _ranked(scores, model, BLEND if len(weights) > 1 else model.chosen_)


def own_details(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """The evaluation's further tables for its own method, with their keys in the first column."""
    tables = {}
    for name, table in evaluation.details.items():
        if "method" in table.index.names and table.index.nlevels > 1:
            table = table.xs(evaluation.model.method, level="method")
        table = table.reset_index() if any(table.index.names) else table
        tables[name[:1].upper() + name[1:]] = table
    return tables


def details(evaluation: Evaluation) -> list[Table]:
    return [plain(table, name) for name, table in own_details(evaluation).items()]


def options(model: Estimator) -> dict[str, Any]:
    """The options that were set, less those that only a method that did not run would read."""
    ran = {*model.validation_, *model.weights_}
    read: dict[bool, set[str]] = {True: {"method"}, False: set()}
    for name in model.methods:
        read[name in ran] |= {each.name for each in dataclasses.fields(model.method_class(name))}
    return {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in model._learning_options().items()
        if value not in (None, (), [], "auto") and name not in read[False] - read[True]
    }


def _against_baseline(evaluation: Evaluation) -> list[Card]:
    model, scores = evaluation.model, evaluation.scores
    known = [name for name in scores.index[1:] if name in model.methods]
    rivals = scores["MAE"][[name for name in known if model.method_class(name).baseline]].dropna()
    if not (len(rivals) and rivals.min() > 0 and pd.notna(scores["MAE"].iloc[0])):
        return []
    best, change = rivals.idxmin(), scores["MAE"].iloc[0] / rivals.min() - 1
    value, note = "The same", f"{best}: {number(rivals.min())}"
    if abs(change) >= 0.005:
        value = f"{abs(change):.0%} {'worse' if change > 0 else 'better'}"
        if abs(scores.at[best, "difference"]) < scores.at[best, "margin"]:
            note += "; the gap may be chance"
    return [Card(value, "Against the best baseline", note)]


def cards(data: SensorData, evaluation: Evaluation | None) -> list[Card]:
    """Error, the comparison with the best classical method, bias, coverage, and the data's size."""
    found = []
    if evaluation is not None:
        own, unit = evaluation.scores.iloc[0], f"{data.unit}, " if data.unit else ""
        found.append(Card(number(own["MAE"]), "Mean absolute error", f"{unit}on held-out readings"))
        found += _against_baseline(evaluation)
        side = "too high" if own["bias"] > 0 else "too low" if own["bias"] < 0 else "right"
        bias = ("+" if own["bias"] > 0 else "") + number(own["bias"])
        found.append(Card(bias, "Bias", f"{unit}{side} on average"))
        if pd.notna(evaluation.coverage):
            name = f"Coverage of the {evaluation.level:g}% intervals"
            found.append(Card(f"{evaluation.coverage:.1f}%", name, "on held-out readings"))
    missing = np.isnan(data.values[..., 0]).mean()
    note = f"{len(data.times):,} steps, {missing:.1%} missing"
    return [*found, Card(f"{len(data.ids):,}", "Sensors", note)]
