"""Faults in the user's input, told in the words of the interface that the user is in."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_as_flags: ContextVar[bool] = ContextVar("as_flags", default=False)


class InputError(ValueError):
    """A file, table or option cannot be used. The message is one line that names it.

    Attributes:
        option: The keyword of the option that is at fault, or that would mend it.
    """

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class DataWarning(UserWarning):
    """Some readings look wrong."""


def option(name: str, value: object = None) -> str:
    """An option as the user would type it: `missing=0` in Python, `--missing 0` in a shell."""
    if not _as_flags.get():
        return name if value is None else f"{name}={value!r}"
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    if value is None or isinstance(value, bool):
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    items = value if isinstance(value, list | tuple) else [value]
    return f"{flag} {shlex.quote(','.join(map(str, items)))}"


def bad_option(name: str, problem: str) -> InputError:
    """The error "`name` `problem`", as in `bad_option("horizon", "must be positive")`."""
    return InputError(f"{option(name)} {problem}", name)


@contextmanager
def options_as_flags() -> Iterator[None]:
    """Within the block, messages name options by their command-line flags."""
    token = _as_flags.set(True)
    try:
        yield
    finally:
        _as_flags.reset(token)
