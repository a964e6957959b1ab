"""Reads a script or factory, and opens the miniature of each of its optimizers."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from optconform.adapters.frameworks import Framework
from optconform.adapters.recipe import FirstUpdates, Horizon, Recipe
from optconform.adapters.watch.session import UPDATES
from optconform.errors import BadInput, CannotMeasure
from optconform.reports.masking import mask
from optconform.reports.recipe import optimizer_target
from optconform.running import interpreter, selection
from optconform.running.environment import Interpreter
from optconform.running.settings import Settings
from optconform.running.subject import LOAD, Subject
from optconform.running.workers import Channel, Failed, Worker

from . import command
from .process import ScriptWorker, python_for

NO_HORIZON = Horizon()


class NoSuchScript(BadInput):
    """The command's file is not there."""


@dataclass(frozen=True)
class OpenRecipe:
    """A recipe whose objects are still alive in a worker. Each list has an item for each optimizer."""

    name: str
    recipe: Recipe
    horizon: Horizon
    subjects: list[Subject | None]
    """None where no miniature could be built."""
    miniatures: list[list[int]]
    """The tensor of the recipe that each small one stands for."""
    first_updates: list[FirstUpdates | None]
    channel: Channel
    python: Interpreter | None = None


def read(
    name: str,
    channel: Channel,
    frameworks: Sequence[Framework],
    source: Any,
    settings: Settings,
    horizon: Horizon,
    scheduled: bool = False,
    python: Interpreter | None = None,
) -> OpenRecipe | None:
    """None if the target is no recipe. Raises `Failed`. `scheduled` keeps each miniature's schedule."""
    asked = {"name": name, "source": source, "horizon": asdict(horizon)}
    reply = channel.call("read", LOAD * settings.timeout, frameworks=[asdict(f) for f in frameworks], **asked)
    if reply is None:
        return None
    subjects: list[Subject | None] = []
    for index, tensors in enumerate(reply["miniatures"]):
        if tensors is None:
            subjects.append(None)
            continue
        miniature = {**asked, "index": index, "scheduled": scheduled}
        own_name = optimizer_target(name, index)
        subject = Subject(
            own_name, channel, frameworks, miniature, timeout=settings.timeout, requested=settings.paths
        )
        if reply["at_peak"][index] and not scheduled:
            subject.info = replace(subject.info, at_peak=True)
        subjects.append(subject)
    return OpenRecipe(
        name,
        msgspec.convert(reply["recipe"], Recipe),
        horizon,
        subjects,
        [tensors or [] for tensors in reply["miniatures"]],
        [first and FirstUpdates(**first) for first in reply["first_updates"]],
        channel,
        python,
    )


@contextlib.contextmanager
def opened(target: str, settings: Settings, horizon: Horizon = NO_HORIZON) -> Iterator[OpenRecipe]:
    """The recipe of a script or of `file.py:name`, with miniatures that follow its own schedule."""
    if command.is_script(target):
        with watched(target, Path.cwd(), settings, horizon, scheduled=True) as script:
            yield script
        return
    known = selection.frameworks()
    name = selection.tidy([target])[0]
    selection.check_spelling([name], known, ())
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    with Worker(python, {}, settings.verbose) as worker:
        try:
            live = read(name, worker, _installed(known, python), name, settings, horizon, True, python)
        except Failed as failure:
            if failure.raised or failure.fatal:
                raise CannotMeasure(f"{name}: {failure}") from None
            raise BadInput(f"{name}: {failure}") from None
        if live is None:
            raise BadInput(f"{name} is no recipe. Give a script, or a function that returns an optimizer.")
        yield live


@contextlib.contextmanager
def watched(
    target: str, folder: Path, settings: Settings, horizon: Horizon, scheduled: bool = False
) -> Iterator[OpenRecipe]:
    """Runs a script in `folder` for a few updates. On leaving, it is ended and its files are put back."""
    script = command.parse(target)
    if script.words[0] != "-m" and not (folder / script.words[0]).exists():
        raise NoSuchScript(f"{script.name}: there is no file {script.words[0]} in {folder}.")
    known = selection.frameworks()
    python = python_for(script, folder, settings, sorted({n for f in known for n in f.needs}))
    installed = _installed(known, python)
    settings.progress(f"Running {script.name} for its first {UPDATES} updates")
    threading.Thread(target=settings.idle).start()  # this process has nothing to do while the script starts
    worker = ScriptWorker(script, folder, python, settings.verbose)
    with worker:
        try:
            live = read(script.name, worker, installed, script.words, settings, horizon, scheduled, python)
        except Failed as failure:
            worker.close()
            raise CannotMeasure(_why(failure, worker, settings)) from None
        assert live
        worker.pause_children()
        yield live
    if worker.undone and worker.undone.failed:
        raise CannotMeasure(" ".join(worker.undone.failed))


def _installed(known: Sequence[Framework], python: Interpreter) -> list[Framework]:
    return selection.for_own([f for f in known if set(f.needs) <= python.installed])


def _why(failure: Failed, worker: ScriptWorker, settings: Settings) -> str:
    reason = str(failure)
    if failure.stage == "hung":
        reason = (
            f"it had not taken {UPDATES} updates after {LOAD * settings.timeout:g} s, and was stopped. "
            f"It is given {LOAD} times --timeout"
        )
    output = worker.last_output()
    ending = f" The end of its output:\n{output}" if output else " It printed nothing."
    return mask(f"{worker.script.name}: {reason}.", [worker.script.text]) + ending
