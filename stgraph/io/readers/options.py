"""The reader's options, and how messages refer to them."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Any

from stgraph.errors import InputError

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
    edge_weight: str | None = None
    edge_distance: str | None = None
    undirected: bool = False
    notes: list[str] = field(default_factory=list)
    first_step: dict[str, int] = field(default_factory=dict)  # which `start` dates, once known

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = listing([choice for choice in choices if choice], most=len(choices))
                raise InputError(f"{name} must be one of {allowed}, got {getattr(self, name)!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"encoding {self.encoding!r} is not known") from None
        if self.fill is not None and not (isinstance(self.fill, Real) and isfinite(self.fill)):
            raise InputError(f"fill must be a number, such as 0, got {self.fill!r}")
        if self.edge_weight and self.edge_distance:
            raise InputError("give edge_weight or edge_distance, not both")
        if self.start is not None and self.freq is None:
            raise InputError(f"start needs the length of a step, such as {option('freq', '5min')}")


def as_texts(given: Any) -> tuple[str, ...]:
    """An option that takes nothing, one item or several, as a tuple of text."""
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given)) if several else (str(given),)


def option(name: str, value: object = "NAME") -> str:
    """An option in a message, in the form that the command line rewrites as its flag."""
    return f"{name}={value!r}"


def quoted(text: object) -> str:
    """A user's text on one short line."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 5) -> str:
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + rest
