"""Writes a plan for Keras 3."""

from collections.abc import Iterator

from ..plan import Plan
from . import masks, natives, source, update
from .source import Draft, call, comment, indent, real

_TESTS = {
    "vector": ("weight.ndim < 2", "weight.ndim >= 2"),
    "bias": ('weight.name in ("bias", "beta")', 'weight.name not in ("bias", "beta")'),
    "norm": ('weight.name in ("gamma", "beta")', 'weight.name not in ("gamma", "beta")'),
    "output": ('"output" in weight.path', '"output" not in weight.path'),
    "hidden": ('"hidden" in weight.path', '"hidden" not in weight.path'),
}
_SCHEDULES = {
    "piecewise": "PiecewiseConstantDecay boundaries={lasts} values={values}",
    "stairs": "ExponentialDecay {first} decay_steps={stair} decay_rate={factor} staircase=True",
    "exponential": "ExponentialDecay {first} decay_steps={length} decay_rate={factor}",
    "polynomial": "PolynomialDecay {first} decay_steps={length} end_learning_rate={last} power={power}",
    "cosine": "CosineDecay {first} decay_steps={length} alpha={floor}",
    "linear cosine": "CosineDecay {start} decay_steps={length} alpha={floor} "
    "warmup_target={first} warmup_steps={warm_up}",
}
_CLIPS = {"value": "clipvalue", "norm": "clipnorm", "global": "global_clipnorm"}
_SLOTS = {"velocity": "momentums", "m": "_momentums", "v": "_velocities", "peak": "_velocity_hats"}
_REGISTER = '@keras.saving.register_keras_serializable("ported")'
_CONVERT = 'step = ops.cast(step, keras.backend.result_type("float64"))  # float32 on a backend without it'
_SCHEDULE = """\
class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return lr_at(step)

    def get_config(self):
        return {}"""


def drafts(plan: Plan) -> Iterator[Draft]:
    """With a ready-made schedule if there is one, then with the schedule as a function."""
    if ready := natives.ready_made(plan.top("lr").curve, _SCHEDULES):
        yield _draft(plan, call(f"rate = keras.optimizers.schedules.{ready[0]}(", ready[1:]))
    yield _draft(plan, [])


def _draft(plan: Plan, ready: list[str]) -> Draft:
    rate, methods = plan.top("lr"), _methods(plan)
    own_schedule = bool(rate.curve and not ready)
    subclass = [_REGISTER, f"class Ported({plan.builtin.name}):", *indent(methods[1:])] * bool(methods)
    blocks = [
        source.function(plan, curve, "ops.", _CONVERT)
        for curve, name in plan.curves.items()
        if (own_schedule and curve == rate.curve) or any(f"{name}(" in line for line in methods)
    ]
    blocks += [[_REGISTER, *_SCHEDULE.splitlines()]] * own_schedule + [subclass] * bool(methods)
    values = {role: real(plan.top(role).peak) for role in plan.values}
    values["lr"] = "rate" if ready else "Schedule()" if own_schedule else values["lr"]
    clip = [f"{_CLIPS[plan.clip.kind]}={real(plan.clip.limit)}"] if plan.clip else []
    made = call(f"return {'Ported' if methods else plan.builtin.name}(", source.keywords(plan, values) + clip)
    custom = bool(blocks)
    blocks.append([f"def {plan.name}(model=None):", *indent([*ready, *made])])
    usage = f"model.compile({plan.name}(), loss)"
    usage += "\nImport this file before keras.models.load_model, so that it finds the classes." * custom
    uses_ops = any("ops." in line for block in blocks for line in block)
    imports = ["import keras"] + ["from keras import ops"] * uses_ops
    return Draft("subclass" if custom else "native", usage, imports, blocks)


def _methods(plan: Plan) -> list[str]:
    """The lines of the methods that the built-in needs, each after an empty one."""
    uneven = {role for role in plan.values if plan.grouped(role) or (role != "lr" and plan.varies(role))}
    masked = (
        plan.grouped("weight_decay") and plan.only_masked("weight_decay") and not plan.varies("weight_decay")
    )
    uneven -= {"weight_decay"} if masked else set()
    own_decay = bool(plan.decay) and not (plan.decay_agrees and not uneven & {"lr", "weight_decay"})
    own_core = (
        not plan.core_agrees or bool(uneven - {"lr", "weight_decay"}) or plan.decay == "decoupled-after"
    )

    lines = []
    if masked:
        spared = masks.mask_of([i for i, value in enumerate(plan.values["weight_decay"]) if not value])
        lines += [
            "",
            "def build(self, variables):",
            "    # The recipe's decay mask. Keras does not save one, so it is set again on loading.",
            f"    spared = [weight for weight in variables if {spared.code(_TESTS)}]",
            "    self.exclude_from_weight_decay(var_list=spared)",
            "    super().build(variables)",
        ]
    if own_decay:
        lines += ["", "def _apply_weight_decay(self, variables):", "    pass  # update_step applies it"]
    if own_core or own_decay or uneven or plan.lacking:
        body = _update_step(plan, uneven, own_core, own_decay, masked)
        lines += ["", "def update_step(self, gradient, theta, learning_rate):", *indent(body)]
    return lines


def _setting(plan: Plan, role: str, uneven: bool, masked: bool) -> str:
    """An expression for one tensor's value now."""
    top, choices = plan.top(role), []
    if role != "lr" and not uneven:
        names = plan.builtin.binding.names
        own = f"self.{names[role]}" if role in names else real(top.factor)
        return own + " if self._use_weight_decay(theta) else 0.0" * (masked and role == "weight_decay")
    for mask, own_values in plan.groups([role]):
        value = own_values[role]
        code = source.value_code(plan, value, "self.iterations")
        if role == "lr" and value and value.curve == top.curve:
            share = float(f"{value.factor / top.factor:.12g}")
            code = f"{real(share)} * " * (share != 1) + "ops.cast(learning_rate, theta.dtype)"
        elif value.curve:
            code = f"ops.cast({code}, theta.dtype)"
        choices.append(f"{code} if {mask.code(_TESTS)} else " if mask else code)
    line = "".join(choices)
    return line if len(line) < 75 else "\n".join(["(", *indent(each.strip() for each in choices), ")"])


def _update_step(plan: Plan, uneven: set[str], own_core: bool, own_decay: bool, masked: bool) -> list[str]:
    statements = update.gradient(plan) + (update.core(plan, "ops.") if own_core else [])
    statements += update.decay(plan) if own_decay else []
    lines = []
    for role in plan.values:
        if role == "lr" or update.reads(statements, role):
            how = (
                "changes it at each step" if role != "lr" and plan.varies(role) else "gives tensors their own"
            )
            lines += comment(f"Keras has one fixed {role}; the recipe {how}.") * (role in uneven)
            lines += f"{role} = {_setting(plan, role, role in uneven, masked)}".splitlines()
    lines += ["t = ops.cast(self.iterations + 1, theta.dtype)"] * update.reads(statements, "t")
    lines += ["later = ops.cast(self.iterations > 0, theta.dtype)"] * update.reads(statements, "later")
    if own_core or any(statement.name == "g" for statement in statements):
        lines.append(
            "g = ops.add(ops.zeros(theta.shape, theta.dtype), gradient)  # dense, even for an embedding"
        )
    for statement in statements:
        name, code = statement.name, statement.code
        if name in _SLOTS:
            lines += [
                f"{name} = self.{_SLOTS[name]}[index]",
                *statement.comments,
                f"self.assign({name}, {code})",
            ]
        elif name == "move" and not own_core:
            lines += [*statement.comments, f"self.assign_sub(theta, {code.removeprefix('move + ')})"]
        else:
            lines += [*statement.comments, f"{name} = {code}"]
    g = "g" if any(line.startswith("g = ") for line in lines) else "gradient"
    lines.append("self.assign_sub(theta, move)" if own_core else f"super().update_step({g}, theta, lr)")
    if any("weight." in line for line in lines):
        lines.insert(0, "weight = self._trainable_variables[index]")
    return ["index = self._get_variable_index(theta)"] * any("[index]" in line for line in lines) + lines
