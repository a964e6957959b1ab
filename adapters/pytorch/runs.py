"""Takes the steps of a torch optimizer on each kernel, and of a scheduler."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
from typing import Any, ClassVar

import numpy as np
import torch

from .. import signatures
from ..base import Run, Sparse
from ..scenario import CALL_STEP, Scenario, Unsupported
from . import conventions, storage
from .factories import sample_model
from .miniatures import MiniatureFactory
from .schedulers import advance, through_file

_schedulers = torch.optim.lr_scheduler
PATHS: dict[str, dict[str, bool]] = {
    "default": {},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
    "compile": {},
    "cuda": {},
    "cuda-single": {"foreach": False},
    "cuda-fused": {"fused": True},
}
CUDA_PATHS = ("cuda", "cuda-single", "cuda-fused")
ADD_GROUP = "add_param_group"
"""As an event, it is given the last tensor, which the constructor then is not, with options of its own."""
_LOSS_SCALE = 8.0


class TorchRun(Run):
    events: ClassVar = {"scheduled", "changes", "groups", "missing", "rows", "overflows", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        self.device = "cuda" if scenario.path in CUDA_PATHS else "cpu"
        self.dtype = getattr(torch, scenario.dtype)
        self.convention = conventions.Convention() if self.is_recipe else conventions.of(target)
        torch.default_generator.manual_seed(scenario.seed)
        self.resumed = False
        self.build(scenario.split(scenario.theta0))
        self.scaler = None
        if scenario.overflows:
            if not hasattr(getattr(torch, "amp", None), "GradScaler"):
                raise Unsupported("this release scales losses only on CUDA")
            self.scaler = torch.amp.GradScaler(self.device, init_scale=_LOSS_SCALE)

    def tensor(self, values: np.ndarray) -> Any:
        return torch.from_numpy(values).to(self.device, self.dtype, copy=True)

    def build(self, tensors: list[np.ndarray]) -> None:
        scenario, self.scheduler = self.scenario, None
        if self.is_recipe:
            if isinstance(self.target, MiniatureFactory):
                model, self.params = None, [torch.nn.Parameter(self.tensor(tensor)) for tensor in tensors]
            else:
                model = sample_model(len(tensors[0])).to(self.device, self.dtype)
                self.params = list(model.parameters())
                self.write(tensors)
            self.optimizer, scheduler = self.target(model, list(self.params))
            self.scheduler = scheduler if scenario.lr is None or scenario.shares else None
        else:
            self.params = storage.parameters(tensors, scenario, self.device, self.resumed)
            groups = [{"params": [param]} for param in self.params] if scenario.groups else self.params
            flat = {**signatures.with_rate(self.target, scenario), **PATHS[scenario.path]}
            if ADD_GROUP in scenario.call_before + scenario.call_during:
                groups = groups[:-1]
            if scenario.own_groups:
                groups = conventions.groups(self.target, flat, self.params, scenario.own_groups)
            if scenario.tensor_lr:
                flat = storage.with_tensor_rate(flat, signatures.options(self.target))
            self.optimizer = conventions.build(self.target, flat, groups, self.convention, scenario.inner)
            if scenario.call_before:
                self.call(*scenario.call_before)
        getattr(self.optimizer, "train", bool)()  # schedule-free optimizers step only in that mode
        holders = self.optimizer.param_groups[0], vars(self.optimizer)
        self.rate = next(filter(None, map(signatures.rate_option, holders)), "lr")
        for group, own in zip(self.optimizer.param_groups, scenario.groups):
            for option, value in own.items():
                self.assign(group, option, group[self.rate] * value if option == "lr" else value)
        if scenario.scheduled and scenario.lr is not None:
            if "lr" not in self.optimizer.param_groups[0]:
                raise Unsupported("its parameter groups have no `lr` for a scheduler to set")
            table = [*scenario.lr.tolist(), 0.0]
            for group in self.optimizer.param_groups:
                group["lr"] = group["initial_lr"] = 1.0
            self.scheduler = _schedulers.LambdaLR(self.optimizer, lambda step: table[step])
        closure = inspect.signature(type(self.optimizer).step).parameters.get("closure")
        self.requires_closure = closure is not None and closure.default is closure.empty
        self.needs_closure = self.requires_closure or self.convention.closure
        self.compiled = None
        if scenario.path == "compile":
            torch.compiler.reset()
            self.compiled = torch.compile(lambda: self.optimizer.step())

    def call(self, method: str, argument: str) -> None:
        if method == ADD_GROUP:
            own = {name: value / 2 for name, value in self.optimizer.defaults.items() if type(value) is float}
            self.optimizer.add_param_group({"params": self.params[-1:], **own})
        else:
            getattr(self.optimizer, method)(**{argument: self.params} if argument else {})

    def read(self) -> list[np.ndarray]:
        return [storage.values(param) for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor in zip(self.params, tensors):
            param.data.copy_(storage.from_values(tensor, param.is_complex()))

    def assign(self, group: dict[str, Any], option: str, value: Any) -> None:
        option = self.rate if option == "lr" else option
        group = group if option.partition("[")[0] in group else vars(self.optimizer)
        if option.partition("[")[0] not in group:
            raise Unsupported(f"its parameter groups have no `{option}` to set")
        if option == self.rate and (self.scenario.tensor_lr or self.scenario.path == "compile"):
            value = torch.as_tensor(value)  # torch.compile would fix a float for good
        group.update(signatures.join({option: value}, group))

    def members(self, group: dict[str, Any]) -> list[int]:
        """Which of the tensors a group trains."""
        held = set(map(id, group["params"]))
        return [index for index, param in enumerate(self.params) if id(param) in held and param.requires_grad]

    def set(self, option: str, value: float) -> None:
        for index, group in enumerate(self.optimizer.param_groups):
            own = self.scenario.groups[index] if self.scenario.groups else {}
            if self.scenario.shares:
                own = {"lr": max([self.scenario.shares[i] for i in self.members(group)], default=0)}
            self.assign(group, option, value * own.get("lr", 1) if option == "lr" else value)

    def step(self, gradients: list[Any]) -> None:
        scale = float(self.scaler.scale(torch.ones((), device=self.device))) if self.scaler else 1
        if self.scenario.closure and not self.needs_closure:
            return self.step_with_closure(gradients)
        if self.scenario.backward:
            self.backward(gradients, scale)
        else:
            self.give(gradients, scale)
        given = [(p.grad, p.grad.clone()) for p in self.params if p.grad is not None and not p.grad.is_sparse]
        with self.watching():
            if self.scaler:
                self.scaled_step()
            elif self.needs_closure:
                self.optimizer.step(closure=self.closure())
            else:
                (self.compiled or self.optimizer.step)()
                self.altered = self.altered or not all(torch.equal(now, then) for now, then in given)

    def step_with_closure(self, gradients: list[Any]) -> None:
        def closure() -> Any:
            self.give(gradients, 1)
            return torch.ones(())

        for param in self.params:
            param.grad = None
        self.optimizer.step(closure=closure)

    def give(self, gradients: list[Any], scale: float) -> None:
        """Sets each parameter's `grad`."""
        for param, gradient in zip(self.params, gradients):
            if isinstance(gradient, Sparse):
                rows = torch.from_numpy(gradient.rows)[None].to(self.device)
                param.grad = torch.sparse_coo_tensor(rows, self.tensor(gradient.values * scale), param.shape)
            elif gradient is None or not param.requires_grad:
                param.grad = None
            else:
                storage.give_gradient(param, np.asarray(gradient * scale), self.scenario)
                if self.convention.graph:
                    param.grad = conventions.with_graph(param.grad, param)

    def backward(self, gradients: list[Any], scale: float) -> None:
        """Gets the same gradients as a loop does. What one that is left out becomes is up to `zero_grad`."""
        self.optimizer.zero_grad()
        for param, gradient in zip(self.params, gradients):
            if isinstance(gradient, Sparse):
                rows = torch.from_numpy(gradient.rows).to(self.device)
                looked_up = torch.nn.functional.embedding(rows, param, sparse=True)
                looked_up.backward(self.tensor(gradient.values * scale))
            elif gradient is not None and param.requires_grad:
                values = storage.from_values(np.asarray(gradient * scale), param.is_complex())
                param.backward(values.to(param.device, param.dtype))

    def loop(self) -> None:
        scenario, advanced = self.scenario, 0
        for k, count in enumerate(scenario.clock):
            while self.scheduler and advanced < count // scenario.period:
                if not advance(self.scheduler, advanced):
                    return
                advanced += 1
            self.before(k)
            self.step(self.gradients(k))
            self.after()

    def skip(self, steps: int) -> None:
        with contextlib.suppress(Unsupported):  # SGD counts nothing
            self.jump(steps)

    def scaled_step(self) -> None:
        # This fills memory that was never written with NaN, so a kernel that reads it fails on every run.
        was_on = torch.are_deterministic_algorithms_enabled()
        torch._C._set_deterministic_algorithms(True)
        try:
            assert self.scaler
            self.scaler.step(self.optimizer)
            self.scaler.update()
        finally:
            torch._C._set_deterministic_algorithms(was_on)

    def closure(self) -> Any:
        """A bowl around θ, whose gradient there is the scripted one."""
        starts = [(p, p.detach().clone(), p.grad) for p in self.params if p.grad is not None]
        calls = itertools.count(1)

        def loss() -> Any:
            self.updates = max(self.updates, next(calls))
            total = 0 if self.requires_closure else 1  # Polyak's step is in proportion to the loss
            for param, start, gradient in starts:
                moved = param.detach() - start
                param.grad = moved + gradient
                total += (moved * (moved / 2 + gradient)).sum()
            return total

        return loss

    def watching(self) -> Any:
        # Until torch 1.13 a mode had a metaclass, and could not be entered.
        if not self.scenario.watch or type(getattr(torch.overrides, "TorchFunctionMode", None)) is not type:
            return contextlib.nullcontext()
        run = self

        class Watch(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = function(*args, **(kwargs or {}))
                if getattr(result, "dtype", None) in (torch.bfloat16, torch.float16):
                    run.inner_dtype = str(result.dtype).partition(".")[2]
                return result

        return Watch()

    def settings(self) -> dict[str, Any]:
        own = {}
        for group in self.optimizer.param_groups:
            values = {**group, "params": None, "lr": float(group.get(self.rate, "nan"))}
            own.update(dict.fromkeys(map(id, group["params"]), signatures.numbers(values)))
        first = next(iter(own.values()))
        # A tensor that the recipe leaves out, or freezes, stands still as if its rate were 0.
        each = [own[id(p)] if id(p) in own and p.requires_grad else {**first, "lr": 0.0} for p in self.params]
        return {name: [values.get(name, 0) for values in each] for name in first}

    def rates(self) -> dict[str, np.ndarray]:
        settings = {name: np.array([each], float) for name, each in self.settings().items()}
        groups, steps, period = self.optimizer.param_groups, self.scenario.steps, self.scenario.period
        first, moved = [dict(group) for group in groups], {}  # type: ignore[var-annotated]
        for k in range(-(-steps // period) if self.scheduler else 0):
            if k and not advance(self.scheduler, k - 1):
                break
            for index, group in enumerate(groups):
                for name, value in group.items():
                    value = float(value) if name == self.rate else value  # a tensor is filled in place
                    if (index, name) in moved:
                        moved[index, name].append(value)
                    elif name == self.rate or value is not first[index].get(name, value):
                        moved[index, name] = [first[index][name]] * k + [value]
        for (index, name), values in moved.items():
            table = np.repeat(np.array(values, float).reshape(len(values), -1), period, axis=0)[:steps]
            names = signatures.flatten({"lr" if name == self.rate else name: values[0]})
            for key, column in zip(names, table.T):
                settings[key] = settings[key] + np.zeros((len(table), 1))
                settings[key][:, self.members(groups[index])] = column[:, None]
        return settings

    def resume(self, method: str) -> None:
        if method == "deepcopy":
            with conventions.sparing(self.optimizer):
                self.params, self.optimizer = copy.deepcopy((self.params, self.optimizer))
            return
        states = through_file([part.state_dict() for part in (self.optimizer, self.scheduler) if part])
        self.resumed = True
        self.build(self.read())
        if ADD_GROUP in self.scenario.call_during and len(self.thetas) > CALL_STEP:
            self.call(ADD_GROUP, "")
        for group in self.optimizer.param_groups:
            if group.get(self.rate):  # a resumed run is built with another rate than it had come to
                group[self.rate] = group[self.rate] * 2
        for part, state in zip(filter(None, (self.optimizer, self.scheduler)), states):
            part.load_state_dict(state)

    def jump(self, steps: int) -> None:
        holders = [*self.optimizer.state.values(), *self.optimizer.param_groups]
        counters = [(holder, name) for holder in holders for name in ("step", "t", "count") if name in holder]
        if not counters:
            raise Unsupported("its state has no step counter")
        for holder, name in counters:
            holder[name] = holder[name] + steps
