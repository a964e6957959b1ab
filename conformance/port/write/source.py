"""The text that every destination's `ported.py` shares: its frame, its calls and its schedules."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from optconform.reference.traits import TRAITS

from ..plan import Plan
from ..read.curves import Curve, Piece
from ..read.recipe import Value

WIDTH = 100
_FORMULAS = {
    "constant": "{first}",
    "linear": "{first_plus}{rise} * {x} / {length}",
    "exponential": "{first} * {factor} ** {periods}",
    "cosine": "{last_plus}{fall} * (1 + {cos}({pi} * {x} / {length})) / 2",
    "polynomial": "{last_plus}{fall} * {maximum}(1 - {x} / {length}, 0) ** {power}",
    "power law": "{last_plus}{scale} * {maximum}({x}, 0) ** {power}",
}


@dataclass(frozen=True)
class Draft:
    """One way to write a port."""

    grade: str
    """`native` or `subclass`."""
    usage: str
    imports: list[str]
    blocks: list[list[str]]
    """The lines of each function or class."""


def literal(number: float) -> str:
    """The shortest text of a number."""
    return str(int(number)) if number == int(number) and abs(number) < 1e15 else real(number)


def real(number: float) -> str:
    """The same, but never an int."""
    return repr(float(number)).replace("e-0", "e-")


def indent(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [line and "    " * depth + line for line in lines]


def comment(text: str) -> list[str]:
    """Any text as comment lines."""
    return textwrap.wrap(text, WIDTH - 10, initial_indent="# ", subsequent_indent="# ")


def call(head: str, arguments: Sequence[str], close: str = ")") -> list[str]:
    """A call or list on one line or, if long, with an argument a line. `head` has the opening bracket."""
    line = f"{head}{', '.join(arguments)}{close}"
    if len(line) <= WIDTH - 8 and "\n" not in line:
        return [line]
    return [head, *indent(line for each in arguments for line in f"{each},".split("\n")), close]


def value_code(plan: Plan, value: Value, step: str) -> str:
    """An expression for a value at `step`."""
    if not value.curve:
        return real(value.factor)
    return f"{real(value.factor)} * " * (value.factor != 1) + f"{plan.curves[value.curve]}({step})"


def options(plan: Plan, values: dict[str, str]) -> dict[str, str]:
    """Expressions by the built-in's option names, for those roles and flags that it has."""
    names, found = {"lr": plan.builtin.info.rate, **plan.builtin.binding.names}, dict[str, list[str]]()
    for role, code in {**values, **dict.fromkeys(plan.flags, "True")}.items():
        if role in names:
            found.setdefault(names[role].partition("[")[0], []).append(code)
    return {name: codes[0] if len(codes) == 1 else f"({', '.join(codes)})" for name, codes in found.items()}


def keywords(plan: Plan, values: dict[str, str]) -> list[str]:
    return [f"{name}={code}" for name, code in options(plan, values).items()]


def why(plan: Plan, trait: str) -> list[str]:
    """A comment on a difference that the next lines remove; none if the built-in agrees."""
    name, meanings, role = plan.builtin.name, TRAITS[trait].answers, TRAITS[trait].needs
    if plan.differs(trait):
        theirs = meanings[plan.builtin.answers[trait]]
        return [f"# {trait} of the recipe: {meanings[plan.rule[trait]]}", f"# {trait} of {name}: {theirs}"]
    return comment(f"{name} has no {role}. The recipe: {meanings[plan.rule[trait]]}") * (role in plan.lacking)


def _minus(name: str, number: float) -> str:
    return f"({name} {'-' if number > 0 else '+'} {literal(abs(number))})" if number else name


def _formula(piece: Piece, time: str, prefix: str) -> str:
    n = {"origin": 0, "first": 0, "last": 0, "length": 1, **piece.numbers}
    x = _minus(time, n["origin"])
    if piece.stair > 1:
        x = _minus(f"({_minus(time, piece.anchor)} // {piece.stair})", n["origin"])
    fall = float(f"{n['first'] - n['last']:.14g}")
    text = _FORMULAS[piece.shape].format_map(
        {name: literal(value) if name in ("length", "power") else real(value) for name, value in n.items()}
        | {"first_plus": f"{real(n['first'])} + " * bool(n["first"]), "rise": real(-fall)}
        | {"last_plus": f"{real(n['last'])} + " * bool(n["last"]), "fall": real(fall)}
        | {"x": x, "periods": x if n["length"] == 1 else f"({x} / {literal(n['length'])})"}
        | {
            "cos": f"{prefix or 'math.'}cos",
            "pi": "math.pi",
            "maximum": f"{prefix}maximum" if prefix else "max",
        }
    )
    return text.replace("+ -", "- ")


def function(plan: Plan, curve: Curve, prefix: str = "", convert: str = "") -> list[str]:
    """A curve as a function of the step: in plain Python, or on tensors of the module that `prefix` names."""
    time = "step" if curve.unit == 1 else "epoch" if curve.unit == plan.epoch else "stair"
    lines, name = convert.splitlines(), plan.curves[curve]
    now = "step" if curve.unit == 1 else f"step // {curve.unit}"
    if curve.table or (curve.pieces[-1].shape != "constant" and not curve.cycle):
        now = f"{prefix + 'minimum' if prefix else 'min'}({now}, {curve.last})  # past the end, it holds"
    lines += [f"{time} = {now}"] * (now != time)
    if curve.table:
        table = name.removesuffix("_at").upper() + "_TABLE"
        rows = textwrap.wrap(", ".join(map(real, curve.table)) + ",", WIDTH - 4, break_on_hyphens=False)
        lookup = {
            "": f"{table}[{time}]",
            "ops.": f'ops.take(ops.convert_to_tensor({table}, {time}.dtype), ops.cast({time}, "int32"))',
            "jnp.": f"jnp.asarray({table})[{time}.astype(int)]",
        }
        head = ["# No formula fits these values.", f"{table} = [", *indent(rows), "]", "", ""]
        return [*head, f"def {name}(step):", *indent([*lines, f"return {lookup[prefix]}"])]
    formulas = [_formula(piece, time, prefix) for piece in curve.pieces]
    if cycle := curve.cycle:
        since = (
            f"{prefix + 'maximum' if prefix else 'max'}({time} - {cycle.start}, 0)" if cycle.start else time
        )
        lines += [f"cycles = {since} // {cycle.period}", f"{time} = {time} - {cycle.period} * cycles"]
        if cycle.fade != 1:
            floor = (
                f"{real(cycle.floor)} + " * bool(cycle.floor),
                f" - {real(cycle.floor)}" * bool(cycle.floor),
            )
            formulas = [f"{floor[0]}({each}{floor[1]}) * {real(cycle.fade)} ** cycles" for each in formulas]
    first, *later = formulas
    starts = [piece.start for piece in curve.pieces[1:]]
    if prefix and later:
        lines.append(f"value = {first}" + f" + 0 * {time}" * (curve.pieces[0].shape == "constant"))
        lines += [
            f"value = {prefix}where({time} >= {t}, {f}, value)" for t, f in zip(starts, later, strict=True)
        ]
        lines[-1] = lines[-1].replace("value =", "return", 1)
    else:
        for start, formula in zip(starts, formulas, strict=False):
            lines += [f"if {time} < {start}:", f"    return {formula}"]
        lines.append(f"return {formulas[-1]}")
    return [f"def {name}(step):", *indent(lines)]


def assemble(draft: Draft, origin: str, warnings: Sequence[str] = ()) -> str:
    """The text of the file. `origin` and `warnings` may hold a user's words, so they go into comments."""
    said = [origin, *(f"WARNING: {warning}" for warning in warnings)]
    notes = [line for note in said for line in comment(_one_line(note))]
    body = "\n\n\n".join("\n".join(block) for block in draft.blocks)
    standard = [f"import {module}" for module in ("collections", "math") if f"{module}." in body]
    imports = [*standard, *[""] * bool(standard), *draft.imports]
    head = f'"""A training recipe, ported by optconform.\n\n{draft.usage}\n"""'
    return "\n\n".join(filter(None, [head, "\n".join(notes), "\n".join(imports)])) + f"\n\n\n{body}\n"


def _one_line(text: str) -> str:
    """`text` on one line, with nothing in it that an editor would hide."""
    return "".join(c if c.isprintable() else " " for c in text)
