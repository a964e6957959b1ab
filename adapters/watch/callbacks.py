"""Finds the user's methods that set the learning rate where no rehearsal reaches, as a trainer's hooks do."""

from __future__ import annotations

import ast
import inspect
import re
from typing import Any

from ..reading import constants_of
from . import syntax
from .arithmetic import callee_of, is_users_function
from .frames import body_of, is_record, names_of
from .heap import LiveObjects
from .scope import LoopAnalysis, Scope

_ONLY_AT_THE_START = re.compile(r"init|load|resume|restore|configure|build|setup|create|make|get_optim")


def note_setters(analysis: LoopAnalysis, live: LiveObjects) -> list[str]:
    """Returns the names of such methods, and adds their code and their integer settings to `analysis`."""
    records = live.of_classes(lambda kind: is_record(kind) and not hasattr(kind, "add_param_group"))
    owners = {type(record): record for record in records}
    followed, found = {piece.code for piece in analysis.slices}, []
    for kind, owner in sorted(owners.items(), key=lambda item: item[0].__name__):
        for name, function in inspect.getmembers(kind, is_users_function):
            if (
                analysis.is_scheduler(owner)
                or function.__code__ in followed
                or _ONLY_AT_THE_START.search(name)
            ):
                continue
            if _note_method(function.__get__(owner), analysis):
                found.append(f"{kind.__name__}.{name}")
    return found


def _note_method(method: Any, analysis: LoopAnalysis) -> bool:
    body = body_of(method.__code__)
    if not any(isinstance(node, ast.Constant) and node.value == "lr" for node in syntax.walk(body)):
        return False
    scope = Scope(analysis, method.__code__, body, names_of(method))
    source = "\n".join(map(ast.unparse, body))
    statements = (node for node in syntax.walk(body) if isinstance(node, ast.stmt))
    if "param_groups" not in source or not any(map(scope.option_set, statements)):
        return False
    callees = (callee_of(node, scope.names) for node in syntax.walk(body) if isinstance(node, ast.Call))
    for function in (method, *filter(is_users_function, callees)):
        analysis.setters += map(ast.unparse, body_of(function.__code__))
        # A fraction may be a metric that the object keeps.
        analysis.arguments.update(
            {k: v for k, v in constants_of(function).items() if type(v) is int or "." not in k}
        )
    return True
