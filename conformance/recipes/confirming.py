"""Holds a script's own first updates against the rule that its miniature was found to follow."""

from typing import Any

import numpy as np

from optconform.adapters.recipe import FirstUpdates
from optconform.probing.identify import Identity
from optconform.probing.judge import Trial
from optconform.probing.observation import relevant_traits
from optconform.probing.roles import Binding
from optconform.reference.bounded import PRECISIONS, ROUNDINGS, Bounded
from optconform.reference.engine import OFF, Events, Rule, as_float32, predict


def confirm(identity: Identity | None, first: FirstUpdates | None, peak_rate: float) -> str:
    """Returns `confirmed` or `differs`; or nothing if there is no rule, or the updates show nothing."""
    if not identity or not identity.binding or not first or first.dtype not in ("float32", "float64"):
        return ""
    binding, precision = identity.binding, PRECISIONS["float32"]
    blocks = [np.asarray(block, float) for block in (first.before, first.gradients, first.after)]
    if "lr" not in first.settings or not all(np.isfinite(block).all() for block in blocks):
        return ""
    before, gradients, after = blocks
    values = _hyperparameters(binding, first)
    if values is None:
        return ""
    present = _conditions(values)
    known = next(iter(identity.known.values()), {})
    family = binding.family
    choices = {trait: known.get(trait) or family.answers(trait) for trait in relevant_traits(family, present)}
    hyper = {role: v if isinstance(v, bool) else as_float32(v, precision) for role, v in values.items()}
    # A compiled step evaluates its schedule again in float32, and may round it otherwise.
    hyper["lr"] = Bounded(
        values["lr"], ROUNDINGS * precision.u * max(peak_rate, values["lr"].max()), precision
    )
    inputs = Bounded(before, 0.0, precision), Bounded(gradients, 0.0, precision)
    with np.errstate(all="ignore"):
        trial = Trial(
            after, choices, lambda a: predict(Rule(family, a), hyper, *inputs, Events()), still=before
        )
    if trial.fitting:
        return "" if trial.vacuous else "confirmed"
    return "differs" if trial.best.margin > 1 else ""


def _hyperparameters(binding: Binding, first: FirstUpdates) -> dict[str, Any] | None:
    """Each role's value, or array of values. None if a flag differs between groups, as no one rule's can."""
    values: dict[str, Any] = dict(binding.built_in)
    for role, name in {**binding.names, "lr": "lr"}.items():
        if name not in first.settings:
            continue
        block = np.broadcast_to(np.asarray(first.settings[name], float), np.shape(first.before))
        if role != "lr" and (block == block.flat[0]).all():
            values[role] = type(OFF.get(role, 0.0))(block.flat[0])
        elif isinstance(OFF.get(role), bool):
            return None
        else:
            values[role] = block
    return values


def _conditions(values: dict[str, Any]) -> set[str]:
    """What these updates exercise, as `relevant_traits` takes it."""
    present = {"", *(role for role, value in values.items() if np.any(value))}
    if "momentum" not in present:
        present.add("no-momentum")
    if "initial" not in values:
        present.add("no-initial")
    if not np.all(values["lr"]):
        present.add("zero-rate")
    return present
