"""The largest inputs that are read. Each is checked before the memory is taken."""

from stgraph.errors import InputError

MAX_BYTES = 4 * 2**30  # of one text file or archive, unpacked
MAX_EXCEL_BYTES = 2**29  # unpacked; workbooks are parsed in Python, cell by cell
MAX_CELLS = 500_000_000  # in one table, and in steps x sensors x channels
MAX_STEPS = 20_000_000


def check_size(size: float, limit: int, what: str, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{what}: {int(size):,} {unit}, over the limit of {limit:,}; "
            "use a shorter period, a longer step or fewer sensors"
        )
