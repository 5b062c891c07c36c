"""What one fit shares between its stages: clock, seed, device, rank and checkpoint."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch

from stgraph.errors import bad_option
from stgraph.native.settings import overriding
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.ranks import distributed, join, largest
from stgraph.training.signals import handling

_turns: dict[int, threading.RLock] = {}  # by process, as a forked one must not wait for its parent


def pick_device(name: str | torch.device) -> torch.device:
    """Resolve "auto" to this process's GPU where there is one, and check any other name."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise bad_option("device", f"must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda":
        if device.index is None and "LOCAL_RANK" in os.environ:
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if (device.index or 0) >= torch.cuda.device_count():
            raise bad_option(
                "device", f"cannot be {name}: torch sees {torch.cuda.device_count()} GPUs"
            )
    return device


@contextmanager
def full_precision() -> Iterator[None]:
    """Predict without gradients, autocast or TF32, so that all devices agree."""
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    device = "cuda" if torch.cuda.is_initialized() else "cpu"
    with (
        overriding(matmul, "fp32_precision", "ieee"),
        overriding(conv, "fp32_precision", "ieee"),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast(device, enabled=False),
    ):
        yield


@dataclass
class Run:
    """One fit. The clock of `max_time` starts when this is made."""

    seed: int = 0
    device: torch.device = torch.device("cpu")
    max_time: float | None = None
    verbose: bool = False
    precision: str = "auto"
    checkpoint: Checkpoint | None = None
    interrupted: bool = False
    started: float = field(default_factory=time.monotonic)
    has_trained: bool = field(default=False, init=False)

    def seconds_left(self) -> float:
        if self.interrupted:
            return 0.0
        if self.max_time is None:
            return math.inf
        return max(0.0, self.started + self.max_time - time.monotonic())

    def short_of_time(self, share: float) -> bool:
        """Whether the time left is at most `share` of that spent, which shows the data's size."""
        return self.seconds_left() <= share * (time.monotonic() - self.started)

    def out_of_time(self, share: float = 0.0) -> bool:
        """As `short_of_time`, to skip training. All ranks must ask, and all get one answer."""
        if distributed():
            join(self.device)
        return bool(largest(self.short_of_time(share)))

    def rng(self, *stream: int) -> np.random.Generator:
        """A generator that depends only on the seed and `stream`: the same on every rank."""
        return np.random.default_rng([self.seed, len(stream), *stream])

    def seed_torch(self, *stream: int) -> None:
        seed = int(self.rng(*stream).integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Surrounds the fit: seeds torch, handles signals, and restores both afterwards.

        Torch has one generator for the process, so fits in several threads take turns.
        """
        devices = [self.device] if self.device.type == "cuda" else []
        asked = time.monotonic()
        with (
            _turns.setdefault(os.getpid(), threading.RLock()),
            handling(signal.SIGINT, self._stop),
            handling(signal.SIGTERM, self._stop),
            torch.random.fork_rng(devices),
            torch.enable_grad(),
        ):
            self.started += time.monotonic() - asked
            self.seed_torch()
            yield

    def _stop(self, number: int, _: object) -> None:
        """Once there is training to lose, finish early. Before that, or if pressed twice, raise."""
        # A rank that left a step would hang the others, and SIGTERM often comes twice.
        insists = self.interrupted and number == signal.SIGINT and not distributed()
        self.interrupted = True
        if insists or not self.has_trained:
            raise KeyboardInterrupt
