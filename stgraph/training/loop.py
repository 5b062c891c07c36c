"""The training loop: progress, validation, early stopping, the time limit, Ctrl-C and resuming."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from stgraph.errors import bad_option
from stgraph.training import memory
from stgraph.training.clock import Clock
from stgraph.training.learner import Learner
from stgraph.training.progress import Report, showing_progress
from stgraph.training.ranks import largest, rank
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

Model = TypeVar("Model", bound=nn.Module)

_LATEST_FIRST_VALIDATION = 0.25  # of a time limit: it shows how much to leave for the last


@dataclass
class History:
    """What a training stage did. `scores` holds `[step, validation score]` pairs."""

    steps: int = 0
    progress: float = 0.0
    scores: list[list[float]] = field(default_factory=list)
    best_step: int = 0
    best_score: float = math.inf
    rounds_since_best: int = 0


class _Judge:
    """Validates `kept`, and remembers the weights that scored best."""

    def __init__(self, kept: nn.Module, validate: Callable[[Any], float] | None) -> None:
        self._kept, self._validate = kept, validate
        self.history = History()
        self.best = self.weights()

    def weights(self) -> dict[str, Any]:
        return copy.deepcopy(self._kept.state_dict())

    def measure(self) -> float:
        if self._validate is None:
            return 0.0
        with full_precision():
            return largest(float(self._validate(self._kept.eval())))

    def open(self) -> None:
        """Score the initial weights, whether or not `kept` has moved on from them."""
        now = self.weights()
        self._kept.load_state_dict(self.best)
        try:
            score = self.measure()
        finally:
            self._kept.load_state_dict(now)
        self.history.best_score = math.inf if math.isnan(score) else score
        if self._validate is not None:
            self.history.scores.append([0, score])

    def close_round(self, score: float) -> None:
        history = self.history
        if self._validate is not None:
            history.scores.append([history.steps, score])
        history.rounds_since_best += 1
        better = self._validate is None or score < history.best_score
        if better and nn.utils.get_total_norm(self._kept.parameters()).isfinite():
            self.best = self.weights()
            history.best_step, history.best_score = history.steps, score
            history.rounds_since_best = 0

    def note(self) -> str:
        best = self.history.best_score
        return f", best validation score {best:.4g}" if self.history.scores else ""


def train(
    model: Model,
    batches: Callable[[int, np.random.Generator], Any],
    loss: Callable[[Model, Any], Tensor],
    validate: Callable[[Model], float] | None,
    schedule: Schedule,
    run: Run,
    *,
    stage: str = "training",
    time_share: float = 1.0,
) -> History:
    """Train `model`, and leave it in eval mode with the weights that validated best.

    The initial weights compete too, so validation can choose "no training". Under a time limit
    the schedule is compressed, so that the rate has decayed when time is up; validations are
    fewer if they are slow, and that of the initial weights is left out if it does not fit.

    Args:
        batches: Gives the batch of a step. It must depend on its two arguments alone, which is
            what lets a resumed fit reach the same result. Its tensors are moved to the
            device. On a GPU, steps on batches of equal shapes are replayed as a CUDA graph, so
            `loss` must read nothing back, and take all that varies from the batch.
        validate: A score to minimise, run in eval mode. With None the last weights are kept.
        stage: The name on the progress bar and in the checkpoint, unique within one fit.
        time_share: How much of the run's remaining time this stage may take.
    """
    run.has_trained = True
    memory.keep_freed_pages()
    with contextlib.closing(Learner(model, loss, schedule, run)) as learner:
        judge = _Judge(learner.kept, validate)
        saved = run.checkpoint.get(stage) if run.checkpoint else None
        done = saved["history"]["steps"] if saved else 0
        if largest(done) != -largest(-done):
            raise bad_option("checkpoint", "must be on a disk that every process reads")
        if saved:
            learner.restore(saved["learner"])
            judge.history, judge.best = History(**saved["history"]), saved["best"]
        clock = Clock(run, time_share, judge.history.progress)
        try:
            with showing_progress(stage, judge.history.progress, visible=run.verbose) as report:
                for _ in _rounds(learner, judge, batches, schedule, run, clock, report):
                    if run.checkpoint and not run.interrupted:
                        state = {"history": vars(judge.history), "best": judge.best}
                        run.checkpoint.put(stage, state | {"learner": learner.state()})
        except KeyboardInterrupt:
            run.interrupted = True
            judge.close_round(judge.measure())
    model.load_state_dict(judge.best)
    model.eval()
    return judge.history


def _rounds(
    learner: Learner,
    judge: _Judge,
    batches: Callable[[int, np.random.Generator], Any],
    schedule: Schedule,
    run: Run,
    clock: Clock,
    report: Report,
) -> Iterator[None]:
    """Train, yielding after each validation."""
    history, patience = judge.history, schedule.patience or math.inf
    # Under a time limit training comes first, or a slow validation could use up all of it.
    postponed = clock.limited and schedule.steps > 0 and not history.steps
    if not postponed and not history.steps:
        judge.open()
    while schedule.steps and history.progress < 1 and history.rounds_since_best < patience:
        if clock.progress() >= 1:
            break
        goal = (math.floor(history.progress * schedule.rounds + 1e-9) + 1) / schedule.rounds
        if (shortest := clock.shortest_round()) > 1 / schedule.rounds:
            goal = history.progress + shortest
            goal = goal if goal + shortest / 2 < 1 else 1.0
        # Seeding each round spares the checkpoint one random state per rank.
        run.seed_torch(history.steps, rank(), 0)
        learner.model.train()
        while history.progress < goal - 1e-12:
            began = time.monotonic()
            batch = batches(history.steps, run.rng(history.steps, rank()))
            learner.step(batch, history.steps, history.progress)
            history.steps += 1
            by_time = clock.progress(began)
            history.progress = min(1.0, max(history.steps / schedule.steps, by_time))
            report(history.progress, judge.note())
            if postponed and by_time >= _LATEST_FIRST_VALIDATION:
                break
        began = time.monotonic()
        score = judge.measure()
        clock.validation_seconds = time.monotonic() - began
        if postponed and clock.affords_validation():
            judge.open()
        postponed = False
        judge.close_round(score)
        yield
