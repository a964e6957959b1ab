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
from ..watch.rehearsal import LONGEST, Rehearsal, Seen
from ..watch.scope import Cut
from ..watch.slicing import RateIsData, Unreadable
from . import winding
from .assembly import Followed
from .births import Births
from .tracks import Track

_SET_BY_HAND = ("lr", "momentum", "weight_decay", "betas")


def follow(track: Track, births: Births, horizon: Horizon) -> Followed:
    cut = Cut([*_SET_BY_HAND, *track.set_outside], winding.is_scheduler)
    try:
        followed = _rehearse(track, births, horizon, cut)
    except Unreadable as reason:
        followed = _without_rehearsal(track, _wind(track, births, horizon), cut, reason)
    track.clockwork.release()
    followed.unread += cut.unread
    hooks = Cut(cut.options, cut.is_scheduler, cut.slices)
    if methods := ", ".join(callbacks.note_setters(hooks)):
        parts = [*followed.schedule.parts, _unfollowed(methods, hooks)]
        followed.schedule = replace(followed.schedule, parts=parts)
        followed.unread.append(
            f"what {methods} does to the learning rate later, apart from edits to its code"
        )
    return followed


def _without_rehearsal(track: Track, wound: Followed, cut: Cut, reason: Unreadable) -> Followed:
    name, seen = type(track.optimizer).__name__, len(track.updates)
    if cut.setters or not _repeats(track, wound):
        followed = _as_seen(track, wound, cut)
        if isinstance(reason, RateIsData) and track.set_outside:
            _forget_rates(track, followed, cut)
        followed.unread.append(f"{name}'s learning rate after update {seen}, because {reason}")
        return followed
    if cut.stepped:
        wound.unread.append(f"when {name}'s scheduler is stepped after update {seen}, because {reason}")
    return wound


def _unfollowed(name: str, cut: Cut) -> Part:
    digest = hashlib.sha256("\n".join(sorted(set(cut.setters))).encode()).hexdigest()[:8]
    return Part(name, {**dict(sorted(cut.arguments.items())), CODE: digest})


def _paces(track: Track) -> list[int]:
    """How often each scheduler is stepped for an update; 0 if more rarely."""
    pairs = [(a, b) for a, b in zip(track.updates, track.updates[1:]) if not a.is_skipped]
    paces = []
    for index, scheduler in enumerate(track.schedulers):
        if pairs and pairs[0][0].counters[index] is not None and not hasattr(scheduler, "step_update"):
            moves = [b.counters[index] - a.counters[index] for a, b in pairs]  # type: ignore[operator]
            paces.append(max(set(moves), key=lambda move: (moves.count(move), move)) if min(moves) > 0 else 0)
        else:
            paces.append(int(all(a.options != b.options for a, b in pairs) and bool(pairs)))
    return paces


def _shapes(track: Track) -> list[Any]:
    """For each group, how its rate moved in the first updates, apart from a factor."""
    rates = np.array(
        [[group.get("lr") or 0 for group in update.options] for update in track.updates], float
    ).T
    return [tuple(np.round(row / (np.abs(row).max() or 1), 4)) for row in rates]


def _rehearse(track: Track, births: Births, horizon: Horizon, cut: Cut) -> Followed:
    clockwork, birth = track.clockwork, births.of(track.optimizer)
    draws = max(update.batches for update in track.updates[1:] or track.updates)
    batches = track.accumulation if draws >= track.accumulation or track.wrappers else 1
    numbers = [update.numbers for update in track.updates]
    seen = Seen(
        track.places,
        numbers,
        birth.lines if birth else (),
        batches,
        track.batches_per_epoch,
        track.optimizer,
        not track.schedulers,
    )
    rehearsal = Rehearsal(seen, cut, horizon)

    # A scheduler that the loop is not seen to step may be stepped through a library's wrapper.
    stepped = {id(each) for each in cut.stepped}
    rest = [
        (s, pace)
        for s, pace in zip(track.schedulers, _paces(track))
        if not stepped & set(map(id, winding.with_inner([s])))
    ]
    by_update = [(scheduler, pace) for scheduler, pace in rest if pace]
    by_epoch = [scheduler for scheduler, pace in rest if not pace and _is_mentioned(scheduler, cut.mentioned)]
    idle = [scheduler for scheduler, pace in rest if not pace and scheduler not in by_epoch]
    if by_epoch and cut.loops < 2:
        raise Unreadable("the loop has no epochs")
    epochs_done = 0

    def rewind() -> None:
        nonlocal epochs_done
        epochs_done = 0
        clockwork.start({*cut.options_set, *track.set_outside}, _shapes(track))

    def on_update(k: int) -> None:
        clockwork.note()
        for scheduler, pace in by_update:
            for count in range(k * pace, (k + 1) * pace):
                winding.step(scheduler, count)

    def on_epoch() -> None:
        nonlocal epochs_done
        for scheduler in by_epoch:
            winding.step(scheduler, epochs_done)
        epochs_done += 1

    played = rehearsal.play(rewind, on_update, on_epoch)
    series, starts = clockwork.series(), played.epoch_starts
    followed = Followed(series=series, never_stepped=[type(scheduler).__name__ for scheduler in idle])
    if not _repeats(track, followed):
        raise Unreadable("the loop's arithmetic does not give the rates that were seen")
    moves = [np.flatnonzero(np.diff(values)) + 1 for own in series.values() for values in own.values()]
    within_epochs = not starts or any(len(np.setdiff1d(steps, starts)) for steps in moves)
    advances: Any = "update"
    counts_updates = bool(by_update) or (
        not rehearsal.sets_by_epoch and (any(_paces(track)) or rehearsal.reads_the_step)
    )
    if len(idle) == len(track.schedulers) and not any(map(len, moves)):
        advances = "never"
    elif not within_epochs and not counts_updates:
        advances, followed.series = "epoch", clockwork.series(starts)
    elif track.accumulation > 1 and track.accumulation in _paces(track):
        advances = "micro-batch"
    parts = list(track.parts)
    if cut.setters:
        parts.append(
            Part(", ".join(sorted(set(cut.functions))) or "the loop", dict(sorted(cut.arguments.items())))
        )
    metric = any(map(winding.follows_metric, winding.with_inner(track.schedulers)))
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


def _wind(track: Track, births: Births, horizon: Horizon) -> Followed:
    clockwork, paces = track.clockwork, _paces(track)
    per_epoch = math.ceil(track.batches_per_epoch / track.accumulation) or horizon.steps_per_epoch
    updates, epochs = lengths.stated(track.places, per_epoch)
    followed = Followed(updates=updates, epochs=epochs, steps_per_epoch=per_epoch)
    if not track.schedulers:
        return followed
    ends = [winding.stated_end(scheduler, births) for scheduler in track.schedulers]
    clockwork.start(track.set_outside, _shapes(track))
    advances: Any = "epoch"
    if any(paces):
        advances = "micro-batch" if track.accumulation > 1 and track.accumulation in paces else "update"
        followed.updates = updates or max(end // pace for end, pace in zip(ends, paces) if pace)
        plan = [(s, pace or 1, 1 if pace else per_epoch) for s, pace in zip(track.schedulers, paces)]
        if not per_epoch and not all(paces):
            followed.unread.append(
                "a scheduler that advances by epoch, whose length --steps-per-epoch must give"
            )
        steps = min(followed.updates, LONGEST) or horizon.steps or DEFAULT_STEPS
        clockwork.wind(steps, [entry for entry in plan if entry[2]])
    else:
        followed.epochs = epochs or (0 if updates else max(ends))
        steps = followed.epochs or lengths.epochs_to_follow(updates or horizon.steps, per_epoch)
        clockwork.wind(steps, [(scheduler, 1, 1) for scheduler in track.schedulers])
    metric = any(map(winding.follows_metric, winding.with_inner(track.schedulers)))
    followed.schedule, followed.series = (
        Schedule(track.parts, advances, follows_metric=metric),
        clockwork.series(),
    )
    return followed


def _repeats(track: Track, followed: Followed) -> bool:
    """Whether what was followed begins as the real run did."""
    schedule = followed.schedule
    if not followed.series:
        return not track.set_outside
    if any(map(winding.follows_metric, winding.with_inner(track.schedulers))):
        return True  # the real metric may have moved it already
    # After an overflow, some loops hold the scheduler back, so either count of the updates will do.
    held_back = np.cumsum([0, *(not update.is_skipped for update in track.updates[:-1])])
    clocks = [np.arange(len(track.updates)), held_back]
    if schedule.advances == "epoch":
        counts = [update.counters[0] or 0 for update in track.updates]
        clocks = [np.array(counts) - counts[0], clocks[0] // (followed.steps_per_epoch or len(counts))]
    return any(_agree(track, followed.series, clock) for clock in clocks)


def _agree(track: Track, series: Mapping[int, Mapping[str, np.ndarray]], clock: np.ndarray) -> bool:
    for index, own in series.items():
        for option, values in own.items():
            seen = [update.options[index].get(option) for update in track.updates]
            with contextlib.suppress(IndexError, TypeError):
                if np.allclose(values[clock], np.array(seen, float), rtol=1e-6, atol=0):
                    continue
            return False
    return True


def _as_seen(track: Track, followed: Followed, cut: Cut) -> Followed:
    """Only the first updates' rates, with what is known of the code that sets them."""
    parts = [*track.parts, _unfollowed("the loop", cut)] if cut.setters else track.parts
    options = [name for name in track.updates[0].options[0] if name.partition("[")[0] in track.set_outside]
    followed.series = {
        index: {
            name: np.array([update.options[index][name] for update in track.updates], float)
            for name in options
        }
        for index in range(len(track.clockwork.groups))
    }
    followed.schedule = Schedule(parts, "update")
    return followed


def _forget_rates(track: Track, followed: Followed, cut: Cut) -> None:
    """Values that may come from the data must not be stored. The optimizer's own take their place."""
    followed.series = {}
    for option in cut.options_set & track.optimizer.defaults.keys():
        for options, group in zip(track.clockwork.first_options, track.clockwork.first_groups):
            group[option] = track.optimizer.defaults[option]
            options.update(signatures.numbers({option: group[option]}))
