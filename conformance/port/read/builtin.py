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

from .original import Original

_NAMES = {
    "torch": ("torch.optim.", {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}),
    "keras": ("keras.optimizers.", {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}),
    "optax": ("optax.", {"sgd": "sgd", "adam": "adam", "adamw": "adamw", "amsgrad": "amsgrad"}),
}
"""Only which one to measure. What it does is never looked up."""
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


def measure(original: Original, channel: Channel, framework: Framework, timeout: float) -> Builtin:
    """The namesake of the recipe's optimizer, with its answers to the traits that the recipe raises."""
    assert original.binding
    prefix, names = _NAMES[original.recipe.request.to]
    asked = original.fitting[0]
    decoupled = any(answers.get("weight-decay", "").startswith("decoupled") for answers in original.fitting)
    kinds = ["amsgrad"] * ("amsgrad" in asked) + ["adamw"] * decoupled
    kinds = [*kinds, "adam"] if original.binding.family.name == "adam" else ["sgd"]
    name = prefix + next(names[kind] for kind in kinds if kind in names)

    subject = Subject(name, channel, [framework], timeout=timeout)
    wanted = [probes.MAIN, *(probe for probe in probes.PROBES if probe.asks[0] in set(_PROBED) & set(asked))]
    found = identify(subject, Notes(name), paths=subject.paths[:1], dtypes=["float32"], wanted=wanted)
    if not found.binding or found.binding.family != original.binding.family:
        raise CannotMeasure(f"{name} follows no known rule here. To see how, run: optconform run {name}")
    answers = {trait: left[0] for trait, left in found.known[subject.paths[0].name, "float32"].items()}
    return Builtin(name, subject.info, found.binding, answers, subject.versions)
