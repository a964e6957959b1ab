"""Cuts a script's training loop down to its counters and the statements that set the learning rate.

What is left touches no data and no model, so it can run to the end of training in a moment. A variable is
*data* if anything but arithmetic feeds it. Statements about data are dropped, and a rate that depends on data
cannot be followed.
"""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import sys
import types
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..reading import constants_of, plain_items
from .arithmetic import callee_of, is_arithmetic, is_users_function, overlap, reads, written
from .frames import UNRESOLVED, Place, body_of, holds, names_of, resolve

_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
_JUMPS = (ast.Break, ast.Continue)
_FILLS = ("fill_", "copy_", "assign")
_DEEPEST_CALL = 3
_LONGEST_RATE_FUNCTION = 20
"""In statements."""


class Unreadable(Exception):
    """The loop cannot be followed. The message completes "because …"."""


class RateIsData(Unreadable):
    """The value that the rate is set to may depend on the data."""


@dataclass
class Cut:
    """What the slices of one loop share, and what they found."""

    options: Sequence[str]
    """The keys or attributes whose assignment counts as setting the schedule, such as `lr`."""
    is_scheduler: Callable[[Any], bool]
    """Of an object or a class."""
    slices: list[Slice] = field(default_factory=list)
    stepped: list[Any] = field(default_factory=list)
    """The schedulers that the loop steps."""
    mentioned: list[Any] = field(default_factory=list)
    """What the dropped statements step, or hand to a call."""
    options_set: set[str] = field(default_factory=set)
    setters: list[str] = field(default_factory=list)
    """The source of each statement that sets an option by hand."""
    functions: list[str] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    depths: set[int] = field(default_factory=set)
    """For each statement that sets or steps, the training loops around it."""
    loops: int = 0
    """The training loops around the update."""

    def allows(self, callee: Any) -> bool:
        reads_rate = getattr(callee, "__name__", "").lstrip("_").startswith("get_")
        owner = getattr(callee, "__self__", None) if reads_rate else callee
        return (reads_rate or inspect.isclass(callee)) and self.is_scheduler(owner)


class Slice:
    """One function's share. `below` is the rest of the stack down to the update, if it is on that stack."""

    def __init__(
        self,
        cut: Cut,
        code: types.CodeType,
        body: Sequence[ast.stmt],
        names: ChainMap[str, Any],
        line: int = 0,
        below: Sequence[Place] = (),
        data: Sequence[str] = (),
        calls_deep: int = 0,
    ) -> None:
        self.cut, self.code, self.body, self.names = cut, code, body, names
        self.line, self.below, self.calls_deep = line, below, calls_deep
        self.prefix = f"_optconform{len(cut.slices)}_"
        cut.slices.append(self)
        self.data, self.needed, self.for_rate = set(data), set[str](), set[str]()
        self.assigned: set[str] = set()
        self.callees: dict[ast.stmt, tuple[Slice, dict[str, ast.expr]]] = {}
        self.sets_rate = False
        self.data_returned: set[int] = set()
        """Which items of the tuple that it returns are data. A single value is item 0."""
        self.statements: list[ast.stmt] = []

    @classmethod
    def of(
        cls, cut: Cut, places: Sequence[Place], body: Sequence[ast.stmt], data: Sequence[str] = ()
    ) -> Slice:
        frame = places[0].frame
        own = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        names = ChainMap(own, frame.f_globals, vars(builtins))
        return cls(cut, frame.f_code, body, names, places[0].line, places[1:], data)

    def build(self, depth: int = 0) -> None:
        """Fills in `statements`. `depth` is the number of training loops around the call."""
        self._spread_data()
        self._find_callees(self.body, depth)
        self._spread_data()
        size = -1
        while size != len(self.needed) + len(self.for_rate):
            size = len(self.needed) + len(self.for_rate)
            self.statements = self._keep(self.body, depth)
        constants = {name: self._value(name) for name in self.for_rate if not overlap({name}, self.assigned)}
        for value in constants.values():
            if is_users_function(value) and not self.cut.is_scheduler(getattr(value, "__self__", None)):
                self.cut.functions.append(value.__name__)
                self.cut.arguments.update(constants_of(value))
        self.cut.arguments.update(plain_items(constants))

    def _value(self, variable: str) -> Any:
        return resolve(ast.parse(variable, mode="eval").body, self.names)

    # Which variables are data

    def _is_clean(self, node: ast.AST) -> bool:
        return not overlap(reads(node, True), self.data) and is_arithmetic(node, self.names, self.cut.allows)

    def _spread_data(self) -> None:
        size = -1
        while size != len(self.data):
            size = len(self.data)
            self._mark(self.body, by_data=False, in_loop=False)

    def _mark(self, statements: Sequence[ast.stmt], by_data: bool, in_loop: bool) -> None:
        """`by_data` says that data decides whether the statements run."""
        for statement in statements:
            if isinstance(statement, _ASSIGNMENTS):
                self._mark_assignment(statement, by_data, in_loop)
                continue
            on_way = holds(statement, self.line)
            decides = False
            if isinstance(statement, ast.For):
                self.assigned |= written(statement.target)
                if on_way:
                    self.data |= written(statement.target) - set(self._counted(statement)[0])
                elif decides := not self._is_clean(statement.iter):
                    self.data |= written(statement.target)
            elif isinstance(statement, (ast.If, ast.While)):
                decides = not self._is_clean(statement.test)
            looping = in_loop or isinstance(statement, (ast.For, ast.While))
            for block in _blocks(statement):
                taken = any(holds(inner, self.line) for inner in block)
                self._mark(block, by_data or (decides and not taken), looping)
            for handler in getattr(statement, "handlers", ()):
                self._mark(handler.body, True, looping)

    def _mark_assignment(self, statement: Any, by_data: bool, in_loop: bool) -> None:
        targets = _targets(statement)
        variables = {name for target in targets if not self._is_option(target) for name in written(target)}
        if statement.value is None:
            return
        if not by_data and (statement in self.callees or self._function_to_slice(statement)):
            returned = self.callees[statement][0].data_returned if statement in self.callees else set()
            items = getattr(targets[0], "elts", targets)
            whole = len(items) == 1 and returned
            self.data |= {n for i, item in enumerate(items) if i in returned or whole for n in written(item)}
        elif by_data or not self._is_clean(statement.value):
            # An object that is set up, such as a loader, stays as it is. So does a count made before the loop.
            settled = {name for name in variables if _is_setup(self._value(name), in_loop or by_data)}
            self.data |= variables - settled
            variables -= settled
        self.assigned |= variables

    # Which statements set the schedule

    def _is_option(self, node: ast.AST) -> str:
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            holder = resolve(node.value, self.names)
            is_record = isinstance(holder, Mapping) and "params" not in holder
            is_record = is_record and getattr(node.value, "attr", "") != "hyperparams"
            return node.slice.value if node.slice.value in self.cut.options and not is_record else ""  # type: ignore[return-value]
        is_rate = isinstance(node, ast.Attribute) and f".{node.attr}" in self.cut.options
        return f".{node.attr}" if is_rate else ""  # type: ignore[attr-defined]

    def _option_set(self, statement: ast.stmt) -> str:
        """The option that a statement such as `group["lr"] = x` sets; empty if it is no such statement."""
        if isinstance(statement, _ASSIGNMENTS):
            return next(filter(None, map(self._is_option, _targets(statement))), "")
        call = _call_of(statement)
        if call and isinstance(call.func, ast.Attribute) and call.func.attr in _FILLS:
            return self._is_option(call.func.value)
        if call and call.args and getattr(call.func, "attr", "") == "set_value":
            return self._is_option(call.args[0])
        return ""

    def _scheduler_stepped(self, statement: ast.stmt) -> Any:
        call = _call_of(statement)
        if call and isinstance(call.func, ast.Attribute) and call.func.attr.startswith("step"):
            owner = resolve(call.func.value, self.names)
            if owner is not UNRESOLVED and self.cut.is_scheduler(owner):
                return owner
        return None

    def _function_to_slice(self, statement: ast.stmt) -> Any:
        """The user's function that a statement calls, if it leads to the update or may set the rate."""
        call = _call_of(statement)
        if not call or self._scheduler_stepped(statement) is not None:
            return None
        callee = callee_of(call, self.names)
        callee = inspect.unwrap(callee) if inspect.isfunction(callee) else callee
        if holds(statement, self.line):
            return callee if self.below else None
        may = is_users_function(callee) and self.calls_deep < _DEEPEST_CALL
        return callee if may and self._mentions_schedule(callee, _DEEPEST_CALL) else None

    def _mentions_schedule(self, function: Any, depth: int) -> bool:
        names = names_of(function)
        for node in (node for statement in body_of(function.__code__) for node in ast.walk(statement)):
            if isinstance(node, ast.stmt) and self._option_set(node):
                return True
            if isinstance(node, ast.Call):
                if isinstance(node.func, ast.Attribute) and node.func.attr.startswith("step"):
                    return True
                callee = callee_of(node, names)
                if depth and is_users_function(callee) and self._mentions_schedule(callee, depth - 1):
                    return True
        return False

    def _find_callees(self, statements: Sequence[ast.stmt], depth: int) -> None:
        for statement in statements:
            on_way = holds(statement, self.line)
            if isinstance(statement, ast.For) and isinstance(statement.target, ast.Name) and not on_way:
                items = resolve(statement.iter, self.names)
                if isinstance(items, (list, tuple)) and items and statement.target.id not in self.names:
                    self.names[statement.target.id] = items[0]  # `for scheduler in schedulers`, yet to run
            for block in _blocks(statement):
                self._find_callees(block, depth + (on_way and isinstance(statement, (ast.For, ast.While))))
            leads_on = on_way and self.below and not self._is_on_way_inside(statement)
            function = self._function_to_slice(statement)
            if function is None and not leads_on:
                continue
            code = self.below[0].code if leads_on else function.__code__
            given = _bound(function, _call_of(statement), code)
            data = [name for name, value in given.items() if not self._is_clean(value)]
            if leads_on:
                callee = Slice.of(self.cut, self.below, body_of(code), data)
            else:
                names = names_of(function)
                values = {name: resolve(value, self.names) for name, value in given.items()}
                names.update({name: value for name, value in values.items() if value is not UNRESOLVED})
                callee = Slice(
                    self.cut, code, body_of(code), names, data=data, calls_deep=self.calls_deep + 1
                )
            callee.assigned |= given.keys()
            callee.build(depth)
            if leads_on or callee.sets_rate:
                self.callees[statement] = callee, {k: v for k, v in given.items() if k not in data}
            elif isinstance(statement, _ASSIGNMENTS):
                self.data |= {name for target in _targets(statement) for name in written(target)}

    def _is_on_way_inside(self, statement: ast.stmt) -> bool:
        return any(holds(inner, self.line) for block in _blocks(statement) for inner in block)

    # What is kept

    def _keep(self, statements: Sequence[ast.stmt], depth: int) -> list[ast.stmt]:
        return [kept for statement in statements for kept in self._cut_down(statement, depth)]

    def _need(self, node: ast.AST, for_rate: bool = False) -> None:
        self.needed |= reads(node)
        if for_rate:
            self.for_rate |= reads(node)

    def _cut_down(self, statement: Any, depth: int) -> list[ast.stmt]:
        if statement in self.callees:
            return self._call(statement)
        if holds(statement, self.line) and not self._is_on_way_inside(statement):
            self.cut.loops = depth
            return _parse("_optconform.update()")
        if isinstance(statement, (ast.For, ast.While)):
            return self._loop(statement, depth)
        if isinstance(statement, ast.If):
            return self._branch(statement, depth)
        if isinstance(statement, (ast.With, ast.Try)):
            return [kept for block in _blocks(statement) for kept in self._keep(block, depth)]
        if isinstance(statement, _JUMPS):
            return [statement]
        if isinstance(statement, ast.Return):
            return [self._return(statement)]
        if self._option_set(statement) or self._scheduler_stepped(statement) is not None:
            return [self._setter(statement, depth)]
        if isinstance(statement, _ASSIGNMENTS):
            return self._assignment(statement)
        call = _call_of(statement)
        if call and resolve(call.func, self.names) in (sys.exit, getattr(builtins, "exit", sys.exit)):
            return _parse("_optconform.end()")
        if call:
            is_step = isinstance(call.func, ast.Attribute) and not call.func.attr.startswith(
                ("get_", "state_")
            )
            handed = [*call.args, *(keyword.value for keyword in call.keywords)]
            nodes = [*handed, call.func.value] if is_step else handed  # type: ignore[attr-defined]
            self.cut.mentioned += [resolve(node, self.names) for node in nodes]
        return []

    def _assignment(self, statement: Any) -> list[ast.stmt]:
        variables = {name for target in _targets(statement) for name in written(target)}
        if statement.value is None or overlap(variables, self.data) or not self._is_clean(statement.value):
            return []
        # Another function may read a counter, so they are all kept.
        is_counter = any(isinstance(self._value(name), int) for name in variables)
        if not is_counter and not overlap(self.needed, variables):
            return []
        self._need(statement.value, for_rate=overlap(self.for_rate, variables))
        if isinstance(statement, ast.AnnAssign):
            return [ast.Assign([statement.target], statement.value)]
        return [statement]

    def _setter(self, statement: Any, depth: int) -> ast.stmt:
        self.sets_rate = True
        self.cut.depths.add(depth)
        scheduler = self._scheduler_stepped(statement)
        if scheduler is not None:
            self.cut.stepped.append(scheduler)
            call = copy.deepcopy(statement.value)
            call.args = [self._or_metric(argument) for argument in call.args]
            for keyword in call.keywords:
                keyword.value = self._or_metric(keyword.value)
            self._need(call)
            return ast.Expr(call)
        self.cut.options_set.add(self._option_set(statement))
        self.cut.setters.append(ast.unparse(statement))
        values = statement.value.args if isinstance(statement, ast.Expr) else [statement.value]
        for value in values:
            if not self._is_clean(value):
                self._note_sources(value)
                raise RateIsData(f"`{ast.unparse(statement)}` depends on more than counters and arithmetic")
            self._need(value, for_rate=True)
        self._need(statement)
        return statement

    def _note_sources(self, value: ast.expr) -> None:
        """Keeps the code and constants behind a value that cannot be followed, so that edits still show."""
        nodes = (node for statement in self.body for node in ast.walk(statement))
        assignments = [n for n in nodes if isinstance(n, _ASSIGNMENTS) and n.value]
        feeding = [n for n in assignments if any(overlap(reads(value), written(t)) for t in _targets(n))]
        self.cut.setters += map(ast.unparse, feeding)
        for call in (n for part in (value, *feeding) for n in ast.walk(part) if isinstance(n, ast.Call)):
            function = callee_of(call, self.names)
            if is_users_function(function) and len(body_of(function.__code__)) <= _LONGEST_RATE_FUNCTION:
                self.cut.setters += map(ast.unparse, body_of(function.__code__))

    def _or_metric(self, argument: ast.expr) -> ast.expr:
        return argument if self._is_clean(argument) else ast.Constant(1.0)  # a metric that never improves

    def _return(self, statement: ast.Return) -> ast.stmt:
        items = list(getattr(statement.value, "elts", [statement.value or ast.Constant(None)]))
        for index, item in enumerate(items):
            if self._is_clean(item) and isinstance(resolve(item, self.names), int):
                self._need(item)
            else:
                self.data_returned.add(index)
                items[index] = ast.Constant(None)
        return ast.Return(ast.Tuple(items, ast.Load()) if hasattr(statement.value, "elts") else items[0])

    def _call(self, statement: Any) -> list[ast.stmt]:
        callee, given = self.callees[statement]
        self.sets_rate = self.sets_rate or callee.sets_rate
        if callee.sets_rate and not callee.line and callee.code.co_name not in self.cut.functions:
            self.cut.functions.append(callee.code.co_name)
        keywords = []
        for name, value in given.items():
            if overlap(callee.needed, {name}):
                self._need(value, for_rate=overlap(callee.for_rate, {name}))
                keywords.append(ast.keyword(name, value))
        call = _parse(f"_optconform.calls[{self.cut.slices.index(callee)}]()")[0].value  # type: ignore[attr-defined]
        call.keywords = keywords
        if isinstance(statement, ast.Assign):
            variables = {name for target in statement.targets for name in written(target)}
            if variables - self.data:
                return [ast.Assign(statement.targets, call)]
        return [ast.Expr(call)]

    def _branch(self, statement: ast.If, depth: int) -> list[ast.stmt]:
        sets_before, self.sets_rate = self.sets_rate, False
        if self._is_clean(statement.test) and self._is_settled(statement.test):
            taken = eval(ast.unparse(statement.test), {}, self.names)
            kept = self._keep(statement.body if taken else statement.orelse, depth)
            self._need(statement.test, for_rate=self.sets_rate)
            self.sets_rate = self.sets_rate or sets_before
            return kept
        body, other = self._keep(statement.body, depth), self._keep(statement.orelse, depth)
        sets_here, self.sets_rate = self.sets_rate, self.sets_rate or sets_before
        if self._is_clean(statement.test):
            if not body and not other:
                return []
            self._need(statement.test, for_rate=sets_here and not holds(statement, self.line))
            return [ast.If(statement.test, body or [ast.Pass()], other)]
        if holds(statement, self.line):
            return body if any(holds(inner, self.line) for inner in statement.body) else other
        if sets_here:
            self.cut.setters.append(ast.unparse(statement.test))
            raise Unreadable(f"it depends on `{ast.unparse(statement.test)}`")
        return []

    def _is_settled(self, test: ast.expr) -> bool:
        """Whether a test is on settings alone, so that the branch that never runs can be left out."""
        variables = reads(test)
        values = [self._value(name) for name in variables]
        are_settings = all(value is None or isinstance(value, (str, bool)) for value in values)
        return (
            are_settings
            and not overlap(variables, self.assigned)
            and all(map(_is_setting, variables, values))
        )

    def _loop(self, statement: Any, depth: int) -> list[ast.stmt]:
        is_for, is_training = isinstance(statement, ast.For), holds(statement, self.line)
        sets_before, self.sets_rate = self.sets_rate, False
        body = self._keep(statement.body, depth + is_training)
        sets_here, self.sets_rate = self.sets_rate, self.sets_rate or sets_before
        header = statement.iter if is_for else statement.test
        if is_training:
            start = _parse(f"_optconform.enter({depth + 1})")
            if is_for:
                counters, count = self._counted(statement)
                self._need(count)
                loop = _parse(f"for {(counters or ['_'])[0]} in _optconform.turns({depth + 1}): pass")[0]
                loop.iter.args.append(count)  # type: ignore[attr-defined]
                loop.body = body  # type: ignore[attr-defined]
                return [*start, loop]
            test = header if self._is_clean(header) else ast.Constant(True)
            self._need(test)
            return [*start, ast.While(test, [*_parse("_optconform.turn()"), *body], [])]
        if not self._is_clean(header):
            if sets_here:
                raise Unreadable(f"it is set in a loop over `{ast.unparse(header)}`")
            return []
        acts = (*_ASSIGNMENTS, ast.Expr)
        if not any(isinstance(node, acts) for kept in body for node in ast.walk(kept)):
            return []
        self._need(header)
        if is_for:
            return [ast.For(statement.target, header, body, [])]
        return [ast.While(header, [*_parse("_optconform.turn()"), *body], [])]

    def _counted(self, loop: ast.For) -> tuple[list[str], ast.expr]:
        """The counter of a training loop, if it has one, and an expression for the values that it takes."""
        source: Any = loop.iter
        target, start = loop.target, None
        while isinstance(source, ast.Call) and source.args:
            callee = resolve(source.func, self.names)
            name = getattr(callee, "__name__", "")
            if callee is enumerate and isinstance(target, ast.Tuple) and start is None:
                rest = [*source.args[1:], *(keyword.value for keyword in source.keywords)]
                target, start = target.elts[0], rest[0] if rest else ast.Constant(0)
            elif callee is range or name in ("trange", "count"):
                function = _parse(f"_optconform.{'count' if name == 'count' else 'range'}")[0].value  # type: ignore[attr-defined]
                source = ast.Call(function, source.args, [])
                if not all(map(self._is_clean, source.args)):
                    source = ast.Constant(None)
                break
            elif name in ("islice", "cycle", "repeat", "chain"):
                source = source.args[1] if name == "islice" and len(source.args) == 2 else ast.Constant(None)
                break
            source = source.args[0]  # a progress bar, or another wrapper
        known = isinstance(source, ast.Call) and ast.unparse(source.func).startswith("_optconform.")
        if not known and not is_arithmetic(source, self.names, self.cut.allows):
            source = ast.Constant(None)
        value = resolve(source, self.names)
        counts = known or isinstance(getattr(value, "iterable", value), range)
        count = _parse("_optconform.values()")[0].value  # type: ignore[attr-defined]
        count.args = [source] if start is None else [source, start]
        is_counter = isinstance(target, ast.Name) and (counts or start is not None)
        return [target.id] if is_counter else [], count  # type: ignore[attr-defined]


def _is_setting(variable: str, value: Any) -> bool:
    """A flag that is an attribute may be set by another function. A text or None is taken to stay."""
    return not isinstance(value, bool) or not variable.startswith("self.")


def _is_setup(value: Any, in_loop: bool) -> bool:
    if type(value) is int:
        return not in_loop
    holds_data = isinstance(value, (int, float, dict, list, tuple)) or hasattr(value, "shape")
    return value is not UNRESOLVED and value is not None and not holds_data


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    if isinstance(statement, (ast.For, ast.While, ast.If, ast.With, ast.Try)):
        for name in ("body", "orelse", "finalbody"):
            yield getattr(statement, name, [])


def _targets(statement: Any) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


def _call_of(statement: ast.stmt) -> ast.Call | None:
    value = statement.value if isinstance(statement, (ast.Expr, ast.Assign)) else None
    return value if isinstance(value, ast.Call) else None


def _bound(function: Any, call: ast.Call | None, code: types.CodeType) -> dict[str, ast.expr]:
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


def _parse(source: str) -> list[ast.stmt]:
    return ast.parse(source).body
