"""How a method that takes some time keeps to `max_time`."""

from dataclasses import dataclass

from stgraph.core.method import Fitted, Method, NotApplicable, Split, Trained
from stgraph.core.model import DEFAULT
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.training.run import Run


@dataclass(frozen=True)
class Timed(Method[TrainingData, Query]):
    """Runs if it was asked for or there is time, and learns the held-out rows if there still is."""

    method: str = DEFAULT

    def require_time(self, run: Run, share: float) -> None:
        if self.method == DEFAULT and run.out_of_time(share):
            raise NotApplicable("too little time is left")

    def fit(self, split: Split[TrainingData, Query], run: Run) -> Trained:
        if not split.folds:
            return super().fit(split, run)
        self.require_time(run, 1.5)
        (fold,) = split.folds
        early = self.learn(fold.data, run)

        def finish() -> Fitted[Query]:
            late = run.max_time is not None and not run.seconds_left()
            return early if late else self.learn(split.data, run)

        return Trained([early.predict(fold.query)], finish)
