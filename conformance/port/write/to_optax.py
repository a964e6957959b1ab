"""Writes a plan for optax."""

import re
from collections.abc import Iterator

from ..plan import Plan
from ..read.recipe import Value
from . import masks, natives, source, update
from .source import Draft, call, indent, real, why

_TESTS = {
    "vector": ("leaf.ndim < 2", "leaf.ndim >= 2"),
    "bias": ('"bias" in name', '"bias" not in name'),
    "norm": ('"norm" in name', '"norm" not in name'),
    "output": ('"output" in name', '"output" not in name'),
    "hidden": ('"hidden" in name', '"hidden" not in name'),
}
_SCHEDULES = {
    "piecewise": "piecewise_constant_schedule {first} {scales}",
    "stairs": "exponential_decay {first} transition_steps={stair} decay_rate={factor} staircase=True",
    "exponential": "exponential_decay {first} transition_steps={length} decay_rate={factor}",
    "polynomial": "polynomial_schedule {first} end_value={last} power={power} transition_steps={length}",
    "cosine": "cosine_decay_schedule {first} decay_steps={length} alpha={floor}",
    "linear cosine": "warmup_cosine_decay_schedule {start} peak_value={first} warmup_steps={warm_up} "
    "decay_steps={end} end_value={last}",
}
_ARGUMENTS = {"lr": "learning_rate", "beta1": "b1", "beta2": "b2"}
_CLIPS = {
    "value": "optax.clip({0})",
    "norm": "optax.stateless_with_tree_map(lambda g, _: g * {0} / jnp.maximum(jnp.linalg.norm(g), {0}))",
    "global": "optax.clip_by_global_norm({0})",
}
_TENSORS = ("g", "theta", "move", *update.STATE)


def drafts(plan: Plan) -> Iterator[Draft]:
    """With a ready-made schedule if there is one, then with the schedule as a function."""
    if ready := natives.ready_made(plan.top("lr").curve, _SCHEDULES):
        yield _draft(plan, call(f"lr_at = optax.{ready[0]}(", ready[1:]))
    yield _draft(plan, [])


def _needs_own_stage(plan: Plan) -> bool:
    """Whether no chain of optax's stages follows the rule."""
    odd = [trait for trait in plan.rule.family.traits if plan.differs(trait) and trait != "momentum-rule"]
    movable = odd == ["epsilon"] and plan.rule["epsilon"] == "before-correction" and not plan.varies("eps")
    unusual = plan.decay in ("decoupled-after", "decoupled-unscaled")
    return bool(odd and not movable) or unusual or bool(set(plan.lacking) - {"weight_decay", "maximize"})


def _draft(plan: Plan, ready: list[str]) -> Draft:
    blocks = [
        source.function(plan, curve, "jnp.", "step = jnp.asarray(step, float)") for curve in plan.curves
    ]
    blocks[:1] = [ready] if ready else blocks[:1]
    own_stage = _needs_own_stage(plan)
    masked = plan.grouped("weight_decay") and plan.only_masked("weight_decay") and not own_stage
    if masked:
        decayed = masks.mask_of([i for i, value in enumerate(plan.values["weight_decay"]) if value])
        blocks.append(_by_leaf("decayed", [f"return {decayed.code(_TESTS)}"]))
    groups = plan.groups([role for role in plan.values if not (masked and role == "weight_decay")])
    stages = _own_stage(plan) if own_stage else _chain(plan, masked)
    if own_stage:
        kept = [each.name for each in update.whole(plan, "") if each.name in update.STATE]
        blocks.append([f'State = collections.namedtuple("State", "{" ".join(["count", *kept])}")'])
    blocks.append([f"def rule({', '.join(_ARGUMENTS.get(r, r) for r in plan.values)}):", *indent(stages)])

    # A stage that takes no schedule needs its number anew at each step.
    injected = own_stage or plan.differs("epsilon") or any("-learning_rate" in line for line in stages)
    injected = injected or any(plan.varies(role) for role in plan.values if role != "lr")
    factory = "optax.inject_hyperparams(rule)(" if injected else "rule("
    made = []
    for _, own in groups:
        values = {role: own.get(role, plan.top(role)) for role in plan.values}
        arguments = _arguments(plan, values, moves_epsilon=plan.differs("epsilon") and not own_stage)
        made.append("\n".join(call(factory, arguments)) if own["lr"] else "optax.set_to_zero()")
    if len(groups) == 1:
        body = f"return {made[0]}".splitlines()
    else:
        tests = [
            f"if {m.code(_TESTS)}:\n    return {i}" if m else f"return {i}" for i, (m, _) in enumerate(groups)
        ]
        blocks.insert(-1, _by_leaf("groups", "\n".join(tests).splitlines()))
        body = call("rules = {", [f"{index}: {each}" for index, each in enumerate(made)], "}")
        body.append("return optax.multi_transform(rules, groups)")
    if plan.clip:
        body = [re.sub("^return", "optimizer =", line) for line in body]
        body += call(
            "return optax.chain(", [_CLIPS[plan.clip.kind].format(real(plan.clip.limit)), "optimizer"]
        )
    blocks.append([f"def {plan.name}(params=None):", *indent(body)])
    text = str(blocks)
    imports = ["import jax"] * ("jax." in text) + ["import jax.numpy as jnp"] * ("jnp." in text)
    usage = f"optimizer = {plan.name}()\nupdates, state = optimizer.update(gradients, state, params)"
    return Draft("subclass" if own_stage else "native", usage, [*imports, "import optax"], blocks)


def _arguments(plan: Plan, values: dict[str, Value], moves_epsilon: bool) -> list[str]:
    codes = {}
    for role, value in values.items():
        code = source.value_code(plan, value, "step")
        codes[role] = (
            f"lambda step: {code}" if value.curve and value.factor != 1 else code.removesuffix("(step)")
        )
    if moves_epsilon:
        beta2 = source.value_code(plan, values["beta2"], "step")
        codes["eps"] = f"lambda step: {codes['eps']} / jnp.sqrt(1 - {beta2} ** (step + 1))"
    notes = {"eps": "".join(line + "\n" for line in why(plan, "epsilon"))} if moves_epsilon else {}
    return [f"{notes.get(role, '')}{_ARGUMENTS.get(role, role)}={code}" for role, code in codes.items()]


def _by_leaf(name: str, lines: list[str]) -> list[str]:
    lines = ["name = jax.tree_util.keystr(path).lower()"] * any(" name" in line for line in lines) + lines
    mapped = "return jax.tree_util.tree_map_with_path(of_leaf, params)"
    return [f"def {name}(params):", "    def of_leaf(path, leaf):", *indent(lines, 2), "", f"    {mapped}"]


def _chain(plan: Plan, masked: bool) -> list[str]:
    """The rule as optax's own stages."""

    def stage(code: str, *traits: str) -> str:
        return "\n".join([*(line for trait in traits for line in why(plan, trait)), code])

    mask = ", mask=decayed" * masked
    decay = stage(f"optax.add_decayed_weights(weight_decay{mask})", "weight-decay")
    stages = ["optax.scale(-1.0)"] * ("maximize" in plan.flags) + [decay] * (plan.decay == "coupled")
    decoupled, scale = plan.decay == "decoupled-before", "optax.scale_by_learning_rate(learning_rate)"
    trace = f"optax.trace(momentum{', nesterov=True' * ('nesterov' in plan.flags)})"
    if plan.differs("momentum-rule"):
        stages += [stage(scale, "momentum-rule"), trace]
        stages += [decay.replace("(weight_decay", "(-learning_rate * weight_decay")] * decoupled
    elif decoupled and not plan.decay_agrees:
        adam = f"optax.scale_by_{'amsgrad' if 'amsgrad' in plan.flags else 'adam'}(b1, b2, eps)"
        stages += [adam] if plan.rule.family.name == "adam" else [trace] * ("momentum" in plan.values)
        stages += [decay, scale]
    else:
        given = {
            role: _ARGUMENTS.get(role, role) for role in plan.values if role != "weight_decay" or decoupled
        }
        words = ["learning_rate", *source.keywords(plan, given)[1:]]
        stages.append(
            "\n".join(call(f"{plan.builtin.name}(", words + ["mask=decayed"] * (masked and decoupled)))
        )
    return call("return optax.chain(", stages) if len(stages) > 1 else f"return {stages[0]}".splitlines()


def _own_stage(plan: Plan) -> list[str]:
    """The rule as one transformation."""
    statements = update.whole(plan, "jnp.")
    kept = [statement.name for statement in statements if statement.name in update.STATE]
    renamed = [f"{role} = {name}" for role, name in _ARGUMENTS.items() if role in plan.values]
    lines = [f"{', '.join(['t', *kept])}{',' * (not kept)} = state"]
    lines += ["later = t > 0"] * update.reads(statements, "later") + ["t = t + 1"]
    for each in statements:
        trees = ", ".join(name for name in _TENSORS if update.reads([each], name))
        lines += [
            *each.comments,
            *call(f"{each.name} = jax.tree.map(", [f"lambda {trees}: {each.code}", trees]),
        ]
    lines.append(f"return jax.tree.map(jnp.negative, move), State({', '.join(['t', *kept])})")
    zeros = "".join(", zeros" for _ in kept)
    return [
        *renamed,
        "",
        "def init(params):",
        *["    zeros = jax.tree.map(jnp.zeros_like, params)"] * bool(kept),
        f"    return State(jnp.zeros((), jnp.int32){zeros})",
        "",
        "def update(g, state, theta):",
        *indent(lines),
        "",
        "return optax.GradientTransformation(init, update)",
    ]
