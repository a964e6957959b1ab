"""How the naive port differs from the recipe, and how much each difference matters on a stand-in problem."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optconform.probing.judge import number
from optconform.reference.engine import OFF, Rule, descend
from optconform.reference.traits import TRAITS
from optconform.reports.porting import Effect, Explanation

from . import standin
from .plan import Plan
from .read.original import Original

MOST_STEPS = 1000
"""A longer schedule is played faster, so that it fits."""
_TITLES = {
    "epsilon": "Where ε goes",
    "weight-decay": "How weight decay is applied",
    "amsgrad": "AMSGrad's maximum",
    "nesterov": "Nesterov momentum",
    "dampening": "Dampening",
    "bias-correction": "Bias correction",
}
_WORDS = {"lr": "the rate", "weight_decay": "weight decay", "eps": "ε", "beta1": "β₁", "beta2": "β₂"}


@dataclass(frozen=True)
class Difference:
    """What the recipe and the naive port each do, and the change that turns one run into the other."""

    title: str
    recipe: str
    naive: str
    answers: Mapping[str, str] = field(default_factory=dict)
    hyper: Mapping[str, Any] = field(default_factory=dict)
    """By role, a function from the recipe's block to the naive one."""
    optional: bool = False
    """Whether it arises only if an argument is left out."""


def _differences(plan: Plan, original: Original, counts: np.ndarray) -> Iterator[Difference]:
    builtin, request = plan.builtin, original.recipe.request
    for trait in filter(plan.differs, plan.rule.answers):
        meanings, theirs = TRAITS[trait].answers, builtin.answers[trait]
        title = _TITLES.get(trait, f"The {trait.replace('-', ' ')}")
        yield Difference(title, meanings[plan.rule[trait]], meanings[theirs], {trait: theirs})
    for role in (*plan.values, *plan.flags):
        word = _WORDS.get(role, role)
        if role in plan.lacking:
            mine = "on" if role in plan.flags else f"{plan.top(role).peak:g}"
            off = {role: lambda _, role=role: OFF[role]}
            yield Difference(
                f"No option for {word}", f"{role} is {mine}", f"{builtin.name} has none", hyper=off
            )
            continue
        if plan.grouped(role) and not builtin.info.groups:
            top = f"every tensor gets {plan.top(role).peak:g}"
            widest = {role: lambda block: block.max(axis=1, keepdims=True) + 0 * block}
            yield Difference(f"The groups of {word}", "tensors have their own", top, hyper=widest)
        if role != "lr" and plan.varies(role):
            first = f"it stays at {plan.top(role)(counts[:1])[0]:g}"
            held = {role: lambda block: block[:1] + 0 * block}
            yield Difference(f"The schedule of {word}", "it changes during the run", first, hyper=held)
        default = builtin.default(role)
        if role in ("eps", "weight_decay") and default and default != plan.top(role).peak:
            usual = {role: lambda block, default=default: default * (block != 0)}
            yield Difference(
                f"The default of {word}, if it is left out",
                f"{plan.top(role).peak:g}",
                f"{default:g}",
                hyper=usual,
                optional=True,
            )
    if plan.clip and plan.clip.option not in builtin.info.options:
        none = f"{builtin.name} has no {plan.clip.option}"
        yield Difference("Gradient clipping", str(plan.clip), none, hyper={"clip": lambda _: None})
    by_epoch = original.recipe.subject.info.stepped or original.recipe.log
    if request.epoch > 1 and by_epoch and (curve := plan.top("lr").curve) and curve.unit == request.epoch:
        rushed = _block(plan, "lr", np.minimum(counts * request.epoch, request.steps - 1))
        yield Difference(
            "An epoch schedule read as steps",
            f"it advances every {request.epoch:,} steps",
            "the same numbers count steps",
            hyper={"lr": lambda block: rushed * block.max(axis=0) / np.maximum(rushed.max(axis=0), 1e-300)},
        )


def _harmless(plan: Plan, original: Original) -> list[str]:
    """The traits in which frameworks are known to differ, and which make no difference here."""
    found = []
    for trait in TRAITS:
        if trait not in plan.builtin.answers or plan.differs(trait) or trait.startswith("zero-"):
            continue
        title = _TITLES.get(trait, f"The {trait.replace('-', ' ')}")
        if trait not in plan.rule.answers:
            found.append(f"{title}: the recipe has no {TRAITS[trait].needs}.")
        elif len({answers.get(trait) for answers in original.fitting}) > 1:
            found.append(f"{title}: any difference is within rounding at this recipe's values.")
        else:
            found.append(f"{title}: both sides agree ({TRAITS[trait].answers[plan.rule[trait]]}).")
    family = plan.rule.family
    unused = [r for r in (*family.roles, "weight_decay") if r in OFF and r not in (*plan.values, *plan.flags)]
    if unused := [role for role in unused if not any(role in line for line in found)]:
        found.append(f"The recipe does not use: {', '.join(unused)}.")
    return found


def _block(plan: Plan, role: str, counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.column_stack([value(counts) for value in plan.values[role]]), standin.SIZES, axis=1)


def explain(plan: Plan, original: Original) -> Explanation:
    """Measures each difference by itself, all together, and a reshuffling of the batches beside them."""
    steps = original.recipe.request.steps
    counts = np.linspace(0, steps - 1, min(steps, MOST_STEPS)).round().astype(int)
    problem, sign = standin.Problem(), -1 if "maximize" in plan.flags else 1
    own: dict[str, Any] = {role: _block(plan, role, counts) for role in plan.values} | dict.fromkeys(
        plan.flags, True
    )

    def train(differences: list[Difference], seed: int = 0) -> np.ndarray:
        answers, hyper, batches = (
            dict(plan.rule.answers),
            {**own, "clip": plan.clip},
            problem.batches(len(counts), seed),
        )
        for difference in differences:
            answers |= difference.answers
            hyper |= {role: change(hyper[role]) for role, change in difference.hyper.items()}

        clip = hyper.pop("clip")

        def gradient(k: int, theta: np.ndarray) -> np.ndarray:
            g = sign * problem.gradient(theta, batches[k])
            return clip(g, standin.SIZES) if clip else g

        return descend(Rule(plan.rule.family, answers), hyper, problem.theta0, gradient, len(counts))[-1]

    def effect(title: str, theta: np.ndarray, recipe: str = "", naive: str = "") -> Effect:
        drift = np.linalg.norm(theta - reference) / np.linalg.norm(reference)
        return Effect(
            title, recipe, naive, number(drift), number(problem.loss(theta) / problem.loss(reference) - 1)
        )

    differences = list(_differences(plan, original, counts))
    certain = [difference for difference in differences if not difference.optional]
    with np.errstate(all="ignore"):
        reference = train([])
        effects = [effect(d.title, train([d]), d.recipe, d.naive) for d in differences]
        together = effect("All of the naive port", train(certain)) if len(certain) > 1 else None
        yardstick = effect("Yardstick: the batches reshuffled", train([], seed=1))
    pace = f"{steps:,} steps" if steps == len(counts) else f"the run compressed to {len(counts):,} steps"
    return Explanation(
        plan.builtin.name,
        f"{standin.DESCRIPTION}, with {pace} and one seed",
        sorted(effects, key=lambda each: -np.inf if each.drift is None else -each.drift),
        together,
        yardstick,
        _harmless(plan, original),
    )
