"""The look that all figures share."""

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stgraph.io.grid import stretch

INK, GREY, FAINT = "#1f2933", "#66727f", "#e4e8ec"
BLUE, ORANGE = "#1f63b5", "#d9600f"
WIDTH = 10.0
_LONGEST_LABEL = 32
# For ticks that are years, months, days, hours, minutes and seconds apart.
_DATES = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
_ROUND_DATES = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]

_SETTINGS: Any = {
    # Ids are the user's text: `$` in them must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 9),
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.labelcolor": GREY,
    "axes.edgecolor": "#c3cad2",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "grid.color": FAINT,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


def styled() -> Any:
    """A decorator under which a figure is built, leaving the caller's own settings alone."""
    return mpl.rc_context(_SETTINGS)


def label(text: object) -> str:
    """The user's text, on one line and short enough to leave room for the picture."""
    line = " ".join(str(text).split())
    return line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows that are `height` inches tall."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend_below(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    figure.legend([*entries.values()], [*entries], loc="outside lower center", ncols=len(entries))


def clock(times: pd.Index | pd.Series) -> np.ndarray:
    """Times as the local clock shows them; matplotlib would turn them into UTC."""
    index = pd.Index(times)
    return (index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index).to_numpy()


def time_axis(axes: Axes, times: pd.Index | pd.Series) -> None:
    axes.grid(axis="y")
    axes.margins(x=0.01)
    if pd.api.types.is_datetime64_any_dtype(times):
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        formatter = dates.ConciseDateFormatter(locator, formats=_DATES, zero_formats=_ROUND_DATES)
        formatter.offset_formats = ["", "%Y", "%Y", "%Y", "%d %b %Y", "%d %b %Y %H:%M"]
        axes.xaxis.set_major_formatter(formatter)
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))


def map_axes(axes: Axes, points: np.ndarray, geographic: bool) -> None:
    """Give distances the same scale in both directions."""
    axes.set_aspect(stretch(points, geographic))
    axes.spines[:].set_visible(True)
    axes.locator_params(nbins=5)
    if geographic:
        axes.xaxis.set_major_formatter(lambda x, _: _degrees((x + 180) % 360 - 180, "EW"))
        axes.yaxis.set_major_formatter(lambda y, _: _degrees(y, "NS"))


def _degrees(value: float, sides: str) -> str:
    return f"{abs(round(value, 5)):.8g}°{sides[int(value < 0)]}"


def stamp(time: object) -> str:
    """A time without the zeros at its end."""
    if not isinstance(time, pd.Timestamp):
        return str(time)
    return time.strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00").removesuffix(" 00:00")
