"""The option values that stored cases rely on without stating them. They must never change.

A case states whatever differs from these, so `options.py` is free to change.
"""

import functools
import re
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Info
from optconform.reports.findings import OBJECT

LEARNING_RATE = 0.125
"""Large, so that every term of an update shows."""
_VALUES: dict[str, Any] = {
    r"lr|learning_rate|.*_learning_rate|init_value|peak_value|value|max_lr|momentum|dampening": 0.5,
    r"betas\[0\]|betas\[1\]|(adam_)?(beta|b)_?[123]?|rho|alpha|decay": 0.5,
    r"eps.*|.*_eps|.*_eps_root": 0.0625,
    r".*weight_decay(_rate)?|wd|initial_.*_value|initial_scale": 0.125,
    r"beta_?2_decay|learning_rate_power": -0.75,
    r"gamma|decay_rate|factor|.*_factor(?<!div_factor)(?<!scale_factor)(?<!increase_factor)": 0.5,
    r"base_lr|swa_lr|eta_min|min_lr|end_value|end_learning_rate": 0.0625,
    r"T_max|total_steps|total_iters|(first_)?decay_steps|transition_steps": 12,
    r"T_0|step_size(_up|_down)?|warmup_steps|anneal_epochs|transition_begin": 4,
    r".*(steps|_period|_frequency|_interval|_iter|_size|_gap|_errors|_to_factor)|k|rank|every_k_schedule": 2,
    r"patience|cooldown|t0|decay_offset|T_mult|max_eval": 2,
    r"power|exponent|t_mul|.*div_factor|.*scale_factor|increase_factor|etas\[1\]|eta_plus": 2.0,
    r"milestones|boundaries": [3, 7],
    r"values": [0.5, 0.25, 0.125],
    r"mode": "triangular2",
    r"anneal_strategy|interpolate_type": "linear",
    r".*clip.*|max_delta|max_norm|.*threshold|eta|warmup_target|optimism|.*_rms|noise_.*": 0.25,
    r"slow_step_size": 0.25,
}
_IN_EFFECT_REQUIRED = ("learning_rate", "total_steps", "boundaries_and_scales", "key")
_TOO_LONG = ("step_size_up", "patience", "max_iter")


@functools.cache
def _listed(name: str) -> Any:
    return next((value for pattern, value in _VALUES.items() if re.fullmatch(pattern, name)), None)


def value(info: Info, name: str) -> Any:
    """The value of an option that a case needs, and gives none for."""
    if name in info.stand_ins:
        return OBJECT
    by_type = {float: 0.25, int: 2}.get(type(info.options.get(name)), 0.5)
    return _listed(name) or by_type


def required(info: Info) -> dict[str, Any]:
    """The options that every case of this target is built with, unless it sets them itself."""
    if info.kind == "recipe":
        return {}
    return {
        name: value(info, name)
        for name, default in info.options.items()
        if default == REQUIRED or (default is None and name in _IN_EFFECT_REQUIRED) or name in _TOO_LONG
    }


def stretched(info: Info, factor: int) -> dict[str, Any]:
    """The options that made a schedule take `factor` times as long, in a case of format 1."""
    needed = sorted({*required(info), "total_iters", "anneal_epochs"} & info.options.keys())
    lengths = [name for name in needed if np.array(_listed(name)).dtype.kind == "i"]
    if lengths:
        return {name: np.multiply(_listed(name), factor).tolist() for name in lengths}
    return {"gamma": 1 - 1 / (8 * factor)} if "gamma" in needed else {}
