"""Batches for TPGCN, gathered on the device."""

import numpy as np
import torch
from torch import Tensor

from stgraph.data.past import Past
from stgraph.data.profile import Profile
from stgraph.data.timeline import calendar
from stgraph.models.tpgcn import Windows


def _profile_offsets(window: int, leads: np.ndarray) -> np.ndarray:
    """The few rows, counted from the origin, at which the network is shown the profile."""
    behind = np.linspace(1 - window, 0, 4).round().astype(np.int64)
    ahead = leads[np.linspace(0, len(leads) - 1, 8).round().astype(np.int64)]
    return np.unique(np.concatenate([behind, ahead]))


def context_features(window: int, leads: np.ndarray, profile: Profile) -> int:
    """The width of `Windows.context`: the profile, and the age of the last reading."""
    return 1 + (3 * len(_profile_offsets(window, leads)) if profile.effects else 0)


class WindowSource:
    """The rows of `past` that forecasts from `origins` can reach, as z-scores.

    Args:
        context: Add `context` and `before` to the windows.
        held_out: In training, the profile's `held_out` features.
    """

    def __init__(
        self,
        past: Past,
        origins: np.ndarray,
        *,
        window: int,
        leads: np.ndarray,
        profile: Profile,
        device: torch.device,
        context: bool,
        held_out: np.ndarray | None = None,
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        self._first = int(origins.min()) - window
        rows = np.arange(self._first, origins.max() + leads[-1] + 1)
        stamps, inside = rows.clip(0), rows.clip(0, len(past) - 1)
        self._behind, self._leads = tensor(np.arange(1 - window, 1)), tensor(leads)
        scores = profile.scaler.transform(past.values[inside])
        scores[rows != inside] = np.nan
        self._scores = tensor(scores)
        clock = calendar(past.times[stamps], past.freq)
        self._time_of_day, self._day_of_week = tensor(clock.time_of_day), tensor(clock.day_of_week)
        self._context = context
        if context:
            self._latest = tensor(np.nan_to_num(profile.scaler.transform(past.latest[inside])))
            self._age = tensor(np.log1p(past.age(inside).clip(max=1e3), dtype=np.float32) / 3)
            usual = profile.at(past, stamps) if held_out is None else held_out[stamps]
            self._usual = tensor(usual)
            self._offsets = tensor(
                _profile_offsets(window, leads)[: None if profile.effects else 0]
            )

    def _rows(self, origins: Tensor) -> Tensor:
        return origins[:, None] - self._first

    def inputs(self, origins: Tensor) -> Windows:
        now = self._rows(origins)
        rows = now + self._behind
        windows = Windows(
            self._scores[rows], None, self._time_of_day[rows], self._day_of_week[rows]
        )
        if not self._context:
            return windows
        usual = self._usual[now + self._offsets].transpose(1, 2).flatten(2)
        context = torch.cat([self._age[now].mT, usual], -1)
        return windows._replace(context=context, before=self._latest[rows[:, 0]])

    def targets(self, origins: Tensor) -> Tensor:
        """`[B, lead, N, 1]`, NaN where missing or past the last row."""
        return self._scores[self._rows(origins) + self._leads, :, :1]
