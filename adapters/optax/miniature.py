"""One optimizer of an optax recipe over a few small tensors, for the probes and recordings."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..base import Factory
from ..scenario import Info, Path, Scenario, Trajectory, Unsupported
from ..tabulate import Tabulated, sampled
from ..watch.traced_loop import LoopSummary
from . import calls
from .layout import Layout, TensorGroup
from .runs import OptaxRun
from .stages import Rebuilder

_COMPILED_ABOVE = 100
"""A scenario with more steps than this is compiled whole."""


def tabulate(schedule: Any, steps: Any) -> Tabulated:
    """A schedule's values at these steps."""
    try:
        return Tabulated(np.asarray(jax.jit(jax.vmap(schedule))(np.asarray(steps, "int32")), float))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it branches in Python
        return sampled(lambda index: schedule(int(steps[index])), len(steps))


def values_of(layout: Layout, group: TensorGroup, steps: int, known: dict[Any, Tabulated]) -> dict[str, Any]:
    """A group's options and `lr`. One that follows a schedule has a value for each of `steps` updates.

    `known` keeps the schedules that have been followed that far.
    """

    def curve(schedule: Any, stride: int = 1) -> np.ndarray:
        if (id(schedule), stride) not in known:
            known[id(schedule), stride] = tabulate(schedule, np.arange(steps) * stride + stride - 1)
        return known[id(schedule), stride].values

    rate: Any = group.constant
    for factor in group.factors:
        if callable(factor.value):
            counts_calls = "MultiSteps" not in factor.stage.within
            rate = rate * curve(factor.value, layout.accumulation if counts_calls else 1)
    return {"lr": rate, **{name: curve(v) if callable(v) else v for name, v in group.options.items()}}


@dataclass(frozen=True, eq=False)
class OptaxMiniature(Factory):
    """`function` is the user's transformation."""

    layout: Layout
    members: list[TensorGroup]
    kept: list[int]
    paths: list[Path]
    peaks: list[float]
    """The largest learning rate of each small tensor."""
    is_scheduled: bool = True
    """If not, each learning rate stays at its peak."""
    by_hand: LoopSummary | None = None
    """Where the loop sets the learning rate, what it sets."""
    compiled: dict[Any, Any] = field(default_factory=dict)
    curves: dict[Any, Tabulated] = field(default_factory=dict)

    @functools.cached_property
    def groups(self) -> list[TensorGroup | None]:
        """The group of each small tensor."""
        return [next((g for g in self.members if index in g.tensors), None) for index in self.kept]

    def settings(self, steps: int) -> dict[str, np.ndarray]:
        """`Trajectory.settings`."""
        lengths = [len(curve.values) for curve in self.curves.values()]
        if any(length < steps for length in lengths):
            self.curves.clear()
        length = max([steps, *lengths])
        columns = []
        for group, peak in zip(self.groups, self.peaks):
            values = values_of(self.layout, group, length, self.curves) if group else {}
            if not self.is_scheduled:
                values["lr"] = peak
            for stage in group.clips if group else ():
                values.update(stage.arguments)
            columns.append({k: v for k, v in values.items() if isinstance(v, (int, float, np.ndarray))})
        fullest = max(columns, key=len)
        usual = {**fullest, "weight_decay": 0, "momentum": 0, "lr": 0}
        return {
            name: np.column_stack(
                [np.resize(np.array(own.get(name, usual.get(name, 0)), float), steps) for own in columns]
            )
            for name in dict.fromkeys(name for own in columns for name in own)
        }

    def describe(self) -> Info:
        flags = {name for g in self.members for name, value in g.options.items() if isinstance(value, bool)}
        options = {
            name: bool(block.any()) if name in flags else block.max().item()
            for name, block in self.settings(1).items()
        }
        ranks = [self.layout.tree.blanks[index].ndim for index in self.kept]
        return Info(
            "recipe",
            "optax",
            options,
            self.paths,
            ["leaves"],
            rate="lr",
            ranks=ranks,
            peak_rate=max(map(abs, self.peaks)),
            stepped=bool(self.by_hand and self.by_hand.by_epoch),
        )

    def start(self, scenario: Scenario) -> MiniatureRun:
        if scenario.lr is None and self.by_hand and self.by_hand.rates is not None:
            steps = np.array(scenario.clock) // (scenario.period if self.by_hand.by_epoch else 1)
            rates = self.by_hand.rates[np.minimum(steps, len(self.by_hand.rates) - 1)]
            scenario = replace(scenario, lr=rates / np.abs(self.by_hand.rates).max(), shares=self.peaks)
        if scenario.missing:
            raise Unsupported("optax needs a gradient for every tensor")
        if scenario.overflows and self.layout.accumulation > 1:
            raise Unsupported("it would skip a batch, and not an update")
        return MiniatureRun(self, scenario)

    def unscheduled(self) -> OptaxMiniature | None:
        """`Miniature.unscheduled`."""
        try:
            self.overrides(None, self.peaks)
        except Unsupported:
            return None
        return replace(self, is_scheduled=False, by_hand=None, compiled={})

    def overrides(self, rate: Any, shares: list[float]) -> dict[tuple[Any, str], Any]:
        """`Rebuilder.overrides` that give each tensor its share of `rate`, which is a schedule.

        A group's learning rate is a product of factors, and groups may have a factor in common. The first
        factor that no earlier group has fixed takes what is missing of the share.
        """
        constants: dict[tuple[Any, str], float] = {}
        following = set()
        for group, share in zip(self.groups, shares or [1.0] * len(self.kept)):
            if group is None:
                continue  # it is frozen
            if not group.factors or any(factor.stage.is_own for factor in group.factors):
                raise Unsupported("its rate cannot be set from outside")
            missing, has_rate = share, False
            for factor in group.factors:
                source = factor.stage.source(factor.argument)
                key = source.owner, source.argument
                sign = -factor.sign if factor is group.factors[0] else factor.sign
                if key not in constants:
                    constants[key] = sign * missing / source.factor
                    if not has_rate:
                        following.add(key)
                missing = missing / (sign * constants[key] * source.factor) if constants[key] else 1.0
                has_rate = has_rate or key in following
            if share and not np.isclose(missing, 1):
                raise Unsupported("its groups' rates cannot be set apart")
        return {
            key: functools.partial(_times, constant, rate if key in following else None)
            for key, constant in constants.items()
        }


def _times(constant: float, schedule: Any, step: Any) -> Any:
    return constant * schedule(step) if schedule else constant


class MiniatureRun(OptaxRun):
    """A step is one update, however many calls the transformation accumulates."""

    target: OptaxMiniature

    def __init__(self, target: OptaxMiniature, scenario: Scenario) -> None:
        self.order = np.argsort(np.argsort(target.kept))
        injects = any(stage.injected for stage in target.layout.stages)
        self.context = calls.recording if injects else contextlib.nullcontext
        with self.context():
            super().__init__(target, scenario)
        if scenario.scheduled:
            self.now["rates"] = jnp.asarray(scenario.lr)
        if scenario.path == "jit":
            key = scenario.dtype, scenario.lr is None, scenario.scheduled, bool(scenario.overflows)
            self.update = target.compiled.setdefault((*key, *scenario.shares), self.update)
        if scenario.counts is None:
            steps = np.arange(scenario.steps)
            counted = steps - np.searchsorted(scenario.overflows, steps)
            self.schedules = {name: block[counted] for name, block in target.settings(len(steps)).items()}
            if scenario.lr is not None:
                del self.schedules["lr"]
            if scenario.lr is not None and scenario.shares:
                self.schedules["lr"] = np.outer(scenario.lr, scenario.shares)

    def make(self, now: dict[str, Any]) -> Any:
        scenario, target, overrides = self.scenario, self.target, {}
        if scenario.scheduled:
            overrides = target.overrides(lambda count: now.get("rates", jnp.ones(1))[count], scenario.shares)
        elif scenario.lr is not None:
            overrides = target.overrides(
                lambda _: jnp.asarray(now.get("lr", 1.0), self.dtype), scenario.shares
            )
        elif not target.is_scheduled:
            overrides = target.overrides(lambda _: 1.0, target.peaks)
        made = Rebuilder(target.layout.tree, target.kept, overrides)(target.function)
        return optax.apply_if_finite(made, 2**30) if scenario.overflows else made

    def tree(self, tensors: list[Any]) -> Any:
        return self.target.layout.tree.holding(dict(zip(self.target.kept, tensors)))

    def read(self) -> list[np.ndarray]:
        leaves = jax.tree_util.tree_leaves(self.params.fast if self.paired else self.params)
        return [np.asarray(leaves[position]) for position in self.order]

    def updated(self, gradients: Any, state: Any, params: Any, now: dict[str, Any]) -> Any:
        layout, once = self.target.layout, super().updated
        if layout.accumulation == 1:
            return once(gradients, state, params, now)
        # The parts differ, so that an update from only one of them shows. Their mean, or sum, is exact.
        others = layout.accumulation - 2
        weights = [2.0, 0.0] + [1.0] * others if layout.averages else [0.5, 0.5] + [0.0] * others

        def call(carried: Any, weight: Any) -> Any:
            part = jax.tree_util.tree_map(lambda gradient: gradient * weight, gradients)
            return once(part, carried[1], carried[0], now), None

        return jax.lax.scan(call, (params, state), jnp.array(weights, self.dtype))[0]

    def loop(self) -> None:
        scenario = self.scenario
        events = [scenario.resume, scenario.jump, scenario.overflows, scenario.rows, scenario.scheduled]
        has_events = any(events) or scenario.curvature is not None or self.paired
        if scenario.path != "jit" or scenario.steps <= _COMPILED_ABOVE or has_events:
            super().loop()
        else:
            self.loop_in_one_call()

    def loop_in_one_call(self) -> None:
        scenario, lanes = self.scenario, self.scenario.lanes
        starts = np.cumsum([math.prod(shape) for shape in scenario.shapes])[:-1]

        def tensors(row: Any) -> Any:
            parts = jnp.split((row if lanes is None else row[lanes]).astype(self.dtype), starts)
            return self.tree([part.reshape(shape) for part, shape in zip(parts, scenario.shapes)])

        def step(carried: Any, inputs: Any) -> Any:
            (params, self.state), (theta, gradient, rate, gap) = carried, inputs
            self.jump(gap)
            params = params if theta is None else tensors(theta)
            now = {} if rate is None else {"lr": rate}
            params, state = self.updated(tensors(gradient), self.state, params, now)
            leaves = jax.tree_util.tree_leaves(params)
            return (params, state), jnp.concatenate([leaves[position].ravel() for position in self.order])

        gaps = np.diff(scenario.clock, prepend=scenario.clock[0] - 1).astype("int32") - 1
        inputs = scenario.thetas, scenario.gradients, scenario.lr, gaps
        self.thetas = np.asarray(jax.lax.scan(step, (self.params, self.state), inputs)[1])  # type: ignore[assignment]

    def restart(self, scenario: Scenario) -> bool:
        return False  # a new run finds the compiled step in its target

    def rates(self) -> dict[str, np.ndarray]:
        return {**self.target.settings(self.scenario.steps), **self.schedules}

    def play(self) -> Trajectory:
        with self.context():
            return super().play()
