"""Measures the destination's own optimizer: the one that a naive port would use."""

from dataclasses import dataclass
from typing import Any

from optconform.adapters.frameworks import Framework
from optconform.adapters.scenario import Info
from optconform.errors import CannotMeasure
from optconform.probing import probes
from optconform.probing.identify import Known, Study
from optconform.probing.judge import Answers
from optconform.probing.roles import Binding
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
    study, known = Study(subject, 0), Known()
    if not study.find_family() or study.binding.family != original.binding.family:
        raise CannotMeasure(f"{name} follows no known rule here. To see how, run: optconform run {name}")
    for probe in [probes.MAIN, *probes.PROBES]:
        needs = {*probe.needs, *probe.fields.get("changes", ())}
        wanted = probe is probes.MAIN or (probe.asks[0] in _PROBED and probe.asks[0] in asked)
        if wanted and needs <= study.binding.names.keys():
            experiment = study.experiment(probe, study.binding, subject.paths[0], "float32")
            experiment.observe(subject.play(experiment.scenario))
            study.examine(experiment, known)
    answers = {trait: left[0] for trait, left in known.items()}
    return Builtin(name, subject.info, study.binding, answers, subject.versions)
