"""The training loop: progress, validation, early stopping, the time limit, Ctrl-C and resuming."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from rich import progress as bars
from rich.console import Console
from torch import Tensor, nn

from stgraph.errors import InputError
from stgraph.training.learner import Learner
from stgraph.training.ranks import largest, rank
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

Model = TypeVar("Model", bound=nn.Module)


@dataclass
class History:
    """What a training stage did. `scores` holds `[step, validation score]` pairs."""

    steps: int = 0
    progress: float = 0.0
    scores: list[list[float]] = field(default_factory=list)
    best_step: int = 0
    best_score: float = math.inf
    rounds_since_best: int = 0


def _progress_bar(visible: bool) -> bars.Progress:
    console = Console(stderr=True)
    return bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left{task.fields[note]}"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (visible and (console.is_terminal or console.is_jupyter)),
    )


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
    the schedule is compressed, so that the rate has decayed when time is up.

    Args:
        batches: Gives the batch of a step. It must depend on its two arguments alone, which is
            what lets a resumed fit reach the same result. Its tensors are moved to the
            device; on a GPU, batches of equal shapes are replayed as a CUDA graph.
        validate: A score to minimise, run in eval mode. With None the last weights are kept.
        stage: The name on the progress bar and in the checkpoint, unique within one fit.
        time_share: How much of the run's remaining time this stage may take.
    """
    learner = Learner(model, loss, schedule, run)
    started, allowed = time.monotonic(), run.seconds_left() * time_share
    history = History()
    best: dict[str, Any] = {}
    validation_seconds = 0.0

    def end_round() -> None:
        nonlocal best, validation_seconds
        score = 0.0
        if validate is not None:
            before = time.monotonic()
            with full_precision():
                score = largest(float(validate(learner.kept.eval())))  # type: ignore[arg-type]
            validation_seconds = time.monotonic() - before
            history.scores.append([history.steps, score])
        finite = all(weight.isfinite().all() for weight in learner.kept.parameters())
        history.rounds_since_best += 1
        if not best or (finite and (validate is None or score < history.best_score)):
            best = copy.deepcopy(learner.kept.state_dict())
            history.best_step, history.rounds_since_best = history.steps, 0
            history.best_score = math.inf if math.isnan(score) else score

    def clock(resumed_at: float) -> float:
        usable = allowed - validation_seconds
        spent = (time.monotonic() - started) / usable if usable > 0 else 1.0
        share = largest(math.inf if run.interrupted else resumed_at + (1 - resumed_at) * spent)
        run.interrupted |= share == math.inf
        return share

    saved = run.checkpoint.get(stage) if run.checkpoint else None
    done = saved["history"]["steps"] if saved else 0
    if largest(done) != -largest(-done):
        raise InputError("checkpoint must be on a disk that every process reads")
    if saved:
        learner.restore(saved["learner"])
        history, best = History(**saved["history"]), saved["best"]
    else:
        end_round()
    resumed_at, patience = history.progress, schedule.patience or math.inf

    with _progress_bar(run.verbose) as bar, run.deferring_ctrl_c():
        task = bar.add_task(stage, total=1.0, note="")
        try:
            while schedule.steps and history.progress < 1 and history.rounds_since_best < patience:
                if clock(resumed_at) >= 1:
                    break
                goal = (math.floor(history.progress * schedule.rounds + 1e-9) + 1) / schedule.rounds
                # Seeding each round spares the checkpoint one random state per rank.
                run.seed_torch(history.steps, rank(), 0)
                model.train()
                while history.progress < goal - 1e-12:
                    batch = batches(history.steps, run.rng(history.steps, rank()))
                    learner.step(batch, history.steps, history.progress)
                    history.steps += 1
                    history.progress = min(
                        1.0, max(history.steps / schedule.steps, clock(resumed_at))
                    )
                    bar.update(task, completed=history.progress)
                end_round()
                if validate is not None:
                    bar.update(task, note=f", best validation score {history.best_score:.4g}")
                if run.checkpoint and not run.interrupted:
                    state = {"learner": learner.state(), "history": vars(history), "best": best}
                    run.checkpoint.put(stage, state)
        except KeyboardInterrupt:
            run.interrupted = True
            end_round()
    model.load_state_dict(best)
    model.zero_grad()
    model.eval()
    return history
