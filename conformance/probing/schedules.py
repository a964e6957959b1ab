"""Finds which closed form a schedule follows, and its answers to that form's traits."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Info, Scenario
from optconform.recording import options
from optconform.reference.bounded import PRECISIONS, Bounded
from optconform.reference.schedules import SHAPES
from optconform.reference.traits import TRAITS
from optconform.reports.findings import Case, Question
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from .judge import Trial

_STEPS = 30
_NEGLIGIBLE = 1e-3
"""An option below this is an ε or a threshold. As a power, it would make any drop look polynomial."""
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


_ROLES_OF = {
    "exponential": ("gamma", "length"),
    "inverse-time": ("gamma", "length"),
    "piecewise": ("gamma", "boundaries"),
    "polynomial": ("length", "end", "power"),
    "cosine": ("length",),
    "restarts": ("period",),
    "warm-up": ("warm_up", "start"),
    "warm-up-cosine": ("warm_up", "start", "length"),
    "warm-up-linear": ("warm_up", "start", "length"),
}
"""The arguments of each closed form, besides its peak, that `_search` looks for among a target's own."""


def identify(subject: Subject, notes: Notes) -> None:
    """Adds a schedule's findings about closed forms. It may follow several, with different arguments.

    Names of arguments only suggest values that tell the forms apart. Where they suggest nothing that fits,
    the rates decide which argument plays which part.
    """
    for shape in _ARGUMENTS:
        bound = _bind(subject.info, shape)
        if bound is None:
            continue
        given, arguments = bound
        for extra in [{}, {"staircase": True}] if "staircase" in subject.info.options else [{}]:
            scenario = _scenario(subject, {**given, **extra})
            rows = _rates(subject, scenario)
            if rows is not None:
                _note_if_it_fits(notes, scenario, rows, shape, arguments)
    if not notes.family:
        _search(subject, notes)


def _search(subject: Subject, notes: Notes) -> None:
    """Plays the schedule once, and tries each of its arguments in each part of each closed form."""
    # At its default a decay factor may be 1, so that nothing decays.
    given = {**options.required(subject.info), **options.ordinary(subject.info, "gamma", "decay_rate")}
    scenario = _scenario(subject, given)
    rows = _rates(subject, scenario)
    if rows is None or not np.isfinite(rows).all() or len(np.unique(rows[:, 0])) < 3:
        return  # a constant, or a single drop, is a special case of many forms
    rates, values = rows[:, 0], list({**subject.info.options, **given}.values())
    steps = sorted({value for value in values if type(value) is int and 1 < value < len(rates)})
    factors = sorted({value for value in values if type(value) is float and value > _NEGLIGIBLE})
    candidates: dict[str, list[Any]] = {
        "length": [*steps, 1],
        "period": steps,
        "warm_up": steps,
        "boundaries": [value for value in values if isinstance(value, list)],
        "gamma": factors,
        "power": [1.0, *factors],
        "start": [float(rates[0])],
        "end": [0.0, float(rates[-1])],
    }
    for shape, roles in _ROLES_OF.items():
        for chosen in itertools.product(*(candidates[role] for role in roles)):
            arguments = {"peak": float(rates.max()), **dict(zip(roles, chosen, strict=True))}
            if _note_if_it_fits(notes, scenario, rows, shape, arguments):
                return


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
        if "values" in info.options:
            given["values"] = _SPELLINGS["values"]
    complete = all(name in given for name, default in info.options.items() if default == REQUIRED)
    usable = essential.keys() <= arguments.keys() and (shape != "warm-up" or "start" in arguments)
    return (given, arguments) if complete and usable else None


def _scenario(subject: Subject, given: dict[str, Any]) -> Scenario:
    path, past_end = subject.paths[0].name, "past_end" in subject.info.events
    return Scenario(np.zeros(0), np.zeros((_STEPS, 0)), options=given, path=path, past_end=past_end)


def _rates(subject: Subject, scenario: Scenario) -> np.ndarray | None:
    try:
        return subject.play(scenario).theta
    except Failed:
        return None  # the recordings say so


def _note_if_it_fits(
    notes: Notes, scenario: Scenario, rows: np.ndarray, shape: str, arguments: dict[str, Any]
) -> bool:
    hyper = {
        k: Bounded(v, 0.0, PRECISIONS["float32"]) if type(v) is float else v for k, v in arguments.items()
    }
    choices = {trait: list(TRAITS[trait].answers) for trait in SHAPES[shape].traits}
    trial = Trial(rows[:, :1], choices, functools.partial(_expected, shape, hyper, len(rows)))
    if not trial.fitting:
        return False
    case = Case(f"{shape},staircase" if "staircase" in scenario.options else shape)
    notes.family = notes.family or shape
    verdicts = {"shape": trial.overall("follows"), **{trait: trial.verdict(trait) for trait in choices}}
    for trait, verdict in verdicts.items():
        if trait == "past-end" and len(rows) < _STEPS:
            detail = "It raises past its end."
            notes.add(scenario, Question(trait, case), "unsupported", failure="raises", detail=detail)
        else:
            verdict.add_to(notes, scenario, Question(trait, case))
    if shape == "one-cycle":
        cycles = rows.shape[1] > 2 and np.ptp(rows[:, 2]) > 0
        notes.add(scenario, Question("cycles-momentum", case), "identified", answer="yes" if cycles else "no")
    return True


def _expected(shape: str, hyper: Mapping[str, Any], steps: int, answers: Mapping[str, str]) -> Bounded:
    with np.errstate(all="ignore"):
        return SHAPES[shape].rates(np.arange(steps, dtype=float), hyper, answers)[:, None]
