"""What `ColdStart` and `Imputer` share: their options, and the list of what was borrowed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stgraph.baselines import borrowing
from stgraph.core.estimator import Estimator, check_count
from stgraph.errors import InputError, bad_option, option
from stgraph.jobs.borrowing.database import Database, TargetWindows
from stgraph.jobs.borrowing.methods import ABLATIONS, PAPER
from stgraph.jobs.borrowing.search import Search
from stgraph.jobs.borrowing.solver import Solver

LONGEST_SPAN = 336
_REFERENCES = 12
_RESTART = 0.4


@dataclass(kw_only=True, eq=False)
class Borrower(Estimator):
    """Options of the jobs that borrow from related series.

    Attributes:
        top_k: How many series to borrow from.
        restart: The random walk's chance to return to the target; higher keeps references nearer.
        attributes: Columns of the sensor table by which to relate series, ahead of edges and
            coordinates.
        ablation: With `method="retime-paper"`, one of `ABLATIONS`.
        holidays: A country such as "DE", whose public holidays become known inputs.
    """

    top_k: int | None = None
    restart: float | None = None
    attributes: Sequence[str] | None = None
    ablation: str | None = None
    holidays: str | None = None

    def check_options(self) -> None:
        super().check_options()
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1, 64)
        if self.restart is not None and not (
            isinstance(self.restart, Real) and 0.01 <= self.restart <= 0.99
        ):
            raise bad_option("restart", f"must be a chance from 0.01 to 0.99, not {self.restart!r}")
        if isinstance(self.attributes, str):
            problem = f"must be a list of columns, such as [{self.attributes!r}]"
            raise bad_option("attributes", problem)
        if self.attributes is not None and not len(self.attributes):
            raise bad_option("attributes", "must name at least one column")
        if self.ablation is not None and self.ablation not in ABLATIONS:
            problem = f"must be one of {', '.join(ABLATIONS)}; not {self.ablation!r}"
            raise bad_option("ablation", problem)
        if self.ablation is not None and self.method != PAPER:
            raise InputError(f"{option('ablation')} needs {option('method', PAPER)}", "ablation")

    @property
    def steps_(self) -> int:
        """The training steps that were run."""
        return max(getattr(method, "steps", 0) for method in self.model_.methods.values())

    @property
    def _task(self) -> Any:
        return self.model_.task

    @property
    def _used(self) -> list[Any]:
        return [self.model_.methods[name] for name in self.weights_]

    def _search(self, views: int) -> Search:
        return Search(self.top_k or _REFERENCES, self.restart or _RESTART, views)

    @property
    def _attributes(self) -> list[str] | None:
        return None if self.attributes is None else list(self.attributes)

    def _borrowed(self, database: Database, windows: TargetWindows) -> Iterator[pd.DataFrame]:
        """Tables `sensor, reference, score, row` of what the heaviest method that borrows takes."""
        used = [getattr(method, "newcomers", method) for method in self._used]
        solvers = [method for method in used if isinstance(method, Solver)]
        solvers = solvers or [Solver(search=self._task.search)]
        method = next((each for each in solvers if each.borrows), solvers[0])
        for chunk in database.chunks(windows, method.search):
            scores, references, _ = database.choose(chunk, method.search)
            scores, lent = method.scores(scores), references >= 0
            if not method.borrows and len(chunk):
                own = borrowing.own_readings(database.batch(chunk, method.search).episode)
                lent &= own.isnan().any(-1).any(-1, keepdim=True) & method.last_resort
            window = lent.nonzero()[:, 0]
            columns = {
                "sensor": database.ids[np.asarray(chunk.series[window])],
                "reference": database.ids[references[lent].numpy()],
                "score": (scores / scores.sum(1, keepdim=True))[lent].numpy(),
                "row": chunk.start[window].numpy(),
            }
            yield pd.DataFrame(columns)
