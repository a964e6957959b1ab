"""Writes a plan for Keras 3."""

import hashlib
from collections.abc import Iterator

from ..plan import Plan, PlannedGroup
from . import code, ready_made
from .code import Draft
from .formulas import Dialect, real
from .ready_made import ReadyMade

_DIALECT = Dialect("ops", traced=True)
_CLIP_OPTIONS = {"value": "clipvalue", "tensor-norm": "clipnorm", "global-norm": "global_clipnorm"}
_COSINE = ("decay_steps={length}", "alpha={floor}")
_SCHEDULES = {
    "piecewise": ReadyMade("PiecewiseConstantDecay", ("boundaries={lasts}", "values={values}")),
    "stairs": ReadyMade(
        "ExponentialDecay", ("{first}", "decay_steps={stair}", "decay_rate={factor}", "staircase=True")
    ),
    "exponential": ReadyMade("ExponentialDecay", ("{first}", "decay_steps={length}", "decay_rate={factor}")),
    "polynomial": ReadyMade(
        "PolynomialDecay", ("{first}", "decay_steps={length}", "end_learning_rate={last}", "power={power}")
    ),
    "cosine": ReadyMade("CosineDecay", ("{first}", *_COSINE)),
    "linear cosine": ReadyMade(
        "CosineDecay", ("{start}", *_COSINE, "warmup_target={first}", "warmup_steps={warm_up}")
    ),
}


def drafts(plan: Plan) -> Iterator[Draft]:
    """From the plainest to the most general. Each is tried only if those before it fail the proof."""
    update = plan.updates[0]
    # On TensorFlow an embedding's gradient comes in slices, which Keras squares and clips one by one.
    needs_dense = plan.may_look_up and (plan.clipping or update.rule.family.name == "adam")
    is_uniform = not plan.sorts and not plan.scheduled_roles
    # Keras accumulates a mean, and its schedules count batches.
    accumulates_alike = plan.accumulation == 1 or (plan.averages and not plan.curves)
    built_in = update.is_built_in and is_uniform and accumulates_alike and not needs_dense
    top = plan.top("lr")
    if top.factor == 1 and (schedule := ready_made.find(top.curve, _SCHEDULES)):
        yield _draft(plan, built_in, schedule)
    if built_in:
        yield _draft(plan, built_in=True)
    yield _draft(plan, built_in=False)


def _draft(plan: Plan, built_in: bool, schedule: ReadyMade | None = None) -> Draft:
    top = plan.top("lr")
    own_schedule = bool(top.curve and not schedule)
    rate = "rate" if schedule else "Schedule()" if own_schedule else real(top.peak)
    defaults = {role: real(plan.top(role).peak) for role in plan.roles if role != "lr"}
    if built_in:
        if plan.updates[0].builtin.default("weight_decay"):
            defaults.setdefault("weight_decay", "0.0")
        options = code.builtin_options(plan.updates[0], {"lr": rate, **defaults})
    else:
        options = {"learning_rate": rate, **({"group_names": "group_names"} if plan.sorts else {})}
    if plan.clipping:
        options[_CLIP_OPTIONS[plan.clipping.kind]] = real(plan.clipping.limit)
    if plan.accumulation > 1:
        options["gradient_accumulation_steps"] = str(plan.accumulation)

    def own_options(group: PlannedGroup) -> dict[str, str]:
        found = {"rule": code.string(group.update.name)} if len(plan.updates) > 1 else {}
        for role, value in group.values.items():
            if role == "lr" and (value.curve == top.curve or not value):
                found["lr_scale"] = real(float(f"{value.factor / top.factor:.12g}"))
            elif value.curve or role == "lr" or value.factor != plan.top(role).peak:
                found[role] = code.number_or_function(plan, value)
        return found

    # The schedule that Keras evaluates needs no function of its own, unless another option follows it too.
    others = [value for role in plan.scheduled_roles for value in plan.values(role)]
    unneeded = top.curve if schedule and all(value.curve != top.curve for value in others) else None
    context = {
        "built_in": built_in,
        "schedule": schedule,
        "own_schedule": code.at_step(plan, top, "step") if own_schedule else "",
        "curves": {curve: name for curve, name in plan.curves.items() if curve != unneeded},
        "defaults": defaults,
        "arguments": code.keywords(options),
        "own_options": own_options,
        "package": _package(plan),
    }
    is_native = built_in and not own_schedule
    return Draft("native" if is_native else "subclass", "keras.py.jinja", plan, _DIALECT, context)


def _package(plan: Plan) -> str:
    """What Keras files the classes under. Two ports share it only if they train alike."""
    groups = [(g.name, g.update.rule.answers, g.update.flags, g.values) for g in plan.groups]
    identity = repr((groups, plan.clipping, plan.accumulation, plan.averages))
    return f"ported_{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
