"""Fits a probe to one target: the options that it is built with, and the scenario that it plays."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from optconform.adapters.scenario import Info, Path, Scenario, model_shapes
from optconform.recording import options
from optconform.reference.engine import OFF

from . import inputs, probes
from .probes import Probe
from .roles import CLIPS, Binding

Schedules = Literal["any", "inverse-time", "own"]
"""The learning rates that a target can be given: any, only those of an inverse-time decay, or none."""

_SLOW_STEPS = 16
"""The length of a long probe on a path whose steps are slow."""
_LANES = 24


@dataclass(frozen=True)
class Setup:
    """What every probe of one target has in common."""

    info: Info
    binding: Binding
    schedules: Schedules = "any"
    seed: int = 0


@dataclass(frozen=True)
class Experiment:
    """A probe on one target, path and dtype."""

    probe: Probe
    binding: Binding
    values: dict[str, Any]
    """The hyperparameters that the probe chose, by role."""
    scale: float
    """The factor by which the gradients were made smaller, to stay below where a recipe clips them."""
    scenario: Scenario
    peak_rate: float = 0.0
    """As in `Info`."""


@dataclass(frozen=True)
class _Inputs:
    theta0: np.ndarray
    gradients: np.ndarray
    lr: np.ndarray
    curvature: np.ndarray | None = None


def prepare(setup: Setup, probe: Probe, path: Path, dtype: str) -> Experiment:
    """The experiment that puts a probe's question to the target."""
    values = _hyperparameters(probe, setup.binding)
    gradient_kind, layout, steps = _form(setup, probe, path)
    shapes, width = probes.LAYOUTS[layout]
    if setup.info.kind == "recipe":
        shapes = model_shapes(width, setup.info.ranks)
    size, lanes = sum(map(math.prod, shapes)), None
    if size > 8 * _LANES:
        lanes = inputs.lanes(shapes, _LANES)
        size = int(lanes.max()) + 1

    given = _inputs(gradient_kind, steps, size, setup.seed, from_zero=probe is probes.MAIN)
    scale = _unclipped(setup.info, given.gradients, 1 if lanes is None else np.bincount(lanes))
    gradients = given.gradients * scale
    inputs.keep_rows(gradients, shapes[0], probe.fields.get("rows", []))
    scenario = Scenario(
        given.theta0,
        gradients,
        shapes,
        lanes,
        given.curvature,
        options=_constructor_options(setup, values),
        dtype=dtype,
        path=path.name,
        **{**probe.fields, "lr": _learning_rates(setup, probe, given), **_events(setup, probe, values)},
    )
    return Experiment(probe, setup.binding, values, scale, scenario, setup.info.peak_rate)


def _hyperparameters(probe: Probe, binding: Binding) -> dict[str, Any]:
    momentum = 0.0
    if binding.family.name == "sgd":
        momentum = 0.9 if probe.gradients == "noisy" else probes.MOMENTUM
    wanted = {**OFF, **probes.DYADIC, "momentum": momentum, **probe.likes}
    values = {role: wanted[role] for role in binding.names if role in wanted}
    # An ε that cannot be set keeps a value here, so that the answer `none` can show it.
    values.setdefault("eps", probes.DYADIC["eps"])
    rounded = {role: v if isinstance(v, bool) else float(inputs.single(v)) for role, v in values.items()}
    return {**rounded, **probe.needs}


def _constructor_options(setup: Setup, values: dict[str, Any]) -> dict[str, Any]:
    info = setup.info
    if info.kind == "recipe":
        return {}
    names = {**setup.binding.names, "lr": info.rate}
    given = options.required(info)
    for role, value in values.items():
        # What is off, and off by default, is left out: some releases take None for off, and refuse 0.
        if role in names and (value or info.options[names[role]]):
            given[names[role]] = value
    return given


def _form(setup: Setup, probe: Probe, path: Path) -> tuple[str, str, int]:
    """The kind of gradients, the layout of the tensors, and the number of steps."""
    kind, layout, steps = probe.gradients, probe.layout, probe.steps
    if kind == "main" and setup.binding.family.name == "sgd":
        kind, layout, steps = "impulses", "impulses", 6
    elif kind == "main":
        kind = "fading"
    if probe is probes.MAIN and setup.schedules == "own" and "momentum" in setup.binding.names:
        steps = probes.LONG  # its schedule may take that long to part the rules
    elif steps == probes.LONG and path.slow:
        steps = _SLOW_STEPS
    return kind, layout, steps


def _inputs(kind: str, steps: int, size: int, seed: int, from_zero: bool) -> _Inputs:
    zeros = np.zeros(size)
    never_zero = np.resize(inputs.IMPULSE_RATES[inputs.IMPULSE_RATES > 0], steps)
    if kind == "impulses":
        return _Inputs(zeros, inputs.impulses(steps, size), np.resize(inputs.IMPULSE_RATES, steps))
    if kind == "noisy":
        return _Inputs(*inputs.noisy(seed, steps, size), inputs.rise_and_fall(steps, 0.02))
    if kind == "ravine":
        return _Inputs(np.array([-4.0, 1.0]), np.zeros((steps, 2)), never_zero, inputs.RAVINE)
    if kind == "fading":
        return _Inputs(zeros if from_zero else inputs.dyadic(3, size), inputs.fading(steps, size), never_zero)
    gradients = inputs.dyadic(4, steps, size)
    if kind == "steady":
        gradients[:, 0] = 1
    return _Inputs(zeros, gradients, never_zero)


def _unclipped(info: Info, gradients: np.ndarray, counts: Any) -> float:
    """A power of two that keeps gradients below where a recipe clips them. Recordings gate the clipping."""
    limits = [info.options[name] for name in CLIPS if info.kind == "recipe" and info.options.get(name, 0) > 0]
    if not limits:
        return 1.0
    largest = np.sqrt((gradients**2 * counts).sum(axis=1).max())
    return 2.0 ** min(0, math.floor(math.log2(min(limits) / largest)) - 1)


def _learning_rates(setup: Setup, probe: Probe, given: _Inputs) -> np.ndarray | None:
    if "lr" in probe.fields:
        rates = probe.fields["lr"]
        return inputs.single(rates) if rates is not None and setup.schedules == "any" else rates
    if setup.schedules == "inverse-time":
        return inputs.inverse_time(len(given.lr))
    return given.lr if setup.schedules == "any" else None


def _events(setup: Setup, probe: Probe, values: dict[str, Any]) -> dict[str, Any]:
    """The fields that a probe gives by role, in the target's own words."""
    names = {**setup.binding.names, "lr": "lr"}
    in_use = {"lr", *(role for role in setup.binding.names if values.get(role))}
    groups = probe.fields.get("groups", []) if setup.info.groups else []
    return {
        "changes": {names[role]: each for role, each in probe.fields.get("changes", {}).items()},
        "groups": [{names[role]: group[role] for role in group if role in in_use} for group in groups],
        "resume": setup.info.resumes[0] if probe.fields.get("resume") else "",
    }
