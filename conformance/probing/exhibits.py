"""The numbers behind the report's figures of the two momentum rules."""

from typing import Any

import numpy as np

from optconform import reference
from optconform.reference.engine import Rule, descend
from optconform.reference.families import FAMILIES
from optconform.reports.model import Exhibit
from optconform.running.subject import Subject

from .experiment import Experiment
from .judge import number
from .probes import MAIN

_RULES = ("rule-1", "rule-2")


def add(subject: Subject, experiment: Experiment) -> None:
    """Keeps a figure's worth of a played SGD probe, if it is one that the report draws."""
    probe, scenario, observed = experiment.probe, experiment.scenario, experiment.observed
    hyper = {**experiment.exact, **experiment.read}
    if scenario.lr is None or scenario.scheduled or "momentum" not in experiment.present:
        return
    lr, alpha = scenario.lr, np.ravel(hyper["momentum"]).squeeze()
    if np.shape(alpha) not in ((), lr.shape):
        return
    curves: dict[str, Any]
    kind: Any
    nesterov = hyper.get("nesterov", False)
    if probe is MAIN:
        kind, curves = "weights", {"measured": (experiment.before - observed)[:, :6] / experiment.scale}
        curves |= {rule: reference.step_weights(rule, lr, alpha, nesterov=nesterov) for rule in _RULES}
    elif probe.gradients == "steady":
        kind, curves = "schedule", {"measured": observed[:, :1] / experiment.scale}
        g = scenario.gradients[:, :1] / experiment.scale
        curves |= {rule: reference.trajectory(rule, [0], g, lr, alpha, nesterov=nesterov) for rule in _RULES}
    elif probe.gradients == "ravine" and not scenario.changes:

        def slope(theta: np.ndarray) -> np.ndarray:
            return scenario.curvature * theta

        kind, curves = "ravine", {"measured": observed}
        for name, rule, momentum in [("plain", "rule-1", 0.0), *((rule, rule, alpha) for rule in _RULES)]:
            sgd, values = (
                Rule(FAMILIES["sgd"], {"momentum-rule": rule}),
                {"lr": lr[:, None], "momentum": momentum},
            )
            curves[name] = descend(sgd, values, scenario.theta0, lambda _, theta: slope(theta), len(lr))
        curves["nesterov"] = reference.look_ahead(scenario.theta0, slope, lr, alpha)[1]
    else:
        return
    if kind != "weights":
        curves = {name: np.vstack([scenario.theta0[: rows.shape[1]], rows]) for name, rows in curves.items()}
    plain = {name: [[number(value) for value in row] for row in rows] for name, rows in curves.items()}
    curvature = [] if scenario.curvature is None else scenario.curvature.tolist()
    subject.exhibits.append(Exhibit(subject.name, kind, probe.case, lr.tolist(), plain, curvature))
