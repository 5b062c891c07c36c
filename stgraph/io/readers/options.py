"""The reader's options, and how messages quote users' text."""

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from numbers import Integral, Real
from typing import Any

from stgraph.errors import bad_option, option

_CHOICES = {
    "duplicates": ("error", "mean", "sum", "first", "last"),
    "aggregate": ("mean", "sum", "min", "max", "first", "last"),
    "decimal": (None, ".", ","),
}


@dataclass(frozen=True)
class Options:
    """The keywords of `read`, which describes them, and the notes that one call gathers."""

    missing: tuple[str, ...] = ()
    fill: float | None = None
    unit: str | None = None
    time_column: tuple[str, ...] = ()
    id_column: tuple[str, ...] = ()
    value_column: tuple[str, ...] = ()
    channel_column: str | None = None
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    duplicates: str = "error"
    freq: str | int | None = None
    resample: str | int | None = None
    aggregate: str = "mean"
    timezone: str | None = None
    date_format: str | None = None
    start: Any = None
    decimal: str | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    skip_rows: int | None = None
    column_names: tuple[str, ...] = ()
    edge_weight: str | None = None
    edge_distance: str | None = None
    undirected: bool = False
    notes: list[str] = field(default_factory=list)
    first_step: dict[str, int] = field(default_factory=dict)  # which `start` dates, once known
    stated: dict[str, str] = field(default_factory=dict)  # options that a file gives for itself

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = listing([choice for choice in choices if choice], most=len(choices))
                raise bad_option(name, f"must be one of {allowed}, got {getattr(self, name)!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise bad_option("encoding", f"{self.encoding!r} is not known") from None
        if self.fill is not None and not (isinstance(self.fill, Real) and isfinite(self.fill)):
            raise bad_option("fill", f"must be a number, such as 0, got {self.fill!r}")
        if self.separator is not None and not re.fullmatch(r"[ -!#-~\t]", self.separator):
            raise bad_option(
                "separator", f"must be one character, 'tab' or 'space', got {self.separator!r}"
            )
        if self.skip_rows is not None and not (
            isinstance(self.skip_rows, Integral) and self.skip_rows >= 0
        ):
            raise bad_option("skip_rows", f"must be a whole number, got {self.skip_rows!r}")
        if self.edge_weight and self.edge_distance:
            raise bad_option("edge_weight", f"cannot be given with {option('edge_distance')}")
        if self.start is not None and self.freq is None:
            raise bad_option(
                "start", f"needs the length of a step, such as {option('freq', '5min')}"
            )


def as_texts(given: Any) -> tuple[str, ...]:
    """An option that takes nothing, one item or several, as a tuple of text."""
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given)) if several else (str(given),)


def quoted(text: object) -> str:
    """A user's text on one short line."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 5) -> str:
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + rest
