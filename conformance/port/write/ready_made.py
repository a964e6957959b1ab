"""Recognises the schedules that frameworks offer ready-made. Only the proof decides whether one is used."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..read.curves import FittedCurve
from .formulas import literal, real

_ALSO = {"drops": "piecewise", "linear": "polynomial"}
"""The more general form that will do where a framework lacks the special one."""
_COUNTS = ("length", "end", "power", "warm_up", "stair")


@dataclass(frozen=True)
class ReadyMade:
    """A framework's schedule. In its arguments, a name in braces stands for one of the curve's numbers."""

    name: str
    arguments: tuple[str, ...]


def find(curve: FittedCurve | None, offered: Mapping[str, ReadyMade]) -> ReadyMade | None:
    """The one of `offered` that has the curve's form, with its numbers filled in."""
    if not curve or curve.table or curve.cycle:
        return None
    is_piecewise = all(piece.shape == "constant" for piece in curve.pieces)
    form, numbers = _piecewise(curve) if is_piecewise else _decay(curve)
    schedule = offered.get(form) or offered.get(_ALSO.get(form, ""))
    if not schedule:
        return None
    for name, number in numbers.items():
        if isinstance(number, float):
            numbers[name] = literal(number) if name in _COUNTS else real(number)
    return ReadyMade(schedule.name, tuple(argument.format_map(numbers) for argument in schedule.arguments))


def _piecewise(curve: FittedCurve) -> tuple[str, dict[str, Any]]:
    values = [piece.numbers["first"] for piece in curve.pieces]
    starts = [piece.start * curve.unit for piece in curve.pieces[1:]]
    scales = [
        float(f"{after / before:.12g}") if before else 0.0 for before, after in itertools.pairwise(values)
    ]
    numbers = {
        "first": values[0],
        "values": values,
        "starts": starts,
        "lasts": [start - 1 for start in starts],
        "scales": dict(zip(starts, scales, strict=True)),
        "factor": scales[0] if scales else 1.0,
    }
    return "drops" if len(set(scales)) == 1 else "piecewise", numbers


def _decay(curve: FittedCurve) -> tuple[str, dict[str, Any]]:
    """The form of one smooth phase, which a warm-up may precede. It is empty for any other curve."""
    pieces = list(curve.pieces)
    if pieces[-1].shape == "constant":
        pieces.pop()  # the ready-made ones hold their last value
    main = pieces[-1]
    numbers: dict[str, Any] = {"last": 0.0, "power": 1.0, **main.numbers}
    numbers |= {"start": pieces[0].numbers.get("first"), "warm_up": main.start}
    stair = main.stair * curve.unit
    if main.anchor or numbers.get("origin") != main.start or not numbers.get("first"):
        return "", {}
    if [piece.shape for piece in curve.pieces] == ["exponential"]:
        if stair > 1:
            return "stairs" if numbers["length"] == 1 else "", numbers | {"stair": stair}
        return "exponential", numbers | {"each_step": numbers["factor"] ** (1 / numbers["length"])}
    if stair > 1 or main.shape == "exponential":
        return "", {}
    numbers["floor"] = float(f"{numbers['last'] / numbers['first']:.12g}")
    numbers["end"] = main.start + numbers["length"]
    return " ".join(piece.shape for piece in pieces), numbers
