"""Work on large arrays in pieces."""

from collections.abc import Iterator


def spans(count: int, size: int) -> Iterator[slice]:
    """`range(count)` in consecutive pieces of at most `size` (at least 1)."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
