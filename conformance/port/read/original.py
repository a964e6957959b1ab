"""Runs the recipe in its own framework, and finds the rules that account for every step of it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optconform.probing.family import FamilySearch
from optconform.probing.judge import Answers, Fit
from optconform.probing.roles import ALIASES, Binding
from optconform.reference.bounded import value_of
from optconform.reference.engine import Family, Rule
from optconform.reference.traits import TRAITS
from optconform.running.notes import Notes
from optconform.running.workers import Failed

from . import clipping
from .course import Course, counts_for
from .recipe import Recipe

FAMILIES = ("sgd", "adam")
"""Those that can be ported."""
_SIEVE = (4, 64)
"""The rules that fail within this many steps need not predict the whole run."""
_USUAL = {name for role in ALIASES.keys() - {"rho"} for name in ALIASES[role]}
_GENTLE = 1e-7
_BOOKKEEPING = {
    *("foreach", "fused", "capturable", "differentiable", "use_locking", "jit_compile", "verbose"),
    *("use_own_namescope_for_non_slot_vars", "mask_compatible_extra_args", "ema_momentum"),
    *("initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr", "step", "t", "count"),
    *("decoupled_weight_decay", "bias_correction_mu", "bias_correction_nu"),
}
"""Options that choose how a step executes, a scheduler's notes, and switches whose effect is measured."""


@dataclass(frozen=True)
class Original:
    """The recipe as it ran."""

    recipe: Recipe
    course: Course
    theta: np.ndarray
    binding: Binding | None = None
    """None if no rule fits."""
    fitting: tuple[Answers, ...] = ()
    """Every combination of answers that fits. With this recipe's values they all take the same steps."""
    refusal: str = ""
    """What it raised instead of taking the steps."""

    @property
    def lost(self) -> list[str]:
        """Whatever is switched on and is no part of the rule."""
        info, clip = self.recipe.subject.info, self.course.clip
        used = {"lr", *_BOOKKEEPING, *(self.binding.names.values() if self.binding else _USUAL)}
        used |= {clip.option, *clipping.STAGES} if clip else set()
        peaks = {name: max(abs(value.peak) for value in each) for name, each in self.recipe.values.items()}
        on = [name for name in peaks if peaks[name] and name not in used]
        options = [
            f"{name}=True" if info.options.get(name) is True else f"{name}={peaks[name]:g}" for name in on
        ]
        return [extra for extra in info.extras if extra not in used] + options


def run(recipe: Recipe) -> Original:
    """The recipe's trajectory and its rule."""

    def play(course: Course) -> Original:
        return Original(recipe, course, course.play(recipe.subject, **recipe.driving(course.counts)))

    course = Course.over(counts_for(recipe))
    try:
        whole = play(course)
    except Failed as failure:
        if failure.stage != "step":
            raise
        return Original(recipe, course, course.thetas, refusal=str(failure))
    if "lr" not in recipe.blocks:
        return whole
    for clip in [None, *clipping.guesses(recipe)]:
        if (found := _identify(replace(whole, course=replace(whole.course, clip=clip)))).binding:
            return found
    # Tiny gradients pass through any other kind of clipping, and show the rule behind it.
    gentle = _identify(play(Course.over(whole.course.counts[:2000], _GENTLE)))
    found = replace(whole, binding=gentle.binding, fitting=gentle.fitting)
    return found if found.lost else whole


def _bindings(recipe: Recipe) -> Iterator[Binding]:
    """The families that can be ported come first. The others only let a refusal say what the rule is."""
    others: list[Binding] = []
    for binding in FamilySearch(recipe.subject, Notes(recipe.subject.name)).bindings():
        if not all(name in recipe.blocks for name in binding.names.values()):
            continue
        if binding.family.name in FAMILIES:
            yield from binding.variants()
        else:
            others += binding.variants()
    yield from others


def _choices(family: Family, hyper: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """The answers to each trait that these hyperparameters bring into play."""
    on = {"", *(role for role, value in hyper.items() if np.any(value_of(value)))}
    on |= {f"no-{role}" for role in ("momentum", "initial") if role not in on}
    for role, event in [("lr", "zero-rate"), ("momentum", "zero-momentum")]:
        if (
            role in on
            and np.ndim(block := hyper[role].value)
            and (block.any(axis=0) != block.all(axis=0)).any()
        ):
            on.add(event)
    return {
        name: family.answers(name) for name, t in TRAITS.items() if family.answers(name) and t.needs in on
    }


def _identify(original: Original) -> Original:
    course, theta = original.course, original.theta
    if theta.shape != course.thetas.shape or (theta == course.thetas).all():
        return original
    for binding in _bindings(original.recipe):
        hyper = course.hyperparameters(original.recipe, binding)
        choices = _choices(binding.family, hyper)
        left = [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]
        for part in (*map(course.first, _SIEVE), course):
            left = [answers for answers in left if _fits(part, Rule(binding.family, answers), hyper, theta)]
        if left:
            return replace(original, binding=binding, fitting=tuple(left))
    return original


def _fits(course: Course, rule: Rule, hyper: Mapping[str, Any], theta: np.ndarray) -> bool:
    expected = course.expect(rule, hyper)
    with np.errstate(all="ignore"):
        return Fit(
            theta[: len(course.counts)], expected.value, expected.error + expected.precision.floor
        ).fits
