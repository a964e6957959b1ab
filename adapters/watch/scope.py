"""One function of a script's training loop: which of its variables are data, and what sets the schedule.

A variable is *data* if anything but counters and arithmetic feeds it.
"""

from __future__ import annotations

import ast
import copy
import hashlib
import inspect
import re
import types
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any

from ..recipe import CODE, Part
from . import syntax
from .arithmetic import callee_of, is_arithmetic, is_users_function
from .frames import UNRESOLVED, RunningLine, body_of, holds, names_of, resolve
from .syntax import ASSIGNMENTS, LOOPS, call_of, method_of, overlap, reads, written

DEEPEST_CALL = 3
"""How far calls are followed from the loop, in search of what sets the learning rate."""
_FILLS = ("fill_", "copy_", "assign")
_WRAPS_A_LOOP = re.compile(r"enumerate|range|tqdm|progress|track|log_every|bar$", re.IGNORECASE)
_KEEP_THE_LENGTH = ("zip", "iter", "list", "reversed", "sorted")
_MOST_CHOICES = 8


@dataclass
class LoopAnalysis:
    """What the slices of one loop share, and what they found."""

    options: Sequence[str]
    """The keys whose assignment sets the schedule, such as `lr`. An attribute is written `.lr`."""
    is_scheduler: Callable[[Any], bool]
    """Takes an object or a class."""
    slices: list[Any] = field(default_factory=list)
    stepped: list[Any] = field(default_factory=list)
    """The schedulers that the loop steps."""
    mentioned: list[Any] = field(default_factory=list)
    """What the dropped statements call a method of, or hand to a call."""
    options_set: set[str] = field(default_factory=set)
    setters: list[str] = field(default_factory=list)
    """The source of each statement that sets an option by hand."""
    functions: list[str] = field(default_factory=list)
    """The names of the user's functions that compute or set those options."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The constants that those statements use."""
    depths: set[int] = field(default_factory=set)
    """For each statement that sets or steps, the training loops around it."""
    loops: int = 0
    """The training loops around the update."""
    unread: list[str] = field(default_factory=list)
    """What the loop does later in the run, which a rehearsal leaves out."""

    def allows(self, callee: Any) -> bool:
        """Building a scheduler, or asking one for its rate, is as good as arithmetic."""
        reads_rate = getattr(callee, "__name__", "").lstrip("_").startswith("get_")
        owner = getattr(callee, "__self__", None) if reads_rate else callee
        return (reads_rate or inspect.isclass(callee)) and self.is_scheduler(owner)

    def followed_part(self) -> Part:
        """Describes the code that sets options by hand, by its functions and constants."""
        return Part(
            ", ".join(sorted(set(self.functions))) or "the loop", dict(sorted(self.arguments.items()))
        )

    def unfollowed_part(self, name: str) -> Part:
        """Describes that code where it could not be run. A hash of its source shows any edit."""
        source_hash = hashlib.sha256("\n".join(sorted(set(self.setters))).encode()).hexdigest()[:8]
        return Part(name, {**dict(sorted(self.arguments.items())), CODE: source_hash})


class Scope:
    """The variables of one function. `data` are those of its arguments that are data.

    If it is on the stack of the update, `line` is its running line, and `below` the rest of the stack.
    """

    def __init__(
        self,
        analysis: LoopAnalysis,
        code: types.CodeType,
        body: Sequence[ast.stmt],
        names: ChainMap[str, Any],
        line: int = 0,
        below: Sequence[RunningLine] = (),
        data: Sequence[str] = (),
        calls_deep: int = 0,
    ) -> None:
        self.analysis, self.code, self.body, self.names = analysis, code, copy.deepcopy(list(body)), names
        self.line, self.below, self.calls_deep = line, below, calls_deep
        self.globals: Any = names.maps[1]
        self.data = set(data)
        self.assigned: set[str] = set()
        self.callees: dict[ast.stmt, tuple[Any, dict[str, ast.expr]]] = {}
        """For each call that is followed, the callee's slice and its arguments that are not data."""
        self.choices: dict[str, list[Any]] = {}
        """The values of each variable that runs over a short list, as in `for scheduler in schedulers`."""
        for loop in (node for node in syntax.walk(self.body) if isinstance(node, ast.For)):
            for name, values in self.choices_of(loop).items():
                self.choices[name] = values
                self.names.setdefault(name, values[0])
        self._single_out_update()

    def _single_out_update(self) -> None:
        """Of several statements on the running line, only one leads to the update."""
        simple = (node for node in syntax.walk(self.body) if isinstance(node, (ast.Expr, *ASSIGNMENTS)))
        on_line = [statement for statement in simple if holds(statement, self.line)]

        def calls_next_frame(statement: ast.stmt) -> bool:
            call = call_of(statement)
            callee = callee_of(call, self.names) if call else None
            return bool(self.below) and getattr(callee, "__code__", None) is self.below[0].code

        def steps_an_optimizer(statement: ast.stmt) -> bool:
            return method_of(call_of(statement)).startswith("step") and not self.schedulers_stepped(statement)

        candidates = [*filter(calls_next_frame, on_line), *filter(steps_an_optimizer, on_line), *on_line]
        for statement in on_line:
            if statement is not candidates[0]:
                statement.lineno = statement.end_lineno = -1  # so that it holds no line

    def value(self, variable: str) -> Any:
        return resolve(syntax.expression(variable), self.names)

    def is_on_way(self, *statements: ast.stmt) -> bool:
        """Whether the update happens within one of these statements."""
        return any(holds(statement, self.line) for statement in statements)

    def is_update(self, statement: ast.stmt) -> bool:
        """Whether this very statement takes the update, or calls the function that leads to it."""
        return self.is_on_way(statement) and not any(self.is_on_way(*b) for b in syntax.blocks(statement))

    def is_training_loop(self, statement: ast.stmt) -> bool:
        is_choice = isinstance(statement, ast.For) and self.choices_of(statement)
        return isinstance(statement, LOOPS) and self.is_on_way(statement) and not is_choice

    # Loops

    def choices_of(self, loop: ast.For) -> dict[str, list[Any]]:
        """For a loop over a few phases, optimizers or schedulers, the values of each of its variables."""
        source, columns = loop.iter, getattr(loop.target, "elts", [loop.target])
        lists = [source]
        if isinstance(source, ast.Call) and resolve(source.func, self.names) in (zip, enumerate):
            # `enumerate` has a column more than arguments. Its own name fills that, and is no list.
            lists = source.args if len(source.args) == len(columns) else [source.func, *source.args]
        found = {}
        for column, node in zip(columns, lists):
            is_values = isinstance(node, ast.Call) and method_of(node) == "values"
            values = resolve(node.func.value if is_values else node, self.names)  # type: ignore[attr-defined]
            values = list(values.values()) if is_values and isinstance(values, dict) else values
            is_short = isinstance(values, (list, tuple)) and 0 < len(values) <= _MOST_CHOICES
            if not is_short or not isinstance(column, ast.Name):
                continue
            if all(hasattr(type(each), "step") for each in values) or _are_phases(node, values):
                found[column.id] = list(values)
        return found

    def counted(self, loop: ast.For) -> tuple[str, ast.expr]:
        """The counter of a training loop, if it has one, and an expression for the values that it takes."""
        source, line = self._origin(loop.iter, loop.lineno)
        target, start, is_count = loop.target, None, False
        while isinstance(source, ast.Call) and not is_count:
            name = getattr(resolve(source.func, self.names), "__name__", "")
            if name in ("range", "trange", "count"):
                function = syntax.expression(f"_optconform.{'count' if name == 'count' else 'range'}")
                is_count = all(map(self.is_clean, source.args))
                source = ast.Call(function, source.args, []) if is_count else ast.Constant(None)
            elif name == "islice" and len(source.args) == 2:
                source = source.args[1]
            elif name in ("cycle", "repeat") and len(source.args) == 1:
                source = syntax.expression("_optconform.ENDLESS")
            elif not source.args or not (
                name in _KEEP_THE_LENGTH or _WRAPS_A_LOOP.search(ast.unparse(source.func))
            ):
                source = ast.Constant(None)
            else:
                if name == "enumerate" and isinstance(target, ast.Tuple) and start is None:
                    rest = [*source.args[1:], *(keyword.value for keyword in source.keywords)]
                    target, start = target.elts[0], rest[0] if rest else ast.Constant(0)
                elif name == "zip" and isinstance(target, ast.Tuple) and start is None:
                    target = target.elts[0]
                inner = self._shortest(source.args) if name == "zip" else source.args[0]
                source, line = self._origin(inner, line)
        if not is_count and not is_arithmetic(source, self.names, self.analysis.allows):
            source = ast.Constant(None)
        value = resolve(source, self.names)
        counts = is_count or start is not None or isinstance(getattr(value, "iterable", value), range)
        values = syntax.expression("_optconform.values()")
        values.args = [source] if start is None else [source, start]
        return target.id if counts and isinstance(target, ast.Name) else "", values

    def _shortest(self, zipped: list[ast.expr]) -> ast.expr:
        """The argument that ends a `zip`; or the first, unless all their lengths are known."""
        lengths = [length_hint(resolve(each, self.names)) for each in zipped]
        return zipped[lengths.index(min(lengths))] if all(lengths) else zipped[0]

    def _origin(self, source: Any, line: int) -> tuple[Any, int]:
        """For `bar`, the `tqdm(enumerate(loader))` that it was last given before `line`, and that line."""
        given = []
        for node in syntax.walk(self.body) if isinstance(source, ast.Name) else ():
            if isinstance(node, ast.Assign) and syntax.assigned_by(node) == {source.id}:
                given.append(node.value)
            elif isinstance(node, ast.withitem) and getattr(node.optional_vars, "id", "") == source.id:
                given.append(node.context_expr)
        last = max((value for value in given if value.lineno < line), key=lambda v: v.lineno, default=None)
        if isinstance(last, ast.Call) and last.args and _WRAPS_A_LOOP.search(ast.unparse(last.func)):
            return last, last.lineno
        return source, line

    # Which variables are data

    def is_clean(self, node: ast.AST) -> bool:
        """Whether an expression is arithmetic on counters and settings, with no data in it."""
        return not overlap(reads(node, True), self.data) and is_arithmetic(
            node, self.names, self.analysis.allows
        )

    def spread_data(self) -> None:
        """Marks as data every variable that data feeds, until there are no more."""
        size = -1
        while size != len(self.data):
            size = len(self.data)
            self._mark(self.body, by_data=False, in_loop=False)

    def _mark(self, statements: Sequence[ast.stmt], by_data: bool, in_loop: bool) -> None:
        """`by_data` says that data decides whether the statements run."""
        for statement in statements:
            if isinstance(statement, ASSIGNMENTS):
                self._mark_assignment(statement, by_data, in_loop)
                continue
            decides = False
            if isinstance(statement, ast.For):
                self.assigned |= written(statement.target)
                if self.is_training_loop(statement):
                    self.data |= written(statement.target) - {self.counted(statement)[0]}
                else:
                    decides = not self.is_clean(statement.iter) or self.runs_over_data(statement)
            elif isinstance(statement, (ast.If, ast.While)):
                decides = not self.is_clean(statement.test)
            looping = in_loop or isinstance(statement, LOOPS)
            for block in syntax.blocks(statement):
                self._mark(block, by_data or (decides and not self.is_on_way(*block)), looping)
            for handler in getattr(statement, "handlers", ()):
                self._mark(handler.body, True, looping)

    def runs_over_data(self, loop: ast.For) -> bool:
        """Whether a loop draws from a loader or the like, which must never be run again."""
        values = [self.value(name) for name in reads(loop.iter, True)]
        settings = (list, tuple, dict, range, str)
        is_table = [isinstance(value, settings) or hasattr(type(value), "__array__") for value in values]
        if isinstance(loop.iter, ast.Subscript) and "param_groups" not in ast.unparse(loop.iter):
            return True  # `loaders[phase]`
        return any(hasattr(type(v), "__iter__") and not table for v, table in zip(values, is_table))

    def _mark_assignment(self, statement: Any, by_data: bool, in_loop: bool) -> None:
        targets = syntax.targets(statement)
        variables = {name for target in targets if not self._option_in(target) for name in written(target)}
        if statement.value is None:
            return
        if not by_data and (statement in self.callees or self.function_to_slice(statement)):
            returned = self.callees[statement][0].data_returned if statement in self.callees else set()
            items = getattr(targets[0], "elts", targets)
            for index, item in enumerate(items):
                if index in returned or (returned and len(items) == 1):
                    self.data |= written(item)
        elif by_data or not self.is_clean(statement.value):
            # What is set up, such as a loader, stays as it is. So does a count that is made before the loop.
            variables -= {name for name in variables if _is_setup(self.value(name), in_loop or by_data)}
            self.data |= variables
        self.assigned |= variables

    # Which statements set the schedule

    def _option_in(self, node: Any) -> str:
        """The option that `group["lr"]` or `optimizer.lr` names. `logs["lr"]` names none."""
        if isinstance(node, ast.Attribute):
            return f".{node.attr}" if f".{node.attr}" in self.analysis.options else ""
        key = getattr(node.slice, "value", "") if isinstance(node, ast.Subscript) else ""
        if not isinstance(key, str) or key not in self.analysis.options:
            return ""
        holder = resolve(node.value, self.names)
        is_log = not re.search("group|hyperparams", ast.unparse(node.value)) and not _is_group(holder)
        return "" if is_log and holder is not UNRESOLVED else key

    def option_set(self, statement: ast.stmt) -> str:
        """The option that a statement such as `group["lr"] = x` sets; empty if it is no such statement."""
        if isinstance(statement, ASSIGNMENTS):
            return next(filter(None, map(self._option_in, syntax.targets(statement))), "")
        call = call_of(statement)
        if call and call.args and method_of(call) == "set_value":
            return self._option_in(call.args[0])
        return self._option_in(call.func.value) if method_of(call) in _FILLS else ""

    def schedulers_stepped(self, statement: ast.stmt) -> list[Any]:
        call = call_of(statement)
        if not method_of(call).startswith("step"):
            return []
        owners = self.choices.get(ast.unparse(call.func.value)) or [resolve(call.func.value, self.names)]
        return [owner for owner in owners if owner is not UNRESOLVED and self.analysis.is_scheduler(owner)]

    def function_to_slice(self, statement: ast.stmt) -> Any:
        """The user's function that a statement calls, if it leads to the update or may set an option."""
        call = call_of(statement)
        if not call or self.schedulers_stepped(statement):
            return None
        callee = callee_of(call, self.names)
        callee = inspect.unwrap(callee) if inspect.isfunction(callee) else callee
        if self.is_on_way(statement):
            return callee if self.below else None
        is_in_reach = is_users_function(callee) and self.calls_deep < DEEPEST_CALL
        return callee if is_in_reach and self._mentions_schedule(callee, DEEPEST_CALL) else None

    def _mentions_schedule(self, function: Any, depth: int) -> bool:
        names = names_of(function)
        for node in syntax.walk(body_of(function.__code__)):
            if isinstance(node, ast.stmt) and self.option_set(node):
                return True
            if isinstance(node, ast.Call):
                callee = callee_of(node, names)
                if method_of(node).startswith("step"):
                    return True
                if depth and is_users_function(callee) and self._mentions_schedule(callee, depth - 1):
                    return True
        return False


def _is_group(holder: Any) -> bool:
    return isinstance(holder, Mapping) and "params" in holder


def _are_phases(node: ast.AST, values: Sequence[Any]) -> bool:
    """As in `for phase in ["train", "val"]`. A list of a few texts could also be the data."""
    is_named = isinstance(node, (ast.List, ast.Tuple)) or "train" in [v for v in values if type(v) is str]
    return is_named and all(type(value) is str for value in values)


def _is_setup(value: Any, in_loop: bool) -> bool:
    """Whether a value is an object such as a loader, or a count that was made before the loop."""
    if type(value) is int:
        return not in_loop
    holds_data = isinstance(value, (int, float, dict, list, tuple)) or hasattr(value, "shape")
    return value is not UNRESOLVED and value is not None and not holds_data
