"""Follows a script's schedule to the end of its run.

Where the loop is the user's own, it is rehearsed. Where it is a library's, each scheduler is stepped at the
pace that it was seen to have. Either way, the result must repeat the real first updates.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from .. import signatures
from ..recipe import DEFAULT_STEPS, Advances, Horizon, Schedule
from ..watch import callbacks, lengths
from ..watch.heap import LiveObjects
from ..watch.rehearsal import LONGEST, PAST_THE_LONGEST, ObservedUpdates, Rehearsal
from ..watch.scope import LoopAnalysis
from ..watch.slicing import RateIsData, Unreadable
from . import live_schedulers
from .assembly import FollowedSchedule
from .constructors import ConstructorLog
from .history import OptimizerHistory
from .simulator import Pace, Series

_SET_BY_HAND = ("lr", "momentum", "weight_decay", "betas")
_MOST_MEMBERS = 200


class ScheduleFollower:
    """Follows the schedule of one optimizer that has taken its first updates."""

    def __init__(self, history: OptimizerHistory, constructors: ConstructorLog, horizon: Horizon) -> None:
        self.history, self.constructors, self.horizon = history, constructors, horizon
        self.simulator = history.simulator
        self.analysis = LoopAnalysis([*_SET_BY_HAND, *history.set_outside], live_schedulers.is_scheduler)
        self.paces = _paces(history)
        self.follows_metric = any(
            map(live_schedulers.follows_metric, live_schedulers.with_inner(history.schedulers))
        )

    def follow(self, live: LiveObjects) -> FollowedSchedule:
        try:
            followed = self._rehearse()
        except Unreadable as reason:
            followed = self._without_rehearsal(reason)
        self.simulator.release()
        followed.unread += self.analysis.unread
        hooks = LoopAnalysis(self.analysis.options, self.analysis.is_scheduler, self.analysis.slices)
        if methods := ", ".join(callbacks.note_setters(hooks, live)):
            parts = [*followed.schedule.parts, hooks.unfollowed_part(methods)]
            followed.schedule = replace(followed.schedule, parts=parts)
            followed.unread.append(
                f"what {methods} does to the learning rate later, apart from edits to its code"
            )
        return followed

    # The user's own loop

    def _rehearse(self) -> FollowedSchedule:
        history, analysis, simulator = self.history, self.analysis, self.simulator
        rehearsal = Rehearsal(self._observed(), analysis, self.horizon)
        by_update, by_epoch, idle = self._schedulers_stepped_elsewhere()
        if by_epoch and analysis.loops < 2:
            raise Unreadable("the loop has no epochs")
        epochs_done = 0

        def rewind() -> None:
            nonlocal epochs_done
            epochs_done = 0
            simulator.start({*analysis.options_set, *history.set_outside}, _shapes(history))

        def on_update(update: int) -> None:
            simulator.note()
            for pace in by_update:
                pace.step_after(update)

        def on_epoch() -> None:
            nonlocal epochs_done
            for scheduler in by_epoch:
                live_schedulers.step(scheduler, epochs_done)
            epochs_done += 1

        run = rehearsal.play(rewind, on_update, on_epoch)
        followed = FollowedSchedule(series=simulator.series())
        if not self._repeats_first_updates(followed):
            raise Unreadable("the loop's arithmetic does not give the rates that were seen")

        changes = [
            np.flatnonzero(np.diff(values)) + 1 for own in followed.series.values() for values in own.values()
        ]
        only_between_epochs = run.epoch_starts and all(
            np.isin(steps, run.epoch_starts).all() for steps in changes
        )
        counts_updates = by_update or (
            not rehearsal.sets_by_epoch and (any(self.paces) or rehearsal.reads_the_step)
        )
        advances = self._by_update_or_micro_batch()
        if len(idle) == len(history.schedulers) and not any(map(len, changes)):
            advances = "never"
        elif only_between_epochs and not counts_updates:
            advances, followed.series = "epoch", simulator.series(run.epoch_starts)
        parts = [*history.parts, analysis.followed_part()] if analysis.setters else list(history.parts)
        followed.schedule = Schedule(parts, advances, follows_metric=self.follows_metric)
        followed.never_stepped = [type(scheduler).__name__ for scheduler in idle]
        followed.steps_per_epoch = run.updates_per_epoch
        followed.updates, followed.epochs = run.total_updates, run.total_epochs
        return followed

    def _observed(self) -> ObservedUpdates:
        history = self.history
        construction = self.constructors.of(history.optimizer)
        drawn = max(update.batches for update in history.updates[1:] or history.updates)
        return ObservedUpdates(
            places=history.places,
            numbers=[update.numbers for update in history.updates],
            built_at=construction.lines if construction else (),
            batches=history.accumulation if drawn >= history.accumulation or history.wrappers else 1,
            batches_per_epoch=history.batches_per_epoch,
            optimizer=history.optimizer,
            is_constant=not history.schedulers,
        )

    def _schedulers_stepped_elsewhere(self) -> tuple[list[Pace], list[Any], list[Any]]:
        """Of those that the loop itself does not step: the ones stepped by update, by epoch, and never."""
        stepped = set(map(id, self.analysis.stepped))
        by_update, by_epoch, idle = [], [], []
        for scheduler, times in zip(self.history.schedulers, self.paces):
            if stepped & set(map(id, live_schedulers.with_inner([scheduler]))):
                continue
            if times:
                by_update.append(Pace(scheduler, times))
            elif any(_holds(thing, scheduler) for thing in self.analysis.mentioned):
                by_epoch.append(scheduler)
            else:
                idle.append(scheduler)
        return by_update, by_epoch, idle

    def _by_update_or_micro_batch(self) -> Advances:
        accumulation = self.history.accumulation
        return "micro-batch" if accumulation > 1 and accumulation in self.paces else "update"

    # A library's loop, or one that cannot be rehearsed

    def _without_rehearsal(self, reason: Unreadable) -> FollowedSchedule:
        name, seen = type(self.history.optimizer).__name__, len(self.history.updates)
        followed = self._step_at_observed_pace()
        if self.analysis.setters or not self._repeats_first_updates(followed):
            self._keep_only_first_updates(followed)
            if isinstance(reason, RateIsData) and self.history.set_outside:
                self._forget_rates(followed)
            followed.unread.append(f"{name}'s learning rate after update {seen}, because {reason}")
        elif self.analysis.stepped:
            followed.unread.append(
                f"when {name}'s scheduler is stepped after update {seen}, because {reason}"
            )
        return followed

    def _step_at_observed_pace(self) -> FollowedSchedule:
        history, horizon = self.history, self.horizon
        per_epoch = math.ceil(history.batches_per_epoch / history.accumulation) or horizon.steps_per_epoch
        updates, epochs = lengths.stated(history.places, per_epoch)
        followed = FollowedSchedule(updates=updates, epochs=epochs, steps_per_epoch=per_epoch)
        if not history.schedulers:
            return followed
        ends = [live_schedulers.stated_end(scheduler, self.constructors) for scheduler in history.schedulers]
        by_epoch = [scheduler for scheduler, times in zip(history.schedulers, self.paces) if not times]
        advances: Advances = "epoch"
        if any(self.paces):
            advances = self._by_update_or_micro_batch()
            followed.updates = updates or max(end // times for end, times in zip(ends, self.paces) if times)
            steps = min(followed.updates, LONGEST) or horizon.steps or DEFAULT_STEPS
            plan = [
                Pace(scheduler, times) if times else Pace(scheduler, every=per_epoch)
                for scheduler, times in zip(history.schedulers, self.paces)
                if times or per_epoch
            ]
            if by_epoch and not per_epoch:
                followed.unread.append(
                    "a scheduler that advances by epoch, whose length --steps-per-epoch must give"
                )
            if followed.updates > LONGEST:
                followed.unread.append(PAST_THE_LONGEST)
        else:
            if not epochs and not updates:
                followed.epochs = max(ends)
            steps = followed.epochs or lengths.epochs_to_follow(updates or horizon.steps, per_epoch)
            plan = [Pace(scheduler) for scheduler in by_epoch]
        self.simulator.start(history.set_outside, _shapes(history))
        self.simulator.run(steps, plan)
        followed.schedule = Schedule(history.parts, advances, follows_metric=self.follows_metric)
        followed.series = self.simulator.series()
        return followed

    def _keep_only_first_updates(self, followed: FollowedSchedule) -> None:
        """Leaves the options that were seen, and what is known of the code that sets them."""
        history, parts = self.history, list(self.history.parts)
        if self.analysis.setters:
            parts.append(self.analysis.unfollowed_part("the loop"))
        options = [
            name for name in history.updates[0].options[0] if name.partition("[")[0] in history.set_outside
        ]
        followed.series = {
            group: {
                name: np.array([update.options[group][name] for update in history.updates], float)
                for name in options
            }
            for group in range(len(self.simulator.groups))
        }
        followed.schedule = Schedule(parts, "update")

    def _forget_rates(self, followed: FollowedSchedule) -> None:
        """Values that may come from the data must not be stored. The optimizer's own take their place."""
        followed.series, defaults = {}, self.history.optimizer.defaults
        for option in self.analysis.options_set & defaults.keys():
            for options, group in zip(self.simulator.first_options, self.simulator.first_groups):
                group[option] = defaults[option]
                options.update(signatures.numbers({option: group[option]}))

    # The check against the real run

    def _repeats_first_updates(self, followed: FollowedSchedule) -> bool:
        updates = self.history.updates
        if not followed.series:
            return not self.history.set_outside
        if self.follows_metric:
            return True  # the real metric may have moved it already
        every_update = np.arange(len(updates))
        if followed.schedule.advances == "epoch":
            counts = np.array([update.counters[0] or 0 for update in updates])
            clocks = [counts - counts[0], every_update // (followed.steps_per_epoch or len(updates))]
        else:
            # After an overflow, some loops hold the scheduler back, so either count of the updates will do.
            clocks = [every_update, np.cumsum([0, *(not update.is_skipped for update in updates[:-1])])]
        return any(self._agrees(followed.series, clock) for clock in clocks)

    def _agrees(self, series: Series, clock: np.ndarray) -> bool:
        """Whether the items at `clock` are the options that the real updates had."""
        for group, own in series.items():
            for option, values in own.items():
                seen = [update.options[group].get(option) for update in self.history.updates]
                try:
                    if not np.allclose(values[clock], np.array(seen, float), rtol=1e-6, atol=0):
                        return False
                except (IndexError, TypeError):  # the series ends sooner, or the option is no number
                    return False
        return True


def _paces(history: OptimizerHistory) -> list[int]:
    """How often each scheduler is stepped for an update; 0 if more rarely."""
    pairs: list[Any] = [(a, b) for a, b in zip(history.updates, history.updates[1:]) if not a.is_skipped]
    paces = []
    for index, scheduler in enumerate(history.schedulers):
        if not pairs:
            paces.append(0)
        elif history.updates[0].counters[index] is None or hasattr(scheduler, "step_update"):
            paces.append(1 if all(a.options != b.options for a, b in pairs) else 0)  # it keeps no count
        else:
            moves = [b.counters[index] - a.counters[index] for a, b in pairs]
            paces.append(max(statistics.multimode(moves)) if min(moves) > 0 else 0)
    return paces


def _shapes(history: OptimizerHistory) -> list[Any]:
    """For each group, how its learning rate moved in the first updates, apart from a factor."""
    by_update = [[group.get("lr") or 0 for group in update.options] for update in history.updates]
    return [tuple(np.round(row / (np.abs(row).max() or 1), 4)) for row in np.array(by_update, float).T]


def _holds(thing: Any, scheduler: Any, depth: int = 2) -> bool:
    if thing is scheduler:
        return True
    if not depth:
        return False
    members = thing if isinstance(thing, (list, tuple)) else list(getattr(thing, "__dict__", {}).values())
    return any(_holds(member, scheduler, depth - 1) for member in members[:_MOST_MEMBERS])
