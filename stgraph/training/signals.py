"""Ctrl-C, and the SIGTERM with which a scheduler asks for the same. This imports no torch."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any


@contextlib.contextmanager
def handling(number: signal.Signals, handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Handle a signal within the block, unless the program ignores it or has its own handler."""
    before = signal.getsignal(number)
    usual = before in (signal.SIG_DFL, signal.default_int_handler)
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def sigterm_as_ctrl_c() -> AbstractContextManager[None]:
    """Within the block, SIGTERM raises `KeyboardInterrupt`."""
    return handling(signal.SIGTERM, signal.default_int_handler)
