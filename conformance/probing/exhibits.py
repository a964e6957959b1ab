"""The numbers behind the report's figures of the two momentum rules."""

from typing import Any

import numpy as np

from optconform import reference
from optconform.reference.engine import Rule, descend
from optconform.reference.families import FAMILIES
from optconform.reports.model import Exhibit
from optconform.running.notes import Notes

from .judge import number
from .observation import Observation
from .probes import MAIN

_RULES = ("rule-1", "rule-2")
Curves = dict[str, np.ndarray]


def add(notes: Notes, observation: Observation) -> None:
    """Keeps a figure's worth of a played SGD probe, if it is one that the report draws."""
    probe, scenario = observation.experiment.probe, observation.scenario
    hyper = observation.hyperparameters
    if scenario.lr is None or scenario.scheduled or "momentum" not in observation.present:
        return
    lr, momentum, nesterov = scenario.lr, np.ravel(hyper["momentum"]).squeeze(), hyper.get("nesterov", False)
    if np.shape(momentum) not in ((), lr.shape):
        return  # the tensors differ in their momentum
    kind: Any
    if probe is MAIN:
        kind, curves = "weights", _weights(observation, lr, momentum, nesterov)
    elif probe.gradients == "steady":
        kind, curves = "schedule", _under_schedule(observation, lr, momentum, nesterov)
    elif probe.gradients == "ravine" and not scenario.changes:
        kind, curves = "ravine", _down_the_ravine(observation, lr, momentum)
    else:
        return
    if kind != "weights":
        curves = {name: np.vstack([scenario.theta0[: rows.shape[1]], rows]) for name, rows in curves.items()}
    plain = {name: [[number(value) for value in row] for row in rows] for name, rows in curves.items()}
    curvature = [] if scenario.curvature is None else scenario.curvature.tolist()
    notes.exhibits.append(Exhibit(notes.target, kind, probe.case, lr.tolist(), plain, curvature))


def _weights(observation: Observation, lr: np.ndarray, momentum: np.ndarray, nesterov: bool) -> Curves:
    measured = (observation.before - observation.observed)[:, :6] / observation.experiment.scale
    expected = {rule: reference.step_weights(rule, lr, momentum, nesterov=nesterov) for rule in _RULES}
    return {"measured": measured, **expected}


def _under_schedule(observation: Observation, lr: np.ndarray, momentum: np.ndarray, nesterov: bool) -> Curves:
    scale = observation.experiment.scale
    gradients = observation.scenario.gradients[:, :1] / scale
    expected = {
        rule: reference.trajectory(rule, [0], gradients, lr, momentum, nesterov=nesterov) for rule in _RULES
    }
    return {"measured": observation.observed[:, :1] / scale, **expected}


def _down_the_ravine(observation: Observation, lr: np.ndarray, momentum: np.ndarray) -> Curves:
    theta0, curvature = observation.scenario.theta0, observation.scenario.curvature

    def path(rule: str, momentum: Any) -> np.ndarray:
        sgd = Rule(FAMILIES["sgd"], {"momentum-rule": rule})
        hyper = {"lr": lr[:, None], "momentum": momentum}
        return descend(sgd, hyper, theta0, lambda _, theta: curvature * theta, len(lr))

    return {
        "measured": observation.observed,
        "plain": path("rule-1", 0.0),
        **{rule: path(rule, momentum) for rule in _RULES},
        "nesterov": reference.look_ahead(theta0, lambda theta: curvature * theta, lr, momentum)[1],
    }
