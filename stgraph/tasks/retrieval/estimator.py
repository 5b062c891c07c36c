"""The fit that `ColdStart` and `Imputer` share: hide known readings, and learn to restore them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from stgraph.baselines import borrowing
from stgraph.data.metrics import Errors
from stgraph.data.relations import attribute_table
from stgraph.data.sensor_data import SensorData
from stgraph.data.sizes import SizeModel
from stgraph.errors import InputError
from stgraph.io.model_file import Tree
from stgraph.models.retime import ReTime
from stgraph.nn.episode import Episode, first_known
from stgraph.tasks.base import Estimator, check_count
from stgraph.tasks.intervals import Calibration
from stgraph.tasks.results import long_table
from stgraph.tasks.retrieval.database import Batch, Database, Search, Windows
from stgraph.tasks.retrieval.uncertainty import Uncertainty
from stgraph.tasks.retrieval.units import Units
from stgraph.training.loop import train
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

PAPER = "retime-paper"
ABLATIONS = ("temporal-only", "content-only", "first-order", "mean-of-references")
LONGEST_SPAN = 336
_VALIDATION_WINDOWS = 1536


class Lessons(Protocol):
    """A source of windows whose hidden cells are known."""

    def __len__(self) -> int: ...

    def draw(self, count: int, rng: np.random.Generator) -> Windows: ...


class Answer(NamedTuple):
    """Estimates `[B, C, T]` in original units, and which of them had to fall back."""

    estimate: Tensor
    fallback: Tensor


@dataclass(kw_only=True, eq=False)
class RetrievalEstimator(Estimator):
    """Options of the jobs that borrow from related series.

    Attributes:
        top_k: How many series to borrow from.
        restart: The random walk's chance to return to the target; higher keeps references nearer.
        attributes: Columns of the sensor table by which to relate series, ahead of edges and
            coordinates.
        ablation: With `method="retime-paper"`, one of `ABLATIONS`.
        network_: The trained `ReTime`, or None for a classical method.
        steps_: The training steps that were run.
    """

    top_k: int | None = None
    restart: float | None = None
    attributes: Sequence[str] | None = None
    ablation: str | None = None

    classical: ClassVar[tuple[str, ...]]
    metric: ClassVar[str]
    last_resort: ClassVar[str]  # for a series with nothing to borrow from
    unvalidated: ClassVar[str]  # for data too small to hold anything out

    def _prepare(self, data: SensorData, run: Run) -> tuple[Database, Lessons, Lessons]:
        """The database of a fit, with its training and validation lessons."""
        raise NotImplementedError

    @property
    def _views(self) -> int:
        return 1

    @property
    def _most_steps(self) -> int:
        return 2000

    def check_options(self) -> None:
        super().check_options()
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1, 64)
        if self.restart is not None and not (
            isinstance(self.restart, Real) and 0.01 <= self.restart <= 0.99
        ):
            raise InputError(f"restart must be a chance from 0.01 to 0.99, not {self.restart!r}")
        if isinstance(self.attributes, str):
            raise InputError(f"attributes must be a list of columns, such as [{self.attributes!r}]")
        if self.attributes is not None and not len(self.attributes):
            raise InputError("attributes must name at least one column")
        if self.ablation is not None and self.ablation not in ABLATIONS:
            raise InputError(f"ablation must be one of {', '.join(ABLATIONS)}: {self.ablation!r}")
        if self.ablation is not None and self.method != PAPER:
            raise InputError(f'ablation needs method="{PAPER}"')

    def _check_data(self, data: SensorData) -> None:
        super()._check_data(data)
        if np.isinf(data.values).any():
            sensor = data.ids[np.isinf(data.values).any((0, 2)).argmax()]
            raise InputError(f"sensor {sensor!r} has an infinite reading")

    def _check_like_fit(self, data: SensorData) -> None:
        self._check_fitted()
        self._check_data(data)
        several = max(len(data.channels), len(self.channels_)) > 1
        if several and data.channels != self.channels_:
            raise InputError(
                f"the model was fitted on the channels {', '.join(self.channels_)}, "
                f"not {', '.join(data.channels)}"
            )

    def _resolve(self) -> dict[str, Any]:
        """The options whose defaults depend on others. They are saved, so defaults may change."""
        paper = self.method == PAPER
        return {
            "top_k": self.top_k or (10 if paper else 12),
            "restart": self.restart or (0.1 if paper else 0.4),
        }

    def _search(self, *, correlation: bool) -> Search:
        return Search(
            references=self.settings_["top_k"],
            restart=self.settings_["restart"],
            attributes=self.attributes,
            first_order=self.ablation == "first-order",
            correlation=correlation,
        )

    @property
    def _own_method(self) -> str:
        """The name under which `method` is scored."""
        if self.ablation == "mean-of-references":
            return "plain-mean"
        return "network" if self.method == "default" else self.method

    @property
    def _compared(self) -> list[str]:
        own = [] if self._own_method in self.classical else [self._own_method]
        return [*self.classical, *own]

    def _new_network(self) -> ReTime | None:
        if self._own_method in borrowing.METHODS:
            return None
        network = ReTime(
            len(self.channels_),
            self._views,
            aligned=self.method != PAPER,
            content=self.ablation != "temporal-only",
            temporal=self.ablation != "content-only",
        )
        return network.to(self._device).eval()

    def _fit(self, data: SensorData, run: Run) -> tuple[dict[str, float], str]:
        for channel, values in zip(data.channels, data.values.T, strict=True):
            if np.isnan(values).all():
                raise InputError(f"there are no readings of {channel!r}")
        self.channels_, self.settings_ = data.channels, self._resolve()
        self.units_ = Units.fit(data.values, attribute_table(data, data.ids, self.attributes))
        database, training, validation = self._prepare(data, run)
        held: list[Batch] = []
        if len(validation):
            count = int(np.clip(len(validation) // 2, 64, _VALIDATION_WINDOWS))
            held = list(database.batches(validation.draw(count, run.rng(1))))
        self.network_, self.steps_ = self._new_network(), 0
        if self.network_ is not None and len(training):
            self._train(self.network_, database, training, held, run)
        elif self.method == PAPER and self.network_ is not None:
            raise InputError(f"{len(data.times)} rows are too few to train {PAPER} on")

        scores = {name: self._score(name, held, self.network_) for name in self._compared}
        chosen = self._own_method
        if self.method == "default":
            ranking = pd.Series(scores).dropna()
            chosen = str(ranking.idxmin()) if len(ranking) else self.unvalidated
        estimates = [self._answer(chosen, batch, self.network_).estimate for batch in held]
        self.uncertainty_ = Uncertainty.fit(held, estimates)
        return scores, chosen

    def _train(
        self, network: ReTime, database: Database, lessons: Lessons, held: list[Batch], run: Run
    ) -> None:
        # About one pass over the readings, so that small data fit in seconds.
        steps = int(np.clip(len(lessons) // 12, 150, self._most_steps))
        schedule = Schedule(
            steps=steps if self.steps is None else self.steps,
            learning_rate=4e-3,
            warmup=0.03,
            weight_decay=0.05,
            average=0.98,
            rounds=6,
            replay=self.method == PAPER,  # the default's linear solve waits for the GPU
        )
        size = int(np.clip(1280 // database.length, 8, 32))

        def batches(step: int, rng: np.random.Generator) -> Batch:
            return database.batch(lessons.draw(size, rng))

        def validate(candidate: ReTime) -> float:
            return self._score(self._own_method, held, candidate)

        history = train(network, batches, self._loss, validate if held else None, schedule, run)
        self.steps_ = history.steps

    def _loss(self, network: ReTime, batch: Batch) -> Tensor:
        episode = batch.episode.to(self._device)
        truth = ((batch.truth - batch.offset) / batch.unit).to(episode.target)
        scored = ~truth.isnan() & episode.has_references
        error = (network(episode) - truth.nan_to_num()) * scored
        return self._penalty(error, episode).sum() / scored.sum().clamp(min=1)

    def _penalty(self, error: Tensor, episode: Episode) -> Tensor:
        if self.method == PAPER:
            return error.square()
        # Squared, but for spikes of many times a series' usual swing.
        return 2 * F.huber_loss(error, torch.zeros_like(error), reduction="none", delta=4.0)

    def _score(self, method: str, batches: list[Batch], network: ReTime | None) -> float:
        errors = Errors()
        for batch in batches:
            errors.add(batch.truth[:, 0], self._answer(method, batch, network).estimate[:, 0])
        return errors.scores()[self.metric]

    def _answer(self, method: str, batch: Batch, network: ReTime | None) -> Answer:
        episode = batch.episode
        solve: Callable[[Episode], Tensor] | None = borrowing.METHODS.get(method, network)
        assert solve is not None
        with full_precision():
            estimate = solve(episode.to(self._device) if solve is network else episode).cpu()
        if self.method not in borrowing.SELF_CONTAINED:
            lonely = ~episode.has_references
            if method not in borrowing.SELF_CONTAINED:
                estimate = estimate.masked_fill(lonely, torch.nan)
            fallback = estimate.isnan() | lonely
        else:
            fallback = estimate.isnan()
        estimate = first_known(estimate, borrowing.METHODS[self.last_resort](episode))
        if self.method == "default" and estimate.isnan().any():
            # Even where a series' own readings validated best, one without any has to borrow.
            estimate = first_known(estimate, borrowing.weighted_references(episode))
        estimate = first_known(estimate, 0.0)
        estimate = (estimate * batch.unit + batch.offset).maximum(batch.floor)
        return Answer(estimate, fallback)

    def _table(
        self,
        database: Database,
        times: pd.Index,
        ids: Sequence[str],
        estimate: np.ndarray,
        spread: np.ndarray,
        flags: dict[str, np.ndarray],
        level: float | None,
    ) -> pd.DataFrame:
        """The result of `predict`, from `[T, N, C]` arrays."""
        tables = []
        for channel, name in enumerate(self.channels_):
            mean, width = estimate[..., channel], spread[..., channel]
            table = long_table(
                times,
                ids,
                mean,
                bounds=None if level is None else self.uncertainty_.bounds(mean, width, level),
                flags={word: cells[..., channel] for word, cells in flags.items()},
                non_negative=bool(database.units.non_negative[channel, 0]),
            )
            tables.append(table.assign(channel=name) if len(self.channels_) > 1 else table)
        return pd.concat(tables, ignore_index=True)

    def _borrowed(self, database: Database, windows: Windows) -> Iterator[pd.DataFrame]:
        """Tables `sensor, reference, score, row` of what the chosen method borrows."""
        for chunk in list(database.chunks(windows)) or [windows]:
            scores, references, _ = database.choose(chunk)
            scores = scores.sign() if self.chosen_ == "plain-mean" else scores
            used = references >= 0
            if self.chosen_ in borrowing.SELF_CONTAINED and len(used):
                own = borrowing.METHODS[self.last_resort](database.batch(chunk).episode)
                used &= own.isnan().any(-1).any(-1, keepdim=True) & (self.method == "default")
            window = used.nonzero()[:, 0]
            columns = {
                "sensor": database.ids[chunk.series[window].numpy()],
                "reference": database.ids[references[used].numpy()],
                "score": (scores / scores.sum(1, keepdim=True))[used].numpy(),
                "row": chunk.start[window].numpy(),
            }
            yield pd.DataFrame(columns)

    def _state(self) -> Tree:
        return {
            "channels": list(self.channels_),
            "steps": self.steps_,
            "settings": self.settings_,
            "units": asdict(self.units_),
            "growth": self.uncertainty_.growth,
            "errors": self.uncertainty_.calibration.errors,
            "network": None if self.network_ is None else self.network_.state_dict(),
        }

    def _restore(self, state: Tree) -> None:
        self.channels_, self.steps_ = tuple(state["channels"]), state["steps"]
        self.settings_ = state["settings"]
        self.units_ = Units(**{**state["units"], "sizes": SizeModel(**state["units"]["sizes"])})
        self.uncertainty_ = Uncertainty(state["growth"], Calibration(state["errors"]))
        self.network_ = self._new_network()
        if self.network_ is not None:
            self.network_.load_state_dict(state["network"])
