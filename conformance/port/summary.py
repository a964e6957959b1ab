"""Puts what was read from a recipe into words: its rule, its values, and what had to be assumed."""

import numpy as np

from optconform.reference.traits import TRAITS
from optconform.reports.porting import Series

from .plan import Plan
from .read.recipe import Recipe, Value

_POINTS = 400


def assumption(recipe: Recipe) -> str:
    """When the schedule is taken to advance. Nothing in a recipe says so, and no mistake costs more."""
    request, length = recipe.request, recipe.request.epoch
    if recipe.log:
        return " ".join(recipe.log.notes)
    if not recipe.subject.info.stepped:
        moves = any(value.curve for values in recipe.values.values() for value in values)
        said = "The schedule advances at every step (batch): it reads the optimizer's own step counter."
        said = said if moves else "The recipe has no schedule. If your loop sets the rate, give --lr-file."
        return said + " --steps-per-epoch does not change that." * (length > 1)
    rates = recipe.blocks.get("lr", np.zeros((1, 1))).max(axis=1)
    course = (
        f"Read so, the rate starts at {rates[0]:.3g}, peaks at {rates.max():.3g} and ends at {rates[-1]:.3g}."
    )
    if length == 1:
        return (
            f"The scheduler steps once a batch. {course} If it steps once an epoch, give --steps-per-epoch."
        )
    return (
        f"The scheduler steps once an epoch: every {length:,} steps, for {request.steps / length:,g} epochs. "
        f"{course} If it steps once a batch, leave out --steps-per-epoch."
    )


def _words(value: Value) -> str:
    return f"up to {value.peak:g}: {value.curve.describe()}" if value.curve else f"{value.factor:g}"


def settings(plan: Plan) -> dict[str, str]:
    """The rule and each hyperparameter, with the rule that was inferred for each group of tensors."""
    found = {"family": ", ".join([plan.rule.family.name, *plan.flags])}
    for trait, answer in plan.rule.answers.items():
        if trait not in ("nesterov", "zero-rate"):
            found[trait] = f"{answer}: {TRAITS[trait].answers[answer]}"
    for role in plan.values:
        groups = plan.groups([role])
        rest = "otherwise " * (len(groups) > 1)
        words = [
            f"for {mask}, {_words(own[role])}" if mask else rest + _words(own[role]) for mask, own in groups
        ]
        found[role] = "; ".join(words)
    return found | ({"clipping": str(plan.clip)} if plan.clip else {})


def notes(plan: Plan) -> list[str]:
    """What the user should check against their own model."""
    seen = "The recipe was read on a stand-in model with the layers hidden, norm and output."
    if any(map(plan.grouped, plan.values)):
        return [
            f"{seen} The rules for groups are inferred from its six tensors: check them against your model."
        ]
    return [f"{seen} All its tensors are treated alike; a rule about other names would not have shown."]


def schedules(plan: Plan, steps: int) -> list[Series]:
    """Each curve, at enough steps to draw it."""
    found = []
    for role in plan.values:
        for value in dict.fromkeys(value for value in plan.values[role] if value.curve):
            assert value.curve
            changes = value.curve.changes(steps)
            changes = changes[:: 1 + len(changes) // (2 * _POINTS)]
            at = np.union1d(np.linspace(0, steps - 1, _POINTS, dtype=int), [*changes - 1, *changes]).astype(
                int
            )
            found.append(Series(role, at.tolist(), value(at).tolist()))
    return found
