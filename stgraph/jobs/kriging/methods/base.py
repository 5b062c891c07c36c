"""What the Kriger asks of its methods, beyond what the engine does."""

from dataclasses import dataclass
from typing import ClassVar

from stgraph.baselines.layout import SiteLayout
from stgraph.core.method import Estimate, Method
from stgraph.jobs.kriging.query import Query, Sample


@dataclass(frozen=True)
class KrigingMethod(Method[Sample, Query]):
    """A way to estimate places.

    Attributes:
        uses_covariates: Whether it reads covariates and known inputs.
        uses_edges: Whether it reads the edges, where the fit had some.
        joint: Whether an estimate depends on the other places, so that all are asked for at once.
        most_folds: How many folds of sensors a fit of this method holds out.
    """

    # A few dozen sensors cannot settle a small share, and each method costs a pass over the places.
    least_weight: ClassVar[float] = 0.2
    uses_covariates: ClassVar[bool] = False
    uses_edges: ClassVar[bool] = False
    joint: ClassVar[bool] = False
    most_folds: ClassVar[int | None] = None

    @classmethod
    def check(cls, layout: SiteLayout) -> None:
        """Refuse sensors and places that the method cannot take."""


class FittedMethod:
    """What a method learned.

    Attributes:
        follows_edges: Whether it relies on edges, so that a place without one is unsupported.
    """

    follows_edges: bool = False

    def predict(self, query: Query) -> Estimate:
        raise NotImplementedError
