"""Findings and results, their files, and their renderings."""


class BadInput(ValueError):
    """A file, a target's name or the command is wrong. The message says why."""

    exit_status = 2
