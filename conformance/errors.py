"""The errors that end a command with a message and no traceback."""


class BadInput(ValueError):
    """The command, a target's name or a file is wrong."""

    exit_status = 2


class CannotMeasure(RuntimeError):
    """Something that was asked for could not be loaded or finished."""

    exit_status = 3
