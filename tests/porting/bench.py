"""Ports and compares in one worker, so that each framework is imported once."""

import itertools
import threading

import pytest

from optconform.adapters.recipe import Horizon
from optconform.port import api, comparing, destination_worker
from optconform.port.read import sources
from optconform.port.request import Request
from optconform.port.write.destinations import DESTINATIONS
from optconform.recipes import opening
from optconform.running import interpreter, selection
from optconform.running.settings import Settings
from optconform.running.subject import Subject
from optconform.running.workers import Worker

from .tables import BY_EPOCH, HEADS, RECIPES


@pytest.fixture(scope="module")
def bench(tmp_path_factory, repository):
    env = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": str(repository / "examples")}
    with Worker(interpreter.find(None, (), ()), env) as worker:
        yield Bench(worker, tmp_path_factory.mktemp("recipes"))


class Bench:
    def __init__(self, worker, folder):
        self.worker, self.folder = worker, folder
        self.lock, self.numbers = threading.Lock(), itertools.count()
        self.known = selection.frameworks()

    def call(self, *arguments, **keywords):
        with self.lock:
            return self.worker.call(*arguments, **keywords)

    def target(self, framework, body):
        """The `file.py:make` of a function's body, or of a whole file."""
        file = self.folder / f"recipe_{next(self.numbers)}.py"
        file.write_text(body if "def make" in body else f"{HEADS[framework]}    {body}\n", encoding="utf-8")
        return f"{file}:make"

    def source(self, framework, target, steps, epoch):
        prefix = DESTINATIONS[framework].prefix if framework in DESTINATIONS else "tf.compat.v1.train"
        if not selection.is_own(target):
            return sources.at_defaults(Subject(target, self, [f for f in self.known if f.prefix == prefix]))
        own = [f for f in selection.for_own(self.known) if f.prefix == prefix]
        live = opening.read(target, self, own, target, Settings(), Horizon(steps or 0, epoch or 0), True)
        return sources.Source(live.recipe, live.subjects, live.miniatures)

    def port_target(self, framework, target, to, steps=200, epoch=None, log=None, column=None):
        destination = next(f for f in self.known if f.prefix == DESTINATIONS[to].prefix)
        worker = destination_worker.DestinationWorker(self, destination, 60, DESTINATIONS[to].loop)
        request = Request(target, to, steps, epoch, log, column)
        return api.port_source(request, self.source(framework, target, steps, epoch), worker, Settings())

    def port(self, framework, body, to, *arguments, **options):
        return self.port_target(framework, self.target(framework, body), to, *arguments, **options)

    def named(self, name, to):
        return self.port(name.split()[0], RECIPES[name], to, epoch=10 if name in BY_EPOCH else None)

    def compare(self, *sides, steps=200):
        """Each side is a framework, and a function's body or the name of a built-in."""
        read = []
        for framework, body in sides:
            target = self.target(framework, body) if " " in body else body
            source = self.source(framework, target, steps, None)
            read.append(comparing.read_side(target, source, Horizon(steps)))
        return comparing.compare_sides(*read)
