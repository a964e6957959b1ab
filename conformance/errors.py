"""The errors that end a command with a message and no traceback."""

from optconform.reports import BadInput

__all__ = ["BadInput", "CannotMeasure"]


class CannotMeasure(RuntimeError):
    """Something that was asked for could not be loaded or finished."""

    exit_status = 3
