"""Puts what was read from a recipe into words: its rule, its values, and what had to be assumed."""

from collections.abc import Iterable

import numpy as np

from optconform.reference.traits import TRAITS
from optconform.reports.porting import Series
from optconform.reports.summary import count, few

from ..plan import FROZEN, Plan
from ..read.original import Original
from ..read.values import Value

_POINTS = 400
_MOST_LINES = 6
_MOST_GROUPS = 40


def assumption(original: Original, is_script: bool) -> str:
    """When the schedule is taken to advance. A function does not say, and a wrong guess ruins the port."""
    advances = {optimizer.schedule.advances for optimizer in original.recipe.optimizers}
    if is_script or original.series.logged is not None:
        return ""
    rate = original.top("lr")
    if advances == {"never"} and not rate.curve:
        return "The recipe has no schedule. If your loop has one, port the script, or give --lr-file."
    first, last = rate(np.array([0, original.steps - 1]))
    values = f"The learning rate then starts at {first:.3g}, peaks at {rate.peak:.3g} and ends at {last:.3g}."
    if "epoch" in advances:
        return (
            f"The scheduler steps once an epoch: every {original.epoch:,} steps, for "
            f"{original.steps / original.epoch:,g} epochs. {values} "
            "If it steps once a batch, leave out --steps-per-epoch."
        )
    if any(each.driver.subject.info.stepped for each in original.optimizers):
        return (
            f"The scheduler steps once a batch. {values} If it steps once an epoch, give --steps-per-epoch."
        )
    counted = "The schedule advances at every step (batch): it reads the optimizer's own step counter."
    return f"{counted} --steps-per-epoch does not change that." if original.epoch > 1 else counted


def settings(plan: Plan) -> dict[str, str]:
    """The rule, each hyperparameter, each group, and the loop."""
    found = {"family": "; ".join(", ".join([u.rule.family.name, *u.flags]) for u in plan.updates)}
    for update in plan.updates:
        for trait, answer in update.rule.answers.items():
            if trait not in ("nesterov", "zero-rate"):
                name = trait if len(plan.updates) == 1 else f"{trait} of {update.name}"
                found[name] = f"{answer}: {TRAITS[trait].answers[answer]}"
    by_group = [role for role in plan.roles if len(set(plan.values(role))) > 1]
    for role in plan.roles:
        if role not in by_group or plan.top(role).curve:
            found[role] = str(plan.top(role))
    for group in plan.groups[:_MOST_GROUPS] if plan.sorts else ():
        own = [f"{role} {group.values[role].peak:g}" for role in by_group if role in group.values]
        rule = [group.update.name] if len(plan.updates) > 1 else []
        tensors = count(plan.tensor_groups.count(group.name), "tensor")
        found[f"group “{group.name}”"] = ", ".join([tensors, *rule, *own])
    if len(plan.groups) > _MOST_GROUPS:
        found["more groups"] = f"{len(plan.groups) - _MOST_GROUPS:,}, all in ported.py"
    if plan.freezes:
        found["frozen"] = count(plan.tensor_groups.count(FROZEN), "tensor")
    if plan.clipping:
        found["clipping"] = str(plan.clipping)
    if plan.accumulation > 1:
        found["accumulation"] = f"the {'mean' if plan.averages else 'sum'} of {plan.accumulation} batches"
    return found


def notes(plan: Plan, original: Original, is_script: bool) -> list[str]:
    """What the user should check against their own training."""
    found = []
    if plan.stand_in and not plan.sorts:
        found.append(
            "The recipe was read on a stand-in model with the layers hidden, norm and output, and treats all "
            "its tensors alike. Your own layer names were not checked."
        )
    if len(original.optimizers) > 1 and not is_script:
        names = few(optimizer.name for optimizer in original.recipe.optimizers)
        found.append(f"The optimizers ({names}) are taken to step together, on the gradients of one loss.")
    if plan.accumulation > 1 and not plan.averages:
        found.append(
            "The port adds up the batches' gradients. Scale each batch's loss just as the original does."
        )
    return found


def lines(name: str, values: Iterable[Value], steps: int) -> list[Series]:
    """Some of the values that change, each at enough steps to draw it."""
    changing = sorted(dict.fromkeys(value for value in values if value.curve), key=lambda value: -value.peak)
    chosen = np.unique(np.linspace(0, len(changing) - 1, min(len(changing), _MOST_LINES)).round().astype(int))
    return [line(name, changing[index], steps) for index in chosen]


def line(name: str, value: Value, steps: int) -> Series:
    changes = value.curve.changes(steps) if value.curve else np.empty(0, int)
    changes = changes[:: 1 + len(changes) // (2 * _POINTS)]
    at = np.union1d(np.linspace(0, steps - 1, _POINTS, dtype=int), np.r_[changes - 1, changes]).astype(int)
    return Series(name, at.tolist(), value(at).tolist())
