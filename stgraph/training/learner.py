"""A network with its optimiser and averaged weights: everything that a step changes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.io.model_file import Tree
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule

Loss = Callable[[Any, Any], Tensor]


class _Objective(nn.Module):
    """DDP allows one forward pass a step, and a loss may run the network twice."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Any) -> Tensor:
        return self.loss(self.model, batch)


class Learner:
    """Trains `model` in place; `kept` is the network to validate and keep."""

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, run: Run) -> None:
        self.model, self._schedule = model, schedule
        self._objective: nn.Module = _Objective(model, loss)
        if run.distributed:
            run.join()
            self._objective = nn.parallel.DistributedDataParallel(
                self._objective, find_unused_parameters=True
            )
        self.kept = copy.deepcopy(model) if schedule.average else model
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.kept.parameters())
        self._optimizer = schedule.optimizer(model, schedule.weight_decay)

    def step(self, batch: Any, index: int, progress: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = self._schedule.rate(progress)
        self._optimizer.zero_grad()
        self._objective(batch).backward()
        nn.utils.clip_grad_norm_(self._weights, self._schedule.clip, foreach=True)
        self._optimizer.step()
        if self.kept is not self.model:
            # A short memory at first, or the average would cling to the initial weights.
            decay = min(self._schedule.average, (1 + index) / (10 + index))
            with torch.no_grad():
                torch._foreach_lerp_(self._averages, self._weights, 1 - decay)

    def state(self) -> Tree:
        moments = self._optimizer.state_dict()["state"]
        return {
            "model": self.model.state_dict(),
            "kept": self.kept.state_dict(),
            "moments": {str(index): value for index, value in moments.items()},
        }

    def restore(self, state: Tree) -> None:
        self.model.load_state_dict(state["model"])
        self.kept.load_state_dict(state["kept"])
        moments = {int(index): value for index, value in state["moments"].items()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
