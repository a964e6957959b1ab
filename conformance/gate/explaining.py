"""Decides whether one change explains another: it must be on that path and dtype, and large enough."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from optconform.adapters.scenario import RATE_NAMES
from optconform.probing.roles import ALIASES
from optconform.recording.events import EVENTS, LAW_OF_EVENT
from optconform.reference.traits import TRAITS
from optconform.reports.changes import Change
from optconform.reports.findings import LAW

from .conditions import Cluster

ROUNDING = 1e-6
"""A change of less than this share of the update is of the size of float32's rounding."""
_LARGE_ENOUGH = 0.01
"""One change can explain another of a hundred times its size, as inputs differ from case to case."""
_SHOWS_WITH = {
    "momentum-rule": {"momentum", "varying-rate", "group", "own-groups"},
    "nesterov": {"nesterov", "momentum"},
    "dampening": {"dampening", "momentum"},
    "amsgrad": {"amsgrad", "beta2"},
    "weight-decay": {"weight_decay"},
    "epsilon": {"eps", "momentum", "beta2", "rho"},
    "epsilon-with-momentum": {"eps", "momentum"},
    "zero-rate": {"varying-rate", "momentum"},
    "zero-momentum": {"varying", "changing-options", "momentum"},
    "no-gradient": {"no-gradient", "momentum", "weight_decay"},
    "step-count": {"no-gradient"},
    "sparse-rows": {"sparse", "momentum"},
    "sparse-repeats": {"sparse"},
    "overflow-step": {"loss-scaling"},
    "overflow-count": {"loss-scaling"},
    "restore": {"resume", "momentum"},
    "schedule-start": {"varying-rate"},
    "initial-accumulator": {"initial"},
}
"""The roles and events under which a trait's answer shows in a recording."""
_ALWAYS_SHOWS = ("", "no-momentum", "no-initial")
_ROLES = {alias: role for role, aliases in ALIASES.items() for alias in aliases}


@dataclass
class ChangeGroup:
    """The changes of one target that have one cause."""

    changes: list[Change]
    """The first is the example."""
    when: str
    says: str = ""
    """What changed, where an answer or a default names it."""
    effect: str = ""
    size: float = 0.0
    on: set[str] = field(default_factory=set)
    """The paths that it is confined to; none if it is on all."""
    is_certain: bool = True
    """Whether `when` has every condition that fits."""
    affects: str = ""
    """Who is affected, where `when` does not say."""


def suspects(evidence: Sequence[Change]) -> set[str]:
    """The events that every changed probe is about, and the event and options that a changed law needs."""
    laws = [
        side.case for change in evidence for side in (change.old, change.new) if side and side.kind == LAW
    ]
    about = [_SHOWS_WITH.get(change.finding.kind, set()) for change in evidence if change.finding.kind != LAW]
    of_probes = set(EVENTS).intersection(*about) if about else set()
    of_laws = {event for event, law in LAW_OF_EVENT.items() if any(case.name == law for case in laws)}
    return of_probes.union(of_laws, *(case.options for case in laws))


def roles_of(options: Collection[str]) -> dict[str, str]:
    """By option. If none is named like a momentum, then any with a name of its own may be that."""
    if {"momentum", "beta1"} & {_ROLES.get(name) for name in options}:
        return _ROLES
    return dict.fromkeys(options, "momentum") | _ROLES


def is_shown_by(lead: ChangeGroup, cluster: Cluster, found: ChangeGroup, roles: dict[str, str]) -> bool:
    """Whether a changed answer or default is what a cluster of recordings shows."""
    first, example = lead.changes[0], found.changes[0]
    if first.finding.kind == "default":
        return _shows_default(first, cluster)
    about = {roles.get(term.name, term.name) for term in cluster.terms if term.test != "unset"}
    # Compiled paths get few probes, so there it is enough that the cluster is about the answer's own event.
    is_there = _is_present(lead, example) or (not lead.on and not about.isdisjoint(EVENTS))
    if example.kind != "changed" or not is_there:
        return False
    if first.finding.kind == "inputs":
        return not found.size  # the steps themselves are as they were
    if lead.size < _LARGE_ENOUGH * min(found.size, 1):
        return False
    shows_with = _SHOWS_WITH.get(first.finding.kind, set())
    always_shows = first.finding.kind not in TRAITS or TRAITS[first.finding.kind].needs in _ALWAYS_SHOWS
    return about <= shows_with and bool(about or always_shows)


def _shows_default(change: Change, cluster: Cluster) -> bool:
    name, cases = change.finding.case.name, [each.finding.case for each in cluster.changes]
    if change.kind == "gone" and any(term.name == name for term in cluster.terms):
        return True
    if cluster.changes[0].kind != "changed" or (change.kind == "gone" and change.finding.answer == "off"):
        return False
    if name in RATE_NAMES[:2]:  # every other case sets the learning rate itself
        return all(case.events.keys() & {"defaults", "own-schedule", "rates-only"} for case in cases)
    return not any(name in case.options for case in cases)


def _is_present(each: ChangeGroup, change: Change) -> bool:
    """Whether a cause was seen on a change's path, and in its dtype or in the usual one."""
    places = {(side.path, side.dtype) for c in each.changes for side in (c.old, c.new) if side}
    return any(
        {(side.path, side.dtype), (side.path, "float32")} & places
        for side in (change.old, change.new)
        if side
    )


def accounts_for(each: ChangeGroup, change: Change) -> bool:
    """Whether a probe that fits no more, or fits again, is only another sign of this cause."""
    if change.kind == "gone":  # the probes of a family stop with its first
        return each.changes[0].finding.kind != "default" or len(each.changes) > 1
    if change.finding.kind == LAW:
        return each.changes[0].finding.kind != LAW and _is_present(each, change)
    if (change.kind == "raises") != (each.changes[0].kind == "raises") or not _is_present(each, change):
        return False
    # A probe's gap grows over its steps, so even a small cause can account for it.
    return each.size >= ROUNDING or change.size < 1e3 * ROUNDING
