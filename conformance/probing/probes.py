"""The probes: for each trait, the scenario that separates its answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import inputs

REVISIONS: dict[str, int] = {"family": 3}
"""Raise a trait's number from 1 when its probe or answers change, so that no framework is blamed."""

DYADIC = {"beta1": 0.625, "beta2": 0.75, "rho": 0.75, "eps": 0.125}
"""A large ε and unequal betas, because the defaults hide where they go."""
EVERYDAY = {"beta1": 0.9, "beta2": 0.999, "rho": 0.9, "eps": 1e-7, "initial": 0.1}
MOMENTUM = 0.75
_ALL_ON = {"momentum": 0.9, "nesterov": True, "amsgrad": True, "centered": True, "weight_decay": 0.01}

FULL, HALF = ("float32", "float64"), ("bfloat16", "float16")


@dataclass(frozen=True)
class Probe:
    """A scenario, described so that it fits any family and target."""

    asks: tuple[str, ...]
    """The traits that it reports. Empty means every one that makes a difference in it."""
    case: str = ""
    needs: Mapping[str, Any] = field(default_factory=dict)
    """Values for roles that the target must be able to set."""
    likes: Mapping[str, Any] = field(default_factory=dict)
    """Values for roles that are set where the target has them."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the scenario. `changes` and `groups` go by role."""
    gradients: str = "fading"
    """`main`, `impulses`, `fading`, `steady`, `ravine`, `noisy` or `coarse`."""
    layout: str = "vector"
    steps: int = 8
    family: str = ""
    optional: bool = False
    """Whether a target may refuse it by raising."""
    reach: str = "untraced"
    """Its paths: `everywhere`, the `first`, the `untraced`, or `traced`, which adds one compiled path."""
    dtypes: tuple[str, ...] = FULL


LAYOUTS: dict[str, tuple[list[list[int]], int]] = {
    "vector": ([[8]], 3),
    "impulses": ([[6]], 2),
    "plane": ([[2]], 2),
    "pair": ([[4, 2], [3]], 4),
    "odd": ([[67, 61], [17], [1]], 47),
    "large": ([[263, 257], [3, 5, 7], [15], [1]], 185),
    "blocks": ([[37], [16], [15]], 6),
}
"""Tensor shapes, and the width of a recipe's model in their place."""

MAIN = Probe((), gradients="main", reach="everywhere")
LINEARITY = Probe((), gradients="coarse")
"""Impulses are all 0 or 1, so they cannot tell SGD from a rule that takes their sign or their norm."""
_ROWS = [[0, 1, 2], [0, 2, 3], [1, 2, 3], [0, 1, 3], [3, 0, 2], [1, 2, 0], [0, 1, 3], [2, 3, 1]]
_PAUSE = {"momentum": np.array([1, 1, 0, 0, 1, 1, 0, 1]) * MOMENTUM}
_CYCLE = {"changes": {"momentum": inputs.CYCLING_MOMENTUM}}
_OTHER = {
    "lr": 0.5,
    "momentum": 0.5,
    "beta1": 0.5,
    "beta2": 0.875,
    "rho": 0.5,
    "eps": 0.25,
    "weight_decay": 0.25,
}


def _schedule(name: str, scheduled: bool) -> Probe:
    fields = {"lr": inputs.SCHEDULES[name], "scheduled": scheduled, **(_CYCLE if name == "one-cycle" else {})}
    case = f"{name},by-scheduler" if scheduled else name
    return Probe(("momentum-rule",), case, {}, {}, fields, "steady", steps=24, family="sgd", reach="first")


def _ravine(case: str, **fields: Any) -> Probe:
    fields = {"lr": inputs.SCHEDULES["constant"], **fields}
    return Probe(
        ("look-ahead",), case, {"nesterov": True}, {}, fields, "ravine", "plane", 24, "sgd", reach="first"
    )


PROBES = [
    Probe(
        ("momentum-rule", "epsilon-with-momentum"),
        needs={"momentum": MOMENTUM},
        family="rmsprop",
        reach="traced",
    ),
    Probe(("nesterov",), needs={"nesterov": True, "momentum": MOMENTUM}),
    Probe(("dampening",), needs={"dampening": 0.25}),
    Probe(("amsgrad",), needs={"amsgrad": True}),
    Probe(("weight-decay",), needs={"weight_decay": 0.125}),
    Probe(("zero-momentum",), fields={"changes": _PAUSE}, family="sgd", optional=True),
    Probe(("schedule-start",), fields={"scheduled": True}, optional=True),
    Probe(("no-gradient", "step-count"), fields={"missing": [2, 5]}, layout="pair", optional=True),
    Probe(("no-gradient",), "first-step", fields={"missing": [0]}, layout="pair", optional=True),
    Probe(("sparse-rows",), fields={"rows": _ROWS}, layout="pair", optional=True),
    Probe(
        ("sparse-repeats",),
        fields={"rows": [[0, 1, 1, 2, 3, 1, 2, 1]] * 8},
        layout="pair",
        optional=True,
        reach="traced",
    ),
    Probe(("overflow-step", "overflow-count"), fields={"overflows": [3]}, optional=True),
    Probe(("overflow-step",), "first-step", fields={"overflows": [0]}, optional=True),
    Probe(("restore",), likes={"amsgrad": True, "centered": True}, fields={"resume": True}),
    Probe(
        ("hyperparameter-precision",),
        needs={"lr": 0.1, "momentum": 0.9},
        fields={"lr": None},
        gradients="impulses",
        layout="impulses",
        family="sgd",
        dtypes=("float64",),
    ),
    *(_schedule(name, scheduled) for name in inputs.SCHEDULES for scheduled in (False, True)),
    _ravine("constant"),
    _ravine("step-drop", lr=inputs.SCHEDULES["step-drop"]),
    _ravine("cycling-momentum", **_CYCLE),
]

LONG = 1100
_CONFIRM = ("confirmation",)
CONFIRMATION = Probe(
    _CONFIRM,
    likes={**EVERYDAY, "weight_decay": 0.01},
    fields={"groups": [{"lr": 1.0}, {"lr": 0.5}, {"lr": 2.0}]},
    gradients="noisy",
    layout="odd",
    steps=LONG,
    reach="everywhere",
)
LARGE = Probe(_CONFIRM, "large", likes=EVERYDAY, gradients="noisy", layout="large", steps=6)
ALL_OPTIONS = Probe(
    _CONFIRM, "all-options", likes={**EVERYDAY, **_ALL_ON}, gradients="noisy", layout="large", reach="traced"
)
GROUPS = Probe(
    _CONFIRM,
    "groups",
    likes={"weight_decay": 0.125},
    fields={"groups": [{}, _OTHER]},
    layout="pair",
    optional=True,
)
IN_HALF = Probe(_CONFIRM, gradients="coarse", layout="blocks", steps=4, optional=True, dtypes=HALF)
OWN_SCHEDULE = Probe(
    _CONFIRM, "own-schedule", fields={"lr": None}, gradients="noisy", steps=LONG, reach="traced"
)
"""For a recipe, with its scheduler left in charge."""

ALL = (MAIN, *PROBES, CONFIRMATION, LARGE, ALL_OPTIONS, GROUPS, IN_HALF, OWN_SCHEDULE)
"""In the order in which they are played: each may rely on the answers of those before it."""
