"""Follows a script's schedule to the end of its run.

Where the loop is the user's own, it is rehearsed. Where it is a library's, each scheduler is wound at the
pace that it was seen to have. Either way, the result must repeat the rates of the real first updates.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import signatures
from ..recipe import CODE, DEFAULT_STEPS, Horizon, Part, Schedule
from ..watch import callbacks, lengths
from ..watch.rehearsal import LONGEST, ObservedUpdates, Rehearsal
from ..watch.scope import LoopAnalysis
from ..watch.slicing import RateIsData, Unreadable
from . import winding
from .assembly import FollowedSchedule
from .constructors import ConstructorLog
from .history import OptimizerHistory

_SET_BY_HAND = ("lr", "momentum", "weight_decay", "betas")


def follow(history: OptimizerHistory, constructors: ConstructorLog, horizon: Horizon) -> FollowedSchedule:
    analysis = LoopAnalysis([*_SET_BY_HAND, *history.set_outside], winding.is_scheduler)
    try:
        followed = _rehearse(history, constructors, horizon, analysis)
    except Unreadable as reason:
        followed = _without_rehearsal(history, _wind(history, constructors, horizon), analysis, reason)
    history.simulator.release()
    followed.unread += analysis.unread
    hooks = LoopAnalysis(analysis.options, analysis.is_scheduler, analysis.slices)
    if methods := ", ".join(callbacks.note_setters(hooks)):
        parts = [*followed.schedule.parts, _unfollowed(methods, hooks)]
        followed.schedule = replace(followed.schedule, parts=parts)
        followed.unread.append(
            f"what {methods} does to the learning rate later, apart from edits to its code"
        )
    return followed


def _without_rehearsal(
    history: OptimizerHistory, wound: FollowedSchedule, analysis: LoopAnalysis, reason: Unreadable
) -> FollowedSchedule:
    name, seen = type(history.optimizer).__name__, len(history.updates)
    if analysis.setters or not _repeats(history, wound):
        followed = _as_seen(history, wound, analysis)
        if isinstance(reason, RateIsData) and history.set_outside:
            _forget_rates(history, followed, analysis)
        followed.unread.append(f"{name}'s learning rate after update {seen}, because {reason}")
        return followed
    if analysis.stepped:
        wound.unread.append(f"when {name}'s scheduler is stepped after update {seen}, because {reason}")
    return wound


def _unfollowed(name: str, analysis: LoopAnalysis) -> Part:
    digest = hashlib.sha256("\n".join(sorted(set(analysis.setters))).encode()).hexdigest()[:8]
    return Part(name, {**dict(sorted(analysis.arguments.items())), CODE: digest})


def _paces(history: OptimizerHistory) -> list[int]:
    """How often each scheduler is stepped for an update; 0 if more rarely."""
    pairs = [(a, b) for a, b in zip(history.updates, history.updates[1:]) if not a.is_skipped]
    paces = []
    for index, scheduler in enumerate(history.schedulers):
        if pairs and pairs[0][0].counters[index] is not None and not hasattr(scheduler, "step_update"):
            moves = [b.counters[index] - a.counters[index] for a, b in pairs]  # type: ignore[operator]
            paces.append(max(set(moves), key=lambda move: (moves.count(move), move)) if min(moves) > 0 else 0)
        else:
            paces.append(int(all(a.options != b.options for a, b in pairs) and bool(pairs)))
    return paces


def _shapes(history: OptimizerHistory) -> list[Any]:
    """For each group, how its rate moved in the first updates, apart from a factor."""
    rates = np.array(
        [[group.get("lr") or 0 for group in update.options] for update in history.updates], float
    ).T
    return [tuple(np.round(row / (np.abs(row).max() or 1), 4)) for row in rates]


def _rehearse(
    history: OptimizerHistory, constructors: ConstructorLog, horizon: Horizon, analysis: LoopAnalysis
) -> FollowedSchedule:
    simulator, construction = history.simulator, constructors.of(history.optimizer)
    draws = max(update.batches for update in history.updates[1:] or history.updates)
    batches = history.accumulation if draws >= history.accumulation or history.wrappers else 1
    numbers = [update.numbers for update in history.updates]
    seen = ObservedUpdates(
        history.places,
        numbers,
        construction.lines if construction else (),
        batches,
        history.batches_per_epoch,
        history.optimizer,
        not history.schedulers,
    )
    rehearsal = Rehearsal(seen, analysis, horizon)

    # A scheduler that the loop is not seen to step may be stepped through a library's wrapper.
    stepped = {id(each) for each in analysis.stepped}
    rest = [
        (s, pace)
        for s, pace in zip(history.schedulers, _paces(history))
        if not stepped & set(map(id, winding.with_inner([s])))
    ]
    by_update = [(scheduler, pace) for scheduler, pace in rest if pace]
    by_epoch = [
        scheduler for scheduler, pace in rest if not pace and _is_mentioned(scheduler, analysis.mentioned)
    ]
    idle = [scheduler for scheduler, pace in rest if not pace and scheduler not in by_epoch]
    if by_epoch and analysis.loops < 2:
        raise Unreadable("the loop has no epochs")
    epochs_done = 0

    def rewind() -> None:
        nonlocal epochs_done
        epochs_done = 0
        simulator.start({*analysis.options_set, *history.set_outside}, _shapes(history))

    def on_update(k: int) -> None:
        simulator.note()
        for scheduler, pace in by_update:
            for count in range(k * pace, (k + 1) * pace):
                winding.step(scheduler, count)

    def on_epoch() -> None:
        nonlocal epochs_done
        for scheduler in by_epoch:
            winding.step(scheduler, epochs_done)
        epochs_done += 1

    played = rehearsal.play(rewind, on_update, on_epoch)
    series, starts = simulator.series(), played.epoch_starts
    followed = FollowedSchedule(series=series, never_stepped=[type(scheduler).__name__ for scheduler in idle])
    if not _repeats(history, followed):
        raise Unreadable("the loop's arithmetic does not give the rates that were seen")
    moves = [np.flatnonzero(np.diff(values)) + 1 for own in series.values() for values in own.values()]
    within_epochs = not starts or any(len(np.setdiff1d(steps, starts)) for steps in moves)
    advances: Any = "update"
    counts_updates = bool(by_update) or (
        not rehearsal.sets_by_epoch and (any(_paces(history)) or rehearsal.reads_the_step)
    )
    if len(idle) == len(history.schedulers) and not any(map(len, moves)):
        advances = "never"
    elif not within_epochs and not counts_updates:
        advances, followed.series = "epoch", simulator.series(starts)
    elif history.accumulation > 1 and history.accumulation in _paces(history):
        advances = "micro-batch"
    parts = list(history.parts)
    if analysis.setters:
        parts.append(
            Part(
                ", ".join(sorted(set(analysis.functions))) or "the loop",
                dict(sorted(analysis.arguments.items())),
            )
        )
    metric = any(map(winding.follows_metric, winding.with_inner(history.schedulers)))
    followed.schedule = Schedule(parts, advances, follows_metric=metric)
    if played.knows_epoch_length and starts:
        followed.steps_per_epoch = starts[1] if len(starts) > 1 else played.updates if played.ended else 0
    if played.ended:
        followed.updates, followed.epochs = played.updates if played.knows_epoch_length else 0, len(starts)
    return followed


def _is_mentioned(scheduler: Any, mentioned: Sequence[Any]) -> bool:
    """Whether the loop calls, or hands on, this scheduler or something that holds it."""

    def holds(thing: Any, depth: int) -> bool:
        if thing is scheduler:
            return True
        members = thing if isinstance(thing, (list, tuple)) else getattr(thing, "__dict__", {}).values()
        return bool(depth) and any(holds(member, depth - 1) for member in list(members)[:200])

    return any(holds(thing, 2) for thing in mentioned)


def _wind(history: OptimizerHistory, constructors: ConstructorLog, horizon: Horizon) -> FollowedSchedule:
    simulator, paces = history.simulator, _paces(history)
    per_epoch = math.ceil(history.batches_per_epoch / history.accumulation) or horizon.steps_per_epoch
    updates, epochs = lengths.stated(history.places, per_epoch)
    followed = FollowedSchedule(updates=updates, epochs=epochs, steps_per_epoch=per_epoch)
    if not history.schedulers:
        return followed
    ends = [winding.stated_end(scheduler, constructors) for scheduler in history.schedulers]
    simulator.start(history.set_outside, _shapes(history))
    advances: Any = "epoch"
    if any(paces):
        advances = "micro-batch" if history.accumulation > 1 and history.accumulation in paces else "update"
        followed.updates = updates or max(end // pace for end, pace in zip(ends, paces) if pace)
        plan = [(s, pace or 1, 1 if pace else per_epoch) for s, pace in zip(history.schedulers, paces)]
        if not per_epoch and not all(paces):
            followed.unread.append(
                "a scheduler that advances by epoch, whose length --steps-per-epoch must give"
            )
        steps = min(followed.updates, LONGEST) or horizon.steps or DEFAULT_STEPS
        simulator.wind(steps, [entry for entry in plan if entry[2]])
    else:
        followed.epochs = epochs or (0 if updates else max(ends))
        steps = followed.epochs or lengths.epochs_to_follow(updates or horizon.steps, per_epoch)
        simulator.wind(steps, [(scheduler, 1, 1) for scheduler in history.schedulers])
    metric = any(map(winding.follows_metric, winding.with_inner(history.schedulers)))
    followed.schedule, followed.series = (
        Schedule(history.parts, advances, follows_metric=metric),
        simulator.series(),
    )
    return followed


def _repeats(history: OptimizerHistory, followed: FollowedSchedule) -> bool:
    """Whether what was followed begins as the real run did."""
    schedule = followed.schedule
    if not followed.series:
        return not history.set_outside
    if any(map(winding.follows_metric, winding.with_inner(history.schedulers))):
        return True  # the real metric may have moved it already
    # After an overflow, some loops hold the scheduler back, so either count of the updates will do.
    held_back = np.cumsum([0, *(not update.is_skipped for update in history.updates[:-1])])
    clocks = [np.arange(len(history.updates)), held_back]
    if schedule.advances == "epoch":
        counts = [update.counters[0] or 0 for update in history.updates]
        clocks = [np.array(counts) - counts[0], clocks[0] // (followed.steps_per_epoch or len(counts))]
    return any(_agree(history, followed.series, clock) for clock in clocks)


def _agree(
    history: OptimizerHistory, series: Mapping[int, Mapping[str, np.ndarray]], clock: np.ndarray
) -> bool:
    for index, own in series.items():
        for option, values in own.items():
            seen = [update.options[index].get(option) for update in history.updates]
            with contextlib.suppress(IndexError, TypeError):
                if np.allclose(values[clock], np.array(seen, float), rtol=1e-6, atol=0):
                    continue
            return False
    return True


def _as_seen(
    history: OptimizerHistory, followed: FollowedSchedule, analysis: LoopAnalysis
) -> FollowedSchedule:
    """Only the first updates' rates, with what is known of the code that sets them."""
    parts = [*history.parts, _unfollowed("the loop", analysis)] if analysis.setters else history.parts
    options = [
        name for name in history.updates[0].options[0] if name.partition("[")[0] in history.set_outside
    ]
    followed.series = {
        index: {
            name: np.array([update.options[index][name] for update in history.updates], float)
            for name in options
        }
        for index in range(len(history.simulator.groups))
    }
    followed.schedule = Schedule(parts, "update")
    return followed


def _forget_rates(history: OptimizerHistory, followed: FollowedSchedule, analysis: LoopAnalysis) -> None:
    """Values that may come from the data must not be stored. The optimizer's own take their place."""
    followed.series = {}
    for option in analysis.options_set & history.optimizer.defaults.keys():
        for options, group in zip(history.simulator.first_options, history.simulator.first_groups):
            group[option] = history.optimizer.defaults[option]
            options.update(signatures.numbers({option: group[option]}))
