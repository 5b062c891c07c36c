"""What a job gives the engine: a task, which splits the data, and methods, which estimate.

`D` is the job's training data and `Q` its query, which asks for an array of cells.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from stgraph.errors import InputError
from stgraph.training.run import Run

D = TypeVar("D")
Q = TypeVar("Q")
Q_in = TypeVar("Q_in", contravariant=True)

TAIL = 0.1
"""A method that learns quantiles gives those at `TAIL` and at `1 - TAIL`."""


@dataclass(frozen=True)
class Estimate:
    """What a method says of each cell, in the user's units. The arrays are finite, of one shape.

    Attributes:
        median, low, high: Quantiles, where the method learns them.
        disagreement: Of a blend: how far its methods lie from it.
    """

    mean: np.ndarray
    median: np.ndarray | None = None
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    disagreement: np.ndarray | None = None

    @property
    def centre(self) -> np.ndarray:
        return self.mean if self.median is None else self.median

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Estimate":
        parts: dict[str, Any] = {k: v if v is None else change(v) for k, v in vars(self).items()}
        return Estimate(**parts)

    @classmethod
    def join(cls, parts: Sequence["Estimate"], axis: int = 0) -> "Estimate":
        names = [name for name, value in vars(parts[0]).items() if value is not None]
        return cls(**{n: np.concatenate([vars(part)[n] for part in parts], axis) for n in names})


@dataclass(frozen=True)
class Cells:
    """What is known of a query's cells whatever the method. Arrays broadcast to their shape.

    Attributes:
        spread: The size of error to expect, in the user's units, up to a factor. It is 0 for a
            cell that is a reading, which then comes back unchanged.
        hints: Numbers on which the logarithm of that factor may depend, such as that of the lead.
            Those named "spread" and "level" replace the two that depend on the user's units.
        groups: Whole numbers from 0, such as the sensor's, each with a factor of its own; -1 for
            a cell in no group.
        flags: By word, the cells that get it. A later word wins.
        lowest, highest: Of the readings that the query could read. A limit that was inferred in
            the fit does not hold where these pass it.
        noise: The standard deviation of a further error, which the held-out cells did not have.
    """

    spread: Any = 1.0
    hints: Mapping[str, np.ndarray] = field(default_factory=dict)
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    flags: Mapping[str, np.ndarray] = field(default_factory=dict)
    lowest: Any = np.inf
    highest: Any = -np.inf
    noise: Any = 0.0

    def each(self, change: Callable[[Any], Any]) -> "Cells":
        """With `change` applied to each array or number."""
        changed = {
            name: {key: change(x) for key, x in value.items()}
            if isinstance(value, Mapping)
            else change(value)
            for name, value in vars(self).items()
        }
        return Cells(**changed)

    def map(self, change: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> "Cells":
        """As `each`, once they are broadcast to `shape`."""
        return self.each(lambda values: change(np.broadcast_to(values, shape)))

    @classmethod
    def join(cls, parts: Sequence["Cells"], axis: int = 0) -> "Cells":
        """Of parts whose arrays have their full shape, as after `map`."""

        def each(values: list[Any]) -> Any:
            if isinstance(values[0], Mapping):
                return {name: each([value[name] for value in values]) for name in values[0]}
            return np.concatenate(values, axis)

        return cls(**{name: each([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def flagged(self, **flags: np.ndarray) -> "Cells":
        return replace(self, flags={**self.flags, **flags})


@dataclass(frozen=True)
class Fold(Generic[D, Q]):
    """Data to learn from, and a query whose answer they do not hold.

    The keys are whole numbers that broadcast to `truth`.

    Attributes:
        truth: NaN where a cell is not scored.
        unit: Cells of one unit, such as a sensor or a stretch of time, count as one piece of
            evidence. Units are numbered across all folds.
        case: Cells of one case in one fold were estimated together, as from one origin. Their
            errors' correlation between steps and between sensors sets the intervals of totals.
        weight: How much each cell counts towards the blend.
    """

    data: D
    query: Q
    truth: np.ndarray
    unit: Any
    step: Any
    sensor: Any
    case: Any = 0
    channel: Any = 0
    weight: Any = 1.0


@dataclass(frozen=True)
class Split(Generic[D, Q]):
    """All the training data, and the folds made of them. Folds may share their `data`."""

    data: D
    folds: Sequence[Fold[D, Q]]


class Fitted(Protocol[Q_in]):
    """What a method learned. It is a `record`, so that it can be saved."""

    def predict(self, query: Q_in) -> Estimate: ...


class Trained(NamedTuple):
    """A method's estimates for each fold, and a way to get the model of all the data.

    `finish` is called only if that model is needed.
    """

    held_out: list[Estimate]
    finish: Callable[[], Fitted]


class NotApplicable(InputError):
    """A method cannot run on these data. The default leaves it out."""


@dataclass(frozen=True)
class Method(Generic[D, Q]):
    """A way to estimate. Its fields are filled from the estimator's options of the same names.

    Attributes:
        summary: A few words for the report.
        baseline: Whether it is scored in every fit. Others run if named, or if `in_default`.
        prior: Its share of the blend where the held-out cells say nothing, before normalising.
        least_weight: With less than this it is dropped from the blend.
        always_kept: Whether the model holds it even then, as there is more to read from it.
        biased: Whether `Estimate.mean` is only a stand-in, which held-out errors should correct.
    """

    summary: ClassVar[str]
    baseline: ClassVar[bool] = True
    in_default: ClassVar[bool] = True
    prior: ClassVar[float] = 0.0
    least_weight: ClassVar[float] = 0.04
    always_kept: ClassVar[bool] = False
    biased: ClassVar[bool] = False

    def learn(self, data: D, run: Run) -> Fitted[Q]:
        """Learn from `data` alone."""
        raise NotImplementedError

    def fit(self, split: Split[D, Q], run: Run) -> Trained:
        """Learn once for each fold. A network overrides this, as it also stops on the folds."""
        models: dict[int, Fitted[Q]] = {}

        def model(data: D) -> Fitted[Q]:
            if id(data) not in models:
                models[id(data)] = self.learn(data, run)
            return models[id(data)]

        if not split.folds:
            model(split.data)  # it may not apply
        held_out = [model(fold.data).predict(fold.query) for fold in split.folds]
        return Trained(held_out, lambda: model(split.data))


class Task(Generic[Q]):
    """What a fitted job knows apart from its methods. It is a `record`, so that it can be saved.

    Attributes:
        metric: "MAE" or "RMSE": what validation prints, and the blend mostly minimises.
        confidence: How sure the held-out units must be of a gain before the blend leaves the
            methods' priors.
        looks_ahead: Whether it estimates later rows, which need not share the held-out ones' bias.
    """

    metric: ClassVar[str] = "MAE"
    confidence: ClassVar[float] = 0.8
    looks_ahead: ClassVar[bool] = False

    def cells(self, query: Q) -> Cells:
        raise NotImplementedError

    def answer(
        self, methods: Mapping[str, Fitted[Q]], query: Q
    ) -> tuple[dict[str, Estimate], Cells]:
        """Each method's estimate, and the cells. A task may override this to work in pieces."""
        return {name: method.predict(query) for name, method in methods.items()}, self.cells(query)
