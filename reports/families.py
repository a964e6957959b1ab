"""The answers and defaults of each family's members, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import phrases, summary
from .findings import AGREEMENT, LAW, MEASURED, Finding, TargetId
from .lookup import Lookup

_NOT_TRAITS = ("recording", LAW, "family", "shape", "load", "path", "confirmation", AGREEMENT)
_OF_FLOAT64 = ("arithmetic", "hyperparameter-precision")
_MOST_USED = ("sgd", "adam", "rmsprop")


@dataclass(frozen=True)
class Topic:
    """One trait, or one option's default, across a family."""

    title: str
    findings: list[Finding]
    is_of_schedule: bool = False

    @property
    def is_default(self) -> bool:
        return self.findings[0].kind == "default"

    @property
    def is_plain(self) -> bool:
        """Whether it bears on ordinary training, and not only on one case or on float64."""
        first = self.findings[0]
        if self.is_default:
            return True
        return first.kind not in _OF_FLOAT64 and (self.is_of_schedule or not first.case.name)

    @property
    def answers(self) -> dict[str, list[Finding]]:
        """The findings under each answer. Those that could not tell are left out."""
        decided = (finding for finding in self.findings if finding.status != "indistinguishable")
        return dict(sorted(summary.grouped(decided, phrases.outcome).items()))


@dataclass(frozen=True)
class FamilyTopics:
    """Targets that share a formula."""

    title: str
    members: list[TargetId]
    topics: list[Topic]


def families(lookup: Lookup) -> list[FamilyTopics]:
    """Returns each family that was identified: the most used first, and the schedules last."""
    targets = lookup.results.targets
    asked = [
        finding
        for finding in lookup.results.findings
        if finding.status in MEASURED and finding.kind not in _NOT_TRAITS and finding.target in targets
    ]
    of_schedules = [f for f in asked if targets[f.target].kind == "schedule" and f.kind != "default"]
    of_optimizers = [
        finding
        for finding in asked
        if targets[finding.target].kind != "schedule"
        and (finding.kind in lookup.results.traits or finding.kind == "default")
    ]
    by_family = summary.grouped(of_optimizers, lambda finding: targets[finding.target].family)
    by_shape = summary.grouped(of_schedules, lambda finding: finding.case.name)
    found = []
    by_family.pop("", None)  # those of no known family have no formula to share
    most_used = [name for name in _MOST_USED if name in by_family]
    for name in most_used + sorted(by_family.keys() - _MOST_USED):
        own = by_family[name]
        found.append(_family(phrases.family(name), own, _traits(own) + _defaults(lookup, own)))
    for shape, own in sorted(by_shape.items()):
        by_kind = summary.grouped(own, lambda finding: finding.kind)
        topics = [Topic(phrases.subject(kind), each, True) for kind, each in sorted(by_kind.items())]
        found.append(_family(f"{shape.capitalize()} schedules", own, topics))
    return found


def _family(title: str, findings: Sequence[Finding], topics: list[Topic]) -> FamilyTopics:
    return FamilyTopics(title, sorted({finding.target_id for finding in findings}), topics)


def _traits(findings: Sequence[Finding]) -> list[Topic]:
    """A topic for each trait, the momentum rule first. A case that only repeats its trait is left out."""
    traits = [finding for finding in findings if finding.kind != "default"]
    plain = {(f.target_id, f.kind, f.outcome) for f in traits if not f.case.label}
    topics = []
    for question, own in summary.grouped(traits, lambda finding: finding.question).items():
        decided = [finding for finding in own if finding.status != "indistinguishable"]
        repeats = all((f.target_id, f.kind, f.outcome) in plain for f in decided)
        if not (question.case.label and repeats):
            topics.append(Topic(phrases.topic(own[0]), own))
    return sorted(topics, key=lambda topic: (topic.findings[0].kind != "momentum-rule", topic.title))


def _defaults(lookup: Lookup, findings: Sequence[Finding]) -> list[Topic]:
    """A topic for each hyperparameter of the formula, whatever each framework calls it."""
    roles = lookup.results.roles
    defaults = [finding for finding in findings if finding.kind == "default" and finding.case.name in roles]
    # Keras also takes `lr`, as an old name that is off by default. Below, the later of two wins.
    defaults.sort(key=lambda finding: finding.answer != "off")
    once = {(f.target_id, roles[f.case.name]): f for f in defaults}
    by_role = summary.grouped(once.values(), lambda finding: roles[finding.case.name])
    return [Topic(f"default {role}", own) for role, own in sorted(by_role.items())]
