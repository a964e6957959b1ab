"""Turns a curve into the expressions of a function of the step."""

import textwrap
from dataclasses import dataclass

from ..read.curves import Cycle, FittedCurve, Piece


@dataclass(frozen=True)
class Dialect:
    """How a destination spells arithmetic."""

    tensors: str
    """The module of its functions on tensors."""
    traced: bool
    """Whether the step is a tensor, on which Python cannot branch."""

    @property
    def cos(self) -> str:
        return f"{self.tensors}.cos" if self.traced else "math.cos"

    @property
    def maximum(self) -> str:
        return f"{self.tensors}.maximum" if self.traced else "max"

    @property
    def minimum(self) -> str:
        return f"{self.tensors}.minimum" if self.traced else "min"


@dataclass(frozen=True)
class ScheduleFunction:
    """The parts of one function, for the template `schedules.py.jinja`."""

    time: str
    """What its clock is called."""
    holds: bool
    """Whether the clock must be stopped at the end of the run."""
    formulas: list[str]
    """One for each piece."""
    table_rows: list[str]


_FORMULAS = {
    "constant": "{first}",
    "linear": "{first_and_rise} * {x} / {length}",
    "exponential": "{first} * {factor} ** {periods}",
    "cosine": "{last_and_fall} * (1 + {cos}(math.pi * {x} / {length})) / 2",
    "polynomial": "{last_and_fall} * {maximum}(1 - {x} / {length}, 0) ** {power}",
    "power law": "{last_and_scale} * {maximum}({x}, 0) ** {power}",
}
"""Each of `reference.schedules.PHASES` as source text."""


def real(number: float) -> str:
    """The shortest text of a number as a float."""
    return repr(float(number)).replace("e-0", "e-")


def literal(number: float) -> str:
    """The same, but as an int where it is one."""
    return str(int(number)) if number == int(number) and abs(number) < 1e15 else real(number)


def schedule_function(curve: FittedCurve, dialect: Dialect, epoch: int) -> ScheduleFunction:
    time = {epoch: "epoch", 1: "step"}.get(curve.unit, "stair")
    formulas = [_formula(piece, time, dialect) for piece in curve.pieces]
    if curve.cycle and curve.cycle.fade != 1:
        formulas = [_faded(formula, curve.cycle) for formula in formulas]
    holds = bool(curve.table) or (curve.pieces[-1].shape != "constant" and not curve.cycle)
    rows = textwrap.wrap("".join(f"{real(value)}, " for value in curve.table), 96, break_on_hyphens=False)
    return ScheduleFunction(time, holds, formulas, rows)


def _minus(name: str, number: float) -> str:
    return f"({name} {'-' if number > 0 else '+'} {literal(abs(number))})" if number else name


def _sum(constant: float, factor: float) -> str:
    """A constant, and the factor that begins the term after it."""
    if not constant:
        return real(factor)
    return f"{real(constant)} {'-' if factor < 0 else '+'} {real(abs(factor))}"


def _formula(piece: Piece, time: str, dialect: Dialect) -> str:
    numbers = {"origin": 0, "first": 0, "last": 0, "length": 1, **piece.numbers}
    if piece.stair > 1:
        time = f"({_minus(time, piece.anchor)} // {piece.stair})"
    x = _minus(time, numbers["origin"])
    fall = float(f"{numbers['first'] - numbers['last']:.14g}")
    text = {name: literal(n) if name in ("length", "power") else real(n) for name, n in numbers.items()}
    return _FORMULAS[piece.shape].format(
        **text,
        first_and_rise=_sum(numbers["first"], -fall),
        last_and_fall=_sum(numbers["last"], fall),
        last_and_scale=_sum(numbers["last"], numbers.get("scale", 0)),
        x=x,
        periods=x if numbers["length"] == 1 else f"({x} / {text['length']})",
        cos=dialect.cos,
        maximum=dialect.maximum,
    )


def _faded(formula: str, cycle: Cycle) -> str:
    if not cycle.floor:
        return f"({formula}) * {real(cycle.fade)} ** cycles"
    return f"{real(cycle.floor)} + ({formula} - {real(cycle.floor)}) * {real(cycle.fade)} ** cycles"
