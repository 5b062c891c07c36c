"""Stored results, and ours set beside the best rival."""

from pathlib import Path

import pandas as pd

from bench.harness.measure import OURS

RESULTS = Path(__file__).parents[1] / "results"


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per case and pass. The spread is the interquartile range over the median."""
    keys = ["case", "pass"]
    ours = rows[rows["variant"] == OURS].set_index(keys)
    rivals = rows[rows["variant"] != OURS].sort_values("median_ms")
    best = rivals.drop_duplicates(keys).set_index(keys).reindex(ours.index)
    return pd.DataFrame(
        {
            "ms": ours["median_ms"],
            "spread %": (100 * (ours["q75_ms"] - ours["q25_ms"]) / ours["median_ms"]).round(),
            "best rival": best["variant"],
            "rival ms": best["median_ms"],
            "speed-up": best["median_ms"] / ours["median_ms"],
            "floor ms": ours["floor_ms"].astype(float),
            "peak MB": ours["peak_mb"],
            "rival MB": best["peak_mb"],
        }
    ).reset_index()


def format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)
