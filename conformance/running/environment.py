"""A Python, with the packages and the variables that it is measured with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interpreter:
    """An interpreter that can run workers."""

    executable: str
    version: str
    installed: frozenset[str]
    """Which of the modules that were asked about it can import."""
    env: dict[str, str]
    prefix: str = ""

    @property
    def has_framework(self) -> bool:
        return bool(self.installed - {"numpy"})
