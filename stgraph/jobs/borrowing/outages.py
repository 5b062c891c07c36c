"""Hiding readings the way the data lack them."""

import numpy as np

_COPIED_SHARE = 0.05  # of all cells, at most
_RANDOM_SHARE = 0.025
_LONGEST = 4  # windows
_JOINT = 4.0  # standard deviations above the usual number of outages that begin in one row


class Outages:
    """The real outages in `missing [series, channel, row]`, and masks that resemble them."""

    def __init__(self, missing: np.ndarray, window: int) -> None:
        self._shape = missing.shape
        _, channels, rows = missing.shape
        lines = missing.reshape(-1, rows)
        line, edge = np.nonzero(np.diff(lines, prepend=False, append=False))
        line, start, size = line[::2], edge[::2], edge[1::2] - edge[::2]
        # The middle of a very long outage teaches nothing new, so it is copied in part, and seldom.
        longest = max(min(_LONGEST * window, rows // 8), 1)
        self._line, self._start, self._size = line, start, np.minimum(size, longest)
        self._longest, chance = longest, self._size / size * (size <= rows // 2)
        self._chance = chance * min(1, _COPIED_SHARE * lines.size / max(chance @ self._size, 1))
        # Outages that began together, in many series or in the channels of one, stay together.
        counts = np.bincount(self._start, minlength=rows)
        joint = counts > counts.mean() + _JOINT * np.sqrt(counts.mean())
        owner = np.where(joint[self._start], 0, 1 + self._line // channels)
        self._event = np.unique(owner * rows + self._start, return_inverse=True)[1]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A mask: some of the real outages at other times, and gaps of random length."""
        rows, events = self._shape[2], len(self._event)
        kept = rng.random(events)[self._event] < self._chance
        start = rng.integers(rows, size=events)[self._event]
        copied = self._line[kept], start[kept], self._size[kept]
        line, start, size = map(np.concatenate, zip(copied, self._random(rng), strict=True))
        mask = np.zeros(self._shape, bool)
        gap = np.repeat(np.arange(len(size)), size)
        row = np.arange(len(gap)) + (start + size - size.cumsum())[gap]
        mask.reshape(-1, rows)[line[gap], row % rows] = True
        return mask

    def _random(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        series, channels, rows = self._shape
        sizes = np.arange(1, self._longest + 1)
        chance = sizes**-1.5 / (sizes**-1.5).sum()
        count = 1 + int(_RANDOM_SHARE * series * rows / (chance @ sizes))
        owner, start = rng.integers(series, size=count), rng.integers(rows, size=count)
        # Some of the channels, and at least one.
        draws = rng.random((count, channels))
        gap, channel = np.nonzero(draws >= draws.max(1, keepdims=True) / 2)
        return owner[gap] * channels + channel, start[gap], rng.choice(sizes, count, p=chance)[gap]
