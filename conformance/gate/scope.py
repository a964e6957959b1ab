"""Says what a comparison covered, and what it did not: a pass claims only what was measured."""

from collections.abc import Iterator, Sequence

from optconform.adapters import paths
from optconform.reports import summary
from optconform.reports.changes import Change
from optconform.reports.findings import Finding
from optconform.reports.model import Results

_MOST = 6


def covered(compared: Sequence[Finding], new: Results) -> str:
    """A sentence about the measurements that both sides have."""
    if not compared:
        return ""
    runs = sum(finding.kind == "recording" for finding in compared)
    others = summary.count(len(compared) - runs, "other measurement")
    names = sorted({finding.path for finding in compared}, key=paths.order)
    where = paths.when(names) if len(names) <= 2 else f"on {len(names)} execution paths ({', '.join(names)})"
    sentence = f"Compared {summary.count(runs, 'recorded run')} and {others}, {where}."
    # The figures are those of the new run, so they hold only for a target whose every recording was compared.
    played = {finding.key for finding in new.findings if finding.recording} - {f.key for f in compared}
    whole = {finding.target for finding in compared} - {key.target for key in played}
    coverages = [new.targets[name].coverage for name in whole if name in new.targets]
    if options := sum(coverage.options for coverage in coverages):
        pairs = summary.count(sum(coverage.pairs for coverage in coverages), "combination")
        sentence += (
            f" They exercise {summary.count(options, 'option')}, and {pairs} of two settings or events."
        )
    return sentence


def not_covered(compared: Sequence[Finding], notices: Sequence[Change], new: Results) -> Iterator[str]:
    """A sentence for each kind of thing that the comparison says nothing about."""
    targets = {finding.target for finding in compared}
    known = {name: target for name, target in new.targets.items() if name in targets}
    for name in targets & new.outlines.keys():
        yield from (f"{name}: {part}" for part in new.outlines[name].not_checked)
    measured = {finding.target for finding in new.findings if finding.dtype and not finding.failure}
    if idle := sorted({finding.target for finding in new.findings} - measured):
        yield f"Targets that could not be exercised: {summary.few(idle, _MOST)}."
    missed = [(name, option) for name, target in known.items() for option in target.coverage.missed]
    if missed:
        names = [f"`{option}`" if len(known) == 1 else f"`{option}` of {name}" for name, option in missed]
        yield f"Options that could not be exercised: {summary.few(names, _MOST)}."
    if pairs_left := sum(target.coverage.pairs_left for target in known.values()):
        yield (
            f"{summary.count(pairs_left, 'rarer combination')} of two settings or events, "
            "on the paths that people train on."
        )
    one_sided = [change for change in notices if change.kind == "not-comparable"]
    if cases := sum(change.finding.kind == "recording" for change in one_sided):
        yield f"{summary.count(cases, 'recorded run')} that the newer run did not play."
    if lacking := sorted({change.finding.path for change in notices if change.kind == "no-hardware"}):
        yield f"The paths {summary.listed(lacking)}, for which this machine lacks the hardware."
    if unasked := sorted({word for target in known.values() for word in target.coverage.on_request}):
        yield f"What runs only on request: {summary.listed(f'`--path {word}`' for word in unasked)}."
