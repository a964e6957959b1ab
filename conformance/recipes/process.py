"""A script's process: started as its user would, and ended with its children and its files put back."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from optconform.adapters.watch import children, journal
from optconform.errors import BadInput, CannotMeasure
from optconform.reports.masking import mask
from optconform.running import interpreter
from optconform.running.environment import Interpreter
from optconform.running.settings import Settings
from optconform.running.workers import Failed, Worker

from .command import Command

_LAST_LINES = 12
_LONGEST_LINE = 300
_MOST_PATHS = 4

_log = logging.getLogger(__name__)


def python_for(command: Command, folder: Path, settings: Settings, modules: Sequence[str]) -> Interpreter:
    """`--python`, or else the command's own. A bare name that has no framework gives way to the project's."""
    if settings.python:
        return interpreter.find(settings.python, settings.requirements, modules)
    if os.path.dirname(command.program):
        if not shutil.which(folder / command.program):
            raise BadInput(f"{command.name}: there is no program {command.program}.")
        return interpreter.find(str(folder / command.program), settings.requirements, modules)
    on_path = shutil.which(command.program)
    with contextlib.suppress(BadInput, CannotMeasure):
        found = interpreter.find(on_path, (), modules) if on_path else None
        if found and found.has_framework:
            if not settings.requirements:
                return found
            settings = Settings(python=on_path, requirements=settings.requirements)
    return interpreter.find(settings.python, settings.requirements, modules)


class ScriptWorker(Worker):
    """A worker that runs the script. It keeps the script's own devices and threads."""

    def __init__(self, command: Command, folder: Path, python: Interpreter, verbose: bool) -> None:
        super().__init__(python, {}, verbose)
        self.script = command
        self.journal = os.path.realpath(tempfile.mkdtemp(prefix="optconform-"))
        self.command[1:1] = command.flags
        self.command.append("--script")
        self.env = {**python.env, **command.env, children.JOURNAL: self.journal}
        if "PYTHONPATH" in command.env and python.env.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):
            self.env["PYTHONPATH"] = os.pathsep.join([python.env["PYTHONPATH"], command.env["PYTHONPATH"]])
        self.cwd = folder
        self.log = deque(maxlen=200)
        self.undone: journal.Undone | None = None
        self.has_started = False

    def pause_children(self) -> None:
        """Stops what the script started. Ending it would take the script's process along, as MPI does."""
        for process in self._children():
            with contextlib.suppress(psutil.Error):
                children.note_paused(self.journal, process.pid)
                process.suspend()

    def _children(self) -> list[psutil.Process]:
        """What the script started, even what has left its session."""
        spared = {os.getpid(), self.process.pid if self.process else 0}
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid not in spared and process.environ().get(children.JOURNAL) == self.journal:
                    found.append(process)
        return found

    def _end_children(self) -> None:
        for process in self._children():
            with contextlib.suppress(psutil.Error):
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    psutil.wait_procs([process], 0.01)

    def close(self) -> None:
        with _uninterrupted():
            super().close()
            self._end_children()
            if self.undone is None:
                self.undone = journal.undo(self.journal)
                for sentence in self.what_was_undone():
                    _log.warning("%s", sentence)

    def what_was_undone(self) -> list[str]:
        undone, sentences = self.undone or journal.Undone(), []
        if undone.restored:
            sentences.append(f"Restored what the script overwrote or deleted: {self._few(undone.restored)}.")
        home, scratch = Path(self.cwd or "").resolve(), Path(self.journal).parent
        paths = map(Path, undone.removed)
        if removed := [str(p) for p in paths if p.is_relative_to(home) or not p.is_relative_to(scratch)]:
            sentences.append(f"Removed what the script created: {self._few(removed)}.")
        return [mask(sentence, [self.script.text]) for sentence in (*sentences, *undone.failed)]

    def _few(self, paths: Sequence[str]) -> str:
        home = Path(self.cwd or "").resolve()
        names = [
            str(p.relative_to(home) if p.is_relative_to(home) else p) for p in map(Path, paths[:_MOST_PATHS])
        ]
        more = len(paths) - len(names)
        return ", ".join(names) + (f" and {more:,} more" if more else "")

    def last_output(self) -> str:
        """The end of what the script printed, once it has been closed."""
        if self.drain.is_alive():
            self.drain.join(1)
        text = mask(b"".join(self.log).decode(errors="replace"), [self.script.text])
        lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]
        return "\n".join(f"    {line[:_LONGEST_LINE]}" for line in lines[-_LAST_LINES:])

    def _start(self) -> subprocess.Popen[bytes]:
        # A new process would have none of the script's objects, and its errors would count as changes.
        if self.has_started:
            raise Failed("stopped", "", "its process has ended")
        self.has_started = True
        return super()._start()

    def _ended(self, status: str, was_killed: bool) -> Failed:
        return Failed("stopped", "", f"its process died: {status}")

    def _show(self, text: str) -> None:
        sys.stderr.write(mask(text, [self.script.text]))


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut short the putting back of files."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = [signal.signal(number, signal.SIG_IGN) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
