"""Finds clipping that depends on the step or the epoch, which a few updates cannot show."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from .frames import Numbers, RunningLine, body_of, users


def clipping_depends_on_step(places: Sequence[RunningLine], numbers: Sequence[Numbers]) -> bool:
    """Whether a counter reaches a call that clips, in the user's functions on the stack of an update."""
    own = users(list(places))
    handed: set[str] = set()
    for place, callee in zip(own, [*own[1:], None]):
        body = body_of(place.code)
        moving = handed | _counters(body, [each.get(place.code, {}) for each in numbers])
        guarded = list(_guarded(body, [], place.line))
        size = -1
        while size != len(moving):
            size = len(moving)
            for node, tests in guarded:
                if isinstance(node, (ast.Assign, ast.AugAssign)) and _mentions([node.value, *tests], moving):
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    moving |= {ast.unparse(target) for target in targets}
        handed = set()
        for node, tests in guarded:
            for call in (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)):
                name = getattr(call.func, "attr", getattr(call.func, "id", ""))
                if "clip_grad" in name and _mentions([*call.args, *call.keywords, *tests], moving):
                    return True
                if callee and name == callee.code.co_name:
                    handed |= _parameters_given(call, callee, moving)
    return False


def _counters(body: Sequence[ast.stmt], seen: Sequence[dict[str, object]]) -> set[str]:
    """The whole numbers that changed between updates, or that a loop counts, however slowly."""
    whole = {name for name, value in seen[-1].items() if type(value) is int}
    loops = [node for statement in body for node in ast.walk(statement) if isinstance(node, ast.For)]
    counted = {node.id for loop in loops for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    return {name for name in whole if name in counted or seen[0].get(name, seen[-1][name]) != seen[-1][name]}


def _guarded(
    body: Sequence[ast.stmt], tests: list[ast.expr], line: int
) -> Iterator[tuple[ast.stmt, list[ast.expr]]]:
    """Each simple statement, with the conditions on it that the update at `line` is not under too."""
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            continue
        blocks = [getattr(node, field, []) for field in ("body", "orelse", "finalbody")]
        if not any(blocks):
            yield node, tests
        is_apart = isinstance(node, ast.If) and not node.lineno <= line <= (node.end_lineno or line)
        for block in blocks:
            yield from _guarded(block, [*tests, node.test] if is_apart else tests, line)  # type: ignore[attr-defined]


def _mentions(expressions: Sequence[ast.AST], names: set[str]) -> bool:
    nodes = (node for expression in expressions for node in ast.walk(expression))
    return any(isinstance(node, (ast.Name, ast.Attribute)) and ast.unparse(node) in names for node in nodes)


def _parameters_given(call: ast.Call, callee: RunningLine, moving: set[str]) -> set[str]:
    """The parameters of the next function on the stack that this call fills from a counter."""
    names = [name for name in callee.code.co_varnames[: callee.code.co_argcount] if name != "self"]
    given = [*zip(names, call.args), *((keyword.arg, keyword.value) for keyword in call.keywords)]
    return {name for name, value in given if name and _mentions([value], moving)}
