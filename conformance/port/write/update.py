"""The recipe's update rule as statements, for a destination whose own optimizer cannot follow it."""

from dataclasses import dataclass, field

from ..plan import Plan
from .source import comment, why


@dataclass(frozen=True)
class Statement:
    """Assigns to `name`. It may read `g`, `theta`, `t` (from 1), each role, and the earlier names."""

    name: str
    code: str
    comments: list[str] = field(default_factory=list)


STATE = ("velocity", "m", "v", "peak")
"""The names that last from step to step, starting at zero."""
_DECAYS = {
    "decoupled-before": "lr * weight_decay * theta",
    "decoupled-after": "lr * weight_decay * (theta - move)",
    "decoupled-unscaled": "weight_decay * theta",
}


def gradient(plan: Plan) -> list[Statement]:
    """What happens to `g` before the rule sees it."""
    flipped = comment(f"{plan.builtin.name} has no maximize.") * ("maximize" in plan.lacking)
    found = [Statement("g", "-g", flipped)] * ("maximize" in plan.flags)
    if plan.decay == "coupled":
        found.append(Statement("g", "g + weight_decay * theta", why(plan, "weight-decay")))
    return found


def decay(plan: Plan) -> list[Statement]:
    """Adds decoupled weight decay to `move`."""
    if plan.decay not in _DECAYS:
        return []
    return [Statement("move", f"move + {_DECAYS[plan.decay]}", why(plan, "weight-decay"))]


def core(plan: Plan, prefix: str) -> list[Statement]:
    """From `g` to `move`, which is subtracted from θ. `prefix` names the module of tensor functions."""
    return _sgd(plan) if plan.rule.family.name == "sgd" else _adam(plan, prefix)


def whole(plan: Plan, prefix: str) -> list[Statement]:
    return [*gradient(plan), *core(plan, prefix), *decay(plan)]


def _sgd(plan: Plan) -> list[Statement]:
    if "momentum" not in plan.values:
        return [Statement("move", "lr * g")]
    inside = plan.rule["momentum-rule"] == "rule-1"
    u = term = "lr * g" if inside else "g"
    reasons = why(plan, "momentum-rule")
    if "dampening" in plan.values:
        late = plan.rule["dampening"] == "from-step-2"
        term = f"(1 - dampening{' * later' * late}) * {u}"
        reasons += why(plan, "dampening")
    move = f"({u} + momentum * velocity)" if "nesterov" in plan.flags else "velocity"
    return [
        Statement("velocity", f"momentum * velocity + {term}", reasons),
        Statement("move", move.strip("()") if inside else f"lr * {move}"),
    ]


def _adam(plan: Plan, prefix: str) -> list[Statement]:
    corrected, v = plan.rule["bias-correction"], "v"
    c1 = " / (1 - beta1**t)" * (corrected in ("both", "first-moment"))
    c2 = " / (1 - beta2**t)" * (corrected in ("both", "second-moment"))
    found = [Statement("m", "beta1 * m + (1 - beta1) * g"), Statement("v", "beta2 * v + (1 - beta2) * g * g")]
    v_hat = v + c2
    if "amsgrad" in plan.flags:
        raw = plan.rule["amsgrad"] == "of-raw"
        found.append(Statement("peak", f"{prefix}maximum(peak, {v if raw else v_hat})", why(plan, "amsgrad")))
        v_hat = "peak" + c2 * raw
    root = {
        "inside-root": f"{prefix}sqrt({v_hat} + eps)",
        "before-correction": f"({prefix}sqrt({v_hat}) + eps{' / (1 - beta2**t) ** 0.5' * bool(c2)})",
    }.get(plan.rule["epsilon"], f"({prefix}sqrt({v_hat}) + eps)")
    reasons = why(plan, "epsilon") + why(plan, "bias-correction")
    return [*found, Statement("move", f"lr * m{c1} / {root}", reasons)]


def reads(statements: list[Statement], name: str) -> bool:
    """Whether any of them uses a name."""
    return any(name in compile(each.code, "", "eval").co_names for each in statements)
