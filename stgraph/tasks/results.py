"""The long table that every job returns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd


def long_table(
    times: pd.Index,
    ids: Sequence[str] | pd.Index,
    estimate: np.ndarray,
    *,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
    flags: Mapping[str, np.ndarray] | None = None,
    non_negative: bool = False,
) -> pd.DataFrame:
    """Turn `[T, N]` arrays into `time,sensor,estimate[,lower,upper],flag`, time by time.

    `flags` maps a word to the cells that get it, as a boolean array that broadcasts to `[T, N]`;
    a later word wins. `non_negative` floors estimates and bounds at 0.
    """
    numbers = {"estimate": estimate}
    if bounds is not None:
        numbers["lower"], numbers["upper"] = bounds
    words = ["", *(flags or {})]
    codes = np.zeros(estimate.shape, np.int8)
    for code, cells in enumerate((flags or {}).values(), 1):
        np.copyto(codes, code, where=cells)
    floor = 0.0 if non_negative else -np.inf
    columns = {
        "time": times.repeat(len(ids)),
        "sensor": pd.Index(ids).take(np.tile(np.arange(len(ids)), len(times))),
        **{name: np.maximum(x, floor, dtype=np.float64).ravel() for name, x in numbers.items()},
        "flag": pd.Index(words).take(codes.ravel()),
    }
    return pd.DataFrame(columns, copy=False)
