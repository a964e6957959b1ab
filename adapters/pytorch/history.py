"""What is noted of one optimizer at each of a script's first updates."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import signatures
from ..reading import MOST_KINDS
from ..recipe import FirstUpdates
from ..watch import frames
from ..watch.heap import LiveObjects
from . import live_schedulers
from .constructors import ConstructorLog
from .gradients import sample
from .simulator import ScheduleSimulator, options_of

_ELEMENTS = 8


@dataclass
class Update:
    """One update, as it began."""

    options: list[dict[str, Any]]
    """Of each group."""
    counters: list[int | None]
    """Of each outermost scheduler, where it keeps one."""
    numbers: frames.Numbers
    batches: int
    """Drawn from data loaders since the last."""
    clock: int = 0
    """The updates that the busiest optimizer had begun."""
    gradients: int = 0
    passes: list[int] = field(default_factory=list)
    """The numbers of the backward passes whose gradients it holds."""
    backward_calls: int = 0
    """Those that the script had made by then."""
    is_skipped: bool = False
    """By a loss scaler, after an overflow."""
    samples: dict[str, list[Any]] = field(default_factory=dict)
    """`before`, `gradients` and `after`: for each sampled tensor, some elements or None."""


@dataclass(frozen=True)
class SampledTensor:
    """A parameter of which some elements are noted at each update."""

    group: int
    param: Any
    elements: list[int]


def _tensors_to_sample(optimizer: Any) -> list[SampledTensor]:
    """The first tensor of each rank in each group."""
    chosen: dict[tuple[int, int], SampledTensor] = {}
    for index, group in enumerate(optimizer.param_groups):
        for param in group["params"]:
            is_usable = param.requires_grad and param.numel() and param.is_floating_point()
            if is_usable and (index, param.ndim) not in chosen and len(chosen) < MOST_KINDS:
                elements = sorted({k * (param.numel() - 1) // (_ELEMENTS - 1) for k in range(_ELEMENTS)})
                chosen[index, param.ndim] = SampledTensor(index, param, elements)
    return list(chosen.values())


class OptimizerHistory:
    """One optimizer's updates, and the mistakes seen in them. It is made just before the first."""

    def __init__(self, optimizer: Any, constructors: ConstructorLog, live: LiveObjects) -> None:
        self.optimizer = optimizer
        self.schedulers = live_schedulers.outermost(
            live_schedulers.schedulers_of(optimizer, constructors, live)
        )
        self.parts = [
            live_schedulers.part_of(each, constructors)
            for each in live_schedulers.with_inner(self.schedulers)
        ]
        self.simulator = ScheduleSimulator(optimizer, self.schedulers)
        self.is_resumed = any(float(state.get("step", 1)) for state in optimizer.state.values() if state)
        self.updates: list[Update] = []
        self.places: list[frames.RunningLine] = []
        """The stack at the altered update. Until then it would keep the script's tensors alive."""
        self.wrappers: list[Any] = []
        self.set_outside: set[str] = set()
        """The options that change between updates. Those that the optimizer changes itself are its state."""
        self.left_with: list[dict[str, Any]] = []
        """Each group's options at the end of the last update."""
        self.batches_per_epoch = 0
        self.loss_factors: list[float] = []
        self.never_clears = self.clears_early = self.clips_scaled = self.is_observed = False
        self.sampled = _tensors_to_sample(optimizer)

    def begin(self, batches: int) -> Update:
        options = self._options()
        for then, now in zip(self.left_with, options):
            self.set_outside |= {name.partition("[")[0] for name in now if then.get(name) != now[name]}
        counters = [getattr(scheduler, "last_epoch", None) for scheduler in self.schedulers]
        places = frames.stack()
        self.updates.append(Update(options, counters, frames.numbers(places), batches))
        if len(self.updates) == 1:
            owners = (place.frame.f_locals.get("self") for place in places if "step" in place.code.co_name)
            others = {id(o): o for o in owners if o is not self.optimizer and hasattr(type(o), "zero_grad")}
            self.wrappers = [other for other in others.values() if hasattr(other, "param_groups")]
        return self.updates[-1]

    def end(self) -> None:
        self.left_with = self._options()

    def _options(self) -> list[dict[str, Any]]:
        return [options_of(group, self.optimizer) for group in self.optimizer.param_groups]

    def take_samples(self, name: str, scale: float = 1.0) -> None:
        values: list[Any] = []
        for sampled in self.sampled:
            tensor = sampled.param.grad if name == "gradients" else sampled.param
            try:
                values.append(sample(tensor, sampled.elements) / scale)
            except (AttributeError, RuntimeError, NotImplementedError):  # none, sparse or sharded
                values.append(None)
        self.updates[-1].samples[name] = values

    @property
    def accumulation(self) -> int:
        """The usual count. The first update's was not followed, and an epoch's last may be short."""
        counts = [update.gradients for update in self.updates[1:] if update.gradients]
        return max(statistics.multimode(counts), default=1)

    @property
    def period(self) -> int:
        clocks = [update.clock for update in self.updates[-2:]]
        return max(1, clocks[-1] - clocks[0]) if clocks else 1

    def shares_backward(self, other: OptimizerHistory) -> bool:
        """Whether both step after the same backward pass."""
        ends = [update.passes[-1:] for update in other.updates[1:]]
        return any(update.passes[-1:] in ends for update in self.updates[1:])

    def inherits_gradients(self, others: Sequence[OptimizerHistory]) -> bool:
        """Whether an update starts from a pass that another has stepped on, and adds a loss of its own."""
        theirs = [update for other in others for update in other.updates]
        for passes in (update.passes for update in self.updates if len(update.passes) > 1):
            first, last = passes[0], passes[-1]
            is_left_over = any(first in each.passes and each.backward_calls < last for each in theirs)
            is_own = not any(last in each.passes for each in theirs)
            is_settled = any(each.backward_calls > last for each in theirs)  # or they may yet use it too
            if is_left_over and is_own and is_settled:
                return True
        return False

    def first_updates(self) -> FirstUpdates | None:
        taken = [update for update in self.updates if "after" in update.samples and not update.is_skipped]
        if self.is_resumed or not taken or not self.sampled:
            return None
        dtype = self.sampled[0].param.dtype
        usable = [
            slot
            for slot, sampled in enumerate(self.sampled)
            if sampled.param.dtype == dtype
            and all(v[slot] is not None for u in taken for v in u.samples.values())
        ]
        if not usable:
            return None
        before, gradients, after = (
            np.array([np.concatenate([update.samples[name][slot] for slot in usable]) for update in taken])
            for name in ("before", "gradients", "after")
        )
        groups = [self.sampled[slot].group for slot in usable for _ in self.sampled[slot].elements]
        settings = {
            name: np.array([[u.options[group].get(name) or 0 for group in groups] for u in taken], float)
            for name in signatures.numbers(taken[0].options[groups[0]])
        }
        return FirstUpdates(before, gradients, after, settings, str(dtype).partition(".")[2])
