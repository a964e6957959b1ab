"""The gate's commands, as Python calls."""

import contextlib
import difflib
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from optconform import output
from optconform.errors import BadInput
from optconform.probing.roles import HYPERPARAMETERS
from optconform.recipes.command import is_script
from optconform.reports import baseline as baseline_file
from optconform.reports import files
from optconform.reports.comparison import Comparison
from optconform.reports.findings import key_of
from optconform.reports.model import Results
from optconform.running import selection
from optconform.running.measure import measure, traits
from optconform.running.settings import Settings

from . import baselines, concerns, waivers
from .compare import compare

WAIVERS = "optconform-waivers.toml"
"""Is read from beside the baseline."""
BASELINE = "optconform-baseline.json"


def load(path: Path) -> Results:
    """A results file or a baseline."""
    results = files.load(path)
    results.traits = results.traits or traits()
    results.roles = HYPERPARAMETERS
    return results


def _one_run(path: Path) -> Results:
    results = load(path)
    if len(results.environments) > 1:
        raise BadInput(f"{path} merges several environments. Compare the results of one.")
    return results


def _stored(path: Path) -> Results | None:
    """The baseline that `--update` starts from, if there is one."""
    is_blank = not path.exists() or (path.is_file() and not path.stat().st_size)
    return None if is_blank else _one_run(path)


def _waivers(path: Path | None, beside: Path) -> list[waivers.Waiver]:
    usual = beside.with_name(WAIVERS)
    return waivers.load(path or usual) if path or usual.exists() else []


def report(paths: Sequence[Path]) -> Results:
    """Several results files as one, with what changed between their versions."""
    return concerns.merge([load(path) for path in paths])


def diff(old: Path, new: Path, waiver_file: Path | None = None) -> Comparison:
    """Compares two results files or baselines."""
    then, now = _one_run(old), concerns.merge([_one_run(new)])
    now.problems += [f"{old} is from an incomplete run: {problem}" for problem in then.problems]
    return _complete(compare(then, now, _waivers(waiver_file, old)))


def _complete(comparison: Comparison) -> Comparison:
    """A target of which nothing could be compared leaves the run incomplete."""
    comparison.new.problems += comparison.uncompared
    return comparison


def _measure_for(baseline: Results | None, file: Path, targets: Sequence[str], settings: Settings) -> Results:
    """Measures the targets, or the baseline's, in the baseline's project folder and with its cases."""
    folder = baselines.project_folder(baseline, file)
    scripts = list(filter(is_script, targets))  # as they were typed, since tidying masks their secrets
    others = selection.tidy([target for target in targets if target not in scripts])
    names = [*scripts, *(baselines.named_from(folder, target, baseline, file) for target in others)]
    if baseline is None:
        return measure(names, settings)
    settings = replace(
        settings, paths=sorted({*settings.paths, *baseline.requested_paths}), typed_in=Path.cwd()
    )
    if folder != Path.cwd():
        python = settings.python and _absolute(settings.python)
        settings = replace(settings, python=python, requirements=list(map(_absolute, settings.requirements)))
    remembered = {*baseline.selection, *(finding.target for finding in baseline.findings)}
    with contextlib.chdir(folder):
        results = measure(names or baseline.selection, settings, remembered, baseline)
    for finding in results.findings:
        if finding.kind == "load" and finding.target in baseline.selection:
            where = [] if file == Path(BASELINE) else ["--baseline", str(file)]
            command = shlex.join(["optconform", "check", "--drop", finding.target, *where])
            advice = (
                f"If {finding.target} was renamed, add its new name with --update. To stop gating the old"
            )
            results.problems.append(f"{advice}:\n    {command}")
    return results


def _absolute(name: str) -> str:
    """A program or requirement that is given as a path, so that it holds in another folder."""
    return os.path.abspath(name) if os.path.dirname(name) and os.path.exists(name) else name


def _compare(whole: Results, new: Results, allowed: Sequence[waivers.Waiver], accept: str = "") -> Comparison:
    """Compares the part of the baseline that was asked for. Waivers for its other parts are not stale."""
    old = baselines.within(whole, new.selection)
    elsewhere = [
        w for w in allowed if any(map(w.covers, whole.findings)) and not any(map(w.covers, old.findings))
    ]
    return compare(old, new, [waiver for waiver in allowed if waiver not in elsewhere], accept)


def check(
    targets: Sequence[str],
    baseline: Path,
    settings: Settings,
    waiver_file: Path | None = None,
    accept: str = "",
) -> Comparison:
    """Measures the targets, by default those that the baseline chose, and compares them with it."""
    if not baseline.exists():
        beside = [file.name for file in baseline.parent.glob("*.json")]
        if meant := difflib.get_close_matches(baseline.name, beside, 1, cutoff=0.9):
            raise BadInput(f"There is no baseline {baseline}. Did you mean {baseline.with_name(meant[0])}?")
        raise BadInput(
            f"There is no baseline {baseline}. To make one, run:\n    {accept or 'check --update'}"
        )
    whole, allowed = _one_run(baseline), _waivers(waiver_file, baseline)
    if whole.problems:
        raise BadInput(
            f"{baseline} is from an incomplete run, so it cannot be a baseline: {whole.problems[0]}"
        )
    if not whole.selection and not targets:
        raise BadInput(f"{baseline} has no targets. Name some, with --update.")
    return _complete(_compare(whole, _measure_for(whole, baseline, targets, settings), allowed, accept))


@contextlib.contextmanager
def _locked(baseline: Path) -> Iterator[None]:
    """Keeps other runs from rewriting the baseline. The lock lies elsewhere, so that nobody commits it."""
    from filelock import FileLock

    name = key_of(os.fsencode(baseline.resolve()) + os.fsencode(os.path.expanduser("~")))
    with FileLock(Path(tempfile.gettempdir(), f"optconform-{name}.lock")):
        yield


def update(
    targets: Sequence[str], baseline: Path, settings: Settings, waiver_file: Path | None = None
) -> tuple[Results, Comparison | None]:
    """Measures the targets and, if the run is complete, writes the baseline. Also returns the changes."""
    output.prepare(baseline.parent)
    old, allowed = _stored(baseline), _waivers(waiver_file, baseline)
    new = _measure_for(old, baseline, targets, settings)
    if not new.findings and not new.problems:
        new.problems.append("Nothing was measured.")
    comparison = _compare(old, new, allowed) if old else None
    if not new.problems:
        waived = {f.key for cause in comparison.waived for f in cause.findings} if comparison else set()
        with _locked(baseline):
            # Another run may have written it since.
            latest = _stored(baseline) or Results(environments=new.environments, findings=[])
            updated = baselines.accepted(latest, new, waived)
            updated.folder = baselines.folder_to_store(
                updated, baseline, baselines.project_folder(old, baseline)
            )
            output.save({baseline: baseline_file.encode(updated)})
    if not comparison or not comparison.compared:
        return new, None
    comparison.accepted = not new.problems
    comparison.not_covered, comparison.uncompared = comparison.not_covered + comparison.uncompared, []
    return new, comparison


def drop(targets: Sequence[str], baseline: Path) -> None:
    """Takes these targets out of the baseline, and measures nothing."""
    with _locked(baseline):
        remaining = baselines.without(_one_run(baseline), selection.tidy(targets))
        output.save({baseline: baseline_file.encode(remaining)})
