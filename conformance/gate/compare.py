"""Compares a run with a baseline, and works out the baseline that accepts it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from optconform.reports.model import MEASURED, NO_HARDWARE, Change, Comparison, Environment, Finding, Results
from optconform.running import selection

from . import causes
from .difference import difference
from .waivers import Waiver


def _without_hardware(results: Results) -> set[tuple[str, str]]:
    return {finding.key[:2] for finding in results.findings if finding.failure == NO_HARDWARE}


def _pairs(old: Results, new: Results) -> Iterator[tuple[Finding | None, Finding | None]]:
    # A worker that was killed from outside says nothing about its target; the run is incomplete instead.
    cut_off = {f.target for f in new.findings if f.failure in ("stopped", "hung")}
    then, now = ({f.key: f for f in side.findings if f.target not in cut_off} for side in (old, new))
    return ((then.get(key), now.get(key)) for key in sorted({*then, *now}))


def compare(old: Results, new: Results, waivers: Sequence[Waiver] = (), accept: str = "") -> Comparison:
    """What changed from `old` to `new`."""
    failing, notices, compared, lacking = [], [], 0, _without_hardware(new)
    for then, now in _pairs(old, new):
        finding = then or now
        assert finding
        was, works = (bool(side and side.status in MEASURED) for side in (then, now))
        if old.revisions.get(finding.kind, 1) != new.revisions.get(finding.kind, 1):
            notices.append(Change("not-comparable", then, now, "optconform's probe changed"))
        elif was and finding.key[:2] in lacking:
            notices.append(Change("no-hardware", then, None, "this machine lacks the hardware"))
        elif not was:
            if works:
                notices.append(Change("fixed" if then else "new", then, now, "it is now measured"))
            elif now and now.status == "error" and not (then and then.status == "error"):
                notices.append(Change("raises", then, now, f"it was not measured, and raises: {now.detail}"))
        elif then and now:
            compared += bool(now.dtype)  # a default alone is no measurement
            if not works:
                failing.append(Change("raises", then, now, f"it worked, and now fails: {now.detail}"))
            elif found := difference(then, now, old.recordings, new.recordings):
                failing.append(Change("changed", then, now, *found))
        else:
            failing.append(Change("gone", then, None, "it was measured before, and is not there now"))

    both = {f.target for f in old.findings} & {f.target for f in new.findings if f.kind != "load"}

    def exists(change: Change) -> bool:
        return change.finding.target in both

    waived, stale, open_changes = [], [], failing
    for waiver in waivers:
        covered = [change for change in open_changes if waiver.covers(change.finding)]
        open_changes = [change for change in open_changes if not waiver.covers(change.finding)]
        waived += causes.group(covered, exists, waiver.reason)
        stale += [str(waiver)] * (not any(waiver.covers(change.finding) for change in failing))
    return Comparison(
        old=old,
        new=new,
        compared=compared,
        failures=causes.group(open_changes, exists),
        notices=causes.group(notices, exists),
        waived=waived,
        stale_waivers=stale,
        accept=accept,
    )


def within(results: Results, patterns: Sequence[str]) -> Results:
    """The part of `results` about the targets that `patterns` ask for."""
    names = {finding.target for finding in results.findings}
    chosen = {name for name in names if any(selection.matches(name, pattern) for pattern in patterns)}
    return replace(results, findings=[finding for finding in results.findings if finding.target in chosen])


def accepted(old: Results, new: Results) -> Results:
    """The baseline after `--update`. What `new` did not or could not measure keeps its entry."""
    asked, lacking = {f.key for f in within(old, new.selection).findings}, _without_hardware(new)
    kept = [f for f in old.findings if f.key not in asked or f.key[:2] in lacking]
    before = {finding.key: finding for finding in old.findings}
    findings = {finding.key: finding for finding in kept}
    held = {finding.key[:2] for finding in kept}
    for finding in new.findings:
        then = before.get(finding.key)
        # Numbers that differ only by rounding stay as they are, so that another CPU makes no diff.
        same = then and then.recording and finding.recording and old.revisions == new.revisions
        if then and same and not difference(then, finding, old.recordings, new.recordings):
            findings[finding.key] = then
        elif finding.key[:2] not in held:
            findings[finding.key] = finding
    names = {finding.target for finding in findings.values()}
    patterns = dict.fromkeys([*old.selection, *new.selection])
    environment = new.environments[0]
    partial = any(finding.key not in asked for finding in kept)
    versions = {**(old.environments[0].versions if partial else {}), **environment.versions}
    return replace(
        new,
        selection=sorted(p for p in patterns if any(selection.matches(name, p) for name in names)),
        environments=[Environment(environment.python, versions)],
        findings=list(findings.values()),
        targets={name: target for name, target in {**old.targets, **new.targets}.items() if name in names},
        recordings={**old.recordings, **new.recordings},
    )
