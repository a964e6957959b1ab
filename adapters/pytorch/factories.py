"""Reads a torch factory: whatever it returns, on the model that it built or on the stand-in."""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..base import Factory
from ..reading import MOST_KINDS, Miniature, NotATarget, Reading
from ..recipe import DEFAULT_STEPS, Clip, Horizon, Loop, Optimizer, Recipe, Schedule
from ..scenario import STAND_IN_RANKS
from ..watch import clipping, lengths
from ..watch.heap import LiveObjects
from ..watch.rehearsal import LONGEST, PAST_THE_LONGEST
from . import assembly, averaging, inventory, live_schedulers, loss_scaling
from .assembly import FollowedSchedule
from .constructors import ConstructorLog, before_init
from .gradients import Gradients
from .inventory import Inventory, held_by
from .schedulers import BASES
from .simulator import Pace, ScheduleSimulator
from .step_functions import as_scheduler

_DESCRIPTIONS = ("interval", "frequency", "monitor", "name", "strict", "reduce_on_plateau")
"""The keys of Lightning's dicts that hold no object."""


def sample_model(width: int) -> Any:
    """The stand-in."""
    nn = torch.nn
    layers = OrderedDict(
        hidden=nn.Linear(width, width), norm=nn.LayerNorm(width), output=nn.Linear(width, width)
    )
    return nn.Sequential(layers)


@dataclass(frozen=True)
class Stepping:
    """A scheduler, and when the factory said that it is stepped."""

    scheduler: Any
    interval: str = ""
    """`step`, `epoch`, or empty if it did not say."""
    frequency: int = 1


@dataclass
class Returned:
    """What a factory returned, sorted."""

    optimizers: list[Any] = field(default_factory=list)
    steppings: list[Stepping] = field(default_factory=list)
    functions: list[Any] = field(default_factory=list)
    models: list[Any] = field(default_factory=list)
    scaler: Any = None
    others: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, made: Any) -> Returned:
        returned = cls()
        is_two_lists = type(made) in (tuple, list) and len(made) == 2 and type(made[0]) is list
        returned._add(made, "epoch" if is_two_lists else "")  # that form is Lightning's, whose default it is
        for stepping in returned.steppings:
            if not any(
                live_schedulers.drives(stepping.scheduler, optimizer) for optimizer in returned.optimizers
            ):
                returned.optimizers.append(live_schedulers.optimizer_of(stepping.scheduler))
        return returned

    def _add(self, thing: Any, interval: str, frequency: int = 1) -> None:
        if isinstance(thing, type):
            self.others.append(thing)
        elif hasattr(thing, "param_groups") and hasattr(thing, "step"):
            self.optimizers.append(thing)
        elif live_schedulers.is_scheduler(thing) or (
            hasattr(thing, "step") and live_schedulers.optimizer_of(thing)
        ):
            self.steppings.append(Stepping(thing, interval, frequency))
        elif isinstance(thing, torch.nn.Module):
            self.models.append(thing)
        elif isinstance(thing, Mapping):
            if thing.keys() & {"lr_scheduler", "interval"} or (
                "scheduler" in thing and "optimizer" not in thing
            ):
                interval, frequency = thing.get("interval", "epoch"), thing.get("frequency", 1)
            for value in (value for key, value in thing.items() if key not in _DESCRIPTIONS):
                self._add(value, interval, frequency)
        elif type(thing) in (tuple, list) or (isinstance(thing, tuple) and not hasattr(thing, "init")):
            for item in thing:
                self._add(item, interval, frequency)
        elif hasattr(thing, "unscale_"):
            self.scaler = thing
        elif callable(thing) and self.optimizers:
            self.functions.append(thing)
        elif thing is not None:
            self.others.append(thing)

    def steppings_of(self, optimizer: Any) -> list[Stepping]:
        own = [each for each in self.steppings if live_schedulers.drives(each.scheduler, optimizer)]
        outermost = live_schedulers.outermost([each.scheduler for each in own])
        return [each for each in own if any(each.scheduler is scheduler for scheduler in outermost)]


@dataclass(frozen=True)
class OnStandIn(Factory):
    """A factory that is called anew for each scenario, as the stand-in is small already."""

    def __call__(self, model: Any, parameters: Any) -> tuple[Any, Any]:
        returned = Returned.of(self.make(model, parameters))
        return returned.optimizers[0], returned.steppings[0].scheduler if returned.steppings else None


class FactoryCall:
    """One call of a factory, which keeps alive the modules that it built."""

    def __init__(self, factory: Factory) -> None:
        self.factory, self.constructors = factory, ConstructorLog()
        self.modules: list[Any] = []
        self.stand_in = sample_model(2)
        self.walks_layers = False
        """Whether anything but torch itself has asked the stand-in for its names or layers."""
        params = list(self.stand_in.parameters())
        for name in ("named_parameters", "named_modules", "modules", "children", "named_children"):
            setattr(self.stand_in, name, self._noting_use(getattr(self.stand_in, name)))
        with self.constructors.noting(), before_init(torch.nn.Module, self.modules.append):
            self.made = factory.make(self.stand_in, params)
        self.returned = Returned.of(self.made)
        self.picks_tensors = self.walks_layers
        """`Recipe.selects`. It is fixed here, since reading the recipe walks the layers too."""

    def _noting_use(self, method: Any) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.nn."):
                self.walks_layers = True
            return method(*args, **kwargs)

        return noted


def read(call: FactoryCall, horizon: Horizon) -> Reading:
    """Returns the recipe of what the factory returned, or raises `NotATarget`."""
    returned, constructors = call.returned, call.constructors
    _refuse_the_rest(returned)
    held = [param for optimizer in returned.optimizers for param in held_by(optimizer)]
    on_stand_in = bool(set(map(id, held)) & set(map(id, call.stand_in.parameters())))
    if on_stand_in:
        models = [call.stand_in]
    else:
        gc.collect()
        models = inventory.models_of(held, LiveObjects())
    found = inventory.take(held, models, {})

    unread: list[str] = []
    optimizers: list[Optimizer] = []
    miniatures, runs = [], []
    for optimizer in returned.optimizers:
        steppings = returned.steppings_of(optimizer)
        steppings += [Stepping(as_scheduler(function, optimizer)) for function in returned.functions]
        simulator = ScheduleSimulator(optimizer, [each.scheduler for each in steppings])
        followed = _follow(simulator, steppings, constructors, horizon)
        described = assembly.describe(simulator, followed, found, constructors)
        if on_stand_in and _is_simple(returned, steppings) and len(described.groups) <= MOST_KINDS:
            miniatures.append(Miniature(OnStandIn(call.factory.function), list(range(len(STAND_IN_RANKS)))))
        else:
            refusals: list[str] = []
            miniatures.append(assembly.miniature(simulator, described, found, constructors, refusals))
            if refusals:
                raise NotATarget(f"it cannot be driven, so nothing can be said of {refusals[0]}")
            if assembly.user_hooks(optimizer):
                followed.unread.append(f"what the step hooks of {described.name} do, apart from clipping")
        # A function does not show its loop. Optimizers of one model are taken to share its loss.
        optimizers.append(replace(described, shares_backward=bool(optimizers) and len(models) == 1))
        runs.append(followed)
        unread += followed.unread

    clips, factor = _clipping(returned.optimizers, found)
    if factor is None or any(clip.kind == "other" for clip in clips):
        unread.append("by how much its hooks scale or clip gradients, which is no fixed number")
    run = max(runs, key=lambda each: (each.updates, each.epochs))
    averagers = averaging.among(returned.models, constructors)
    scaling = loss_scaling.describe(returned.scaler)
    loop = Loop(clips, factor or 1.0, scaling, averagers, run.updates, run.epochs, horizon.steps_per_epoch)
    recipe = Recipe(
        "torch",
        found.tensors,
        optimizers,
        loop,
        stand_in=on_stand_in,
        selects=call.picks_tensors,
        unread=unread,
    )
    schedulers = [each.scheduler for each in returned.steppings]
    functions = [function for each in schedulers for function in getattr(each, "lr_lambdas", [])[:1]]
    layers = {type(layer) for model in models for layer in model.modules()}
    return Reading(
        recipe, "torch.optim", miniatures, [*returned.optimizers, *schedulers, *functions, *layers]
    )


def _is_simple(returned: Returned, steppings: list[Stepping]) -> bool:
    """Whether it is one optimizer, with at most one scheduler, which is torch's."""
    is_torchs = all(isinstance(stepping.scheduler, BASES) for stepping in steppings)
    return len(returned.optimizers) == 1 and len(steppings) <= 1 and is_torchs


def _refuse_the_rest(returned: Returned) -> None:
    if returned.others:
        thing = returned.others[0]
        name = f"the class {thing.__name__}" if isinstance(thing, type) else f"a {type(thing).__name__}"
        raise NotATarget(
            f"it returned {name}, which cannot be driven. Return only optimizers, their schedulers, "
            "a function of the step, and the model"
        )


def _follow(
    simulator: ScheduleSimulator,
    steppings: list[Stepping],
    constructors: ConstructorLog,
    horizon: Horizon,
) -> FollowedSchedule:
    if not steppings:
        return FollowedSchedule()
    every = live_schedulers.with_inner([each.scheduler for each in steppings])
    parts = [live_schedulers.part_of(scheduler, constructors) for scheduler in every]
    for each in steppings:
        if each.frequency != 1:
            parts[every.index(each.scheduler)].arguments["frequency"] = each.frequency
    by_epoch = [_is_by_epoch(each, horizon) for each in steppings]
    ends = [live_schedulers.stated_end(each.scheduler, constructors) * each.frequency for each in steppings]
    per_epoch, followed = horizon.steps_per_epoch, FollowedSchedule()
    if all(by_epoch):
        followed.epochs = 0 if horizon.steps and per_epoch else max(ends)
        followed.updates = followed.epochs * per_epoch
        steps, per_epoch = followed.epochs or lengths.epochs_to_follow(horizon.steps, per_epoch), 1
    elif any(by_epoch) and not per_epoch:
        raise NotATarget(
            "one of its schedulers advances by epoch, and another by update. Give --steps-per-epoch"
        )
    else:
        # A scheduler's own end only suggests the run's, so what the user says comes first.
        stated = max(end * (per_epoch if is_by_epoch else 1) for end, is_by_epoch in zip(ends, by_epoch))
        followed.updates = 0 if horizon.steps else stated
        steps = min(followed.updates, LONGEST) or horizon.steps or DEFAULT_STEPS
        if followed.updates > LONGEST:
            followed.unread.append(PAST_THE_LONGEST)
    simulator.start()
    plan = [
        Pace(stepping.scheduler, every=stepping.frequency * (per_epoch if is_by_epoch else 1))
        for stepping, is_by_epoch in zip(steppings, by_epoch)
    ]
    try:
        simulator.run(steps, plan)
    except Exception as error:
        names = " and ".join(part.name for part in parts)
        raise NotATarget(f"its {names} cannot be stepped: {type(error).__name__}: {error}") from None
    followed.series = simulator.series()
    simulator.release()
    metric = any(map(live_schedulers.follows_metric, every))
    followed.schedule = Schedule(parts, "epoch" if all(by_epoch) else "update", follows_metric=metric)
    return followed


def _is_by_epoch(stepping: Stepping, horizon: Horizon) -> bool:
    scheduler = stepping.scheduler
    if hasattr(scheduler, "t_in_epochs"):
        return bool(scheduler.t_in_epochs)
    if stepping.interval:
        return stepping.interval == "epoch"
    return live_schedulers.follows_metric(scheduler) or bool(horizon.steps_per_epoch)


def _clipping(optimizers: list[Any], found: Inventory) -> tuple[list[Clip], float | None]:
    """What the hooks on its tensors and optimizers do to huge gradients."""
    params = [param for param in found.params if param.requires_grad]
    step_hooks = [
        (o, hook) for o in optimizers for hook in getattr(o, "_optimizer_step_pre_hooks", {}).values()
    ]
    tables = ("_backward_hooks", "_post_accumulate_grad_hooks")
    if not step_hooks and not any(getattr(param, table, None) for param in params for table in tables):
        return [], 1.0
    gradients = Gradients()
    gradients.follow(params)
    gradients.start_replacing(1)
    torch.autograd.backward([param.sum() for param in params])
    for optimizer, hook in step_hooks:
        hook(optimizer, (optimizer,), {})
    gradients.note_probed(gradients.of(params))
    gradients.release()
    for param in params:
        param.grad = None
    return clipping.explain({found.index[key]: passage for key, passage in gradients.probed.items()})
