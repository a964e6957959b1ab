"""Turns what a `TorchWatcher` noted into a recipe, once the script has been stopped."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..reading import Reading
from ..recipe import Loop, Mistake, Recipe
from ..watch import clipping, frames, varying_clip
from . import assembly, averaging, following, inventory, modes, winding
from .assembly import FollowedSchedule
from .history import OptimizerHistory
from .inventory import Inventory, held_by

if TYPE_CHECKING:
    from .watch import TorchWatcher


def reading(watcher: TorchWatcher, places: list[frames.RunningLine]) -> Reading:
    gc.collect()  # a model or optimizer that the script has dropped must not be found
    constructors = watcher.constructors
    histories = [
        *watcher.histories.values(),
        *(OptimizerHistory(optimizer, constructors) for optimizer in watcher.unstepped()),
    ]
    histories.sort(key=lambda history: constructors.order(history.optimizer))
    held = [param for history in histories for param in held_by(history.optimizer)]
    trained = watcher.gradients.trained
    models = inventory.models_of(held, trained)
    found = inventory.take(held, models, _variable_names(places), trained)
    tensors = averaging.plain_tensors() if any(copies.nudged for copies in watcher.copies) else []
    decays = {decay for copies in watcher.copies for decay in copies.decays(tensors)}
    averagers = averaging.averagers(constructors, decays)

    unread: list[str] = []
    mistakes = list(_stale(histories, found, trained))
    mistakes += _modes(models, histories, trained, places)
    optimizers, miniatures, runs = [], [], []
    leader = next(history for history in histories if history.updates)
    for history in histories:
        if history.updates:
            followed = following.follow(history, constructors, watcher.session.horizon)
            mistakes += _loop_mistakes(history, followed)
        else:
            followed = FollowedSchedule(
                unread=[f"the schedule and loop of {type(history.optimizer).__name__}"]
            )
            followed.schedule = replace(followed.schedule, parts=history.parts)
            mistakes.append(Mistake("optimizer-never-stepped", type(history.optimizer).__name__))
        read = assembly.describe(
            history.simulator, followed, found, constructors, _wrappers(history, watcher)
        )
        count = history.accumulation
        read = replace(
            read,
            accumulation=count,
            averages=count > 1
            and any(math.isclose(f, 1 / count, rel_tol=1e-6) for f in history.loss_factors),
            shares_backward=history is not leader and _shares_backward(history, leader),
            period=history.period,
        )
        if assembly.user_hooks(history.optimizer, [watcher.late_hook]):
            followed.unread.append(f"what the step hooks of {read.name} do, apart from clipping")
        small = assembly.miniature(history.simulator, read, found, constructors, followed.unread)
        small.first_updates = history.first_updates()
        optimizers.append(read)
        miniatures.append(small)
        runs.append(followed)
        unread += followed.unread

    probed = {found.index[key]: p for key, p in watcher.gradients.probed.items() if key in found.index}
    clips, factor = clipping.explain(probed, leader.accumulation)
    if watcher.skips_huge:
        unread.append("clipping, because the script skips an update whose gradients are huge")
    elif not probed:
        unread.append("clipping, because no dense gradient came to the optimizer from a backward pass")
    if factor is None or any(clip.kind == "other" for clip in clips):
        unread.append("by how much gradients are scaled or clipped, which is no fixed number")
    if varying_clip.clipping_depends_on_step(leader.places, [update.numbers for update in leader.updates]):
        unread.append("clipping after the first updates, because it depends on the step or the epoch")
    scaling = assembly.loss_scaling(watcher.scaler)
    run = max(runs, key=lambda each: (each.updates, each.epochs))
    loop = Loop(clips, factor or 1.0, scaling, averagers, run.updates, run.epochs, run.steps_per_epoch)
    loop = replace(loop, leftover_batches=leader.batches_per_epoch % leader.accumulation)
    recipe = Recipe("torch", found.tensors, optimizers, loop, mistakes=mistakes, unread=unread)
    parts = [
        part for history in histories for part in (history.optimizer, *history.wrappers, *history.schedulers)
    ]
    layers = {type(layer) for model in models for layer in model.modules()}
    callers = [place.frame.f_globals.get("__name__", "") for place in places]
    return Reading(recipe, "torch.optim", miniatures, [*parts, *layers, *callers])


def _variable_names(places: Sequence[frames.RunningLine]) -> dict[int, str]:
    """The user's name for each object, by `id`. The outermost is preferred, being the one that they chose."""
    names: dict[int, str] = {}
    for place in frames.users(list(places)):
        variables = dict(place.frame.f_locals)
        variables.update(getattr(variables.get("self"), "__dict__", {}))
        records = (value for value in variables.values() if frames.is_record(type(value)))
        members = [item for record in records for item in getattr(record, "__dict__", {}).items()]
        for name, value in [*variables.items(), *members]:
            names.setdefault(id(value), name)
    return names


def _wrappers(history: OptimizerHistory, watcher: TorchWatcher) -> list[Any]:
    """Those that have settings. A trainer's own wrapper has none, and only passes the step on."""
    first = history.optimizer.param_groups[0]
    silent = [
        other
        for other in watcher.constructors.optimizers()
        if other is not history.optimizer
        and other.param_groups[0] is first
        and not any(other is inner for inner in watcher.inner)
    ]
    candidates = {id(wrapper): wrapper for wrapper in (*history.wrappers, *silent)}.values()
    has_settings = [
        any(type(value) in (int, float) for value in watcher.constructors.plain_arguments(wrapper).values())
        and not isinstance(wrapper, type(history.optimizer))
        for wrapper in candidates
    ]
    return [wrapper for wrapper, wanted in zip(candidates, has_settings) if wanted]


def _shares_backward(history: OptimizerHistory, leader: OptimizerHistory) -> bool:
    passes = {update.last_backward for update in leader.updates[1:]}
    return any(update.last_backward in passes for update in history.updates[1:])


def _stale(histories: Sequence[OptimizerHistory], found: Inventory, trained: set[int]) -> Iterator[Mistake]:
    """Tensors that get no gradient, and belong to no model that does."""
    models = [{id(param) for param in model.parameters()} for model in found.models]
    in_use = {key for own in models if own & trained for key in own} | trained
    for history in (history for history in histories if history.updates and trained):
        stale = [
            param for param in held_by(history.optimizer) if param.requires_grad and id(param) not in in_use
        ]
        if stale:
            yield Mistake("stale-tensors", type(history.optimizer).__name__, found.indices(stale))


def _modes(
    models: Sequence[Any],
    histories: Sequence[OptimizerHistory],
    trained: set[int],
    places: list[frames.RunningLine],
) -> Iterator[Mistake]:
    """The models that train in eval mode, now or later, where that matters. Two may take turns at it."""
    for model in models:
        modules = list(model.modules())
        drops = any(type(m).__name__.startswith("Dropout") and getattr(m, "p", 0) for m in modules)
        matters = drops or any(getattr(module, "track_running_stats", False) for module in modules)
        learns = len(histories) == 1 and any(id(param) in trained for param in model.parameters())
        if not matters or not learns:
            continue
        if not any(module.training for module in modules):
            yield Mistake("eval-mode", type(model).__name__)
        elif modes.is_left_in_eval(model, places):
            yield Mistake("left-in-eval", type(model).__name__)


def _loop_mistakes(history: OptimizerHistory, followed: FollowedSchedule) -> Iterator[Mistake]:
    name = type(history.optimizer).__name__
    if history.never_clears:
        yield Mistake("never-cleared", name)
    if history.clears_early:
        yield Mistake("cleared-early", name)
    if history.clips_scaled:
        yield Mistake("clipped-while-scaled", name)
    for scheduler in followed.never_stepped:
        yield Mistake("scheduler-never-stepped", scheduler)
    usual = history.accumulation - 1 if followed.schedule.advances == "micro-batch" else 0
    for scheduler, counter in zip(history.schedulers, history.updates[0].counters):
        if counter == usual + 1 and not history.is_resumed and not winding.follows_metric(scheduler):
            yield Mistake("scheduler-first", type(scheduler).__name__)
