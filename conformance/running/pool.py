"""Workers that run side by side, and the handing out of targets to them."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass

import psutil

from optconform.adapters.frameworks import Framework, sharing
from optconform.errors import BadInput
from optconform.reports.findings import Finding

from . import selection, selfcheck
from .aliases import Replies, SharingChannel
from .environment import Interpreter
from .notes import Notes
from .selection import Host, Job
from .settings import Settings
from .subject import LOAD, Subject
from .workers import Failed, Worker

_MOST_WORKERS = 4
"""Each holds a framework in memory."""
_QUICK_TARGETS = 4
"""So many targets are worth another worker's import. One is enough if its steps must be compiled."""
_GROWTH = 900 * 2**20
"""Frameworks keep all that they have compiled, so a worker that has grown by this many bytes is replaced."""


@dataclass(frozen=True)
class Measured:
    """A target, and what was found out about it."""

    subject: Subject
    notes: Notes
    host: str = ""
    seconds: float = 0.0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory(worker: Worker) -> int:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(worker.process.pid).memory_info().rss if worker.process else 0
    return 0


def _backlog(host: Host) -> float:
    """The targets that wait for each of a host's workers, in units of what is worth another import."""
    if not host.workers:
        return math.inf if host.jobs or not host.discovered else 0
    # Until then, each worker that is starting will take one of the expected targets.
    waiting = len(host.jobs) if host.discovered else len(host.jobs) + host.expected - host.workers
    return waiting / host.workers / (1 if host.compiles else _QUICK_TARGETS)


def _wait_for(threads: list[Future[None]]) -> None:
    """Returns when all are done, or raises what the first to fail raised."""
    while threads:
        done, waiting = wait(threads, 0.5, FIRST_EXCEPTION)  # waking up lets Ctrl-C through on Windows
        for thread in done:
            thread.result()
        threads = list(waiting)


class WorkerPool:
    """A thread for each core. Each feeds one worker at a time, and calls `examine` on its targets.

    A target in `remembered` may be gone, and is no typo.
    """

    def __init__(
        self,
        hosts: list[Host],
        python: Interpreter,
        patterns: Sequence[str],
        settings: Settings,
        remembered: Collection[str],
        examine: Callable[[Subject], Notes],
        measure_recipe: Callable[[Job, Worker], bool] = lambda *_: False,
    ) -> None:
        self.hosts, self.python, self.patterns = hosts, python, patterns
        self.settings, self.remembered, self.examine = settings, remembered, examine
        self.measure_recipe = measure_recipe
        """Measures a target if it is a factory, and says whether it was."""
        self.lock, self.stopping = threading.Condition(), False
        self.workers: list[Worker] = []
        self.names: set[str] = set()
        """Of every target that has been discovered."""
        self.replies: dict[str, Replies] = {host.name: {} for host in hosts}
        self.measured: list[Measured] = []
        self.unopened: list[Finding] = []
        self.problems: list[str] = []

    def run(self) -> None:
        """Measures every target."""
        with self.settings.keeping_compiled_code() as settings, ThreadPoolExecutor() as pool:
            try:
                env = sharing(settings.compiled_code)
                _wait_for([pool.submit(self.serve, env) for _ in range(min(_cores(), _MOST_WORKERS))])
            finally:
                with self.lock:
                    self.stopping = True
                    self.lock.notify_all()
                for worker in self.workers:
                    worker.close()

    def serve(self, env: dict[str, str]) -> None:
        """Starts one worker after another, while there is enough left to be worth one."""
        while assignment := self._assign(env):
            host, worker = assignment
            with worker:
                self._discover(host, worker)
                loaded = _memory(worker)
                while job := self._take(host):
                    self._measure(job, host, worker)
                    loaded = loaded or _memory(worker)  # a user's own code is imported with its first target
                    if _memory(worker) > loaded + _GROWTH:
                        with self.lock:
                            host.workers -= 1
                        break
        if self.measured and not self.stopping:
            self.settings.idle()

    def _assign(self, env: dict[str, str]) -> tuple[Host, Worker] | None:
        with self.lock:
            self.lock.wait_for(self._can_decide)
            host = max(self.hosts, key=_backlog, default=None)
            if self.stopping or not host or _backlog(host) < 1:
                return None
            if not host.workers and not host.discovered:
                self.settings.progress(f"Loading {host.name}")
            host.workers += 1
            self.workers.append(Worker(self.python, env | host.env, self.settings.verbose))
            return host, self.workers[-1]

    def _can_decide(self) -> bool:
        """False while no host needs a worker, but one may yet turn out to compile."""
        is_in_doubt = any(host.jobs and host.compiles is None for host in self.hosts)
        return self.stopping or not is_in_doubt or any(_backlog(host) >= 1 for host in self.hosts)

    def _take(self, host: Host) -> Job | None:
        with self.lock:
            self.lock.notify_all()
            return host.jobs.popleft() if host.jobs and not self.stopping else None

    def _discover(self, host: Host, worker: Worker) -> None:
        """Has the worker import its frameworks. The host's first worker to do so queues their targets."""
        names: list[str] = []
        jobs: list[Job] = []
        timeout = LOAD * self.settings.timeout
        try:
            jobs += selection.members(host, worker, timeout, self.remembered)
            for framework in host.frameworks:
                found = worker.call("discover", timeout, framework=asdict(framework))
                if framework.is_plugin and not self._passes_self_check(framework, worker):
                    break
                names += found
                jobs += [Job(name, [framework]) for name in found if self._is_wanted(name)]
        except Failed as failure:
            self.problems.append(f"Could not import {host.name}: {failure}")
        with self.lock:
            if not host.discovered:
                host.discovered = True
                host.jobs.extend(jobs)
                self.names.update(names)
            if not self.problems:
                self._refuse_typos()

    def _is_wanted(self, name: str) -> bool:
        return any(selection.matches(name, pattern) for pattern in self.patterns)

    def _passes_self_check(self, framework: Framework, worker: Worker) -> bool:
        for name, fault in selfcheck.outcomes(framework, worker, self.settings.timeout):
            if fault:
                self.problems.append(
                    f"The adapter of {framework.prefix} is broken. It fails “{name}”: {fault}."
                )
                return False
        return True

    def _refuse_typos(self) -> None:
        """Raises for a pattern that matches nothing, once every host that it could be in has answered."""
        for pattern in self.patterns:
            asked = [
                host for host in self.hosts if any(selection.reaches(pattern, f) for f in host.frameworks)
            ]
            found = any(selection.matches(name, pattern) for name in (*self.names, *self.remembered))
            if asked and all(host.discovered for host in asked) and not found:
                raise selection.unmatched(pattern, self.names)

    def _measure(self, job: Job, host: Host, worker: Worker) -> None:
        settings = self.settings
        try:
            if self.measure_recipe(job, worker):
                return
            subject = Subject(
                job.name,
                SharingChannel(worker, self.replies[host.name]),
                job.frameworks,
                job.source,
                timeout=settings.timeout,
                requested=settings.paths,
            )
        except Failed as failure:
            if not failure.raised and not failure.fatal and job.name not in self.remembered:
                raise BadInput(f"{job.name}: {failure}.") from None
            detail = str(failure)
            self.unopened.append(
                Finding(job.name, "default", "", "load", "error", detail=detail, failure="raises")
            )
            if job.name in self.patterns or failure.fatal:
                self.problems.append(f"Could not load {job.name}: {failure}")
            return
        with self.lock:
            host.compiles = host.compiles or any(path.traced for path in subject.paths)
            self.lock.notify_all()
        settings.on_target(job.name)
        start = time.monotonic()
        notes = self.examine(subject)
        self.measured.append(Measured(subject, notes, host.name, time.monotonic() - start))
