"""Watches a torch script through torch's own hooks, whichever library runs the loop."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..reading import NotATarget, Reading
from ..watch import frames
from ..watch.heap import LiveObjects
from ..watch.session import UPDATES, Session
from . import averaging, inventory
from .constructors import ConstructorLog
from .gradients import Gradients, backward_passes, constant_factors
from .history import OptimizerHistory

_PATIENCE = 16
"""The updates of the busiest optimizer for which one that steps more rarely is waited for."""
_MOST_BACKWARD = 2048
"""Backward passes with no update, after which none is expected."""


def _undisturbed(hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that `torch.compile` does not trace, in case the script compiles its step."""
    return getattr(torch, "_disable_dynamo", lambda function: function)(lambda *args: hook(*args))


def install(session: Session) -> None:
    gc.freeze()  # torch's own objects need not be searched for the script's
    TorchWatcher(session).install()


@dataclass(frozen=True)
class _Progress:
    updates: int
    """Of the busiest optimizer."""
    backward_calls: int


class TorchWatcher:
    """Notes each update of a script, replaces the gradients of the last, and then stops the script."""

    def __init__(self, session: Session) -> None:
        self.session, self.constructors, self.gradients = session, ConstructorLog(), Gradients()
        self.histories: dict[int, OptimizerHistory] = {}
        self.stepping: list[Any] = []
        self.inner: list[Any] = []
        """Optimizers that another steps."""
        self.batches = self.batches_per_epoch = 0
        self.loss_factors: list[float] = []
        self.scaler: Any = None
        self.new_scales: list[float | None] = []
        """The argument of each call of `GradScaler.update`."""
        self.altered_at: _Progress | None = None
        """How far the script had come when its gradients began to be replaced."""
        self.copies: list[averaging.WeightCopies] = []
        self.skips_huge = self.is_in_backward = False
        self.late_hook = _undisturbed(lambda optimizer, *_: self._before_update(optimizer))
        self.patches = contextlib.ExitStack()

    def install(self) -> None:
        self.patches.enter_context(self.constructors.noting(self.session.guard.training_starts))
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._next_batch)
        scaler = getattr(getattr(torch, "amp", None), "GradScaler", torch.cuda.amp.GradScaler)
        self._wrap(scaler, "scale", self._scale)
        self._wrap(scaler, "unscale_", self._unscale)
        self._wrap(scaler, "step", self._scaled_step)
        self._wrap(scaler, "update", self._update_scale)
        try:
            from torch.optim.optimizer import register_optimizer_step_post_hook as after_steps
            from torch.optim.optimizer import register_optimizer_step_pre_hook as before_steps
        except ImportError:
            refusal = NotATarget(
                f"watching a script needs torch 2.0 or newer, and this is {torch.__version__}"
            )
            self.patches.enter_context(ConstructorLog().noting(lambda: self.session.fail(refusal)))
            return
        self.patches.enter_context(before_steps(_undisturbed(self._before_step)))
        self.patches.enter_context(after_steps(_undisturbed(self._after_step)))

    def _wrap(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        self.patches.callback(setattr, owner, name, original)

    @property
    def busiest(self) -> int:
        """The number of updates of the optimizer that has taken most."""
        return max((len(history.updates) for history in self.histories.values()), default=0)

    # What happens between updates

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_in_backward:  # activation checkpointing makes a pass of its own for each block
            return original(tensors, *args, **kwargs)
        self.gradients.backward_calls += 1
        calls = self.gradients.backward_calls
        if not self.histories and calls > _MOST_BACKWARD and not self.session.updates:
            message = f"it made {_MOST_BACKWARD:,} backward passes, but never called an optimizer's step()"
            self.session.fail(NotATarget(message))
        # A loop that guards against huge gradients never comes to the last update.
        if self.altered_at and not any(history.is_observed for history in self.histories.values()):
            usual = self.altered_at.backward_calls / self.altered_at.updates
            if calls - self.altered_at.backward_calls > 3 * usual + 2:
                self.skips_huge = True
                self._finish()
        self.loss_factors, self.is_in_backward = constant_factors(tensors), True
        try:
            return original(tensors, *args, **kwargs)
        finally:
            self.is_in_backward = False

    def _next_batch(self, original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        self.batches += 1
        try:
            self.batches_per_epoch = len(iterator)
        except TypeError:  # a stream
            self.batches_per_epoch = 0
        return batch

    def _scale(self, original: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if scaler.is_enabled():
            self.scaler, self.gradients.loss_scale = scaler, scaler.get_scale()
        return original(scaler, *args, **kwargs)

    def _update_scale(self, original: Any, scaler: Any, new_scale: Any = None) -> None:
        original(scaler, new_scale)
        if scaler.is_enabled():
            self.new_scales.append(None if new_scale is None else float(new_scale))

    def _unscale(self, original: Any, scaler: Any, optimizer: Any) -> Any:
        self._check_scaled(scaler, optimizer)
        return original(scaler, optimizer)

    def _check_scaled(self, scaler: Any, optimizer: Any) -> None:
        history = self._history_behind(optimizer)
        if history and self.altered_at and scaler.is_enabled():
            stage = scaler._per_optimizer_states[id(optimizer)]["stage"]
            flows = self.gradients.of(inventory.held_by(optimizer))
            if stage.name == "READY" and self.gradients.has_shrunk(flows):
                history.clips_scaled = True

    def _scaled_step(self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_scaled(scaler, optimizer)
        before = sum(len(history.updates) for history in self.histories.values())
        result = original(scaler, optimizer, *args, **kwargs)
        if before == sum(len(history.updates) for history in self.histories.values()):
            # An overflow depends on the data, so the update that it cancelled is counted like any other.
            built = self.constructors.optimizers()
            real = next((other for other in built if inventory.share_groups(other, optimizer)), optimizer)
            self._begin(real).updates[-1].is_skipped = True
            self._before_update(real)
            self._end(real)
        return result

    def _history_behind(self, optimizer: Any) -> OptimizerHistory | None:
        histories = self.histories.values()
        return next((each for each in histories if inventory.share_groups(each.optimizer, optimizer)), None)

    # An update

    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.stepping.append(optimizer)
        if len(self.stepping) > 1:
            if optimizer is not self.stepping[0] and not any(optimizer is other for other in self.inner):
                self.inner.append(optimizer)
            return None
        self._begin(optimizer)
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            hooks = optimizer._optimizer_step_pre_hooks
            if not hooks:
                self._before_update(optimizer)
            elif self.late_hook not in hooks.values():  # the user's own may clip, and must run first
                self.patches.enter_context(optimizer.register_step_pre_hook(self.late_hook))
            return None

        def watched() -> Any:
            loss = closure()  # a trainer may run the backward pass, and clip, in here
            self._before_update(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], watched, *args[2:]), kwargs
        return args, {**kwargs, "closure": watched}

    def _begin(self, optimizer: Any) -> OptimizerHistory:
        if id(optimizer) not in self.histories:
            self.histories[id(optimizer)] = OptimizerHistory(optimizer, self.constructors, LiveObjects())
        history = self.histories[id(optimizer)]
        self.gradients.follow(inventory.held_by(optimizer))
        history.begin(self.batches).clock = self.busiest
        self.batches = 0
        return history

    def _before_update(self, optimizer: Any) -> None:
        """The gradients are as the update rule will get them."""
        history = self.histories[id(optimizer)]
        update = history.updates[-1]
        if "gradients" in update.samples:
            return  # a line search evaluates its closure again
        flows = self.gradients.of(inventory.held_by(optimizer))
        update.gradients = max((len(flow.passes) for flow in flows), default=0)
        update.passes, update.backward_calls = backward_passes(flows), self.gradients.backward_calls
        history.never_clears |= any(flow.is_used and flow.passes for flow in flows)
        history.clears_early |= bool(update.gradients) and all(flow.param.grad is None for flow in flows)
        history.loss_factors = self.loss_factors
        history.batches_per_epoch = history.batches_per_epoch or self.batches_per_epoch
        update.is_skipped |= bool(getattr(optimizer, "found_inf", None))
        scale = getattr(optimizer, "grad_scale", None)  # a fused kernel unscales for itself
        scale = 1.0 if scale is None else float(scale)
        history.take_samples("before")
        history.take_samples("gradients", scale)
        if self.altered_at and self.gradients.backward_calls > self.altered_at.backward_calls:
            self._observe(history, scale)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        self.stepping.pop()
        if not self.stepping:
            if not self.altered_at:
                self.histories[id(optimizer)].take_samples("after")
            self._end(optimizer)

    def _end(self, optimizer: Any) -> None:
        self.histories[id(optimizer)].end()
        for flow in self.gradients.of(inventory.held_by(optimizer)):
            flow.passes, flow.is_used = [], True
        self.session.updates = self.busiest
        if not self.altered_at and self.busiest >= UPDATES - 1:
            waiting = self.unstepped() or any(len(history.updates) < 2 for history in self.histories.values())
            if not waiting or self.busiest >= _PATIENCE:
                self._start_altering()

    def unstepped(self) -> list[Any]:
        """The optimizers that have taken no step, and train something that no other does."""
        held = set(map(id, self._held_params()))
        built = self.constructors.optimizers()
        return [optimizer for optimizer in built if set(map(id, inventory.held_by(optimizer))) - held]

    def _held_params(self) -> list[Any]:
        return [
            param for history in self.histories.values() for param in inventory.held_by(history.optimizer)
        ]

    # The last update

    def _start_altering(self) -> None:
        self.session.altering()
        self.altered_at = _Progress(self.busiest, self.gradients.backward_calls)
        live = LiveObjects()
        tensors, models = averaging.plain_tensors(live), inventory.models_of(self._held_params(), live)
        self.gradients.follow(t for t in tensors if t.is_leaf and t.requires_grad and t.grad is not None)
        self.gradients.follow(param for model in models for param in model.parameters())
        self.gradients.start_replacing(max(history.accumulation for history in self.histories.values()))
        self._nudge_copies(tensors)

    def _nudge_copies(self, tensors: list[Any]) -> None:
        """For each optimizer, nudges the copies of one parameter whose elements are not all alike."""
        states = [state for history in self.histories.values() for state in history.optimizer.state.values()]
        skip = {id(value) for state in states if isinstance(state, dict) for value in state.values()}
        skip |= {id(each) for param in self._held_params() for each in (param, param.grad)}
        for history in self.histories.values():
            for slot, sampled in enumerate(history.sampled):
                before = [update.samples["before"][slot] for update in history.updates if update.samples]
                if before and before[0] is not None and np.ptp(before[0]):
                    copies = averaging.WeightCopies(sampled.param, sampled.elements, np.array(before), skip)
                    copies.nudge(tensors)
                    self.copies.append(copies)
                    break

    def _observe(self, history: OptimizerHistory, scale: float) -> None:
        assert self.altered_at
        own = self.gradients.of(inventory.held_by(history.optimizer))
        if not history.is_observed:
            held = set(map(id, self._held_params()))
            unheld = [flow for key, flow in self.gradients.flows.items() if key not in held]
            # Tensors in no optimizer count only where they share a norm with the others.
            shared = [flow for flow in unheld if self.gradients.has_shrunk([flow])]
            factor = (self.gradients.loss_scale if history.clips_scaled else 1) / scale
            self.gradients.note_probed([*own, *shared], factor)
            history.is_observed, history.places = True, frames.stack()
        waiting = any(not each.is_observed for each in self.histories.values())
        if not waiting or self.busiest - self.altered_at.updates > _PATIENCE:
            self._finish()
        for flow in own:  # this update must go ahead for another optimizer's to come
            if flow.param.grad is not None:
                flow.param.grad.detach().zero_()

    def _finish(self) -> None:
        places = frames.stack()

        def read() -> Reading:
            from .script_recipe import ScriptReader

            self.patches.close()
            self.gradients.release()
            return ScriptReader(self, places).read()

        self.session.finish(read)
