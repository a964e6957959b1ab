"""Finds which closed form a schedule follows, and its answers to that form's traits."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Info, Scenario
from optconform.reference.bounded import PRECISIONS, Bounded
from optconform.reference.schedules import SHAPES
from optconform.reference.traits import TRAITS
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from .judge import Trial

_STEPS = 30
_ROLES: dict[str, Any] = {
    "peak": 0.5,
    "start": 0.0625,
    "end": 0.125,
    "gamma": 0.75,
    "power": 2.0,
    "length": 12,
    "period": 4,
    "warm_up": 4,
    "boundaries": [3, 7],
    "share": 0.25,
    "div": 8.0,
    "final_div": 4.0,
}
"""torch takes its peak from the optimizer, whose rate in a schedule's scenario is the same 0.5."""

_PEAK = {"peak": "learning_rate initial_learning_rate init_value"}
_LENGTH = {"length": "decay_steps transition_steps total_iters total_steps step_size T_max"}
_GAMMA = {"gamma": "gamma decay_rate"}
_WARM = {
    "warm_up": "warmup_steps",
    "peak": "peak_value warmup_target",
    "start": "init_value initial_learning_rate",
}
_ARGUMENTS: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "exponential": (_GAMMA, {**_PEAK, **_LENGTH}),
    "inverse-time": ({**_GAMMA, **_LENGTH}, _PEAK),
    "piecewise": ({"boundaries": "milestones boundaries boundaries_and_scales"}, {**_PEAK, **_GAMMA}),
    "polynomial": (_LENGTH, {**_PEAK, "power": "power", "end": "end_value end_learning_rate"}),
    "cosine": (_LENGTH, _PEAK),
    "restarts": ({"period": "T_0 first_decay_steps"}, _PEAK),
    "warm-up": (
        {"warm_up": "warmup_steps total_iters"},
        {**_WARM, "warm_up": "", "start": "init_value start_factor"},
    ),
    "warm-up-cosine": ({**_WARM, **_LENGTH}, {}),
    "one-cycle": (
        {**_LENGTH, "share": "pct_start", "div": "div_factor", "final_div": "final_div_factor"},
        {"peak": "max_lr peak_value"},
    ),
}
"""For each closed form, the names that its roles go by: those that a target must have, and those it may."""
_SPELLINGS = {
    "values": [0.5, 0.375, 0.28125],
    "boundaries_and_scales": {"code": "{3: 0.75, 7: 0.75}"},
    "start_factor": 0.125,
}
"""Options that say the same as a role in another way."""


def identify(subject: Subject) -> None:
    """Adds a schedule's findings about closed forms. It may follow several, with different arguments."""
    for shape in SHAPES:
        for extra in [{}, {"staircase": True}] if "staircase" in subject.info.options else [{}]:
            if bound := _bind(subject.info, shape):
                _try(subject, shape, {**bound[0], **extra}, bound[1])


def _bind(info: Info, shape: str) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The target's options and the closed form's arguments, if the one can express the other."""
    essential, optional = _ARGUMENTS[shape]
    counters = [name for name in ("global_step", "x") if name in info.options]
    given: dict[str, Any] = {name: {"code": info.stand_ins[name]} for name in counters}
    arguments = {"peak": _ROLES["peak"]}
    for role, aliases in [*essential.items(), *optional.items()]:
        if name := next((alias for alias in aliases.split() if alias in info.options), None):
            given[name], arguments[role] = _SPELLINGS.get(name, _ROLES[role]), _ROLES[role]
    if shape == "piecewise":
        arguments["gamma"] = _ROLES["gamma"]
        given |= {"values": _SPELLINGS["values"]} if "values" in info.options else {}
    complete = all(name in given for name, default in info.options.items() if default == REQUIRED)
    usable = essential.keys() <= arguments.keys() and (shape != "warm-up" or "start" in arguments)
    return (given, arguments) if complete and usable else None


def _try(subject: Subject, shape: str, given: dict[str, Any], arguments: dict[str, Any]) -> None:
    scenario = Scenario(np.zeros(0), np.zeros((_STEPS, 0)), options=given, path=subject.paths[0].name)
    try:
        rows = subject.play(scenario).theta
    except Failed:
        return  # the recordings say so
    hyper = {
        k: Bounded(v, 0.0, PRECISIONS["float32"]) if type(v) is float else v for k, v in arguments.items()
    }
    choices = {trait: list(TRAITS[trait].answers) for trait in SHAPES[shape].traits}
    trial = Trial(rows[:, :1], choices, functools.partial(_expected, shape, hyper, len(rows)))
    if not trial.fitting:
        return
    case = shape + ",staircase" * ("staircase" in given)
    subject.family = subject.family or shape
    verdicts = {"shape": trial.overall("follows"), **{trait: trial.verdict(trait) for trait in choices}}
    for trait, v in verdicts.items():
        if trait == "past-end" and len(rows) < _STEPS:
            subject.note(
                scenario, f"{trait}:{case}", "unsupported", "raises", detail="It raises past its end."
            )
        else:
            subject.note(scenario, f"{trait}:{case}", v.status, v.answer, gap=v.gap, rivals=v.rivals)
    if shape == "one-cycle":
        cycles = rows.shape[1] > 2 and np.ptp(rows[:, 2]) > 0
        subject.note(scenario, f"cycles-momentum:{case}", "identified", "yes" if cycles else "no")


def _expected(shape: str, hyper: Mapping[str, Any], steps: int, answers: Mapping[str, str]) -> Bounded:
    with np.errstate(all="ignore"):
        return SHAPES[shape].rates(np.arange(steps, dtype=float), hyper, answers)[:, None]
