"""Writes that either finish or leave nothing behind."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stgraph.errors import InputError

PathLike = str | os.PathLike[str]


def _scratch_beside(target: Path) -> Path:
    # The suffix is kept because writers pick their format from it.
    return target.with_name(f".partial-{secrets.token_hex(4)}-{target.name}")


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def check_writable(path: PathLike) -> None:
    """Raise now if `atomic_path(path)` would fail, so that no fit is lost to a typo."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    with _explained(path):
        probe = _scratch_beside(target)
        probe.touch()
        probe.unlink()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` if the block ends without an error."""
    check_writable(path)
    target = Path(path).resolve()
    scratch = _scratch_beside(target)
    try:
        with _explained(path):
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
