"""The Python processes that a script starts: their files are guarded too, and they may not train."""

from __future__ import annotations

import os
import time
from typing import Any, NoReturn

from .guard import Guard
from .imports import after_import

JOURNAL = "OPTCONFORM_JOURNAL"
"""The variable that names the journal's folder. It also marks every process of the script's."""
_TRAINED = "a-child-trained"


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
