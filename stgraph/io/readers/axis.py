"""From the stamps that occur to a regular time axis."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.data.timeline import DAY, on_wall_clock, step_length
from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers import limits
from stgraph.io.readers.options import Options

_HOUR = pd.Timedelta(hours=1)
_UNITS = {"D": DAY, **{unit: pd.Timedelta(1, unit) for unit in ("h", "min", "s", "ms", "us", "ns")}}
_ROUND_STEPS = (
    "1s",
    "10s",
    "1min",
    "5min",
    "10min",
    "15min",
    "30min",
    "1h",
    "3h",
    "6h",
    "1D",
    "7D",
)
_SPELLINGS = {
    "H": "h",
    "hour": "h",
    "T": "min",
    "minute": "min",
    "S": "s",
    "d": "D",
    "day": "D",
    "w": "W",
    "week": "W",
    "M": "MS",
    "month": "MS",
    "Q": "QS",
    "Y": "YS",
    "year": "YS",
}
_LEAST_FILL = 0.1


@dataclass(frozen=True)
class Axis:
    """The regular `times`, and the position on them of each stamp (-1 for one that is off)."""

    times: pd.Index
    freq: str | int
    positions: np.ndarray


def _spell_step(step: pd.Timedelta) -> str:
    unit = next(unit for unit, length in _UNITS.items() if not step % length)
    return f"{step // _UNITS[unit]}{unit}"


def parse_freq(given: str | int, name: str, dated: bool) -> str | int:
    """A user's step as a pandas alias, or as an integer where the times are steps."""
    text = str(given).strip()
    if not dated:
        if not text.isdecimal() or int(text) < 1:
            raise bad_option(name, f"must be a whole number, as the times are steps, got {given!r}")
        return int(text)
    parts = re.fullmatch(r"(\d*)\s*([A-Za-z].*)", text)
    try:
        offset = parts and to_offset(parts[1] + _SPELLINGS.get(parts[2], parts[2]))
    except ValueError:
        offset = None
    if offset is None or offset.n < 1:
        raise bad_option(name, f"must be a step such as 5min, 1h, 1D, B, W or MS, got {given!r}")
    step = step_length(offset.freqstr)
    return offset.freqstr if step is None else to_offset(_spell_step(step)).freqstr


def _common_step(stamps: pd.DatetimeIndex) -> pd.Timedelta:
    return pd.Timedelta(int(np.gcd.reduce(np.diff(stamps.asi8))), stamps.unit)


def _months(wall: pd.DatetimeIndex) -> np.ndarray:
    return (wall.year * 12 + wall.month).to_numpy(np.int64)


def _monthly_freq(wall: pd.DatetimeIndex) -> str | None:
    months = np.diff(_months(wall))
    if months.min() < 1:
        return None
    count, month = int(np.gcd.reduce(months)), wall[0].month_name()[:3].upper()
    for edge, fits in (("S", wall.is_month_start), ("E", wall.is_month_end)):
        if fits.all():
            if count % 12 == 0:
                return f"{count // 12}Y{edge}-{month}"
            quarter = ("MAR", "JAN", "FEB")[wall[0].month % 3]
            return f"Q{edge}-{quarter}" if count == 3 else f"{count}M{edge}"
    for alias in ("BME", "BMS"):
        if all(map(to_offset(alias).is_on_offset, wall)):
            return f"{count}{alias}"
    return None


def infer_freq(stamps: pd.Index) -> str | int:
    """The longest step on which all of these sorted, distinct stamps lie."""
    if not isinstance(stamps, pd.DatetimeIndex):
        return int(np.gcd.reduce(np.diff(stamps))) if len(stamps) > 1 else 1
    if len(stamps) == 1:
        return "D" if stamps[0] == stamps[0].normalize() else "h"
    wall = stamps.tz_localize(None)
    step = _common_step(wall)
    if len(stamps) == 2 and _HOUR < step < DAY and not step % _HOUR:
        # One gap is little evidence, so the step must also divide the day from midnight on.
        alias = f"{math.gcd(_common_step(stamps) // _HOUR, wall[0].hour)}h"
    elif not step or step % DAY:
        alias = _spell_step(_common_step(stamps))
    elif monthly := _monthly_freq(wall):
        alias = monthly
    elif len(wall) > 4 and set(wall.day) in ({1, 15}, {1, 16}):
        alias = f"SMS-{wall.day.max()}"
    elif step == DAY and wall.day_of_week.max() < 5 and (np.diff(wall.day_of_week) < 0).any():
        alias = "B"
    elif step % (7 * DAY):
        alias = _spell_step(step)
    else:
        alias = f"{step.days // 7}W-{wall[0].day_name()[:3].upper()}"
    return to_offset(alias).freqstr


def count_steps(stamps: pd.Index, freq: str | int) -> float:
    """About how many steps the stamps span, without building them."""
    if not isinstance(freq, str):
        return (int(stamps[-1]) - int(stamps[0])) // freq + 1
    origin, offset = pd.Timestamp("2001-01-01"), to_offset(freq)
    step = step_length(freq) or (origin + 6 * offset - (origin + offset)) / 5
    return (stamps[-1] - stamps[0]) / step + 1


def regular_times(first: pd.Timestamp | int, last: pd.Timestamp | int, freq: str | int) -> pd.Index:
    if not isinstance(freq, str):
        return pd.Index(np.arange(first, last + 1, freq))
    step = step_length(freq)
    if step is not None and step % DAY:
        return pd.date_range(first, last, freq=freq)
    start, stop = pd.Timestamp(first), pd.Timestamp(last)
    wall = pd.date_range(start.tz_localize(None), stop.tz_localize(None), freq=freq)
    return on_wall_clock(wall, start.tz)


def _shifted(time: pd.Timestamp | int, freq: str | int, steps: int) -> pd.Timestamp | int:
    if not isinstance(freq, str):
        return time + steps * freq
    stamp, step = pd.Timestamp(time), step_length(freq)
    if step is not None and step % DAY:
        return stamp + steps * step
    wall = stamp.tz_localize(None) + steps * to_offset(freq)
    return on_wall_clock(pd.DatetimeIndex([wall]), stamp.tz)[0]


def extended(times: pd.Index, freq: str | int, first: Any, last: Any) -> pd.Index:
    """The regular `times`, continued both ways until they pass `first` and `last`."""
    before = count_steps(pd.Index([min(first, times[0]), times[0]]), freq)
    after = count_steps(pd.Index([times[-1], max(last, times[-1])]), freq)
    slack = 1.2 if isinstance(freq, str) and step_length(freq) is None else 1  # months differ
    start = _shifted(times[0], freq, -int(slack * before) - 2)
    return regular_times(start, _shifted(times[-1], freq, int(slack * after) + 2), freq).rename(
        times.name
    )


def step_edges(times: pd.Index, freq: str | int, binned: bool = False) -> pd.Index:
    """When each of the regular `times` starts, and when the last ends.

    A stamp starts its step, unless it is a month's last day or a week's Sunday, or `binned` weeks.
    Days and longer steps run from midnight, at whatever hour they are stamped.
    """
    closing = r"\d*(B?[MQY]E|W-SUN|W-.*)" if binned else r"\d*(B?[MQY]E|W-SUN)"
    if re.match(closing, str(freq)):
        edges, after = pd.Index([_shifted(times[0], freq, -1)]).append(times), DAY
    else:
        edges, after = times.append(pd.Index([_shifted(times[-1], freq, 1)])), 0 * DAY
    if not isinstance(freq, str) or (step_length(freq) or DAY) % DAY:
        return edges
    return on_wall_clock(edges.tz_localize(None).normalize() + after, edges.tz)


def is_regular(stamps: pd.DatetimeIndex) -> bool:
    """Whether the stamps fill most of some regular axis."""
    stamps = to_month_starts(stamps.unique().sort_values())
    return len(stamps) > 0.5 * count_steps(stamps, infer_freq(stamps))


def to_month_starts(stamps: pd.Index) -> pd.Index:
    """Monthly data stamped within the month, such as on the 15th, move to its first day."""
    if not isinstance(stamps, pd.DatetimeIndex) or len(stamps) < 3:
        return stamps
    wall = stamps.tz_localize(None)
    gaps = wall[1:] - wall[:-1]
    if gaps.min() < 27 * DAY or (gaps.nunique() == 1 and wall.day.nunique() > 1):
        return stamps
    if wall.day.max() - wall.day.min() > 3 or _monthly_freq(wall):
        return stamps
    return on_wall_clock(wall.to_period("M").to_timestamp(), stamps.tz)


def _dekads(stamps: pd.Index) -> pd.Index | None:
    """Ten-day periods, stamped at their starts or their ends, counted from the first year."""
    if not isinstance(stamps, pd.DatetimeIndex) or not 5 < len(stamps) < 10**4:
        return None
    for days in (stamps.day, (stamps.tz_localize(None) + DAY).day):
        steps = (stamps.year - stamps[0].year) * 36 + (stamps.month - 1) * 3
        steps += np.minimum((stamps.day - 1) // 10, 2)
        if set(days) == {1, 11, 21} and steps.is_unique:
            return steps.astype(np.int64)
    return None


def _settle_clock(stamps: pd.Index, options: Options) -> pd.Index:
    """Restamp a series that is regular by the calendar but not in elapsed time."""
    moved = to_month_starts(stamps)
    if moved is not stamps:
        options.notes.append("monthly stamps are moved to the first day of their month")
        return moved
    if options.freq is None and (dekads := _dekads(stamps)) is not None:
        options.notes.append(
            "a month has three rows, which no step of the calendar fits, so the times are steps: "
            f"36 to a year, with step {dekads[0]} at {stamps[0]}"
        )
        return dekads
    if isinstance(stamps, pd.DatetimeIndex) and stamps.tz is not None and len(stamps) > 1:
        wall = stamps.tz_localize(None)
        on_wall, elapsed = _common_step(wall), _common_step(stamps)
        if wall.is_unique and elapsed < on_wall < DAY:
            options.notes.append("steps follow the local clock across its changes: times are local")
            return wall
        if elapsed >= DAY and on_wall < DAY:
            options.notes.append("steps keep their length when clocks change: times are in UTC")
            return stamps.tz_convert("UTC")
    return stamps


def _binned(stamps: pd.Index, freq: str | int) -> Axis:
    if not isinstance(freq, str):
        bins = stamps.to_numpy() // freq
        return Axis(regular_times(bins[0] * freq, bins[-1] * freq, freq), freq, bins - bins[0])
    sizes = pd.Series(0, index=stamps).resample(freq).size()
    return Axis(sizes.index, freq, np.repeat(np.arange(len(sizes)), sizes))


def _check_usual_gap(
    stamps: pd.Index, freq: str | int, rows: np.ndarray, series: np.ndarray, name: str
) -> None:
    """Refuse a step so fine that a sensor's consecutive readings are seldom one step apart."""
    order = np.lexsort((rows, series))
    rows, same = rows[order], np.diff(series[order]) == 0
    if not same.any():
        rows, same = np.arange(len(stamps)), np.ones(len(stamps) - 1, bool)
    gaps = (stamps[rows[1:]] - stamps[rows[:-1]])[same & (np.diff(rows) > 0)]
    step = step_length(freq) if isinstance(freq, str) else freq
    if step is None or not len(gaps):
        return
    counts = gaps.value_counts()
    if 5 * counts.get(step, 0) >= counts.max():
        return
    usual = gaps.sort_values()[len(gaps) // 2]
    if isinstance(freq, str):
        bins = next((s for s in _ROUND_STEPS if pd.Timedelta(s) >= 0.9 * usual), "MS")
        usual, step = _spell_step(usual), _spell_step(step)
    else:
        bins = str(usual)
    raise InputError(
        f"{name}: the times are not regular: a sensor's readings are usually {usual} apart, but "
        f"only a step of {step} fits them all; bin them with {option('resample', bins)}, "
        f"or keep the gaps with {option('freq', freq)}",
        "resample",
    )


def make_axis(
    stamps: pd.Index, rows: np.ndarray, series: np.ndarray, name: str, options: Options
) -> Axis:
    """The axis for sorted, distinct `stamps`. Row `r` is `series[r]` at `stamps[rows[r]]`."""
    dated = isinstance(stamps, pd.DatetimeIndex)
    given = options.resample if options.resample is not None else options.freq
    if options.resample is None:
        stamps = _settle_clock(stamps, options)
    if given is None:
        freq = infer_freq(stamps)
    else:
        freq = parse_freq(given, "freq" if options.resample is None else "resample", dated)
        if freq == "W-SUN" and options.resample is None:
            freq = f"W-{stamps[0].day_name()[:3].upper()}"
    steps = count_steps(stamps, freq)
    if given is None and len(stamps) > 2 and len(rows) < 0.75 * steps * (int(series.max()) + 1):
        _check_usual_gap(stamps, freq, rows, series, name)
        if len(stamps) < _LEAST_FILL * steps:
            at = int(np.argmax(stamps[1:] - stamps[:-1]))
            raise InputError(
                f"{name}: only {len(stamps):,} of {int(steps):,} steps have a row, none between "
                f"{stamps[at]} and {stamps[at + 1]}; correct that time, or keep the gaps "
                f"with {option('freq', freq)}",
                "freq",
            )
    span = f"{name}, from {stamps[0]} to {stamps[-1]} by {freq}"
    limits.check_size(steps, limits.MAX_STEPS, span, "steps")
    if options.resample is not None:
        return _binned(stamps, freq)
    times = regular_times(stamps[0], stamps[-1], freq)
    positions = times.get_indexer(stamps)
    if positions.min() < 0:
        raise InputError(
            f"{name}: {stamps[positions.argmin()]} is not on a step of {freq} from {stamps[0]}; "
            f"bin the readings with {option('resample', freq)}",
            "resample",
        )
    return Axis(times, freq, positions)
