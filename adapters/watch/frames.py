"""Where a script is in its own code, what its variables hold, and what the source there says."""

from __future__ import annotations

import argparse
import ast
import builtins
import functools
import inspect
import linecache
import os
import sys
import sysconfig
import types
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..reading import enclosed_values

UNRESOLVED: Any = object()
"""The value of an expression that cannot be looked up."""

Numbers = dict[types.CodeType, dict[str, Any]]
"""For each function on the stack, the numbers that it can see, by expression: `step`, `self.state.step`."""

_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD = sysconfig.get_paths()["stdlib"] + os.sep
_MOST_MEMBERS = 500


@dataclass(frozen=True)
class RunningLine:
    """A line that is running."""

    frame: types.FrameType
    line: int

    @property
    def code(self) -> types.CodeType:
        return self.frame.f_code

    @property
    def names(self) -> ChainMap[str, Any]:
        """What the line can see: a copy of its function's variables, its module's, and the builtins."""
        frame = self.frame
        own = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        return ChainMap(own, frame.f_globals, vars(builtins))


@functools.cache
def is_users(file: str) -> bool:
    """Whether a file is the user's own code. The package that `-m` ran is, wherever it is installed."""
    if file.startswith(("<", _OURS)):
        return False
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = sys.modules.get(spec.name.partition(".")[0]) if spec else None
    if any(file.startswith(folder + os.sep) for folder in getattr(package, "__path__", ())):
        return True
    if _is_installed(file) or is_standard(file):
        return False
    # `--with` installs releases into a folder that it puts on PYTHONPATH.
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return not any(file.startswith(folder + os.sep) and _holds_installs(folder) for folder in folders)


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not _is_installed(file)


def _is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.split(os.sep)))


def _holds_installs(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.endswith(".dist-info") for name in os.listdir(folder))


def stack(thread: int | None = None) -> list[RunningLine]:
    """Returns every line that is running in a thread, by default in this one, outermost first."""
    places = []
    frame: types.FrameType | None = sys._getframe(1) if thread is None else sys._current_frames()[thread]
    while frame:
        places.append(RunningLine(frame, frame.f_lineno))
        frame = frame.f_back
    return places[::-1]


def users(places: Iterable[RunningLine]) -> list[RunningLine]:
    return [place for place in places if is_users(place.code.co_filename)]


def numbers(places: list[RunningLine]) -> Numbers:
    """A copy of the numbers that the user's code can see. It keeps nothing else alive."""
    return {
        place.code: dict(_numbers_in({**place.frame.f_globals, **place.frame.f_locals}, "{}", depth=2))
        for place in users(places)
    }


def _numbers_in(members: Mapping[Any, Any], spelling: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in list(members.items()):
        if type(name) is not str or name.startswith("__"):
            continue
        expression = spelling.format(name)
        if issubclass(type(value), (int, float)):
            yield expression, value
        elif depth and "{" not in expression:
            if type(value) is dict and len(value) <= _MOST_MEMBERS:
                yield from _numbers_in(value, expression + "[{!r}]", depth - 1)
            elif is_record(type(value)):
                yield from _numbers_in(getattr(value, "__dict__", {}), expression + ".{}", depth - 1)


def is_record(kind: type) -> bool:
    """Whether a class is the user's own, or a plain holder of settings."""
    name = getattr(kind, "__module__", None)
    module = sys.modules.get(name) if isinstance(name, str) else None
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    return kind in (argparse.Namespace, types.SimpleNamespace) or bool(file and is_users(file))


@functools.cache
def _bodies(file: str) -> dict[tuple[str, int], list[ast.stmt]]:
    """The statements of a file and of each function in it, by the name and first line of their code."""
    tree = ast.parse("".join(linecache.getlines(file)))
    bodies = {("<module>", 0): tree.body}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            bodies.setdefault((node.name, first.lineno), node.body)
        elif isinstance(node, ast.Lambda):
            bodies.setdefault(("<lambda>", node.lineno), [ast.copy_location(ast.Return(node.body), node)])
    return bodies


def body_of(code: types.CodeType) -> list[ast.stmt]:
    """The statements of a module, function or lambda. Empty if its source cannot be found."""
    first_line = 0 if code.co_name == "<module>" else code.co_firstlineno
    return _bodies(code.co_filename).get((code.co_name, first_line), [])


def names_of(function: Any) -> ChainMap[str, Any]:
    """What a function that is not running can see: its defaults, its closure, its module and the builtins."""
    own = enclosed_values(function)
    options = inspect.signature(function, follow_wrapped=False).parameters
    own.update({name: p.default for name, p in options.items() if p.default is not p.empty})
    if inspect.ismethod(function):
        own[function.__code__.co_varnames[0]] = function.__self__
    return ChainMap(own, function.__globals__, vars(builtins))


def resolve(node: ast.AST, names: Mapping[str, Any]) -> Any:
    """The value of a name with its attributes and constant keys, such as `self.schedulers[0].step`."""
    try:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return names.get(node.id, UNRESOLVED)
        if isinstance(node, (ast.Tuple, ast.List)):
            return [resolve(item, names) for item in node.elts]
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            holder = resolve(node.value, names)
            if holder is UNRESOLVED:
                return UNRESOLVED
            if isinstance(node, ast.Attribute):
                return getattr(holder, node.attr)
            if isinstance(holder, (Mapping, list, tuple)) and isinstance(node.slice, ast.Constant):
                return holder[node.slice.value]  # type: ignore[index]
    except Exception:  # the user's own property, or a key that is not there yet
        pass
    return UNRESOLVED


def holds(node: ast.AST, line: int) -> bool:
    """Whether a line lies in a statement or expression."""
    return node.lineno <= line <= node.end_lineno  # type: ignore[attr-defined]
