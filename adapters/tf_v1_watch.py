"""Stops a script that trains with a TF v1 optimizer, which would otherwise run to its end unwatched."""

from __future__ import annotations

import sys
from typing import Any

from .reading import NotATarget
from .watch.session import Session


def install(session: Session) -> None:
    def refuse(optimizer: Any, *_: Any, **__: Any) -> None:
        session.fail(
            NotATarget(
                f"it trains with TF v1's {type(optimizer).__name__}, and TF v1 scripts cannot be watched. "
                "Give a function that returns the optimizer, as `file.py:name`"
            )
        )

    sys.modules["tensorflow.python.training.optimizer"].Optimizer.apply_gradients = refuse
