"""The one table of option values, and the combinations of them that are recorded."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Info

VALUES: dict[str, tuple[Any, ...]] = {
    r"lr|learning_rate|.*_learning_rate|init_value|peak_value|value|max_lr": (0.5, 0.25, 0.0),
    r"momentum|dampening": (0.5, 0.0, 1.0),
    r"betas\[0\]|betas\[1\]|(adam_)?(beta_?[123]?|b_?[123])|rho|alpha|decay": (0.5, 0.0),
    r"eps.*|.*_eps|.*_eps_root": (0.0625, 0.0),
    r".*weight_decay(_rate)?|wd|initial_.*_value|initial_scale": (0.125, 0.0),
    r"beta_?2_decay|learning_rate_power": (-0.75,),
    r"gamma|decay_rate|factor|.*_factor(?<!div_factor)(?<!scale_factor)(?<!increase_factor)": (0.5, 0.75),
    r"base_lr|swa_lr|eta_min|min_lr|lr_min|lr_end|warmup_lr_init|end|end_value|end_learning_rate": (
        0.0625,
        0.0,
    ),
    r"T_max|total_steps|total_iters|(first_)?decay_steps|transition_steps": (12, 5, 1),
    r"(num_)?(training_|first_cycle_)?steps|max_steps|t_initial|t_max|(num_|total_|max_)?epochs": (12, 5, 1),
    r"num_(warmup|stable|decay)_steps|(warmup|decay)_(t|epochs)|timescale": (4, 3, 0),
    r"T_0|step_size(_up|_down)?|warmup_steps|anneal_epochs|transition_begin": (4, 3, 0),
    r".*(steps|_period|_frequency|_interval|_iter|_size|_gap|_errors|_to_factor)|k|rank|every_k_schedule": (
        2,
        1,
    ),
    r"patience|cooldown|t0|decay_offset|T_mult|max_eval": (2, 0),
    r"power|exponent|t_mul|.*div_factor|.*scale_factor|increase_factor|etas\[1\]|eta_plus": (2.0, 1.5),
    r"milestones|decay_milestones|boundaries": ([3, 7], [0, 1]),
    r"values": ([0.5, 0.25, 0.125],),
    r"mode": ("triangular2", "exp_range", "max"),
    r"anneal_strategy": ("linear",),
    r"threshold_mode": ("abs",),
    r"interpolate_type": ("linear", "cosine"),
    r"line_search_fn": ("strong_wolfe",),
    r"adjust_lr_fn": ("match_rms_adamw",),
    r".*clip.*|max_delta|max_norm|.*threshold|eta|warmup_target|optimism|.*_rms|noise_.*|slow_step_size": (
        0.25,
    ),
}
"""By a pattern for the name: an ordinary value, then others and edge values. The first match holds."""
_ANY_NUMBER = {float: (0.25,), int: (2,)}

NOT_MATHS = re.compile(
    r"name|.*_name|foreach|fused|jit_compile|use_locking|verbose|print_.*|last_epoch|.*namescope.*|mesh"
)
"""Options that name things or choose a path."""
_IN_EFFECT_REQUIRED = (
    "learning_rate",
    "total_steps",
    "boundaries_and_scales",
    "key",
    "num_training_steps",
    "min_lr",
)
_TOO_LONG = ("step_size_up", "patience", "max_iter")
"""At their defaults nothing happens within a recording, or an inner loop runs on into rounding noise."""

ENABLED_BY = {
    "nesterov": ("momentum",),
    "use_nesterov": ("momentum",),
    "dampening": ("momentum",),
    "use_ema": ("ema_overwrite_frequency",),
    "ema_momentum": ("use_ema", "ema_overwrite_frequency"),
    "ema_overwrite_frequency": ("use_ema",),
    "decoupled_weight_decay": ("weight_decay",),
    "mask": ("weight_decay",),
    "weight_decay_mask": ("weight_decay",),
    "warmup_target": ("warmup_steps",),
    "warmup_steps": ("warmup_target",),
}
"""Options that do nothing without these others."""
_HUBS = ("weight_decay", "momentum", "maximize", "gradient_accumulation_steps")
STATEFUL = ("amsgrad", "centered", "use_ema", "gradient_accumulation_steps")
_SPOKES = (*_HUBS, *STATEFUL, "nesterov", "dampening", "lr_decay", "clipnorm", "loss_scale_factor")
_PAIRS = [
    *((hub, spoke) for hub in _HUBS for spoke in _SPOKES if spoke != hub),
    *(("amsgrad", beta) for beta in ("betas[1]", "beta_2")),
    *((eps, other) for eps in ("eps", "epsilon") for other in ("momentum", "centered", "amsgrad")),
    ("clipnorm", "loss_scale_factor"),
    ("staircase", "transition_begin"),
    ("cycle", "power"),
    ("three_phase", "anneal_strategy"),
    ("T_mult", "eta_min"),
]


@functools.cache
def _listed(name: str) -> tuple[Any, ...]:
    return next((values for pattern, values in VALUES.items() if re.fullmatch(pattern, name)), ())


def values(info: Info, name: str) -> tuple[Any, ...]:
    """The values with which an option is recorded; none if the table has no idea."""
    default = info.options[name]
    if name in info.stand_ins:
        return ({"code": info.stand_ins[name]},)
    if isinstance(default, bool):
        return (not default,)
    return _listed(name) or _ANY_NUMBER.get(int if name in info.integers else type(default), ())


def required(info: Info) -> dict[str, Any]:
    """The options without which the target cannot be built. One that the table lacks gets a plain number."""
    if info.kind == "recipe":
        return {}
    # They all differ, or a schedule from one of them to another would be recorded as a constant.
    whole_numbers, fractions = itertools.cycle((12, 4, 7)), itertools.cycle((0.5, 0.125, 0.25))
    chosen = {}
    for name, default in info.options.items():
        if default == REQUIRED or (default is None and name in _IN_EFFECT_REQUIRED) or name in _TOO_LONG:
            if name in info.stand_ins or _listed(name):
                chosen[name] = values(info, name)[0]
            else:
                chosen[name] = next(whole_numbers if name in info.integers else fractions)
    return chosen


def settable(info: Info) -> list[str]:
    """The options that bear on the maths."""
    return [name for name in info.options if not NOT_MATHS.fullmatch(name)] if info.kind != "recipe" else []


def ordinary(info: Info, *names: str) -> dict[str, Any]:
    """An ordinary value for those of these options that the target has, and for what enables them."""
    wanted = itertools.chain(names, *(ENABLED_BY.get(name, ()) for name in names))
    return {name: values(info, name)[0] for name in wanted if name in settable(info) and values(info, name)}


def stretched(info: Info, factor: int) -> dict[str, Any]:
    """The options that make a schedule take `factor` times as long."""
    needed = {*required(info), "total_iters", "anneal_epochs"} & info.options.keys()
    lengths = {
        name: np.multiply(_listed(name)[0], factor).tolist() for name in sorted(needed) if _is_length(name)
    }
    return lengths or dict.fromkeys(needed & {"gamma"}, 1 - 1 / (8 * factor))


def _is_length(name: str) -> bool:
    return bool(_listed(name)) and np.array(_listed(name)[0]).dtype.kind == "i"


def variations(info: Info) -> Iterator[dict[str, Any]]:
    """Each option at each of its values, then the pairs that interact."""
    names, base = settable(info), required(info)
    for name in names:
        for value in values(info, name)[name in base :]:
            yield {**ordinary(info, name), name: value}
    for pair in _PAIRS:
        if set(pair) <= set(names):
            yield ordinary(info, *pair)
