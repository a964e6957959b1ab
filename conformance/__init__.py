"""Measures which update rule an optimizer follows.

The names load late, so that `--help` and pytest's start-up pay for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import assert_follows, run
    from .assert_laws import assert_keeps_laws

__all__ = ["assert_follows", "assert_keeps_laws", "run"]


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module("optconform.reference")
    if name == "assert_keeps_laws":
        return getattr(import_module("optconform.assert_laws"), name)
    if name in __all__:
        return getattr(import_module("optconform.api"), name)
    raise AttributeError(f"module 'optconform' has no attribute {name!r}")
