"""Finds the optimizers and schedules in any importable module, and the release that they come from."""

from __future__ import annotations

import fnmatch
import functools
import importlib.metadata
import inspect
import pathlib
import sys
from collections.abc import Callable
from typing import Any

from .base import Adapter
from .frameworks import Framework


def offering(
    thing: Any, frameworks: list[Framework], adapter: Callable[[Framework], Adapter]
) -> Adapter | None:
    """The adapter that can drive a library's class or function, among the frameworks that are imported."""
    for framework in frameworks:
        if framework.needs[0] in sys.modules and adapter(framework).offers(thing):
            return adapter(framework)
    return None


def members(
    module: Any, pattern: str, frameworks: list[Framework], adapter: Callable[[Framework], Adapter]
) -> list[str]:
    """The names in `module` that match `pattern` and are optimizers or schedules, each under one name."""
    frameworks_own = {package for framework in frameworks for package in framework.needs}
    frameworks_own.discard(module.__name__.partition(".")[0])
    found: dict[Any, str] = {}
    for name in dir(module):
        if name.startswith("_") or not fnmatch.fnmatchcase(name, pattern):
            continue
        thing = getattr(module, name, None)
        if not inspect.isclass(thing) and not inspect.isfunction(thing):
            continue
        # A class that the module only imports from its framework is measured under the framework's name.
        if _package(thing) in frameworks_own or inspect.isabstract(thing):
            continue
        if offering(thing, frameworks, adapter) and (thing not in found or name == thing.__name__):
            found[thing] = name
    return sorted(found.values())


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def release(thing: Any) -> dict[str, str]:
    """The version of the installed package that defines `thing`, by import name; empty for a user's own."""
    package = _package(thing)
    file = getattr(sys.modules.get(package), "__file__", None)
    version = _version(package, pathlib.Path(file)) if file else ""
    return {package: version} if version else {}


@functools.cache
def _version(package: str, file: pathlib.Path) -> str:
    # Only the folder that it was imported from is searched: under `--with`, another release lies further on.
    folder = file.parent.parent if file.stem == "__init__" else file.parent
    wanted = file.relative_to(folder).as_posix()
    named = importlib.metadata.distributions(name=package, path=[str(folder)])
    for distributions in (named, importlib.metadata.distributions(path=[str(folder)])):
        for distribution in distributions:
            if wanted + "," in (distribution.read_text("RECORD") or ""):
                return distribution.version
    return ""
