"""Batches for TPGCN, gathered on the device."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from stgraph.core.records import record
from stgraph.data.past import Past
from stgraph.data.profile import Profile
from stgraph.data.spans import spans
from stgraph.data.timeline import calendar
from stgraph.jobs.forecasting.inputs import RECENT_INPUTS, KnownInputs
from stgraph.jobs.forecasting.scales import LogScale
from stgraph.models.tpgcn import Windows

_CELLS_PER_PASS = 500_000
_OLDEST = 1000  # steps; the network is told of no older reading


@record("forecasting.encoding")
@dataclass(frozen=True)
class Encoding:
    """How readings and inputs become the network's windows.

    Attributes:
        profile: Of the readings on `scale`.
        attributes: `[N, any]`.
    """

    window: int
    leads: np.ndarray
    profile: Profile
    scale: LogScale = LogScale()
    known: KnownInputs = field(default_factory=lambda: KnownInputs({}))
    attributes: np.ndarray | None = None

    @property
    def offsets(self) -> np.ndarray:
        """The few rows, counted from the origin, at which the network is shown the profile."""
        behind = np.linspace(1 - self.window, 0, 4).round().astype(np.int64)
        ahead = self.leads[np.linspace(0, len(self.leads) - 1, 8).round().astype(np.int64)]
        return np.unique(np.concatenate([behind, ahead]))[: None if self.profile.effects else 0]

    @property
    def context_width(self) -> int:
        """The age of the last reading, the profile, the attributes and a summary of the inputs."""
        attributes = 0 if self.attributes is None else self.attributes.shape[1]
        return 1 + 3 * len(self.offsets) + attributes + 3 * len(self.known)

    @property
    def known_width(self) -> int:
        return 5 * len(self.known)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Of readings `[T, N, C]`."""
        return self.profile.scaler.transform(self.scale.channels(values))

    def readings(self, scores: np.ndarray) -> np.ndarray:
        """Of the first channel's scores `[..., N]`."""
        return self.scale.inverse(self.profile.target.inverse(scores))


def _encoded(
    encoding: Encoding, past: Past, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At `rows`: the latest readings' scores, where a reading is missing, and the target's age."""
    scores = np.empty((len(rows), *past.values.shape[1:]), np.float32)
    missing, age = np.empty(scores.shape, bool), np.empty(scores.shape[:2], np.int16)
    for block in spans(len(rows), _CELLS_PER_PASS // past.values[0].size):
        scores[block] = np.nan_to_num(encoding.scores(past.latest[rows[block]]), copy=False)
        missing[block] = np.isnan(past.values[rows[block]])
        age[block] = past.age(rows[block]).clip(max=_OLDEST)
    return scores, missing, age


class WindowSource:
    """The rows of `past` that forecasts from `origins` can reach, as z-scores.

    Args:
        context: Add `context`, `before` and `known` to the windows.
        held_out: In training, the profile's `held_out` features.
    """

    def __init__(
        self,
        encoding: Encoding,
        past: Past,
        origins: np.ndarray,
        device: torch.device,
        *,
        context: bool,
        held_out: np.ndarray | None = None,
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        window, leads = encoding.window, encoding.leads
        self._first = int(origins.min()) - max(window, RECENT_INPUTS)
        rows = np.arange(self._first, origins.max() + leads[-1] + 1)
        stamps, inside = rows.clip(0), rows.clip(0, len(past) - 1)
        self._behind, self._leads = tensor(np.arange(1 - window, 1)), tensor(leads)
        scores, missing, age = _encoded(encoding, past, inside)
        missing[rows != inside] = True
        self._latest, self._missing, self._age = tensor(scores), tensor(missing), tensor(age)
        clock = calendar(past.times[stamps], past.freq)
        self._time_of_day, self._day_of_week = tensor(clock.time_of_day), tensor(clock.day_of_week)
        self._context = context
        if not context:
            return
        self._offsets = tensor(encoding.offsets)
        if not encoding.profile.effects:
            self._usual, self._usual_first = (
                tensor(np.zeros((1, scores.shape[1], 3), np.float32)),
                0,
            )
        elif held_out is None:
            self._usual, self._usual_first = tensor(encoding.profile.at(past, stamps)), self._first
        else:
            self._usual, self._usual_first = tensor(held_out), 0
        self._attributes = None if encoding.attributes is None else tensor(encoding.attributes)
        self._known = tensor(encoding.known.at(past, rows)) if encoding.known else None
        self._recent = tensor(np.arange(1 - RECENT_INPUTS, 1))
        self._steps = tensor(np.stack([leads, leads - 1, np.minimum(leads + 1, leads[-1])]))

    def _at(self, rows: Tensor) -> Tensor:
        return self._latest[rows].masked_fill_(self._missing[rows], torch.nan)

    def inputs(self, origins: Tensor) -> Windows:
        now = origins[:, None] - self._first
        rows = now + self._behind
        windows = Windows(self._at(rows), None, self._time_of_day[rows], self._day_of_week[rows])
        if not self._context:
            return windows
        usual = self._usual[origins[:, None] - self._usual_first + self._offsets]
        context = [self._age[now].mT.float().log1p() / 3, usual.float().transpose(1, 2).flatten(2)]
        if self._attributes is not None:
            context.append(self._attributes)
        if self._known is not None:
            known, summary = self._known_inputs(self._known, now)
            context.append(summary)
            windows = windows._replace(known=known.expand(-1, -1, usual.shape[2], -1))
        context = [part.expand(len(now), usual.shape[2], -1) for part in context]
        return windows._replace(context=torch.cat(context, -1), before=self._latest[rows[:, 0]])

    def _known_inputs(self, known: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        """For each lead: at its step, before, after, against lately, and over all sensors."""
        at, before, after = known[now[:, None] + self._steps].unbind(1)
        recent = known[now + self._recent].mean(1, keepdim=True)
        steps = [at, before, after, at - recent, at.mean(2, keepdim=True).expand_as(at)]
        summary = [known[now], recent, at.mean(1, keepdim=True)]
        return torch.cat(steps, -1), torch.cat(summary, -1).squeeze(1)

    def targets(self, origins: Tensor) -> Tensor:
        """`[B, lead, N]`, NaN where missing or past the last row."""
        return self._at(origins[:, None] - self._first + self._leads)[..., 0]
