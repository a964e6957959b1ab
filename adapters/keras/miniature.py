"""One optimizer of a Keras recipe over a few small variables, for the probes and recordings."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import signatures
from ..base import Factory, Run
from ..reading import Miniature, kind_of, one_of_each, plain_items
from ..recipe import Optimizer
from ..scenario import Info, Path, Scenario, Unsupported
from ..tabulate import shortest
from . import rates
from .runs import RUNS, KerasRun
from .weights import ModelWeight

_MICRO_BATCHES = (2.0, 0.0)
"""Multiples of the gradient for an optimizer that accumulates. They differ, and their mean is exactly 1."""


@dataclass(frozen=True)
class MiniatureVariable:
    """What a small variable takes over from the weight that it stands for."""

    name: str
    path: str
    rank: int
    trainable: bool
    decays: bool
    share: float
    """Of the learning rate."""


@dataclass(frozen=True, eq=False)
class KerasMiniature(Factory):
    """`function` is the optimizer's class."""

    config: dict[str, Any]
    attributes: dict[str, Any]
    """The plain ones of the user's optimizer, which may have been set after it was made."""
    options: dict[str, Any]
    """`Trajectory.settings` without the rate."""
    variables: list[MiniatureVariable]
    paths: list[Path]
    curve: np.ndarray
    """Its learning rate over the run."""
    by_epoch: bool = False
    schedule: Any = None
    """The schedule that the small optimizer follows by itself."""
    sparse: bool = True
    """Whether the model can have sparse gradients. If not, they are not tried."""
    compiled: dict[Any, Any] = field(default_factory=dict)

    def describe(self, adapter: Any) -> Info:
        options = {name: np.max(value).item() for name, value in self.options.items()}
        return Info(
            "recipe",
            adapter.framework,
            {**options, "lr": float(self.curve[0])},
            self.paths,
            adapter.resumes if len(self.paths) > 1 else adapter.resumes[:1],
            rate="lr",
            peak_rate=float(np.abs(self.curve).max()),
            stepped=self.by_epoch,
            methods=[["finalize_variable_values", "var_list"]] if self.config.get("use_ema") else [],
            ranks=[variable.rank for variable in self.variables],
        )

    def start(self, scenario: Scenario, adapter: Any) -> Any:
        """A run of the scenario. An earlier one is reused where it can be, since its step is compiled."""
        if scenario.rows and not self.sparse:
            raise Unsupported("its model has no sparse gradients")
        if scenario.lr is None and self.schedule is None and len(self.curve) > 1:
            scenario = dataclasses.replace(scenario, lr=self.own_rates(scenario, adapter))
        is_plain = not (scenario.scheduled or scenario.call_before or scenario.resume or scenario.overflows)
        key = repr([scenario.path, scenario.dtype, scenario.dtypes, scenario.shapes, scenario.lr is None])
        run = self.compiled.get(key) if is_plain and not scenario.changes else None
        if adapter.backend_name == "jax":
            adapter.backend.config.update("jax_enable_x64", "float64" in (scenario.dtype, *scenario.dtypes))
        if run and KerasRun.restart(run, scenario):
            run.write(scenario.split(scenario.theta0))
        else:
            run = _run_class(RUNS.get(adapter.backend_name, KerasRun))(self, scenario, adapter)
        if is_plain:
            self.compiled[key] = run
        run.schedules = run.rates() if scenario.counts is None else {}
        return run

    def own_rates(self, scenario: Scenario, adapter: Any) -> np.ndarray:
        steps = np.array(scenario.clock)
        if self.schedule is not None:
            steps = steps - np.searchsorted(scenario.overflows, steps)  # a skipped step is not counted
        if self.schedule is not None and steps[-1] >= len(self.curve):
            return rates.tabulate(self.schedule, steps, adapter).values
        if self.by_epoch:
            steps = steps // scenario.period
        return self.curve[np.minimum(steps, len(self.curve) - 1)]

    @property
    def accumulates(self) -> bool:
        return bool(self.config.get("gradient_accumulation_steps"))

    def optimizer(self, params: list[Any], rate: Any) -> Any:
        """A new optimizer like the user's. One that accumulates makes a whole update in each call."""
        changed = {"gradient_accumulation_steps": len(_MICRO_BATCHES)} if self.accumulates else {}
        optimizer_class: Any = _with_micro_batches(self.function) if self.accumulates else self.function
        made = optimizer_class.from_config({**self.config, **changed})
        for name, value in {**self.attributes, **changed}.items():
            if type(getattr(made, name, ...)) in (bool, int, float, str, type(None)):
                setattr(made, name, value)
        if isinstance(rate, float):
            made.learning_rate = rate
        else:
            rates.hold_rate(made, rate)
        if undecayed := [param for param, small in zip(params, self.variables) if not small.decays]:
            made.exclude_from_weight_decay(var_list=undecayed)
        return made


def miniature_of(
    optimizer: Any,
    read: Optimizer,
    weights: list[ModelWeight],
    curve: np.ndarray,
    paths: list[Path],
    keeps_all: bool,
    sparse: bool,
) -> Miniature:
    """`read` is what was read of `optimizer`. With `keeps_all`, every weight is kept, in its order."""
    ranks = [len(weight.tensor.shape) for weight in weights]
    held = {index: group.options for group in read.groups for index in group.tensors}
    if not held:
        return Miniature(None)
    kinds = {
        i: kind_of(ranks[i], {k: own.get(k) for k in ("weight_decay", "group")}) for i, own in held.items()
    }
    kept = list(range(len(weights))) if keeps_all else one_of_each(kinds, ranks)
    config, options, peak = config_of(optimizer), _numbers_of(optimizer), shortest(np.abs(curve).max())
    for name, usual in options.items():
        options[name] = [held.get(index, {}).get(name, usual) for index in kept]
    if "weight_decay" in options:
        options["weight_decay"] = [held.get(index, {}).get("weight_decay", 0.0) for index in kept]
    is_port = bool(config.get("group_names"))
    if is_port:
        config["group_names"] = [held[index]["group"] for index in kept if index in held]
    small = []
    for index in kept:
        variable, is_held = weights[index].variable, index in held
        name, path = variable.name.partition(":")[0], getattr(variable, "path", variable.name)
        share = 1.0 if is_held else 0.0
        if is_port and is_held and peak:
            share = held[index]["lr"] / peak
        is_undecayed = is_held and not is_port and not decays(optimizer, variable)
        small.append(MiniatureVariable(name, path, ranks[index], is_held, not is_undecayed, share))
    attributes = {
        k: v for k, v in plain_items(vars(optimizer)).items() if k[0] != "_" and k not in ("built", "name")
    }
    schedule = rates.held_rate(optimizer)
    if not hasattr(schedule, "from_config") or config.get("gradient_accumulation_steps"):
        schedule = None
    type(optimizer).from_config(dict(config))  # so that a class that cannot be made anew says so now
    by_epoch = read.schedule.advances == "epoch"
    target = KerasMiniature(
        type(optimizer), config, attributes, options, small, paths, curve, by_epoch, schedule, sparse
    )
    unscheduled = dataclasses.replace(
        target, curve=np.array([peak]), by_epoch=False, schedule=None, compiled={}
    )
    return Miniature(target, kept, None, unscheduled)


def decays(optimizer: Any, variable: Any) -> bool:
    """False only if the optimizer has weight decay, and the variable is excluded from it."""
    if not getattr(optimizer, "weight_decay", None) or not hasattr(optimizer, "_use_weight_decay"):
        return True
    return bool(optimizer._use_weight_decay(variable))


def _numbers_of(optimizer: Any) -> dict[str, Any]:
    """An optimizer's numeric options, without its learning rate."""
    names = [name for name in signatures.options(type(optimizer)) if name not in ("learning_rate", "lr")]
    values: dict[str, Any] = {name: getattr(optimizer, name, None) for name in names}
    return signatures.numbers({k: v.numpy().item() if hasattr(v, "numpy") else v for k, v in values.items()})


def _constant_rate(*_: Any) -> float:
    """Keras 3.0 can describe a learning rate that is a function, and not one that is a float."""
    return 1.0


def config_of(optimizer: Any) -> dict[str, Any]:
    """The arguments that make an optimizer like this one, at a constant rate."""
    held, config = rates.held_rate(optimizer), {}
    # A schedule may have no configuration, and JAX empties variables in `fit`.
    rates.hold_rate(optimizer, _constant_rate)
    try:
        with contextlib.suppress(NotImplementedError):
            config = dict(optimizer.get_config())
    finally:
        rates.hold_rate(optimizer, held)
    # Many a user's class leaves its own arguments out of `get_config`.
    for name in signatures.options(type(optimizer)).keys() - {"lr", "decay", "mesh"}:
        for attribute in (name, f"_{name}"):
            if name not in config and attribute in vars(optimizer):
                config[name] = vars(optimizer)[attribute]
    config = {k: rates.number(v) if isinstance(v, np.floating) else v for k, v in config.items()}
    return {**config, "learning_rate": 1.0}


@functools.cache
def _with_micro_batches(original: type) -> Any:
    def apply(self: Any, grads: Any, trainable_variables: Any = None) -> None:
        for share in _MICRO_BATCHES:
            original.apply(self, [_times(gradient, share) for gradient in grads], trainable_variables)  # type: ignore[attr-defined]

    return type(original.__name__, (original,), {"apply": apply})


def _times(gradient: Any, share: float) -> Any:
    if hasattr(gradient, "dense_shape"):
        return type(gradient)(gradient.values * share, gradient.indices, gradient.dense_shape)
    return None if gradient is None else gradient * share


class _MiniatureRun(KerasRun):
    """Mixed into a backend's run: it trains the miniature's variables in place of the stand-in model."""

    target: KerasMiniature

    def make(self, tensors: list[np.ndarray]) -> None:
        target, scenario = self.target, self.scenario
        self.model = None
        self.params = [
            self.variable(t, small.name, dtype)
            for t, small, dtype in zip(tensors, target.variables, self.dtypes)
        ]
        for param, small in zip(self.params, target.variables):
            if self.adapter.is_keras_3:
                param._path, param.trainable = small.path, small.trainable
            else:
                param._trainable = small.trainable
        if scenario.scheduled and scenario.lr is not None:
            calls = len(_MICRO_BATCHES) if target.accumulates else 1
            rate = self.adapter.table(np.repeat(scenario.lr, calls))
        elif scenario.lr is None and target.schedule is not None:
            rate = target.schedule
        else:
            rate = float(target.curve[0])
        self.optimizer = target.optimizer(self.params, rate)

    def restart(self, scenario: Scenario) -> bool:
        return False  # `KerasMiniature.start` does it

    def rates(self) -> dict[str, np.ndarray]:
        scenario, target = self.scenario, self.target
        settings = {
            name: np.broadcast_to(np.array(value, float), (scenario.steps, np.size(value)))
            for name, value in target.options.items()
        }
        rate = target.own_rates(scenario, self.adapter) if scenario.lr is None else scenario.lr
        return {**settings, "lr": np.outer(rate, [small.share for small in target.variables])}

    def jump(self, steps: int) -> None:
        super().jump(steps * len(_MICRO_BATCHES) if self.target.accumulates else steps)

    def loop(self) -> None:
        if self.target.accumulates and self.scenario.counts is not None:
            Run.loop(self)  # a loop in the graph would set the counter in updates
        else:
            super().loop()


@functools.cache
def _run_class(backend: type) -> Any:
    return type("MiniatureRun", (_MiniatureRun, backend), {}) if backend is not KerasRun else _MiniatureRun
