"""MLX: its optimizers, eagerly and under `mx.compile`, and its schedules.

This module uses only what docs/adapters.md describes, so it also serves as an example of an adapter.
"""

from __future__ import annotations

import inspect
import os
import tempfile
from typing import Any, ClassVar

import mlx.core as mx
import mlx.optimizers as optim
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten

from . import signatures
from .base import Adapter, Rates, Run, is_a, members
from .scenario import Info, Path, Scenario, Unsupported

_STAND_INS = {
    "optimizers": "[optim.SGD(0.125, momentum=0.5)]",
    "schedules": "[optim.linear_schedule(*a) for a in [(0.5, 0.25, 4), (0.125, 0.125, 1), (1, 0, 8)]]",
}
_NAMESPACE = {"mx": mx, "optim": optim}


class MlxRun(Run):
    events: ClassVar = {"scheduled", "changes", "missing", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        if scenario.path == "compiled" and scenario.changes:
            raise Unsupported("a compiled step fixes every option but the learning rate")
        self.dtype = getattr(mx, scenario.dtype)
        self.write(scenario.split(scenario.theta0))
        self.build()

    def build(self, state: Any = None) -> None:
        scenario, schedule = self.scenario, None
        if scenario.scheduled and scenario.lr is not None:
            schedule = mx.array([*scenario.lr.tolist(), 0.0]).__getitem__
        flat = signatures.with_rate(self.target, scenario, schedule)
        self.optimizer = signatures.construct(self.target, flat, _NAMESPACE)
        if state:
            self.optimizer.state = state
        self.apply = self.optimizer.apply_gradients
        if scenario.path == "compiled":
            self.optimizer.init(self.params)
            held = [self.optimizer.state]
            self.apply = mx.compile(lambda g, p: self.optimizer.apply_gradients(g, p), held, held)

    def tensor(self, values: np.ndarray) -> Any:
        return mx.array(values, dtype=self.dtype)

    def read(self) -> list[np.ndarray]:
        wide = mx.float64 if self.dtype == mx.float64 else mx.float32  # NumPy has no bfloat16
        return [np.array(param.astype(wide)) for param in self.params.values()]

    def write(self, tensors: list[np.ndarray]) -> None:
        self.params = {f"p{i}": self.tensor(tensor) for i, tensor in enumerate(tensors)}

    def set(self, option: str, value: float) -> None:
        if option == "lr":
            self.optimizer.learning_rate = value
            return
        if not hasattr(self.optimizer, option.partition("[")[0]):
            raise Unsupported(f"it has no `{option}` to set")
        vars(self.optimizer).update(signatures.join({option: value}, vars(self.optimizer)))

    def step(self, gradients: list[Any]) -> None:
        given = {name: self.tensor(g) for name, g in zip(self.params, gradients) if g is not None}
        self.params = {**self.params, **self.apply(given, self.params)}
        mx.eval(self.params, self.optimizer.state)

    def resume(self, method: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = os.path.join(folder, "state.npz")
            mx.savez(file, **dict(tree_flatten(self.optimizer.state)))
            saved: Any = mx.load(file)
            state = tree_unflatten(list(saved.items()))
            mx.eval(state)  # loading is lazy, and the file is about to go
        self.build(state)

    def jump(self, steps: int) -> None:
        if "step" not in self.optimizer.state:
            raise Unsupported("its state has no step counter")
        self.optimizer.state["step"] += steps


class MlxDescent(optim.Optimizer):
    def __init__(self, learning_rate: float = 1.0) -> None:
        super().__init__()
        self.learning_rate = learning_rate

    def init_single(self, parameter: Any, state: dict[str, Any]) -> None:
        pass

    def apply_single(self, gradient: Any, parameter: Any, state: dict[str, Any]) -> Any:
        return parameter - self.learning_rate.astype(gradient.dtype) * gradient


def _is_schedule(thing: Any) -> bool:
    return inspect.isfunction(thing) and thing.__module__ == optim.schedulers.__name__


class MlxAdapter(Adapter):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        mx.set_default_device(mx.cpu)  # Apple's GPUs have no float64

    def versions(self) -> dict[str, str]:
        return {"mlx": mx.__version__}  # type: ignore[attr-defined, unused-ignore]

    def targets(self) -> dict[str, Any]:
        found = members(self.prefix, optim, [""])
        del found[f"{self.prefix}.Optimizer"]
        return {name: thing for name, thing in found.items() if self.owns(thing) or _is_schedule(thing)}

    def owns(self, thing: Any) -> bool:
        return is_a(thing, optim.Optimizer)

    def describe(self, target: Any) -> Info:
        options = signatures.options(target)
        if _is_schedule(target):
            integers = signatures.integers(target)
            return Info("schedule", "mlx", options, [Path("default")], [], _STAND_INS, integers=integers)
        paths = [Path("default"), Path("compiled", traced=True)]
        rate = signatures.rate_option(options)
        return Info("optimizer", "mlx", options, paths, ["state"], _STAND_INS, rate=rate)

    def start(self, target: Any, scenario: Scenario) -> Any:
        if _is_schedule(target):
            schedule = signatures.construct(target, scenario.options, _NAMESPACE)
            return Rates(lambda step: schedule(mx.array(step, mx.uint64)), scenario)
        return MlxRun(target, scenario)

    def control(self) -> Any:
        return MlxDescent


ADAPTER = MlxAdapter
