"""The length of a run, and a rate that is set by hand, where the loop calls a step that is traced."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..recipe import Horizon, Optimizer, Part
from . import frames
from .rehearsal import ObservedUpdates, Rehearsal
from .scope import LoopAnalysis
from .slicing import Unreadable
from .tally import Track

_FRAMEWORKS = ("jax", "flax", "equinox", "optax", "keras", "tf_keras", "tensorflow")
_COMPILED_LOOPS = ("jax._src.lax.control_flow.loops", "tensorflow.python.ops.while_v2")

Lines = Collection[tuple[types.CodeType, int]]


@dataclass
class LoopSummary:
    """What a loop does, counted in calls of the optimizer. 0 means not known."""

    calls: int = 0
    epochs: int = 0
    calls_per_epoch: int = 0
    batches_per_epoch: int = 0
    """More than the calls where the loop accumulates gradients by hand."""
    rates: np.ndarray | None = None
    """Where the loop sets the rate: one for each epoch if `by_epoch`, or else for each call."""
    by_epoch: bool = False
    parts: list[Part] = field(default_factory=list)
    unread: str = ""
    """Why a rate that is set by hand could not be followed."""
    later: list[str] = field(default_factory=list)
    """What the loop changes after the first updates, as for `Recipe.unread`."""

    def leftover_batches(self, track: Track, optimizer: Optimizer) -> int:
        """`Loop.leftover_batches`, for an optimizer that this loop calls."""
        by_hand = track.gradients_per_call
        if self.batches_per_epoch > self.calls_per_epoch and self.batches_per_epoch % by_hand:
            return self.batches_per_epoch % by_hand
        # An optimizer that accumulates by itself carries on into the next epoch, as a port does. But its
        # epochs then differ in their number of updates, which a schedule by epoch shows.
        if optimizer.schedule.advances == "epoch":
            return self.calls_per_epoch % track.calls_per_update * by_hand
        return 0


def running_lines() -> Lines:
    """`ObservedUpdates.built_at` for an optimizer that is being built."""
    return [(place.code, place.line) for place in frames.users(frames.stack())]


def observe_first_call(built_at: Lines) -> ObservedUpdates | None:
    """Where the script is as it first calls an optimizer. None if the loop itself is compiled."""
    places = frames.stack()
    modules = [place.frame.f_globals.get("__name__", "") for place in places]
    if set(modules) & set(_COMPILED_LOOPS):
        return None
    inside = [index for index, module in enumerate(modules) if module.partition(".")[0] in _FRAMEWORKS]
    places = places[: min(inside, default=len(places))]
    # A traced step follows its own schedule, so the loop around it need only be counted.
    return ObservedUpdates(places, [frames.numbers(places)], built_at, is_constant=True)


def follow(
    seen: ObservedUpdates | None,
    horizon: Horizon,
    options: Sequence[str],
    observed: Sequence[float],
    rate_reader: Callable[[LoopAnalysis], Callable[[], Any]],
    rewind: Callable[[], None] = lambda: None,
) -> LoopSummary:
    """Rehearses the loop. `options` are as in `LoopAnalysis`; `observed` are the first real learning rates.

    `rate_reader` gives a function that returns the rate as the rehearsed loop has last set it.
    """
    analysis = LoopAnalysis(options, lambda _: False)
    rates: list[float] = []
    try:
        if seen is None:
            raise Unreadable("the training loop is compiled")
        rehearsal = Rehearsal(seen, analysis, horizon)
        read = rate_reader(analysis) if analysis.setters else None

        def restart() -> None:
            rates.clear()
            rewind()

        played = rehearsal.play(restart, lambda _: rates.append(read()) if read else None, lambda: None)
        if not read:  # nothing sets it, so it must keep its first value
            rates.extend(observed[0] for _ in observed)
        values = np.array(rates, "float32").astype(float)
        if not np.allclose(values[: len(observed)], observed[: len(values)], rtol=1e-5, atol=0):
            raise Unreadable("the loop's arithmetic does not give the rates that were seen")
    except Unreadable as reason:
        if not analysis.setters and len(set(observed)) <= 1:
            return LoopSummary(later=analysis.unread)
        part = analysis.unfollowed_part("the loop") if analysis.setters else Part("the loop")
        return LoopSummary(parts=[part], unread=str(reason), later=analysis.unread)

    summary = LoopSummary(
        played.total_updates, played.total_epochs, played.updates_per_epoch, later=analysis.unread
    )
    starts = played.epoch_starts
    if played.knows_epoch_length and starts:
        summary.batches_per_epoch = played.turns_per_epoch
    if read:
        summary.by_epoch = bool(starts) and rehearsal.sets_by_epoch
        summary.rates = values[starts] if summary.by_epoch else values
        summary.parts = [analysis.followed_part()]
    return summary


def keyed_rate(analysis: LoopAnalysis) -> Callable[[], Any]:
    """A `rate_reader` for a loop that sets an item, as in `state.hyperparams["learning_rate"] = rate`."""
    statement: Any = ast.parse(analysis.setters[0]).body[0]
    target = getattr(statement, "target", None) or statement.targets[0]
    for piece in analysis.slices:
        holder = frames.resolve(target.value, piece.names)
        if isinstance(holder, dict):
            return lambda: holder[target.slice.value]
    raise Unreadable(f"`{analysis.setters[0]}` sets something that could not be found")
