"""NetCDF files and xarray objects as long tables, by the CF conventions."""

import math
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import limits, names
from stgraph.io.readers.arrays import CHANNELS, UNITS
from stgraph.io.readers.extras import require
from stgraph.io.readers.options import Options, quoted
from stgraph.io.readers.table import as_text, spell

_SINCE = re.compile(r"(?i)\s*(\w+)\s+since\s+(.*)")
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian", "utc", "tai")
_BAD_FLAG = re.compile(
    r"(?i)^(?!not?_).*(bad|fail|missing|invalid|reject|erroneous|nonfunctional|out(side|_of)_.*range)"
)
# The standard name, units and plain names by which each coordinate is known.
_POSITIONS = {
    "lat": ("latitude", r"degrees?_?N(orth)?", names.LAT),
    "lon": ("longitude", r"degrees?_?E(ast)?", names.LON),
    "x": ("projection_x_coordinate", "$.", names.X),
    "y": ("projection_y_coordinate", "$.", names.Y),
}


def _stated(variable: Any, attribute: str) -> str:
    """An attribute, which xarray moves to `encoding` once it has acted on it."""
    return str(variable.attrs.get(attribute, variable.encoding.get(attribute, "")))


def _masked(variable: Any) -> np.ndarray:
    """The values, less what xarray leaves in: default fill values, and those not in valid range."""
    values, attrs, encoding = variable.to_numpy(), variable.attrs, variable.encoding
    if values.dtype.kind not in "fiu":
        return values
    stored = np.dtype(encoding.get("dtype", values.dtype))
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    packed = values
    if stored.kind in "iu" and (scale != 1 or offset):
        packed = np.round((values.astype(np.float64) - offset) / scale)
    bad = np.zeros(values.shape, bool)
    if values.dtype == np.int64:
        bad |= values == np.iinfo(np.int64).min  # how xarray may mark a missing time
    if "_FillValue" not in encoding and "dtype" in encoding and stored.itemsize > 1:
        fills = require("netCDF4", "netcdf", "reading NetCDF").default_fillvals
        bad |= packed == stored.type(fills[stored.str[1:]])
    bounds = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    for bound, beyond in zip(np.ravel(bounds), (np.less, np.greater), strict=False):
        if isinstance(bound, float | np.floating):  # files give packed data a real range, too
            bad |= beyond(
                values, np.asarray(bound, values.dtype if values.dtype.kind == "f" else None)
            )
        elif isinstance(bound, int | np.integer):
            unsigned = str(encoding.get("_Unsigned")).lower() == "true"
            bad |= beyond(packed, int(bound) % 256**stored.itemsize if unsigned else bound)
    return np.where(bad, np.nan, values) if bad.any() else values


def _flagged(data: Any, name: str, sizes: dict[str, int]) -> np.ndarray:
    """The cells of a variable that one of its quality flags calls bad."""
    bad = np.zeros(math.prod(sizes.values()), bool)
    for other in _stated(data[name], "ancillary_variables").split():
        if other not in data.variables or not set(data[other].dims) <= set(sizes):
            continue
        flag = data.variables[other]
        masks, values = (np.ravel(flag.attrs.get(f"flag_{key}", [])) for key in ("masks", "values"))
        cells = _spread(flag, flag.to_numpy(), sizes)
        for number, meaning in enumerate(_stated(flag, "flag_meanings").split()):
            if not _BAD_FLAG.match(meaning) or cells.dtype.kind not in "fiu":
                continue
            bits = cells
            if number < len(masks):
                bits = np.nan_to_num(cells).astype(np.int64) & int(masks[number])
            if number < len(values):
                bad |= bits == values[number]
            elif number < len(masks):
                bad |= bits != 0
    return bad


def _spread(variable: Any, values: np.ndarray, sizes: dict[str, int]) -> np.ndarray:
    """`values`, which have the variable's shape, for each cell of an array of `sizes`."""
    import xarray

    return xarray.Variable(variable.dims, values).set_dims(sizes).to_numpy().reshape(-1)


def _dates(variable: Any, file: str, options: Options) -> tuple[str, np.ndarray]:
    """The name for the time column, and the times."""
    values, since = _masked(variable), _SINCE.match(_stated(variable, "units"))
    column = "time (UTC)" if since else "time"
    if zone := _stated(variable, "local_time_zone"):
        options.stated.setdefault("timezone", zone)
    decoded = values.dtype.kind == "O" and hasattr(values.flat[0], "calendar")
    if not decoded and not (since and values.dtype.kind in "fiu"):
        return column, values
    cftime = require("cftime", "netcdf", f"reading {file}")
    codes, found = pd.factorize(values.ravel(), sort=True)
    calendar = found[0].calendar if decoded else _stated(variable, "calendar").lower() or "standard"
    if since and not decoded:
        if re.fullmatch("(?i)(month|year)s?", since[1]) and calendar != "360_day":
            # Such files count calendar months, though the conventions' month is a twelfth year.
            months = np.floor(found * (12 if since[1][0] in "yY" else 1)).astype(np.int64)
            start = np.datetime64(pd.Timestamp(since[2]).tz_localize(None), "M")
            return "time", np.append(start + months, np.datetime64("NaT"))[codes].astype(
                "M8[s]"
            ).reshape(values.shape)
        # cftime ignores an offset whose hour has one digit.
        units = re.sub(r"(:[\d.]+\s*[+-])(\d(:?\d\d)?)$", r"\g<1>0\2", since[0].strip())
        units = re.sub(r"(:[\d.]+\s*[+-]\d\d)$", r"\1:00", units)
        found = cftime.num2date(found, units, calendar.replace("utc", "standard"))
    if calendar in _REAL_CALENDARS:
        first = pd.Timestamp(found[0].change_calendar("proleptic_gregorian").isoformat())
        times = first + pd.to_timedelta(found - found[0])
    else:
        times = pd.to_datetime([x.isoformat() for x in found], format="ISO8601", errors="coerce")
        hours = cftime.date2num(found, "hours since 1970-01-01", calendar)
        step = np.diff(hours).min() if len(hours) > 1 else 24
        if times.hasnans or (calendar == "360_day" and step < 28 * 24):
            steps = np.round((hours - hours[0]) / step) + hours[0] // step
            options.notes.append(
                f"{file}: the {calendar} calendar has other days than ours, so the times are "
                f"steps of {step:g} hours; step {steps[0]:.0f} is {found[0]}"
            )
            return "step", np.append(steps, np.nan)[codes].reshape(values.shape)
    if values.dtype.kind == "f" and not (np.diff(times) < np.timedelta64(2, "s")).any():
        times = times.round("s")  # fractions of a day are not exact
    return column, times.insert(len(times), pd.NaT).to_numpy()[codes].reshape(values.shape)


def _find_time(data: Any, asides: set[str], options: Options) -> str | None:
    def rank(name: str) -> tuple[bool, ...]:
        variable = data.variables[name]
        dated = variable.dtype.kind == "M" or bool(_SINCE.match(_stated(variable, "units")))
        named = names.key(name) in names.TIME and (name in data.dims or name == "time")
        marked = _stated(variable, "standard_name") == "time" or _stated(variable, "axis") == "T"
        asked = name in options.time_column
        return dated or named or asked, asked, variable.ndim > 0, dated, marked, named

    best = max((name for name in data.variables if name not in asides), key=rank, default=None)
    return best if best is not None and rank(best)[0] else None


def _find_positions(data: Any, asides: set[str]) -> dict[str, str]:
    """The variables of `lat` and `lon`, else of `x` and `y`. A nominal position has fewest dims."""
    found = {}
    for label, (standard, units, usual) in _POSITIONS.items():
        fitting = [
            name
            for name, variable in data.variables.items()
            if _stated(variable, "standard_name") == standard
            or re.fullmatch(units, _stated(variable, "units"), re.IGNORECASE)
            or names.key(name) in usual
        ]
        if fitting := [name for name in fitting if name not in asides]:
            found[label] = min(fitting, key=lambda name: data.variables[name].ndim)
    pair = next((pair for pair in (("lat", "lon"), ("x", "y")) if set(pair) <= set(found)), ())
    return {found[label]: label for label in pair}


def _ragged(data: Any, file: str) -> tuple[str, str, str, np.ndarray] | None:
    """The count or index variable, the stations' and the samples' dims, and each one's station."""
    found = []
    for name, variable in data.variables.items():
        if samples := _stated(variable, "sample_dimension"):
            counts = np.nan_to_num(_masked(variable)).astype(np.int64)
            if counts.min() < 0 or counts.sum() > data.sizes[samples]:
                raise InputError(f"{file}: the counts in {quoted(name)} do not fit {samples!r}")
            unused = data.sizes[samples] - counts.sum()
            index = np.repeat([*range(len(counts)), -1], [*counts, unused])
            found.append((name, variable.dims[0], samples, index))
        elif stations := _stated(variable, "instance_dimension"):
            index = np.nan_to_num(_masked(variable), nan=-1).astype(np.int64)
            if index.max() >= data.sizes[stations]:
                raise InputError(f"{file}: the indices in {quoted(name)} do not fit {stations!r}")
            found.append((name, stations, variable.dims[0], index))
    if len(found) > 1:
        raise InputError(
            f"{file} holds ragged profiles, which are not read; save one level of them"
        )
    return found[0] if found else None


def _with_ids(data: Any, space: list[str], positions: dict[str, str]) -> tuple[Any, set[str]]:
    """The data with a variable `unique_id` along `space`, and the variables that it replaces."""
    fixed = [name for name, v in data.variables.items() if set(v.dims) == set(space)]
    marked = [name for name in fixed if _stated(data[name], "cf_role") == "timeseries_id"]
    labels = [name for name in fixed if names.is_id_like(name)] if len(space) < 2 else []
    parts = marked[:1] or [dim for dim in space if dim in data.coords] or labels[:1] or space
    if not parts:
        return data, set()
    sizes = {dim: data.sizes[dim] for dim in space}
    cells = [_spread(data[name], data[name].to_numpy(), sizes) for name in parts]
    ids = np.array(["_".join(map(spell, row)) for row in zip(*cells, strict=True)], object)
    data = data.assign(unique_id=(space, ids.reshape(tuple(sizes.values()))))
    return data, {*parts, *space} - set(positions)


def from_xarray(array: Any, file: str, options: Options) -> pd.DataFrame:
    """Station series, or a grid whose cells become sensors. Without time, a table of places."""
    import xarray

    data = array if hasattr(array, "data_vars") else array.to_dataset(name=array.name or "value")
    if any({"_FillValue", "scale_factor"} & set(v.attrs) for v in data.variables.values()):
        data = xarray.decode_cf(data, decode_times=False, decode_timedelta=False)
    data = data.rename({name: str(name) for name in data.variables if not isinstance(name, str)})
    counted = [d for d in data.dims if d not in data.coords and names.key(str(d)) in names.STEP]
    if counted and _find_time(data, set(), options) is None:
        data = data.assign_coords({counted[0]: np.arange(data.sizes[counted[0]])})

    def named_by(*attributes: str) -> set[str]:
        return {
            w for v in data.variables.values() for a in attributes for w in _stated(v, a).split()
        }

    asides = named_by("bounds", "climatology", "grid_mapping")
    time, positions = _find_time(data, asides, options), _find_positions(data, asides)
    if ragged := _ragged(data, file):
        asides.add(ragged[0])
    along = data.variables[time].dims if time else ()
    numeric = [
        name
        for name, variable in data.data_vars.items()
        if name not in (*asides, time, *positions)
        and variable.dtype.kind in "fiub"
        and set(along) <= set(variable.dims)
        and not _SINCE.match(_stated(variable, "units"))
    ]
    minor = named_by("ancillary_variables", "cell_measures") | {
        name for name in numeric if {"flag_values", "flag_masks"} & set(data[name].attrs)
    }
    wanted = [name for name in numeric if names.key(name) in names.keys(options.value_column)]
    chosen = wanted or [name for name in numeric if name not in minor] or numeric
    if not chosen and time:
        raise InputError(f"{file}: no numeric variable runs along {time!r}")
    lead = max((data[name] for name in chosen or data.variables), key=lambda v: v.size)
    chosen = [name for name in chosen if set(data[name].dims) == set(lead.dims)]
    sizes = dict(data[chosen[0]].sizes if chosen else lead.sizes)
    limits.check_size(lead.size * max(len(chosen), 1), limits.MAX_CELLS, file, "cells")

    # Stations are told apart by the dims of their positions. Any other dim, such as a level,
    # stays a column, by which rows can be chosen.
    marks = [name for name in data.variables if _stated(data[name], "cf_role") == "timeseries_id"]
    located = [dim for name in marks or positions for dim in data[name].dims]
    steps = [dim for dim in along if len(along) == 1 or dim not in located][-1:]
    others = [dim for dim in sizes if dim not in steps]
    space = [dim for dim in others if dim in located or not (marks or positions)]
    data, replaced = _with_ids(data, [ragged[1]] if ragged else space, positions)
    if ragged:
        data = data.isel({ragged[1]: xarray.Variable(ragged[2], np.maximum(ragged[3], 0))})
    extra = [dim for dim in others if dim not in space and sizes[dim] > 1]
    data = data.assign_coords({dim: data[dim].variable for dim in extra})
    asides |= replaced | {dim for dim in steps if dim != time}

    columns: dict[str, Any] = {}
    for name, variable in data.variables.items():
        unasked = bool(wanted) and name in numeric and name not in wanted
        lone = not variable.ndim and name not in (time, "unique_id", *positions, *data.coords)
        if name in asides or unasked or lone or not set(variable.dims) <= set(sizes):
            continue
        if name == time:
            label, values = _dates(variable, file, options)
            columns = {label: _spread(variable, values, sizes), **columns}
        elif variable.dtype.kind in "OSU":
            text = as_text(pd.Series(variable.to_numpy().ravel(), dtype=object))
            codes = _spread(variable, text.codes.reshape(variable.shape), sizes)
            columns[name] = pd.Categorical.from_codes(codes, text.categories)
        elif name in positions or names.key(name) not in (*names.TIME, *positions.values()):
            columns[positions.get(name, name)] = _spread(variable, _masked(variable), sizes)
    for name in chosen:
        if (bad := _flagged(data, name, sizes) & pd.notna(columns[name])).any():
            columns[name] = np.where(bad, np.nan, columns[name])
            options.notes.append(
                f"{file}: {bad.sum():,} readings of {quoted(name)} are flagged bad, and are missing"
            )
    frame = pd.DataFrame(columns, copy=False)
    if time and not positions and not any(map(names.is_id_like, frame.columns)):
        frame["unique_id"] = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), ["0"])
    if time:
        used = frame.iloc[:, 0].notna()
        if ragged:
            used &= _spread(xarray.Variable(ragged[2], ragged[3]), ragged[3], sizes) >= 0
        if extra or ("unique_id" in frame and frame["unique_id"].hasnans):
            used &= frame[chosen].notna().any(axis=1)
        frame = frame if used.all() else frame[used]
    frame.attrs[CHANNELS] = tuple(chosen)
    frame.attrs[UNITS] = {name: _stated(data[name], "units") for name in chosen}
    return frame


def read_netcdf(file: str, content: Any, options: Options) -> pd.DataFrame:
    """The file of this name, or, from an archive, its `content`."""
    xarray = require("xarray", "netcdf", f"reading {file}")
    netcdf = require("netCDF4", "netcdf", f"reading {file}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xarray.SerializationWarning)  # of several fill values
        store = xarray.backends.NetCDF4DataStore(netcdf.Dataset(file, memory=content))
        with xarray.open_dataset(store, decode_times=False, decode_timedelta=False) as data:
            return from_xarray(data, file, options)
