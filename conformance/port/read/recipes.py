"""Reads a live recipe for porting: finds each optimizer's rule, and holds the whole run against it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from optconform.errors import BadInput
from optconform.probing import probes
from optconform.probing.identify import identify
from optconform.probing.judge import Trial
from optconform.probing.roles import CLIPS, Binding
from optconform.reference.bounded import PRECISIONS
from optconform.reference.engine import OFF
from optconform.reference.traits import TRAITS
from optconform.reports.summary import few
from optconform.running.notes import Notes

from . import coverage, lookups
from .clipping import Clipping
from .driving import Driver, Expectation
from .inputs import ProofInputs, steps_to_verify
from .logs import Log
from .original import Identified, Original, in_miniature
from .series import OptionSeries, Place, hold_against
from .sources import Source
from .treatments import Method, Treatment
from .values import Fitter, Value

_MOVERS = {"lr", "weight_decay"}
_SIEVE = 64
"""The rules that fail within this many steps need not predict the whole run."""


class NoRule(Exception):
    """No known rule accounts for one of the recipe's optimizers. The message is a sentence."""


def read(
    source: Source, steps: int, epoch: int, log: Log | None = None, verify_all: bool = False
) -> Original:
    """The recipe over `steps` updates. Raises `NoRule`, `BadInput`, or `Failed` if it cannot be run."""
    recipe = source.recipe
    places = {
        index: (number, position)
        for number, optimizer in enumerate(recipe.optimizers)
        for position, group in enumerate(optimizer.groups)
        for index in group.tensors
        if recipe.tensors[index].trainable
    }
    series, log_notes, doubts = OptionSeries(recipe, steps, epoch), list[str](), list[str]()
    if log:
        reading = hold_against(log, series, list(dict.fromkeys(places.values())))
        series, log_notes, doubts = reading.series, reading.notes, reading.doubts
    elif any(optimizer.schedule.follows_metric for optimizer in recipe.optimizers):
        raise BadInput("The schedule follows a metric. Give the learning rates of a run with --lr-file.")
    used = sorted({number for number, _ in places.values()})
    bindings = {number: _binding(source, number) for number in used}
    values = _values(series, bindings, set(places.values()))

    moving = {index for index, place in places.items() if values[place]["lr"]}
    if not moving:
        raise NoRule("The recipe never moves its parameters in these steps, so there is no rule to port.")
    clipping = coverage.carried_clipping(recipe, moving)
    # A tensor with a learning rate of 0 is as good as frozen, unless its gradient counts in a norm.
    counted = {index for clip in recipe.loop.clips for index in clip.tensors or places}
    trained = moving | (counted if clipping and clipping.kind == "global-norm" else set())

    def kind(index: int) -> object:
        if index in moving:
            return (places[index][0], *values[places[index]].values())
        return index in trained

    sample = _sample(source, used, [kind(index) for index in range(len(recipe.tensors))])
    curves = {value.curve for own in values.values() for value in own.values() if value.curve}
    cost = len(sample) * recipe.optimizers[0].accumulation
    counts = np.arange(steps) if verify_all else steps_to_verify(steps, curves, cost)
    inputs = ProofInputs.varied(counts, [t.shape for t in in_miniature([recipe.tensors[i] for i in sample])])
    clipped = inputs.clipped(
        clipping, [position for position, index in enumerate(sample) if index in trained]
    )

    optimizers: dict[int, Identified] = {}
    notes: list[str] = []
    lost = list(coverage.of_loop(recipe, clipping, places))
    for number, binding in bindings.items():
        own = {at: places[i] for at, i in enumerate(sample) if i in places and places[i][0] == number}
        miniature = [sample.index(index) for index in source.miniatures[number]]
        subject = source.subjects[number]
        assert subject
        # A miniature may have a frozen tensor, which is in no group.
        driver = Driver(subject, series, [own.get(at) for at in miniature], number)
        optimizers[number], misfit = _identified(driver, binding, miniature, own, clipped, clipping)
        in_norm = [at for at, index in enumerate(source.miniatures[number]) if index in trained]
        if not misfit and clipping and not _clips_as_read(optimizers[number], inputs, clipping, in_norm):
            misfit = "It does not clip its gradients as its options say."
        doubts += [f"{recipe.optimizers[number].name}: {misfit}"] if misfit else []
        lost += coverage.of_optimizer(recipe.optimizers[number], binding)
        lookup = lookups.examine(recipe, driver, inputs.of(miniature))
        lost, notes = [*lost, *lookup.lost], [*notes, *lookup.notes]

    by_place = _treatments(optimizers, values)
    usual = by_place[places[min(moving)]]
    still = Treatment(
        usual.method, {**usual.values, **dict.fromkeys(usual.values.keys() & _MOVERS, Value(0.0))}
    )
    treatments = [
        by_place[places[index]] if index in moving else still if index in trained else None
        for index in range(len(recipe.tensors))
    ]
    doubts += [f"Not read: {part}." for part in recipe.unread]
    found = list(optimizers.values())
    return Original(
        series,
        treatments,
        clipping,
        sample,
        inputs,
        found,
        list(dict.fromkeys(lost)),
        doubts,
        notes,
        log_notes,
    )


def _binding(source: Source, number: int) -> Binding:
    """How one optimizer is a member of a family, by the probe that `run` uses."""
    subject, optimizer = source.subjects[number], source.recipe.optimizers[number]
    if not subject:
        raise NoRule(f"{optimizer.name} could not be driven: {few(source.recipe.unread)}.")
    notes = Notes(subject.name)
    binding = identify(
        subject, notes, paths=subject.paths[:1], dtypes=["float32"], wanted=[probes.MAIN]
    ).binding
    if subject.interruptions:
        raise subject.interruptions[0]
    if binding:
        return binding
    if failures := [finding.detail for finding in notes.findings if finding.failure]:
        raise NoRule(f"{optimizer.name} cannot take a plain step ({failures[0]}).")
    unread = f" Not read: {few(source.recipe.unread)}." if source.recipe.unread else ""
    raise NoRule(f"No known rule accounts for the steps of {optimizer.name}.{unread}")


def _values(
    series: OptionSeries, bindings: Mapping[int, Binding], places: set[Place]
) -> dict[Place, dict[str, Value]]:
    """Each group's hyperparameters by role, as formulas."""
    fitter, found = Fitter(series.steps, series.epoch), {}
    # The largest comes first, so that the curves have its numbers and the others are fractions of it.
    for place in sorted(sorted(places), key=lambda place: -np.abs(series(place, "lr")).max()):
        binding = bindings[place[0]]
        own = {role: fitter(series(place, name)) for role, name in {"lr": "lr", **binding.names}.items()}
        own |= {role: Value(float(value)) for role, value in binding.built_in.items()}
        if "eps" in binding.family.roles:
            own.setdefault("eps", Value(0.0))
        found[place] = own
    return found


def _sample(source: Source, used: Sequence[int], kinds: Sequence[object]) -> list[int]:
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


def _identified(
    driver: Driver,
    binding: Binding,
    miniature: list[int],
    places: dict[int, Place],
    inputs: ProofInputs,
    clipping: Clipping | None,
) -> tuple[Identified, str]:
    """The answers that fit the whole run, with nothing; or the nearest ones, with where they fail."""
    own = inputs.of(miniature)
    theta, expectation = driver.play(own), Expectation(binding, driver.series, driver.places, own)
    # What matters in one of its groups matters, even if that group is beyond the miniature.
    everywhere = Expectation(binding, driver.series, list(places.values()), inputs.of(list(places)))
    choices, batches = everywhere.choices(), driver.series.recipe.optimizers[driver.number].accumulation

    def trial(steps: int, choices: Mapping[str, Sequence[str]], precision: str) -> Trial:
        first = own.first(steps)
        gradients = first.bounded_gradients(PRECISIONS[precision], bool(clipping), batches)
        return Trial(theta[:steps], choices, lambda answers: expectation(answers, first.thetas, gradients))

    for precision in ("float64", "float32"):
        found = trial(_SIEVE, choices, precision)
        if found.fitting and len(theta) > _SIEVE:
            found = trial(len(theta), {trait: found.open_answers(trait) for trait in choices}, precision)
        if found.fitting:
            break
    fitting = [answers for answers, fit in found.candidates if fit.fits or fit is found.best]
    fitting = [answers for answers in fitting if "ignored" not in answers.values()] or fitting
    misfit = "" if found.fitting else f"No known rule accounts for step {own.counts[found.best.step] + 1:,}."
    flags = [role for role, on in everywhere.flags.items() if on]
    ignored = {TRAITS[trait].needs for trait, answer in fitting[0].items() if answer == "ignored"}
    method = Method(binding.family, tuple(sorted(set(flags) - ignored)), tuple(fitting))
    return Identified(driver, binding, method, precision, miniature, places, theta), misfit


def _clips_as_read(
    optimizer: Identified, inputs: ProofInputs, clipping: Clipping, counted: Sequence[int]
) -> bool:
    """Whether an optimizer with a limit among its own options applies it to the gradients, and just so."""
    driver = optimizer.driver
    if not any(driver.subject.info.options.get(name) for name in CLIPS):
        return True
    own = inputs.of(optimizer.miniature)
    raw = ProofInputs.steady(own.counts[:16], own.shapes)
    raw = replace(
        raw, gradients=raw.gradients * clipping.limit * np.geomspace(0.01, 100, len(raw.counts))[:, None]
    )
    clipped = raw.clipped(clipping, counted)
    return np.allclose(driver.play(raw), driver.play(clipped), rtol=1e-5, atol=0)


def _treatments(
    optimizers: Mapping[int, Identified], values: Mapping[Place, Mapping[str, Value]]
) -> dict[Place, Treatment]:
    """Each group's treatment. Groups of one optimizer that have the same values share one."""
    found = {}
    for number, optimizer in optimizers.items():
        own = {place: each for place, each in values.items() if place[0] == number}
        answers = optimizer.method.fitting[0]
        ignored = {TRAITS[trait].needs for trait, answer in answers.items() if answer == "ignored"}
        roles = [
            role
            for role in dict.fromkeys(["lr", *optimizer.binding.family.roles, "weight_decay"])
            if role not in ignored
            and not isinstance(OFF.get(role), bool)
            and any(role in each and (role not in OFF or each[role]) for each in own.values())
        ]
        shared: dict[tuple[Value, ...], Treatment] = {}
        for place, each in own.items():
            kept = {role: each[role] for role in roles}
            found[place] = shared.setdefault(tuple(kept.values()), Treatment(optimizer.method, kept))
    return found
