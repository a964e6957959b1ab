"""Reads the recipe of Keras optimizers, from a script or from a factory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..reading import Curves, Miniature, Reading, plain_items
from ..recipe import DEFAULT_STEPS, Clip, ClipKind, Group, Horizon, Loop, Optimizer, Part, Recipe, Schedule
from ..scenario import Path
from ..tabulate import BETWEEN_SAMPLES, until_negative
from ..watch import lengths
from ..watch.traced_loop import LoopSummary
from . import rates
from .miniature import config_of, decays, miniature_of
from .weights import ModelWeight, key_of

_CLIPS: dict[str, ClipKind] = {
    "clipvalue": "value",
    "clipnorm": "tensor-norm",
    "global_clipnorm": "global-norm",
}
_AVERAGING = ("use_ema", "ema_momentum", "ema_overwrite_frequency")
_READ_APART = (
    *_CLIPS,
    *_AVERAGING,
    "gradient_accumulation_steps",
    "loss_scale_factor",
    "learning_rate",
    "lr",
)
_NO_MATHS = ("name", "jit_compile", "is_legacy_optimizer", "group_names", "mesh")
_MOST_BATCHES = 250_000
"""How far callbacks are followed. Each call of one takes microseconds."""


@dataclass
class TrainedOptimizer:
    """An optimizer that makes updates itself, with no wrapper around it."""

    optimizer: Any
    variables: list[Any]
    rate: float | None
    """Before any callback set it. None where a schedule gives it."""
    path: str = ""
    """What a script trains on. A factory's optimizer is measured on every path."""
    summary: LoopSummary = field(default_factory=LoopSummary)
    """The run of `fit`, or of the script's own loop."""
    sparse: bool | None = None
    """Whether a script was seen to give it a sparse gradient."""


@dataclass
class FitArguments:
    """What `fit` was given."""

    model: Any = None
    callbacks: list[Any] = field(default_factory=list)


def accumulation_of(optimizer: Any) -> int:
    return int(getattr(optimizer, "gradient_accumulation_steps", None) or 1)


def loss_scaling_of(wrapper: Any) -> Part:
    names = ("initial_scale", "dynamic_growth_steps", "dynamic")
    return Part(
        "LossScaleOptimizer", plain_items({n: getattr(wrapper, n) for n in names if hasattr(wrapper, n)})
    )


class KerasReader:
    """Gathers one recipe from the optimizers of some weights, and the callbacks beside them."""

    def __init__(self, adapter: Any, horizon: Horizon, weights: list[ModelWeight], fit: FitArguments) -> None:
        self.adapter, self.keras, self.horizon, self.weights = adapter, adapter.keras, horizon, weights
        self.fit = fit
        self.index = {key_of(weight.variable): index for index, weight in enumerate(weights)}
        self.setters = [callback for callback in fit.callbacks if rates.sets_the_rate(callback, self.keras)]
        self.unread: list[str] = []
        self.failure = ""
        """Why the callbacks could not be followed at all."""

    def read(
        self, trained: Sequence[TrainedOptimizer], loss_scaling: Part | None, stand_in: bool = False
    ) -> Reading:
        """The recipe of these optimizers. `loss_scaling` is that of a wrapper around them."""
        optimizers, miniatures = [], []
        for each, (schedule, curve) in zip(trained, self.schedules(trained)):
            optimizers.append(self.optimizer(each, schedule, curve))
            miniatures.append(self.miniature(each, optimizers[-1], curve, stand_in, len(trained) == 1))
            self.unread += each.summary.later
        tensors, loop = [weight.tensor for weight in self.weights], self.loop(trained, loss_scaling)
        unread = list(dict.fromkeys(self.unread))
        recipe = Recipe(self.adapter.framework, tensors, optimizers, loop, stand_in, unread=unread)
        took_part = [part for each in trained for part in (each.optimizer, rates.held_rate(each.optimizer))]
        return Reading(recipe, self.adapter.prefix, miniatures, [*took_part, *self.setters, self.fit.model])

    def indices(self, trained: TrainedOptimizer) -> list[int]:
        """Where its variables are in `weights`."""
        return [self.index[key_of(variable)] for variable in trained.variables]

    def miniature(
        self, trained: TrainedOptimizer, read: Optimizer, curve: np.ndarray, stand_in: bool, is_alone: bool
    ) -> Miniature:
        paths = self.adapter.paths()
        if trained.path == "default":
            paths = [Path("default", slow=True, mode="eager")]
        elif trained.path:
            paths = [Path(trained.path, traced=True, mode=trained.path)]
        sparse = trained.sparse
        if sparse is None:
            layers = [self.weights[index].tensor.layer for index in self.indices(trained)]
            sparse = stand_in or "embedding" in layers
        try:
            keeps_all = stand_in and is_alone
            return miniature_of(trained.optimizer, read, self.weights, curve, paths, keeps_all, sparse)
        except Exception as error:  # a class of the user's may raise anything
            self.unread.append(f"the update rule of {read.name}, which could not be made anew ({error})")
            return Miniature(None)

    def loop(self, trained: Sequence[TrainedOptimizer], loss_scaling: Part | None) -> Loop:
        """The length of the run, and the clipping, scaling and averaging that the optimizers do."""
        clips, averaging = [], []
        for each in trained:
            optimizer, covered = each.optimizer, sorted(self.indices(each)) if len(trained) > 1 else []
            for name, kind in _CLIPS.items():
                if limit := getattr(optimizer, name, None):
                    clips.append(Clip(kind, float(limit), covered))
            if getattr(optimizer, "use_ema", False):
                decay, frequency = optimizer.ema_momentum, optimizer.ema_overwrite_frequency
                averaging.append(Part("use_ema", {"decay": decay, "ema_overwrite_frequency": frequency}))
            if factor := getattr(optimizer, "loss_scale_factor", None):
                loss_scaling = Part("loss_scale_factor", {"scale": float(factor)})
        for callback in self.fit.callbacks:
            if type(callback).__name__ == "SwapEMAWeights":
                averaging += rates.parts_of(callback, self.keras)
        busiest = max(trained, key=lambda each: each.summary.calls)
        run, calls = busiest.summary, accumulation_of(busiest.optimizer)
        steps = run.calls_per_epoch // calls or self.horizon.steps_per_epoch
        return Loop(clips, 1.0, loss_scaling, averaging, run.calls // calls, run.epochs, steps)

    def updates(self, trained: TrainedOptimizer) -> int:
        """How far the schedule is followed."""
        run, horizon = trained.summary, self.horizon
        stated = run.calls // accumulation_of(trained.optimizer) or run.epochs * horizon.steps_per_epoch
        return stated or horizon.steps or DEFAULT_STEPS

    def schedules(self, trained: Sequence[TrainedOptimizer]) -> list[tuple[Schedule, np.ndarray]]:
        """For each optimizer, its schedule with no curves yet, and its rates."""
        settable = [each for each in trained if each.rate is not None]
        driven, rows = self.rehearse(settable) if self.setters and settable else (Schedule(), None)
        found = []
        for each in trained:
            held = rates.held_rate(each.optimizer)
            if each.rate is None:
                counts = self.counts(each.optimizer, self.updates(each))
                by_batch = accumulation_of(each.optimizer) > 1 and counts[0] > 0
                schedule = Schedule(rates.parts_of(held, self.keras), "micro-batch" if by_batch else "update")
                curve = rates.tabulate(held, counts, self.adapter)
                # A built-in schedule has no changes but those that its arguments state.
                if curve.is_sampled and not rates.is_built_in(held):
                    self.unread.append(BETWEEN_SAMPLES)
                found.append((schedule, curve.values if each.summary.calls else until_negative(curve.values)))
            elif each.summary.parts:
                found.append(self.set_by_hand(each))
            elif rows is None:
                found.append((driven, np.array([each.rate])))
            else:
                column = rows[:, [other is each for other in settable].index(True)]
                stride = (
                    1 if driven.advances == "epoch" else min(len(column), accumulation_of(each.optimizer))
                )
                found.append((driven, column[stride - 1 :: stride]))
            if each.rate is not None and callable(held):
                self.unread.append(f"later rates of {type(each.optimizer).__name__}, which a function gives")
        return found

    def set_by_hand(self, trained: TrainedOptimizer) -> tuple[Schedule, np.ndarray]:
        run, calls = trained.summary, accumulation_of(trained.optimizer)
        if run.rates is None:
            self.unread.append(f"the learning rate that the loop sets, because {run.unread}")
            return Schedule(run.parts, "update"), np.array([trained.rate])
        if run.by_epoch:
            return Schedule(run.parts, "epoch"), run.rates
        return Schedule(run.parts, "update"), run.rates[calls - 1 :: calls]

    def counts(self, optimizer: Any, updates: int) -> np.ndarray:
        """What the optimizer hands its schedule at each update. Releases differ under accumulation."""
        steps = accumulation_of(optimizer)
        if steps > 1:
            trial = self.keras.optimizers.SGD(
                self.adapter.table(np.arange(steps)), gradient_accumulation_steps=steps
            )
            getattr(trial, "_iterations", trial.iterations).assign(steps - 1)
            if float(trial.learning_rate):
                return np.arange(updates) * steps + steps - 1
        return np.arange(updates)

    def rehearse(self, settable: list[TrainedOptimizer]) -> tuple[Schedule, np.ndarray | None]:
        """The schedule that the callbacks make, and a row of rates for each epoch or batch."""
        parts = [part for callback in self.setters for part in rates.parts_of(callback, self.keras)]
        by_batch = any(rates.acts_on_batches(callback, self.keras) for callback in self.setters)
        first, calls = settable[0], accumulation_of(settable[0].optimizer)
        steps = first.summary.calls_per_epoch or self.horizon.steps_per_epoch * calls
        epochs = first.summary.epochs or lengths.epochs_to_follow(self.horizon.steps, steps // calls)
        wanted = self.updates(first) * calls if by_batch else epochs
        most = min(wanted, _MOST_BATCHES)
        optimizers, start = [each.optimizer for each in settable], [each.rate or 0.0 for each in settable]
        rehearsal = rates.DryFit(self.setters, self.fit.model, optimizers, start)
        names = " and ".join(type(callback).__name__ for callback in self.setters)
        try:
            rehearsal.run(epochs, steps, by_batch, most)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            is_past_a_table = isinstance(error, LookupError) and not first.summary.epochs and rehearsal.rates
            if not is_past_a_table:
                self.failure = f"{names} could not be driven ({reason})"
                self.unread.append(f"the later rates that {names} set ({reason})")
        if len(rehearsal.rates) == most < wanted:
            self.unread.append(f"the rates that {names} set after batch {most:,}")
        advances = "epoch" if not by_batch else "micro-batch" if calls > 1 else "update"
        schedule = Schedule(parts, advances, follows_metric=rehearsal.logs.was_read)  # type: ignore[arg-type]
        return schedule, np.array(rehearsal.rates) if rehearsal.rates else None

    def optimizer(self, trained: TrainedOptimizer, schedule: Schedule, curve: np.ndarray) -> Optimizer:
        optimizer, curves = trained.optimizer, Curves()
        peak, index = curves.add(curve)
        config = {k: v for k, v in config_of(optimizer).items() if k not in (*_READ_APART, *_NO_MATHS)}
        shared = {"lr": rates.number(peak), **plain_items(config)}
        groups: dict[str, Group] = {}
        for position, tensor in enumerate(self.indices(trained)):
            options = _options_of(optimizer, position, self.weights[tensor], shared, self.keras)
            if options is None:
                continue
            for name in [name for name, value in options.items() if callable(value)]:
                self.unread.append(f"later values of `{name}`, which a function of the port gives")
                options[name] = rates.number(options[name](0))
            following = {} if index is None else {"lr": index}
            groups.setdefault(repr(options), Group([], options, following)).tensors.append(tensor)
        stoppers = [c for c in self.fit.callbacks if isinstance(c, self.keras.callbacks.EarlyStopping)]
        return Optimizer(
            type(optimizer).__name__,
            list(groups.values()) or [Group([], shared)],
            trained.path or "default",
            wrappers=[part for callback in stoppers for part in rates.parts_of(callback, self.keras)],
            schedule=replace(schedule, curves=curves.curves),
            accumulation=accumulation_of(optimizer),
            averages=accumulation_of(optimizer) > 1,
        )


def _options_of(
    optimizer: Any, position: int, weight: ModelWeight, shared: dict[str, Any], keras: Any
) -> dict[str, Any] | None:
    """The options of one of an optimizer's variables, or None if it leaves that one alone."""
    options = dict(shared)
    if not decays(optimizer, weight.variable):
        options["weight_decay"] = 0.0
    if getattr(optimizer, "group_names", None):  # `optconform port` wrote it
        own = optimizer.options_of(position)
        if own is None:
            return None
        options.update(own, group=optimizer.group_names[position])
        if "lr_scale" in options:
            options["lr"] *= options.pop("lr_scale")
    for role, thing in ("regularizer", weight.regularizer), ("constraint", weight.variable.constraint):
        if thing is not None:
            part = rates.parts_of(thing, keras)[0]
            options[role] = part.name
            for name, value in part.arguments.items():
                options[f"{role}.{name}"] = rates.number(value) if type(value) is float else value
    return options
