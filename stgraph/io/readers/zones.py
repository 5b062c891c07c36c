"""Time zones: stamps become instants in one zone, and keep their local time of day."""

import re
from collections.abc import Iterator
from datetime import timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from stgraph.errors import bad_option, option
from stgraph.io.readers import names
from stgraph.io.readers.dates import Stamps
from stgraph.io.readers.options import Options
from stgraph.io.readers.table import Table

# Tried first, because many zones share each rule and the best known makes the clearest name.
_WELL_KNOWN = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland"),
)


def _zone_names() -> Iterator[str]:
    yield from _WELL_KNOWN
    yield from sorted(available_timezones())


def _named_zone(name: str) -> tzinfo:
    fixed = re.fullmatch(r"(?:UTC|GMT)?([+-])(1[0-4]|0?\d):?([0-5]\d)?", name, re.IGNORECASE)
    if fixed:
        span = pd.Timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return timezone(-span if fixed[1] == "-" else span)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        spelled = {zone.casefold(): zone for zone in available_timezones()}
        if name.casefold() in spelled:
            return ZoneInfo(spelled[name.casefold()])
        raise bad_option(
            "timezone",
            f"{name!r} is not known; give a name such as Europe/Paris, or an offset such as +05:30",
        ) from None


def _zone_of(instants: pd.DatetimeIndex, offsets: pd.TimedeltaIndex, options: Options) -> tzinfo:
    """A zone that has these offsets at these instants."""
    if offsets.nunique() == 1:
        return timezone(offsets[0].to_pytimedelta())
    wall = instants.tz_localize(None) + offsets
    if instants.nunique() == len(pd.MultiIndex.from_arrays([instants, offsets]).unique()):
        for zone in map(ZoneInfo, _zone_names()):
            if instants[0].tz_convert(zone).utcoffset() != offsets[0]:
                continue
            if (instants.tz_convert(zone).tz_localize(None) == wall).all():
                options.notes.append(
                    f"the UTC offsets fit {zone}, whose clock is used; "
                    f"{option('timezone')} sets another"
                )
                return zone
    usual = timezone(offsets.value_counts().index[0].to_pytimedelta())
    options.notes.append(
        f"the UTC offsets fit no single time zone, so times are given in {usual}; "
        f"{option('timezone')} sets another"
    )
    return usual


def _from_wall_clock(
    stamps: Stamps, zone: tzinfo, series: np.ndarray, table: Table, column: str
) -> Stamps:
    """When clocks go back, a series' first pass through the repeated hour is the earlier one."""
    wall, codes = stamps.index, stamps.codes
    early, late = (
        wall.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT")
        for summer in (True, False)
    )
    if early.hasnans:
        standard = (wall[early.isna()][0] - pd.Timedelta(hours=12)).tz_localize(zone)
        raise table.fault(
            column,
            early.isna()[codes],
            f"does not exist in {zone}, whose clocks went forward; if the file keeps standard "
            f"time all year, give {option('timezone', f'{standard:%z}')}",
            "timezone",
        )
    rows = np.flatnonzero((early != late)[codes])
    if not len(rows):
        return Stamps(codes, early)
    if wall[codes[0]] > wall[codes[-1]]:  # newest first
        rows = rows[::-1]
    passes = pd.Series(rows).groupby([series[rows], wall[codes[rows]]])
    second = rows[(2 * passes.cumcount() >= passes.transform("size")).to_numpy()]
    codes = codes.astype(np.int64)
    codes[second] += len(wall)
    codes, used = pd.factorize(codes)
    return Stamps(codes, early.append(late)[used])


def localize(
    stamps: Stamps,
    series: np.ndarray,
    table: Table,
    column: str,
    options: Options,
    zone: tzinfo | None = None,
) -> Stamps:
    """Apply the stamps' offsets, and `timezone` or `zone`. Stamps with neither stay as they are."""
    index = stamps.index
    if name := options.timezone or options.stated.get("timezone"):
        zone = _named_zone(str(name))
    if not isinstance(index, pd.DatetimeIndex):
        return stamps
    if stamps.offsets is not None:
        index = (index - stamps.offsets).tz_localize("UTC")
        zone = zone or _zone_of(index, stamps.offsets, options)
    if zone is None:
        return stamps
    if index.tz is None and {"utc", "gmt"} & set(names.words(column)):
        index = index.tz_localize("UTC")
    if index.tz is None:
        return _from_wall_clock(stamps, zone, series, table, column)
    return Stamps(stamps.codes, index.tz_convert(zone))
