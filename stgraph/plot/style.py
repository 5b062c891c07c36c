"""The look that all figures share."""

import io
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
BLUE, ORANGE, RED = "#1f63b5", "#d9600f", "#b3182b"
WIDTH = 10.0
_LONGEST_LABEL, _LONGEST_TITLE = 32, 60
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


class _Displayed(Figure):
    """A notebook shows it even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100, bbox_inches="tight")
        return picture.getvalue()


def blank(height: float) -> Figure:
    """An empty figure of the usual width."""
    return _Displayed((WIDTH, height), layout="constrained")


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """The user's text, on one line and short enough to leave room for the picture."""
    line = " ".join(str(text).split())
    return line if len(line) <= longest else line[: longest - 1] + "…"


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes, in rows that are `height` inches tall."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = blank(rows * height + 0.3)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend_below(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    if entries:
        place: Any = "outside lower center"
        figure.legend([*entries.values()], [*entries], loc=place, ncols=min(len(entries), 6))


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


def heading(text: object) -> str:
    """A panel's title, with a capital unless the word has its own case, as pH has."""
    line = label(text, _LONGEST_TITLE)
    return line[:1].upper() + line[1:] if line.partition(" ")[0].islower() else line


def span(times: pd.Index) -> str:
    """The first and the last of `times`; whole days go by their dates."""
    first, last = stamp(times[0]), stamp(times[-1])
    if len(times) > 1 and isinstance(times, pd.DatetimeIndex) and " " not in first:
        following = times[-1] + (times[-1] - times[-2])
        last = stamp(times[-1].normalize()) if following == following.normalize() else last
    return first if first == last else f"{first} to {last}"


def stamp(time: object) -> str:
    """A time without the zeros at its end."""
    if not isinstance(time, pd.Timestamp):
        return str(time)
    return time.strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00").removesuffix(" 00:00")
