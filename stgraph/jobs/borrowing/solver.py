"""Fitted methods that complete windows, and what they do where there is nothing to borrow."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines import borrowing
from stgraph.core.method import Estimate
from stgraph.jobs.borrowing.database import Batch
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.search import Search
from stgraph.nn.episode import Episode, first_known


@dataclass(frozen=True, kw_only=True)
class Solver:
    """Subclasses give `solve`.

    Attributes:
        last_resort: Whether a series with no reading in reach, for which the method has no answer,
            gets the mean of its references rather than that of all readings.
    """

    search: Search
    last_resort: bool = True

    learned: ClassVar[bool] = False

    @property
    def borrows(self) -> bool:
        """False for a method that reads only the target."""
        return True

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def episode(self, batch: Batch) -> Episode:
        """As `solve` takes it."""
        return batch.episode

    def solve(self, episode: Episode) -> Tensor:
        """`[F, B, C, T]`: the fields of an `Estimate`, NaN where there is no answer."""
        raise NotImplementedError

    def scores(self, scores: Tensor) -> Tensor:
        """How much the method makes of references with these retrieval scores."""
        return scores

    def falls_back(self, batch: Batch) -> Tensor:
        """`[B, C, T]`."""
        episode = batch.episode
        lonely = (~episode.has_references & self.borrows).expand_as(episode.target)
        return lonely if self.learned else lonely | self.solve(episode)[0].isnan()

    def _complete(self, batch: Batch) -> tuple[Tensor, Tensor]:
        episode = batch.episode
        estimate = self.solve(self.episode(batch))
        if self.borrows:
            estimate = estimate.masked_fill(~episode.has_references, torch.nan)
        fallback = estimate[0].isnan()
        if fallback.any():
            estimate = first_known(estimate, borrowing.own_readings(episode))
            if self.last_resort:
                estimate = first_known(estimate, borrowing.weighted_references(episode))
        return (first_known(estimate, 0.0) * batch.unit + batch.offset).maximum(
            batch.floor
        ), fallback

    def complete(self, query: Query) -> np.ndarray:
        return query.gather(self.search, self._complete, self.device)

    def predict(self, query: Query) -> Estimate:
        return Estimate(*self.complete(query))
