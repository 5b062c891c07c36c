"""Writing to standard error, which may be closed, full or absent. This imports no torch."""

import contextlib
import os
import sys
from typing import TextIO


class SafeStream:
    """A text stream whose failures are dropped: no work is lost for want of a reader."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None)

    def write(self, text: str) -> int:
        try:
            if self._stream is not None:
                self._stream.write(text)
                self._stream.flush()
        except ValueError:  # closed, or of an encoding that cannot hold the text
            pass
        except OSError:
            self._discard()
        return len(text)

    def flush(self) -> None:
        """Each write has flushed."""

    def isatty(self) -> bool:
        with contextlib.suppress(ValueError, OSError):
            return self._stream is not None and self._stream.isatty()
        return False

    def _discard(self) -> None:
        """Lead the stream nowhere, or Python's last flush of it would fail the process."""
        assert self._stream is not None
        with contextlib.suppress(OSError, AttributeError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())


def say(text: str) -> None:
    """Write a line to standard error. It never raises."""
    SafeStream(sys.stderr).write(f"{text}\n")
