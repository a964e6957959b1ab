"""Measures targets, and gathers the results."""

import functools
import platform
from collections.abc import Collection, Sequence
from typing import Any

from optconform.errors import BadInput, CannotMeasure
from optconform.gate import concerns
from optconform.gate.agreement import agreements
from optconform.probing import identify, schedules
from optconform.probing.probes import REVISIONS
from optconform.probing.roles import HYPERPARAMETERS
from optconform.recipes import command
from optconform.recipes.measuring import Recipes
from optconform.recording import laws_check, survey
from optconform.reference.traits import TRAITS
from optconform.reports.findings import MEASURED, NO_HARDWARE, Finding
from optconform.reports.model import Environment, Results, Target, TraitText

from . import interpreter, selection
from .notes import Notes
from .pool import Measured, WorkerPool
from .settings import Settings
from .subject import Subject
from .workers import Failed, InProcess


def examine(subject: Subject, settings: Settings, baseline: Results | None = None) -> Notes:
    """All of one target's findings. The cases that `baseline` holds for it are among those recorded."""
    notes = Notes(subject.name)
    for path in subject.lacking_hardware:
        detail = "This machine lacks the hardware."
        notes.findings.append(
            Finding(subject.name, path.name, "", "path", "unsupported", detail=detail, failure=NO_HARDWARE)
        )
    try:
        own_rate = False
        if subject.info.kind == "schedule":
            schedules.identify(subject, notes)
        else:
            notes.identity = identify.identify(subject, notes, settings.seed)
            own_rate = notes.identity.schedules == "own"
        if settings.record:
            survey.record(subject, notes, own_rate, baseline)
        if settings.record or settings.laws:
            laws_check.check(subject, notes)
    except CannotMeasure as error:
        notes.problems.append(f"{subject.name}: {error}.")
    except (BadInput, Failed):
        raise
    except Exception as error:  # a bug here must not cost the other targets, or pass for a change
        if settings.verbose:
            raise
        detail = f"optconform itself failed on it ({error!r}). --verbose shows where."
        notes.problems.append(f"{subject.name}: {detail}")
        notes.findings.append(
            Finding(
                subject.name, subject.paths[0].name, "", "path", "error", detail=detail, failure="stopped"
            )
        )
    notes.problems[:0] = [f"{subject.name}: {failure}" for failure in subject.interruptions]
    return notes


def traits() -> dict[str, TraitText]:
    """What each trait and answer means, for the results to carry."""
    return {name: TraitText(t.question, t.answers, list(t.faults)) for name, t in TRAITS.items()}


def gather(measured: Sequence[Measured], python: str, patterns: Sequence[str]) -> Results:
    """The results of these targets. Several may have one name, each on a backend of its own."""
    versions = {name: version for each in measured for name, version in each.subject.versions.items()}
    results = Results(
        selection=list(patterns),
        environments=[Environment(python, dict(sorted(versions.items())))],
        findings=[],
        traits=traits(),
        roles=HYPERPARAMETERS,
        revisions=dict(REVISIONS),
    )
    for each in measured:
        subject, notes, info = each.subject, each.notes, each.subject.info
        target = Target(
            info.kind,
            info.framework,
            notes.family,
            subject.library,
            notes.coverage,
            packages=sorted(subject.versions.keys() - {"numpy"}),
            prefix=subject.prefix,
            conventions=info.conventions,
            attribute=subject.attribute,
        )
        results.targets.setdefault(subject.name, target)
        results.seconds[subject.name] = round(results.seconds.get(subject.name, 0) + each.seconds, 3)
        results.findings += notes.findings
        results.recordings |= notes.recordings
        results.scenarios |= notes.scenarios
        results.exhibits += notes.exhibits
        results.problems += notes.problems
        results.skipped += notes.skipped
    results.findings += agreements(results.findings, results.recordings)
    results.findings.sort(key=lambda finding: finding.key)
    results.recordings = dict(sorted(results.recordings.items()))

    ran = {finding.target for finding in results.findings if finding.status in MEASURED and finding.dtype}
    for notes in (each.notes for each in measured):
        if notes.target in patterns and notes.target not in ran and not notes.problems:
            why = next((finding.detail for finding in notes.findings if finding.detail), "")
            results.problems.append(f"{notes.target}: no scenario ran. {why}")
    results.problems = list(dict.fromkeys(results.problems))
    results.skipped = sorted(set(results.skipped))
    return results


def measure(
    targets: Sequence[str],
    settings: Settings,
    remembered: Collection[str] = (),
    baseline: Results | None = None,
) -> Results:
    """Measures the targets, or all that are installed. One in `remembered` may be gone, and is no typo."""
    patterns, known = selection.tidy(targets) or [selection.EVERYTHING], selection.frameworks()
    others = [pattern for pattern in patterns if not command.is_script(pattern)]
    selection.check_spelling(others, known, remembered)
    examine_one = functools.partial(examine, settings=settings, baseline=baseline)
    recipes = Recipes(settings, examine_one, baseline)
    if settings.requirements:
        settings.progress(f"Installing {', '.join(settings.requirements)}")
    recipes.watch(targets)
    python = recipes.python if not others else None
    python = python or interpreter.find(
        settings.python, settings.requirements, {n for f in known for n in f.needs}
    )
    hosts, problems, skipped = selection.plan(others, known, python)
    pool = WorkerPool(hosts, python, others, settings, remembered, examine_one, recipes.measure_factory)
    pool.run()
    order = {framework.host: index for index, framework in enumerate(known)}
    measured = [*pool.measured, *recipes.measured]
    measured.sort(key=lambda each: (each.subject.name, order.get(each.host, 0)))
    results = gather(measured, python.version, patterns)
    recipes.add_to(results)
    results.findings = sorted([*results.findings, *pool.unopened], key=lambda finding: finding.key)
    results.problems = [*problems, *sorted(set(pool.problems)), *results.problems]
    results.skipped = sorted({*skipped, *results.skipped})
    results.requested_paths = sorted(settings.paths)
    results.installed = sorted(python.installed)
    results.concerns = concerns.of(results)
    return results


def installed(targets: Sequence[str], settings: Settings) -> list[str]:
    """Those of these built-in targets whose framework is there."""
    known = selection.frameworks()
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    there = [framework for framework in known if set(framework.needs) <= python.installed]
    return [name for name in targets if any(selection.reaches(name, framework) for framework in there)]


def measure_object(name: str, thing: Any, settings: Settings) -> Results:
    """Measures an optimizer class or factory in this process."""
    known = selection.for_own(selection.frameworks())
    channel, recipes = InProcess(), Recipes(settings, functools.partial(examine, settings=settings))
    try:
        if not recipes.measure_factory(selection.Job(name, known, thing), channel):
            subject = Subject(name, channel, known, thing, requested=settings.paths)
            recipes.measured.append(Measured(subject, examine(subject, settings)))
    except Failed as failure:
        raise (CannotMeasure if failure.raised else BadInput)(f"{name}: {failure}") from None
    results = gather(recipes.measured, platform.python_version(), [name])
    recipes.add_to(results)
    return results
