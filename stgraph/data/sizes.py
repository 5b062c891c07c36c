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
        columns, categories = feature_names(table, _LEAST_MEMBERS)
        if not columns or len(table) <= _LEAST_MEMBERS:
            return cls([], [], np.zeros((3, 0)), np.zeros((0, levels.shape[1])))
        x = features(table, columns, categories)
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
        x = features(table, self.columns, self.categories)
        return np.nan_to_num(x.clip(lowest, highest) - mean) @ self.effects


def feature_names(table: pd.DataFrame, least: int) -> tuple[list[str], list[str | None]]:
    """The columns of numbers, and the commonest categories that have at `least` so many members."""
    columns: list[str] = []
    categories: list[str | None] = []
    for name, column in table.items():
        counts = column.dropna().astype(str).value_counts().sort_index()
        common = counts[counts >= least].nlargest(_MOST_CATEGORIES).index
        found = [None] if is_number(column) else list(common)
        if len(counts) > 1:
            columns += [name] * len(found)
            categories += found
    return columns, categories


def features(table: pd.DataFrame, columns: list[str], categories: list[str | None]) -> np.ndarray:
    x = np.full((len(table), len(columns)), np.nan)
    coded = {name: table[name].astype("string").factorize() for name in set(columns) & set(table)}
    for feature, (name, category) in enumerate(zip(columns, categories, strict=True)):
        if name in table and category is not None:
            codes, words = coded[name]
            x[:, feature] = np.where(codes < 0, np.nan, codes == words.get_indexer([category])[0])
        elif name in table and is_number(table[name]):
            x[:, feature] = table[name].to_numpy(float, na_value=np.nan)
    return x
