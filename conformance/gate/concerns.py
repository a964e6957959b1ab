"""What needs attention in one run, worst first."""

from collections.abc import Iterator

from msgspec.structs import replace

from optconform.adapters import paths
from optconform.probing.judge import SEPARATION
from optconform.recipes import outlines
from optconform.recording import laws_causes
from optconform.reports import summary
from optconform.reports.lookup import Lookup
from optconform.reports.model import AGREEMENT, Cause, Change, Results

from . import causes, faults
from .difference import difference


def of(results: Results) -> list[Cause]:
    """Returns the faults of the targets, and the ways in which their paths disagree."""
    found = [*faults.causes(results), *_between_paths(results), *laws_causes.causes(results)]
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
    effect = faults.effect(cause.changes[0].gap) if cause.changes else ""
    return effect != faults.NOT_FINITE, effect != faults.FROZEN, -cause.size, cause.title


def _between_paths(results: Results) -> Iterator[Cause]:
    """The disagreements that no fault of one side explains."""
    for cause in causes.group(_path_changes(results), lambda change: True):
        first = cause.changes[0]
        assert first.old and first.new
        if faults.is_fault(first.old, results) or faults.is_fault(first.new, results):
            continue
        later = [finding.path for finding in cause.findings]
        yield replace(
            cause,
            what=f"{paths.when(later)}, compared with {paths.when([first.old.path])}: {cause.what}",
            affects=f"{cause.affects} {paths.notes(later)}".strip(),
            advice=paths.way_out(later) or "Keep to one of the two, so that your runs can be compared.",
        )


def _path_changes(results: Results) -> Iterator[Change]:
    """Each answer of a later path that is not the first path's."""
    for findings in summary.grouped(results.findings, lambda f: (f.target, f.environment)).values():
        by_key = {finding.key: finding for finding in findings}
        agreements = [finding for finding in findings if finding.kind == AGREEMENT]
        later = {finding.path for finding in agreements}
        on_first = {(f.dtype, f.question): f for f in findings if f.path not in later}
        for agreement in agreements:
            for question in agreement.about:
                old = on_first.get((agreement.dtype, question))
                new = by_key.get(agreement.key._replace(question=question))
                found = (
                    old and new and difference(old, new, results.recordings, results.recordings, SEPARATION)
                )
                if found:
                    yield Change("changed", old, new, *found)
