"""What the command line says on standard error."""

import os

from stgraph.training import console

INTERRUPTED = 130


def leads() -> bool:
    """Whether this process prints and writes. Under `torchrun`, only rank 0 does."""
    if "RANK" not in os.environ:  # spares `check` the import of torch
        return True
    from stgraph.training.ranks import rank

    return rank() == 0


def say(message: str) -> None:
    if leads():
        console.say(message)


def warn(message: str) -> None:
    say(f"Warning: {message}")
