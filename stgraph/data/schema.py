"""What a fit saw: its targets, inputs and step. Every later file is held to it here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.data.calendars import holiday_inputs
from stgraph.data.inputs import Inputs, pick
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import future_times, step_length
from stgraph.errors import InputError, bad_option, option

_MOST_CATEGORIES = 16


def input_names(data: SensorData) -> list[str]:
    """All that could be an input: the further channels, and `data.inputs`."""
    return list(dict.fromkeys([*data.channels[1:], *(data.inputs.columns if data.inputs else ())]))


def _column(data: SensorData, name: str, times: pd.Index, ids: Sequence[str]) -> np.ndarray:
    """`[times, ids or 1]`, from the readings and, where they have no value, from the inputs."""
    given = None
    if data.inputs and name in data.inputs.columns:
        given = data.inputs.at(name, times, ids)
    if name not in data.channels:
        assert given is not None
        return given
    rows, columns = data.times.get_indexer(times), pd.Index(data.ids).get_indexer(pd.Index(ids))
    own = pick(data.values[..., data.channels.index(name)], rows, columns)
    return own if given is None else np.where(np.isnan(own), given, own)


def rows_read(data: SensorData) -> int:
    """The number of rows, less those at the end that have inputs and await their targets."""
    if not np.isnan(data.values[-1, :, 0]).all():
        return len(data.times)
    rows = len(data.times) - int(np.isnan(data.values[::-1, :, 0]).all(1).argmin())
    later = (_column(data, name, data.times[rows:], data.ids) for name in input_names(data))
    return rows if any(not np.isnan(column).all() for column in later) else len(data.times)


def known_ahead(data: SensorData, horizon: int) -> list[str]:
    """The inputs that are given for at least half of the `horizon` steps to forecast."""
    past = data.slice(0, rows_read(data))
    times = future_times(past, horizon)
    if data.inputs and len(past.times) == len(data.times):
        # What runs on past a cut that the user made in the readings was not known at that cut.
        names = [name for name in data.inputs.ahead if name in data.inputs.columns]
    else:
        names = input_names(data)
    given = {name: ~np.isnan(_column(data, name, times, data.ids)).all(1) for name in names}
    return [name for name, rows in given.items() if rows.mean() >= 0.5]


def named_inputs(data: SensorData, names: Sequence[str], keyword: str) -> list[str]:
    """`names`, which the option `keyword` gave, as the data spell them."""
    have = input_names(data)
    spelled = {name.casefold(): name for name in have} | {name: name for name in have}
    found = []
    for name in [names] if isinstance(names, str) else names:
        if name == data.channels[0]:
            if keyword == "known":
                raise bad_option(keyword, f"names the target, {name!r}")
        elif not (match := spelled.get(name) or spelled.get(str(name).casefold())):
            others = f"only {', '.join(have)}" if have else "nor any other input"
            raise InputError(
                f"{option(keyword)}: the data have no channel {name!r}, {others}", keyword
            )
        else:
            found.append(match)
    return list(dict.fromkeys(found))


def _step(freq: str | int) -> object:
    """Equal for any two spellings of a frequency, such as "60min" and "h"."""
    return (step_length(freq) or to_offset(freq)) if isinstance(freq, str) else freq


def _zone(times: pd.Index) -> str | None:
    """A named zone, or UTC. Another fixed offset may hold for one season only."""
    zone = getattr(times, "tz", None)
    return "UTC" if str(zone) == "UTC" else getattr(zone, "key", None)


@dataclass(frozen=True)
class Schema:
    """The channels and the time axis of a fit.

    Attributes:
        targets: The channels that are estimated.
        past: Inputs that are read only as far as the targets are.
        known: Inputs that are also read at the steps that are estimated.
        categories: For each input that is text, the values that the fit met most often.
        horizon: How many steps past the readings are estimated.
        freq, zone: Of the time axis; None where any will do.
    """

    targets: tuple[str, ...]
    past: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    holidays: str | None = None
    horizon: int = 0
    freq: str | int | None = None
    zone: str | None = None

    @classmethod
    def of(
        cls,
        data: SensorData,
        targets: Sequence[str],
        *,
        past: Sequence[str] = (),
        known: Sequence[str] = (),
        holidays: str | None = None,
        horizon: int = 0,
        any_step: bool = False,
    ) -> "Schema":
        """An input that is `known` is neither a target nor a past input."""
        categories = {}
        for name, values in (data.inputs.categories if data.inputs else {}).items():
            if name in (*past, *known):
                codes = _column(data, name, data.times, data.ids)
                counts = np.bincount(codes[codes == codes].astype(np.intp), minlength=len(values))
                common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
                categories[name] = tuple(sorted(values[i] for i in common if counts[i]))
        targets, past = (tuple(n for n in names if n not in known) for names in (targets, past))
        axis = (None, None) if any_step else (data.freq, _zone(data.times))
        return cls(targets, past, tuple(known), categories, holidays, horizon, *axis)

    def conform(self, data: SensorData) -> SensorData:
        """`data` as the job takes them, with nothing but numbers.

        The channels are the targets and then the past inputs. `inputs` holds the known ones, over
        the readings' steps and the horizon. A category is a column of 0 and 1, named `input=value`.
        """
        if self.freq is not None and _step(data.freq) != _step(self.freq):
            raise InputError(f"the model was fitted on steps of {self.freq}, not of {data.freq}")
        data = self._renamed(data)
        have = (*data.channels, *input_names(data))
        for name in (*self.targets, *self.past, *self.known):
            if name not in (data.channels if name in self.targets else have):
                raise InputError(
                    f"the model was fitted on the channel {name!r}, and the data have only "
                    f"{', '.join(dict.fromkeys(have))}"
                )
        if data.channels[: len(self.targets)] != self.targets:
            order = list(dict.fromkeys([*self.targets, *data.channels]))
            values = data.values[..., [data.channels.index(name) for name in order]]
            data = replace(data, values=values, channels=tuple(order))
        read = data.slice(0, rows_read(data)) if self.horizon else data
        past = self._numbers(data, self.past, read.times, data.ids)
        values = read.values[..., : len(self.targets)]
        if past:
            values = np.dstack([values, *np.broadcast_arrays(values[..., 0], *past.values())[1:]])
        return replace(
            read,
            values=values,
            times=self._local(read.times),
            channels=(*self.targets, *past),
            inputs=self._known_inputs(data, read),
        )

    def _renamed(self, data: SensorData) -> SensorData:
        """A lone channel's name is often only the file layout's, such as "value"."""
        lone = len(data.channels) == len(self.targets) == 1
        if lone and data.channels[0] not in (*self.past, *self.known):
            return replace(data, channels=self.targets)
        return data

    def _local(self, times: pd.Index) -> pd.Index:
        return times.tz_convert(self.zone) if self.zone and getattr(times, "tz", None) else times

    def _known_inputs(self, data: SensorData, read: SensorData) -> Inputs | None:
        if not (self.known or self.holidays):
            return None
        times = read.times.append(future_times(read, self.horizon))
        ids = tuple(dict.fromkeys([*data.ids, *(data.inputs.ids if data.inputs else ())]))
        columns = {
            name: column[:, 0] if column.shape[1] != len(ids) else column
            for name, column in self._numbers(data, self.known, times, ids).items()
        }
        times = self._local(times)
        if self.holidays:
            columns = holiday_inputs(self.holidays, times, data.freq) | columns
        return Inputs(times, columns, ids)

    def _numbers(
        self, data: SensorData, names: Sequence[str], times: pd.Index, ids: Sequence[str]
    ) -> dict[str, np.ndarray]:
        numbers = {}
        for name in names:
            column = _column(data, name, times, ids)
            words = data.inputs.categories.get(name) if data.inputs else None
            if (words is None) != (name not in self.categories):
                kinds = ("numbers", "text")[:: 1 if words else -1]
                raise InputError(f"the input {name!r} held {kinds[0]} in the fit, not {kinds[1]}")
            if words is None:
                numbers[name] = np.where(np.isinf(column), np.nan, column)
                continue
            for word in self.categories[name]:
                same = column == (words.index(word) if word in words else -1)
                numbers[f"{name}={word}"] = np.where(np.isnan(column), np.nan, same)
        return numbers
