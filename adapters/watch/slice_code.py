"""Runs a slice of a training loop as code, in the module of the function that it was cut from.

That function's local variables become globals with the slice's prefix, so that a rehearsal can set them.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any

from . import syntax
from .slicing import Slice


def as_function(piece: Slice, rehearsal: Any) -> Callable[..., Any]:
    """Returns a function that runs the slice, and takes its arguments by name."""
    module, local = piece.globals, _local_names(piece)
    module["_optconform"] = rehearsal
    for name, value in piece.names.maps[0].items():
        module[piece.prefix + name if name in local else name] = value
    body = _with_prefix(piece, piece.statements)
    assigned = {"_", *filter(str.isidentifier, syntax.stored(body))}
    (definition,) = syntax.parse(f"def {piece.prefix}(): global {', '.join(sorted(assigned))}")
    definition.body += body
    exec(_compiled([definition]), module)
    run = module[piece.prefix]

    def call(**arguments: Any) -> Any:
        for name, value in arguments.items():
            module[piece.prefix + name] = value
        return run()

    return call


def get(piece: Slice, variable: str) -> Any:
    """Returns what a variable such as `self.step` holds in the slice now."""
    (statement,) = _with_prefix(piece, syntax.parse(variable))
    return eval(ast.unparse(statement), piece.globals)


def put(piece: Slice, variable: str, value: Any) -> None:
    """Sets a variable such as `self.step` in the slice."""
    (assignment,) = syntax.parse(f"{variable} = None")
    assignment.value = ast.Constant(value)
    exec(_compiled(_with_prefix(piece, [assignment])), piece.globals)


def _compiled(statements: list[ast.stmt]) -> Any:
    # Through text, since the nodes come from many places and their line numbers would not be in order.
    source = ast.unparse(ast.fix_missing_locations(ast.Module(statements, [])))
    return compile(source, "<rehearsal>", "exec")


def _with_prefix(piece: Slice, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    return _AddPrefix(piece).visit(ast.Module(copy.deepcopy(list(statements)), [])).body


class _AddPrefix(ast.NodeTransformer):
    def __init__(self, piece: Slice) -> None:
        self.prefix, self.local = piece.prefix, _local_names(piece)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.prefix + node.id, node.ctx) if node.id in self.local else node


def _local_names(piece: Slice) -> set[str]:
    code = piece.code
    return set() if code.co_name == "<module>" else {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
