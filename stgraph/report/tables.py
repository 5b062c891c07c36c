"""Tables as the page's template takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stgraph.plot.style import stamp

MOST_ROWS = 48


@dataclass(frozen=True)
class Row:
    """`bar` is the first score as a percentage of the worst one."""

    name: str
    cells: list[str]
    meaning: str = ""
    bar: float = 0.0
    ours: bool = False


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[Row]
    caption: str = ""


def number(value: Any, digits: int = 3) -> str:
    """A float to so many digits, and any other cell as text."""
    if not isinstance(value, float | np.floating):
        return stamp(value)
    if not np.isfinite(value):
        return "–"
    if 0 < abs(float(value)) < 1e-4:
        return f"{value:.1e}"
    whole = abs(float(value)) >= 10**digits - 0.5
    return f"{value:,.0f}" if whole else f"{value:#.{digits}g}".rstrip(".")


def plain(frame: pd.DataFrame, caption: str = "", digits: int = 3) -> Table:
    """`frame` without its index. A long one is thinned evenly, which the caption then says."""
    if len(frame) > MOST_ROWS:
        caption = f"{caption} ({MOST_ROWS} of {len(frame):,} rows)"
        frame = frame.iloc[np.linspace(0, len(frame) - 1, MOST_ROWS).astype(int)]
    cells = frame.itertuples(index=False)
    rows = [Row(stamp(key), [number(x, digits) for x in rest]) for key, *rest in cells]
    return Table([*map(str, frame.columns)], rows, caption)
