"""Turns what a `Watcher` noted into a recipe, once the script has been stopped."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..reading import Reading
from ..recipe import Loop, Mistake, Recipe
from ..watch import clipping, drifting, frames
from . import assembly, averaging, following, inventory, modes, winding
from .assembly import Followed
from .inventory import Inventory, held_by
from .tracks import Track

if TYPE_CHECKING:
    from .watch import Watcher


def reading(watcher: Watcher, places: list[frames.Place]) -> Reading:
    gc.collect()  # a model or optimizer that the script has dropped must not be found
    births = watcher.births
    tracks = [*watcher.tracks.values(), *(Track(optimizer, births) for optimizer in watcher.unstepped())]
    tracks.sort(key=lambda track: births.order(track.optimizer))
    held = [param for track in tracks for param in held_by(track.optimizer)]
    trained = watcher.gradients.trained
    models = inventory.models_of(held, trained)
    found = inventory.take(held, models, _variable_names(places), trained)
    tensors = averaging.plain_tensors() if any(copies.nudged for copies in watcher.copies) else []
    decays = {decay for copies in watcher.copies for decay in copies.decays(tensors)}
    averagers = averaging.averagers(births, decays)

    unread: list[str] = []
    mistakes = list(_stale(tracks, found, trained))
    mistakes += _modes(models, tracks, trained, places)
    optimizers, miniatures, runs = [], [], []
    leader = next(track for track in tracks if track.updates)
    for track in tracks:
        if track.updates:
            followed = following.follow(track, births, watcher.session.horizon)
            mistakes += _loop_mistakes(track, followed)
        else:
            followed = Followed(unread=[f"the schedule and loop of {type(track.optimizer).__name__}"])
            followed.schedule = replace(followed.schedule, parts=track.parts)
            mistakes.append(Mistake("optimizer-never-stepped", type(track.optimizer).__name__))
        read = assembly.describe(track.clockwork, followed, found, births, _wrappers(track, watcher))
        count = track.accumulation
        read = replace(
            read,
            accumulation=count,
            averages=count > 1 and any(math.isclose(f, 1 / count, rel_tol=1e-6) for f in track.loss_factors),
            shares_backward=track is not leader and _shares_backward(track, leader),
            period=track.period,
        )
        if assembly.user_hooks(track.optimizer, [watcher.late_hook]):
            followed.unread.append(f"what the step hooks of {read.name} do, apart from clipping")
        small = assembly.miniature(track.clockwork, read, found, births, followed.unread)
        small.first_updates = track.first_updates()
        optimizers.append(read)
        miniatures.append(small)
        runs.append(followed)
        unread += followed.unread

    passages = {found.index[key]: p for key, p in watcher.gradients.passages.items() if key in found.index}
    clips, factor = clipping.explain(passages, leader.accumulation)
    if watcher.skips_huge:
        unread.append("clipping, because the script skips an update whose gradients are huge")
    elif not passages:
        unread.append("clipping, because no dense gradient came to the optimizer from a backward pass")
    if factor is None or any(clip.kind == "other" for clip in clips):
        unread.append("by how much gradients are scaled or clipped, which is no fixed number")
    if drifting.clipping_depends_on_step(leader.places, [update.numbers for update in leader.updates]):
        unread.append("clipping after the first updates, because it depends on the step or the epoch")
    scaling = assembly.loss_scaling(watcher.scaler)
    run = max(runs, key=lambda each: (each.updates, each.epochs))
    loop = Loop(clips, factor or 1.0, scaling, averagers, run.updates, run.epochs, run.steps_per_epoch)
    loop = replace(loop, leftover_batches=leader.batches_per_epoch % leader.accumulation)
    recipe = Recipe("torch", found.tensors, optimizers, loop, mistakes=mistakes, unread=unread)
    parts = [part for track in tracks for part in (track.optimizer, *track.wrappers, *track.schedulers)]
    layers = {type(layer) for model in models for layer in model.modules()}
    callers = [place.frame.f_globals.get("__name__", "") for place in places]
    return Reading(recipe, "torch.optim", miniatures, [*parts, *layers, *callers])


def _variable_names(places: Sequence[frames.Place]) -> dict[int, str]:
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


def _wrappers(track: Track, watcher: Watcher) -> list[Any]:
    """Those that have settings. A trainer's own wrapper has none, and only passes the step on."""
    first = track.optimizer.param_groups[0]
    silent = [
        other
        for other in watcher.births.optimizers()
        if other is not track.optimizer
        and other.param_groups[0] is first
        and not any(other is inner for inner in watcher.inner)
    ]
    candidates = {id(wrapper): wrapper for wrapper in (*track.wrappers, *silent)}.values()
    has_settings = [
        any(type(value) in (int, float) for value in watcher.births.plain_arguments(wrapper).values())
        and not isinstance(wrapper, type(track.optimizer))
        for wrapper in candidates
    ]
    return [wrapper for wrapper, wanted in zip(candidates, has_settings) if wanted]


def _shares_backward(track: Track, leader: Track) -> bool:
    passes = {update.last_backward for update in leader.updates[1:]}
    return any(update.last_backward in passes for update in track.updates[1:])


def _stale(tracks: Sequence[Track], found: Inventory, trained: set[int]) -> Iterator[Mistake]:
    """Tensors that get no gradient, and belong to no model that does."""
    models = [{id(param) for param in model.parameters()} for model in found.models]
    in_use = {key for own in models if own & trained for key in own} | trained
    for track in (track for track in tracks if track.updates and trained):
        stale = [
            param for param in held_by(track.optimizer) if param.requires_grad and id(param) not in in_use
        ]
        if stale:
            yield Mistake("stale-tensors", type(track.optimizer).__name__, found.indices(stale))


def _modes(
    models: Sequence[Any], tracks: Sequence[Track], trained: set[int], places: list[frames.Place]
) -> Iterator[Mistake]:
    """The models that train in eval mode, now or later, where that matters. Two may take turns at it."""
    for model in models:
        modules = list(model.modules())
        drops = any(type(m).__name__.startswith("Dropout") and getattr(m, "p", 0) for m in modules)
        matters = drops or any(getattr(module, "track_running_stats", False) for module in modules)
        learns = len(tracks) == 1 and any(id(param) in trained for param in model.parameters())
        if not matters or not learns:
            continue
        if not any(module.training for module in modules):
            yield Mistake("eval-mode", type(model).__name__)
        elif modes.is_left_in_eval(model, places):
            yield Mistake("left-in-eval", type(model).__name__)


def _loop_mistakes(track: Track, followed: Followed) -> Iterator[Mistake]:
    name = type(track.optimizer).__name__
    if track.never_clears:
        yield Mistake("never-cleared", name)
    if track.clears_early:
        yield Mistake("cleared-early", name)
    if track.clips_scaled:
        yield Mistake("clipped-while-scaled", name)
    for scheduler in followed.never_stepped:
        yield Mistake("scheduler-never-stepped", scheduler)
    usual = track.accumulation - 1 if followed.schedule.advances == "micro-batch" else 0
    for scheduler, counter in zip(track.schedulers, track.updates[0].counters):
        if counter == usual + 1 and not track.is_resumed and not winding.follows_metric(scheduler):
            yield Mistake("scheduler-first", type(scheduler).__name__)
