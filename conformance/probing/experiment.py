"""Fits a probe to one target: the scenario to play, and what each candidate rule expects of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from optconform.adapters.scenario import Info, Path, Scenario, Trajectory, model_shapes
from optconform.recording import options
from optconform.reference.bounded import PRECISIONS, ROUNDINGS, Bounded, Precision
from optconform.reference.engine import OFF, Events, Rule, as_float32, predict
from optconform.reference.traits import TRAITS

from . import inputs, probes
from .judge import Trial
from .probes import Probe
from .roles import CLIPS, Binding

_SLOW_STEPS = 16
"""The length of a long probe on a path whose steps are dear."""
_LANES = 24


def _unclipped(info: Info, gradients: np.ndarray, counts: Any) -> float:
    """A power of two that keeps gradients below where a recipe clips them. Recordings gate the clipping."""
    limits = [limit for name in CLIPS if info.kind == "recipe" and (limit := info.options.get(name, 0)) > 0]
    if not limits:
        return 1.0
    largest = np.sqrt((gradients**2 * counts).sum(axis=1).max())
    return 2.0 ** min(0, math.floor(math.log2(min(limits) / largest)) - 1)


class Experiment:
    """A probe on one target, path and dtype.

    `rates` says what the target can express: `any` schedule, only `inverse-time`, or only its `own`.
    """

    def __init__(
        self, probe: Probe, info: Info, binding: Binding, path: Path, dtype: str, rates: str, seed: int = 0
    ) -> None:
        self.probe, self.binding, self.is_recipe = probe, binding, info.kind == "recipe"
        family, names = binding.family, binding.names
        values = {**probes.DYADIC, "momentum": probes.MOMENTUM * (family.name == "sgd")}
        if probe.gradients == "noisy" and family.name == "sgd":
            values["momentum"] = 0.9
        values |= {role: OFF[role] for role in names if role in OFF and role not in values}
        values |= {role: value for role, value in probe.likes.items() if role in names}
        values = {k: v if isinstance(v, bool) else float(inputs.single(v)) for k, v in values.items()}
        # An ε that cannot be set keeps its value here, so that the answer `none` can show it.
        self.values = {role: value for role, value in values.items() if role in names or role == "eps"}
        self.values |= probe.needs

        given = {}
        if not self.is_recipe:
            native = {**names, "lr": info.rate}
            given = {
                native[r]: v for r, v in self.values.items() if r in native and (v or info.options[native[r]])
            }
            given = {**options.required(info), **given}
        self.scenario = Scenario(
            options=given, dtype=dtype, path=path.name, **self._fields(info, path, rates, seed)
        )

    def _fields(self, info: Info, path: Path, rates: str, seed: int) -> dict[str, Any]:
        probe, names = self.probe, {**self.binding.names, "lr": "lr"}
        kind, layout, steps = probe.gradients, probe.layout, probe.steps
        if kind == "main":
            is_sgd = self.binding.family.name == "sgd"
            kind, layout, steps = ("impulses", "impulses", 6) if is_sgd else ("fading", layout, steps)
        if rates == "own" and probe is probes.MAIN and "momentum" in names:
            steps = probes.LONG  # its schedule may take that long to part the rules
        elif steps == probes.LONG and path.slow:
            steps = _SLOW_STEPS
        shapes, width = probes.LAYOUTS[layout]
        shapes = model_shapes(width, info.ranks) if self.is_recipe else shapes
        size, lanes = sum(map(math.prod, shapes)), None
        if size > 8 * _LANES:
            lanes = inputs.lanes(shapes, _LANES)
            size = int(lanes.max()) + 1

        theta0, lr = np.zeros(size), np.resize(inputs.IMPULSE_RATES[[0, 1, 2, 3, 5]], steps)
        fields: dict[str, Any] = {}
        if kind == "impulses":
            gradients, lr = inputs.impulses(steps, size), np.resize(inputs.IMPULSE_RATES, steps)
        elif kind == "noisy":
            theta0, gradients = inputs.noisy(seed, steps, size)
            lr = inputs.rise_and_fall(steps, 0.02)
        elif kind == "ravine":
            theta0, gradients = np.array([-4.0, 1.0]), np.zeros((steps, 2))
            fields["curvature"] = inputs.RAVINE
        elif kind == "fading":
            gradients = inputs.fading(steps, size)
            theta0 = inputs.dyadic(3, size) * (probe is not probes.MAIN)
        else:
            gradients = inputs.dyadic(4, steps, size)
            gradients[:, 0] = 1 if kind == "steady" else gradients[:, 0]
        self.scale = _unclipped(info, gradients, 1 if lanes is None else np.bincount(lanes))
        gradients = gradients * self.scale
        fields |= {
            "lr": {"any": lr, "inverse-time": inputs.inverse_time(steps), "own": None}[rates],
            **probe.fields,
        }
        if "lr" in probe.fields and fields["lr"] is not None and rates == "any":
            fields["lr"] = inputs.single(fields["lr"])

        fields["changes"] = {names[role]: values for role, values in fields.get("changes", {}).items()}
        groups = fields.get("groups", []) if info.groups else []
        fields["groups"] = [{names[r]: v for r, v in group.items() if self._sets(r)} for group in groups]
        fields["resume"] = info.resumes[0] if fields.get("resume") else ""
        if rows := fields.get("rows"):
            for k, named in enumerate(rows):
                gradients[k, : math.prod(shapes[0])].reshape(shapes[0])[np.setdiff1d(range(4), named)] = 0
        return {**fields, "theta0": theta0, "gradients": gradients, "shapes": shapes, "lanes": lanes}

    def _sets(self, role: str) -> bool:
        return role == "lr" or (role in self.binding.names and bool(self.values.get(role)))

    def observe(self, trajectory: Trajectory) -> None:
        """Takes in what the scenario produced, and lays out the reference's inputs by its columns."""
        scenario, self.trajectory = self.scenario, trajectory
        self.observed, steps = trajectory.theta, len(trajectory.theta)
        self.elements = (
            np.arange(self.observed.shape[1]) if trajectory.elements is None else trajectory.elements
        )
        lanes = self.elements if scenario.lanes is None else scenario.lanes[self.elements]
        sizes = [math.prod(shape) for shape in scenario.shapes]
        self.tensors = np.searchsorted(np.cumsum(sizes), self.elements, "right")
        self.before = np.vstack([scenario.theta0[lanes], self.observed[:-1]])
        self.gradients = scenario.gradients[:steps, lanes]

        k, events = np.arange(steps)[:, None], dict[str, Any]()
        if scenario.missing:
            events["missing"] = np.isin(k, scenario.missing) & (self.tensors == len(sizes) - 1)
            self.gradients = np.where(events["missing"], 0, self.gradients)
        if scenario.overflows:
            events["overflow"] = np.isin(k, scenario.overflows)
        if scenario.rows:
            counts = np.ones(self.observed.shape)
            named = [np.bincount(rows[:], minlength=scenario.shapes[0][0]) for rows in scenario.rows[:steps]]
            counts[:, : sizes[0]] = np.repeat(named, scenario.shapes[0][1], axis=1)
            events |= {"repeats": counts} if counts.all() else {"absent": counts == 0}
        if scenario.resume:
            events["restored"] = scenario.steps // 3
        if scenario.scheduled:
            events["scheduled"] = True
        self.events = Events(**events)

        self.exact, self.read = self._hyperparameters()
        hyper = {**self.exact, **self.read}
        self.present = {role for role, value in hyper.items() if np.any(value)} | events.keys()
        conditions = {
            "": True,
            "no-momentum": "momentum" not in self.present,
            "no-initial": "initial" not in hyper,
            "zero-rate": not np.any(hyper["lr"], axis=-1).all(),
            "zero-momentum": "zero-momentum" in self.probe.asks,
            "decimals": "lr" in self.probe.needs,
        }
        self.present |= {name for name, holds in conditions.items() if holds}

    def _hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """By role: those that the scenario set, and those that are only known from the target."""
        scenario, names, steps = self.scenario, {**self.binding.names, "lr": "lr"}, len(self.observed)
        exact: dict[str, Any] = dict(self.values)
        read = dict(self.binding.built_in)
        for role, name in names.items():
            if (block := self.trajectory.settings.get(name)) is not None:
                block = block[:steps, :1] if (block == block[:, :1]).all() else block[:steps, self.tensors]
                read[role] = bool(block.any()) if isinstance(OFF.get(role), bool) else block
                if role != "lr" and (block == block.flat[0]).all():
                    read[role] = type(OFF.get(role, 0.0))(block.flat[0])
            elif role == "lr" and scenario.lr is not None:
                exact[role] = scenario.lr[:, None]
            elif name in scenario.changes:
                exact[role] = scenario.changes[name][:, None]
            if any(name in group for group in scenario.groups):
                default, factor = (1.0, exact[role]) if role == "lr" else (exact[role], 1.0)
                exact[role] = (
                    factor
                    * np.array([[group.get(name, default) for group in scenario.groups]])[:, self.tensors]
                )
        if "lr" not in exact and "lr" not in read:
            read["lr"] = np.nan  # nothing says what the recipe's rate is, so nothing can fit
        for values in (exact, read):
            if "lr" in values:
                values["lr"] = values["lr"] + np.zeros((steps, 1))
        return {role: value for role, value in exact.items() if role not in read}, read

    def relevant(self) -> list[str]:
        """The family's traits whose answer makes a difference here."""
        family = self.binding.family
        return [
            name for name, trait in TRAITS.items() if family.answers(name) and trait.needs in self.present
        ]

    def trial(self, choices: Mapping[str, Sequence[str]], precision: Precision, **override: Any) -> Trial:
        """Holds the observed trajectory against each combination of `choices`."""
        hyper = {
            role: v if isinstance(v, bool) else Bounded(v, 0.0, precision) for role, v in self.exact.items()
        }
        hyper |= {
            role: v if isinstance(v, bool) else as_float32(v, precision) for role, v in self.read.items()
        }
        if self.scenario.lr is None and "lr" in self.read:
            # A compiled step evaluates the schedule again in float32, and may round it otherwise.
            rates = self.read["lr"]
            hyper["lr"] = Bounded(rates, ROUNDINGS * PRECISIONS["float32"].u * rates.max(axis=0), precision)
        hyper |= {role: Bounded(value, 0.0, precision) for role, value in override.items()}
        before, g = Bounded(self.before, 0.0, precision), Bounded(self.gradients, 0.0, precision)
        if self.scenario.curvature is not None:
            g = g + self.scenario.curvature * before

        def expect(answers: Mapping[str, str]) -> Bounded:
            return predict(Rule(self.binding.family, answers), hyper, before, g, self.events)

        return Trial(self.observed, choices, expect, self.elements, self.before)
