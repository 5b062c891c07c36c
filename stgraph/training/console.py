"""Writing to standard error, which may be closed, full or absent. This imports no torch."""

import contextlib
import os
import sys


def say(text: str) -> None:
    """Write a line to standard error. It never raises: no work is lost for want of a reader."""
    stream = sys.stderr
    if stream is None:
        return
    try:
        stream.write(f"{text}\n")
        stream.flush()
    except ValueError:  # closed, or of an encoding that cannot hold the text
        pass
    except OSError:
        discard_errors()


def discard_errors() -> None:
    """Send a broken standard error nowhere, or Python's last flush would fail the process."""
    with contextlib.suppress(OSError, ValueError, AttributeError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
