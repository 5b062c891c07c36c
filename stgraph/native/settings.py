"""Changing a setting of the whole process for the length of a `with` block."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.RLock()
# For each setting that is overridden: its own value, then that of each open block.
_values: dict[tuple[int, str], dict[object, Any]] = {}


@contextlib.contextmanager
def overriding(owner: Any, name: str, value: Any) -> Iterator[Any]:
    """Sets `owner.name`. Blocks in several threads may end in any order: the latest one holds."""
    key, block = (id(owner), name), object()
    with _lock:
        values = _values.setdefault(key, {None: getattr(owner, name)})
        values[block] = value
        setattr(owner, name, value)
    try:
        yield value
    finally:
        with _lock:
            del values[block]
            setattr(owner, name, next(reversed(values.values())))
            if len(values) == 1:
                del _values[key]
