"""What the networks' training shares: a pool of examples on the device, the loss and the score."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.core.method import TAIL, Fold
from stgraph.training.ranks import rank
from stgraph.training.run import Run

POOL_BYTES = 200 * 2**20
_POOL_TIME_SHARE = 0.3
_TAIL_WEIGHT = 0.3


def fill_pool(parts: Iterable[Sequence[Tensor]], wanted: int, run: Run) -> list[Tensor]:
    """Join `parts` on the device, up to `wanted` examples or as many as memory and time allow."""
    pool: list[Tensor] = []
    count, reserve = 0, run.seconds_left() * (1 - _POOL_TIME_SHARE)
    for part in parts:
        if not pool:
            wanted = min(wanted, POOL_BYTES // sum(x[0].nbytes for x in part) + 1)
            pool = [x.new_empty((wanted, *x.shape[1:])) for x in part]
        size = min(len(part[0]), wanted - count)
        for whole, x in zip(pool, part, strict=True):
            whole[count : count + size] = x[:size]
        count += size
        if count == wanted or run.seconds_left() < reserve:
            break
    return [whole[:count].to(run.device) for whole in pool]


def draws(
    pool: Sequence[Tensor], size: int, run: Run
) -> Callable[[int, np.random.Generator], Tensor]:
    """For `train`: a batch is `size` positions in the pool, each met once in a pass."""
    count = len(pool[0])

    @lru_cache(1)
    def order(number: int) -> np.ndarray:
        return run.rng(5, number, rank()).permutation(count)

    def batch(step: int, rng: np.random.Generator) -> Tensor:
        number, first = divmod(step * size, count)
        return torch.from_numpy(order(number).take(first + np.arange(size), mode="wrap"))

    return batch


def quantile_loss(errors: Tensor) -> Tensor:
    """Of the truth less the median, the lower and the upper quantile, along the first axis."""
    median, low, high = errors
    tails = torch.maximum(TAIL * low, (TAIL - 1) * low) + torch.maximum(
        (1 - TAIL) * high, -TAIL * high
    )
    return median.abs() / 2 + _TAIL_WEIGHT * tails


def squared_loss(error: Tensor, reach: float) -> Tensor:
    """Linear beyond `reach`, which is far enough out to leave a mean all but unbiased."""
    return 2 * F.huber_loss(error, torch.zeros_like(error), reduction="none", delta=reach)


def validator(fitted: Any, folds: Sequence[Fold], *, squared: bool) -> Callable[..., float] | None:
    """For `train`: the first channel's RMSE or MAE, of `fitted` with another `network`."""

    def validate(network: nn.Module) -> float:
        total = count = 0.0
        for fold in folds:
            estimate = replace(fitted, network=network).predict(fold.query)
            error = fold.weight * ((estimate.mean if squared else estimate.centre) - fold.truth)
            error = error[~np.isnan(fold.truth) & (fold.channel == 0)]
            total, count = total + (np.abs(error) ** (1 + squared)).sum(), count + error.size
        return float((total / max(count, 1)) ** (1 / (1 + squared)))

    return validate if folds else None
