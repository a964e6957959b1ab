"""What needs attention in one run, worst first."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from optconform.adapters import paths
from optconform.probing.roles import ALIASES
from optconform.recipes import outlines
from optconform.recording import laws_causes
from optconform.recording.events import LAW_OF_EVENT
from optconform.recording.laws import BROKEN
from optconform.reports import files, summary
from optconform.reports.changes import Cause, Change
from optconform.reports.findings import LAW, Finding
from optconform.reports.lookup import Lookup
from optconform.reports.model import Results

from . import causes, faults, upgrades
from .agreement import across_paths
from .difference import FROZEN


def merge(runs: Sequence[Results]) -> Results:
    """Returns several runs as one, with what needs attention and what differs between their releases."""
    results = files.merge(runs)
    results.concerns = of(results)
    results.upgrades = upgrades.of(results)
    return results


def of(results: Results) -> list[Cause]:
    """Returns the faults of the targets, and the ways in which their paths disagree."""
    own_faults = faults.causes(results)
    found = [*own_faults, *_between_paths(results, own_faults), *laws_causes.causes(results)]
    found[:0] = outlines.concerns(results)
    if len(results.environments) > 1:
        lookup = Lookup(results, most=0)
        found = [_with_releases(cause, lookup) for cause in found]
    return sorted(found, key=_urgency)


def _with_releases(cause: Cause, lookup: Lookup) -> Cause:
    releases = summary.few((lookup.release(f.target, f.environment) for f in cause.findings), 6)
    return replace(cause, affects=f"{cause.affects} Seen in {releases}.".strip())


def _urgency(cause: Cause) -> tuple[bool, bool, float, str]:
    """NaN comes first, then parameters that stand still, then the rest by size."""
    return not math.isinf(cause.size), cause.size != FROZEN, -cause.size, cause.title


def _place(finding: Finding) -> tuple[int, str, str, str]:
    return finding.environment, finding.target, finding.path, finding.dtype


def _is_expected_nan(change: Change, broken: set[tuple[str, str]]) -> bool:
    """Whether one path has NaN in a case that invites it, so that both only go wrong in their own way."""
    finding, gap = change.finding, change.gap
    if not gap or None not in (gap.observed, gap.expected):
        return False
    has_no_epsilon = any(finding.case.options.get(name) == 0 for name in ALIASES["eps"])
    underflows = finding.dtype == "float16" and (finding.target, "finite") in broken
    return "extremes" in finding.case.events or has_no_epsilon or underflows


def _between_paths(results: Results, own_faults: Sequence[Cause]) -> Iterator[Cause]:
    """The disagreements that no fault of one side, and no broken law, explains."""
    changes, agreeing = across_paths(results.findings, results.recordings)
    broken = {(f.target, f.case.name) for f in results.findings if f.kind == LAW and f.answer == BROKEN}
    frozen = {_place(f) for fault in own_faults if fault.size == FROZEN for f in fault.findings}
    changes = [change for change in changes if change.size != FROZEN or _place(change.finding) not in frozen]
    changes = [change for change in changes if not _is_expected_nan(change, broken)]
    for cause in causes.group(changes, causes.Sides(results, results, agreeing)):
        sides = [side for change in cause.changes for side in (change.old, change.new) if side]
        if any(faults.is_fault(side, results) for side in sides):
            continue
        if any(
            all(event in f.case.events and (f.target, law) in broken for f in cause.findings)
            for event, law in LAW_OF_EVENT.items()
        ):
            continue
        yield replace(cause, what=f"{cause.what}, compared with a run {paths.when([sides[0].path])}")
