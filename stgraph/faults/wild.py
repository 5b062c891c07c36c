"""Cells that no real event explains. Whatever is in doubt is kept."""

import numpy as np

from stgraph.faults.ranges import FEWEST, TAIL, Ranges, are_counts, quantiles

_IMPOSSIBLE = 1e19  # fill values of float arrays start at 1e20
_POOL = 50_000
_MOST_SENTINELS = 3  # on each side
_LEAST_NEGATIVE_SENTINEL = -9  # above it, a negative count may be a return

# Distances from a sensor's median are in the units of `_scales`.
_WILD = 15
_WILD_IN_COVARIATE = 40  # these are often switches and shares, which rarely move
_WILD_IN_LAST_ROW = 100  # nothing yet shows whether the level has shifted
_RAISED = 2  # widths of the usual range: a reading that can bear out another
_WITNESS_SHARE = 0.02  # of a cell's distance, that such a reading must reach
_LOPSIDED = 1.7  # times as far above the median as below
_ALIKE = 1.6  # times the network's scale, up to which a sensor's own is no better a guide
_LIGHT_TAIL = 3.5  # peaks up to this are ordinary in any network
_TAIL_RANK = 5  # the peak this many places down tells how heavy the network's tail is
_LARGE_COUNT = 100
_COUNT_SCALE = 30
_INTERMITTENT_SCALE = 300


def wild_cells(values: np.ndarray, *, target: bool = True) -> tuple[np.ndarray | None, Ranges]:
    """Boolean `[T, N]` or None, and the sensors' ranges without any sentinels."""
    wild = None
    for _ in range(2 * _MOST_SENTINELS):
        if (found := _sentinels(values)) is None:
            break
        if wild is None:
            wild, values = found, values.copy()
        wild |= found
        values[found] = np.nan
    ranges = Ranges.of(values)
    rows, columns = _outliers(values, ranges, _WILD if target else _WILD_IN_COVARIATE)
    if len(rows):
        wild = np.zeros(values.shape, bool) if wild is None else wild
        wild[rows, columns] = True
    return wild, ranges


def _pool(values: np.ndarray) -> np.ndarray:
    """A sample of all sensors' readings."""
    if values.size > _POOL:
        rng = np.random.default_rng(0)
        values = values[*(rng.integers(size, size=_POOL) for size in values.shape)]
    return values[~np.isnan(values)]


def _scales(low: np.ndarray, centre: np.ndarray, high: np.ndarray, counts: bool) -> np.ndarray:
    """The width of the usual range, enlarged for quantities that jump by large factors."""
    width = high - low
    # Sales and concentrations multiply, however steady they have been. Pressure does not.
    scale = np.maximum(width, np.minimum(np.abs(centre), 8 * width))
    scale = np.where(low == 0, 4 * scale, scale)
    if counts:
        # Large sales that already swing by some factor swing by its square in a promotion.
        scale = np.where(centre > _LARGE_COUNT, scale * (high / np.fmax(centre, 1)) ** 2, scale)
        scale = np.maximum(scale, np.where(low == 0, _INTERMITTENT_SCALE, _COUNT_SCALE))
    return scale


def _sentinels(values: np.ndarray) -> np.ndarray | None:
    """The cells of one kind of stand-in for a reading, however many there are."""
    ends = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    pool, largest = _pool(values), np.abs(ends).max()
    if largest >= _IMPOSSIBLE:
        # Counts of molecules are that large, but then they are many and they differ.
        huge = np.unique(pool[(np.abs(pool) >= _IMPOSSIBLE / 1e3) & np.isfinite(pool)])
        limit = 1e6 * np.median(np.abs(huge)) if len(huge) >= FEWEST else _IMPOSSIBLE
        if largest >= limit:
            return np.abs(values) >= limit
    for end in ends:
        rest = pool[pool != end]
        if end == 0 or len(rest) < FEWEST or len(rest) < len(pool) / 4:
            continue
        low, centre, high = quantiles(rest, [TAIL, 0.5, 1 - TAIL])
        distance, scale = abs(end - centre), _scales(low, centre, high, are_counts(rest))
        far = distance > _WILD * scale > 0
        below = end <= _LEAST_NEGATIVE_SENTINEL and (low >= 0 or low - end > 4 * (high - low) > 0)
        if not (far or below):
            continue
        cells = values == end
        rows = np.flatnonzero(cells.any(axis=1))
        episodes = 1 + np.count_nonzero(np.diff(rows) > 1)
        if episodes < 3 and not (below and len(rows) >= 3):
            continue
        # A real limit, at which readings pile up, has other readings near it.
        reach = abs(end) if below and low >= 0 else distance
        near = np.count_nonzero((values > end - reach / 2) & (values < end + reach / 2))
        if near <= 1.2 * np.count_nonzero(cells):
            return cells
    return None


def _outliers(values: np.ndarray, ranges: Ranges, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the cells that are far out, alone in time and alone in the network."""
    pool, none = _pool(values), np.empty(0, np.intp)
    if len(pool) < FEWEST / 2:
        return none, none
    centre, width, scale = _yardsticks(ranges, pool)
    raised = values > centre + _RAISED * width
    raised |= values < centre - _RAISED * width
    # Sensor by sensor, so that a cell's neighbours in these arrays are its neighbours in time.
    rows, columns = np.divmod(np.flatnonzero(raised), values.shape[1])
    order = np.argsort(columns, kind="stable")
    rows, columns = rows[order], columns[order]
    readings = values[rows, columns]
    distance = np.abs(readings - centre[columns]) / scale[columns]
    if not (distance >= least).any():
        return none, none

    # An episode is a run of raised readings, which may have a gap of one step.
    starts = np.r_[True, (np.diff(columns) != 0) | (np.diff(rows) > 2)]
    episode, first = starts.cumsum() - 1, np.flatnonzero(starts)
    peak = np.maximum.reduceat(distance, first)
    at_peak = distance == peak[episode]
    # Where readings have a long upper tail, an ordinary episode raises some by that much.
    lopsided = (ranges.high - ranges.centre > _LOPSIDED * (ranges.centre - ranges.low))[columns]
    witness = distance * (~lopsided | (distance * scale[columns] > 2 * _RAISED * width[columns]))
    shoulder = np.maximum.reduceat(witness * ~at_peak, first) >= _WITNESS_SHARE * peak
    wild = at_peak & ~shoulder[episode] & (distance >= max(least, _limit(peak)))
    if len(values) > 1:
        wild &= (rows < len(values) - 1) | (distance >= _WILD_IN_LAST_ROW)
    wild[wild] = ~_seen_by_others(np.flatnonzero(wild), rows, columns, witness, len(values))
    return rows[wild], columns[wild]


def _yardsticks(ranges: Ranges, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sensor's centre, width and scale. One that has shown little takes the network's."""
    counts = are_counts(pool)
    moving = pool if not pool.any() else pool[pool != 0]
    low, middle, high = quantiles(pool, [TAIL, 0.5, 1 - TAIL])
    high = max(high, quantiles(moving, [1 - TAIL])[0])
    centre = np.where(ranges.count >= 3, ranges.centre, middle)
    own = (ranges.count >= FEWEST) & (ranges.width > 0)
    shared = np.maximum(max(high - low, abs(middle)), np.abs(centre))
    width = np.where(own, ranges.width, np.fmax(ranges.width, high - low))
    each, pooled = (
        _scales(ranges.low, centre, ranges.high, counts),
        _scales(low, middle, high, counts),
    )
    each = np.where(each < _ALIKE * pooled, np.minimum(each, pooled), each)
    scale = np.where(own, each, np.fmax(pooled, np.fmax(shared, width)))
    return centre, width, np.where(scale > 0, scale, np.inf)


def _limit(peaks: np.ndarray) -> float:
    """The least distance that stands clear of the tail that the lower `peaks` make."""
    peaks = np.sort(peaks)
    below = np.r_[np.zeros(_TAIL_RANK), peaks][: len(peaks)]
    clear = peaks >= _WILD * np.maximum(below / _LIGHT_TAIL, 1) ** 2
    return peaks[clear.argmax()] if clear.any() else np.inf


def _seen_by_others(
    cells: np.ndarray, rows: np.ndarray, columns: np.ndarray, distance: np.ndarray, length: int
) -> np.ndarray:
    """Whether other sensors are raised within a step of each of `cells`, more than by chance."""
    order, ranked = np.argsort(rows, kind="stable"), np.sort(distance)
    first, stop = np.searchsorted(rows[order], [rows[cells] - 1, rows[cells] + 2])
    enough = _WITNESS_SHARE * distance[cells]
    everywhere = len(ranked) - np.searchsorted(ranked, enough)
    seen = np.zeros(len(cells), bool)
    for k, cell in enumerate(cells):
        near = order[first[k] : stop[k]]
        near = near[distance[near] >= enough[k]]
        chance = (everywhere[k] - len(near)) * 3 / max(length - 3, 1)
        seen[k] = np.count_nonzero(columns[near] != columns[cell]) > chance + 3 * np.sqrt(chance)
    return seen
