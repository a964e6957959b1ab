"""Writes a plan for optax."""

from collections.abc import Iterator

from ..plan import Plan, PlannedGroup, PlannedRule
from . import code, ready_made
from .code import Draft
from .formulas import Dialect
from .ready_made import ReadyMade

_DIALECT = Dialect("jnp", traced=True)
_SCHEDULES = {
    "piecewise": ReadyMade("piecewise_constant_schedule", ("{first}", "{scales}")),
    "stairs": ReadyMade(
        "exponential_decay", ("{first}", "transition_steps={stair}", "decay_rate={factor}", "staircase=True")
    ),
    "exponential": ReadyMade(
        "exponential_decay", ("{first}", "transition_steps={length}", "decay_rate={factor}")
    ),
    "polynomial": ReadyMade(
        "polynomial_schedule", ("{first}", "end_value={last}", "power={power}", "transition_steps={length}")
    ),
    "cosine": ReadyMade("cosine_decay_schedule", ("{first}", "decay_steps={length}", "alpha={floor}")),
    "linear cosine": ReadyMade(
        "warmup_cosine_decay_schedule",
        ("{start}", "peak_value={first}", "warmup_steps={warm_up}", "decay_steps={end}", "end_value={last}"),
    ),
}


def drafts(plan: Plan) -> Iterator[Draft]:
    """From the plainest to the most general. Each is tried only if those before it fail the proof."""
    # `inject_hyperparams` could schedule the other options, but it rounds them all to the parameters' dtype.
    built_in = not plan.scheduled_roles and all(map(_chain_of, plan.updates))
    if schedule := ready_made.find(plan.top("lr").curve, _SCHEDULES):
        yield _draft(plan, built_in, schedule)
    if built_in:
        yield _draft(plan, built_in=True)
    yield _draft(plan, built_in=False)


def _chain_of(update: PlannedRule) -> list[str]:
    """The rule as a chain of optax's own stages, or nothing if there is no such chain."""
    unusual = set(update.differing) - {"momentum-rule", "weight-decay"}
    unusual |= set(update.lacking) - {"weight_decay", "maximize"}
    decoupled = update.decay == "decoupled-before"
    if unusual or update.decay not in ("", "coupled", "decoupled-before"):
        return []
    decay, scale = "optax.add_decayed_weights(weight_decay)", "optax.scale_by_learning_rate(lr)"
    trace = "optax.trace(momentum, nesterov=True)" if "nesterov" in update.flags else "optax.trace(momentum)"
    stages = ["optax.scale(-1.0)"] if "maximize" in update.flags else []
    if update.decay == "coupled":
        stages.append(decay)
    if update.differs("momentum-rule"):
        return [] if decoupled else [*stages, scale, trace]
    if decoupled and update.builtin.answers.get("weight-decay") != update.decay:
        if update.rule.family.name == "adam":
            stages.append(
                f"optax.scale_by_{'amsgrad' if 'amsgrad' in update.flags else 'adam'}(beta1, beta2, eps)"
            )
        elif "momentum" in update.roles:
            stages.append(trace)
        return [*stages, decay, scale]
    given = {role: role for role in update.roles if role != "weight_decay" or decoupled}
    if "weight_decay" not in given and update.builtin.default("weight_decay"):
        given["weight_decay"] = "0.0"
    return [
        *stages,
        f"{update.builtin.name}({', '.join(code.keywords(code.builtin_options(update, given)))})",
    ]


def _draft(plan: Plan, built_in: bool, schedule: ReadyMade | None = None) -> Draft:
    def transformation(group: PlannedGroup) -> str:
        options = code.keywords({role: code.number_or_function(plan, v) for role, v in group.values.items()})
        if built_in:
            return code.call(f"{group.update.name}_rule(", options)
        return code.call("transformation(", [code.string(group.update.name), *options])

    top = plan.top("lr").curve
    context = {
        "built_in": built_in,
        "schedule": schedule,
        "curves": {curve: name for curve, name in plan.curves.items() if not schedule or curve != top},
        "stages": _chain_of,
        "transformation": transformation,
    }
    return Draft("native" if built_in else "subclass", "optax.py.jinja", plan, _DIALECT, context)
