"""The length of a run, and a rate that is set by hand, where the loop calls a step that is traced."""

from __future__ import annotations

import ast
import hashlib
import types
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..recipe import Horizon, Part
from . import frames
from .rehearsal import Rehearsal, Seen
from .scope import Cut
from .slicing import Unreadable

_FRAMEWORKS = ("jax", "flax", "equinox", "optax", "keras", "tf_keras", "tensorflow")
_COMPILED_LOOPS = ("jax._src.lax.control_flow.loops", "tensorflow.python.ops.while_v2")

Lines = Collection[tuple[types.CodeType, int]]


@dataclass
class Course:
    """What a loop does, counted in calls of the optimizer. 0 means not known."""

    calls: int = 0
    epochs: int = 0
    calls_per_epoch: int = 0
    rates: np.ndarray | None = None
    """Where the loop sets the rate: one for each epoch if `by_epoch`, or else for each call."""
    by_epoch: bool = False
    parts: list[Part] = field(default_factory=list)
    unread: str = ""
    """Why a rate that is set by hand could not be followed."""
    later: list[str] = field(default_factory=list)
    """What the loop changes after the first updates, as for `Recipe.unread`."""


def running_lines() -> Lines:
    """`Seen.built_at` for an optimizer that is being built."""
    return [(place.code, place.line) for place in frames.users(frames.stack())]


def sight(built_at: Lines) -> Seen | None:
    """Where the script is as it first calls an optimizer. None if the loop itself is compiled."""
    places = frames.stack()
    modules = [place.frame.f_globals.get("__name__", "") for place in places]
    if set(modules) & set(_COMPILED_LOOPS):
        return None
    inside = [index for index, module in enumerate(modules) if module.partition(".")[0] in _FRAMEWORKS]
    places = places[: min(inside, default=len(places))]
    # A traced step follows its own schedule, so the loop around it need only be counted.
    return Seen(places, [frames.numbers(places)], built_at, is_constant=True)


def follow(
    seen: Seen | None,
    horizon: Horizon,
    options: Sequence[str],
    observed: Sequence[float],
    rate_reader: Callable[[Cut], Callable[[], Any]],
    rewind: Callable[[], None] = lambda: None,
) -> Course:
    """Rehearses the loop. `options` are as in `Cut`, and `observed` are the rates of the real first calls.

    `rate_reader` gives a function that returns the rate as the rehearsed loop has last set it.
    """
    cut = Cut(options, lambda _: False)
    rates: list[float] = []
    try:
        if seen is None:
            raise Unreadable("the training loop is compiled")
        rehearsal = Rehearsal(seen, cut, horizon)
        read = rate_reader(cut) if cut.setters else None

        def restart() -> None:
            rates.clear()
            rewind()

        played = rehearsal.play(restart, lambda _: rates.append(read()) if read else None, lambda: None)
        values = (
            np.array(rates, "float32").astype(float) if read else np.full(len(observed), [*observed, 0][0])
        )
        if not np.allclose(values[: len(observed)], observed[: len(values)], rtol=1e-5, atol=0):
            raise Unreadable("the loop's arithmetic does not give the rates that were seen")
    except Unreadable as reason:
        if not cut.setters and len(set(observed)) <= 1:
            return Course(later=cut.unread)
        digest = hashlib.sha256("\n".join(sorted(set(cut.setters))).encode()).hexdigest()[:8]
        parts = [Part("the loop", {"digest of its code": digest, **cut.arguments} if cut.setters else {})]
        return Course(parts=parts, unread=str(reason), later=cut.unread)

    course, starts = Course(later=cut.unread), played.epoch_starts
    if played.knows_epoch_length and starts:
        course.calls_per_epoch = starts[1] if len(starts) > 1 else played.updates if played.ended else 0
    if played.ended:
        course.calls, course.epochs = played.updates if played.knows_epoch_length else 0, len(starts)
    if read:
        course.by_epoch = bool(starts) and rehearsal.sets_by_epoch
        course.rates = values[starts] if course.by_epoch else values
        name = ", ".join(sorted(set(cut.functions))) or "the loop"
        course.parts = [Part(name, dict(sorted(cut.arguments.items())))]
    return course


def keyed_rate(cut: Cut) -> Callable[[], Any]:
    """A `rate_reader` for a loop that sets an item, as in `state.hyperparams["learning_rate"] = rate`."""
    statement: Any = ast.parse(cut.setters[0]).body[0]
    target = getattr(statement, "target", None) or statement.targets[0]
    for piece in cut.slices:
        holder = frames.resolve(target.value, piece.names)
        if isinstance(holder, dict):
            return lambda: holder[target.slice.value]
    raise Unreadable(f"`{cut.setters[0]}` sets something that could not be found")
