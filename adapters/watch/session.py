"""One watched run of a script: what a framework's watcher may call."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from ..reading import Reading
from ..recipe import Horizon
from . import children, frames
from .guard import Guard

WATCHERS = {
    "torch": "pytorch.watch",
    "keras": "keras.watch",
    "tf_keras": "keras.watch",
    "optax": "optax.watch",
    "tensorflow.python.training.optimizer": "tf_v1_watch",
}
"""For a module that a script may import, the module of `adapters` that watches it.

The watcher's `install(session)` is called as soon as that import is complete.
"""

UPDATES = 5
"""The updates that are watched. The last is the one whose gradients may be replaced."""


class Session:
    """Connects the watchers, which run in the script's own threads, with the thread that answers the tool."""

    def __init__(self, horizon: Horizon, guard: Guard) -> None:
        self.horizon = horizon
        self.guard = guard
        """`guard.protect(path)` goes before a write that Python's audit hooks cannot see."""
        self.pid = os.getpid()
        self.updates = 0
        """Watchers keep this up to date, for the message about a script that ends or stalls."""
        self.outcomes: queue.SimpleQueue[Callable[[], Reading] | BaseException] = queue.SimpleQueue()
        self.stopped_at: list[frames.RunningLine] = []
        """The script's stack when it was stopped."""

    def altering(self) -> None:
        """Call this before changing any value of the script's. From here on, nothing it writes is kept."""
        self.guard.seal()

    def finish(self, read: Callable[[], Reading]) -> NoReturn:
        """Stops the script for good, right here: no `finally` and no `atexit` will run.

        `read` is then called in another thread, free of the script's tracing and gradient modes. The
        script's objects and frames stay alive, and `read` may change them. It may raise `NotATarget`.
        """
        self.stopped_at = frames.stack()
        if not frames.users(self.stopped_at):  # a compiled step calls back in a thread of the framework's
            self.stopped_at = frames.stack(threading.main_thread().ident)
        self._stop(read)

    def fail(self, error: BaseException) -> NoReturn:
        """Stops the script for good, and reports `error`. A `NotATarget` is shown as its message alone."""
        self._stop(error)

    def _stop(self, outcome: Callable[[], Reading] | BaseException) -> NoReturn:
        self.altering()
        if os.getpid() != self.pid:
            children.report_training(self.guard.folder)
        if threading.current_thread() is threading.main_thread():
            # A handler could raise, or save a checkpoint. A data loader's does when its workers are ended.
            for number in signal.valid_signals():
                if callable(signal.getsignal(number)):
                    signal.signal(number, lambda *_: None)
        self.outcomes.put(outcome)
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(3600)
