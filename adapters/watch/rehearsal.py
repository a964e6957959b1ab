"""Runs what `slicing` leaves of a training loop, from its first update to its last.

A rehearsal counts only if it repeats the counters that were seen in the script's real first updates. It
changes the script's variables and schedulers, so it runs only once the script has been stopped.
"""

from __future__ import annotations

import ast
import copy
import itertools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..recipe import DEFAULT_STEPS, Horizon
from . import syntax
from .frames import Numbers, RunningLine, body_of, holds, users
from .scope import LoopAnalysis
from .slicing import Slice, Unreadable

LONGEST = 2 * DEFAULT_STEPS
"""The most updates that are followed of a run that states its end."""
_IDLE_TURNS = 100_000


@dataclass(frozen=True)
class ObservedUpdates:
    """What a watcher noted of one optimizer's real updates."""

    places: list[RunningLine]
    """The stack at the last of them."""
    numbers: list[Numbers]
    """At each of them."""
    built_at: Collection[tuple[types.CodeType, int]] = ()
    """The lines that were running when it was built. A loop around those is over runs, not within one."""
    batches: int = 1
    """Drawn for one update."""
    batches_per_epoch: int = 0
    """The length of the data loader in use, where the loop's source does not show it."""
    optimizer: Any = None
    is_constant: bool = False
    """Whether the loop steps no scheduler."""


@dataclass
class RehearsedRun:
    """The shape of the run."""

    updates: int = 0
    epoch_starts: list[int] = field(default_factory=list)
    """The first update of each epoch. Empty if the loop has no epochs."""
    ended: bool = False
    """Whether the loop came to its end, and was not cut off."""
    knows_epoch_length: bool = True
    turns_per_epoch: int = 0
    """Of the innermost loop, with those that take no update. 0 means not known."""


class _Stop(BaseException):
    pass


class Rehearsal:
    """A training loop, cut down. The constructor raises `Unreadable` if the user's code holds none."""

    range, count = range, itertools.count
    ENDLESS = object()

    def __init__(self, seen: ObservedUpdates, analysis: LoopAnalysis, horizon: Horizon) -> None:
        self.seen, self.analysis, self.horizon = seen, analysis, horizon
        places = [place for place in users(seen.places) if body_of(place.code)]
        for index, place in enumerate(places):
            built = [line for code, line in seen.built_at if code is place.code]
            if loop := _outermost_loop(body_of(place.code), place.line, built):
                Slice.of(analysis, places[index:], [loop]).build()
                if any(
                    _outermost_loop(body_of(p.code), p.line, []) not in (None, loop)
                    for p in places[: index + 1]
                ):
                    analysis.unread.append("what happens once an outer loop builds the optimizer again")
                break
        else:
            raise Unreadable("the training loop is in a library")
        kept = syntax.walk(statement for piece in analysis.slices for statement in piece.statements)
        self.only_counts = seen.is_constant and not any(isinstance(n, (ast.Break, ast.While)) for n in kept)
        """Whether nothing but the number of epochs can be learnt."""
        self.calls = [self._compile(piece) for piece in analysis.slices]

    @property
    def sets_by_epoch(self) -> bool:
        """Whether all that sets the rate stands outside the innermost loop."""
        return self.analysis.loops > 1 and all(depth < self.analysis.loops for depth in self.analysis.depths)

    @property
    def reads_the_step(self) -> bool:
        """Whether a rate is computed from a number that changes at every update."""

        def always_moves(piece: Slice, variable: str) -> bool:
            values = [numbers.get(piece.code, {}).get(variable) for numbers in self.seen.numbers]
            return all(then != now for then, now in zip(values, values[1:]))

        return any(
            always_moves(piece, variable) for piece in self.analysis.slices for variable in piece.for_rate
        )

    def play(
        self, rewind: Callable[[], None], on_update: Callable[[int], None], on_epoch: Callable[[], None]
    ) -> RehearsedRun:
        """Plays the whole run. `rewind` must put the optimizer and schedulers as they were at update 0.

        `on_update(k)` is called where update k is taken, and `on_epoch()` before each epoch but the first.
        """
        self.rewind, self.on_update, self.on_epoch = rewind, on_update, on_epoch
        # A library's wrapper may be stepped on every batch, and pass on only one step in several.
        for stride in dict.fromkeys([1, self.seen.batches]):
            self.stride = stride
            try:
                self._play(len(self.seen.numbers), checking=True)
            except Unreadable:
                if self.stride == self.seen.batches:
                    raise
            else:
                if (
                    self.turns_taken >= self.played.updates * 2
                    or not self.over_data
                    or self.seen.batches == 1
                ):
                    break
        given = self.horizon.steps or DEFAULT_STEPS
        self._play(LONGEST if self._is_bounded() else given, checking=False)
        return self.played

    def _is_bounded(self) -> bool:
        kept = [node for piece in self.analysis.slices for s in piece.statements for node in ast.walk(s)]
        endless = any(isinstance(node, ast.While) and isinstance(node.test, ast.Constant) for node in kept)
        return any(isinstance(node, ast.Break) for node in kept) or not (endless or self.endless)

    def _play(self, most: int, checking: bool) -> None:
        self.played, self.most, self.checking = RehearsedRun(), most, checking
        self.idle = self.turns_taken = 0
        self.is_chosen = True
        self.endless = self.over_data = self.epoch_opens = False
        try:
            self._set_counters()
            self.rewind()
            self.calls[0]()
            self.played.ended = True
        except _Stop:
            pass
        except Unreadable:
            raise
        except Exception as error:
            if checking:
                raise Unreadable(f"following it raised {type(error).__name__}: {error}") from None
            raise Unreadable(
                f"at update {self.played.updates:,} it raises {type(error).__name__}: {error}"
            ) from None
        if checking and self.played.updates < most:
            raise Unreadable("the loop did not repeat its first updates")

    # What the slices call

    def update(self) -> None:
        if not self.is_chosen:
            return
        played = self.played
        k, self.idle = played.updates, 0
        if k == self.most:
            raise _Stop
        if not k:
            self._set_counters()
            self.rewind()
        elif self.checking:
            self._check_counters(k)
        if self.epoch_opens:
            self.epoch_opens = False
            played.epoch_starts.append(k)
        self.on_update(k)
        played.updates = k + 1
        if self.checking and played.updates == self.most:
            raise _Stop

    def choose(self, value: Any, phase: str | None) -> None:
        """In a loop over phases or over optimizers, only one turn takes the update that is followed."""
        self.is_chosen = (
            value == phase if phase else self.seen.optimizer in (value, getattr(value, "optimizer", 0))
        )

    def end(self) -> None:
        self.played.ended = True
        raise _Stop

    def enter(self, depth: int) -> None:
        self.turn()
        if depth == self.analysis.loops > 1 and self.is_chosen:
            self.epoch_opens = True
            if self.played.updates:
                self.on_epoch()

    def turn(self) -> None:
        self.idle += 1
        if self.idle > _IDLE_TURNS:
            raise Unreadable("the loop did not come to its next update")

    def values(self, source: Any, start: int | None = None) -> tuple[Iterable[int] | None, int, bool]:
        """What a loop over `source` counts, if known; where it starts; and whether it is over data."""
        source = getattr(source, "iterable", source)
        if isinstance(source, itertools.count) or (isinstance(source, range) and start is None):
            return source, 0, False
        first = start or 0
        if source is self.ENDLESS:
            return itertools.count(first), first, True
        try:
            length = source if isinstance(source, int) else len(source)
        except (TypeError, NotImplementedError):
            return None, first, True
        return range(first, first + length), first, not isinstance(source, range)

    def turns(self, depth: int, counted: tuple[Iterable[int] | None, int, bool]) -> Iterable[int]:
        values, first, over_data = counted
        innermost = depth == self.analysis.loops
        if values is None:
            given = self.horizon.steps_per_epoch * self.seen.batches
            length = (self.seen.batches_per_epoch or given) if innermost and depth > 1 else 0
            if not length and innermost and self.sets_by_epoch and (self.analysis.depths or self.only_counts):
                length = len(self.seen.numbers) * self.seen.batches  # any length gives the same epochs
                self.played.knows_epoch_length = False
            values = range(first, first + length) if length else itertools.count(first)
        self.endless = self.endless or not isinstance(values, range)
        if innermost:
            self.over_data = over_data
            if depth > 1 and isinstance(values, range) and self.played.knows_epoch_length:
                self.played.turns_per_epoch = len(values)
            if self.stride > 1 and isinstance(values, range):
                values = [*values[self.stride - 1 : -1 : self.stride], *values[-1:]]
            elif self.stride > 1:
                values = itertools.islice(values, self.stride - 1, None, self.stride)
        return self._counting(values) if self.checking or self.endless else values

    def _counting(self, values: Iterable[int]) -> Iterator[int]:
        for value in values:
            self.turn()
            self.turns_taken += 1
            yield value

    # The script's variables

    def _counters(self, k: int) -> Iterator[tuple[Slice, str, Any]]:
        """Each variable that the slices change, with its value in real update k."""
        for piece in self.analysis.slices:
            kept = {ast.unparse(node) for s in piece.statements for node in ast.walk(s) if _is_stored(node)}
            for variable, value in self.seen.numbers[k].get(piece.code, {}).items() if piece.line else ():
                if variable in kept and variable not in piece.data and variable != "_":
                    yield piece, variable, value
        # A function that is not on the stack may count in an object that is, as in `self.steps += 1`.
        if len(self.analysis.slices) > sum(bool(piece.line) for piece in self.analysis.slices):
            first, last = self.seen.numbers[0], self.seen.numbers[-1]
            for piece in (piece for piece in self.analysis.slices if piece.line and not k):
                for variable, value in first.get(piece.code, {}).items():
                    if "." in variable and last.get(piece.code, {}).get(variable) is not None:
                        yield piece, variable, value

    def _set_counters(self) -> None:
        for piece, variable, value in self._counters(0):
            assignment = ast.Assign([ast.parse(f"{variable} = 0").body[0].targets[0]], ast.Constant(value))  # type: ignore[attr-defined]
            try:
                exec(self._code(piece, [assignment]), piece.globals)
            except (
                AttributeError,
                NameError,
                TypeError,
            ):  # a frozen setting, which the loop cannot change either
                continue

    def _check_counters(self, k: int) -> None:
        for piece, variable, value in self._counters(k):
            if type(value) is int:
                exec(self._code(piece, ast.parse(f"_optconform.value = {variable}").body), piece.globals)
                if self.value != value:  # type: ignore[attr-defined]
                    raise Unreadable(f"`{variable}` does not count as it did in the first updates")

    def _code(self, piece: Slice, statements: Sequence[ast.stmt]) -> types.CodeType:
        module = _Globalize(piece).visit(ast.Module(copy.deepcopy(list(statements)), []))
        return compile(ast.unparse(ast.fix_missing_locations(module)), "<rehearsal>", "exec")

    def _compile(self, piece: Slice) -> Callable[..., Any]:
        """A slice as a function. Its locals become globals with a prefix, so that they can be set here."""
        space = piece.globals
        space["_optconform"] = self
        local = _local_names(piece)
        for name, value in piece.names.maps[0].items():
            space[piece.prefix + name if name in local else name] = value
        body = _Globalize(piece).visit(ast.Module(copy.deepcopy(piece.statements), [])).body
        stored = {n.id for s in body for n in ast.walk(s) if isinstance(n, ast.Name) and _is_stored(n)}
        function = ast.parse(f"def {piece.prefix}(): global {', '.join(sorted({'_', *stored}))}")
        function.body[0].body += body  # type: ignore[attr-defined]
        exec(compile(ast.unparse(ast.fix_missing_locations(function)), "<rehearsal>", "exec"), space)
        run = space[piece.prefix]

        def call(**arguments: Any) -> Any:
            for name, value in arguments.items():
                space[piece.prefix + name] = value
            return run()

        return call


class _Globalize(ast.NodeTransformer):
    def __init__(self, piece: Slice) -> None:
        self.prefix, self.local = piece.prefix, _local_names(piece)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.prefix + node.id, node.ctx) if node.id in self.local else node


def _local_names(piece: Slice) -> set[str]:
    code = piece.code
    return set() if code.co_name == "<module>" else {*code.co_varnames, *code.co_cellvars, *code.co_freevars}


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _outermost_loop(statements: Sequence[ast.stmt], line: int, built: Sequence[int]) -> ast.stmt | None:
    for statement in statements:
        if holds(statement, line):
            if isinstance(statement, (ast.For, ast.While)) and not any(holds(statement, at) for at in built):
                return statement
            inner = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.stmt)]
            return _outermost_loop(inner, line, built)
    return None
