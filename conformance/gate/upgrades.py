"""What changed from each release to the next, in merged results."""

import itertools
from collections.abc import Collection

from msgspec.structs import replace

from optconform.reports import summary
from optconform.reports.changes import Cause, Upgrade
from optconform.reports.findings import Finding
from optconform.reports.model import Results

from .compare import compare


def of(results: Results) -> list[Upgrade]:
    """Returns the changes of each target between the environments that have it, from the oldest on."""
    targets: dict[tuple[int, int], set[str]] = {}
    for name, findings in summary.grouped(results.findings, lambda finding: finding.target).items():
        environments = sorted({f.environment for f in findings}, key=lambda index: _age(results, name, index))
        for pair in itertools.pairwise(environments):
            targets.setdefault(pair, set()).add(name)
    upgrades = []
    for (old, new), names in targets.items():
        comparison = compare(_part(results, old, names), _part(results, new, names))
        upgrades.append(Upgrade(old, new, [_placed(cause, old, new) for cause in comparison.failures]))
    return sorted(upgrades, key=lambda each: -max((cause.size for cause in each.causes), default=-1))


def _age(results: Results, name: str, index: int) -> list[str]:
    """The version of the target's own package decides, and then the others."""
    target, environment = results.targets.get(name), results.environments[index]
    own = environment.versions.get(target.library or target.framework, "") if target else ""
    return summary.natural_order([own, *environment.versions.values(), environment.python])


def _part(results: Results, index: int, names: Collection[str]) -> Results:
    """These targets in one environment, as the results of a run of their own."""
    findings = [f for f in results.findings if f.environment == index and f.target in names]
    return replace(
        results,
        selection=[],
        installed=None,
        environments=[results.environments[index]],
        findings=[replace(finding, environment=0) for finding in findings],
    )


def _placed(cause: Cause, old: int, new: int) -> Cause:
    """The cause, with its findings back in their own environments."""

    def moved(finding: Finding | None, index: int) -> Finding | None:
        return replace(finding, environment=index) if finding else None

    changes = [replace(each, old=moved(each.old, old), new=moved(each.new, new)) for each in cause.changes]
    return replace(cause, changes=changes)
