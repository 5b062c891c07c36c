"""What the command line says on standard error, in terms of its own flags."""

import os
import re
import sys

from stgraph.cli.flags import KEYWORDS, flag

INTERRUPTED = 130

_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)"""
_WORD = r"[\w:.+-]*\w"
_VALUE = rf"{_QUOTED}|\[[^\]]*\]|\([^)]*\)|\{{[^}}]*\}}|{_WORD}"
_MENTION = re.compile(rf"{_QUOTED}|(?<![\w/.-])(\w+)(?:(=)({_VALUE})?|(?=[ ,;]|$))")
# These start ordinary sentences too.
_PLAIN_WORDS = {"sensors", "edges", "missing", "model", "at", "ids", "new", "fill"}


def as_flags(message: str) -> str:
    """Rewrite the Python keywords in a message, but not the user's quoted text, as flags."""

    def rewrite(match: re.Match[str]) -> str:
        name, equals, value = match.groups()
        if name not in KEYWORDS:
            return match[0]
        if not equals:
            meant = name not in _PLAIN_WORDS or message.startswith(f"{name} must")
            opens = match.start() == 0 and meant
            return flag(name) if opens or "_" in name else name
        if value in (None, "True", "False"):
            return flag(f"no_{name}" if value == "False" else name)
        words = [text.strip("'\"") for text in re.findall(f"{_QUOTED}|{_WORD}", value)]
        typed = ("=" if value.startswith("{") else ",").join(words)
        return f"{flag(name)} {typed if re.fullmatch(r'[^ ;|&()<>]+', typed) else repr(typed)}"

    return _MENTION.sub(rewrite, message)


def leads() -> bool:
    """Whether this process prints and writes. Under `torchrun`, only rank 0 does."""
    if "RANK" not in os.environ:  # spares `check` the import of torch
        return True
    from stgraph.training.ranks import rank

    return rank() == 0


def say(message: str) -> None:
    if leads():
        print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {as_flags(message)}")
