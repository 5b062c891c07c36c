"""Boosted trees for the methods that use them, saved as LightGBM's own text."""

import sys
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from stgraph.core.records import record
from stgraph.training.run import Run


def _threads() -> int:
    # On macOS LightGBM and torch each bring an OpenMP, and two thread pools there crash.
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


@record("trees")
@dataclass(frozen=True)
class Trees:
    """A fitted ensemble. `text` holds the compressed bytes of its description."""

    text: np.ndarray

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        target: np.ndarray,
        run: Run,
        *,
        rounds: int,
        weight: np.ndarray | None = None,
        categories: Sequence[int] = (),
        time_share: float = 1.0,
        **parameters: Any,
    ) -> "Trees":
        """Learn from `features [row, feature]`, which may hold NaN, with LightGBM's `parameters`.

        Boosting stops early once it has used `time_share` of the run's remaining time.
        """
        import lightgbm  # slow to import, and not every model has trees

        fixed = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
        parameters = {"seed": run.seed % 2**31, "num_threads": _threads(), **fixed, **parameters}
        examples = lightgbm.Dataset(
            features, target, weight=weight, categorical_feature=list(categories), params=parameters
        )
        end = time.monotonic() + run.seconds_left() * time_share
        booster = lightgbm.Booster(parameters, examples)
        for _ in range(rounds):
            if booster.update() or run.interrupted or time.monotonic() > end:
                break
        return cls(np.frombuffer(zlib.compress(booster.model_to_string().encode(), 1), np.uint8))

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=zlib.decompress(self.text.tobytes()).decode())

    def predict(self, features: np.ndarray) -> np.ndarray:
        """`[...]` from `features [..., feature]`."""
        flat = features.reshape(-1, features.shape[-1])
        return self._booster.predict(flat, num_threads=_threads()).reshape(features.shape[:-1])
