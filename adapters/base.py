"""What a framework's module fills in: an `Adapter` that finds targets, and a `Run` that takes steps."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .reading import Reading
from .recipe import Horizon
from .scenario import CALL_STEP, Info, Scenario, Trajectory, Unsupported

USUAL_ARGUMENTS = ("model", "params", "parameters")


@dataclass(frozen=True)
class Sparse:
    """A sparse gradient: `values[i]` belongs to row `rows[i]`, and a row may be named again."""

    rows: np.ndarray
    values: np.ndarray
    dense: np.ndarray

    def __mul__(self, factor: float) -> Sparse:
        return Sparse(self.rows, self.values * factor, self.dense * factor)


@dataclass(frozen=True)
class Factory:
    """A user's function that returns an optimizer, or an optimizer and its scheduler."""

    function: Any

    @property
    def wanted(self) -> list[str]:
        """The arguments that it is given."""
        return [
            name
            for name, option in inspect.signature(self.function).parameters.items()
            if (option.default is option.empty or name in USUAL_ARGUMENTS)
            and option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)
        ]

    def make(self, model: Any, parameters: Any) -> Any:
        """Whatever the function returns."""
        arguments = {name: model if name == "model" else parameters for name in self.wanted}
        if {"group_of", "elements"} <= inspect.signature(self.function).parameters.keys():
            arguments["elements"] = None  # a port, which would refuse a stand-in for its size
        return self.function(**arguments)

    def __call__(self, model: Any, parameters: Any) -> tuple[Any, Any]:
        """Returns the optimizer, and its scheduler or None."""
        made = self.make(model, parameters)
        if hasattr(made, "last_epoch") and hasattr(made, "optimizer"):  # a torch scheduler
            return made.optimizer, made
        is_pair = type(made) in (tuple, list) and len(made) == 2  # an optax optimizer is a named tuple
        return (made[0], made[1]) if is_pair else (made, None)


class Run:
    """One optimizer on one scenario. The constructor builds it with its parameters at θ₀."""

    events: ClassVar[set[str]] = set()
    """Which of `_EVENTS` it can express."""

    def __init__(self, target: Any, scenario: Scenario) -> None:
        for event in _EVENTS - self.events:
            if getattr(scenario, event):
                raise Unsupported(f"the adapter cannot express `{event}`")
        self.target, self.scenario = target, scenario
        self.is_recipe = isinstance(target, Factory)
        self.thetas: list[np.ndarray] = []
        self.seen: list[dict[str, Any]] = []
        self.schedules: dict[str, np.ndarray] = {}
        """`Trajectory.settings`, from a `loop` that does not call `settings` at each step."""
        self.altered = False
        self.inner_dtype = ""
        self.updates = 1
        self.reads_loss = False

    def read(self) -> list[np.ndarray]:
        """The parameters."""
        raise NotImplementedError

    def write(self, tensors: list[np.ndarray]) -> None:
        """Overwrites the parameters."""
        raise NotImplementedError

    def set(self, option: str, value: float) -> None:
        """Sets `lr`, or another option by its own name, as a training loop would."""
        raise NotImplementedError

    def step(self, gradients: list[Any]) -> None:
        """Takes one step. Each gradient is a float64 array, a `Sparse` or None."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """A recipe's hyperparameters now, the rate as `lr`: each a number, or a list with one a tensor."""
        return {}

    def rates(self) -> dict[str, np.ndarray]:
        """A recipe's `Trajectory.settings` for every step, without taking any."""
        raise Unsupported("the adapter cannot read a schedule without stepping")

    def resume(self, method: str) -> None:
        """Saves, builds everything anew, and restores."""
        raise NotImplementedError

    def jump(self, steps: int) -> None:
        """Adds to the step counter."""
        raise NotImplementedError

    def call(self, method: str, argument: str) -> None:
        """Calls one of `Info.methods`."""
        raise NotImplementedError

    def restart(self, scenario: Scenario) -> bool:
        """Goes back to its start for a scenario that differs only in its gradients and θ, if that is quicker
        than building anew, as it is after a compilation. Says whether it did."""
        return False

    def skip(self, steps: int) -> None:
        """Passes over steps that `Scenario.counts` leaves out."""
        self.jump(steps)

    def loop(self) -> None:
        """Takes all the steps."""
        for k in range(self.scenario.steps):
            self.before(k)
            self.step(self.gradients(k))
            self.after()

    def before(self, k: int) -> None:
        """Does what the scenario asks for ahead of step k."""
        scenario = self.scenario
        if scenario.resume and k == scenario.resume_step:
            self.resume(scenario.resume)
        if scenario.jump and k == 1:
            self.jump(scenario.jump)
        if scenario.counts is not None and k and (gap := scenario.counts[k] - scenario.counts[k - 1] - 1):
            self.skip(int(gap))
        if scenario.thetas is not None:
            self.write(scenario.split(scenario.thetas[k]))
        if scenario.lr is not None and not scenario.scheduled:
            self.set("lr", float(scenario.lr[k]))
        for option, values in scenario.changes.items():
            self.set(option, float(values[k]))
        if self.is_recipe and scenario.counts is None:
            self.seen.append(self.settings())

    def after(self) -> None:
        """Does what the scenario asks for after a step, and records θ."""
        if self.scenario.call_during and len(self.thetas) == CALL_STEP:
            self.call(*self.scenario.call_during)
        tensors = [np.ravel(tensor) for tensor in self.read()]
        if self.scenario.dtypes:
            tensors = [tensor.astype(float) for tensor in tensors]  # NumPy cannot join bfloat16 to the others
        self.thetas.append(np.concatenate(tensors))

    def gradients(self, k: int) -> list[Any]:
        """Fresh gradients for step k."""
        scenario, row = self.scenario, self.scenario.gradients[k]
        if scenario.curvature is not None:
            row = row + scenario.curvature * (self.thetas[-1] if k else scenario.theta0)
        gradients: list[Any] = scenario.split(row)
        if k in scenario.overflows:
            gradients[0].flat[0] = np.inf
        if k in scenario.missing:
            gradients[-1] = None
        if scenario.rows:
            rows, dense = np.array(scenario.rows[k]), gradients[0]
            gradients[0] = Sparse(rows, dense[rows] / np.bincount(rows)[rows, None], dense)
        return gradients

    def play(self) -> Trajectory:
        """Runs the scenario."""
        if not self.scenario.gradients.size:
            settings = {k: v[:1] if (v == v[:1]).all() else v for k, v in self.rates().items()}
            return Trajectory(np.empty((0, 0)), settings=settings)
        self.loop()
        theta, elements, lanes = np.array(self.thetas), None, self.scenario.lanes
        if lanes is not None:
            # Only elements that equal their lane's first, bit for bit, are left out, so nothing is lost.
            first = np.unique(lanes, return_index=True)[1]
            bits = theta.view(f"u{theta.itemsize}")
            elements = np.union1d(first, np.flatnonzero((bits != bits[:, first][:, lanes]).any(axis=0)))
            theta = theta[:, elements]
        settings = self.schedules or self.stacked()
        return Trajectory(
            theta.astype(float),
            elements,
            settings,
            self.altered,
            self.inner_dtype,
            self.updates,
            self.reads_loss,
        )

    def stacked(self) -> dict[str, np.ndarray]:
        """What `settings` gave at each step, as blocks with a row a step."""
        names = self.seen[0] if self.seen else ()
        return {
            name: np.array([now[name] for now in self.seen], float).reshape(len(self.seen), -1)
            for name in names
        }


_EVENTS = {"scheduled", "changes", "groups", "missing", "rows", "overflows", "resume", "jump"}


class Adapter:
    """A framework. Its module names the subclass `ADAPTER`."""

    by_backend = False
    """Whether its targets are measured under several backends, so that paths must say which."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def versions(self) -> dict[str, str]:
        """The release of the framework, and of whatever else moves on its own, by import name."""
        raise NotImplementedError

    def targets(self) -> dict[str, Any]:
        """Every public optimizer and schedule of the installed release, by dotted name."""
        raise NotImplementedError

    def owns(self, thing: Any) -> bool:
        """Whether a user's class or object is an optimizer or schedule of this framework."""
        return False

    def offers(self, thing: Any) -> bool:
        """Whether a library's class or function is a target as it stands, as those of `targets` are."""
        return inspect.isclass(thing) and self.owns(thing)

    def sample(self, recipe: Factory) -> Any:
        """The optimizer that a user's function returns, given this framework's model."""
        raise Unsupported("the adapter takes no recipes")

    def read(self, factory: Factory, horizon: Horizon) -> Reading | None:
        """The recipe that a factory sets up. With None, only probes and recordings describe it."""
        return None

    def describe(self, target: Any) -> Info:
        """What the target offers."""
        raise NotImplementedError

    def start(self, target: Any, scenario: Scenario) -> Any:
        """Builds the `Run`, or anything else with its `play`."""
        raise NotImplementedError

    def control(self) -> Any:
        """A target written in the adapter's module that takes the step θ ← θ − ηg, for the self-check."""
        raise NotImplementedError


class Rates:
    """The run of a schedule that is a function of the step."""

    def __init__(self, rate: Any, scenario: Scenario) -> None:
        self.rate, self.scenario = rate, scenario

    def play(self) -> Trajectory:
        return Trajectory(np.array([[float(self.rate(k))] for k in self.scenario.clock]))


def is_a(thing: Any, bases: Any) -> bool:
    """Whether `thing` is a subclass or an instance of `bases`."""
    return issubclass(thing if inspect.isclass(thing) else type(thing), bases)


def members(prefix: str, root: Any, modules: list[str]) -> dict[str, Any]:
    """The public callables of those submodules that this release has, by dotted name."""
    found = {}
    for path in modules:
        module = root
        for part in filter(None, path.split(".")):
            module = getattr(module, part, None)
        for name in dir(module) if module is not None else ():
            if not name.startswith("_") and callable(member := getattr(module, name, None)):
                found[".".join(filter(None, [prefix, path, name]))] = member
    return found
