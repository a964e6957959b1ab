"""Calls a function as soon as the script has imported a module, so that nothing is imported ahead of it."""

from __future__ import annotations

import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    """Calls `callback(module)` once `name` has been imported, or now if it already has."""
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def rebind(original: Any, replacement: Any) -> None:
    """Replaces a function in every module, also in those that have already run `from … import …`."""
    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType:
            vars(module).update(
                {name: replacement for name, v in list(vars(module).items()) if v is original}
            )


class _Finder:
    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting or name in self.searching:
            return None
        self.searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        for callback in _waiting.pop(name, []):
            callback(sys.modules.get(name, module))


_FINDER: Any = _Finder()
