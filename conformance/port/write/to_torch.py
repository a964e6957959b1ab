"""Writes a plan for torch."""

from collections.abc import Iterator

from ..plan import Plan
from . import natives, source, update
from .source import Draft, call, indent, real

_TESTS = {
    "vector": ("param.ndim < 2", "param.ndim >= 2"),
    "bias": ('name.endswith("bias")', 'not name.endswith("bias")'),
    "norm": ('"Norm" in layer', '"Norm" not in layer'),
    "output": ('"output" in name', '"output" not in name'),
    "hidden": ('"hidden" in name', '"hidden" not in name'),
}
_SCHEDULERS = {
    "drops": "MultiStepLR milestones={starts} gamma={factor}",
    "stairs": "StepLR step_size={stair} gamma={factor}",
    "exponential": "ExponentialLR gamma={factor}**(1/{length})",
    "cosine": "CosineAnnealingLR T_max={length} eta_min={last}",
}
_CLIPS = {
    "value": ["for g in gradients:", "    g.clamp_(-{0}, {0})"],
    "norm": ["for g in gradients:", "    g *= {0} / g.norm().clamp(min={0})"],
    "global": [
        "norm = torch.stack([g.norm() for g in gradients]).norm()",
        "for g in gradients:",
        "    g *= {0} / norm.clamp(min={0})",
    ],
}
_LAMBDA = "torch.optim.lr_scheduler.LambdaLR"


def drafts(plan: Plan) -> Iterator[Draft]:
    """With a ready-made scheduler if there is one, then with the schedule as a function."""
    if list(plan.curves) == [curve := plan.top("lr").curve] and (
        ready := natives.ready_made(curve, _SCHEDULERS)
    ):
        arguments = [each.replace("**(1/1)", "") for each in ready[1:]]
        yield _draft(
            plan, call(f"scheduler = torch.optim.lr_scheduler.{ready[0]}(", ["optimizer", *arguments])
        )
    yield _draft(plan, [])


def _draft(plan: Plan, ready: list[str]) -> Draft:
    blocks = [] if ready else [source.function(plan, curve) for curve in plan.curves]
    native = plan.core_agrees and plan.decay_agrees and not plan.lacking
    blocks += [] if native else [_subclass(plan)]
    groups = plan.groups(plan.values)
    shared = {role: real(plan.top(role).peak) for role in plan.values}
    if "weight_decay" not in shared and plan.builtin.default("weight_decay"):
        shared["weight_decay"] = "0.0"

    body = _sorting(plan, shared) if len(groups) > 1 else []
    arguments = ["groups" if body else "model.parameters()", *source.keywords(plan, shared)]
    body += call(f"optimizer = {plan.builtin.name if native else 'Ported'}(", arguments)
    if plan.clip:
        hook = [
            f"# In the recipe's optimizer, {plan.clip}.",
            'params = [p for group in optimizer.param_groups for p in group["params"]]',
            "gradients = [p.grad for p in params if p.grad is not None]",
            *(line.format(real(plan.clip.limit)) for line in _CLIPS[plan.clip.kind]),
        ]
        blocks.append(["def clip(optimizer, args, kwargs):", *indent(hook)])
        body.append("optimizer.register_step_pre_hook(clip)")
    moving = [role for role in plan.values if role != "lr" and plan.varies(role)]
    if plan.curves and not ready:
        rates = [own["lr"] for _, own in groups if own["lr"]]
        shares = [f"{plan.curves[r.curve]}(step) / {real(r.top)}" if r.curve else "1.0" for r in rates]
        lambdas = [f"lambda step: {share}" for share in shares]
        factors = lambdas[0] if len(set(lambdas)) == 1 else "\n".join(call("[", lambdas, "]"))
        ready = call(f"scheduler = {'Schedule' if moving else _LAMBDA}(", ["optimizer", factors])
        blocks += [_scheduler(plan, moving)] if moving else []
    body += [*ready, "return optimizer, scheduler" if ready else "return optimizer"]
    usage = f"optimizer{', scheduler' * bool(ready)} = {plan.name}(model)"
    usage += "\nCall scheduler.step() after every optimizer.step(), not once an epoch." * bool(ready)
    blocks.append([f"def {plan.name}(model):", *indent(body)])
    return Draft(
        "native" if native and not moving and not plan.clip else "subclass", usage, ["import torch"], blocks
    )


def _sorting(plan: Plan, shared: dict[str, str]) -> list[str]:
    """Statements that make `groups`. A frozen tensor is in none."""
    usual, entries, branches = source.options(plan, shared), list[str](), list[str]()
    for mask, own in plan.groups(plan.values):
        test = f"{'elif' if branches else 'if'} {mask.code(_TESTS)}:" if mask else "else:"
        if not own["lr"]:
            branches += [test, "    continue  # frozen"]
            continue
        branches += [test, f'    groups[{len(entries)}]["params"].append(param)']
        given = source.options(plan, {role: real(value.peak) for role, value in own.items()})
        entries.append("".join(f', "{k}": {code}' for k, code in given.items() if code != usual[k]))
    if any(" layer" in line for line in branches):
        branches.insert(0, 'layer = type(model.get_submodule(name.rpartition(".")[0])).__name__')
    lists = call("groups = [", [f'{{"params": []{entry}}}' for entry in entries], "]")
    return [*lists, "for name, param in model.named_parameters():", *indent(branches)]


def _scheduler(plan: Plan, moving: list[str]) -> list[str]:
    names = {plan.builtin.binding.names[role].partition("[")[0] for role in moving}
    each = []
    for _, own in plan.groups(plan.values):
        given = source.options(
            plan, {k: source.value_code(plan, v, "self.last_epoch") for k, v in own.items()}
        )
        each += [{name: given[name] for name in sorted(names)}] * bool(own["lr"])
    if all(given == each[0] for given in each):
        sets = ["for group in self.optimizer.param_groups:"]
        sets += [f'    group["{name}"] = {code}' for name, code in each[0].items()]
    else:
        sets = [
            f'self.optimizer.param_groups[{index}]["{name}"] = {code}'
            for index, given in enumerate(each)
            for name, code in given.items()
        ]
    step = [
        "super().step()",
        f"# LambdaLR sets only the rate. The recipe also changes {', '.join(moving)}.",
        *sets,
    ]
    return [f"class Schedule({_LAMBDA}):", "    def step(self):", *indent(step, 2)]


def _subclass(plan: Plan) -> list[str]:
    statements, names = update.whole(plan, "torch."), {"lr": "lr", **plan.builtin.binding.names}
    settings = []
    for role in plan.values:
        option, bracket, index = names[role].partition("[")
        settings.append(f'{role} = group["{option}"]{bracket}{index}')
    each = ["state, g = self.state[theta], theta.grad.to_dense()"]
    if update.reads(statements, "t") or update.reads(statements, "later"):
        each.append('t = state["step"] = int(state.get("step", 0)) + 1')
    each += ["later = t > 1"] * update.reads(statements, "later")
    for statement in statements:
        name, code = statement.name, statement.code
        if name in update.STATE:
            each.append(f'{name} = state["{name}"] if "{name}" in state else torch.zeros_like(theta)')
            code = f'state["{name}"] = {code}'
        each += [*statement.comments, f"{name} = {code}"]
    loop = [
        'for theta in (p for p in group["params"] if p.grad is not None):',
        *indent([*each, "theta -= move"]),
    ]
    step = [
        "with torch.enable_grad():",
        "    loss = closure() if closure else None",
        "for group in self.param_groups:",
        *indent([*settings, *loop]),
        "return loss",
    ]
    head = [
        f"class Ported({plan.builtin.name}):",
        "    @torch.no_grad()",
        "    def step(self, closure=None):",
    ]
    return [*head, *indent(step, 2)]
