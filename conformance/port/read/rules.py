"""Finds the update rule that accounts for the steps of one optimizer of a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from optconform.probing import probes
from optconform.probing.identify import identify
from optconform.probing.judge import Trial
from optconform.probing.roles import CLIPS, Binding
from optconform.reference.bounded import PRECISIONS
from optconform.reference.traits import TRAITS
from optconform.reports.summary import few
from optconform.running.notes import Notes

from .clipping import Clipping
from .driving import Driver, Expectation
from .inputs import ProofInputs
from .original import IdentifiedOptimizer
from .series import GroupKey
from .sources import Source
from .treatments import IdentifiedRule

_FIRST_STEPS = 64
"""Only the variants of a rule that fit this many steps are tried on the whole run."""


class NoRule(Exception):
    """No known rule accounts for one of the recipe's optimizers. The message is a sentence."""


def find_binding(source: Source, number: int) -> Binding:
    """The family of one optimizer, and which option plays which role, by the probe that `run` uses."""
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


def identify_over_run(
    driver: Driver,
    binding: Binding,
    miniature: list[int],
    group_keys: dict[int, GroupKey],
    inputs: ProofInputs,
    clipping: Clipping | None,
) -> tuple[IdentifiedOptimizer, str]:
    """The optimizer with the variants of its rule that fit the run. If none does, a sentence says where."""
    own = inputs.of(miniature)
    theta, expectation = driver.play(own), Expectation(binding, driver.series, driver.group_keys, own)
    # What matters in one of its groups matters, even if that group is beyond the miniature.
    everywhere = Expectation(binding, driver.series, list(group_keys.values()), inputs.of(list(group_keys)))
    choices, batches = everywhere.choices(), driver.series.recipe.optimizers[driver.number].accumulation

    def trial(steps: int, choices: Mapping[str, Sequence[str]], precision: str) -> Trial:
        first = own.first(steps)
        gradients = first.bounded_gradients(PRECISIONS[precision], bool(clipping), batches)
        return Trial(theta[:steps], choices, lambda answers: expectation(answers, first.thetas, gradients))

    for precision in ("float64", "float32"):
        found = trial(_FIRST_STEPS, choices, precision)
        if found.fitting and len(theta) > _FIRST_STEPS:
            found = trial(len(theta), {trait: found.open_answers(trait) for trait in choices}, precision)
        if found.fitting:
            break
    fitting = [answers for answers, fit in found.candidates if fit.fits or fit is found.best]
    fitting = [answers for answers in fitting if "ignored" not in answers.values()] or fitting
    misfit = "" if found.fitting else f"No known rule accounts for step {own.counts[found.best.step] + 1:,}."
    flags = [role for role, on in everywhere.flags.items() if on]
    method = IdentifiedRule(
        binding.family, tuple(sorted(set(flags) - ignored_roles(fitting[0]))), tuple(fitting)
    )
    return IdentifiedOptimizer(driver, binding, method, precision, miniature, group_keys, theta), misfit


def ignored_roles(answers: Mapping[str, str]) -> set[str]:
    """The options that an optimizer accepts, but was seen not to use."""
    return {TRAITS[trait].needs for trait, answer in answers.items() if answer == "ignored"}


def clips_as_read(
    optimizer: IdentifiedOptimizer, inputs: ProofInputs, clipping: Clipping, counted: Sequence[int]
) -> bool:
    """Whether an optimizer with a limit among its own options clips as that option says."""
    driver = optimizer.driver
    if not any(driver.subject.info.options.get(name) for name in CLIPS):
        return True
    own = inputs.of(optimizer.miniature)
    raw = ProofInputs.steady(own.counts[:16], own.shapes)
    sizes = clipping.limit * np.geomspace(0.01, 100, len(raw.counts))
    raw = replace(raw, gradients=raw.gradients * sizes[:, None])
    clipped = raw.clipped(clipping, counted)
    return np.allclose(driver.play(raw), driver.play(clipped), rtol=1e-5, atol=0)
