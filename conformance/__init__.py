"""Measures which update rule an optimizer follows.

The names load late, so that `--help` and pytest's start-up pay for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import assert_follows, run

__all__ = ["assert_follows", "run"]


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module("optconform.reference")
    if name in __all__:
        return getattr(import_module("optconform.api"), name)
    raise AttributeError(f"module 'optconform' has no attribute {name!r}")
