"""What a fit holds out, and the folds made of it."""

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Fold
from stgraph.jobs.borrowing.database import Database
from stgraph.jobs.borrowing.queries import WindowQuery
from stgraph.jobs.borrowing.samplers import Sampler
from stgraph.jobs.borrowing.task import Examples

_HELD_SHARE = 0.15
_LEAST_SERIES_TO_HOLD_OUT = 20
_VALIDATION_WINDOWS = 1536


def hold_out(database: Database, rng: np.random.Generator) -> Tensor:
    held = torch.zeros_like(database.observed)
    lenders = database.lends.nonzero()[:, 0].numpy()
    if len(lenders) >= _LEAST_SERIES_TO_HOLD_OUT:
        held[rng.choice(lenders, round(_HELD_SHARE * len(lenders)), replace=False)] = True
    else:
        held[:, int((1 - _HELD_SHARE) * database.rows) :] = True
    return held


def window_folds(data: Examples, sampler: Sampler, rng: np.random.Generator) -> list[Fold]:
    if not len(sampler):
        return []
    windows = sampler.draw(int(np.clip(len(sampler) // 2, 64, _VALIDATION_WINDOWS)), rng)
    query = WindowQuery(data.database, windows)
    series, start = (x.numpy()[:, None, None] for x in (windows.series, windows.start))
    truth, step = data.database.truth(windows).numpy(), np.arange(data.database.length)
    return [Fold(data, query, truth, series, step, series, start - start.min(), query.channel)]
