"""Turns what a `TorchWatcher` noted into a recipe, once the script has been stopped."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..reading import Miniature, Reading
from ..recipe import Clip, Loop, Mistake, Optimizer, Part, Recipe, Schedule
from ..watch import clipping, frames, varying_clip
from ..watch.heap import LiveObjects
from . import assembly, averaging, inventory, live_schedulers, loss_scaling, modes
from .assembly import FollowedSchedule
from .following import ScheduleFollower
from .history import OptimizerHistory
from .inventory import held_by

if TYPE_CHECKING:
    from .watch import TorchWatcher


class ScriptReader:
    """`places` is the stack at which the script was stopped."""

    def __init__(self, watcher: TorchWatcher, places: list[frames.RunningLine]) -> None:
        gc.collect()  # a model or optimizer that the script has dropped must not be found
        self.watcher, self.places, self.live = watcher, places, LiveObjects()
        self.constructors, self.trained = watcher.constructors, watcher.gradients.trained
        unstepped = [OptimizerHistory(each, self.constructors, self.live) for each in watcher.unstepped()]
        self.histories = [*watcher.histories.values(), *unstepped]
        self.histories.sort(key=lambda history: self.constructors.order(history.optimizer))
        self.leader = next(history for history in self.histories if history.updates)
        """The first optimizer that steps."""
        held = [param for history in self.histories for param in held_by(history.optimizer)]
        self.models = inventory.models_of(held, self.live, self.trained)
        self.inventory = inventory.take(held, self.models, _variable_names(places), self.trained)

    def read(self) -> Reading:
        averagers = self._averagers()  # before the rehearsal, which changes the script's objects
        mistakes = [*self._stale_tensors(), *self._mode_mistakes(), *self._inherited_gradients()]
        optimizers, miniatures, runs = [], [], []
        for history in self.histories:
            followed = self._follow(history)
            optimizer, miniature = self._describe(history, followed)
            mistakes += _loop_mistakes(history, followed)
            optimizers.append(optimizer)
            miniatures.append(miniature)
            runs.append(followed)
        unread = [phrase for followed in runs for phrase in followed.unread]
        unread += self._spare_optimizers()
        clips, factor = self._clipping(unread)
        scaler, new_scales = self.watcher.scaler, self.watcher.new_scales
        unread += loss_scaling.unread(scaler, new_scales, self.places)
        longest = max(runs, key=lambda run: (run.updates, run.epochs))
        loop = Loop(
            clips=clips,
            gradient_factor=factor,
            loss_scaling=loss_scaling.describe(scaler, new_scales),
            averaging=averagers,
            updates=longest.updates,
            epochs=longest.epochs,
            steps_per_epoch=longest.steps_per_epoch,
            leftover_batches=self.leader.batches_per_epoch % self.leader.accumulation,
        )
        recipe = Recipe("torch", self.inventory.tensors, optimizers, loop, mistakes=mistakes, unread=unread)
        return Reading(recipe, "torch.optim", miniatures, self._took_part())

    def _follow(self, history: OptimizerHistory) -> FollowedSchedule:
        if history.updates:
            return ScheduleFollower(history, self.constructors, self.watcher.session.horizon).follow(
                self.live
            )
        unread = [f"the schedule and loop of {type(history.optimizer).__name__}"]
        return FollowedSchedule(Schedule(history.parts), unread=unread)

    def _describe(self, history: OptimizerHistory, followed: FollowedSchedule) -> tuple[Optimizer, Miniature]:
        """Adds to `followed.unread` what it cannot describe."""
        simulator, count = history.simulator, history.accumulation
        is_divided = any(math.isclose(factor, 1 / count, rel_tol=1e-6) for factor in history.loss_factors)
        optimizer = replace(
            assembly.describe(
                simulator, followed, self.inventory, self.constructors, self._wrappers(history)
            ),
            accumulation=count,
            averages=count > 1 and is_divided,
            shares_backward=history is not self.leader and history.shares_backward(self.leader),
            period=history.period,
        )
        if assembly.user_hooks(history.optimizer, [self.watcher.late_hook]):
            followed.unread.append(f"what the step hooks of {optimizer.name} do, apart from clipping")
        miniature = assembly.miniature(
            simulator, optimizer, self.inventory, self.constructors, followed.unread
        )
        miniature.first_updates = history.first_updates()
        return optimizer, miniature

    def _others_built(self) -> list[Any]:
        """The live optimizers that have no history, and that no other optimizer steps."""
        known = {id(history.optimizer) for history in self.histories} | set(map(id, self.watcher.inner))
        return [optimizer for optimizer in self.constructors.optimizers() if id(optimizer) not in known]

    def _wrappers(self, history: OptimizerHistory) -> list[Any]:
        """Those that have settings. A trainer's own wrapper has none, and only passes the step on."""
        sharing = [
            other for other in self._others_built() if inventory.share_groups(other, history.optimizer)
        ]
        wrappers = []
        for wrapper in {id(each): each for each in (*history.wrappers, *sharing)}.values():
            settings = self.constructors.plain_arguments(wrapper).values()
            has_settings = any(type(value) in (int, float) for value in settings)
            if has_settings and not isinstance(wrapper, type(history.optimizer)):
                wrappers.append(wrapper)
        return wrappers

    def _spare_optimizers(self) -> Iterator[str]:
        """A second optimizer over tensors that the first trains may take over from it later."""
        in_use = [*(history.optimizer for history in self.histories), *self.watcher.inner]
        for other in self._others_built():
            if not any(inventory.share_groups(other, optimizer) for optimizer in in_use):
                yield f"another optimizer, {type(other).__name__}, which took no step in the first updates"

    def _averagers(self) -> list[Part]:
        decays = {decay for copies in self.watcher.copies for decay in copies.decays(self.live)}
        return averaging.in_script(self.constructors, self.live, decays)

    def _clipping(self, unread: list[str]) -> tuple[list[Clip], float]:
        """Returns the clips and the factor on gradients. `unread` gains what is not known of them."""
        index = self.inventory.index
        probed = {
            index[key]: gradient for key, gradient in self.watcher.gradients.probed.items() if key in index
        }
        clips, factor = clipping.explain(probed, self.leader.accumulation)
        if self.watcher.skips_huge:
            unread.append("clipping, because the script skips an update whose gradients are huge")
        elif not probed:
            unread.append("clipping, because no dense gradient came to the optimizer from a backward pass")
        if factor is None or any(clip.kind == "other" for clip in clips):
            unread.append("by how much gradients are scaled or clipped, which is no fixed number")
        numbers = [update.numbers for update in self.leader.updates]
        if varying_clip.clipping_depends_on_step(self.leader.places, numbers):
            unread.append("clipping after the first updates, because it depends on the step or the epoch")
        return clips, factor or 1.0

    def _took_part(self) -> list[Any]:
        parts = [
            part for each in self.histories for part in (each.optimizer, *each.wrappers, *each.schedulers)
        ]
        layers = {type(layer) for model in self.models for layer in model.modules()}
        callers = [place.frame.f_globals.get("__name__", "") for place in self.places]
        return [*parts, *layers, *callers]

    def _stale_tensors(self) -> Iterator[Mistake]:
        """Tensors that get no gradient, and belong to no model that does."""
        if not self.trained:
            return
        models = [{id(param) for param in model.parameters()} for model in self.models]
        in_use = {key for own in models if own & self.trained for key in own} | self.trained
        for history in self.histories:
            stale = [
                param
                for param in held_by(history.optimizer)
                if param.requires_grad and id(param) not in in_use
            ]
            if stale and history.updates:
                yield Mistake(
                    "stale-tensors", type(history.optimizer).__name__, self.inventory.indices(stale)
                )

    def _inherited_gradients(self) -> Iterator[Mistake]:
        """As when a generator's loss leaves gradients on the critic, and nothing clears them."""
        for history in self.histories:
            if history.inherits_gradients([other for other in self.histories if other is not history]):
                yield Mistake("inherited-gradients", type(history.optimizer).__name__)

    def _mode_mistakes(self) -> Iterator[Mistake]:
        """The models that train in eval mode, now or later, where that matters."""
        if len(self.histories) > 1:
            return  # two models may take turns in eval mode
        for model in self.models:
            modules = list(model.modules())
            learns = any(id(param) in self.trained for param in model.parameters())
            if not learns or not any(map(_depends_on_mode, modules)):
                continue
            if not any(module.training for module in modules):
                yield Mistake("eval-mode", type(model).__name__)
            elif modes.is_left_in_eval(model, self.places):
                yield Mistake("left-in-eval", type(model).__name__)


def _depends_on_mode(module: Any) -> bool:
    drops = type(module).__name__.startswith("Dropout") and bool(getattr(module, "p", 0))
    return drops or bool(getattr(module, "track_running_stats", False))


def _variable_names(places: Sequence[frames.RunningLine]) -> dict[int, str]:
    """The user's name for each object, by `id`. The outermost is preferred, being the one that they chose."""
    names: dict[int, str] = {}
    for place in frames.users(places):
        variables = dict(place.frame.f_locals)
        variables.update(getattr(variables.get("self"), "__dict__", {}))
        records = (value for value in variables.values() if frames.is_record(type(value)))
        members = [item for record in records for item in getattr(record, "__dict__", {}).items()]
        for name, value in [*variables.items(), *members]:
            names.setdefault(id(value), name)
    return names


def _loop_mistakes(history: OptimizerHistory, followed: FollowedSchedule) -> Iterator[Mistake]:
    name = type(history.optimizer).__name__
    if not history.updates:
        yield Mistake("optimizer-never-stepped", name)
        return
    if history.never_clears:
        yield Mistake("never-cleared", name)
    if history.clears_early:
        yield Mistake("cleared-early", name)
    if history.clips_scaled:
        yield Mistake("clipped-while-scaled", name)
    for scheduler in followed.never_stepped:
        yield Mistake("scheduler-never-stepped", scheduler)
    steps_before_first_update = history.accumulation - 1 if followed.schedule.advances == "micro-batch" else 0
    for scheduler, counter in zip(history.schedulers, history.updates[0].counters):
        is_ahead = counter == steps_before_first_update + 1
        if is_ahead and not history.is_resumed and not live_schedulers.follows_metric(scheduler):
            yield Mistake("scheduler-first", type(scheduler).__name__)
