"""What `predict` can be asked for, and the table that it returns in every job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stgraph.core.distribution import Calibrated, Distribution
from stgraph.core.periods import groups, parse_period, periods
from stgraph.core.totals import Grouping, Totals
from stgraph.errors import bad_option, option

_CELLS_PER_PART = 1 << 15
_TOLERATED = 0.1  # the share of a total's cells that may be unsupported


def check_level(level: float | None, *, needed: bool = False) -> None:
    """Levels are percentages; 0.9 is far more likely a slip than a wish for a 0.9% interval."""
    if (needed or level is not None) and not (isinstance(level, Real) and 1 <= level <= 99.9):
        raise bad_option("level", f"must be a percentage from 1 to 99.9, such as 90; not {level!r}")


@dataclass(frozen=True)
class Sheet:
    """A job's answer for one channel: distributions `[time, id]`.

    Attributes:
        table: Indexed by id, with the columns that `by` may name.
        together: The mean correlation of errors among some columns, where the job knows it.
    """

    times: pd.Index
    ids: pd.Index
    freq: str | int
    cells: Calibrated
    table: pd.DataFrame | None = None
    together: Callable[[np.ndarray], float] | None = None


@dataclass(frozen=True)
class Layers:
    """A result as arrays `[time, id]`, by the name of their column."""

    times: pd.Index
    ids: pd.Index
    numbers: Mapping[str, np.ndarray]
    flags: Mapping[str, np.ndarray]

    def table(self) -> pd.DataFrame:
        """The long table, time by time. Of several flags, a cell gets the last."""
        codes = np.zeros((len(self.times), len(self.ids)), np.int8)
        for code, cells in enumerate(self.flags.values(), 1):
            np.copyto(codes, code, where=cells)
        name = self.ids.name if self.ids.name not in (None, "time", "flag", *self.numbers) else None
        columns = {
            "time": self.times.repeat(len(self.ids)),
            name or "sensor": self.ids.take(np.tile(np.arange(len(self.ids)), len(self.times))),
            **{name: np.asarray(x, np.float64).ravel() for name, x in self.numbers.items()},
            "flag": pd.Index(["", *self.flags]).take(codes.ravel()),
        }
        return pd.DataFrame(columns, copy=False)


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The keywords that every job's `predict` takes.

    Attributes:
        point: What the column `estimate` holds: the "mean" or the "median".
        level: Adds `lower` and `upper`, which hold this percentage of readings.
        quantiles: Adds a column for each, such as `q0.9`.
        above: Adds `p_above`, the chance of a value above this; with `per`, `n_above`, the
            expected number of such steps.
        per: One row for each period, such as "YS", for each so many steps, or for "all" steps.
        by: One row for each value of this column of the places or sensors, or for "all" of them.
        stat: What such a row holds: the "mean" of its cells, or their "sum".
    """

    point: str = "mean"
    level: float | None = None
    quantiles: Sequence[float] | None = None
    above: float | None = None
    per: str | int | None = None
    by: str | None = None
    stat: str = "mean"

    def __post_init__(self) -> None:
        check_level(self.level)
        for name, words in (("point", ("mean", "median")), ("stat", ("mean", "sum"))):
            if getattr(self, name) not in words:
                raise bad_option(name, f"must be {' or '.join(words)}, not {getattr(self, name)!r}")
        quantiles = () if self.quantiles is None else np.atleast_1d(self.quantiles).tolist()
        if not all(isinstance(p, float) and 0.0005 <= p <= 0.9995 for p in quantiles):
            problem = f"must be shares from 0.0005 to 0.9995, such as 0.9; not {self.quantiles!r}"
            raise bad_option("quantiles", problem)
        object.__setattr__(self, "quantiles", tuple(quantiles))
        if self.above is not None and not (
            isinstance(self.above, Real) and np.isfinite(self.above)
        ):
            raise bad_option("above", f"must be a number, not {self.above!r}")
        if self.per is not None:
            parse_period(self.per)
        if self.by is not None and not isinstance(self.by, str):
            raise bad_option("by", f"must be the name of one column, not {self.by!r}")
        if self.stat == "sum" and not self.totals:
            raise bad_option("stat", f"needs {option('per')} or {option('by')}: what to add up")

    @property
    def totals(self) -> bool:
        return self.per is not None or self.by is not None

    @property
    def probabilities(self) -> dict[str, float]:
        """By column."""
        half = None if self.level is None else self.level / 200
        bounds = {} if half is None else {"lower": 0.5 - half, "upper": 0.5 + half}
        return bounds | {f"q{p:g}": p for p in self.quantiles or ()}

    @property
    def columns(self) -> list[str]:
        """The names of the numbers in a result."""
        above = [] if self.above is None else ["p_above" if self.per is None else "n_above"]
        return ["estimate", *self.probabilities, *above]

    def check(self, times: pd.Index, freq: str | int, ids: Any, table: pd.DataFrame | None) -> None:
        """Raise what `layers` would raise about `per` and `by`, so that no fit is lost to them."""
        periods(times, freq, self.per)
        if self.by is not None:
            groups(pd.Index(ids), table, self.by)

    def layers(self, sheet: Sheet) -> Layers:
        cells, shape = sheet.cells, (len(sheet.times), len(sheet.ids))
        for name, p in self.probabilities.items():
            cells.calibration.require(p, "quantiles" if name[0] == "q" else "level")
        if self.above is not None:
            cells.calibration.require(0.75, "above")
        ids, flags = pd.Index(sheet.ids).rename(None), cells.cells.flags
        if not self.totals:
            return Layers(sheet.times, ids, _in_parts(self._of_cells, cells, 0), flags)

        times, starts, partial = periods(sheet.times, sheet.freq, self.per)
        ids, members = (ids, None) if self.by is None else groups(ids, sheet.table, self.by)
        grouping = Grouping(starts, members)

        def of_totals(cells: Calibrated) -> dict[str, np.ndarray]:
            return self._of_totals(cells, grouping, sheet)

        numbers = _in_parts(of_totals, cells, 1) if members is None else of_totals(cells)
        count = grouping.add(1.0, shape)
        flags = {
            word: grouping.add(marked, shape) > count * _TOLERATED * (word == "unsupported")
            for word, marked in flags.items()
        }
        # A sum over part of a period passes for a slump, which matters more than most flags.
        last = {word: flags.pop(word) for word in ("unsupported",) if word in flags}
        return Layers(times, ids, numbers, {**flags, "partial": partial[:, None], **last})

    def _of_cells(self, cells: Distribution) -> dict[str, np.ndarray]:
        numbers = {"estimate": cells.mean if self.point == "mean" else cells.median}
        numbers |= {name: cells.quantile(p) for name, p in self.probabilities.items()}
        if self.above is not None and self.per is None:
            numbers["p_above"] = cells.above(self.above)
        return numbers

    def _of_totals(
        self, cells: Calibrated, grouping: Grouping, sheet: Sheet
    ) -> dict[str, np.ndarray]:
        def total(grouping: Grouping) -> Totals:
            return Totals(cells, grouping, average=self.stat == "mean", together=sheet.together)

        numbers = self._of_cells(total(grouping))
        if self.above is not None and self.per is not None:
            each_step = grouping._replace(starts=np.arange(len(sheet.times)))
            steps = cells if grouping.members is None else total(each_step)
            numbers["n_above"] = np.add.reduceat(steps.above(self.above), grouping.starts)
        return numbers


def _in_parts(
    work: Callable[[Calibrated], dict[str, np.ndarray]], cells: Calibrated, axis: int
) -> dict[str, np.ndarray]:
    """`work` on a few rows or columns at a time, so that its temporaries stay small."""
    shape = cells.estimate.mean.shape
    size = max(_CELLS_PER_PART // shape[1 - axis], 1 + 63 * axis)
    numbers: dict[str, np.ndarray] = {}
    for start in range(0, shape[axis], size):
        span = slice(start, start + size)
        for name, values in work(cells.part(axis, span)).items():
            if name not in numbers:
                numbers[name] = np.empty((len(values), shape[1]) if axis else shape)
            numbers[name].swapaxes(0, axis)[span] = values.swapaxes(0, axis)
    return numbers
