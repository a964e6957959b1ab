"""What a port must do, in no framework's terms, and where the built-in optimizer falls short of it."""

from collections.abc import Collection
from dataclasses import dataclass

from optconform.reference.engine import OFF, Rule
from optconform.reference.traits import TRAITS

from .read.builtin import Builtin
from .read.clipping import Clip
from .read.curves import Curve
from .read.original import Original
from .read.recipe import Value
from .write import masks
from .write.masks import TENSORS, Mask

_UNWRITTEN = {"zero-rate": "skipped", "zero-momentum": "returns"}
"""The answers for which no code is generated."""


@dataclass(frozen=True)
class Plan:
    """The recipe's rule and values by role. A role that is switched off is left out."""

    name: str
    rule: Rule
    values: dict[str, tuple[Value, ...]]
    flags: tuple[str, ...]
    builtin: Builtin
    epoch: int
    lost: list[str]
    clip: Clip | None

    def differs(self, trait: str) -> bool:
        """Whether the built-in gives another answer to a trait that matters here."""
        theirs = self.builtin.answers.get(trait)
        return trait in self.rule.answers and theirs is not None and theirs != self.rule[trait]

    @property
    def lacking(self) -> list[str]:
        """The roles that the built-in has no option for."""
        return [role for role in (*self.values, *self.flags) if not self.builtin.has(role)]

    @property
    def core_agrees(self) -> bool:
        """Whether the built-in computes the same move from a gradient, weight decay aside."""
        family = self.rule.family
        return not any(map(self.differs, family.traits)) and not set(self.lacking) & set(family.roles)

    @property
    def decay(self) -> str:
        """How weight decay is applied; empty if it is off."""
        return self.rule["weight-decay"] if "weight_decay" in self.values else ""

    @property
    def decay_agrees(self) -> bool:
        return self.decay in ("", self.builtin.answers.get("weight-decay"))

    def varies(self, role: str) -> bool:
        """Whether it changes from step to step."""
        return any(value.curve for value in self.values.get(role, ()))

    def grouped(self, role: str) -> bool:
        """Whether it differs between tensors."""
        return len(set(self.values.get(role, ()))) > 1

    def only_masked(self, role: str) -> bool:
        """Whether the tensors that have it at all have the same."""
        return len(set(filter(None, self.values.get(role, ())))) <= 1

    def top(self, role: str) -> Value:
        """The largest among the tensors."""
        return max(self.values[role], key=lambda value: abs(value.peak))

    def groups(self, roles: Collection[str]) -> list[tuple[Mask | None, dict[str, Value]]]:
        """The groups of tensors that these roles tell apart, as `masks.partition` orders them."""
        each = [tuple(self.values[role][index] for role in roles) for index in range(len(TENSORS))]
        return [(mask, dict(zip(roles, values, strict=True))) for mask, values in masks.partition(each)]

    @property
    def curves(self) -> dict[Curve, str]:
        """The name of each curve's function."""
        names: dict[Curve, str] = {}
        for role, values in self.values.items():
            own = [v.curve for v in dict.fromkeys([self.top(role), *values]) if v.curve]
            for index, curve in enumerate(dict.fromkeys(own), 1):
                names.setdefault(curve, f"{role}{f'_{index}' * (index > 1)}_at")
        return names


def draw(original: Original, builtin: Builtin) -> Plan:
    """Of the rules that fit the recipe, takes the one that is nearest the built-in."""
    recipe, binding = original.recipe, original.binding
    assert binding
    answers = min(original.fitting, key=lambda a: sum(builtin.answers.get(t, v) != v for t, v in a.items()))
    ignored = {TRAITS[trait].needs for trait, answer in answers.items() if answer == "ignored"}
    answers = {trait: answer for trait, answer in answers.items() if answer != "ignored"}

    given = {role: recipe.values[name] for role, name in {"lr": "lr", **binding.names}.items()}
    given |= {role: (Value(float(value)),) * len(TENSORS) for role, value in binding.built_in.items()}
    if binding.family.name == "adam" and ("eps" not in given or answers["epsilon"] == "none"):
        given["eps"] = (Value(0.0),) * len(TENSORS)
    values, flags = {}, []
    for role, each in given.items():
        # What a frozen tensor is set to makes no difference, so it need not make a group.
        trained = [value for value, rate in zip(each, given["lr"], strict=True) if rate or role == "lr"]
        if len(set(trained)) == 1:
            each = (trained[0],) * len(TENSORS)
        if role in ignored or (role in OFF and not any(trained)):
            continue
        if isinstance(OFF.get(role), bool):
            flags.append(role)
        else:
            values[role] = each
    lost = original.lost + [
        f"its {trait} rule ({TRAITS[trait].answers[answer]})"
        for trait, answer in _UNWRITTEN.items()
        if answers.get(trait) == answer != builtin.answers.get(trait)
    ]
    request = recipe.request
    return Plan(
        request.name,
        Rule(binding.family, answers),
        values,
        tuple(flags),
        builtin,
        request.epoch,
        lost,
        original.course.clip,
    )
