"""Holds the paths of one target against each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from optconform.adapters import paths
from optconform.probing.judge import SEPARATION
from optconform.reference.traits import TRAITS
from optconform.reports.changes import Change
from optconform.reports.findings import AGREEMENT, MEASURED, Finding, Recording

from .difference import difference

_NOT_COMPARED = ("arithmetic", "hyperparameter-precision", "law", AGREEMENT)
"""Paths may round otherwise without being another algorithm, and a law speaks for itself."""


def across_paths(
    findings: Sequence[Finding], recordings: Mapping[str, Recording]
) -> tuple[list[Change], list[Finding]]:
    """The findings that differ from those of the first path to have their question, and those that agree."""
    alike = defaultdict(list)
    for finding in findings:
        is_compared = finding.kind in TRAITS and finding.kind not in _NOT_COMPARED
        if is_compared and finding.status in MEASURED and finding.dtype:
            alike[finding.environment, finding.target, finding.dtype, finding.question].append(finding)
    changes, agreeing = [], []
    for own in alike.values():
        first, *others = sorted(own, key=lambda finding: paths.order(finding.path))
        for finding in others:
            if found := difference(first, finding, recordings, recordings, SEPARATION):
                changes.append(Change("changed", first, finding, *found))
            else:
                agreeing.append(finding)
    return changes, agreeing


def agreements(findings: Sequence[Finding], recordings: Mapping[str, Recording]) -> Iterator[Finding]:
    """For each later path and dtype of a target, whether it agrees with the earlier ones where both ran."""
    changes, agreeing = across_paths(findings, recordings)
    parted: dict[tuple[str, str, str], list[Change]] = {(f.target, f.path, f.dtype): [] for f in agreeing}
    for change in sorted(changes, key=lambda change: plainness(change.finding)):
        finding = change.finding
        parted.setdefault((finding.target, finding.path, finding.dtype), []).append(change)
    for (target, path, dtype), own in parted.items():
        if not own:
            yield Finding(target, path, dtype, AGREEMENT, "identified", "agrees")
            continue
        first, finding = own[0].old, own[0].finding
        assert first
        yield Finding(
            target,
            path,
            dtype,
            AGREEMENT,
            "identified",
            "disagrees",
            f"From {first.path} to {path}, {finding.trait}: {own[0].sentence}.",
            gap=next((change.gap for change in own if change.gap), first.gap),
            about=[change.finding.question for change in own],
            scenario=finding.scenario,
        )


class Plainness(NamedTuple):
    """Sorts the best example first: a named answer, in float32, with little else going on."""

    is_recording: bool
    has_unusual_dtype: bool
    settings: int
    path_order: tuple[int, str]


def plainness(finding: Finding) -> Plainness:
    """How good an example a finding is. Less is better."""
    case = finding.case
    settings = len(case.options) + len(case.events) + (1 if case.name else 0)
    return Plainness(
        finding.kind == "recording", finding.dtype != "float32", settings, paths.order(finding.path)
    )
