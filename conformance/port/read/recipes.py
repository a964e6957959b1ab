"""Reads a live recipe for porting: finds each optimizer's rule, and checks the whole run against it."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from optconform.adapters.recipe import Recipe
from optconform.errors import BadInput
from optconform.probing.roles import Binding
from optconform.reference.engine import OFF

from . import coverage, lookups, rules
from .curves import MOST_STEPS
from .driving import Driver
from .inputs import ProofInputs, steps_to_verify
from .logs import Log
from .original import IdentifiedOptimizer, Original, in_miniature
from .rules import NoRule
from .series import GroupKey, LogReading, OptionSeries, check_against_log
from .sources import Source
from .treatments import Treatment
from .values import Fitter, Value

_MOVING_ROLES = {"lr", "weight_decay"}
"""With these at 0, a tensor does not move."""


def read(
    source: Source, steps: int, epoch: int, log: Log | None = None, verify_all: bool = False
) -> Original:
    """The recipe over `steps` updates. Raises `NoRule`, `BadInput`, or `Failed` if it cannot be run."""
    recipe, group_keys = source.recipe, _group_keys(source.recipe)
    reading = _series(recipe, steps, epoch, log, list(dict.fromkeys(group_keys.values())))
    series, doubts = reading.series, list(reading.doubts)
    used = sorted({number for number, _ in group_keys.values()})
    bindings = {number: rules.find_binding(source, number) for number in used}
    values = _values(series, bindings, set(group_keys.values()))

    moving = {index for index, key in group_keys.items() if values[key]["lr"]}
    if not moving:
        raise NoRule("The recipe never moves its parameters in these steps, so there is no rule to port.")
    clipping, trained = coverage.carried_clipping(recipe, moving), set(moving)
    # A tensor with a learning rate of 0 is as good as frozen, unless its gradient counts in a norm.
    if clipping and clipping.kind == "global-norm":
        trained |= {index for clip in recipe.loop.clips for index in clip.tensors or group_keys}

    def kind(index: int) -> object:
        if index not in moving:
            return index in trained
        number, _ = key = group_keys[index]
        return (number, *values[key].values())

    sample = _sample(source, used, [kind(index) for index in range(len(recipe.tensors))])
    curves = {value.curve for own in values.values() for value in own.values() if value.curve}
    cost = len(sample) * recipe.optimizers[0].accumulation
    counts = np.arange(steps) if verify_all else steps_to_verify(steps, curves, cost)
    inputs = ProofInputs.varied(counts, [t.shape for t in in_miniature([recipe.tensors[i] for i in sample])])
    clipped = inputs.clipped(clipping, [at for at, index in enumerate(sample) if index in trained])

    optimizers: dict[int, IdentifiedOptimizer] = {}
    lost, notes = list(coverage.of_loop(recipe, clipping, group_keys)), list[str]()
    sampled_keys = {at: group_keys[index] for at, index in enumerate(sample) if index in group_keys}
    for number, binding in bindings.items():
        own = {at: (owner, group) for at, (owner, group) in sampled_keys.items() if owner == number}
        miniature = [sample.index(index) for index in source.miniatures[number]]
        subject = source.subjects[number]
        assert subject
        # A miniature may have a frozen tensor, which is in no group.
        driver = Driver(subject, series, [own.get(at) for at in miniature], number)
        optimizers[number], misfit = rules.identify_over_run(
            driver, binding, miniature, own, clipped, clipping
        )
        in_norm = [at for at, index in enumerate(source.miniatures[number]) if index in trained]
        if not misfit and clipping and not rules.clips_as_read(optimizers[number], inputs, clipping, in_norm):
            misfit = "It does not clip its gradients as its options say."
        if misfit:
            doubts.append(f"{recipe.optimizers[number].name}: {misfit}")
        lookup = lookups.examine(recipe, driver, inputs.of(miniature))
        lost += [*coverage.of_optimizer(recipe.optimizers[number], binding), *lookup.lost]
        notes += lookup.notes

    by_group = _treatments(optimizers, values)
    by_tensor = dict.fromkeys(trained, _standing_still(by_group[group_keys[min(moving)]]))
    by_tensor |= {index: by_group[group_keys[index]] for index in moving}
    return Original(
        series=series,
        treatments=[by_tensor.get(index) for index in range(len(recipe.tensors))],
        clipping=clipping,
        sample=sample,
        inputs=inputs,
        optimizers=list(optimizers.values()),
        lost=list(dict.fromkeys(lost)),
        doubts=[*doubts, *(f"Not read: {part}." for part in recipe.unread)],
        notes=notes,
        log_notes=reading.notes,
    )


def _group_keys(recipe: Recipe) -> dict[int, GroupKey]:
    """The group of each tensor that is trainable and in one."""
    found: dict[int, GroupKey] = {}
    for number, optimizer in enumerate(recipe.optimizers):
        for position, group in enumerate(optimizer.groups):
            found |= {index: (number, position) for index in group.tensors if recipe.tensors[index].trainable}
    return found


def _series(recipe: Recipe, steps: int, epoch: int, log: Log | None, groups: list[GroupKey]) -> LogReading:
    if steps > MOST_STEPS:
        raise BadInput(
            f"The run has {steps:,} steps, over the limit of {MOST_STEPS:,}. Give fewer with --steps."
        )
    series = OptionSeries(recipe, steps, epoch)
    if log:
        return check_against_log(log, series, groups)
    if any(optimizer.schedule.follows_metric for optimizer in recipe.optimizers):
        raise BadInput("The schedule follows a metric. Give the learning rates of a run with --lr-file.")
    return LogReading(series, [], [])


def _standing_still(usual: Treatment) -> Treatment:
    zeros = dict.fromkeys(usual.values.keys() & _MOVING_ROLES, Value(0.0))
    return Treatment(usual.method, {**usual.values, **zeros})


def _values(
    series: OptionSeries, bindings: Mapping[int, Binding], group_keys: set[GroupKey]
) -> dict[GroupKey, dict[str, Value]]:
    """Each group's hyperparameters by role, as formulas."""
    fitter, found = Fitter(series.steps, series.epoch), {}
    # The largest comes first, so that the curves have its numbers and the others are fractions of it.
    for key in sorted(sorted(group_keys), key=lambda key: -np.abs(series(key, "lr")).max()):
        binding = bindings[key[0]]
        own = {role: fitter(series(key, name)) for role, name in {"lr": "lr", **binding.names}.items()}
        own |= {role: Value(float(value)) for role, value in binding.built_in.items()}
        if "eps" in binding.family.roles:
            own.setdefault("eps", Value(0.0))
        found[key] = own
    return found


def _sample(source: Source, used: Sequence[int], kinds: Sequence[object]) -> list[int]:
    """`Original.sample`. `kinds` tells apart the tensors that are trained differently."""
    sample = list(dict.fromkeys(index for number in used for index in source.miniatures[number]))
    seen = {(kinds[index], source.recipe.tensors[index].layer == "embedding") for index in sample}
    for index, tensor in enumerate(source.recipe.tensors):
        if (key := (kinds[index], tensor.layer == "embedding")) not in seen:
            seen.add(key)
            sample.append(index)
    # In a tree of parameters, only a layer's tensor of the highest rank shows what kind of layer it is.
    tensors, layers = source.recipe.tensors, dict[str, list[int]]()
    for index, tensor in enumerate(tensors):
        layers.setdefault(re.sub(r"[^./]*$", "", tensor.name), []).append(index)
    for layer, own in layers.items():
        highest = max(own, key=lambda index: (len(tensors[index].shape), index in sample))
        if layer and highest not in sample and any(index in sample for index in own):
            sample.append(highest)
    return sample


def _treatments(
    optimizers: Mapping[int, IdentifiedOptimizer], values: Mapping[GroupKey, Mapping[str, Value]]
) -> dict[GroupKey, Treatment]:
    """Each group's treatment. Groups of one optimizer that have the same values share one."""
    found = {}
    for number, optimizer in optimizers.items():
        own = {key: each for key, each in values.items() if key[0] == number}
        ignored, roles = rules.ignored_roles(optimizer.method.fitting[0]), []
        for role in dict.fromkeys(["lr", *optimizer.binding.family.roles, "weight_decay"]):
            is_flag = isinstance(OFF.get(role), bool)
            is_on = any(role in each and (role not in OFF or each[role]) for each in own.values())
            if is_on and not is_flag and role not in ignored:
                roles.append(role)
        shared: dict[tuple[Value, ...], Treatment] = {}
        for key, each in own.items():
            kept = {role: each[role] for role in roles}
            found[key] = shared.setdefault(tuple(kept.values()), Treatment(optimizer.method, kept))
    return found
