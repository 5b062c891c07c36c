"""Honest scores on data that a fit has not seen."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.tasks.base import Estimator
from stgraph.tasks.intervals import check_level


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        model: The copy that was fitted on the early part of the data.
        protocol: One sentence on what was held out.
        scores: One row per method. The model's row has the name of its `method`; the default's
            network, before any fallback, is the row "network".
        coverage: The percentage of held-out readings inside the model's `level`% intervals.
        details: Further tables by name, such as scores per horizon.
    """

    model: Estimator
    protocol: str
    scores: pd.DataFrame
    level: float
    coverage: float
    details: dict[str, pd.DataFrame] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, with None for a score that is undefined."""

        def records(table: pd.DataFrame) -> Any:
            named = table.reset_index() if any(table.index.names) else table
            return json.loads(named.to_json(orient="records", date_format="iso"))

        return {
            "job": self.model.job,
            "method": self.model.method,
            "chosen": self.model.chosen_,
            "protocol": self.protocol,
            "scores": records(self.scores.rename_axis("method")),
            "level": self.level,
            "coverage": None if pd.isna(self.coverage) else self.coverage,
            "details": {name: records(table) for name, table in self.details.items()},
        }

    def __repr__(self) -> str:
        lines = [self.protocol, self.scores.to_string(float_format="{:#.4g}".format)]
        if pd.notna(self.coverage):
            lines.append(f"{self.level:g}% intervals cover {self.coverage:.1f}% of these readings.")
        return "\n".join(lines)


def split_row(data: SensorData, test: float) -> int:
    """The first row of the last share `test` of the rows."""
    if not 0 < test < 1:
        raise InputError(f"test must be a share between 0 and 1, not {test}")
    row = int(len(data.times) * (1 - test) + 1e-9)
    if not 0 < row < len(data.times):
        raise InputError(f"{len(data.times)} rows are too few to hold {test:.0%} of them out")
    return row


def evaluate(
    model: Estimator, data: SensorData, *, level: float = 90, **options: Any
) -> Evaluation:
    """Fit a copy of `model` on part of `data`, and score it and the classical methods on the rest.

    Only the options of `model` are used: what it has learned may include the held-out readings.
    Each job's page lists its `options`.
    """
    if not isinstance(model, Estimator):
        from stgraph.core.evaluate import evaluate

        return evaluate(model, data, level=level, **options)
    check_level(level)
    model.check_options()
    model._check_data(data)
    return dataclasses.replace(model)._evaluate(data, level=level, **options)
