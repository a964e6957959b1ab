"""Runs what `slicing` leaves of a training loop, from its first update to its last.

A rehearsal counts only if it repeats the counters that were seen in the script's real first updates. It
changes the script's variables and schedulers, so it runs only once the script has been stopped.
"""

from __future__ import annotations

import ast
import contextlib
import itertools
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..recipe import DEFAULT_STEPS, Horizon
from . import slice_code, syntax
from .frames import Numbers, RunningLine, body_of, holds, users
from .scope import LoopAnalysis
from .slicing import Slice, Unreadable

LONGEST = 2 * DEFAULT_STEPS
"""The most updates that are followed of a run that states its end."""
PAST_THE_LONGEST = f"the run after its first {LONGEST:,} updates"
"""The phrase for `Recipe.unread`."""
_IDLE_TURNS = 100_000
"""The turns of a loop with no update, after which none is expected."""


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

    @property
    def updates_per_epoch(self) -> int:
        """0 means not known, here and below."""
        if not self.knows_epoch_length or not self.epoch_starts:
            return 0
        if len(self.epoch_starts) > 1:
            return self.epoch_starts[1]
        return self.total_updates

    @property
    def total_updates(self) -> int:
        return self.updates if self.ended and self.knows_epoch_length else 0

    @property
    def total_epochs(self) -> int:
        return len(self.epoch_starts) if self.ended else 0


@dataclass(frozen=True)
class _LoopRange:
    """What a `for` loop counts."""

    values: Iterable[int] | None
    """None if its length is not known."""
    first: int
    is_over_data: bool


@dataclass
class _Pass:
    """The state of one pass through the loop."""

    most_updates: int = 0
    is_check: bool = False
    """Whether it only repeats the real first updates, to compare the counters."""
    stride: int = 1
    """The turns of the innermost loop for each that is played."""
    run: RehearsedRun = field(default_factory=RehearsedRun)
    turns: int = 0
    turns_since_update: int = 0
    is_chosen: bool = True
    """Whether this turn of a loop over phases or optimizers is the one that takes the update."""
    is_endless: bool = False
    is_over_data: bool = False
    starts_epoch: bool = False


class _Stop(BaseException):
    """Ends a pass. The user's code cannot catch it by mistake."""


class Rehearsal:
    """A training loop, cut down. The constructor raises `Unreadable` if the user's code holds none."""

    range, count = range, itertools.count
    ENDLESS = object()

    def __init__(self, seen: ObservedUpdates, analysis: LoopAnalysis, horizon: Horizon) -> None:
        self.seen, self.analysis, self.horizon = seen, analysis, horizon
        _slice_training_loop(seen, analysis)
        kept = list(syntax.walk(statement for piece in analysis.slices for statement in piece.statements))
        whiles = [node for node in kept if isinstance(node, ast.While)]
        self.has_break = any(isinstance(node, ast.Break) for node in kept)
        self.has_while_true = any(isinstance(loop.test, ast.Constant) for loop in whiles)
        self.only_counts = seen.is_constant and not self.has_break and not whiles
        """Whether nothing but the number of epochs can be learnt."""
        self.calls = [slice_code.as_function(piece, self) for piece in analysis.slices]
        self.now = _Pass()
        self.rewind: Callable[[], None] = lambda: None
        self.on_update: Callable[[int], None] = lambda _: None
        self.on_epoch: Callable[[], None] = lambda: None

    @property
    def sets_by_epoch(self) -> bool:
        """Whether all that sets the learning rate stands outside the innermost loop."""
        return self.analysis.loops > 1 and all(depth < self.analysis.loops for depth in self.analysis.depths)

    @property
    def reads_the_step(self) -> bool:
        """Whether a learning rate is computed from a number that changes at every update."""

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
        stride = self._checked_stride()
        has_end = self.has_break or not (self.has_while_true or self.now.is_endless)
        most = LONGEST if has_end else self.horizon.steps or DEFAULT_STEPS
        run = self._play(_Pass(most, stride=stride))
        if has_end and not run.ended:
            self.analysis.unread.append(PAST_THE_LONGEST)
        return run

    def _checked_stride(self) -> int:
        """Repeats the first updates, and returns the `_Pass.stride` with which their counters agree.

        A library's wrapper may be stepped on every batch, and pass on only one step in several.
        """
        batches, updates = self.seen.batches, len(self.seen.numbers)
        try:
            self._play(_Pass(updates, is_check=True))
            accumulates_itself = self.now.turns >= 2 * updates or not self.now.is_over_data
            if batches == 1 or accumulates_itself:
                return 1
        except Unreadable:
            if batches == 1:
                raise
        self._play(_Pass(updates, is_check=True, stride=batches))
        return batches

    def _play(self, now: _Pass) -> RehearsedRun:
        self.now = now
        try:
            self._set_counters()
            self.rewind()
            self.calls[0]()
            now.run.ended = True
        except _Stop:
            pass
        except Unreadable:
            raise
        except Exception as error:
            when = "following it raised" if now.is_check else f"at update {now.run.updates:,} it raises"
            raise Unreadable(f"{when} {type(error).__name__}: {error}") from None
        if now.is_check and now.run.updates < now.most_updates:
            raise Unreadable("the loop did not repeat its first updates")
        return now.run

    # What the slices call

    def update(self) -> None:
        """Stands for the optimizer's step."""
        now = self.now
        if not now.is_chosen:
            return
        k, now.turns_since_update = now.run.updates, 0
        if k == now.most_updates:
            raise _Stop
        if not k:
            self._set_counters()
            self.rewind()
        elif now.is_check:
            self._check_counters(k)
        if now.starts_epoch:
            now.starts_epoch = False
            now.run.epoch_starts.append(k)
        self.on_update(k)
        now.run.updates = k + 1
        if now.is_check and now.run.updates == now.most_updates:
            raise _Stop

    def choose(self, value: Any, phase: str | None) -> None:
        """In a loop over phases or over optimizers, only one turn takes the update that is followed."""
        if phase:
            self.now.is_chosen = value == phase
        else:
            self.now.is_chosen = self.seen.optimizer in (value, getattr(value, "optimizer", value))

    def end(self) -> None:
        """Stands for `sys.exit`."""
        self.now.run.ended = True
        raise _Stop

    def enter(self, depth: int) -> None:
        """Comes before each training loop. Entering the innermost of several starts an epoch."""
        self.turn()
        if depth == self.analysis.loops > 1 and self.now.is_chosen:
            self.now.starts_epoch = True
            if self.now.run.updates:
                self.on_epoch()

    def turn(self) -> None:
        """Comes at each turn of a loop that might not end."""
        self.now.turns_since_update += 1
        if self.now.turns_since_update > _IDLE_TURNS:
            raise Unreadable("the loop did not come to its next update")

    def values(self, source: Any, start: int | None = None) -> _LoopRange:
        """Returns what a loop over `source` counts. `start` is that of an `enumerate` around it."""
        source = getattr(source, "iterable", source)  # of a progress bar
        if isinstance(source, itertools.count) or (isinstance(source, range) and start is None):
            return _LoopRange(source, 0, is_over_data=False)
        first = start or 0
        if source is self.ENDLESS:
            return _LoopRange(itertools.count(first), first, is_over_data=True)
        try:
            length = source if isinstance(source, int) else len(source)
        except (TypeError, NotImplementedError):
            return _LoopRange(None, first, is_over_data=True)
        return _LoopRange(range(first, first + length), first, is_over_data=not isinstance(source, range))

    def turns(self, depth: int, counted: _LoopRange) -> Iterable[int]:
        """Returns the values that the counter of the training loop at `depth` takes."""
        now, values = self.now, counted.values
        is_innermost = depth == self.analysis.loops
        if values is None:
            length = self._assumed_epoch_length(depth) if is_innermost else 0
            values = (
                range(counted.first, counted.first + length) if length else itertools.count(counted.first)
            )
        now.is_endless = now.is_endless or not isinstance(values, range)
        if is_innermost:
            now.is_over_data = counted.is_over_data
            if depth > 1 and isinstance(values, range) and now.run.knows_epoch_length:
                now.run.turns_per_epoch = len(values)
            if now.stride > 1 and isinstance(values, range):
                values = [*values[now.stride - 1 : -1 : now.stride], *values[-1:]]
            elif now.stride > 1:
                values = itertools.islice(values, now.stride - 1, None, now.stride)
        return self._counting(values) if now.is_check or now.is_endless else values

    def _assumed_epoch_length(self, depth: int) -> int:
        """The batches of an innermost loop whose source does not show them; 0 for no end."""
        known = self.seen.batches_per_epoch or self.horizon.steps_per_epoch * self.seen.batches
        if known and depth > 1:
            return known
        if self.sets_by_epoch and (self.analysis.depths or self.only_counts):
            self.now.run.knows_epoch_length = False
            return len(self.seen.numbers) * self.seen.batches  # any length gives the same epochs
        return 0

    def _counting(self, values: Iterable[int]) -> Iterator[int]:
        for value in values:
            self.turn()
            self.now.turns += 1
            yield value

    # The script's variables

    def _counters(self, k: int) -> Iterator[tuple[Slice, str, Any]]:
        """Each variable that the slices change, with its value in real update k."""
        running = [piece for piece in self.analysis.slices if piece.line]
        for piece in running:
            assigned = syntax.stored(piece.statements) - piece.data - {"_"}
            for variable, value in self.seen.numbers[k].get(piece.code, {}).items():
                if variable in assigned:
                    yield piece, variable, value
        # A function that is not on the stack may count in an object that is, as in `self.steps += 1`.
        if k == 0 and len(self.analysis.slices) > len(running):
            first, last = self.seen.numbers[0], self.seen.numbers[-1]
            for piece in running:
                for variable, value in first.get(piece.code, {}).items():
                    if "." in variable and variable in last.get(piece.code, {}):
                        yield piece, variable, value

    def _set_counters(self) -> None:
        for piece, variable, value in self._counters(0):
            # These come from a frozen setting, which the loop cannot change either.
            with contextlib.suppress(AttributeError, NameError, TypeError):
                slice_code.put(piece, variable, value)

    def _check_counters(self, k: int) -> None:
        for piece, variable, value in self._counters(k):
            if type(value) is int and slice_code.get(piece, variable) != value:
                raise Unreadable(f"`{variable}` does not count as it did in the first updates")


def _slice_training_loop(seen: ObservedUpdates, analysis: LoopAnalysis) -> None:
    """Fills in `analysis`, from the outermost of the user's loops that does not build the optimizer."""
    places = [place for place in users(seen.places) if body_of(place.code)]
    is_built_again = False
    for index, place in enumerate(places):
        built = [line for code, line in seen.built_at if code is place.code]
        for loop in syntax.loops_around(body_of(place.code), place.line):
            if any(holds(loop, line) for line in built):
                is_built_again = True
                continue
            if is_built_again:
                analysis.unread.append("what happens once an outer loop builds the optimizer again")
            Slice.of(analysis, places[index:], [loop]).build()
            return
    raise Unreadable("the training loop is in a library")
