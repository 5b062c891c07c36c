"""Checks on outputs that run before anything is read or trained."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stgraph.errors import InputError
from stgraph.io.atomic import check_writable
from stgraph.io.write import suffix_of


@dataclass(frozen=True)
class Output:
    """A file that `flag` names. With no `suffixes`, any name will do."""

    flag: str
    path: Path
    suffixes: tuple[str, ...] = ()


def _same(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()


def check_outputs(outputs: Iterable[Output], inputs: Iterable[Path]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    taken = [(path, f"the input {path}") for path in inputs]
    for output in outputs:
        check_writable(output.path)
        for path, owner in taken:
            if _same(output.path, path):
                raise InputError(f"{output.flag} {output.path} would replace {owner}")
        if output.suffixes:
            suffix_of(output.path, output.suffixes)
        taken.append((output.path, f"the file of {output.flag}"))
