"""What a port must do, in no framework's terms, and where the built-in optimizer falls short of it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod

from optconform.reference.engine import Rule
from optconform.reference.traits import TRAITS

from . import grouping
from .grouping import Clause
from .read.builtin import Builtin
from .read.clipping import Clipping
from .read.curves import FittedCurve
from .read.original import Original
from .read.treatments import IdentifiedRule, disagreements
from .read.values import Value

FROZEN = "frozen"
"""The name of the group that is not trained."""
_NOT_PORTABLE = {"zero-rate": "skipped", "zero-momentum": "returns"}
"""The answers for which no code is generated."""


@dataclass(frozen=True)
class PlannedRule:
    """One update rule of the recipe, beside the destination's optimizer of the same name."""

    name: str
    rule: Rule
    flags: tuple[str, ...]
    roles: tuple[str, ...]
    builtin: Builtin

    def differs(self, trait: str) -> bool:
        """Whether the built-in gives another answer to a trait that matters here."""
        theirs = self.builtin.answers.get(trait)
        return trait in self.rule.answers and theirs is not None and theirs != self.rule[trait]

    @property
    def differing(self) -> list[str]:
        return [trait for trait in self.rule.answers if self.differs(trait)]

    @property
    def lacking(self) -> list[str]:
        """The roles that the built-in has no option for."""
        return [role for role in (*self.roles, *self.flags) if not self.builtin.has(role)]

    @property
    def decay(self) -> str:
        """How weight decay is applied; empty if it is off."""
        return self.rule["weight-decay"] if "weight_decay" in self.roles else ""

    @property
    def is_built_in(self) -> bool:
        """Whether the built-in takes the same steps, given the same numbers."""
        return not self.differing and not self.lacking


@dataclass(frozen=True)
class PlannedGroup:
    """Tensors that the port trains alike."""

    name: str
    update: PlannedRule
    values: Mapping[str, Value]
    elements: int
    """How many numbers they hold in the recipe's model."""


@dataclass(frozen=True)
class Plan:
    """Everything that a writer needs."""

    function: str
    groups: list[PlannedGroup]
    clauses: list[Clause]
    names: Mapping[int, str]
    """Of the groups that the clauses lead to."""
    tensor_groups: list[str]
    """The group of each tensor of the recipe's model."""
    stand_in: bool
    may_look_up: bool
    """Whether the model has, or may have, an embedding."""
    clipping: Clipping | None
    accumulation: int
    averages: bool
    steps: int
    epoch: int
    lost: list[str]

    @property
    def sorts(self) -> bool:
        """Whether the port must sort tensors into several groups."""
        return len(self.names) > 1

    @property
    def freezes(self) -> bool:
        return FROZEN in self.names.values()

    @property
    def updates(self) -> list[PlannedRule]:
        return list({group.update.name: group.update for group in self.groups}.values())

    @property
    def roles(self) -> list[str]:
        return list(dict.fromkeys(role for update in self.updates for role in update.roles))

    def values(self, role: str) -> list[Value]:
        return [group.values[role] for group in self.groups if role in group.values]

    def top(self, role: str) -> Value:
        """The largest among the groups."""
        return max(self.values(role), key=lambda value: abs(value.peak))

    @property
    def scheduled_roles(self) -> list[str]:
        """Those besides the learning rate that change from step to step."""
        return [role for role in self.roles if role != "lr" and any(v.curve for v in self.values(role))]

    @functools.cached_property
    def curves(self) -> dict[FittedCurve, str]:
        """The name of each curve's function."""
        names: dict[FittedCurve, str] = {}
        for role in self.roles:
            own = [value.curve for value in (self.top(role), *self.values(role)) if value.curve]
            for number, curve in enumerate(dict.fromkeys(own), 1):
                names.setdefault(curve, f"{role}_at" if number == 1 else f"{role}_{number}_at")
        return names

    def with_lr_times(self, factor: float) -> "Plan":
        """The plan of another recipe, which differs only in its learning rates."""
        groups = [replace(g, values={**g.values, "lr": g.values["lr"].scaled(factor)}) for g in self.groups]
        return replace(self, groups=groups)


def make_plan(
    function: str, original: Original, measure_builtin: Callable[[IdentifiedRule], Builtin]
) -> Plan:
    """The plan for a recipe. `measure_builtin` gives the destination's optimizer for one of its rules."""
    updates: dict[IdentifiedRule, PlannedRule] = {}
    distinct: list[tuple[PlannedRule, Mapping[str, Value]] | None] = []
    numbers: dict[object, int] = {}
    for treatment in dict.fromkeys(original.treatments):
        if treatment and treatment.method not in updates:
            roles = tuple(treatment.values)
            updates[treatment.method] = _planned_rule(
                treatment.method, roles, measure_builtin, list(updates.values())
            )
        entry = (updates[treatment.method], treatment.values) if treatment else None
        if entry not in distinct:
            distinct.append(entry)
        numbers[treatment] = distinct.index(entry)
    tensors, numbered = original.recipe.tensors, [numbers[each] for each in original.treatments]

    lost = [*original.lost, *(line for update in updates.values() for line in _not_portable(update))]
    clauses = grouping.find(tensors, numbered)
    if clauses is None:
        lost.append("the groups, which no rule on names and kinds of layer tells apart")
        commonest = max((n for n in numbered if distinct[n]), key=numbered.count)
        numbered = [commonest] * len(tensors)
        clauses = [Clause((), (grouping.Branch((), commonest),))]
    names = {n: name if distinct[n] else FROZEN for n, name in grouping.group_names(clauses).items()}
    elements = dict.fromkeys(names, 0)
    for tensor, number in zip(tensors, numbered, strict=True):
        elements[number] += prod(tensor.shape)
    groups = [PlannedGroup(names[n], *entry, elements[n]) for n in sorted(names) if (entry := distinct[n])]
    return Plan(
        function=function,
        groups=groups,
        clauses=clauses,
        names=names,
        tensor_groups=[names[number] for number in numbered],
        stand_in=original.recipe.stand_in,
        may_look_up=original.recipe.stand_in or any(tensor.layer == "embedding" for tensor in tensors),
        clipping=original.clipping,
        accumulation=original.accumulation,
        averages=original.averages,
        steps=original.steps,
        epoch=original.epoch,
        lost=list(dict.fromkeys(lost)),
    )


def _planned_rule(
    method: IdentifiedRule,
    roles: tuple[str, ...],
    measure_builtin: Callable[[IdentifiedRule], Builtin],
    known: list[PlannedRule],
) -> PlannedRule:
    """Of the rules that fit the recipe, the one that is nearest the built-in."""
    builtin = measure_builtin(method)
    nearest = min(method.fitting, key=lambda answers: disagreements(answers, builtin.answers))
    rule = Rule(method.family, {trait: answer for trait, answer in nearest.items() if answer != "ignored"})
    for update in known:
        if (update.rule, update.flags, update.roles) == (rule, method.flags, roles):
            return update
    name = method.family.name
    if any(update.rule.family == method.family for update in known):
        name += f"_{len(known) + 1}"
    return PlannedRule(name, rule, method.flags, roles, builtin)


def _not_portable(update: PlannedRule) -> list[str]:
    return [
        f"its {trait} rule ({TRAITS[trait].answers[answer]})"
        for trait, answer in _NOT_PORTABLE.items()
        if update.rule.answers.get(trait) == answer != update.builtin.answers.get(trait)
    ]
