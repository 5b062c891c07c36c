"""A network with its optimiser and averaged weights: everything that a step changes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.io.model_file import Tree
from stgraph.training import ranks
from stgraph.training.batch import Pieces, map_tensors
from stgraph.training.precision import fast_bfloat16
from stgraph.training.replay import Recorder, Replay
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule

Loss = Callable[[Any, Any], Tensor]


class _Objective(nn.Module):
    """DDP allows one forward pass a step, and a loss may run the network twice."""

    def __init__(self, model: nn.Module, loss: Loss, device: str, bfloat16: bool) -> None:
        super().__init__()
        self.model, self.loss, self.device, self.enabled = model, loss, device, bfloat16

    def forward(self, batch: Any) -> Tensor:
        # A cached cast would outlive the CUDA graph that made it.
        with torch.autocast(self.device, torch.bfloat16, self.enabled, cache_enabled=False):
            return self.loss(self.model, batch)


class Learner:
    """Trains `model` in place; `kept` is the network to validate and keep."""

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, run: Run) -> None:
        self.model, self._schedule, self._device = model, schedule, run.device
        bfloat16 = run.precision == "bfloat16" or (
            run.precision == "auto" and schedule.bfloat16 and fast_bfloat16(run.device)
        )
        self._objective: nn.Module = _Objective(model, loss, run.device.type, bfloat16)
        if ranks.distributed():
            ranks.join(run.device)
            self._objective = nn.parallel.DistributedDataParallel(
                self._objective, find_unused_parameters=True
            )
        self.kept = copy.deepcopy(model) if schedule.average else model
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.kept.parameters())
        self._optimizer = schedule.optimizer(model, schedule.weight_decay)
        self.replay: Replay | None = None
        if run.device.type == "cuda" and schedule.replay and not ranks.distributed():
            self.replay = Replay(self._differentiate, self._weights, Recorder(run.device))

    def _differentiate(self, batch: Any) -> None:
        self._optimizer.zero_grad()
        for piece in batch if isinstance(batch, Pieces) else [batch]:
            self._objective(map_tensors(lambda x: x.to(self._device), piece)).backward()
        nn.utils.clip_grad_norm_(self._weights, self._schedule.clip, foreach=True)

    def step(self, batch: Any, index: int, progress: float) -> None:
        """The optimiser's few launches queue up behind a replay, so any optimiser will do."""
        (self.replay or self._differentiate)(batch)
        for group in self._optimizer.param_groups:
            group["lr"] = self._schedule.rate(progress)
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
