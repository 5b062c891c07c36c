"""How large a series is likely to be, from its attributes alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stgraph.data.relations import is_number

_LEAST_MEMBERS = 3
_MOST_CATEGORIES = 64
_PENALTIES = (0.3, 3.0, 30.0, 1e9)


@dataclass(frozen=True)
class SizeModel:
    """A ridge regression of log level on numbers and categories, such as price and material.

    Feature `f` is the number in `columns[f]`, or whether that column holds `categories[f]`.
    """

    columns: list[str]
    categories: list[str | None]
    summary: np.ndarray  # [3, F]: each feature's lowest, mean and highest value
    effects: np.ndarray  # [F, C]

    @classmethod
    def fit(cls, table: pd.DataFrame, levels: np.ndarray) -> "SizeModel":
        """Learn from the attributes of N series and their positive `levels [N, C]`."""
        columns: list[str] = []
        categories: list[str | None] = []
        for name, column in table.items():
            counts = column.dropna().astype(str).value_counts().sort_index()
            common = counts[counts >= _LEAST_MEMBERS].nlargest(_MOST_CATEGORIES).index
            features = [None] if is_number(column) else list(common)
            if len(counts) > 1:
                columns += [name] * len(features)
                categories += features
        if not columns or len(table) <= _LEAST_MEMBERS:
            return cls([], [], np.zeros((3, 0)), np.zeros((0, levels.shape[1])))
        x = _features(table, columns, categories)
        summary = np.stack([np.nanmin(x, 0), np.nanmean(x, 0), np.nanmax(x, 0)])
        x, y = np.nan_to_num(x - summary[1]), np.log(levels) - np.log(levels).mean(0)
        scale = np.maximum(x.std(0), 1e-12)
        u, s, vt = np.linalg.svd(x / scale, full_matrices=False)

        def left_out_error(penalty: float) -> float:
            kept = u * (s**2 / (s**2 + penalty))
            leverage = (kept * u).sum(1, keepdims=True) + 1 / len(y)
            return float(np.square((y - kept @ (u.T @ y)) / (1 - leverage)).sum())

        penalty = min(_PENALTIES, key=left_out_error)
        effects = (vt.T * (s / (s**2 + penalty))) @ (u.T @ y)
        return cls(columns, categories, summary, effects / scale[:, None])

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        """Log level `[N, C]` relative to the typical series. It does not extrapolate."""
        lowest, mean, highest = self.summary
        x = _features(table, self.columns, self.categories)
        return np.nan_to_num(x.clip(lowest, highest) - mean) @ self.effects


def _features(table: pd.DataFrame, columns: list[str], categories: list[str | None]) -> np.ndarray:
    x = np.full((len(table), len(columns)), np.nan)
    for feature, (name, category) in enumerate(zip(columns, categories, strict=True)):
        if name in table and category is not None:
            x[:, feature] = np.where(
                table[name].isna(), np.nan, table[name].astype(str) == category
            )
        elif name in table and is_number(table[name]):
            x[:, feature] = table[name].to_numpy(float, na_value=np.nan)
    return x
