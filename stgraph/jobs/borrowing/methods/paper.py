"""ReTime as published, and its ablations."""

from dataclasses import dataclass

from torch import Tensor

from stgraph.core.method import Method, Split, Trained
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.methods.classical import Formula
from stgraph.jobs.borrowing.methods.network import Network, WindowNetwork, build_retime
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.samplers import Sampler
from stgraph.jobs.borrowing.search import Search
from stgraph.jobs.borrowing.task import Examples
from stgraph.models.retime import ReTime
from stgraph.training.run import Run


def paper_network(channels: int, ablation: str | None) -> ReTime:
    content, temporal = ablation != "temporal-only", ablation != "content-only"
    return build_retime(channels, aligned=False, content=content, temporal=temporal)


@dataclass(frozen=True)
class Paper(Network):
    top_k: int = 10
    restart: float = 0.1
    ablation: str | None = None

    summary = "ReTime as published"
    in_default = False

    def search(self, data: Examples) -> Search:
        return Search(self.top_k, self.restart, first_order=self.ablation == "first-order")

    def build(self, data: Examples) -> WindowNetwork:
        network = paper_network(data.database.channels, self.ablation)
        return WindowNetwork(network=network, search=self.search(data))

    def sampler(self, data: Examples) -> Sampler:
        return data.sampler

    def most_steps(self, data: Examples) -> int:
        # With no first estimate to correct, it is slower to learn to forecast.
        return 3000 if isinstance(data.database, ForecastDatabase) else 2000

    def penalty(self, errors: Tensor, scale: Tensor) -> Tensor:
        return errors.square()

    def learn(self, data: Examples, run: Run) -> Formula:
        """The one ablation that has no network."""
        return Formula(rule="plain-mean", search=self.search(data))

    def fit(self, split: Split[Examples, Query], run: Run) -> Trained:
        if self.ablation == "mean-of-references":
            return Method.fit(self, split, run)
        return super().fit(split, run)
