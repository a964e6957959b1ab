"""Works out the baseline that accepts a run, and where a baseline's own targets are to be found."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from optconform.errors import BadInput
from optconform.recipes.gating import accepted_targets, with_waived_miniatures
from optconform.recipes.ordering import in_order_of
from optconform.reports.findings import NO_HARDWARE, Finding, Key
from optconform.reports.model import Environment, Results
from optconform.running import selection

from .compare import missing_packages
from .difference import difference


def within(results: Results, patterns: Sequence[str]) -> Results:
    """The part of `results` about the targets that `patterns` ask for."""
    names = {finding.target for finding in results.findings}
    chosen = {name for name in names if any(selection.matches(name, pattern) for pattern in patterns)}
    return replace(results, findings=[finding for finding in results.findings if finding.target in chosen])


def accepted(old: Results, new: Results, waived: Collection[Key] = ()) -> Results:
    """The baseline after `--update`. What is `waived`, or `new` did not measure, keeps its entry."""
    old = in_order_of(new, old)
    asked = {finding.key for finding in within(old, new.selection).findings}
    no_hardware = {
        (finding.target, finding.path) for finding in new.findings if finding.failure == NO_HARDWARE
    }

    def is_unmeasured(finding: Finding) -> bool:
        lacks_hardware = (finding.target, finding.path) in no_hardware
        return finding.key not in asked or lacks_hardware or bool(missing_packages(finding, old, new))

    unmeasured = list(filter(is_unmeasured, old.findings))
    held = {(finding.target, finding.path) for finding in unmeasured}
    before = {finding.key: finding for finding in old.findings}
    findings = {finding.key: finding for finding in unmeasured}
    for finding in new.findings:
        is_of_format_1 = finding.kind == "recording" and finding.case.name  # today's cases replace those
        if (finding.target, finding.path) in held or is_of_format_1:
            continue
        then = before.get(finding.key)
        # Numbers that differ only by rounding stay as they are, so that another CPU makes no diff.
        is_recorded = then and then.recording and finding.recording
        if then and is_recorded and not difference(then, finding, old.recordings, new.recordings):
            finding = replace(finding, recording=then.recording)
        findings[finding.key] = finding
    findings = with_waived_miniatures(findings, old, waived)
    findings |= {key: before[key] for key in waived if key in before}

    environment = new.environments[0]
    kept_versions = old.environments[0].versions if unmeasured else {}
    merged = replace(
        new,
        selection=[*old.selection, *new.selection],
        environments=[Environment(environment.python, {**kept_versions, **environment.versions})],
        findings=list(findings.values()),
        targets=accepted_targets(old, new, waived),
        recordings={**old.recordings, **new.recordings},
    )
    return _pruned(merged)


def without(baseline: Results, patterns: Sequence[str]) -> Results:
    """The baseline, less the targets that `patterns` ask for."""
    for pattern in patterns:
        if not within(baseline, [pattern]).findings:
            raise selection.unmatched(pattern, baseline.targets)
    dropped = {finding.target for finding in within(baseline, patterns).findings}
    findings = [finding for finding in baseline.findings if finding.target not in dropped]
    return _pruned(replace(baseline, findings=findings))


def _pruned(results: Results) -> Results:
    """The results without the patterns and targets that no finding is about."""
    names = {finding.target for finding in results.findings}
    patterns = {p for p in results.selection if any(selection.matches(name, p) for name in names)}
    targets = {name: target for name, target in results.targets.items() if name in names}
    return replace(results, selection=sorted(patterns), targets=targets)


def project_folder(baseline: Results | None, file: Path) -> Path:
    """The folder that the baseline's own targets are named from, and run in."""
    if baseline is None or baseline.folder is None:
        return Path.cwd()
    folder = (file.resolve().parent / baseline.folder).resolve()
    if not folder.is_dir():
        raise BadInput(f"{file} names its targets from the folder {folder}, which is not there.")
    return folder


def folder_to_store(baseline: Results, file: Path, folder: Path) -> str | None:
    """The project's folder as seen from the baseline. There is none for one that is kept somewhere else."""
    home = file.resolve().parent
    is_together = home.is_relative_to(folder) or folder.is_relative_to(home)
    if is_together and any(map(selection.is_own, baseline.selection)):
        return Path(os.path.relpath(folder, home)).as_posix()
    return None


def named_from(folder: Path, target: str, baseline: Results | None, file: Path) -> str:
    """A target that the user typed, with its file named from the project's folder."""
    source, colon, attribute = (target, "", "") if target.endswith(".m") else target.rpartition(":")
    if not source.endswith((".py", ".m")) or not os.path.exists(source):
        return target
    path = Path(source).absolute()
    path = path.parent.resolve() / path.name
    is_inside = path.is_relative_to(folder) or path.is_relative_to(file.resolve().parent)
    if os.path.isabs(source) and (not is_inside or (baseline and target in baseline.targets)):
        return target
    return Path(os.path.relpath(path, folder)).as_posix() + colon + attribute
