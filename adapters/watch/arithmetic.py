"""Tells the parts of a script that are plain arithmetic, and safe to run again, from all the rest."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .frames import UNRESOLVED, body_of, is_users, names_of, resolve

_BUILTINS = (
    *("abs", "all", "any", "bool", "divmod", "enumerate", "float", "getattr", "hasattr", "int", "isinstance"),
    *("len", "list", "max", "min", "pow", "print", "range", "reversed", "round", "set", "sorted", "str"),
    *("sum", "tuple", "zip"),
)
_MODULES = ("math", "_bisect", "bisect", "logging")
_NUMPY = ("array", "asarray", "clip", "interp", "searchsorted", "sum", "where", "linspace", "arange", "round")
_METHODS = ("get", "items", "keys", "values", "index", "count", "lower", "startswith", "endswith", "split")
_ON_TENSORS = ("tensor", "cos", "sin", "exp", "log", "sqrt", "clamp", "minimum", "maximum", "pow")
"""Arithmetic by these names is taken from any framework."""


def is_users_function(thing: Any) -> bool:
    function = thing.__func__ if inspect.ismethod(thing) else thing
    return inspect.isfunction(function) and is_users(function.__code__.co_filename)


def callee_of(call: ast.Call, names: Mapping[str, Any]) -> Any:
    """What a call runs: for an object that can be called, its method."""
    callee = resolve(call.func, names)
    if isinstance(callee, functools.partial):
        return callee.func
    if callable(callee) and not inspect.isroutine(callee) and not inspect.isclass(callee):
        method = callee.__call__
        return method if is_users_function(method) else callee
    return callee


def is_arithmetic(
    node: ast.AST, names: Mapping[str, Any], allowed: Callable[[Any], bool], seen: tuple[Any, ...] = ()
) -> bool:
    """Whether `node` calls only arithmetic, `allowed` callees, and such functions of the user's."""
    for part in _evaluated(node):
        if isinstance(part, (ast.Await, ast.Yield, ast.YieldFrom, ast.With)):
            return False
        if isinstance(part, ast.Call) and not _is_plain_call(part, names, allowed, seen):
            return False
    return True


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, without the building of an error."""
    if not isinstance(node, ast.Raise):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)


def _is_plain_call(
    call: ast.Call, names: Mapping[str, Any], allowed: Callable[[Any], bool], seen: tuple[Any, ...]
) -> bool:
    callee = callee_of(call, names)
    if is_users_function(callee):
        if callee.__code__ in seen:
            return True
        body, inner = body_of(callee.__code__), names_of(callee)
        local = {s.name for s in body if isinstance(s, ast.FunctionDef)}
        # Their bodies are among the statements that are checked, so any harmless function can stand for them.
        inner.update(dict.fromkeys(local, abs))
        return bool(body) and all(is_arithmetic(s, inner, allowed, (*seen, callee.__code__)) for s in body)
    if isinstance(call.func, ast.Attribute):
        method, holder = call.func.attr, resolve(call.func.value, names)
        if method in ("size", "numel"):
            return hasattr(holder, "shape")
        if method in _METHODS and (holder is UNRESOLVED or isinstance(holder, (Mapping, list, tuple, str))):
            return True
        if method == "item" and isinstance(call.func.value, ast.Call):
            return True  # of the result of a call, which is checked by itself
    return (
        (getattr(callee, "__name__", "") in _ON_TENSORS and inspect.isbuiltin(callee))
        or isinstance(getattr(callee, "__self__", None), logging.Logger)
        or any(callee is getattr(builtins, name) for name in _BUILTINS)
        or any(callee is getattr(np, name) for name in _NUMPY)
        or isinstance(callee, np.ufunc)
        or getattr(callee, "__module__", "") in _MODULES
        or (callee is not UNRESOLVED and allowed(callee))
    )
