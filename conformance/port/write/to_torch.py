"""Writes a plan for torch."""

from collections.abc import Iterator, Mapping

from ..plan import Plan, PlannedGroup
from . import code, ready_made
from .code import Draft
from .formulas import Dialect, real
from .ready_made import ReadyMade

_DIALECT = Dialect("torch", traced=False)
_SCHEDULERS = {
    "drops": ReadyMade("MultiStepLR", ("milestones={starts}", "gamma={factor}")),
    "stairs": ReadyMade("StepLR", ("step_size={stair}", "gamma={factor}")),
    "exponential": ReadyMade("ExponentialLR", ("gamma={each_step}",)),
    "cosine": ReadyMade("CosineAnnealingLR", ("T_max={length}", "eta_min={last}")),
}


def drafts(plan: Plan) -> Iterator[Draft]:
    """From the plainest to the most general. Each is tried only if those before it fail the proof."""
    update, *others = plan.updates
    if update.is_built_in and not others and plan.accumulation == 1:
        curve = plan.top("lr").curve
        shares_curve = all(value.curve == curve for value in plan.values("lr")) and not plan.scheduled_roles
        if shares_curve and (scheduler := ready_made.find(curve, _SCHEDULERS)):
            yield _draft(plan, built_in=True, scheduler=scheduler)
        yield _draft(plan, built_in=True)
    yield _draft(plan, built_in=False)


def _draft(plan: Plan, built_in: bool, scheduler: ReadyMade | None = None) -> Draft:
    def named(by_role: Mapping[str, str]) -> dict[str, str]:
        return code.builtin_options(plan.updates[0], by_role) if built_in else dict(by_role)

    defaults = {role: real(plan.top(role).peak) for role in plan.roles}
    if built_in and plan.updates[0].builtin.default("weight_decay"):
        defaults.setdefault("weight_decay", "0.0")
    shared = named(defaults)
    step = "step" if plan.accumulation == 1 else f"step // {plan.accumulation}"

    def own_options(group: PlannedGroup) -> dict[str, str]:
        options = named({role: real(value.peak) for role, value in group.values.items()})
        options = {name: expression for name, expression in options.items() if expression != shared[name]}
        if len(plan.updates) > 1:
            options["rule"] = code.string(group.update.name)
        return options

    def scheduled_options(group: PlannedGroup) -> dict[str, str]:
        now = named({role: code.at_step(plan, v, step) for role, v in group.values.items() if role != "lr"})
        fixed = named({role: real(value.factor) for role, value in group.values.items() if role != "lr"})
        return {name: expression for name, expression in now.items() if expression != fixed[name]}

    rates = plan.values("lr")
    factors = [f"{plan.curves[r.curve]}({step}) / {real(r.top)}" if r.curve else "1.0" for r in rates]
    context = {
        "built_in": built_in,
        "defaults": code.keywords(shared),
        "own_options": own_options,
        "scheduled_options": scheduled_options,
        "scheduler": scheduler,
        "factors": factors[:1] if len(set(factors)) == 1 else factors,
    }
    is_native = built_in and not plan.clipping and not plan.scheduled_roles
    return Draft("native" if is_native else "subclass", "torch.py.jinja", plan, _DIALECT, context)
