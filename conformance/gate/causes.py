"""Groups changes by their cause, which is found from the numbers, and says what each does and to whom.

Recordings show when and how much, so they are clustered first. A changed answer or default then names a
cluster if it is present on that path and dtype, and is large enough. What is left over, such as a probe that
no longer fits its rule, is evidence for a cause, or a cause of its own if none is large enough.
"""

import bisect
import dataclasses
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from optconform.adapters import paths
from optconform.recording import laws_causes, options
from optconform.recording.laws import HOLDS
from optconform.reports import phrases, summary
from optconform.reports.changes import Cause, Change
from optconform.reports.findings import LAW, Finding
from optconform.reports.model import Results

from . import wording
from .agreement import plainness
from .conditions import Cluster, Locator
from .explaining import ROUNDING, ChangeGroup, accounts_for, is_shown_by, roles_of, suspects

_LOUD = 0.01
_ORDERS_OF_SIZE = (ROUNDING, 1e-4, 1e-2, 1)


@dataclass(frozen=True)
class Sides:
    """What the changes are between: two runs, or the paths of one."""

    old: Results
    new: Results
    unchanged: Sequence[Finding]
    """The findings that were compared, and are the same."""

    @property
    def is_one_run(self) -> bool:
        return self.old is self.new


def harm(cause: Cause) -> float:
    """What causes are ranked by: their size. But an error shows itself, so a silent change of 1% is worse."""
    return min(cause.size, _LOUD) if cause.changes[0].kind == "raises" else cause.size


def group(changes: Sequence[Change], sides: Sides, waiver: str = "") -> list[Cause]:
    """The causes, largest first. Targets in which the same thing happens share one."""
    unchanged = summary.grouped(sides.unchanged, lambda finding: finding.target)
    defaults = summary.grouped((f for f in sides.old.findings if f.kind == "default"), lambda f: f.target)
    groups = []
    for target, own in summary.grouped(changes, lambda change: change.finding.target).items():
        on_by_default = _on_by_default(defaults.get(target, []), own)
        groups += _of_target(own, unchanged.get(target, []), on_by_default, sides)
    groups.sort(key=lambda each: -each.size)
    alike = summary.grouped(
        groups, lambda each: (each.says, each.when, _sort_of(each, sides), frozenset(each.on))
    )
    return [_cause(same, sides, waiver) for same in alike.values()]


def _on_by_default(defaults: Sequence[Finding], changes: Sequence[Change]) -> dict[str, bool]:
    """By option. One that has no default is required, and so is on in every case that does not state it."""
    stated = {name for change in changes for name in change.finding.case.options}
    required = {name: True for name in sorted(stated) if not options.is_inner(name)}
    return required | {finding.case.name: finding.answer != "off" for finding in defaults}


def _sort_of(each: ChangeGroup, sides: Sides) -> tuple[str, bool, int]:
    """Keeps apart what only shares its condition, and differs in its kind, target or order of size."""
    first = each.changes[0]
    target = sides.old.targets.get(first.finding.target)
    is_schedule = target is not None and target.kind == "schedule"
    return first.kind, is_schedule, bisect.bisect_right(_ORDERS_OF_SIZE, each.size)


def _of_target(
    changes: Sequence[Change], unchanged: Sequence[Finding], on_by_default: dict[str, bool], sides: Sides
) -> list[ChangeGroup]:
    recorded = [change for change in changes if change.finding.kind == "recording"]
    named = [change for change in changes if _is_named(change)]
    evidence = [change for change in changes if change.finding.kind != "recording" and not _is_named(change)]

    groups = [_of_answers(same, unchanged) for same in summary.grouped(named, _answers).values()]
    groups.sort(key=lambda each: -each.size)
    leads, roles = list(groups), roles_of(on_by_default.keys())
    steady = [finding for finding in unchanged if finding.recording]
    for same_kind in summary.grouped(recorded, _symptom).values():
        locator = Locator(same_kind, steady, sides.new.recordings, on_by_default, suspects(evidence))
        for cluster in locator.clusters():
            found = _of_cluster(cluster, sides)
            lead = next((lead for lead in leads if is_shown_by(lead, cluster, found, roles)), None)
            if lead:
                _absorb(lead, cluster, found)
            else:
                groups.append(found)

    for change in _most_telling_first(evidence):
        signs = _on_every_path(change, evidence) if change.finding.kind == LAW else [change]
        homes = [each for each in groups if any(accounts_for(each, sign) for sign in signs)]
        if homes:
            max(homes, key=lambda each: each.size).changes.append(change)
        else:
            groups.append(_of_evidence(change, changes, sides))
    return groups


def _absorb(lead: ChangeGroup, cluster: Cluster, found: ChangeGroup) -> None:
    """Adds a cluster to the answer or default that names it. It supplies what that cannot say by itself."""
    lead.changes += found.changes
    kind = lead.changes[0].finding.kind
    is_general = all(term.test == "unset" for term in cluster.terms)
    if kind == "default" and (is_general or not lead.effect):
        lead.effect, lead.size = found.effect, found.size
        lead.when = "" if is_general else found.when
    elif kind == "inputs" and not lead.when:
        lead.when = found.when


def _symptom(change: Change) -> tuple[str, str]:
    """Different errors have different causes. The numbers in a message are those of its case."""
    error = change.finding.detail if change.kind == "raises" else ""
    return change.kind, re.split(r"[\d=]", error)[0]


def _on_every_path(law: Change, evidence: Sequence[Change]) -> list[Change]:
    """The changes of the same law. It is one behaviour, although only some paths record its event."""
    return [change for change in evidence if change.finding.key.question == law.finding.key.question]


def _most_telling_first(evidence: Sequence[Change]) -> list[Change]:
    """By size, but among the largest the plainest leads: it says best when the change shows."""
    largest = max((change.size for change in evidence), default=0)

    # Each sort keeps the order of the one before it among equals, so the last matters most.
    ranked = sorted(evidence, key=lambda change: plainness(change.finding))
    ranked.sort(key=lambda change: -change.size)
    ranked.sort(key=lambda change: change.finding.case.name == "all-options")  # it names no one option
    ranked.sort(key=lambda change: change.finding.dtype != "float32")
    ranked.sort(key=lambda change: change.size < largest / 10)
    return ranked


def _is_named(change: Change) -> bool:
    """Whether it is about a default, or a named answer that has become another.

    The look-ahead follows from other answers, so it is only evidence.
    """
    finding = change.finding
    if finding.kind == "default":
        return True
    if finding.kind in ("recording", "confirmation", "family", "look-ahead", LAW) or change.kind != "changed":
        return False
    return all(side.status == "identified" for side in (change.old, change.new) if side)


def _answers(change: Change) -> tuple[str, ...]:
    finding = change.finding
    answers = [side.answer if side else "" for side in (change.old, change.new)]
    return finding.kind, finding.case.name if finding.kind == "default" else "", *answers


def _of_answers(changes: list[Change], unchanged: Sequence[Finding]) -> ChangeGroup:
    changes = sorted(changes, key=lambda change: plainness(change.finding))
    first = changes[0]
    finding = first.finding
    if first.old and first.new:
        says = wording.of_answers(first.old, first.new)
    else:
        says = f"the option `{finding.case.name}` is gone"
    here = {change.finding.path for change in changes}
    is_confined = any(
        other.kind == finding.kind != "default" and other.path not in here for other in unchanged
    )
    when = wording.joined(wording.situation_of(finding).when, wording.of_dtypes(changes))
    return ChangeGroup(changes, when, says, first.effect, first.size, here if is_confined else set())


def _of_cluster(cluster: Cluster, sides: Sides) -> ChangeGroup:
    """Its example is the plainest case whose change is not much smaller than is usual in the cluster."""
    middle = statistics.median_high(change.size for change in cluster.changes)
    changes = sorted(cluster.changes, key=lambda change: plainness(change.finding))
    changes.sort(key=lambda change: not all(change.finding.case.options.values()))  # a 0 is no everyday value
    changes.sort(key=lambda change: change.size < middle / 10)
    example = changes[0]
    if example.kind == "changed":
        words = f"{wording.of_case(example.finding.case)}: {example.sentence}"
        changes[0] = replace(example, sentence=f"for example, {words}")
    cluster = dataclasses.replace(cluster, changes=changes)
    is_confined = sides.is_one_run or not cluster.is_everywhere
    on = {change.finding.path for change in changes} if is_confined else set()
    return ChangeGroup(
        changes,
        wording.of_cluster(cluster),
        _ignoring(cluster, sides),
        example.effect,
        example.size,
        on,
        cluster.is_certain,
    )


def _ignoring(cluster: Cluster, sides: Sides) -> str:
    """Says so if the cluster's option has lost its effect, or gained one."""
    target = cluster.changes[0].finding.target
    if sides.is_one_run or target not in sides.old.targets or target not in sides.new.targets:
        return ""
    then, now = (side.targets[target].coverage.ignored for side in (sides.old, sides.new))
    for term in cluster.terms:
        if (term.name in now) != (term.name in then) and cluster.changes[0].kind == "changed":
            return f"`{term.name}` is {'now' if term.name in now else 'no longer'} ignored"
    return ""


def _of_evidence(change: Change, all_changes: Sequence[Change], sides: Sides) -> ChangeGroup:
    finding = change.finding
    if finding.kind == LAW:
        broken = laws_causes.causes(replace(sides.new, findings=[finding]))
        if broken and change.new:
            return ChangeGroup([change], "", broken[0].what, size=broken[0].size, affects=broken[0].affects)
        if change.new and change.new.answer == HOLDS:
            return ChangeGroup([change], "", f"it now keeps the law `{finding.case.name}`", size=change.size)
        return ChangeGroup(
            [change], "", f"the law `{finding.case.name}`: {change.sentence}", size=change.size
        )
    here = {other.finding.path for other in all_changes if other.finding.question == finding.question}
    is_confined = any(
        (other.target, other.question) == (finding.target, finding.question) and other.path not in here
        for other in sides.unchanged
    )
    when = wording.joined(wording.situation_of(finding).when, wording.of_dtypes([change]))
    says = "" if change.effect else f"{phrases.subject(finding.kind)}: {change.sentence}"
    return ChangeGroup([change], when, says, change.effect, change.size, here if is_confined else set())


def _cause(same: Sequence[ChangeGroup], sides: Sides, waiver: str) -> Cause:
    """One cause from the like groups of several targets. The largest speaks for all."""
    first, changes = same[0], [change for each in same for change in each.changes]
    when = wording.joined(paths.when(first.on), first.when)
    what = ": ".join(filter(None, [first.says, ", ".join(filter(None, [when, first.effect]))]))
    if first.says and not first.effect:
        what = ", ".join(filter(None, [when, first.says]))
    if 0 < first.size < ROUNDING:
        what += ", which is no more than rounding"
    affects = first.affects or (
        f"Training {when}, among the cases tried." if when else "Everyone who uses it."
    )
    if not first.is_certain:
        affects = "Too few cases changed to be sure who. Any two of the example's settings may be the cause."
    affects = f"{affects} {paths.notes(first.on)}".strip()
    who = summary.few(change.finding.target for change in changes)
    is_for_all = not when and not first.affects
    return Cause(who, what, changes, first.size, affects, _advice(first, sides, is_for_all), waiver)


def _advice(each: ChangeGroup, sides: Sides, is_for_all: bool) -> str:
    avoid = paths.way_out(each.on)
    if sides.is_one_run:
        return avoid or "Keep to one of the two, so that your runs can be compared."
    if 0 < each.size < ROUNDING:
        return "It is safe to accept."
    if is_for_all:
        return "Keep the earlier version, or accept the change and expect other results."
    advice = "If that is you, keep the earlier version or expect other results; if not, accept the change."
    return f"{advice} {avoid}".strip()
