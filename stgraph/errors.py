"""The error that stands for a fault in the user's input."""


class InputError(ValueError):
    """A file, table or option cannot be used. The message is one line that names it."""
