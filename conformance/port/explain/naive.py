"""How a recipe differs from its naive port: the destination's like-named optimizer, with the same numbers."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from optconform.reference.engine import OFF, Rule
from optconform.reference.traits import TRAITS
from optconform.reports.porting import Explanation

from ..plan import Plan, PlannedGroup, PlannedRule
from ..read.original import Original
from ..read.values import Value
from .differences import SetupDifference, SetupPair, TensorSetup, TrainingSetup, title_of, word_for
from .effects import NetworkTrainer


def explain(plan: Plan, original: Original) -> Explanation:
    """Each difference with its effect, and the known differences that this recipe does not meet."""
    own = {g.name: TensorSetup(g.update.rule, frozenset(g.update.flags), g.values) for g in plan.groups}
    naive = {group.name: _naive(plan, group) for group in plan.groups}
    recipe = TrainingSetup(
        [own.get(name) for name in plan.tensor_groups], plan.clipping, plan.accumulation, plan.averages
    )
    # Where the optimizer has no option for clipping or accumulation, a naive port still has the loop's.
    port = replace(recipe, settings=[naive.get(name) for name in plan.tensor_groups])
    tensors = original.recipe.tensors
    certain = list(SetupPair(tensors, recipe, port, original.steps).differences())
    if misread := _epochs_as_steps(plan, original):
        certain.append(misread)
        port = misread.change(port)
    explanation = NetworkTrainer(tensors, plan.tensor_groups, original.steps).explain(
        recipe, [*certain, *_left_out(plan)], port if len(certain) > 1 else None
    )
    harmless = [line for update in plan.updates for line in _harmless(update, original)]
    return msgspec.structs.replace(explanation, harmless=list(dict.fromkeys(harmless)))


def _naive(plan: Plan, group: PlannedGroup) -> TensorSetup:
    update, builtin, values = group.update, group.update.builtin, {}
    for role, value in group.values.items():
        if role in update.lacking:
            continue
        if not builtin.info.groups:
            peers = [other.values[role] for other in plan.groups if other.update == update]
            value = max(peers, key=lambda each: abs(each.peak))
        if role != "lr" and value.curve:  # a naive port schedules only the learning rate
            value = Value(float(value(np.zeros(1, int))[0]))
        values[role] = value
    lacking = {trait for trait in update.rule.answers if TRAITS[trait].needs in update.lacking}
    answers = {t: builtin.answers.get(t, own) for t, own in update.rule.answers.items() if t not in lacking}
    return TensorSetup(
        Rule(update.rule.family, answers), frozenset(update.flags) - set(update.lacking), values
    )


def _each_value(role: str, edit: Callable[[Value], Value]) -> Callable[[TrainingSetup], TrainingSetup]:
    def change(setup: TrainingSetup) -> TrainingSetup:
        edited = {
            setting: replace(setting, values={**setting.values, role: edit(setting.values[role])})
            for setting in set(setup.settings)
            if setting and setting.value(role)
        }
        return replace(setup, settings=[edited.get(each, each) if each else None for each in setup.settings])

    return change


def _epochs_as_steps(plan: Plan, original: Original) -> SetupDifference | None:
    curve = plan.top("lr").curve
    series, first = original.series, original.optimizers[0].driver.number
    by_epoch = series.logged is not None or series.period(first) > 1
    if plan.epoch == 1 or not by_epoch or not curve or curve.unit != plan.epoch:
        return None

    def advance_each_step(value: Value) -> Value:
        if not value.curve or value.curve.unit != plan.epoch:
            return value
        return replace(value, curve=replace(value.curve, unit=1))

    advances = f"it advances every {plan.epoch:,} steps"
    return SetupDifference(
        "An epoch schedule read as steps",
        advances,
        "the same numbers count steps",
        _each_value("lr", advance_each_step),
    )


def _left_out(plan: Plan) -> Iterator[SetupDifference]:
    """The differences that arise only if an argument is not given."""
    for role in ("eps", "weight_decay"):
        update = next((update for update in plan.updates if role in update.roles), None)
        if update and (default := update.builtin.default(role)) and default != plan.top(role).peak:
            title = f"The default of {word_for(role)}, if it is left out"
            change = _each_value(role, lambda _, default=default: Value(default))  # type: ignore[misc]
            yield SetupDifference(title, f"{plan.top(role).peak:g}", f"{default:g}", change)


def _harmless(update: PlannedRule, original: Original) -> Iterator[str]:
    """The traits in which frameworks are known to differ, and which make no difference here."""
    methods = [each.method for each in original.optimizers if each.method.family == update.rule.family]
    mentioned = set()
    for trait in TRAITS:
        if trait not in update.builtin.answers or update.differs(trait) or trait.startswith("zero-"):
            continue
        if trait not in update.rule.answers:
            mentioned.add(TRAITS[trait].needs)
            yield f"{title_of(trait)}: the recipe has no {TRAITS[trait].needs}."
        elif len({answers.get(trait) for method in methods for answers in method.fitting}) > 1:
            yield f"{title_of(trait)}: any difference is within rounding at this recipe's values."
        else:
            yield f"{title_of(trait)}: both sides agree ({TRAITS[trait].answers[update.rule[trait]]})."
    used = {*update.roles, *update.flags, *mentioned}
    optional = [role for role in (*update.rule.family.roles, "weight_decay") if role in OFF]
    if unused := [role for role in optional if role not in used]:
        yield f"The recipe does not use: {', '.join(unused)}."
