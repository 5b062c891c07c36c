"""A network with its optimiser and averaged weights: everything that a step changes."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.io.model_file import Tree
from stgraph.training import ranks
from stgraph.training.batch import Pieces, to_device
from stgraph.training.precision import fast_bfloat16
from stgraph.training.replay import Replay
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule

Loss = Callable[[Any, Any], Tensor]

_STEPS_AHEAD = 2  # of a GPU, under a time limit: enough that it never idles


class _Objective(nn.Module):
    """DDP allows one forward pass a step, and a loss may run the network twice."""

    def __init__(self, model: nn.Module, loss: Loss, device: str, bfloat16: bool) -> None:
        super().__init__()
        self.model, self.loss, self.device, self.enabled = model, loss, device, bfloat16

    def forward(self, batch: Any) -> Tensor:
        # A cached cast would outlive the CUDA graph that made it.
        with torch.autocast(self.device, torch.bfloat16, self.enabled, cache_enabled=False):
            loss = self.loss(self.model, batch)
        if not ranks.distributed():
            return loss
        # DDP waits for the gradient of every weight, so each joins the loss by an empty sum.
        return loss + torch.cat([weight.flatten()[:0] for weight in self.parameters()]).sum()


class Learner:
    """Trains `model` in place; `kept` is the network to validate and keep."""

    def __init__(self, model: nn.Module, loss: Loss, schedule: Schedule, run: Run) -> None:
        self.model, self._schedule, self._device = model, schedule, run.device
        bfloat16 = run.precision == "bfloat16" or (
            run.precision == "auto" and schedule.bfloat16 and fast_bfloat16(run.device)
        )
        self._objective: Any = _Objective(model, loss, run.device.type, bfloat16)
        if ranks.distributed():
            ranks.join(run.device)
            self._objective = nn.parallel.DistributedDataParallel(self._objective)
        self.kept = copy.deepcopy(model) if schedule.average else model
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.kept.parameters())
        self._optimizer = schedule.optimizer(model, schedule.weight_decay)
        on_gpu = run.device.type == "cuda"
        # Only a fused optimiser reads its rate from the device.
        fused = all(group.get("fused") for group in self._optimizer.param_groups)
        self.replay: Replay | None = None
        if on_gpu and fused and schedule.replay and not ranks.distributed():
            self.replay = Replay(run.device)
        self._paced = on_gpu and run.max_time is not None
        self._queued: deque[torch.cuda.Event] = deque()

    def step(self, batch: Any, index: int, progress: float) -> None:
        # A short memory at first, or the average would cling to the initial weights.
        decay = min(self._schedule.average, (1 + index) / (10 + index))
        rates = self._schedule.rate(progress), 1 - decay
        if self.replay is None:
            self._update((to_device(batch, self._device), rates))
        else:
            as_tensor = torch.tensor(rates, dtype=torch.float32, device="cpu")
            self.replay(self._update, (batch, as_tensor))
        if self._paced:
            # The host could queue minutes of steps at once, and the clock would not know.
            self._queued.append(torch.cuda.current_stream(self._device).record_event())
            if len(self._queued) > _STEPS_AHEAD:
                self._queued.popleft().synchronize()

    def _update(self, inputs: tuple[Any, Any]) -> None:
        """The whole step. The learning and averaging rates are numbers, or on the device."""
        batch, (rate, averaging) = inputs
        self._differentiate(batch)
        capturing = self.replay is not None and torch.cuda.is_current_stream_capturing()
        for group in self._optimizer.param_groups:
            group["lr"], group["capturable"] = rate, capturing
        self._optimizer.step()
        if self.kept is not self.model:
            self._average(averaging)

    def _differentiate(self, batch: Any) -> None:
        self._optimizer.zero_grad()
        *earlier, last = batch if isinstance(batch, Pieces) else [batch]
        # Ranks share their gradients once a step: their batches may differ in pieces.
        with self._objective.no_sync() if ranks.distributed() else contextlib.nullcontext():
            for piece in earlier:
                self._objective(piece).backward()
        self._objective(last).backward()
        nn.utils.clip_grad_norm_(self._weights, self._schedule.clip, foreach=True)

    @torch.no_grad()
    def _average(self, rate: float | Tensor) -> None:
        if isinstance(rate, Tensor):  # which `_foreach_lerp_` would read back to the host
            moves = torch._foreach_sub(self._weights, self._averages)
            torch._foreach_mul_(moves, rate)
            torch._foreach_add_(self._averages, moves)
        else:
            torch._foreach_lerp_(self._averages, self._weights, rate)

    def close(self) -> None:
        """Free the gradients and CUDA graphs now, even if a traceback keeps this object."""
        self.model.zero_grad()
        if self.replay is not None:
            self.replay.close()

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
