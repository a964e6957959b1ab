"""The Python processes that a script starts: their files are guarded too, and they may not train."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Any, NoReturn

from .guard import Guard
from .imports import after_import

JOURNAL = "OPTCONFORM_JOURNAL"
"""The variable that names the journal's folder. It also marks every process of the script's."""
_TRAINED = "a-child-trained"
_PAUSED = "paused-"


def guard_those_to_come() -> None:
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))


def guard_this_process() -> None:
    folder = os.environ.get(JOURNAL)
    if not folder:
        return
    Guard(folder).install()

    def stop_at_first_step(module: Any) -> None:
        if hasattr(module, "register_optimizer_step_pre_hook"):
            module.register_optimizer_step_pre_hook(lambda *_: report_training(folder))

    after_import("torch.optim.optimizer", stop_at_first_step)


def report_training(folder: str) -> NoReturn:
    """Tells the script's own process, and waits to be ended."""
    os.makedirs(os.path.join(folder, _TRAINED), exist_ok=True)
    while True:
        time.sleep(3600)


def any_trained(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _TRAINED))


def note_paused(folder: str, pid: int) -> None:
    os.makedirs(os.path.join(folder, f"{_PAUSED}{pid}"), exist_ok=True)


def end_paused(folder: str) -> None:
    """For a worker that has lost the tool. A paused process would never end by itself."""
    for name in os.listdir(folder):
        if name.startswith(_PAUSED):
            with contextlib.suppress(OSError):
                os.kill(int(name.removeprefix(_PAUSED)), getattr(signal, "SIGKILL", signal.SIGTERM))
