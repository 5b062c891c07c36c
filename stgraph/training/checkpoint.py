"""The file from which a killed fit resumes."""

import copy
import time
from pathlib import Path

from safetensors import SafetensorError

from stgraph.errors import InputError, option
from stgraph.io.atomic import PathLike, check_writable
from stgraph.io.model_file import Tree, read_tree, write_tree
from stgraph.training.console import say

SECONDS_BETWEEN_WRITES = 20.0


class Checkpoint:
    """The state of each training stage of one fit, which `fingerprint` identifies.

    A file that can no longer be written or removed gives one warning, and the fit goes on.

    Attributes:
        failed: Whether the latest write failed.
    """

    def __init__(self, path: PathLike, fingerprint: str, *, resume: bool, writes: bool) -> None:
        self._path, self._fingerprint, self._writes = Path(path), fingerprint, writes
        self._stages: dict[str, Tree] = {}
        self._written = time.monotonic()
        self.failed = False
        check_writable(path)
        if self._path.exists():
            # Read even when starting afresh, so that no other kind of file is overwritten.
            saved = read_tree(path, kind="checkpoint")
            if resume and saved["fingerprint"] != fingerprint:
                raise InputError(
                    f"{path} is from a fit with other data or options: "
                    f"leave out {option('resume')} to start afresh",
                    "resume",
                )
            self._stages = saved["stages"] if resume else {}

    def get(self, stage: str) -> Tree | None:
        return self._stages.get(stage)

    def put(self, stage: str, state: Tree) -> None:
        self._stages[stage] = copy.deepcopy(state)
        if time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        if self._writes:
            tree = {"fingerprint": self._fingerprint, "stages": self._stages}
            try:
                write_tree(self._path, tree, kind="checkpoint")
                self.failed = False
            except (OSError, InputError, SafetensorError) as error:
                if not self.failed:
                    say(f"Warning: the checkpoint was not saved, and the fit goes on: {error}")
                self.failed = True
        self._written = time.monotonic()

    def discard(self) -> None:
        try:
            if self._writes:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            if not self.failed:
                say(f"Warning: the checkpoint was not removed: {error}")
