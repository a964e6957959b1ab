"""Finds a loop that evaluates its model now and then, and never switches it back to training.

The first evaluation usually comes after the updates that are watched, so this reads the loop's source.
"""

from __future__ import annotations

import ast
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from ..watch import frames, syntax

_DEEPEST = 4
"""How many of the user's functions deep a call is followed."""

Switch = Literal["to-eval", "maybe-back"]


def is_left_in_eval(model: Any, places: Sequence[frames.RunningLine]) -> bool:
    """Whether a loop around the update calls `model.eval()` again and again, and nothing could undo that."""
    switches: set[Switch] = set()
    for place in frames.users(places):
        for loop in syntax.loops_around(frames.body_of(place.code), place.line):
            switches.update(_switches(loop, _lasting_names(loop, place), model, True, _DEEPEST))
    return switches == {"to-eval"}


def _lasting_names(loop: ast.AST, place: frames.RunningLine) -> Mapping[str, Any]:
    """What the loop sees, less what it assigns: a model that each round builds anew starts in training."""
    return ChainMap(
        dict.fromkeys(syntax.stored([loop]), frames.UNRESOLVED), place.frame.f_locals, place.frame.f_globals
    )


def _switches(
    node: ast.AST, names: Mapping[str, Any], model: Any, recurs: bool, depth: int
) -> Iterator[Switch]:
    """`recurs` is false under a condition that may hold only at the end of training."""
    if isinstance(node, ast.Attribute) and node.attr in ("train", "training"):
        yield "maybe-back"
    if isinstance(node, ast.If):
        recurs = recurs and syntax.is_periodic(node.test)
    if isinstance(node, ast.Call):
        yield from _of_call(node, names, model, recurs, depth)
    for child in ast.iter_child_nodes(node):
        yield from _switches(child, names, model, recurs, depth)


def _of_call(
    call: ast.Call, names: Mapping[str, Any], model: Any, recurs: bool, depth: int
) -> Iterator[Switch]:
    callee = frames.resolve(call.func, names)
    if isinstance(call.func, ast.Attribute) and call.func.attr == "eval":
        if recurs and getattr(callee, "__self__", None) is model:
            yield "to-eval"
        return
    by_place = [frames.resolve(argument, names) for argument in call.args]
    by_name = {keyword.arg: frames.resolve(keyword.value, names) for keyword in call.keywords if keyword.arg}
    owner = [callee.__self__] if inspect.ismethod(callee) else []
    function = callee.__func__ if owner else callee
    if inspect.isfunction(function):
        function = inspect.unwrap(function)  # as from `torch.no_grad()`
    if inspect.isfunction(function) and frames.is_users(function.__code__.co_filename):
        if not depth:
            yield "maybe-back"
            return
        own = dict.fromkeys(function.__code__.co_varnames, frames.UNRESOLVED)
        own.update(zip(function.__code__.co_varnames, [*owner, *by_place]), **by_name)
        for statement in frames.body_of(function.__code__):
            yield from _switches(
                statement, ChainMap(own, frames.names_of(function)), model, recurs, depth - 1
            )
    elif any(value is model for value in [*by_place, *by_name.values()]) and not _is_torchs(function):
        yield "maybe-back"  # a library that is handed the model may switch it


def _is_torchs(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("torch.")
