"""Notes each optimizer and scheduler as it is built, with the arguments that it was given."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..reading import plain_items
from ..watch import frames
from .schedulers import BASES


@dataclass(frozen=True)
class ConstructorCall:
    """One call of a constructor."""

    made: Callable[[], Any]
    """A weak reference."""
    arguments: dict[str, Any]
    """Those of the outermost `__init__`, in order, defaults included."""
    lines: list[tuple[types.CodeType, int]]


class ConstructorLog:
    """The optimizers and schedulers that have been built, in order. It keeps none of them alive."""

    def __init__(self) -> None:
        self.all: list[ConstructorCall] = []

    def of(self, thing: Any) -> ConstructorCall | None:
        return next((construction for construction in self.all if construction.made() is thing), None)

    def order(self, thing: Any) -> tuple[int, str]:
        """A sort key that is the same in every run."""
        positions = (index for index, construction in enumerate(self.all) if construction.made() is thing)
        return next(positions, len(self.all)), type(thing).__name__

    def optimizers(self) -> list[Any]:
        """Returns those that are alive, and whose constructor got as far as their groups."""
        made = (construction.made() for construction in self.all)
        return [
            each
            for each in made
            if isinstance(each, torch.optim.Optimizer) and getattr(each, "param_groups", None)
        ]

    @contextlib.contextmanager
    def noting(self, on_construction: Callable[[], None] = lambda: None) -> Iterator[None]:
        def note(thing: Any) -> None:
            on_construction()
            if not self.of(thing):
                lines = [(place.code, place.line) for place in frames.stack()]
                self.all.append(ConstructorCall(weakref.ref(thing), _outermost_arguments(thing), lines))

        with before_init(torch.optim.Optimizer, note), before_init(BASES[0], note):
            yield

    def arguments(self, thing: Any) -> dict[str, Any]:
        """What it was built with or, if that was not seen, its attributes that are named like arguments."""
        construction = self.of(thing)
        if construction and construction.arguments:
            return dict(construction.arguments)
        held = getattr(thing, "__dict__", {})
        inits = [vars(base)["__init__"] for base in type(thing).__mro__[:-1] if "__init__" in vars(base)]
        names = [
            name for init in inits if inspect.isfunction(init) for name in inspect.signature(init).parameters
        ]
        spellings = ((name, key) for name in names for key in (f"{name}s", f"_{name}", name))
        return {name: held[key] for name, key in spellings if key in held}

    def plain_arguments(self, thing: Any) -> dict[str, Any]:
        return plain_items(self.arguments(thing))


@contextlib.contextmanager
def before_init(kind: type, call: Callable[[Any], None]) -> Iterator[None]:
    """Calls `call(instance)` whenever `kind.__init__` is about to run."""
    original = kind.__init__  # type: ignore[misc]

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        call(self)
        original(self, *args, **kwargs)

    kind.__init__ = init  # type: ignore[misc]
    try:
        yield
    finally:
        kind.__init__ = original  # type: ignore[misc]


def _outermost_arguments(thing: Any) -> dict[str, Any]:
    for place in frames.stack():
        if place.code.co_name == "__init__":
            names, starred, keywords, values = inspect.getargvalues(place.frame)
            if names and values.get(names[0]) is thing and not (starred and values.get(starred)):
                given = {name: values[name] for name in names[1:] if name in values}
                return {**given, **values.get(keywords or "", {})}
    return {}
