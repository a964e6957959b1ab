"""Measures targets in workers that run side by side, and gathers the results."""

import contextlib
import os
import platform
import tempfile
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from typing import Any

import psutil

from optconform.adapters.frameworks import sharing
from optconform.errors import BadInput, CannotMeasure
from optconform.gate.difference import agreements
from optconform.probing import identify, schedules
from optconform.probing.probes import REVISIONS
from optconform.recording import recorder as recordings
from optconform.reference.traits import TRAITS
from optconform.reports.model import MEASURED, Environment, Finding, Results, Target, Trait

from . import interpreter, selection, selfcheck
from .selection import Host, Job
from .subject import LOAD, TIMEOUT, Subject
from .workers import Failed, InProcess, Worker

_MOST_WORKERS = 4
"""Each holds a framework in memory."""
_WORTH_AN_IMPORT = 4
"""The targets that must be waiting, for each worker already on them, before another starts."""
_GROWTH = 900 * 2**20
"""Frameworks keep all that they have compiled, so a worker that has grown by this many bytes is replaced."""


@dataclass(frozen=True)
class Settings:
    """How to measure."""

    python: str | None = None
    requirements: Sequence[str] = ()
    paths: Sequence[str] = ()
    """The paths that run only on request: `compile`, `cuda`."""
    timeout: float = TIMEOUT
    verbose: bool = False
    seed: int = 0
    """Of the confirmation run."""
    record: bool = True
    """Whether to make recordings, which only a comparison needs."""
    progress: Callable[[str], None] = lambda _: None
    idle: Callable[[], None] = lambda: None
    """Called when a core has no more to measure, to get on with something else."""


def examine(subject: Subject, settings: Settings) -> None:
    """Adds all of one target's findings."""
    try:
        if subject.info.kind == "schedule":
            schedules.identify(subject)
            own_rate = False
        else:
            own_rate = identify.identify(subject, settings.seed).rates == "own"
        if settings.record:
            recordings.record(subject, own_rate)
    except CannotMeasure as error:
        subject.problems.append(f"{subject.name}: {error}.")


def traits() -> dict[str, Trait]:
    """What each trait and answer means, for the results to carry."""
    return {name: Trait(t.question, t.answers, list(t.faults)) for name, t in TRAITS.items()}


def gather(subjects: Sequence[Subject], python: str, patterns: Sequence[str]) -> Results:
    """The results of these measured targets. Where several have one name, the first has its first path."""
    findings = [finding for subject in subjects for finding in subject.findings]
    stored = {key: value for subject in subjects for key, value in subject.recordings.items()}
    findings += agreements(findings, stored, {s.name: s.paths[0].name for s in reversed(subjects)})
    versions = {name: version for subject in subjects for name, version in subject.versions.items()}
    problems = [problem for subject in subjects for problem in subject.problems]
    measured = {finding.target for finding in findings if finding.status in MEASURED and finding.dtype}
    for subject in subjects:
        if subject.name in patterns and subject.name not in measured and not subject.problems:
            why = next((finding.detail for finding in subject.findings if finding.detail), "")
            problems.append(f"{subject.name}: no scenario ran. {why}")
    return Results(
        selection=list(patterns),
        problems=list(dict.fromkeys(problems)),
        skipped=sorted({note for subject in subjects for note in subject.skipped}),
        environments=[Environment(python, dict(sorted(versions.items())))],
        findings=sorted(findings, key=lambda finding: finding.key),
        targets={s.name: Target(s.info.kind, s.info.framework, s.family) for s in reversed(subjects)},
        traits=traits(),
        revisions=dict(REVISIONS),
        recordings=dict(sorted(stored.items())),
        scenarios={key: value for subject in subjects for key, value in subject.scenarios.items()},
        exhibits=[exhibit for subject in subjects for exhibit in subject.exhibits],
    )


def measure(targets: Sequence[str], settings: Settings, remembered: Collection[str] = ()) -> Results:
    """Measures the targets, or all that are installed. One in `remembered` may be gone, and is no typo."""
    patterns, known = selection.tidy(targets) or [selection.EVERYTHING], selection.frameworks()
    selection.check_spelling(patterns, known, remembered)
    if settings.requirements:
        settings.progress(f"Installing {', '.join(settings.requirements)}")
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    hosts, problems, skipped = selection.plan(patterns, known, python)
    crew = Crew(hosts, python, patterns, settings, remembered)
    crew.run()
    order = {framework.host: index for index, framework in enumerate(known)}
    subjects = [s for _, s in sorted(crew.subjects, key=lambda pair: (pair[1].name, order.get(pair[0], 0)))]
    results = gather(subjects, python.version, patterns)
    results.findings = sorted([*results.findings, *crew.unopened], key=lambda finding: finding.key)
    results.problems = [*problems, *sorted(set(crew.problems)), *results.problems]
    results.skipped = sorted({*skipped, *results.skipped})
    results.requested_paths = sorted(settings.paths)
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
    try:
        subject = Subject(name, InProcess(), known, thing, requested=settings.paths)
    except Failed as failure:
        raise (CannotMeasure if failure.raised else BadInput)(f"{name}: {failure}") from None
    examine(subject, settings)
    return gather([subject], platform.python_version(), [name])


def _memory(worker: Worker) -> int:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(worker.process.pid).memory_info().rss if worker.process else 0
    return 0


class Crew:
    """A thread for each core, each feeding one worker at a time and judging what it returns."""

    def __init__(
        self,
        hosts: list[Host],
        python: interpreter.Interpreter,
        patterns: Sequence[str],
        settings: Settings,
        remembered: Collection[str],
    ) -> None:
        self.hosts, self.python, self.patterns = hosts, python, patterns
        self.settings, self.remembered = settings, remembered
        self.lock, self.stopping = threading.Lock(), False
        self.workers: list[Worker] = []
        self.subjects: list[tuple[str, Subject]] = []
        self.unopened: list[Finding] = []
        self.problems: list[str] = []
        self.names: set[str] = set()

    def run(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ThreadPoolExecutor() as pool:
            self.env = sharing(scratch)
            try:
                lanes = [pool.submit(self.lane) for _ in range(min(cores, _MOST_WORKERS))]
                while wait(lanes, 0.5, FIRST_EXCEPTION).not_done and not any(
                    x.done() and x.exception() for x in lanes
                ):
                    pass  # waking up lets Ctrl-C through on Windows
                for lane in sorted(lanes, key=lambda lane: not lane.done()):
                    lane.result()
            finally:
                with self.lock:
                    self.stopping = True
                for worker in self.workers:
                    worker.close()

    def lane(self) -> None:
        while assignment := self.assign():
            host, worker = assignment
            with worker:
                self.discover(host, worker)
                room = _memory(worker) + _GROWTH
                while job := self.take(host):
                    self.measure(job, host, worker)
                    if _memory(worker) > room:
                        with self.lock:
                            host.workers -= 1
                        break
        if self.subjects and not self.stopping:
            self.settings.idle()

    def assign(self) -> tuple[Host, Worker] | None:
        """A host that nobody has started, or one with enough left to be worth another worker."""

        def backlog(host: Host) -> float:
            waiting = 99 if host.many and not host.discovered else len(host.jobs)
            return waiting / host.workers if host.workers else float("inf")

        with self.lock:
            host = max(self.hosts, key=backlog, default=None)
            if self.stopping or not host or backlog(host) < _WORTH_AN_IMPORT:
                return None
            if not host.workers and not host.discovered:
                self.settings.progress(f"Loading {host.name}")
            host.workers += 1
            self.workers.append(Worker(self.python, self.env | host.env, self.settings.verbose))
            return host, self.workers[-1]

    def take(self, host: Host) -> Job | None:
        with self.lock:
            return host.jobs.popleft() if host.jobs and not self.stopping else None

    def discover(self, host: Host, worker: Worker) -> None:
        names: list[str] = []
        try:
            jobs = selection.members(host, worker, LOAD * self.settings.timeout, self.remembered)
        except Failed as failure:
            self.problems.append(f"Could not import {host.name}: {failure}")
            jobs = []
        for framework in host.frameworks:
            try:
                found = worker.call("discover", LOAD * self.settings.timeout, framework=asdict(framework))
            except Failed as failure:
                self.problems.append(f"Could not import {host.name}: {failure}")
                break
            if framework.module.endswith(".py"):
                checks = selfcheck.outcomes(framework, worker, self.settings.timeout)
                if broken := [f"It fails “{name}”: {fault}." for name, fault in checks if fault]:
                    self.problems.append(f"The adapter of {framework.prefix} is broken. {broken[0]}")
                    break
            names += found
            jobs += [
                Job(name, [framework])
                for name in found
                if any(selection.matches(name, p) for p in self.patterns)
            ]
        with self.lock:
            if not host.discovered:
                host.discovered = True
                host.jobs.extend(jobs)
                self.names.update(names)
            for pattern in self.patterns if not self.problems else ():
                asked = [h for h in self.hosts if any(selection.reaches(pattern, f) for f in h.frameworks)]
                found = any(selection.matches(name, pattern) for name in (*self.names, *self.remembered))
                if asked and all(h.discovered for h in asked) and not found:
                    raise selection.unmatched(pattern, self.names)

    def measure(self, job: Job, host: Host, worker: Worker) -> None:
        settings = self.settings
        try:
            subject = Subject(
                job.name,
                worker,
                job.frameworks,
                job.source,
                timeout=settings.timeout,
                requested=settings.paths,
            )
        except Failed as failure:
            if not failure.raised and not failure.fatal and job.name not in self.remembered:
                raise BadInput(f"{job.name}: {failure}.") from None
            self.unopened.append(Finding(job.name, "default", "", "load", "error", "raises", str(failure)))
            if job.name in self.patterns or failure.fatal:
                self.problems.append(f"Could not load {job.name}: {failure}")
            return
        settings.progress(f"Measuring {job.name}")
        examine(subject, settings)
        self.subjects.append((host.name, subject))
