"""Groups the changes that look like one change of a framework."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from optconform.adapters.scenario import RATE_NAMES
from optconform.probing.roles import ALIASES
from optconform.reference.traits import TRAITS
from optconform.reports.model import AGREEMENT, Cause, Change, Finding
from optconform.reports.summary import few

_ROLES = {alias: role for role, aliases in ALIASES.items() for alias in aliases}
_WORDS = {"missing": "no-gradient", "absent": "sparse", "restored": "resume"}
_WORDS |= dict.fromkeys(["", "plain", "no-momentum", "no-initial"], "")
"""What recordings call the things that traits need."""
_VERBS = {
    "raises": "now raises",
    "gone": "is gone",
    "new": "is new",
    "fixed": "now works",
    "no-hardware": "needs hardware that this machine lacks",
    "not-comparable": "is not comparable, because optconform's probe changed",
}


def _features(finding: Finding) -> frozenset[str]:
    """The options and events that a finding is about."""
    words = [re.sub("^(group|varying)-|=.*", "", item) for item in finding.trait.partition(":")[2].split(",")]
    words.append(TRAITS[finding.kind].needs if finding.kind in TRAITS else "")
    return frozenset(filter(None, (_ROLES.get(word, _WORDS.get(word, word)) for word in words)))


def _is_named(change: Change) -> bool:
    """Whether it went from one named answer, or default, to another."""
    old, new = change.old, change.new
    if not (old and new) or new.kind in (AGREEMENT, "recording", "confirmation"):
        return False
    return {old.status, new.status} <= {"identified", "recorded"}


def _explains(lead: Change, change: Change) -> bool:
    first, finding = lead.finding, change.finding
    if _is_named(change):
        return first.trait == finding.trait or (first.kind == finding.kind != "default")
    if first.kind == "family" or (lead.kind == change.kind != "changed" and first.kind == "load"):
        return True
    about, features = _features(first), _features(finding)
    if first.kind == "default" and lead.kind == "changed":
        # Recordings set the rate themselves, so its default shows in one only.
        return finding.trait == "recording:defaults" or not (about & {*RATE_NAMES, *features})
    if lead.kind != change.kind:
        return False
    if finding.kind == AGREEMENT or (first.trait == "recording:defaults" and finding.kind == "recording"):
        return True
    return about <= features and (first.kind != "default" or bool(about))


def _order(change: Change) -> tuple[bool, bool, bool, bool, int, bool, int]:
    finding = change.finding
    return (
        finding.kind not in ("family", "load"),
        not _is_named(change),
        finding.kind == AGREEMENT,
        change.kind != "changed",
        len(_features(finding)),
        finding.kind == "recording",
        len(finding.trait),
    )


def _what(lead: Change) -> str:
    finding = lead.finding
    case = finding.trait.partition(":")[2]
    if finding.kind == "recording":
        subject = "its trajectory" + f" with {case}" * (case not in ("plain", "defaults"))
    else:
        subject = f"the option {case}" if finding.kind == "default" else finding.trait
    if lead.kind != "changed":
        return f"{subject} {_VERBS[lead.kind]}"
    assert lead.old and lead.new
    if finding.kind == "recording":
        return f"{subject} changed"
    subject = f"the default of {case}" if finding.kind == "default" else subject
    old, new = (f.status if f.status == "unknown" else f.outcome for f in (lead.old, lead.new))
    return f"{subject} went from {old} to {new}"


def group(changes: Iterable[Change], exists: Callable[[Change], bool], waiver: str = "") -> list[Cause]:
    """The causes, those that changed an answer first. `exists` says if a change's target is on both sides."""
    by_target = defaultdict(list)
    for change in changes:
        by_target[change.finding.target].append(change)
    merged: dict[str, list[Change]] = defaultdict(list)
    for own in by_target.values():
        groups: list[list[Change]] = []
        for change in sorted(own, key=_order):
            whole = not exists(change) or change.kind in ("no-hardware", "not-comparable")
            home = next(
                (g for g in groups if (g[0].kind == change.kind and whole) or _explains(g[0], change)), None
            )
            home.append(change) if home else groups.append([change])
        for lead, *rest in groups:
            merged[_what(lead) if exists(lead) else f"the target {_VERBS[lead.kind]}"] += [lead, *rest]
    ordered = sorted(merged.items(), key=lambda item: (item[1][0].kind != "changed", _order(item[1][0])))
    return [
        Cause(few(c.finding.target for c in members), _title(what, members), members, waiver=waiver)
        for what, members in ordered
    ]


def _title(what: str, changes: Sequence[Change]) -> str:
    paths = {
        change.finding.path for change in changes if change.finding.dtype or change.kind == "no-hardware"
    }
    only = f", on {few(sorted(paths))} only" if paths and not paths & {"default", "tensorflow"} else ""
    return f"{what}{only}"
