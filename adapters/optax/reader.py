"""Reads the recipe of an optax transformation over a tree of parameters."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..reading import Curves, Miniature, NotATarget, Reading, constants_of
from ..recipe import DEFAULT_STEPS, Clip, Group, Horizon, Loop, Optimizer, Part, Recipe, Schedule, Tensor
from ..scenario import Path
from ..tabulate import BETWEEN_SAMPLES, Tabulated, shortest, until_negative
from ..watch.traced_loop import LoopSummary
from .calls import call_of
from .layout import CLIPS, Layout, TensorGroup, flattened
from .miniature import OptaxMiniature, values_of
from .stages import OptaxStage, ScaledSchedule, name_of

PATHS = {"default": Path("default", slow=True, trains=False), "jit": Path("jit", traced=True)}


@dataclass
class OptaxReader:
    """Gathers one recipe from one or more transformations."""

    horizon: Horizon
    tensors: list[Tensor] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    miniatures: list[Miniature] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    averaging: list[Part] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    took_part: list[Any] = field(default_factory=list)
    known: dict[int, dict[Any, Tabulated]] = field(default_factory=dict)
    """For each length of run, the schedules that have been evaluated."""

    def add(
        self,
        layout: Layout,
        prefix: str = "",
        kept: list[int] | None = None,
        path: str = "",
        summary: LoopSummary | None = None,
    ) -> int:
        """Adds its tensors and optimizers, and returns the index of its first tensor.

        `prefix` tells several models apart. A factory on the stand-in
        gives all its tensors as `kept`. A script gives the `path` that it trains on, and a loop `summary`.
        """
        if layout.only_averages:
            self.averaging.append(_part(layout.stages[0]))
            return len(self.tensors)
        start, summary = len(self.tensors), summary or LoopSummary()
        for index, tensor in enumerate(layout.tree.tensors()):
            self.tensors.append(
                replace(tensor, name=prefix + tensor.name, trainable=index not in layout.frozen)
            )
        paths = [replace(PATHS[path], trains=True)] if path else list(PATHS.values())
        for members in layout.optimizers:
            optimizer = replace(self.optimizer(layout, members, start, summary), path=path or "default")
            small = kept if kept and len(layout.optimizers) == 1 else layout.kept(members)
            peaks = {index: group.options["lr"] for group in optimizer.groups for index in group.tensors}
            target = OptaxMiniature(
                layout.transformation,
                layout,
                members,
                small,
                paths,
                [peaks.get(start + i, 0.0) for i in small],
                by_hand=summary,
            )
            self.optimizers.append(optimizer)
            self.miniatures.append(Miniature(target, [start + i for i in small], None, target.unscheduled()))
        clips = dict.fromkeys(s for members in layout.optimizers for group in members for s in group.clips)
        for stage in clips:
            limit = next(iter(stage.arguments.values()))
            covers_all = len(stage.tensors) == len(layout.tree) and not layout.frozen and not prefix
            covered = [] if covers_all else [start + index for index in sorted(stage.tensors)]
            if callable(limit):
                self.clips.append(Clip("other", 0.0, covered))
                self.unread.append(f"the limit of {stage.name}, which follows a schedule")
            else:
                self.clips.append(Clip(CLIPS[stage.name], float(limit), covered))
        self.took_part += [stage.transformation.update for stage in layout.stages]
        return start

    def optimizer(
        self, layout: Layout, members: list[TensorGroup], start: int, summary: LoopSummary
    ) -> Optimizer:
        curves, groups = Curves(), []
        steps = summary.calls // layout.accumulation or self.horizon.steps or DEFAULT_STEPS
        known = self.known.setdefault(steps, {})
        for group in members:
            options, following = {}, {}
            values = values_of(layout, group, steps, known)
            if any(schedule.is_sampled for schedule in known.values()):
                self.unread.append(BETWEEN_SAMPLES)
            if summary.rates is not None and group.injected_rate:
                values["lr"] = values["lr"] / group.injected_rate * summary.rates
            elif isinstance(values["lr"], np.ndarray) and not summary.calls:
                values["lr"] = until_negative(values["lr"])
            for name, value in values.items():
                if isinstance(value, np.ndarray):
                    value, curve = curves.add(value)
                    value = shortest(np.float32(value))
                    if curve is not None:
                        following[name] = curve
                options[name] = value
            groups.append(Group([start + index for index in group.tensors], options, following))
            if group.tensors and not group.factors and group.rule:
                self.unread.append(f"the learning rate of {' and '.join(group.rule)}, which no stage holds")
        held = {index for group in members for index in group.tensors}
        stages = [stage for stage in layout.stages if stage.tensors & held]
        schedules = [v for g in members for v in (*(f.value for f in g.factors), *g.options.values())]
        parts = [*_schedule_parts(list(filter(callable, schedules))), *summary.parts]
        plateaus = [_part(stage) for stage in stages if stage.name == "reduce_on_plateau"]
        late_clips = [s for s in stages if s.name in CLIPS and not any(s in g.clips for g in members)]
        guards = [stage for stage in stages if stage.name == "zero_nans"]  # no option or trajectory shows it
        name = name_of(layout.transformation)
        if len(layout.optimizers) > 1:
            name = f"{' and '.join(members[0].rule) or 'no rule'} in {name}"
        schedule = Schedule([*parts, *plateaus], "never", curves.curves, follows_metric=bool(plateaus))
        if summary.by_epoch:
            schedule = replace(schedule, advances="epoch")
        elif schedule.parts:
            schedule = replace(schedule, advances="update")
        return Optimizer(
            name,
            groups,
            wrappers=[_part(stage) for stage in stages if stage.wraps or stage in (*late_clips, *guards)],
            schedule=schedule,
            accumulation=layout.accumulation,
            averages=layout.averages,
            shares_backward=members is not layout.optimizers[0],
            is_stock_chain=not any(stage.is_own for stage in stages),
        )

    def reading(self, loop: Loop, **fields: Any) -> Reading:
        """`loop` says how long the run is. `fields` are further ones of `Recipe`."""
        if not self.optimizers:
            raise NotATarget("its transformation updates no parameter")
        loop = replace(loop, clips=self.clips, averaging=self.averaging)
        unread = list(dict.fromkeys(self.unread))
        recipe = Recipe("optax", self.tensors, self.optimizers, loop, unread=unread, **fields)
        return Reading(recipe, "optax", self.miniatures, self.took_part)


def _part(stage: OptaxStage) -> Part:
    return Part(stage.name, _flattened_arguments(stage.arguments))


def _flattened_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: item for name, value in arguments.items() for key, item in flattened(name, value).items()}


def _schedule_parts(schedules: list[Any]) -> list[Part]:
    """Each of these schedules once, followed by those that it is made of."""
    parts, seen = [], set()
    waiting = list(reversed(schedules))
    while waiting:
        schedule = waiting.pop()
        schedule = schedule.schedule if isinstance(schedule, ScaledSchedule) else schedule
        if id(schedule) in seen:
            continue
        seen.add(id(schedule))
        if call := call_of(schedule):
            parts.append(Part(call.name, _flattened_arguments(call.arguments)))
            inner = call.arguments.get("schedules", [])
        else:
            function = schedule.func if isinstance(schedule, functools.partial) else schedule
            name = getattr(function, "__name__", type(function).__name__).strip("<>")
            parts.append(Part(name, constants_of(schedule)))
            inner = [value for value in _reachable_functions(function) if call_of(value)]
        waiting += reversed(inner)
    return parts


def _reachable_functions(function: Any) -> list[Any]:
    """The functions that a user's schedule may call."""
    if not inspect.isfunction(function):
        return [value for value in getattr(function, "__dict__", {}).values() if inspect.isfunction(value)]
    used = inspect.getclosurevars(function)
    return [
        value for value in (*used.nonlocals.values(), *used.globals.values()) if inspect.isfunction(value)
    ]
