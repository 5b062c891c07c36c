"""What a report is about: a model, its data, and what was asked of them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from stgraph.core.labels import labels
from stgraph.core.outputs import Outputs
from stgraph.data.rows import rows_between
from stgraph.data.sensor_data import SensorData
from stgraph.faults import find_faults
from stgraph.io import read_places
from stgraph.io.grid import Grid
from stgraph.io.raster import Label
from stgraph.jobs.kriging.districts import DistrictJob
from stgraph.jobs.kriging.raster import Written
from stgraph.plot.style import heading, span

_OUTPUTS = [each.name for each in dataclasses.fields(Outputs)]
_PERIODS = {"h": "hour", "d": "day", "w": "week", "m": "month", "q": "quarter", "y": "year"}


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `write_report`.

    Attributes:
        outputs: The keywords of `Outputs`. `level` is None where the model cannot give intervals.
        where: The other keywords of `predict`, such as `at` and `rows`, or `ids`.
    """

    model: Any
    data: SensorData
    outputs: Mapping[str, Any]
    where: Mapping[str, Any]
    given: pd.DataFrame | None = None
    grid: Grid | None = None
    raster: Written | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        data: SensorData,
        *,
        result: pd.DataFrame | None = None,
        grid: Grid | None = None,
        raster: Written | None = None,
        first: Any = None,
        last: Any = None,
        **asked: Any,
    ) -> "Request":
        outputs = {name: asked.pop(name) for name in _OUTPUTS if name in asked}
        upper = Outputs(**outputs).probabilities.get("upper", 0.5)
        if not all(each.supports(upper) for each in model.model_.calibrations):
            outputs["level"] = None
        where = {name: value for name, value in asked.items() if value is not None}
        if "at" in where:
            where["at"] = read_places(where["at"])
        if model.job == "krige" and "rows" not in where:
            if result is not None and first is last is outputs.get("per") is None:
                first, last = result["time"].iloc[[0, -1]]
            where["rows"] = rows_between(data.times, first, last)
        return cls(model, data, outputs, where, result, grid, raster)

    @cached_property
    def asked(self) -> Outputs:
        return Outputs(**self.outputs)

    @cached_property
    def labels(self) -> dict[str, Label]:
        return labels(self.data, self.asked)

    @cached_property
    def faults(self) -> pd.DataFrame:
        return find_faults(self.data)

    @property
    def expected(self) -> Sequence[str]:
        """The ids that are meant to have no readings."""
        return self.where["at"].index if "at" in self.where else self.where.get("ids", ())

    @cached_property
    def result(self) -> pd.DataFrame | None:
        """What was asked for, with intervals; None where that is a raster, or scores alone."""
        if self.given is not None and set(self.asked.columns) <= set(self.given.columns):
            return self.given
        if self.model.job == "krige" and "at" not in self.where:
            if self.grid is None or self.asked.by is None:
                return self.given
            rows = self.where["rows"]
            return DistrictJob(self.model, self.data, self.grid, rows, **self.outputs).table()
        return self.model.predict(self.data, **self.where, **self.outputs)

    @cached_property
    def steps(self) -> pd.DataFrame | None:
        """As `result`, for each step and sensor."""
        if not self.asked.totals:
            return self.result
        outputs = {name: self.outputs[name] for name in ("point", "level") if name in self.outputs}
        return self.model.predict(self.data, **self.where, **outputs)

    def facts(self) -> dict[str, str]:
        """What was asked for, in words."""
        asked, found = self.asked, {"Quantity": heading(self.labels["estimate"])}
        if "rows" in self.where:
            found["Times"] = span(self.data.times[self.where["rows"]])
        elif self.steps is not None:
            found["Times"] = span(pd.Index(self.steps["time"].unique()).sort_values())
        if asked.per is not None:
            found["Per"] = _period(str(asked.per))
        if asked.by is not None:
            found["By"] = asked.by
        if self.grid is not None and self.raster is not None:
            found["Raster"] = f"{self.grid.width:,} × {self.grid.height:,} cells"
        if self.grid is not None and self.grid.region is not None:
            found["Region"] = self.grid.region.name.replace("\\", "/").rpartition("/")[2]
        if asked.above is not None:
            found["Limit value"] = f"{asked.above:g} {self.data.unit or ''}".strip()
        schema = self.model.model_.schema
        if inputs := [*schema.known, *schema.past, *getattr(self.model, "covariate_names", ())]:
            found["Inputs"] = ", ".join(dict.fromkeys(inputs))
        if asked.quantiles:
            found["Quantiles"] = ", ".join(f"{p:g}" for p in asked.quantiles)
        return found


def _period(per: str) -> str:
    if per.isdecimal():
        return f"{per} steps"
    return {"all": "the whole span", **_PERIODS}.get(per.lower().removesuffix("s"), per)
