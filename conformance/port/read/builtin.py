"""Measures the destination's own optimizer: the one that a naive port would use."""

from dataclasses import dataclass
from typing import Any

from optconform.adapters.frameworks import Framework
from optconform.adapters.scenario import Info
from optconform.errors import CannotMeasure
from optconform.probing import probes
from optconform.probing.identify import identify
from optconform.probing.judge import Answers
from optconform.probing.roles import Binding
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Channel

from .treatments import IdentifiedRule

_PROBED = ("nesterov", "dampening", "amsgrad", "weight-decay", "zero-momentum")


@dataclass(frozen=True)
class Builtin:
    """An optimizer of the destination, as measured."""

    name: str
    info: Info
    binding: Binding
    answers: Answers
    versions: dict[str, str]

    def has(self, role: str) -> bool:
        return role == "lr" or role in self.binding.names or role in self.binding.built_in

    def default(self, role: str) -> Any:
        return self.info.options.get(self.binding.names.get(role, ""))


def usual_names(method: IdentifiedRule) -> list[str]:
    """What people call a rule, most specific first."""
    if method.family.name != "adam":
        return [method.family.name]
    names = ["amsgrad"] if "amsgrad" in method.flags else []
    if any(answers.get("weight-decay", "").startswith("decoupled") for answers in method.fitting):
        names.append("adamw")
    return [*names, "adam"]


def measure(
    name: str, method: IdentifiedRule, channel: Channel, framework: Framework, timeout: float
) -> Builtin:
    """The built-in `name`, with its answers to the traits that `method` raises."""
    subject = Subject(name, channel, [framework], timeout=timeout)
    asked = method.fitting[0].keys() & _PROBED
    wanted = [probes.MAIN, *(probe for probe in probes.PROBES if probe.asks[0] in asked)]
    found = identify(subject, Notes(name), paths=subject.paths[:1], dtypes=["float32"], wanted=wanted)
    if not found.binding or found.binding.family != method.family:
        raise CannotMeasure(f"{name} follows no known rule here. To see how, run: optconform run {name}")
    answers = {trait: left[0] for trait, left in found.known[subject.paths[0].name, "float32"].items()}
    return Builtin(name, subject.info, found.binding, answers, subject.versions)
