"""Drives a learning-rate scheduler of torch, or of a library that is built on it.

Libraries give a scheduler in three forms, which its signatures tell apart: a subclass of torch's, a function
that takes the optimizer and returns one, or a class of their own whose `step` is told the epoch.
"""

from __future__ import annotations

import functools
import inspect
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..base import is_a
from ..scenario import Info, Path, Scenario, Trajectory, Unsupported
from .conventions import first_argument

_schedulers = torch.optim.lr_scheduler
BASES = (getattr(_schedulers, "LRScheduler", _schedulers._LRScheduler), _schedulers.ReduceLROnPlateau)
_LR = "torch.optim.lr_scheduler"
_STAND_INS = {
    "lr_lambda": "lambda step: 1 - step / 64",
    "schedulers": f"[{_LR}.ConstantLR(optimizer, 0.75, 2), {_LR}.ConstantLR(optimizer, 0.25, 2), "
    f"{_LR}.ExponentialLR(optimizer, 0.875)]",
}
_GROUP_RATES = (0.5, 0.25)
_WARM_UP_STEPS = 4
_METRICS = ("metric", "metrics", "loss")


def through_file(state: Any) -> Any:
    """`state` after a trip through a file."""
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    trusted = {"weights_only": False} if "weights_only" in inspect.signature(torch.load).parameters else {}
    return torch.load(file, **trusted)


def is_scheduler(thing: Any) -> bool:
    """Whether a class or function makes a scheduler, in any of the three forms."""
    if is_a(thing, BASES):
        return True
    if not inspect.isclass(thing) and not inspect.isfunction(thing):
        return False
    if is_a(thing, torch.optim.Optimizer) or first_argument(thing) != "optimizer":
        return False
    if inspect.isclass(thing):
        # A wrapper of an optimizer also takes one and has `step`, but it stands in for it in the loop.
        return _looks_like_scheduler(thing)
    if thing.__annotations__.get("optimizer") in (str, "str"):
        return False
    made = _sample_scheduler(thing)
    # One that raised may only want other arguments. If not, it is listed with what it raised.
    return isinstance(made, Exception) or _looks_like_scheduler(made)


@functools.cache
def _sample_scheduler(function: Any) -> Any:
    """What `function` returns or raises, given an optimizer and a number for all else that it requires."""
    numbers = {name: 4 for name in signatures.required(function) if name != "optimizer"}
    try:
        return function(_sample_optimizer(), **numbers)
    except Exception as error:
        return error


def _looks_like_scheduler(made: Any) -> bool:
    return hasattr(made, "step") and not hasattr(made, "zero_grad")


def _sample_optimizer(rates: Sequence[float] = _GROUP_RATES, tensor_lr: bool = False) -> Any:
    rates = [torch.tensor(rate) if tensor_lr else rate for rate in rates]
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in rates]
    return torch.optim.SGD(groups, lr=_GROUP_RATES[0], momentum=0.5)


def describe(target: Any) -> Info:
    """What a scheduler offers."""
    options = {name: value for name, value in signatures.options(target).items() if name != "optimizer"}
    is_function = not inspect.isclass(target)
    resumes = ["state_dict"] if is_function or hasattr(target, "load_state_dict") else []
    if "last_epoch" in options:
        resumes.append("last_epoch")
    compositions = ["SequentialLR", "ChainedScheduler"] if is_a(target, BASES) else []
    events = ["tensor_lr", "own_groups"]
    if _length_method(target):
        events.append("past_end")
    return Info(
        "schedule",
        "torch",
        options,
        [Path("default")],
        resumes,
        {**_STAND_INS, **dict.fromkeys(_step_lists(target), "[3, 7]")},
        compositions,
        integers=signatures.integers(target),
        events=events,
        conventions=_conventions(target),
    )


def _conventions(target: Any) -> list[str]:
    """`Info.conventions`: what `advance` passes to it, and whether it is given the optimizer."""
    takes_optimizer = first_argument(target) == "optimizer"
    scheduler = target if inspect.isclass(target) else _sample_scheduler(target)
    told = _told(getattr(scheduler, "step", lambda: None))
    has = {
        "optimizer": takes_optimizer,
        "updates": hasattr(scheduler, "step_update"),
        "epoch": any(name not in _METRICS for name in told),
        "metric": any(name in _METRICS for name in told),
    }
    return [name for name, holds in has.items() if holds]


def _step_lists(target: Any) -> list[str]:
    """The options annotated as a list of steps, apart from `milestones`, which has values of its own."""
    types = signatures.type_words(target)
    return [name for name, words in types.items() if words == {"list", "int"} and name != "milestones"]


def _length_method(scheduler: Any) -> str:
    """The name of a method by which it tells the loop how long to train; empty if it has none."""
    names = (name for name in dir(scheduler) if name.startswith("get_") and name.endswith("length"))
    return next(names, "")


def _told(method: Any) -> list[str]:
    """The arguments that `step` or `step_update` asks for: the epoch or update to come, and a metric."""
    options = inspect.signature(method).parameters.values()
    required = (o.name for o in options if o.default is o.empty and o.kind is o.POSITIONAL_OR_KEYWORD)
    metrics = (option.name for option in options if option.name in _METRICS)
    return [name for name in dict.fromkeys([*required, *metrics]) if name != "self"]


def _call_with_clock(method: Any, count: int) -> None:
    metric = 1 + 1 / min(count, 4)  # it improves three times, then stays on a plateau
    method(**{name: metric if name in _METRICS else count for name in _told(method)})


def advance(scheduler: Any, step: int) -> bool:
    """Steps a scheduler after update `step`. False once it has run out, which some say by raising."""
    try:
        if isinstance(scheduler, BASES[0]) and type(scheduler).step is BASES[0].step:
            scheduler.step()  # the usual case, which a long run takes too often to read its signature
        else:
            # Such a scheduler follows one of the two clocks, so both advance: an epoch has one update.
            if hasattr(scheduler, "step_update"):
                _call_with_clock(scheduler.step_update, step + 1)
            _call_with_clock(scheduler.step, step + 1)
    except (ValueError, ZeroDivisionError):
        if step == 0:
            raise
        return False
    return True


class SchedulerRun:
    """A scheduler over two groups. The columns are the two rates, then the first group's momentum."""

    def __init__(self, target: Any, scenario: Scenario) -> None:
        self.target, self.scenario = target, scenario
        torch.default_generator.manual_seed(scenario.seed)
        self.build()

    def build(self, saved: Any = None, **more: Any) -> None:
        scenario = self.scenario
        rates = [group["lr"] for group in scenario.own_groups] or _GROUP_RATES
        self.optimizer = optimizer = _sample_optimizer(rates, scenario.tensor_lr)
        if saved:
            optimizer.load_state_dict(saved)
        first = [optimizer] if first_argument(self.target) == "optimizer" else []
        warm_up = _schedulers.LinearLR(optimizer, 0.25, 1, _WARM_UP_STEPS) if scenario.compose else None
        namespace = {"torch": torch, "optimizer": optimizer}
        self.scheduler = signatures.construct(self.target, {**scenario.options, **more}, namespace, *first)
        if not _looks_like_scheduler(self.scheduler):
            raise Unsupported(f"it returned a {type(self.scheduler).__name__}, which is no scheduler")
        if scenario.compose == "SequentialLR":
            self.scheduler = _schedulers.SequentialLR(optimizer, [warm_up, self.scheduler], [_WARM_UP_STEPS])
        elif scenario.compose == "ChainedScheduler":
            self.scheduler = _schedulers.ChainedScheduler([warm_up, self.scheduler])

    def length(self) -> int:
        """The steps to take: those of the scenario, or fewer if the scheduler says that the run is over."""
        steps, method = max(self.scenario.clock) + 1, _length_method(self.scheduler)
        if method and not self.scenario.past_end:
            return max(1, min(steps, int(getattr(self.scheduler, method)())))
        return steps

    def play(self) -> Trajectory:
        rows, wanted = [], set(self.scenario.clock)
        for k in range(self.length()):
            if self.scenario.resume and k == self.scenario.resume_step:
                self.resume(k)
            if k in wanted:
                first, second = self.optimizer.param_groups
                rows.append([float(first["lr"]), float(second["lr"]), first["momentum"]])
                self.optimizer.step()
            if not advance(self.scheduler, k):
                break
        return Trajectory(np.array(rows))

    def resume(self, step: int) -> None:
        if self.scenario.resume == "last_epoch":
            self.build(through_file(self.optimizer.state_dict()), last_epoch=step - 1)
            return
        saved, state = through_file([self.optimizer.state_dict(), self.scheduler.state_dict()])
        self.build()
        self.optimizer.load_state_dict(saved)
        self.scheduler.load_state_dict(state)
