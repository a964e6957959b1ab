"""Runs a script in a worker's main thread, as `python` would, while another thread answers the tool."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import os
import queue
import runpy
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from ..reading import NotATarget, Reading
from ..recipe import Horizon
from . import children, journal, later_phases
from .guard import Guard
from .imports import after_import
from .session import UPDATES, WATCHERS, Session

_LAUNCHER_SIGNS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "process group has not been initialized")
_WAITS_FOR_INPUT = "it waits for input, and nobody is there to give it"
_ONE_PROCESS = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500"

_scripts_to_run: queue.SimpleQueue[tuple[Sequence[str], Session]] = queue.SimpleQueue()


def watch(words: Sequence[str], horizon: Horizon) -> Reading:
    """Has the main thread run `python WORDS`, and returns its recipe or raises `NotATarget`."""
    session = Session(horizon, Guard(os.environ[children.JOURNAL]))
    _scripts_to_run.put((words, session))
    while True:
        with contextlib.suppress(queue.Empty):
            outcome = session.outcomes.get(timeout=0.2)
            break
        if children.any_trained(session.guard.folder):
            raise NotATarget(
                "it trains in a process that it starts, as a distributed launcher does, and only its own "
                "process is watched. Give the command that trains in one process"
            )
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if isinstance(outcome, BaseException):
        raise outcome
    later = later_phases.find(session.stopped_at)  # before the rehearsal changes the script's variables
    reading = outcome()
    unread = [*reading.recipe.unread, *later]
    reading.recipe = dataclasses.replace(reading.recipe, unread=unread, later_phases=later)
    gc.freeze()  # the script's objects all stay, and need not be searched for garbage again
    return reading


def obey() -> NoReturn:
    """The main thread's part. Scripts expect to run there, since only it may handle signals."""
    words, session = _scripts_to_run.get()
    adapters = __package__.rpartition(".")[0]

    def install(watcher: str) -> None:
        importlib.import_module(f"{adapters}.{watcher}").install(session)
        gc.set_threshold(700)  # the worker raised it for the framework's import

    def refuse_input(event: str, _: Any) -> None:
        if event in ("builtins.input", "builtins.breakpoint"):
            session.fail(NotATarget(_WAITS_FOR_INPUT))

    for module, watcher in WATCHERS.items():
        after_import(module, lambda _, watcher=watcher: install(watcher))  # type: ignore[misc]
    children.guard_those_to_come()
    session.guard.install()
    sys.addaudithook(refuse_input)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    our_threads = set(threading.enumerate())
    try:
        _run(words)
        for thread in set(threading.enumerate()) - our_threads:
            if not thread.daemon:
                thread.join()
        reason = _ended(session.updates)
    except SystemExit as error:
        reason = _exited(error.code, session.updates)
    except BaseException as error:
        _print_traceback(error)
        reason = _raised(error, session)
    session.fail(NotATarget(reason))


def _run(words: Sequence[str]) -> None:
    if words[0] == "-m":
        sys.argv[:] = ["-m", *words[2:]]
        folder = os.getcwd()
    else:
        sys.argv[:] = words
        folder = os.path.dirname(os.path.realpath(words[0]))
    if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")


def _ended(updates: int) -> str:
    if not updates:
        return "it ended without taking a step with an optimizer of torch, Keras or optax"
    return f"it ended after {updates} of the {UPDATES} updates that are watched. Let it train for longer"


def _exited(code: Any, updates: int) -> str:
    if not code:
        return _ended(updates)
    if isinstance(code, int):
        return f"it exited with status {code}"
    print(code, file=sys.stderr)  # as Python does with `sys.exit("message")`
    return "it exited with status 1"


def _raised(error: BaseException, session: Session) -> str:
    first_line = str(error).strip().partition("\n")[0]
    said = f"it raised {type(error).__name__}: {first_line}".rstrip(": .")
    if isinstance(error, EOFError):
        return _WAITS_FOR_INPUT
    if any(sign in str(error) for sign in _LAUNCHER_SIGNS):
        return (
            f"it needs a distributed launcher. To run it as one process, put `{_ONE_PROCESS}` before `python`"
        )
    if session.guard.sealed:
        return f"{said}, in the last update watched, whose gradients were replaced by huge ones"
    return said


def _print_traceback(error: BaseException) -> None:
    """As Python would have printed it, without the frames of this runner."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)


def undo_after_exit() -> None:
    """For a worker that has lost the tool: has another process put the files back once this one has gone."""
    folder = os.environ[children.JOURNAL]
    command = [sys.executable, "-I", journal.__file__, folder]
    quiet = subprocess.DEVNULL
    _undoers.append(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    )
    children.end_paused(folder)  # last, because this process may not outlive them


_undoers: list[Any] = []
"""Their pipes must stay open until this process ends."""
