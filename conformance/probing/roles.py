"""Which of a target's options plays which part in a rule. Names only suggest; a trajectory decides."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from optconform.adapters.scenario import REQUIRED, Info
from optconform.reference.engine import OFF, Family
from optconform.reference.families import FAMILIES

ALIASES = {
    "momentum": ("momentum",),
    "nesterov": ("nesterov", "use_nesterov"),
    "dampening": ("dampening",),
    "beta1": ("betas[0]", "beta_1", "beta1", "b1"),
    "beta2": ("betas[1]", "beta_2", "beta2", "b2"),
    "rho": ("rho", "alpha", "decay"),
    "eps": ("eps", "epsilon"),
    "amsgrad": ("amsgrad",),
    "centered": ("centered",),
    "initial": ("initial_accumulator_value", "initial_scale"),
    "lr_decay": ("lr_decay",),
    "momentum_decay": ("momentum_decay",),
    "weight_decay": ("weight_decay", "wd"),
    "maximize": ("maximize",),
}
_SHOWN = {"beta1": "β₁", "beta2": "β₂", "eps": "ε", "momentum": "momentum", "weight_decay": "weight decay"}
HYPERPARAMETERS = {
    **dict.fromkeys(["lr", "learning_rate"], "learning rate"),
    **dict.fromkeys(["rho", "alpha"], "ρ"),
    **{alias: shown for role, shown in _SHOWN.items() for alias in ALIASES[role]},
}
"""By option, the heading under which a report sets the frameworks' defaults side by side."""
CLIPS = ("clipvalue", "clipnorm", "global_clipnorm", "max_delta", "max_norm", "max_grad_norm", "clip")
"""The options that may be a limit on gradients."""
_ESSENTIAL = {"sgd": ("momentum",), "adagrad": ()}
"""Where they differ from the roles that have no neutral value."""
_FLAGS = ("nesterov", "amsgrad", "centered")
_MOST_GUESSES = 24


@dataclass(frozen=True)
class Binding:
    """A guess at how a target is a member of a family."""

    family: Family
    names: Mapping[str, str]
    """The target's option for each role that it has one for."""
    built_in: Mapping[str, Any] = field(default_factory=dict)
    """The values of roles that it has no option for."""

    def variants(self) -> Iterator["Binding"]:
        """Itself, then with each feature on that it has no switch for."""
        yield self
        for flag in _FLAGS:
            if flag in self.family.roles and flag not in self.names:
                yield Binding(self.family, self.names, {**self.built_in, flag: True})


def guesses(info: Info, is_own: bool) -> list[Binding]:
    """The bindings that are worth a probe: those whose names all fit, best first, then guesses."""
    options = {k: v for k, v in info.options.items() if k != info.rate and not (k == "decay" and v is None)}
    named, guessed = [], []
    for family in FAMILIES.values():
        names = _named_roles((*family.roles, "weight_decay", "maximize"), options)
        lacking = _lacking_roles(family, names)
        if not lacking:
            named.append(Binding(family, names))
        elif is_own:
            orders = itertools.permutations(_spare_numbers(options, names), len(lacking))
            for order in itertools.islice(orders, _MOST_GUESSES):
                guessed.append(Binding(family, {**names, **dict(zip(lacking, order, strict=True))}))
    return sorted(named, key=lambda binding: -len(binding.names)) + guessed


def _named_roles(roles: Iterable[str], options: Collection[str]) -> dict[str, str]:
    """For each of these roles, the option that has one of its usual names."""
    names = {}
    for role in roles:
        if name := next((alias for alias in ALIASES[role] if alias in options), None):
            names[role] = name
    return names


def _lacking_roles(family: Family, names: Mapping[str, str]) -> list[str]:
    """The roles that the family cannot do without, and that no option is named for."""
    if family.name == "adagrad" and not names.keys() & {"eps", "initial"}:
        return ["eps"]
    usual = [role for role in family.roles if role not in (*OFF, "initial", "momentum_decay")]
    return [role for role in _ESSENTIAL.get(family.name, usual) if role not in names]


def _spare_numbers(options: Mapping[str, Any], names: Mapping[str, str]) -> list[str]:
    """The options that take a number, and whose names suggest no role. Those of ρ may mean anything."""
    taken = {alias for role in ALIASES if role != "rho" for alias in ALIASES[role]}.union(names.values())
    numbers = [
        name for name, default in options.items() if type(default) in (int, float) or default == REQUIRED
    ]
    return [name for name in numbers if name not in taken]


def plain_sgd(info: Info) -> Binding | None:
    """The binding for SGD whose momentum cannot be set, if this target has no option of that name."""
    if "momentum" in info.options:
        return None
    return Binding(FAMILIES["sgd"], _named_roles(("nesterov", "weight_decay"), info.options))
