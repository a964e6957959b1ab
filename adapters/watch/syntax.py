"""Small questions about a script's statements and variables."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .frames import holds

ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
LOOPS = (ast.For, ast.While)
_LONGEST_EXCERPT = 80


def parse(source: str) -> list[Any]:
    return ast.parse(source).body


def expression(source: str) -> Any:
    return ast.parse(source, mode="eval").body


def excerpt(node: ast.AST) -> str:
    """Returns as much of a node's source as a message can hold."""
    return ast.unparse(node)[:_LONGEST_EXCERPT]


def walk(statements: Iterable[ast.AST]) -> Iterator[Any]:
    return (node for statement in statements for node in ast.walk(statement))


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a compound statement that run when nothing is raised."""
    if not isinstance(statement, (*LOOPS, ast.If, ast.With, ast.Try)):
        return []
    return [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")]


def loops_around(statements: Iterable[ast.stmt], line: int) -> list[ast.stmt]:
    """Returns the loops that hold a line, outermost first."""
    return [node for node in walk(statements) if isinstance(node, LOOPS) and holds(node, line)]


def is_periodic(test: ast.expr) -> bool:
    """Whether a condition holds again and again, as `step % 100 == 0` does."""
    return any(isinstance(node, ast.Mod) for node in ast.walk(test))


def stored(statements: Iterable[ast.AST]) -> set[str]:
    """Returns every name, attribute and item that these statements assign."""
    nodes = (node for node in walk(statements) if isinstance(getattr(node, "ctx", None), ast.Store))
    return {ast.unparse(node) for node in nodes if not isinstance(node, (ast.Tuple, ast.List))}


def targets(statement: Any) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


def call_of(statement: ast.stmt) -> Any:
    """The call that a statement consists of, or assigns the result of; otherwise None."""
    value = statement.value if isinstance(statement, (ast.Expr, ast.Assign)) else None
    return value if isinstance(value, ast.Call) else None


def method_of(call: ast.Call | None) -> str:
    return call.func.attr if call and isinstance(call.func, ast.Attribute) else ""


def bound(function: Any, call: ast.Call | None, code: types.CodeType) -> dict[str, ast.expr]:
    """The expression for each argument of `code`. Empty if the call does not show them."""
    if not call or getattr(function, "__code__", None) is not code:
        return {}
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return {}
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    try:
        given = inspect.signature(function).bind_partial(*call.args, **keywords).arguments
    except TypeError:
        return {}
    return {name: value for name, value in given.items() if isinstance(value, ast.expr)}


def reads(node: ast.AST, values_only: bool = False) -> set[str]:
    """The variables that an expression reads, with their attributes and constant keys: `args.lr`.

    With `values_only`, one whose length alone is taken is left out.
    """
    if is_variable(node):
        return {ast.unparse(node)}
    if values_only and isinstance(node, ast.Call) and ast.unparse(node.func) == "len":
        return set()
    found = {name for child in ast.iter_child_nodes(node) for name in reads(child, values_only)}
    own = {name for loop in getattr(node, "generators", ()) for name in written(loop.target)}
    return {name for name in found if not overlap({name}, own)}


def is_variable(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and is_variable(node.value)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_variable(node.value))


def written(target: ast.AST) -> set[str]:
    """The variables that an assignment to `target` changes."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return {name for item in target.elts for name in written(item)}
    if is_variable(target):
        return {ast.unparse(target)}
    return written(target.value) if isinstance(target, (ast.Starred, ast.Subscript, ast.Attribute)) else set()


def assigned_by(statement: Any) -> set[str]:
    return {name for target in targets(statement) for name in written(target)}


def overlap(some: set[str], wholes: set[str]) -> bool:
    """Whether any of `some` is one of `wholes`, or a member of one."""
    return any(
        name == whole or name.startswith((f"{whole}.", f"{whole}[")) for name in some for whole in wholes
    )
