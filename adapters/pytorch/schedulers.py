"""Drives a torch learning-rate scheduler."""

from __future__ import annotations

import inspect
import io
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..scenario import Scenario, Trajectory

_schedulers = torch.optim.lr_scheduler


def through_file(state: Any) -> Any:
    """`state` after a trip through a file."""
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    trusted = {"weights_only": False} if "weights_only" in inspect.signature(torch.load).parameters else {}
    return torch.load(file, **trusted)


def advance(scheduler: Any, step: int) -> bool:
    """Steps a scheduler. False once it has run out of steps, which some say by raising."""
    needs_metric = isinstance(scheduler, _schedulers.ReduceLROnPlateau)
    try:
        scheduler.step(*[1 + 1 / min(step + 1, 4)] * needs_metric)
    except (ValueError, ZeroDivisionError):
        if step == 0:
            raise
        return False
    return True


class SchedulerRun:
    """A scheduler over two groups. The columns are the two rates, then the first group's momentum."""

    def __init__(self, target: Any, scenario: Scenario) -> None:
        self.target, self.scenario = target, scenario
        self.build()

    def build(self, saved: Any = None, **more: Any) -> None:
        groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.5, 0.25)]
        self.optimizer = optimizer = torch.optim.SGD(groups, lr=0.5, momentum=0.5)
        if saved:
            optimizer.load_state_dict(saved)
        first = [optimizer] * (next(iter(signatures.options(self.target))) != "schedulers")
        warm_up = _schedulers.LinearLR(optimizer, 0.25, 1, 4) if self.scenario.compose else None
        namespace = {"torch": torch, "optimizer": optimizer}
        self.scheduler = signatures.construct(
            self.target, {**self.scenario.options, **more}, namespace, *first
        )
        if self.scenario.compose == "SequentialLR":
            self.scheduler = _schedulers.SequentialLR(optimizer, [warm_up, self.scheduler], [4])
        elif self.scenario.compose == "ChainedScheduler":
            self.scheduler = _schedulers.ChainedScheduler([warm_up, self.scheduler])

    def play(self) -> Trajectory:
        rows, wanted = [], set(self.scenario.clock)
        for k in range(max(wanted) + 1):
            if self.scenario.resume and k == self.scenario.steps // 3:
                self.resume(k)
            if k in wanted:
                first, second = self.optimizer.param_groups
                rows.append([float(first["lr"]), float(second["lr"]), first["momentum"]])
                self.optimizer.step()
            if not advance(self.scheduler, k):
                break
        return Trajectory(np.array(rows))

    def resume(self, step: int) -> None:
        saved = through_file(self.optimizer.state_dict())
        if self.scenario.resume == "last_epoch":
            self.build(saved, last_epoch=step - 1)
            return
        state = through_file(self.scheduler.state_dict())
        self.build()
        self.optimizer.load_state_dict(saved)
        self.scheduler.load_state_dict(state)
