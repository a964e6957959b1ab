"""The one table of option values."""

import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Info
from optconform.reports.findings import OBJECT

_INNER = "inner."
_MAPPINGS: list[list[list[float]]] = [[[0, 0.5]], [[7, 0.5], [3, 2.0]], [[3, 0.0]], []]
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
    r"milestones|decay_milestones|boundaries": ([3, 7], [0, 1], [3, 3], [7, 3], [3], []),
    r"boundaries_and_scales": tuple({"items": items} for items in _MAPPINGS),
    r"values": ([0.5, 0.25, 0.125], [0.5, 0.0, 0.5], [0.5, 0.25], [0.5]),
    r"(mu|accumulator|state)_dtype|dtype_momentum": ("bfloat16",),
    r"(random_)?seed": (1,),
    r"exclude_layers": (["p0"], []),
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
USUALLY_ON = ("momentum", "weight_decay", "inner.weight_decay")
"""Each option is first tried on top of these, which most training has."""
ACTED_ON_BY_METHODS = ("weight_decay", "use_ema")
"""The options without which an optimizer's methods have nothing to act on."""
_SCALES = re.compile(r"lr|learning_rate|.*_learning_rate|peak_value|value|max_lr")


@functools.cache
def _listed(name: str) -> tuple[Any, ...]:
    return next((values for pattern, values in VALUES.items() if re.fullmatch(pattern, name)), ())


def inner_names(info: Info) -> dict[str, str]:
    """What a case calls each option of a wrapper's inner optimizer, with what that optimizer calls it."""
    return {_INNER + name: name for name in info.inner}


def is_inner(name: str) -> bool:
    """Whether a case's option is one of a wrapper's inner optimizer."""
    return name.startswith(_INNER)


def _whole_lists(info: Info) -> dict[str, list[Any]]:
    """The default of each option that takes a list, unless the table knows its items, such as the betas."""
    lists: dict[str, list[Any]] = {}
    for name, default in info.options.items():
        item = re.fullmatch(r"(\w+)\[\d+\]", name)
        if item and not _listed(name) and default != OBJECT:
            lists.setdefault(item[1], []).append(default)
    return {name: items for name, items in lists.items() if f"{name}[{len(items)}]" not in info.options}


def settable(info: Info) -> list[str]:
    """The options that bear on the maths."""
    if info.kind == "recipe":
        return []
    own = [name for name in [*info.options, *_whole_lists(info)] if not NOT_MATHS.fullmatch(name)]
    return own + [name for name, inner in inner_names(info).items() if not NOT_MATHS.fullmatch(inner)]


def numeric(info: Info) -> list[str]:
    """The target's own options that hold a fraction, which a parameter group may have its own value for."""
    names = [name for name in settable(info) if name in info.options and values(info, name)]
    return [
        name
        for name in names
        if type(info.options[name]) in (int, float) and type(values(info, name)[0]) is float
    ]


def is_scale(name: str) -> bool:
    """Whether an option scales every step, so that nothing moves when it is 0."""
    return bool(_SCALES.fullmatch(name))


def enablers(name: str) -> list[str]:
    """The options without which this one does nothing."""
    for prefix in ("", _INNER):
        for enabled, others in ENABLED_BY.items():
            if name == prefix + enabled:
                return [prefix + other for other in others]
    return []


def values(info: Info, name: str) -> tuple[Any, ...]:
    """The values with which an option is recorded, the ordinary one first; none if the table has no idea."""
    if name in inner_names(info):
        inner = inner_names(info)[name]
        # Its ordinary value is enough here: the inner optimizer is a target of its own.
        return _by_name_or_type(inner, info.inner[inner])[:1]
    if name not in info.options:
        items = _whole_lists(info)[name]
        return _distinct([items[::-1], items[:1], items[:1] * len(items), []])
    if name in info.stand_ins:
        return (OBJECT, *(value for value in _listed(name) if isinstance(value, dict)))
    default = info.options[name]
    if isinstance(default, dict):
        items = default["items"]
        edges = [items[:1], items[::-1], [[key, 0] for key, _ in items], []]
        return _distinct([{"items": each} for each in edges])
    return _by_name_or_type(name, 1 if name in info.integers and not isinstance(default, bool) else default)


def _by_name_or_type(name: str, default: Any) -> tuple[Any, ...]:
    if isinstance(default, bool):
        return (not default,)
    return _listed(name) or _ANY_NUMBER.get(type(default), ())


def _distinct(candidates: list[Any]) -> tuple[Any, ...]:
    return tuple(value for index, value in enumerate(candidates) if value not in candidates[:index])


def required_values(info: Info) -> dict[str, Any]:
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


def for_worker(info: Info, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Options as a scenario gives them. The expression for an object comes from the adapter alone."""
    return {
        name: {"code": info.stand_ins[name]} if value == OBJECT and name in info.stand_ins else value
        for name, value in chosen.items()
    }


def required(info: Info) -> dict[str, Any]:
    """`required_values`, as a scenario gives them."""
    return for_worker(info, required_values(info))


def ordinary(info: Info, *names: str) -> dict[str, Any]:
    """An ordinary value for those of these options that the target has, and for what enables them."""
    wanted = itertools.chain(names, *map(enablers, names))
    known = [name for name in wanted if name in settable(info) and values(info, name)]
    return for_worker(info, {name: values(info, name)[0] for name in known})


def stretched(info: Info, factor: int) -> dict[str, Any]:
    """The options that make a schedule take `factor` times as long."""
    needed = sorted({*required(info), "total_iters", "anneal_epochs"} & info.options.keys())
    if lengths := [name for name in needed if _is_length(name)]:
        return {name: np.multiply(_listed(name)[0], factor).tolist() for name in lengths}
    return {"gamma": 1 - 1 / (8 * factor)} if "gamma" in needed else {}


def _is_length(name: str) -> bool:
    return bool(_listed(name)) and np.array(_listed(name)[0]).dtype.kind == "i"
