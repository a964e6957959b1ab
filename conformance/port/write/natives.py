"""Recognises the schedules that frameworks offer ready-made. Only the proof decides whether one is used."""

import itertools
from collections.abc import Mapping
from typing import Any

from ..read.curves import Curve
from .source import literal, real


def _numbers(curve: Curve) -> tuple[str, dict[str, Any]]:
    pieces, unit = list(curve.pieces), curve.unit
    shapes = [piece.shape for piece in pieces]
    numbers: dict[str, Any]
    if curve.table or curve.cycle:
        return "", {}
    if set(shapes) == {"constant"}:
        values, starts = [p.numbers["first"] for p in pieces], [p.start * unit for p in pieces[1:]]
        scales = [float(f"{b / a:.12g}") if a else 0.0 for a, b in itertools.pairwise(values)]
        numbers = {"first": values[0], "values": values, "starts": starts, "lasts": [t - 1 for t in starts]}
        numbers |= {"scales": dict(zip(starts, scales, strict=True)), "factor": scales[0] if scales else 1.0}
        return "drops" if len(set(scales)) == 1 else "piecewise", numbers

    if len(pieces) > 1 and shapes[-1] == "constant":
        pieces.pop()  # the ready-made ones hold their last value
    main, warm_up = pieces[-1], pieces[0].numbers
    numbers = {
        "last": 0.0,
        "power": 1.0,
        **main.numbers,
        "start": warm_up.get("first"),
        "warm_up": main.start,
    }
    stair = main.stair * unit
    if main.anchor or numbers.get("origin") != main.start or not numbers.get("first", 1):
        return "", {}
    if shapes == ["exponential"]:
        fits = stair == 1 or numbers["length"] == 1
        return ("stairs" if stair > 1 else "exponential") * fits, numbers | {"stair": stair}
    if stair > 1 or "first" not in numbers:
        return "", {}
    numbers |= {"floor": float(f"{numbers['last'] / numbers['first']:.12g}")}
    numbers |= {"end": main.start + numbers["length"]}
    return " ".join(piece.shape for piece in pieces), numbers


def ready_made(curve: Curve | None, offered: Mapping[str, str]) -> list[str]:
    """The one of `offered` that has the curve's form, filled in and split into its name and arguments."""
    form, numbers = _numbers(curve) if curve else ("", {})
    form = {"drops": "piecewise", "linear": "polynomial"}.get(form, form) if form not in offered else form
    if form not in offered:
        return []
    whole = ("length", "end", "power", "warm_up", "stair")
    text = {
        k: (literal if k in whole else real)(v) if isinstance(v, float) else v for k, v in numbers.items()
    }
    return [part.format_map(text) for part in offered[form].split()]
