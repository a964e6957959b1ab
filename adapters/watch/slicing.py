"""Cuts a script's training loop down to its counters and the statements that set the learning rate.

What is left touches no data and no model, so it can run to the end of training in a moment. Statements about
data are dropped, and a rate that depends on data cannot be followed. The code that is left calls the
`Rehearsal`, which it knows as `_optconform`.
"""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from ..reading import constants_of, plain_items
from . import syntax
from .arithmetic import callee_of, is_users_function
from .frames import UNRESOLVED, RunningLine, body_of, is_users, names_of, resolve
from .scope import LoopAnalysis, Scope
from .syntax import ASSIGNMENTS, LOOPS, assigned_by, call_of, method_of, overlap, parse, reads

_LONGEST_RATE_FUNCTION = 20
"""In statements."""


class Unreadable(Exception):
    """The loop cannot be followed. The message completes "because …"."""


class RateIsData(Unreadable):
    """The value that the learning rate is set to may depend on the data."""


class Slice(Scope):
    """One function's share of the loop."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.prefix = f"_optconform{len(self.analysis.slices)}_"
        self.analysis.slices.append(self)
        self.given: set[str] = set()
        """The arguments that its caller passes."""
        self.needed: set[str] = set()
        self.for_rate: set[str] = set()
        """Those of the needed variables that go into a learning rate."""
        self.sets_rate = False
        self.data_returned: set[int] = set()
        """Which items of the tuple that it returns are data. A single value is item 0."""
        self.statements: list[ast.stmt] = []

    @classmethod
    def of(
        cls,
        analysis: LoopAnalysis,
        places: Sequence[RunningLine],
        body: Sequence[ast.stmt],
        data: Sequence[str] = (),
    ) -> Slice:
        """The slice of the function that is running at `places[0]`."""
        place = places[0]
        return cls(analysis, place.code, body, place.names, place.line, places[1:], data)

    def build(self, depth: int = 0) -> None:
        """Fills in `statements`. `depth` is the number of training loops around the call."""
        self.spread_data()
        self._find_callees(self.body, depth)
        self.spread_data()
        size = -1
        while size != len(self.needed) + len(self.for_rate):
            size = len(self.needed) + len(self.for_rate)
            self.statements = self._keep(self.body, depth)
        self._note_constants(self.for_rate)

    def _constants(self, variables: set[str]) -> dict[str, Any]:
        """The values of those variables that the loop never changes, apart from a library's, as `math.pi`."""
        constants = {}
        for name in sorted(variables - self.given):
            root = self.names.get(name.partition(".")[0])
            is_a_librarys = inspect.ismodule(root) and not _is_config(root)
            if not is_a_librarys and not overlap({name}, self.assigned | self.data):
                constants[name] = self.value(name)
        return constants

    def _note_constants(self, variables: set[str]) -> None:
        constants = self._constants(variables)
        for value in constants.values():
            if is_users_function(value) and not self.analysis.is_scheduler(getattr(value, "__self__", None)):
                if value.__name__ != "<lambda>":
                    self.analysis.functions.append(value.__name__)
                self.analysis.arguments.update(constants_of(value))
        self.analysis.arguments.update(plain_items(constants))

    def _find_callees(self, statements: Sequence[ast.stmt], depth: int) -> None:
        """Slices each function that these statements call, if it leads to the update or sets an option."""
        for statement in statements:
            for block in syntax.blocks(statement):
                self._find_callees(block, depth + 1 if self.is_training_loop(statement) else depth)
            leads_on = self.below and self.is_update(statement)
            function = self.function_to_slice(statement)
            if function is None and not leads_on:
                continue
            code = self.below[0].code if leads_on else function.__code__
            given = syntax.bound(function, call_of(statement), code)
            data = [name for name, value in given.items() if not self.is_clean(value)]
            if leads_on:
                callee = Slice.of(self.analysis, self.below, body_of(code), data)
            else:
                names = names_of(function)
                values = {name: resolve(value, self.names) for name, value in given.items()}
                names.update({name: value for name, value in values.items() if value is not UNRESOLVED})
                callee = Slice(
                    self.analysis, code, body_of(code), names, data=data, calls_deep=self.calls_deep + 1
                )
            callee.given = set(given)
            callee.build(depth)
            if leads_on or callee.sets_rate:
                self.callees[statement] = callee, {k: v for k, v in given.items() if k not in data}
            elif isinstance(statement, ASSIGNMENTS):
                self.data |= assigned_by(statement)

    def _keep(self, statements: Sequence[ast.stmt], depth: int) -> list[ast.stmt]:
        return [kept for statement in statements for kept in self._cut_down(statement, depth)]

    def _keep_noting(self, statements: Sequence[ast.stmt], depth: int) -> tuple[list[ast.stmt], bool]:
        """Also says whether these statements set the learning rate."""
        before, self.sets_rate = self.sets_rate, False
        kept, here = self._keep(statements, depth), self.sets_rate
        self.sets_rate = before or here
        return kept, here

    def _need(self, node: ast.AST, for_rate: bool = False) -> None:
        self.needed |= reads(node)
        if for_rate:
            self.for_rate |= reads(node)

    def _cut_down(self, statement: Any, depth: int) -> list[ast.stmt]:
        """Returns what stands for a statement in the slice, which is often nothing."""
        if statement in self.callees:
            return self._call(statement)
        if self.is_update(statement):
            self.analysis.loops = depth
            return parse("_optconform.update()")
        if self.is_training_loop(statement):
            return self._training_loop(statement, depth + 1)
        if isinstance(statement, LOOPS):
            return self._other_loop(statement, depth)
        if isinstance(statement, ast.If):
            return self._branch(statement, depth)
        if isinstance(statement, (ast.With, ast.Try)):
            return [kept for block in syntax.blocks(statement) for kept in self._keep(block, depth)]
        if isinstance(statement, (ast.Break, ast.Continue)):
            return [statement]
        if isinstance(statement, ast.Return):
            return [self._return(statement)]
        if self.option_set(statement) or self.schedulers_stepped(statement):
            self.sets_rate = True
            self.analysis.depths.add(depth)
            return [self._setter(statement) if self.option_set(statement) else self._step(statement)]
        call = call_of(statement)
        if call and self._exits(call):
            return parse("_optconform.end()")
        if call:
            self._note_mentioned(call)
        return self._assignment(statement) if isinstance(statement, ASSIGNMENTS) else []

    def _exits(self, call: ast.Call) -> bool:
        callee = resolve(call.func, self.names)
        return callee is sys.exit or callee is getattr(builtins, "exit", sys.exit)

    def _note_mentioned(self, call: Any) -> None:
        """A call that is dropped may step a scheduler that it is given, unless it only reads from it."""
        nodes = [*call.args, *(keyword.value for keyword in call.keywords)]
        if method_of(call) and not method_of(call).startswith(("get_", "state_")):
            nodes.append(call.func.value)
        self.analysis.mentioned += [resolve(node, self.names) for node in nodes]

    def _assignment(self, statement: Any) -> list[ast.stmt]:
        variables = assigned_by(statement)
        if statement.value is None or overlap(variables, self.data) or not self.is_clean(statement.value):
            return []
        # Another function may read a counter, so they are all kept.
        is_counter = any(isinstance(self.value(name), int) for name in variables)
        if not is_counter and not overlap(self.needed, variables):
            return []
        self._need(statement.value, for_rate=overlap(self.for_rate, variables))
        if isinstance(statement, ast.AnnAssign):
            return [ast.Assign([statement.target], statement.value)]
        return [statement]

    def _step(self, statement: Any) -> ast.stmt:
        """A scheduler's step. A metric is replaced by one that never improves."""
        self.analysis.stepped += self.schedulers_stepped(statement)
        call = copy.deepcopy(statement.value)
        call.args = [each if self.is_clean(each) else ast.Constant(1.0) for each in call.args]
        for keyword in call.keywords:
            keyword.value = keyword.value if self.is_clean(keyword.value) else ast.Constant(1.0)
        self._need(call)
        return ast.Expr(call)

    def _setter(self, statement: Any) -> ast.stmt:
        self.analysis.options_set.add(self.option_set(statement))
        self.analysis.setters.append(ast.unparse(statement))
        for value in call_of(statement).args if isinstance(statement, ast.Expr) else [statement.value]:
            if not self.is_clean(value):
                self._note_sources(value)
                raise RateIsData(
                    f"`{syntax.excerpt(statement)}` depends on more than counters and arithmetic"
                )
            self._need(value, for_rate=True)
        self._need(statement)
        return statement

    def _note_sources(self, value: ast.expr) -> None:
        """Keeps the code and constants behind a value that cannot be followed, so that edits still show."""
        assignments: list[Any] = [
            node for node in syntax.walk(self.body) if isinstance(node, ASSIGNMENTS) and node.value
        ]
        variables = reads(value)
        for _ in range(2):  # further back lie the model and the data, whose edits are no part of a recipe
            feeding = [each for each in assignments if overlap(variables, assigned_by(each))]
            variables |= {name for each in feeding for name in reads(each.value)}
        self.analysis.setters += map(ast.unparse, feeding)
        self._note_constants(variables)
        for call in (node for node in syntax.walk([value, *feeding]) if isinstance(node, ast.Call)):
            function = callee_of(call, self.names)
            if is_users_function(function) and len(body_of(function.__code__)) <= _LONGEST_RATE_FUNCTION:
                self.analysis.setters += map(ast.unparse, body_of(function.__code__))

    def _return(self, statement: ast.Return) -> ast.stmt:
        """Only counters are handed back. Anything else becomes None."""
        items = list(getattr(statement.value, "elts", [statement.value or ast.Constant(None)]))
        for index, item in enumerate(items):
            if self.is_clean(item) and isinstance(resolve(item, self.names), int):
                self._need(item)
            else:
                self.data_returned.add(index)
                items[index] = ast.Constant(None)
        return ast.Return(ast.Tuple(items, ast.Load()) if hasattr(statement.value, "elts") else items[0])

    def _call(self, statement: Any) -> list[ast.stmt]:
        callee, given = self.callees[statement]
        self.sets_rate = self.sets_rate or callee.sets_rate
        if callee.sets_rate and not callee.line:
            self.analysis.functions.append(callee.code.co_name)
        call = syntax.expression(f"_optconform.calls[{self.analysis.slices.index(callee)}]()")
        for name, value in given.items():
            if overlap(callee.needed, {name}):
                self._need(value, for_rate=overlap(callee.for_rate, {name}))
                call.keywords.append(ast.keyword(name, value))
        if isinstance(statement, ast.Assign) and assigned_by(statement) - self.data:
            return [ast.Assign(statement.targets, call)]
        return [ast.Expr(call)]

    def _branch(self, statement: ast.If, depth: int) -> list[ast.stmt]:
        test = statement.test
        if self.is_clean(test) and self._is_settled(test):
            taken = statement.body if eval(ast.unparse(test), {}, self.names) else statement.orelse
            kept, sets_rate = self._keep_noting(taken, depth)
            self._need(test, for_rate=sets_rate and not self.is_on_way(statement))
            return kept
        setters = len(self.analysis.setters)
        body, in_body = self._keep_noting(statement.body, depth)
        other, in_other = self._keep_noting(statement.orelse, depth)
        if self.is_clean(test):
            if not body and not other:
                return []
            self._need(test, for_rate=(in_body or in_other) and not self.is_on_way(statement))
            return [ast.If(test, body or [ast.Pass()], other)]
        if self.is_on_way(statement):
            return body if self.is_on_way(*statement.body) else other
        if len(self.analysis.setters) > setters:
            self.analysis.setters.append(ast.unparse(test))
            self._note_constants(self.for_rate | reads(test))
        if in_body or in_other:
            raise Unreadable(f"it depends on `{syntax.excerpt(test)}`")
        return []

    def _is_settled(self, test: ast.expr) -> bool:
        """Whether a test is on settings alone, so that the branch that never runs can be left out."""
        variables = reads(test)
        if overlap(variables, self.assigned) or variables & self.given:
            return False
        # A flag of the object's own may be set by another of its methods.
        kinds = {name: (str,) if name.startswith("self.") else (str, bool) for name in variables}
        return all(
            self.value(name) is None or isinstance(self.value(name), kinds[name]) for name in variables
        )

    def _training_loop(self, statement: Any, depth: int) -> list[ast.stmt]:
        body, start = self._keep(statement.body, depth), parse(f"_optconform.enter({depth})")
        if isinstance(statement, ast.While):
            test = statement.test if self.is_clean(statement.test) else ast.Constant(True)
            self._need(test)
            return [*start, ast.While(test, [*parse("_optconform.turn()"), *body], [])]
        counter, values = self.counted(statement)
        self._need(values)
        (loop,) = parse(f"for {counter or '_'} in _optconform.turns({depth}): pass")
        loop.iter.args.append(values)
        loop.body = body
        return [*start, loop]

    def _other_loop(self, statement: Any, depth: int) -> list[ast.stmt]:
        is_for = isinstance(statement, ast.For)
        body, sets_rate = self._keep_noting(statement.body, depth)
        header = statement.iter if is_for else statement.test
        if is_for and not sets_rate:  # such as callbacks, which may step a scheduler
            self.analysis.mentioned += map(self.value, reads(header))
        if self.is_on_way(statement):  # over phases or optimizers, of which one takes this update
            name = next(iter(self.choices_of(statement)))
            now = self.names[name] if isinstance(self.names[name], str) else None
            self._need(header)
            choose = parse(f"_optconform.choose({name}, {now!r})")
            return [ast.For(statement.target, header, [*choose, *body], [])]
        if not self.is_clean(header) or (is_for and self.runs_over_data(statement)):
            if sets_rate:
                raise Unreadable(f"it is set in a loop over `{syntax.excerpt(header)}`")
            return []
        if not any(isinstance(node, (*ASSIGNMENTS, ast.Expr)) for node in syntax.walk(body)):
            return []
        self._need(header)
        if is_for:
            return [ast.For(statement.target, header, body, [])]
        return [ast.While(header, [*parse("_optconform.turn()"), *body], [])]


def _is_config(module: Any) -> bool:
    """Whether a module is the user's own, whose constants are then settings."""
    return is_users(getattr(module, "__file__", None) or "<built in>")
