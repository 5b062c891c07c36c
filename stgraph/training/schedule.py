"""How long and how fast a network trains."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn, optim


def adamw(model: nn.Module, weight_decay: float) -> optim.Optimizer:
    return optim.AdamW(model.parameters(), weight_decay=weight_decay, fused=True)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """An optimiser with linear warm-up and cosine decay.

    Attributes:
        steps: Optimiser steps, unless time or patience runs out first.
        final_rate: The last learning rate as a share of the peak; 1 keeps it constant.
        warmup: The share of training over which the rate rises.
        clip: The largest gradient norm.
        average: Decay of a moving average of the weights, which is then what is validated and
            kept; 0 for none.
        rounds: How often to validate and checkpoint, evenly spread.
        patience: Stop after this many rounds without a better score.
        bfloat16: Whether accuracy holds in bfloat16, so that precision "auto" may use it.
        replay: False where a step calls a library that a CUDA graph cannot capture.
        optimizer: Builds the optimiser from the model and the weight decay.
    """

    steps: int
    learning_rate: float = 1e-3
    final_rate: float = 0.0
    warmup: float = 0.0
    weight_decay: float = 0.0
    clip: float = 1.0
    average: float = 0.0
    rounds: int = 10
    patience: int | None = None
    bfloat16: bool = False
    replay: bool = True
    optimizer: Callable[[nn.Module, float], optim.Optimizer] = adamw

    def rate(self, progress: float) -> float:
        """The learning rate when the share `progress` of training is done."""
        rise = min(1.0, (progress + 1 / self.steps) / self.warmup) if self.warmup else 1.0
        decay = (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * rise * (self.final_rate + (1 - self.final_rate) * decay)
