"""Reads from a script's source which variables of its training code are computed from which.

Nothing is run, so it also covers the body of a traced step, and branches that the first updates do not take.
"""

from __future__ import annotations

import ast
import inspect
import numbers
import re
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import syntax
from .arithmetic import callee_of, is_users_function
from .frames import RunningLine, body_of, holds, names_of, resolve, users


@dataclass(frozen=True)
class Variable:
    """A local variable of `function`. Globals, attributes and keys have none, and go by their last name."""

    name: str
    function: types.CodeType | None = None


STEP, GRADIENT = Variable("<step>"), Variable("<gradient>")
"""The sources of whatever changes with the step or the epoch, and of whatever holds gradients."""
_SOURCES = {
    **dict.fromkeys(["step", "global_step", "iterations", "count", "epoch", "current_epoch"], STEP),
    **dict.fromkeys(["grad", "grads", "gradient", "gradients"], GRADIENT),
}
_COMPUTES_GRADIENTS = re.compile(r"(?!stop_|zero_)(\w+_)?grad(ient)?s?(_fn)?")
_UPDATES = re.compile(r"step|update|minimize|(stateless_)?apply(_gradients|_updates)?")
_REPORTS = re.compile("print|write|log|debug|info|warn|warning|error")
_ASSIGNS = ("assign", "assign_add", "assign_sub")


@dataclass(frozen=True)
class Flow:
    """One assignment, or the passing of one argument."""

    targets: set[Variable]
    values: set[Variable]
    conditions: set[Variable]


@dataclass(frozen=True)
class Expression:
    """A call or a comparison, with what it reads and what decides whether it runs."""

    node: ast.AST
    values: set[Variable]
    conditions: set[Variable]


def called_name(node: ast.AST) -> str:
    """`clip` for `jnp.clip(x)`, `grad` for `jax.grad(f)(x)`, and empty for what is no call."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None) or called_name(node.func)


def last_name(node: ast.AST) -> str:
    """`limit` for `limit`, `self.limit` and `config["limit"]`, and empty for anything else."""
    if isinstance(node, ast.Subscript):
        key = node.slice.value if isinstance(node.slice, ast.Constant) else None
        return key if isinstance(key, str) else ""
    return getattr(node, "attr", None) or getattr(node, "id", "")


class DataFlow:
    """The user's functions on the stack of an update, the `hooks` that a library calls, and their callees."""

    def __init__(self, places: Sequence[RunningLine], hooks: Iterable[Any] = ()) -> None:
        self.flows: list[Flow] = []
        self.expressions: list[Expression] = []
        self.stores: list[ast.expr] = []
        """Whatever is assigned to again and again while the script trains."""
        # AutoGraph runs a rewritten copy of a function. The original is reached through its caller.
        self.running = [place for place in users(list(places)) if "__autograph" not in place.code.co_filename]
        self.visited = {place.code for place in self.running}
        repeats = False
        for place in self.running:
            names = {**place.frame.f_globals, **place.frame.f_locals}
            reader = _FunctionReader(self, place.code, names, place.line)
            reader.read(body_of(place.code), reader.call_conditions, repeats)
            repeats = repeats or reader.has_training_loop
        for hook in hooks:
            self.visit(_unwrapped(hook))

    def visit(self, function: Any) -> None:
        """Reads a function of the user's that is called while the script trains."""
        if is_users_function(function) and function.__code__ not in self.visited:
            self.visited.add(function.__code__)
            reader = _FunctionReader(self, function.__code__, names_of(function))
            reader.read(body_of(function.__code__), reader.call_conditions, repeats=True)

    def gradients(self) -> set[Variable]:
        """The variables that hold gradients, or something computed from them."""
        return _spread({GRADIENT}, [(flow.values, flow.targets) for flow in self.flows])

    def varying(self, counters: set[Variable]) -> set[Variable]:
        """The other variables that the step, the epoch or one of `counters` decides."""
        gradients = self.gradients()
        edges = [(flow.values | flow.conditions, flow.targets - gradients) for flow in self.flows]
        return _spread({STEP, *counters}, edges)


def _spread(sources: set[Variable], edges: Sequence[tuple[set[Variable], set[Variable]]]) -> set[Variable]:
    found, size = set(sources), 0
    while size != len(found):
        size = len(found)
        for causes, targets in edges:
            if causes & found:
                found |= targets
    return found


class _FunctionReader:
    """Adds one function to a `DataFlow`. `line` is where it is running, or 0."""

    def __init__(self, flow: DataFlow, code: types.CodeType, names: Mapping[str, Any], line: int = 0) -> None:
        self.flow, self.code, self.names, self.line = flow, code, names, line
        self.call_conditions = {Variable("<call>", code)}
        self.has_training_loop = False

    def read(self, body: Sequence[ast.stmt], conditions: set[Variable], repeats: bool) -> None:
        """`repeats` says that the statements are part of the training, and not of its setup."""
        for statement in body:
            if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                continue
            is_training_loop = isinstance(statement, syntax.LOOPS) and holds(statement, self.line)
            self.has_training_loop = self.has_training_loop or is_training_loop
            inner = conditions
            if isinstance(statement, ast.If):
                if not _only_reports(statement):
                    self.note_expressions(statement.test, conditions, repeats)
                # A condition that the update is under too, as in accumulation, changes no update.
                if not holds(statement, self.line) and not any(map(_is_update, ast.walk(statement))):
                    inner = conditions | self.reads(statement.test)
            elif isinstance(statement, ast.For):
                self.note_loop(statement, is_training_loop)
            elif not syntax.blocks(statement):
                self.note_expressions(statement, conditions, repeats)
                self.note_assignment(statement, conditions, repeats)
            for block in syntax.blocks(statement):
                self.read(block, inner, repeats or is_training_loop)

    def add(self, targets: set[Variable], values: set[Variable], conditions: Iterable[Variable] = ()) -> None:
        self.flow.flows.append(Flow(targets, values, set(conditions)))

    def note_loop(self, loop: ast.For, is_training_loop: bool) -> None:
        if not is_training_loop:
            self.add(self.written(loop.target), self.reads(loop.iter))
            return
        for node in ast.walk(loop.target):
            if isinstance(node, ast.Name) and isinstance(resolve(node, self.names), numbers.Real):
                self.add(self.written(node), {STEP})

    def note_expressions(self, root: ast.AST, conditions: set[Variable], repeats: bool) -> None:
        for node in ast.walk(root):
            if isinstance(node, ast.comprehension):
                self.add(self.written(node.target), self.reads(node.iter))
            elif isinstance(node, ast.Compare):
                self.flow.expressions.append(Expression(node, self.reads(node), conditions))
            elif isinstance(node, ast.Call):
                self.flow.expressions.append(Expression(node, self.arguments(node), conditions))
                self.note_call(node, conditions, repeats or holds(node, self.line))

    def note_call(self, call: ast.Call, conditions: set[Variable], is_followed: bool) -> None:
        if call.args and isinstance(call.args[0], ast.Lambda):  # as in `tree.map(lambda g: …, grads)`
            for parameter, value in zip(call.args[0].args.args, call.args[1:]):
                self.add({_named(parameter.arg, self.code)}, self.reads(value))
        callee = self.callee(call)
        if callee is None or not is_followed:
            return
        self.flow.visit(_unwrapped(callee_of(call, self.names)))
        self.add({Variable("<call>", callee)}, set(), conditions)
        parameters = [name for name in callee.co_varnames[: callee.co_argcount] if name != "self"]
        keywords = [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
        for name, value in [*zip(parameters, call.args), *keywords]:
            self.add({_named(name, callee)}, self.reads(value))

    def note_assignment(self, statement: Any, conditions: set[Variable], repeats: bool) -> None:
        if isinstance(statement, ast.Return) and statement.value:
            self.add({Variable("<result>", self.code)}, self.reads(statement.value), conditions)
            for index, item in enumerate(getattr(statement.value, "elts", ())):
                self.add({Variable(f"<result {index}>", self.code)}, self.reads(item), conditions)
        for target, value, increments in _assignments(statement):
            if repeats:
                self.flow.stores.append(target)
            if repeats and increments:
                self.add(self.written(target), {STEP})
            items = getattr(target, "elts", None)
            callee = self.callee(value) if isinstance(value, ast.Call) else None
            if items and callee:
                for index, item in enumerate(items):
                    self.add(self.written(item), {Variable(f"<result {index}>", callee)}, conditions)
            elif items and _COMPUTES_GRADIENTS.fullmatch(called_name(value)):
                self.add(self.written(items[-1]), {GRADIENT})  # the loss comes first
            else:
                self.add(self.written(target), self.reads(value), conditions)

    def callee(self, call: ast.Call) -> types.CodeType | None:
        """The user's function that a call runs, also through `jit` or `tf.function`."""
        function = _unwrapped(callee_of(call, self.names))
        if is_users_function(function):
            return function.__code__
        running = (place.code for place in self.flow.running if holds(call, self.line))
        return next((code for code in running if code.co_name == called_name(call)), None)

    def variable(self, node: ast.AST) -> Variable:
        return _named(node.id, self.code) if isinstance(node, ast.Name) else Variable(last_name(node))

    def written(self, target: Any) -> set[Variable]:
        if isinstance(target, (ast.Tuple, ast.List)):
            return {variable for item in target.elts for variable in self.written(item)}
        if last_name(target):
            return {self.variable(target)}
        return self.written(target.value) if isinstance(target, (ast.Subscript, ast.Starred)) else set()

    def reads(self, node: ast.AST) -> set[Variable]:
        if name := last_name(node):
            return {self.variable(node), *filter(None, [_SOURCES.get(name)])}
        if not isinstance(node, ast.Call):
            return {variable for child in ast.iter_child_nodes(node) for variable in self.reads(child)}
        if callee := self.callee(node):
            return {Variable("<result>", callee)}
        if _is_update(node) or called_name(node) == "len":
            return set()
        return {GRADIENT} if _COMPUTES_GRADIENTS.fullmatch(called_name(node)) else self.arguments(node)

    def arguments(self, call: ast.Call) -> set[Variable]:
        """What a call is given, with the object whose method it is."""
        owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        return {variable for node in [*owner, *call.args, *call.keywords] for variable in self.reads(node)}


def _unwrapped(callee: Any) -> Any:
    try:
        return inspect.unwrap(callee)
    except Exception:  # an object that has any attribute, as a disabled logger does
        return None


def _named(name: str, code: types.CodeType) -> Variable:
    is_local = name in code.co_varnames and name not in code.co_cellvars
    return Variable(name, code if is_local else None)


def _is_update(node: ast.AST) -> bool:
    return bool(_UPDATES.fullmatch(called_name(node)))


def _only_reports(branch: ast.If) -> bool:
    """Whether a branch does nothing but print, log or raise."""
    return all(
        isinstance(each, ast.Raise) or _REPORTS.fullmatch(called_name(syntax.call_of(each)))
        for each in [*branch.body, *branch.orelse]
    )


def _assignments(statement: Any) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Each target of a statement, its value, and whether it is changed from its own earlier value."""
    call = syntax.call_of(statement)
    if call and len(call.args) == 1 and syntax.method_of(call) in _ASSIGNS:
        pairs = [(call.func.value, call.args[0])]
    elif call and len(call.args) == 2 and called_name(call) == "set_value":
        pairs = [(call.args[0], call.args[1])]
    elif isinstance(statement, syntax.ASSIGNMENTS) and statement.value:
        pairs = [(target, statement.value) for target in syntax.targets(statement)]
    else:
        return
    is_in_place = isinstance(statement, ast.AugAssign) or syntax.method_of(call) in _ASSIGNS[1:]
    for target, value in pairs:
        operands = [value.left, value.right] if isinstance(value, ast.BinOp) else []
        yield target, value, is_in_place or ast.unparse(target) in map(ast.unparse, operands)
